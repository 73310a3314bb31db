"""How a call can end, and the words in which the model is told of the endings that are not the tool's own."""

from collections.abc import Callable
from typing import Any, Literal

from attrs import frozen

from lanework.lanes._records.entries import ErrorCause
from lanework.lanes._records.records import Certainty, UndoStatus
from lanework.lanes._records.state import OpenCall, Transfer
from lanework.lanes._transitions.step import Step
from lanework.providers import ToolResultMessage, Usage
from lanework.providers.messages import InputBlock

NOT_RUN = "Not run: the run ended before this call started."
CANCELLED = "Cancelled before it finished. It may have done part of its work."
STILL_RUNNING = "Cancelled, but it could not be stopped and may still be running. Its outcome is unknown."
OUTCOME_UNKNOWN = (
    "Interrupted, outcome unknown: the process stopped while this call was running. "
    "It may or may not have taken effect, so check before repeating it."
)


# Is applied in the commit of a call's result. It may instead write nothing and say what is in the way.
Change = Callable[[Step], str | None]


@frozen(kw_only=True)
class CallOutcome:
    content: str | tuple[InputBlock, ...]
    is_error: bool = False
    details: Any = None
    usage: Usage | None = None
    terminate: bool = False
    files_read: tuple[str, ...] = ()
    files_changed: tuple[str, ...] = ()
    cause: ErrorCause | None = None
    certainty: Certainty = "known"
    # The calls that it made and that are still running are stopped too.
    was_cut_short: bool = False
    # On a step of an undo that was not entered: why not. With "needless", the call had changed nothing.
    undo_status: UndoStatus | Literal["needless"] | None = None
    # These two take effect only if the outcome is no error.
    changes: tuple[Change, ...] = ()
    handoff: Transfer | None = None

    def as_message(self, call: OpenCall) -> ToolResultMessage:
        return ToolResultMessage(
            call_id=call.id,
            name=call.name,
            content=self.content,
            is_error=self.is_error,
            details=self.details,
        )


def why_malformed(arguments: str) -> str:
    return f"Not run: the arguments are not a valid JSON object. They began: {arguments[:200]}"


def refused(
    call: OpenCall, text: str, *, terminate: bool = False, cause: ErrorCause | None = None
) -> CallOutcome:
    """The outcome of a call that may not run, or may not run again."""
    note = "\nIt had begun earlier, and may have done part of its work." if call.ran else ""
    certainty: Certainty = "unknown" if call.ran else "known"
    return CallOutcome(
        content=text + note, is_error=True, terminate=terminate, cause=cause, certainty=certainty
    )


def failed(text: str, cause: ErrorCause | None = None) -> CallOutcome:
    return CallOutcome(content=text, is_error=True, cause=cause)


def unknown(text: str = OUTCOME_UNKNOWN, cause: ErrorCause | None = "accident") -> CallOutcome:
    """The outcome of a call that may or may not have taken effect."""
    return CallOutcome(content=text, is_error=True, cause=cause, certainty="unknown")


def left_running() -> CallOutcome:
    """The outcome of a call that was cancelled and could not be stopped."""
    return CallOutcome(content=STILL_RUNNING, is_error=True, cause="accident", certainty="still_running")
