"""Every key under which a session stores a value, with the type of that value.

A session has a small table of JSON values for what does not deserve a table of its own. The names here
are part of the stored format: a released one never changes its meaning, and its type may only gain fields.
"""

from typing import Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

from attrs import frozen

from lanework.lanes._records.quotas import Quota
from lanework.lanes._records.records import ApprovalPolicy, Task, UndoneCall, UndoStatus
from lanework.lanes._records.state import Transfer
from lanework.providers import Delta, ToolResultMessage

_Value = TypeVar("_Value")


class Key(NamedTuple, Generic[_Value]):
    """The name of one value, and the type that it is read as."""

    name: str
    type: Any


class Keys(NamedTuple, Generic[_Value]):
    """The keys that share a prefix and a type."""

    prefix: str
    type: Any

    def of(self, suffix: str) -> Key[_Value]:
        return Key(self.prefix + suffix, self.type)

    def under(self, part: str) -> "Keys[_Value]":
        return Keys(f"{self.prefix}{part}/", self.type)


class WaitAnswer(TypedDict, total=False):
    """What ended a wait: a `value`, or else the `rule` by which it ended without one."""

    value: Any
    rule: Literal["deadline", "abort"]
    by: str | None
    reason: str | None
    # The arguments that a person put in place of those that were shown.
    args: dict[str, Any]


class Decision(TypedDict):
    """A request of one of the `REQUEST_KINDS`. It outlives its call, so that deciding twice is harmless."""

    kind: str
    lane: str
    run: str
    tool: str
    answer: NotRequired[WaitAnswer]


class InnerCall(TypedDict):
    """A call that a tool has made. `in_order` says that it was made by the tool's own task."""

    name: str
    digest: str
    in_order: bool


@frozen(kw_only=True)
class UndoMark:
    """How far the undo of one call has come. A call that changed nothing has no status."""

    status: UndoStatus | None
    detail: str = ""
    # The step that has entered the tool's undo. No other step may.
    begun_by: str | None = None


class SentSignal(TypedDict):
    """A signal's name and value, and how many calls it woke."""

    signal: list[Any]
    woken: int


@frozen
class UnclaimedSignals:
    """The values of one signal that no call has taken yet have the numbers from `first` up to `end`."""

    first: int = 0
    end: int = 0


@frozen
class PartialPiece:
    """What a model has streamed of an unfinished reply since the piece before."""

    model: str
    deltas: tuple[Delta, ...]


@frozen
class OwedResults:
    """The calls whose results no voice model has been given, each with whether an event has said so."""

    # The lane's last run at the time. A later one has shown its model the results that were in by then.
    last_run: str | None
    calls: dict[str, bool]


class StoredSetup(TypedDict):
    """The system prompt and the tool definitions that a request was made with."""

    system_prompt: str
    tools: list[dict[str, Any]]


class PiOrigin(TypedDict):
    """An imported entry's id in its file, and the patch that gives its line back."""

    id: str
    patch: Any


# About the session as a whole.
NAME = Key[str]("name", str)
# The latest filtered handoff between each two agents, on any lane, for the lanes that are made later.
FILTERED_HANDOFFS = Key[tuple[Transfer, ...]]("filtered", tuple[Transfer, ...])
PARENT_SESSION = Key[str]("parent", str)
APPROVAL_POLICY = Key[ApprovalPolicy]("policy", ApprovalPolicy)
PI_HEADER = Key[dict[str, Any]]("pi/header", Any)

# By an entry's id. These go with their entries into a fork.
LABELS = Keys[str]("label/", str)
PI_ORIGINS = Keys[PiOrigin]("pi/entry/", Any)

# By a lane's name: the entry at which it was made.
LANE_ORIGINS = Keys[str]("origin/", str)

# By their digest, which each reply names.
SETUPS = Keys[StoredSetup]("setup/", Any)

# Under a run's id, by number.
PARTIAL_PIECES = Keys[PartialPiece]("partial/", PartialPiece)

# Under a call's id, until the call ends. Each value is in a list of one, since it may be null.
# A wait's `WaitAnswer` is under the wait's id, and the other keys are those below.
MEMOS = Keys[list[Any]]("memo/", list[Any])
# Followed by the tool's own key: whatever JSON the tool stored.
TOOL_MEMO_PREFIX = "user/"
# Followed by a wait's id: the digest of its content, if a task that the tool started began it.
WAIT_CONTENT_PREFIX = "content/"
# On how many runs of the tool in a row an answered wait was left unclaimed.
DOUBTFUL_RUNS = "doubts"
# Followed by a number: the `InnerCall` whose id is this call's, a dot and that number.
INNER_CALL_PREFIX = "call/"

# By the id of the request.
DECISIONS = Keys[Decision]("request/", Decision)

# By a background task's id, once it has ended.
ENDED_TASKS = Keys[Task]("task/", Task)
# By the id of a task or of a call that no reply made. These have no entry for their result.
TASK_RESULTS = Keys[ToolResultMessage]("result/", ToolResultMessage)

# By the `request_id` that the host made a call with: the call's id, and a digest of what was asked.
HOST_CALLS = Keys[list[str]]("called/", list[str])
# By the id of a call that an undo has covered.
UNDO_MARKS = Keys[UndoMark]("undo/", UndoMark)
# Under an undo's id, by a call's, until the undo ends: what the model has not been told yet.
UNDO_NEWS = Keys[tuple[UndoStatus, UndoneCall]]("undo_news/", tuple[UndoStatus, UndoneCall])

# By a digest of the lane, the provider's id of a call and what it asks for: the id that the call has here.
VOICE_CALLS = Keys[str]("voice_call/", str)
# By a lane's name.
OWED_RESULTS = Keys[OwedResults]("voice_owed/", OwedResults)
# Under a voice call's id, by number: a piece of its recording. Of all values, only a result can hold a blob.
VOICE_AUDIO = Keys[ToolResultMessage]("voice_audio/", ToolResultMessage)

# By a signal's name. Its values are under their number and then that name, each in a list of one.
UNCLAIMED_SIGNALS = Keys[UnclaimedSignals]("signal/", UnclaimedSignals)
SIGNAL_VALUES = Keys[list[Any]]("signal_value/", list[Any])
# By the `request_id` that a signal was sent with.
SENT_SIGNALS = Keys[SentSignal]("signalled/", SentSignal)

# By the `request_id` that the host recorded usage with: the lane, and the ledger's line.
RECORDED_USAGE = Keys[list[Any]]("usage/", list[Any])

# By the session's version: the lanes that another runtime changed in that commit, each with the ids of its
# changed calls. The owner reads and removes these, so that it need not read every lane again.
NOTES_FOR_OWNER = Keys[dict[str, list[str]]]("changed/", dict[str, list[str]])

# The keys from here on belong to the whole database; see `View.shared`.

# By an agent's name: it has a `before_input` hook, so a process without it must not store input for it.
GUARDED_AGENTS = Keys[bool]("guarded/", bool)
# By their names, as a runtime was last opened with them, so that one without them can show their use.
QUOTAS = Keys[Quota]("quota/", Quota)
# By an account's name: the Unix time until which it is passed over. It stays until a request has succeeded.
LIMITED_ACCOUNTS = Keys[float]("limited/", float)
