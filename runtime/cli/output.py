"""Standard output and error: kept apart from what host code prints, and safe on a terminal."""

import contextlib
import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TextIO

import click
from attrs import field, frozen

from lanework.runtime.cli.diverting import diverted
from lanework.runtime.cli.text import encodable, inert

Style = Literal["plain", "strong", "faint", "tool", "notice", "error", "added"]

_STYLES: dict[Style, dict[str, Any]] = {
    "strong": {"bold": True},
    "faint": {"dim": True},
    "tool": {"fg": "cyan"},
    "notice": {"fg": "yellow"},
    "error": {"fg": "red"},
    "added": {"fg": "green"},
}


@frozen
class Line:
    """Text for a person, which may hold newlines. Making one takes the effect out of control characters."""

    text: str = field(converter=inert)
    style: Style = "plain"

    def rendered(self, *, colour: bool = True) -> str:
        if not colour or self.style == "plain" or os.environ.get("NO_COLOR"):
            return self.text
        return click.style(self.text, **_STYLES[self.style])


@frozen
class Painted(Line):
    """A line in several styles. Whoever makes `coloured` must make each piece of text in it `inert`."""

    coloured: str = ""

    def rendered(self, *, colour: bool = True) -> str:
        return self.coloured if colour and not os.environ.get("NO_COLOR") else self.text


class Printer:
    """A reader that has gone away is no error: the rest is dropped, and the command goes on to its end."""

    def __init__(self, stdout: TextIO, stderr: TextIO, *, can_divert: bool = False) -> None:
        """`can_divert` says that descriptors 1 and 2 are a terminal, and that neither stream uses them."""
        self.can_divert = can_divert
        self.stdout = stdout
        self.stderr = stderr
        self.is_terminal = _draws(stdout)
        self._screen: Callable[[list[Line]], None] | None = None

    def say(self, *lines: Line | str) -> None:
        """Print what was asked for."""
        self._print(self.stdout, lines)

    def note(self, *lines: Line | str) -> None:
        """Print anything else, on standard error."""
        self._print(self.stderr, lines)

    def json(self, data: Any) -> None:
        # ASCII only, so that it is as safe on a terminal as in a pipe.
        self._write(self.stdout, json.dumps(data) + "\n")

    def document(self, text: str) -> None:
        """Print text for another program exactly, as UTF-8. Only a terminal gets it made safe."""
        if self.stdout.isatty():
            self.say(text.removesuffix("\n"))
        else:
            with _unless_closed(self.stdout):
                self.stdout.buffer.write(encodable(text).encode())
                self.stdout.buffer.flush()

    @contextlib.contextmanager
    def through(self, screen: Callable[[list[Line]], None]) -> Iterator[None]:
        """While a live display is up, it must print all lines itself. Any thread may call `screen`."""
        self._screen = screen
        try:
            with (
                contextlib.redirect_stderr(stray_output(self)),
                diverted(self.stderr.fileno(), self.note) if self.can_divert else contextlib.nullcontext(),
            ):
                yield
        finally:
            self._screen = None

    def _print(self, stream: TextIO, lines: Iterable[Line | str]) -> None:
        shown = [line if isinstance(line, Line) else Line(line) for line in lines]
        if (screen := self._screen) is not None and stream.isatty():
            screen(shown)
        else:
            colour = _draws(stream)
            self._write(stream, "".join([line.rendered(colour=colour) + "\n" for line in shown]))

    def _write(self, stream: TextIO, text: str) -> None:
        with _unless_closed(stream):
            stream.write(text)
            stream.flush()


def _draws(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


@contextlib.contextmanager
def _unless_closed(stream: TextIO) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # What is still buffered would fail again when the stream is closed.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise


class _Stray(io.RawIOBase):
    def __init__(self, out: Printer) -> None:
        self._out = out

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2 if self._out.can_divert else self._out.stderr.fileno()

    def write(self, data: Any) -> int:
        self._out.note(bytes(data).decode(errors="replace").removesuffix("\n").removesuffix("\r"))
        return len(data)


def stray_output(out: Printer) -> TextIO:
    """A stream for what host code prints. Its lines become notes."""
    buffer = io.BufferedWriter(_Stray(out))
    return io.TextIOWrapper(buffer, encoding="utf-8", errors="backslashreplace", line_buffering=True)


def _private_copy(stream: TextIO) -> TextIO:
    return open(os.dup(stream.fileno()), "w", encoding=stream.encoding, errors="backslashreplace")


@contextlib.contextmanager
def reserved_stdout() -> Iterator[Printer]:
    """Keep standard output for the `Printer`. Host code and its child processes get standard error."""
    with contextlib.ExitStack() as stack:
        stdout, stderr = [
            stream or stack.enter_context(open(os.devnull, "w")) for stream in (sys.stdout, sys.stderr)
        ]
        can_divert = False
        if sys.__stdout__ is not None and stdout is sys.__stdout__:
            stdout = stack.enter_context(_private_copy(stdout))
            # This is never undone: threads and exit handlers may print after the command has ended.
            os.dup2(stderr.fileno(), 1)
            if can_divert := stderr.fileno() == 2 and stderr.isatty():
                stderr = stack.enter_context(_private_copy(stderr))
        out = Printer(stdout, stderr, can_divert=can_divert)
        stray = stray_output(out)
        stack.callback(lambda: stray.closed or stray.flush())
        stack.enter_context(contextlib.redirect_stdout(stray))
        yield out
