"""The event types, which users import from `lanework.lanes.events`."""

from typing import Any, ClassVar, Literal, get_args

from attrs import field, frozen

from lanework.lanes._records.entries import CompactionReason, Entry
from lanework.lanes._records.records import (
    Certainty,
    Failure,
    InputKind,
    InputStatus,
    OperationKind,
    Outcome,
    Pending,
    UndoReport,
)
from lanework.providers import AssistantMessage, Delta, ToolResultMessage, Usage
from lanework.providers.read_only import read_only


# These classes are built at every import, and slots and generated methods would make that much slower. So
# they have no slots, and all inherit the three methods that are written out here.
@frozen(kw_only=True, slots=False, eq=False, repr=False)
class Event:
    """The base of all events.

    A stored event is written in the same commit as the step that it tells of, so it survives a crash. More
    types may be added, so ignore those you do not know.

    Attributes:
        type: The name of the event's type, such as "run_end".
        session: The session's id.
        lane: The lane's name, or None if the event concerns the whole session.
        run: The id of the run or other operation that it belongs to, if there is one.
        time: A Unix time.
        seq: Counts a session's stored events from 1, without gaps. It is None on a live-only event, which
            only the runtime that drives the run sees.
    """

    type: ClassVar[str]
    session: str
    lane: str | None
    run: str | None
    time: float
    seq: int | None

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if other.__class__ is self.__class__ else NotImplemented

    def __hash__(self) -> int:
        return hash((self.session, self.seq, self.time))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{self.__class__.__name__}({fields})"


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class _RunGoes(Event):
    """The fields that say whose run it is.

    Attributes:
        agent: The name of the lane's agent.
        metadata: That of the input which began the run.
        parent_run: On a sub-agent's run, the run that it works for.
        parent_call: On a sub-agent's run, the call that it answers.
    """

    agent: str = "default"
    metadata: dict[str, Any] = field(default={}, converter=read_only)
    parent_run: str | None = None
    parent_call: str | None = None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class RunStart(_RunGoes):
    """A run began."""

    type: ClassVar[Literal["run_start"]] = "run_start"


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class RunResume(_RunGoes):
    """A run goes on, and any text that was streamed for an unfinished reply is void.

    `after` says what had stopped it: a crash, its runtime's close, or a wait.
    """

    type: ClassVar[Literal["run_resume"]] = "run_resume"
    after: Literal["crash", "close", "waiting"]


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class RunSuspend(Event):
    """A run waits, or its runtime closed."""

    type: ClassVar[Literal["run_suspend"]] = "run_suspend"
    reason: Literal["close", "waiting"]


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class RunAbort(_RunGoes):
    """An abort was asked for, and `run_end` follows once the tools have stopped."""

    type: ClassVar[Literal["run_abort"]] = "run_abort"
    reason: str


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class RunEnd(Event):
    """A run completed, failed or was aborted.

    `usage` is the whole run's, its sub-agents' included.
    """

    type: ClassVar[Literal["run_end"]] = "run_end"
    status: Outcome
    usage: Usage
    failure: Failure | None = None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class OperationAbort(Event):
    """An abort was asked for, of an operation that is no run."""

    type: ClassVar[Literal["operation_abort"]] = "operation_abort"
    kind: OperationKind
    reason: str


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class TurnStart(Event):
    """A turn began. `turn` counts within the run, from 1."""

    type: ClassVar[Literal["turn_start"]] = "turn_start"
    turn: int


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class TurnEnd(Event):
    """A reply and all its results are in."""

    type: ClassVar[Literal["turn_end"]] = "turn_end"
    turn: int


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class MessageStart(Event):
    """The model's reply is about to be requested. Other messages show as `entry_added` alone."""

    type: ClassVar[Literal["message_start"]] = "message_start"


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class MessageUpdate(Event):
    """More of the reply. Live only."""

    type: ClassVar[Literal["message_update"]] = "message_update"
    delta: Delta


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class OutputUpdate(Event):
    """A structured answer so far, as JSON that has not been validated and may lack fields. Live only.

    The last string may be cut. The next try or turn begins anew.
    """

    type: ClassVar[Literal["output_update"]] = "output_update"
    value: Any


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class MessageEnd(Event):
    """The reply ended. `message` is None when the run ended before the model said anything."""

    type: ClassVar[Literal["message_end"]] = "message_end"
    message: AssistantMessage | None = None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class ToolStart(Event):
    """A call begins, or runs again after a wait or a crash. A refused call has only `tool_end`.

    Attributes:
        parent_call: On a call that a tool made with `ToolContext.call`, that tool's call.
        undoes: On a step of an undo, the call that it takes back.
        read_only: Its tool is marked as changing nothing.
    """

    type: ClassVar[Literal["tool_start"]] = "tool_start"
    call_id: str
    name: str
    args: dict[str, Any]
    parent_call: str | None = None
    undoes: str | None = None
    read_only: bool = False


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class ToolUpdate(Event):
    """A call's progress. Live only."""

    type: ClassVar[Literal["tool_update"]] = "tool_update"
    call_id: str
    name: str
    progress: Any


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class ToolEnd(Event):
    """A call has its result.

    Attributes:
        parent_call: As in `tool_start`, and so is `undoes`.
        certainty: "unknown" if the result does not say whether the call took effect, and "still_running" if
            the call could not be stopped.
    """

    type: ClassVar[Literal["tool_end"]] = "tool_end"
    result: ToolResultMessage
    parent_call: str | None = None
    undoes: str | None = None
    certainty: Certainty = "known"


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class EntryAdded(Event):
    """The tree has a new entry."""

    type: ClassVar[Literal["entry_added"]] = "entry_added"
    entry: Entry


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class QueueUpdate(Event):
    """An input entered the queue, changed in it or left it."""

    type: ClassVar[Literal["queue_update"]] = "queue_update"
    input_id: str
    kind: InputKind
    status: InputStatus


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class RetryStart(Event):
    """A try of a request failed, and the text that was streamed for it is void.

    Attributes:
        attempt: The number of the try that failed, from 1.
        delay: The seconds until the next.
    """

    type: ClassVar[Literal["retry_start"]] = "retry_start"
    attempt: int
    delay: float
    failure: Failure


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class RetryEnd(Event):
    """The tries of a request are over."""

    type: ClassVar[Literal["retry_end"]] = "retry_end"
    succeeded: bool


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class ModelFallback(Event):
    """`model` takes over from `failed` for the rest of the run. Text streamed for the failed try is void.

    Request hooks and the key callback see the fallback's name from here on. Each reply and each line of the
    ledger names its model. A fallback within `Lane.complete` shows only there, and has no such event.
    """

    type: ClassVar[Literal["model_fallback"]] = "model_fallback"
    failed: str
    model: str
    failure: Failure


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class AccountStatus(Event):
    """A provider has limited an account, or serves one again that it had.

    Attributes:
        reason: The kind of failure: "rate_limit", "quota" or "auth".
        until: The Unix time at which it is tried again.
    """

    type: ClassVar[Literal["account_status"]] = "account_status"
    account: str
    status: Literal["limited", "available"]
    reason: str | None = None
    until: float | None = None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class RequestHealed(Event):
    """A server refused a request, and then took it without some things. History is unchanged.

    Attributes:
        left_out: What this lane's requests to `model` now go without, in the words of `ModelError.refused`.
        failure: The server's first complaint.

    Notes:
        New images or files are left out first, then the older ones, and then all. If the server names
        nothing, the order is new images, new files, roles, reasoning, older images and files, and unusual
        schemas.

        An error inside a stream heals if it names a part of the request. So does a 500 once retries and
        fallbacks are used up, and also if the price list lacks the model. A 413 heals if new images or files
        are nearly all of the conversation, and is otherwise compacted. These keep their kind if healing does
        not help.

        Later images and reasoning are sent as usual, but if the very next reply's reasoning is refused too,
        none is sent again. A setting or schema is tried afresh once it changes. The lane remembers through a
        crash, but a fork learns afresh, and `Lane.complete` heals only for that call.
    """

    type: ClassVar[Literal["request_healed"]] = "request_healed"
    model: str
    left_out: tuple[str, ...]
    failure: Failure


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class CompactionStart(Event):
    """A compaction began.

    A summary in the background has this event and its end on its own lane, and again on the lane that it is
    for when it is put in place.
    """

    type: ClassVar[Literal["compaction_start"]] = "compaction_start"
    reason: CompactionReason


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class CompactionEnd(Event):
    """A compaction ended. `entry_id` is None unless a summary was added."""

    type: ClassVar[Literal["compaction_end"]] = "compaction_end"
    reason: CompactionReason
    status: Outcome
    entry_id: str | None = None
    failure: Failure | None = None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class NavigationStart(Event):
    """The lane sets out for the entry `target`."""

    type: ClassVar[Literal["navigation_start"]] = "navigation_start"
    target: str | None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class NavigationEnd(Event):
    """A navigation ended, with the lane at `tip`."""

    type: ClassVar[Literal["navigation_end"]] = "navigation_end"
    status: Outcome
    tip: str | None
    failure: Failure | None = None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class ConfigUpdate(Event):
    """The stored settings named in `changed` were set or reset."""

    type: ClassVar[Literal["config_update"]] = "config_update"
    changed: tuple[str, ...]


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class ValueUpdate(Event):
    """The "name", "metadata", "label", "approval_policy", "lock" or "exclusive" in `key` changed.

    The key may also be "schedule", with its `name` and next `due` time as the value, or "in_line", when a run
    begins or ceases to wait for its turn under a quota.
    """

    type: ClassVar[Literal["value_update"]] = "value_update"
    key: str
    value: Any = None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class UsageRecorded(Event):
    """One line of the ledger: a try of a request, a tool's own usage, or the host's.

    Attributes:
        purpose: "turn", "summary", "side" for `Lane.complete`, "voice", "tool", "import", or what the host
            gave to `Lane.record_usage`.
        model: The model's name. It is None, as are the fields below, on a line that is no request.
        duration: The seconds that the try took.
        first_token: The seconds until the reply began, if it did.
        error: The kind of failure that ended the try, or "cancelled". None if it succeeded.
        account: The name of the `Account` that it was sent with.
        details: What the host gave to `Lane.record_usage`.
    """

    type: ClassVar[Literal["usage"]] = "usage"
    usage: Usage
    purpose: str = "turn"
    model: str | None = None
    duration: float | None = None
    first_token: float | None = None
    error: str | None = None
    account: str | None = None
    details: Any = None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class ApprovalRequested(Event):
    """A call waits for approval."""

    type: ClassVar[Literal["approval_requested"]] = "approval_requested"
    request: Pending


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class ApprovalResolved(Event):
    """A call was approved or denied, by a person or by a rule.

    Attributes:
        id: The request's id.
        by: Who decided, as given to `Lane.approve` or `Lane.deny`.
        rule: What decided, if no person did: "always_allow", "approve_all", "read_only", "deadline" or
            "abort".
        reason: Why it was denied.
        args: The arguments that a person approved in place of `original_args`. Both are None if the call
            was approved as it was shown.
    """

    type: ClassVar[Literal["approval_resolved"]] = "approval_resolved"
    id: str
    call_id: str
    approved: bool
    by: str | None = None
    rule: str | None = None
    reason: str | None = None
    args: dict[str, Any] | None = None
    original_args: dict[str, Any] | None = None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class QuestionRequested(Event):
    """A call waits for an answer."""

    type: ClassVar[Literal["question_requested"]] = "question_requested"
    request: Pending


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class QuestionAnswered(Event):
    """A question was answered or, with `rule` "deadline" or "abort", closed without an answer."""

    type: ClassVar[Literal["question_answered"]] = "question_answered"
    id: str
    call_id: str
    answer: Any = None
    by: str | None = None
    rule: str | None = None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class ClientToolRequested(Event):
    """A call waits for the client that runs it. Its `tool_end` follows `Lane.provide`."""

    type: ClassVar[Literal["client_tool_requested"]] = "client_tool_requested"
    request: Pending


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class OutcomeRequested(Event):
    """A call was cut off, and waits for a person to say whether it took effect."""

    type: ClassVar[Literal["outcome_requested"]] = "outcome_requested"
    request: Pending


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class OutcomeSettled(Event):
    """A person said whether a call took effect. `done` is None if they could not tell, or after an abort."""

    type: ClassVar[Literal["outcome_settled"]] = "outcome_settled"
    id: str
    call_id: str
    done: bool | None = None
    by: str | None = None
    rule: str | None = None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class UndoStart(Event):
    """An undo began. `of_run` is the run that it takes back, or None if it goes back to an entry."""

    type: ClassVar[Literal["undo_start"]] = "undo_start"
    of_run: str | None = None
    by: str | None = None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class UndoEnd(Event):
    """An undo ended. `report` leaves out what an earlier undo has reported."""

    type: ClassVar[Literal["undo_end"]] = "undo_end"
    status: Outcome
    report: UndoReport
    of_run: str | None = None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class HandedOff(Event):
    """The agent `target` has the lane from the next request on, in place of `source`."""

    type: ClassVar[Literal["handoff"]] = "handoff"
    source: str
    target: str


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class TaskStart(Event):
    """A background call began, or the host made a call with `Lane.call`, for the person `by`."""

    type: ClassVar[Literal["task_start"]] = "task_start"
    task_id: str
    name: str
    by: str | None = None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class TaskUpdate(Event):
    """A background call's progress. Live only."""

    type: ClassVar[Literal["task_update"]] = "task_update"
    task_id: str
    name: str
    progress: Any


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class TaskEnd(Event):
    """A background call ended."""

    type: ClassVar[Literal["task_end"]] = "task_end"
    task_id: str
    name: str
    status: Literal["completed", "failed", "cancelled"]
    certainty: Certainty = "known"


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class VoiceStart(Event):
    """A voice call began. `run` is its id, on this and on all its other events."""

    type: ClassVar[Literal["voice_start"]] = "voice_start"
    model: str


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class VoiceReconnect(Event):
    """A voice call has lost its connection to the provider, or could not make one, and tries again."""

    type: ClassVar[Literal["voice_reconnect"]] = "voice_reconnect"
    failure: Failure


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class VoiceDelivery(Event):
    """A call's result could not be given to the voice model that asked for it, or has been after all."""

    type: ClassVar[Literal["voice_delivery"]] = "voice_delivery"
    call_id: str
    delivered: bool


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class VoiceEnd(Event):
    """A voice call ended.

    `reason` is "hang_up", "max_duration", "terminated", "runtime_closed", "crash", an abort's reason or a
    failure's kind.
    """

    type: ClassVar[Literal["voice_end"]] = "voice_end"
    status: Outcome
    reason: str
    usage: Usage
    failure: Failure | None = None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class HandlerError(Event):
    """A hook, listener or projector raised.

    `handler` says which, and `error` describes the exception.
    """

    type: ClassVar[Literal["handler_error"]] = "handler_error"
    handler: str
    error: str


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class Error(Event):
    """An operation failed; the event that ends it follows."""

    type: ClassVar[Literal["error"]] = "error"
    failure: Failure


# A type checker narrows this union, by class or by `type`. It cannot do the second for the base class.
AnyEvent = (
    RunStart
    | RunResume
    | RunSuspend
    | RunAbort
    | RunEnd
    | OperationAbort
    | TurnStart
    | TurnEnd
    | MessageStart
    | MessageUpdate
    | OutputUpdate
    | MessageEnd
    | ToolStart
    | ToolUpdate
    | ToolEnd
    | EntryAdded
    | QueueUpdate
    | RetryStart
    | RetryEnd
    | ModelFallback
    | AccountStatus
    | RequestHealed
    | CompactionStart
    | CompactionEnd
    | NavigationStart
    | NavigationEnd
    | ConfigUpdate
    | ValueUpdate
    | UsageRecorded
    | ApprovalRequested
    | ApprovalResolved
    | QuestionRequested
    | QuestionAnswered
    | ClientToolRequested
    | OutcomeRequested
    | OutcomeSettled
    | UndoStart
    | UndoEnd
    | HandedOff
    | TaskStart
    | TaskUpdate
    | TaskEnd
    | VoiceStart
    | VoiceReconnect
    | VoiceDelivery
    | VoiceEnd
    | HandlerError
    | Error
)

EVENT_TYPES: dict[str, type[Event]] = {kind.type: kind for kind in get_args(AnyEvent)}
