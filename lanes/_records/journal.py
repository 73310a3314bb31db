"""What the engine needs of a store. This protocol is private.

The engine hands the store a plain function, and the store calls it inside a transaction, on a thread
of its own. Reading the state, deciding and writing are therefore one atomic step for every process
that shares the store, and the engine holds no locks.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

from attrs import Factory, define

from lanework.lanes._records.entries import Entry
from lanework.lanes._records.errors import RuntimeClosed, StorageError
from lanework.lanes._records.events import Event
from lanework.lanes._records.keys import Key, Keys
from lanework.lanes._records.limits import Limits
from lanework.lanes._records.memory import Pages
from lanework.lanes._records.quotas import Quota, QuotaBooks
from lanework.lanes._records.records import IN_QUEUE, Input, InputKind, InputStatus, RunRecord
from lanework.lanes._records.schedules import Schedule
from lanework.lanes._records.state import LaneState, OpenCall
from lanework.providers import LaneworkError

T = TypeVar("T")
E = TypeVar("E", bound=Entry)
# Called on the loop once an edit is committed, or with the reason why it is not.
Then = Callable[[BaseException | None], None]


class Deposed(LaneworkError):
    """A driver's write was refused because the session has another owner now."""


# What confirming ownership raises when the runtime may start no effect.
CANNOT_ACT = (Deposed, StorageError, RuntimeClosed)


class Mark(NamedTuple):
    """A point in a session's life. A session that is made again under the same id has another `key`."""

    key: int = 0
    version: int = 0
    event_seq: int = 0


# By lane and then by id: each call as it is now, or None if it has ended.
ChangedCalls = dict[str, dict[str, OpenCall | None]]


class View(Protocol):
    """One session at one moment. Without `blobs`, an image has a reference in place of its data."""

    @property
    def session(self) -> str: ...
    @property
    def metadata(self) -> dict[str, Any]: ...
    @property
    def event_seq(self) -> int: ...
    @property
    def mark(self) -> Mark: ...
    @property
    def live_epoch(self) -> int | None:
        """The owner's epoch, or None if the session has no owner or a dead one."""

    def lane(self, name: str) -> LaneState | None: ...
    def lanes(self) -> dict[str, LaneState]: ...
    def working_lanes(self, limit: int | None = None) -> dict[str, LaneState]: ...
    def lanes_due(self, until: float, limit: int | None = None) -> dict[str, LaneState]:
        """Return the lanes that have a deadline up to the Unix time `until`, the earliest first."""

    def call(self, lane: str, call_id: str) -> OpenCall | None: ...
    def calls(self, lane: str, *, runnable_only: bool = False) -> list[OpenCall]:
        """Return the lane's open calls, in the order that they were made."""

    def calls_due(self, lane: str, until: float) -> list[OpenCall]: ...
    def calls_waiting_for(self, kind: str, name: str) -> list[OpenCall]:
        """Return the session's calls that wait for a signal of this name, or for the request of this id."""

    def entry(self, entry_id: str, *, blobs: bool = True) -> Entry:
        """Return an entry known to be in this session's tree."""

    def has_entry(self, entry_id: str) -> bool: ...
    def replies_up_to(self, entry_id: str | None) -> int: ...
    def documents_at(self, entry_id: str | None) -> dict[str, str]:
        """Return, by name, the entries that hold the documents of the branch that ends here."""

    def path(
        self, tip: str | None, *, limit: int | None = None, after_seq: int = 0, blobs: bool = True
    ) -> list[Entry]:
        """Return the branch that ends at `tip`, oldest first: its last `limit` entries past `after_seq`."""

    def context_path(self, tip: str | None) -> list[Entry]:
        """Return the branch from the first entry that its last compaction kept."""

    def input(self, input_id: str, *, blobs: bool = True) -> Input | None: ...
    def input_for_request(self, request_id: str) -> Input | None:
        """Return it without blobs."""

    def queue(
        self,
        lane: str,
        *,
        statuses: Collection[InputStatus] = IN_QUEUE,
        kinds: Collection[InputKind] | None = None,
        limit: int | None = None,
        blobs: bool = True,
    ) -> list[Input]: ...
    def count_paused(self, lane: str) -> int: ...
    def run(self, run_id: str) -> RunRecord | None: ...
    def value(self, key: Key[T]) -> T | None: ...
    def values(self, keys: Keys[T]) -> dict[str, T]:
        """Return them by what follows the prefix, in the order that they were first stored."""

    def schedules(
        self, *, lane: str | None = None, name: str | None = None, until: float | None = None
    ) -> list[Schedule]:
        """Return the session's schedules that match, the next that is due first."""

    @property
    def quota_books(self) -> QuotaBooks: ...
    def memory(self, scope: str) -> Pages: ...
    def shared(self, key: Key[T]) -> T | None:
        """Return a value that belongs to the whole database."""

    def events(
        self, after: int, limit: int | None = None, *, kinds: Collection[type[Event]] | None = None
    ) -> list[Event]:
        """Return the events past a number. Those of a type that this version does not know are left out."""


class Edit(View, Protocol):
    """A view that also writes. Reads see its own writes; if the function raises, none of them stay."""

    @property
    def now(self) -> float: ...
    @property
    def limits(self) -> Limits: ...
    @property
    def quotas(self) -> tuple[Quota, ...]: ...
    @property
    def changed_lanes(self) -> dict[str, LaneState]: ...
    @property
    def changed_calls(self) -> ChangedCalls: ...
    def claim(self) -> int:
        """Own the session and return the epoch, or raise `SessionBusy`."""

    def disown(self) -> None:
        """Let the session go with this commit, although it has work."""

    def first_call_behind(self, lane: str) -> OpenCall | None: ...
    def earliest_deadline(self, lane: str) -> float | None: ...
    def next_entry_id(self) -> str: ...
    def add_entry(
        self, entry: E, *, parent_id: str | None, replies: int, documents: Mapping[str, str]
    ) -> E: ...
    def add_event(
        self, kind: type[Event], lane: str | None, run: str | None, fields: dict[str, Any]
    ) -> None: ...
    def put_lane(self, name: str, state: LaneState) -> None: ...
    def put_call(self, lane: str, call_id: str, before: OpenCall | None, after: OpenCall | None) -> None:
        """Open, change or close a call. `before` is the call as this edit has it now."""

    def put_input(self, item: Input) -> None: ...
    def add_run(self, record: RunRecord) -> None: ...
    def update_run(self, record: RunRecord) -> None: ...
    def put_value(self, key: Key[T], value: T | None) -> None:
        """None removes it."""

    def put_schedule(self, lane: str, name: str, schedule: Schedule | None) -> None: ...
    def put_shared(self, key: Key[T], value: T | None) -> None: ...
    def drop_values(self, keys: Keys[Any]) -> None: ...


# An event before anyone has asked for it: its class, lane, run and own fields.
EventParts = tuple[type[Event], str | None, str | None, dict[str, Any]]


@define(kw_only=True)
class Commit:
    """News of a session, given to the engine in commit order and before the committing call returns.

    `epoch` is set while this runtime owns the session. `lanes` and `calls` have those that changed, and
    after a claim `lanes` also has every lane with work.

    The commit tells of all that happened after the version `since`. For the owner that includes what other
    runtimes did in between, whose events are `missed`. If `since` is None, it only says that something
    may have changed, and whoever cares must look.
    """

    session: str
    mark: Mark
    since: int | None = None
    epoch: int | None = None
    lanes: dict[str, LaneState] = Factory(dict)
    calls: ChangedCalls = Factory(dict)
    entries: Sequence[Entry] = ()
    event_parts: Sequence[EventParts] = ()
    time: float = 0.0
    # Listeners hear each event in one runtime: the session's live owner, or else the one that committed it.
    owned_elsewhere: bool = False
    missed: Sequence[Event] = ()

    @cached_property
    def events(self) -> list[Event]:
        first = self.mark.event_seq - len(self.event_parts) + 1
        return [
            kind(session=self.session, lane=lane, run=run, time=self.time, seq=seq, **fields)
            for seq, (kind, lane, run, fields) in enumerate(self.event_parts, first)
        ]


class Journal(Protocol):
    async def read(self, session: str, function: Callable[[View], T]) -> T: ...
    async def edit(
        self, session: str, function: Callable[[Edit], T], *, wake: bool = False, epoch: int | None = None
    ) -> T:
        """Apply `function` and return after the commit.

        With `wake`, an unowned session with work for this runtime is claimed. With `epoch`, the edit
        is refused as `Deposed` unless this runtime still owns the session under it. A session
        without such work is always let go.
        """

    def edit_soon(
        self,
        session: str,
        function: Callable[[Edit], object],
        *,
        epoch: int | None = None,
        then: Then | None = None,
    ) -> None:
        """Queue an edit without waiting for it. Edits are applied in the order given."""

    def surely_owns(self, session: str, epoch: int) -> bool:
        """Whether no other runtime can have taken the session. Any thread may ask, and it does not block.

        After lost contact with the store it is false, until an edit under `epoch` succeeds.
        """

    def watch(self, session: str) -> None:
        """Report other processes' changes to the session, and its owner's death, until `unwatch`."""

    def unwatch(self, session: str) -> None: ...
