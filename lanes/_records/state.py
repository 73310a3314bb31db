"""A lane's stored state, and what it says to do next.

Theory of operation
-------------------
All that a lane knows between two commits is one `LaneState`. Only the functions in `_transitions`
change it, inside a transaction and without I/O, and any process may apply one. The runtime that owns
the session asks `next_step` and `OpenCall.is_runnable` what to do, does it, and commits the outcome as
another transition. A restart asks the same question of the same state, so there is no recovery path.

A run has no phase field. Its phase follows from what is stored:

    no reply yet ------ request ------> reply, open calls ---- run the calls ----> reply, no open calls
      ^    |  ^                                |    ^                                  |
      |    v  |                                v    |                                review
      |  compacting                        all parked: waiting                         |
      +---------------- more results, steering or follow-ups <-------------------------+--> end

A call is `ready`, `started` (its intent is committed, so its effect may have happened) or `parked`
(it waits for a stored signal or a deadline, then is ready again). Before all that it may be `behind`
others, because it or one ahead of it must run alone. A background task is a call that no longer belongs
to its round, and so is a call that the host made. A call that a tool made is counted with its outer call.

A lane may have thousands of open calls, so each is stored by itself and the lane only counts them. Every
question that a commit asks ("is there work?", "is the run waiting?") is answered from those counts.

These records are stored with their defaults left out, so a default is part of the file format.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, TypeVar

from attrs import Factory, frozen

from lanework.lanes._records.entries import CompactionReason
from lanework.lanes._records.records import Certainty, Failure, Pending
from lanework.providers import RequestOptions, ThinkingLevel, Usage

DrainMode = Literal["one_at_a_time", "all"]
AnswerForm = Literal["json", "prose"]
_Record = TypeVar("_Record")
_new, _set = object.__new__, object.__setattr__


def changed(record: _Record, changes: dict[str, Any]) -> _Record:
    """`attrs.evolve` for records without slots or converters, at a tenth of its cost. A turn makes twenty."""
    copy, before = _new(record.__class__), record.__dict__
    _set(copy, "__dict__", after := before | changes)
    assert len(after) == len(before), changes
    return copy


@frozen(kw_only=True, slots=False)
class ClientToolSpec:
    """A tool that a client has declared for one lane. The fields are the arguments of `client_tool`."""

    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None
    timeout: float | None = None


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
    cwd: str | None = None
    profile: str | None = None
    client_tools: tuple[ClientToolSpec, ...] | None = None


Standing = Literal["behind", "runnable", "parked", "delegating", "stalled"]


@frozen(kw_only=True, slots=False)
class Undoes:
    """The finished call that a step of an undo takes back."""

    call_id: str
    lane: str
    run_id: str
    # The event that tells of its end.
    seq: int
    certainty: Certainty = "known"
    # The tools through which it was made, the outermost first.
    through: tuple[str, ...] = ()
    has_inner_calls: bool = False


@frozen(kw_only=True, slots=False)
class OpenCall:
    """A tool call that has no result yet, or a background task that has not ended."""

    id: str
    name: str
    args: dict[str, Any]
    # Orders the lane's open calls as the model made them.
    position: int = 0
    status: Literal["behind", "ready", "started", "parked"] = "ready"
    sequential: bool = False
    # It has passed the guards, so its arguments can no longer change.
    fixed: bool = False
    # Its function has been entered before, so it may have had effects and may have memos.
    ran: bool = False
    safe: bool = False
    wait: Pending | None = None
    # The sub-agent that it waits for is itself waiting, for a person, a signal or a deadline.
    child_stalled: bool = False
    # On a background task: the run that started it.
    task_of: str | None = None
    cancelled: Literal["task", "abort", "deadline"] | None = None
    # A tool of its sub-agent could not be stopped.
    lingers: bool = False
    has_memos: bool = False
    # Its waits are told apart by their order alone: it began under format 1, or their content varies.
    waits_by_order: bool = False
    # The agent whose tool it is, if that is not the lane's, as after a handoff.
    agent: str | None = None
    # When it began to wait for a person or a client, while it does.
    asked: float | None = None
    # How often approval was asked for, and whether `args` were then still the model's own.
    approvals: int = 0
    is_as_made: bool = False
    # The arguments that were shown to a person who approved others. Until `fixed`, those await the guards.
    shown_args: dict[str, Any] | None = None
    # On a call that a tool made: that tool's call.
    outer: str | None = None
    # It was cut off, and may not run again until its tool says that it took no effect.
    in_doubt: bool = False
    # How often it has been in doubt, and how many of those times it had timed out.
    doubts: int = 0
    timeouts: int = 0
    undoes: Undoes | None = None
    # A voice call went on without waiting for it, so its outcome will come in a message of its own.
    is_late: bool = False
    # A voice model handed this work to a sub-agent. No tool stands behind it.
    is_delegation: bool = False

    @property
    def is_the_models(self) -> bool:
        """Whether a reply made it, so that its result belongs in the conversation."""
        return self.outer is None and self.undoes is None and self.task_of != self.id

    @property
    def is_runnable(self) -> bool:
        return self.status in ("ready", "started")

    @property
    def child_lane(self) -> str | None:
        """The lane of the sub-agent that it waits for."""
        if self.wait is not None and self.wait.kind == "agent":
            return self.wait.text
        return None

    @property
    def deadline(self) -> float | None:
        return None if self.wait is None else self.wait.deadline

    @property
    def standing(self) -> Standing:
        """The field of `CallCounts` that counts it."""
        if self.wait is None:
            return "behind" if self.status == "behind" else "runnable"
        if self.wait.kind != "agent":
            return "parked"
        # A cancelled sub-agent is about to end, whatever it was waiting for.
        return "stalled" if self.child_stalled and not self.cancelled else "delegating"


@frozen(kw_only=True, slots=False)
class CallCounts:
    """How many open calls there are of each standing.

    `delegating` and `stalled` calls wait for a sub-agent, which is at work or is itself waiting. `parked`
    ones wait for anything else. The `cancelled` calls are among all of those, and include the `aborted`.
    The `sleeping` calls are among the `parked`.
    """

    behind: int = 0
    runnable: int = 0
    parked: int = 0
    delegating: int = 0
    stalled: int = 0
    cancelled: int = 0
    aborted: int = 0
    sleeping: int = 0

    @property
    def total(self) -> int:
        return self.behind + self.runnable + self.parked + self.delegating + self.stalled

    def counting(self, call: OpenCall, times: int) -> "CallCounts":
        """Return the counts with the call added, or taken away if `times` is -1."""
        standing = call.standing
        changes: dict[str, int] = {standing: getattr(self, standing) + times}
        if call.cancelled:
            changes["cancelled"] = self.cancelled + times
        if call.cancelled == "abort":
            changes["aborted"] = self.aborted + times
        if call.wait is not None and call.wait.kind == "timer":
            changes["sleeping"] = self.sleeping + times
        return changed(self, changes)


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
class Omission:
    """Something that one model's server refuses, and that its requests go without. See `healing`."""

    model: str
    # One of the words that `ModelError.refused` may hold.
    what: str
    # For images and files: the `seq` of each entry that is sent without them, or that none at all are sent.
    entries: tuple[int, ...] = ()
    everywhere: bool = False
    # For reasoning: the last entry that is sent without it.
    until_seq: int = 0
    # For a schema: its tool, or "" for all tools.
    tool: str = ""
    # For a schema or a setting: a digest of the value that was refused.
    version: str = ""
    # The `seq` of the first reply that was asked for with this omission.
    since_seq: int = 0


@frozen(kw_only=True, slots=False)
class Healing:
    """A refused request that is being tried without some things."""

    # The server's first complaint, and what its latest one says was refused.
    failure: Failure
    refused: str
    settled: tuple[Omission, ...] = ()
    guess: tuple[Omission, ...] = ()
    guesses: int = 0
    tries: int = 0

    @property
    def omissions(self) -> tuple[Omission, ...]:
        return self.settled + self.guess


@frozen(kw_only=True, slots=False)
class Transfer:
    """One agent's handing of the lane to another."""

    source: str
    target: str
    # The source has a filter for what the target sees of the entries up to the `seq` `until`.
    is_filtered: bool = False
    until: int = 0


@frozen(kw_only=True, slots=False)
class Reservation:
    """What the quotas have set aside for one request."""

    id: str
    model: str
    fast: bool = False
    input_tokens: int
    output_tokens: int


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
    # How often another account has taken over since the last reply, retry or fallback.
    accounts_tried: int = 0
    summarising: Summarising | None = None
    # For the request that is next or in flight.
    reserved: Reservation | None = None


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
    # How many pieces of the unfinished reply are saved.
    partial_pieces: int = 0
    healing: Healing | None = None
    # How the model marked its latest answer, if its output mode let it.
    answer_form: AnswerForm | None = None
    # The agent that gets the lane once this round is over, and how many have since the last input.
    handoff: Transfer | None = None
    handoffs: int = 0
    # The endings after which its calls are undone. Any process may end it, so it has to be stored.
    undo_on: tuple[str, ...] = ()
    # Under a quota's `concurrent`: its place in the line, or the epoch in which it was given its turn.
    line: Literal["waiting", "called"] | None = None
    turn_epoch: int | None = None


@frozen(kw_only=True, slots=False)
class Compacting(_Operation):
    type: ClassVar[Literal["compaction"]] = "compaction"
    reason: CompactionReason = "manual"
    # The most that stays whole, if the context is meant for a model with less room than the lane's.
    keep_tokens: int | None = None


@frozen(kw_only=True, slots=False)
class Navigating(_Operation):
    type: ClassVar[Literal["navigation"]] = "navigation"
    target: str | None


@frozen(kw_only=True, slots=False)
class Exclusive(_Operation):
    type: ClassVar[Literal["external"]] = "external"


@frozen(kw_only=True, slots=False)
class Undoing(_Operation):
    """Its steps are the calls of the lane's round, and it ends with the last of them."""

    type: ClassVar[Literal["undo"]] = "undo"


@frozen(kw_only=True, slots=False)
class Talking(_Operation):
    """A voice call. Like an exclusive block, it lasts only as long as the process that holds it."""

    type: ClassVar[Literal["voice"]] = "voice"
    model: str
    # The types of the blocks that its model can be given in mid-call.
    takes: tuple[str, ...] = ()
    delegates: bool = False
    # What the caller has heard of a reply that is not stored yet.
    heard: str = ""
    # Why its holder ended it.
    reason: str | None = None
    # These are as in a run.
    terminate: bool = False
    handoff: Transfer | None = None
    handoffs: int = 0


Operation = Run | Compacting | Navigating | Exclusive | Undoing | Talking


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
    # The calls that the current turn still waits for, and the background tasks.
    round: CallCounts = CallCounts()
    tasks: CallCounts = CallCounts()
    # The position of the next call to be opened, and the earliest deadline of any that is open.
    next_position: int = 0
    wake_at: float | None = None
    # The queue has rows of its own. Its length is here so that a turn need not look at an empty one.
    queued: int = 0
    revision: int = 0
    lock: str | None = None
    last_run: str | None = None
    # The ownership epoch under which the work was taken up. One left by another epoch means a crash.
    driver: int | None = None
    # How often its process has died since it last made progress.
    crashes: int = 0
    # How many of its last tries since then were not counted, because other suspects ran beside them.
    tries_given_back: int = 0
    usage: Usage = Usage()
    requests: int = 0
    # The system prompt and tools last stored, and a window that a server's overflow error named.
    setup: str | None = None
    learned_window: tuple[str, int] | None = None
    omissions: tuple[Omission, ...] = ()
    # The call that `tool_choice` forces has been made, and is not forced again until the host's next input.
    has_made_forced_call: bool = False
    # By name, the entry that holds each document's value.
    documents: Mapping[str, str] = Factory(dict)
    # The agent that it was made for, once another has had it, and the handoffs that hide something.
    first_agent: str | None = None
    filtered_handoffs: tuple[Transfer, ...] = ()
    # The lane on which a summary is written ahead of need, or "" once that has come to nothing.
    summary_lane: str | None = None
    # This stays the last field, since a listing of sessions looks for it at the end of the JSON.
    parent: Parent | None = None

    @property
    def all_omissions(self) -> tuple[Omission, ...]:
        """Those that are remembered, and those that the request in hand is trying."""
        run = self.operation
        if isinstance(run, Run) and run.healing is not None:
            return self.omissions + run.healing.omissions
        return self.omissions

    @property
    def has_calls(self) -> bool:
        return bool(self.round.total or self.tasks.total)

    @property
    def has_children(self) -> bool:
        """Whether some call waits for a sub-agent."""
        return bool(
            self.round.delegating or self.round.stalled or self.tasks.delegating or self.tasks.stalled
        )

    @property
    def has_aborted_calls(self) -> bool:
        return bool(self.round.aborted or self.tasks.aborted)

    @property
    def has_cancelled_calls(self) -> bool:
        return bool(self.round.cancelled or self.tasks.cancelled)

    @property
    def is_stopping(self) -> bool:
        return bool(self.operation and self.operation.aborting) or self.has_cancelled_calls

    @property
    def has_work(self) -> bool:
        """Whether the lane needs an owner. An idle or waiting one does not."""
        return bool(self.round.runnable or self.tasks.runnable) or next_step(self) is not None

    @property
    def is_waiting(self) -> bool:
        """Whether the lane's run can go no further until a person, a signal or a deadline wakes it."""
        run, calls = self.operation, self.round
        if not (calls.parked or calls.stalled) or run is None or run.aborting:
            return False
        return not (calls.runnable or calls.delegating)

    @property
    def is_summarising_ahead(self) -> bool:
        return self.parent is not None and not self.parent.call_id

    @property
    def is_in_line(self) -> bool:
        """Whether the lane's run waits for its turn under a quota."""
        return isinstance(self.operation, Run) and self.operation.line == "waiting"

    @property
    def is_stalled(self) -> bool:
        """Like `is_waiting`, but a lane without an operation is judged by its background tasks."""
        if self.operation is not None:
            return self.is_waiting
        return not (self.tasks.runnable or self.tasks.delegating)

    @property
    def depth(self) -> int:
        """How many lanes above it this one works for."""
        return 0 if self.parent is None else self.parent.depth


OperationStep = Literal["request", "review", "compact", "navigate", "exclusive", "stop"]
_ONLY_STEP: dict[str, OperationStep] = {
    "compaction": "compact",
    "navigation": "navigate",
    "external": "exclusive",
    "voice": "exclusive",
}


def next_step(state: LaneState) -> OperationStep | None:
    """What the operation itself needs done, apart from tool calls."""
    operation = state.operation
    if operation is None:
        return None
    if operation.aborting:
        return "stop"
    if operation.type != "run":
        return _ONLY_STEP.get(operation.type)
    if operation.compacting:
        return "compact"
    if not operation.replied:
        return None if operation.line == "waiting" else "request"
    return None if state.round.total else "review"
