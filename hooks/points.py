"""The decorators that attach a function to a hook point."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from attrs import frozen

from lanework.hooks.payloads import (
    FinishedCall,
    FinishedTurn,
    PlannedCall,
    PlannedCompaction,
    PlannedPayload,
    PlannedRequest,
)
from lanework.hooks.results import (
    Append,
    AskApproval,
    Block,
    Decline,
    Refuse,
    ReplaceContext,
    ReplaceResult,
    Rewrite,
    Summary,
)
from lanework.providers import Message

_Payload = TypeVar("_Payload")
_Result = TypeVar("_Result")
_Handler = Callable[[_Payload], _Result | Awaitable[_Result | None] | None]


@frozen
class Hook:
    """A function and its point. Calling it calls the function."""

    point: str
    function: Callable[[Any], Any]

    @property
    def name(self) -> str:
        """The name under which its failures are reported."""
        return f"{self.point} hook {getattr(self.function, '__name__', type(self.function).__name__)}"

    def __call__(self, payload: Any) -> Any:
        return self.function(payload)


def before_request(function: _Handler[PlannedRequest, Refuse]) -> Hook:
    """Runs before each try of a request, ahead of credentials and network. Raising fails the run."""
    return Hook("before_request", function)


def transform_context(function: _Handler[PlannedRequest, ReplaceContext | Sequence[Message]]) -> Hook:
    """Changes what one request holds, never the history. Raising fails the run."""
    return Hook("transform_context", function)


def before_payload(function: _Handler[PlannedPayload, dict[str, Any]]) -> Hook:
    """Returns the body to send in place of the adapter's. Raising fails the run."""
    return Hook("before_payload", function)


def before_tool(function: _Handler[PlannedCall, Block | Rewrite | AskApproval]) -> Hook:
    """Guards a call whose arguments are valid. Raising, or returning anything else, blocks the call."""
    return Hook("before_tool", function)


def after_tool(function: _Handler[FinishedCall, ReplaceResult]) -> Hook:
    """Sees a tool's result before it is stored. Raising withholds the result."""
    return Hook("after_tool", function)


def after_turn(function: _Handler[FinishedTurn, Append]) -> Hook:
    """Runs after a reply and all its results. Raising is reported as `handler_error`."""
    return Hook("after_turn", function)


def before_compaction(function: _Handler[PlannedCompaction, Decline | Summary]) -> Hook:
    """Runs before a summary is written. Raising is reported as `handler_error`."""
    return Hook("before_compaction", function)
