"""What the library only logs, shown to the person at the command line."""

import contextlib
import logging
from collections.abc import Iterator

from lanework.runtime.cli.output import Line, Printer
from lanework.runtime.cli.text import one_line

# The engine's own logger is left out, since what it reports also comes as an event or an error.
_LOGGERS = (
    "lanework.loop",
    "lanework.resources",
    "lanework.mcp",
    "lanework.quotas",
    "lanework.rpc",
    "lanework.temporal",
    "lanework.web",
)


class _Notes(logging.Handler):
    def __init__(self, out: Printer) -> None:
        super().__init__(logging.WARNING)
        self._out = out

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info:
            self._out.note(Line(self.format(record), "error"))
        else:
            self._out.note(Line(one_line(f"Warning: {record.getMessage()}"), "notice"))


@contextlib.contextmanager
def showing_warnings(out: Printer) -> Iterator[None]:
    handler = _Notes(out)
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, _LOGGERS):
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        yield
