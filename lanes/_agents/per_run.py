"""Options that an agent works out anew for each run."""

from collections.abc import Callable
from typing import Any

from lanework.hooks import RunInfo
from lanework.lanes._tools.tools import Tool


class ToolsOfRun(tuple[Tool, ...]):
    """What `Agent.tools` holds if a function gives them: no tools, until a run is known."""

    function: Callable[[RunInfo], Any]

    def __new__(cls, function: Callable[[RunInfo], Any]) -> "ToolsOfRun":
        tools = super().__new__(cls)
        tools.function = function
        return tools

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.function,)
