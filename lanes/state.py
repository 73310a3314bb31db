"""A lane's stored state, and what it says to do next.

Theory of operation
-------------------
All that a lane knows between two commits is one `LaneState`. Only the functions in `transitions`
change it, inside a transaction and without I/O, and any process may apply one. The runtime that owns
the session asks `next_step` and `runnable_calls` what to do, does it, and commits the outcome as another
transition. A restart asks the same question of the same state, so there is no recovery path.

A run has no phase field. Its phase follows from what is stored:

    no reply yet ------ request ------> reply, open calls ---- run the calls ----> reply, no open calls
      ^    |  ^                                |    ^                                  |
      |    v  |                                v    |                                review
      |  compacting                        all parked: waiting                         |
      +---------------- more results, steering or follow-ups <-------------------------+--> end

A call is `ready`, `started` (its intent is committed, so its effect may have happened) or `parked`
(it waits for a stored signal or a deadline, then is ready again). A background task is a call that no
longer belongs to its round.

These records are stored with their defaults left out, so a default is part of the file format.
"""

from typing import Any, ClassVar, Literal, TypeVar

from attrs import frozen

from lanework.lanes.entries import CompactionReason
from lanework.lanes.records import Pending
from lanework.providers import RequestOptions, ThinkingLevel, Usage

DrainMode = Literal["one_at_a_time", "all"]
_Record = TypeVar("_Record")
_new, _set = object.__new__, object.__setattr__


def changed(record: _Record, changes: dict[str, Any]) -> _Record:
    """`attrs.evolve` for records without slots or converters, at a tenth of its cost. A turn makes twenty."""
    copy, before = _new(record.__class__), record.__dict__
    _set(copy, "__dict__", after := before | changes)
    assert len(after) == len(before), changes
    return copy


@frozen(kw_only=True, slots=False)
class Settings:
    """What was set on a lane. None means that the agent's value holds."""

    model: str | None = None
    thinking: ThinkingLevel | None = None
    fast: bool | None = None
    steering_mode: DrainMode | None = None
    follow_up_mode: DrainMode | None = None
    active_tools: tuple[str, ...] | None = None
    max_turns: int | None = None
    request_options: RequestOptions | None = None


@frozen(kw_only=True, slots=False)
class Call:
    id: str
    name: str
    args: dict[str, Any]
    status: Literal["ready", "started", "parked"] = "ready"
    sequential: bool = False
    # It has passed the guards, so its arguments can no longer change.
    fixed: bool = False
    # Its function has been entered before, so it may have had effects and may have memos.
    ran: bool = False
    safe: bool = False
    wait: Pending | None = None
    # On a background task: the run that started it.
    task_of: str | None = None
    cancelled: Literal["task", "abort", "deadline"] | None = None
    # A tool of its sub-agent could not be stopped.
    lingers: bool = False
    has_memos: bool = False


@frozen(kw_only=True, slots=False)
class Summarising:
    """Progress through a text that is summarised in pieces."""

    instructions: str | None = None
    # How many entries of the context it replaces, and how many characters of their text are done.
    cut: int | None = None
    done: int = 0
    summary: str = ""
    complete: bool = False
    # Set once a piece has overflowed.
    piece_bytes: int | None = None


@frozen(kw_only=True, slots=False)
class _Operation:
    id: str
    usage: Usage = Usage()
    # Who asked for the abort. With `abandon`, it does not wait for stuck tools.
    aborting: str | None = None
    abandon: bool = False
    # Failed tries of the request in hand, and the Unix time before which it must not be tried again.
    retries: int = 0
    retry_at: float = 0.0
    # How many of the agent's fallback models have taken over.
    fallback: int = 0
    summarising: Summarising | None = None


@frozen(kw_only=True, slots=False)
class Run(_Operation):
    type: ClassVar[Literal["run"]] = "run"
    turn: int = 0
    # The run's latest reply, and whether it is this turn's.
    reply: str | None = None
    replied: bool = False
    # This turn's reply is no answer: it made calls, or was paused.
    goes_on: bool = False
    terminate: bool = False
    corrections: int = 0
    # The compaction under way, and the last one tried since the latest reply.
    compacting: CompactionReason | None = None
    compacted: CompactionReason | None = None
    suspended: Literal["close", "waiting"] | None = None
    # It was taken up after a crash or a close, so whoever prompts cannot be expected to know of it.
    recovered: bool = False
    has_partial: bool = False


@frozen(kw_only=True, slots=False)
class Compacting(_Operation):
    type: ClassVar[Literal["compaction"]] = "compaction"


@frozen(kw_only=True, slots=False)
class Navigating(_Operation):
    type: ClassVar[Literal["navigation"]] = "navigation"
    target: str | None


@frozen(kw_only=True, slots=False)
class Holding(_Operation):
    type: ClassVar[Literal["external"]] = "external"


Operation = Run | Compacting | Navigating | Holding


@frozen(kw_only=True, slots=False)
class Parent:
    """On a sub-agent's lane: the call that it works for."""

    lane: str
    call_id: str
    run_id: str
    depth: int = 1


@frozen(kw_only=True, slots=False)
class LaneState:
    agent: str
    tip: str | None = None
    # Replies on the branch, and failed tries since the last of them.
    replies: int = 0
    failed_tries: int = 0
    settings: Settings = Settings()
    operation: Operation | None = None
    calls: tuple[Call, ...] = ()
    # The queue has rows of its own. Its length is here so that a turn need not look at an empty one.
    queued: int = 0
    revision: int = 0
    lock: str | None = None
    last_run: str | None = None
    # The ownership epoch under which the work was taken up. One left by another epoch means a crash.
    driver: int | None = None
    crashes: int = 0
    usage: Usage = Usage()
    requests: int = 0
    # The system prompt and tools last stored, and a window that a server's overflow error named.
    setup: str | None = None
    learned_window: tuple[str, int] | None = None
    parent: Parent | None = None

    def call(self, call_id: str) -> Call | None:
        for call in self.calls:
            if call.id == call_id:
                return call
        return None

    @property
    def round(self) -> list[Call]:
        """The calls that the current turn still waits for, in call order."""
        return [call for call in self.calls if call.task_of is None]

    @property
    def wake_at(self) -> float | None:
        earliest = None
        for call in self.calls:
            if call.wait is not None and call.wait.deadline is not None:
                earliest = min(call.wait.deadline, earliest or call.wait.deadline)
        return earliest

    @property
    def is_stopping(self) -> bool:
        return bool(self.operation and self.operation.aborting) or any(call.cancelled for call in self.calls)

    @property
    def has_work(self) -> bool:
        """Whether the lane needs an owner. An idle or waiting one does not."""
        return next_step(self) is not None or bool(self.calls and runnable_calls(self))


OperationStep = Literal["request", "review", "compact", "navigate", "hold", "stop"]
_ONLY_STEP: dict[str, OperationStep] = {"compaction": "compact", "navigation": "navigate", "external": "hold"}


def next_step(state: LaneState) -> OperationStep | None:
    """What the operation itself needs done, apart from tool calls."""
    operation = state.operation
    if operation is None:
        return None
    if operation.aborting:
        return "stop"
    if operation.type != "run":
        return _ONLY_STEP[operation.type]
    if operation.compacting:
        return "compact"
    if not operation.replied:
        return "request"
    for call in state.calls:
        if call.task_of is None:
            return None
    return "review"


def runnable_calls(state: LaneState) -> list[Call]:
    """The calls that may run now. A sequential call runs alone, after those before it."""
    runnable = []
    first, held_up = True, False
    for call in state.calls:
        if call.task_of is None:
            held_up = held_up or (call.sequential and not first)
            may_run = not held_up
            first, held_up = False, held_up or call.sequential
        else:
            may_run = True
        if may_run and call.status != "parked":
            runnable.append(call)
    return runnable
