"""The records that callers get back: inputs, pending requests, runs and their results."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeVar

from attrs import Factory, frozen
from cattrs.gen import make_dict_unstructure_fn, override

from lanework.lanes._records.plain_json import plain_json
from lanework.providers import Message, Usage, UsageError
from lanework.providers.encoding import converter, internal

_T = TypeVar("_T")

InputKind = Literal["steer", "follow_up", "next_run", "append"]
InputStatus = Literal["queued", "paused", "held", "delivered", "removed"]
OperationKind = Literal["run", "compaction", "navigation", "external", "undo", "call", "voice"]
Outcome = Literal["completed", "aborted", "failed"]
RunStatus = Literal["running", "interrupted", "waiting", "completed", "aborted", "failed"]
# Whether a call's result says what became of it. A call that is "still_running" could not be stopped.
Certainty = Literal["known", "unknown", "still_running"]
UndoStatus = Literal["undone", "no_undo", "failed", "unknown"]
# The waits that someone outside ends by their id.
REQUEST_KINDS = ("approval", "question", "tool", "outcome")
IN_QUEUE: tuple[InputStatus, ...] = ("queued", "paused", "held")


@frozen(kw_only=True)
class Input:
    """One input to a lane, and what has become of it.

    Attributes:
        kind: Where it goes. "steer" and "follow_up" join the current run, "next_run" starts its own, and
            "append" only adds a message.
        message: None once it has left the queue. A delivered message lives in its entry alone.
        status: "queued" input is taken by itself. "paused" input waits for `Lane.resume_queue`, and "held"
            input for the next prompt. In the end it is "delivered" or "removed".
        source: "prompt" if it came as a prompt, and so releases held input; "task" for a background task's
            outcome; "schedule" for a schedule's prompt; or else "host".
        unattended: A run that it starts ignores the session's standing approvals.
        run_id: The run that took it, once it is delivered.
        entry_id: The entry that its message became, once it is delivered.
    """

    id: str
    lane: str
    kind: InputKind
    message: Message | None
    status: InputStatus = "queued"
    source: Literal["prompt", "host", "task", "schedule"] = "host"
    request_id: str | None = None
    metadata: dict[str, Any] = Factory(dict)
    unattended: bool = False
    # It was sent to a lane that a crash had interrupted, so it is not paused if the old run fails.
    after_crash: bool = internal(False)
    # This hash of the lane and the content tells a repeat of `request_id` from a conflict.
    digest: str = internal("")
    # This orders the queue. It is 0 for an input that was delivered without ever being queued.
    seq: int = internal(0)
    run_id: str | None = None
    entry_id: str | None = None


@frozen(kw_only=True)
class Pending:
    """What a parked tool call waits for.

    It is stored, so it keeps its id through a crash, and any process can resolve it.

    Attributes:
        id: What `Lane.approve`, `deny`, `answer`, `provide` and `settle` take.
        kind: An "approval" or a "question" waits for a person, and so does an "outcome", which asks whether
            an interrupted call took effect. A "tool" waits for the client that runs it, a "signal" for
            `Session.signal`, and a "timer" for its deadline. Callers never see "agent" or "calls": they are
            shown what that sub-agent or those inner calls wait for.
        lane: The lane of the call, which may be a sub-agent's.
        tool: The name of the tool that was called.
        args: The call's arguments. An approval covers exactly these.
        text: The reason for an approval, the question, or the signal's name.
        options: A question's choices.
        multiple: Whether a question takes several answers.
        free_text: Whether a question takes an answer that is not among the options.
        deadline: The Unix time at which the wait ends by itself, or None if it never does.
    """

    id: str
    kind: Literal["approval", "question", "tool", "outcome", "signal", "timer", "agent", "calls"]
    lane: str
    call_id: str
    tool: str
    args: dict[str, Any] = Factory(dict)
    text: str = ""
    options: tuple[str, ...] = ()
    multiple: bool = False
    free_text: bool = False
    deadline: float | None = None


@frozen(kw_only=True)
class Task:
    """A background tool call.

    Attributes:
        id: The call's id, which `Lane.cancel_task` and `Lane.tool_result` take.
        run_id: The run that started it, which it may outlive.
        status: "waiting" while it is parked, and "cancelling" from a request to stop until it has stopped.
    """

    id: str
    lane: str
    tool: str
    run_id: str
    status: Literal["running", "waiting", "cancelling", "completed", "failed", "cancelled"]


@frozen(kw_only=True)
class UndoneCall:
    """A call that an undo had to take back.

    Attributes:
        lane: The lane of the call, which may be a sub-agent's.
        detail: What its undo returned, or why it was not undone.
    """

    call_id: str
    tool: str
    args: dict[str, Any]
    lane: str
    detail: str = ""


@frozen(kw_only=True)
class UndoReport:
    """What became of each call that an undo covers, newest first. Those that changed nothing are left out.

    Attributes:
        undone: The calls that were taken back, or in a dry run, that would be.
        no_undo: Those whose tool has no `undo`.
        failed: Those whose undo raised, refused or could not run.
        unknown: Those of which nobody knows whether they took effect, or whether their undo did.
    """

    undone: tuple[UndoneCall, ...] = ()
    no_undo: tuple[UndoneCall, ...] = ()
    failed: tuple[UndoneCall, ...] = ()
    unknown: tuple[UndoneCall, ...] = ()


@frozen
class Failure:
    """Why something failed.

    Attributes:
        kind: A word for code to decide by: the kind of a `ModelError`, or one such as "turn_limit",
            "budget", "hook", "invalid_output" or "crash_loop". More may be added.
        message: Text for people.
    """

    kind: str
    message: str


@frozen(kw_only=True)
class RunRecord:
    """A run or another operation, past or present.

    Attributes:
        kind: "run", "compaction", "navigation", "undo", "voice", "call" for a `Lane.call`, or "external"
            for a `Lane.exclusive` block.
        status: An unfinished run is "waiting" while it is parked, "running" while a live runtime drives its
            session, and otherwise "interrupted".
        reason: A failure's kind, the reason that was given for an abort, or why a voice call ended.
        error: A failure's message.
        parent_id: The run that it continues or works for.
        metadata: That of the input which began it.
        unattended: Whether it ignores the session's standing approvals.
        started: A Unix time, as is `ended`.
        usage: What it spent, its sub-agents included.
        entry_id: Its last reply, or the summary that it added.
        output: A structured answer, as JSON.
        paused: How many inputs were left paused in the queue when it ended.
        profile: The context profile that the lane was set to when it began.
        undo_id: The undo that its end set off, if its agent has `undo_on`.
    """

    id: str
    session: str
    lane: str
    kind: OperationKind = "run"
    status: RunStatus = "running"
    reason: str | None = None
    error: str | None = None
    parent_id: str | None = None
    metadata: dict[str, Any] = Factory(dict)
    unattended: bool = False
    started: float
    ended: float | None = None
    usage: Usage = Usage()
    entry_id: str | None = None
    output: Any = None
    paused: int = 0
    profile: str | None = None
    undo_id: str | None = None
    # None of its events has a `seq` up to this one.
    events_after: int = internal(0)


@frozen(kw_only=True)
class RunResult:
    """How a run ended, or that it waits.

    Attributes:
        status: "completed", "aborted" or "waiting". "failed" is seen only on `RunFailed.result`.
        run_id: None if no run has taken the input.
        text: The text of the run's last reply.
        output: The answer as the agent's `output` type. It stays plain JSON if this runtime lacks the agent,
            or the type no longer fits.
        usage: What the run has spent, its sub-agents included.
        pending: What a waiting run waits for.
        paused: How many inputs are left paused in the queue, for `Lane.resume_queue`.
        truncated: The reply ran into the output token limit, so `text` is not all that the model had to say.
        failure: Why it failed.
    """

    status: Literal["completed", "aborted", "waiting", "failed"]
    run_id: str | None
    text: str = ""
    output: Any = None
    usage: Usage = Usage()
    pending: tuple[Pending, ...] = ()
    paused: int = 0
    truncated: bool = False
    failure: Failure | None = None

    # Building a type from JSON is the work of a higher layer, which sets this when it is imported.
    _as_type: ClassVar[Callable[[Any, Any], Any]]

    def output_as(self, kind: type[_T]) -> _T:
        """Return `output` as a value of `kind`, which a type checker then knows.

        It also works in a process that lacks the agent, where `output` is plain JSON.

        Raises:
            UsageError: The run has no structured answer, or one that does not fit `kind`.
        """
        if self.output is None:
            raise UsageError(f"This run has no structured answer. It is {self.status}: {self.text!r:.200}")
        if type(self.output) is kind:
            return self.output
        value: _T = RunResult._as_type(self.output, kind)
        return value


# A structured answer is of the host's own type, which may hold dates, sets or pydantic models.
converter.register_unstructure_hook(
    RunResult, make_dict_unstructure_fn(RunResult, converter, output=override(unstruct_hook=plain_json))
)


@frozen(kw_only=True)
class OperationInfo:
    """What a lane is busy with.

    Attributes:
        id: What the verbs take as `operation_id`.
        kind: "run", "compaction", "navigation", "undo", "voice", or "external" for an exclusive block.
        aborting: An abort was asked for, and has not finished.
        waiting: It can go no further until a person, a signal or a deadline wakes it.
        interrupted: It has work, and no live runtime drives it.
    """

    id: str
    kind: OperationKind
    aborting: bool
    waiting: bool
    interrupted: bool


@frozen(kw_only=True)
class Lifecycle:
    """A lane's operation, queue and lock at one moment.

    Attributes:
        revision: Grows whenever one of them changes, so of two records the higher is the newer.
        operation: None if the lane is idle.
        paused: How many of the queued inputs an abort or a failure paused.
        queued: The queue in order, paused and held inputs included.
        lock: The reason that was given to `Lane.lock`, or None if the lane is not locked.
    """

    revision: int
    operation: OperationInfo | None
    paused: int
    queued: tuple[Input, ...]
    lock: str | None


@frozen(kw_only=True)
class Stats:
    """A lane's totals, and how full its context is.

    Attributes:
        usage: All that the lane has spent, its sub-agents included.
        requests: How many tries of requests that took, failed ones included.
        replies: How many whole replies the branch holds.
        context_messages: How many messages the next request is made from.
        context_tokens: An estimate of that request's size.
        context_window: How many tokens the model takes, or None if that is unknown.
        messages: How many messages the whole branch holds of each role: "user", "assistant", "tool_result".
        tool_calls: How many calls the branch's replies made.
    """

    usage: Usage
    requests: int
    replies: int
    context_messages: int
    context_tokens: int
    context_window: int | None
    messages: dict[str, int] = Factory(dict)
    tool_calls: int = 0


@frozen(kw_only=True)
class ApprovalPolicy:
    """A session's standing decisions about tools.

    Unattended runs ignore `always_allow` and `approve_all`.

    Attributes:
        always_allow: The names of the tools that were approved with `always=True`.
        approve_all: Every call is approved without asking.
        read_only: Every tool that is not marked `read_only` is refused, whoever approved the call.
    """

    always_allow: tuple[str, ...] = ()
    approve_all: bool = False
    read_only: bool = False
