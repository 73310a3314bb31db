"""Exit statuses, and the error that ends a command with one or two lines."""

import contextlib
import re
from collections.abc import Iterator
from typing import IO, Any

import click

from lanework.runtime.cli.text import one_line

COMPLETED = 0
FAILED = 1
WRONG_USAGE = 2
WAITING = 3
INTERRUPTED = 130

# A database's URL in the wrong place comes back in a message, as an unknown command, session or file.
_PASSWORDS = re.compile(r"(postgres[\w+]*:/+[^\s:/]*:)\S*(?=@)|([?&]\w*password=)[^\s&]*")


class CommandError(click.ClickException):
    """An expected error: its cause and, where the cause does not say it, the next step."""

    def __init__(self, cause: str, next_step: str | None = None, *, status: int = FAILED) -> None:
        super().__init__(cause)
        self.next_step = next_step
        self.exit_code = status  # type: ignore[misc]

    def show(self, file: IO[Any] | None = None) -> None:
        cause = _PASSWORDS.sub(r"\1\2...", self.message)
        click.echo(f"Error: {one_line(cause)}", file, err=True)
        if self.next_step:
            click.echo(self.next_step, file, err=True)


@contextlib.contextmanager
def needing_extra(command: str, extra: str) -> Iterator[None]:
    """Wrap the imports that fail if the extra is not installed."""
    try:
        yield
    except ModuleNotFoundError as error:
        hint = f'It comes with the extra "{extra}". In a clone of Lanework: pip install ".[{extra}]"'
        raise CommandError(f"{command} needs the package {error.name}.", hint, status=WRONG_USAGE) from None
