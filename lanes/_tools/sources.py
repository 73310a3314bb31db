"""Tools that come and go, such as an MCP server's, over a connection that the runtime owns."""

from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Any, Protocol, runtime_checkable

from lanework.lanes._tools.tools import Tool

# Returns the tools as they are now: the same tuple for as long as they do not change.
Listing = Callable[[], Awaitable[tuple[Tool, ...]]]


class Stoppable(Protocol):
    def stop(self) -> None:
        """Make its tasks end. The runtime waits for them before it is closed."""


class Holder:
    """Where sources keep what they have opened in one runtime, each under a key of its own choice."""

    def __init__(self, spawn: Callable[[Callable[[], Coroutine[Any, Any, None]]], object]) -> None:
        self.spawn = spawn
        self.held: dict[Hashable, Stoppable] = {}
        self.is_stopped = False

    def stop(self) -> None:
        self.is_stopped = True
        for each in list(self.held.values()):
            each.stop()


@runtime_checkable
class ToolSource(Protocol):
    """What may stand among an agent's tools for any number of them."""

    @property
    def name(self) -> str: ...

    async def _open_tools(self, holder: Holder) -> Listing:
        """Begin to connect, unless that has been done. It is called before each request and each call."""
