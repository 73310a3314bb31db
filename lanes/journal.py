"""What the engine needs of a store. This protocol is private.

The engine hands the store a plain function, and the store calls it inside a transaction, on a thread
of its own. Reading the state, deciding and writing are therefore one atomic step for every process
that shares the store, and the engine holds no locks.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeVar

from attrs import define

from lanework.lanes.entries import Entry
from lanework.lanes.errors import RuntimeClosed, StorageError
from lanework.lanes.events import Event
from lanework.lanes.records import IN_QUEUE, Input, InputKind, InputStatus, RunRecord
from lanework.lanes.state import LaneState
from lanework.providers import LaneworkError

T = TypeVar("T")
E = TypeVar("E", bound=Entry)
# Called on the loop once an edit is committed, or with the reason why it is not.
Then = Callable[[BaseException | None], None]


class Deposed(LaneworkError):
    """A driver's write was refused because the session has another owner now."""


# What confirming ownership raises when the runtime may start no effect.
CANNOT_ACT = (Deposed, StorageError, RuntimeClosed)


class View(Protocol):
    """One session at one moment."""

    @property
    def session(self) -> str: ...
    @property
    def metadata(self) -> dict[str, Any]: ...
    @property
    def event_seq(self) -> int: ...
    @property
    def live_epoch(self) -> int | None:
        """The owner's epoch, or None if the session has no owner or a dead one."""

    def lane(self, name: str) -> LaneState | None: ...
    def lanes(self) -> dict[str, LaneState]: ...
    def entry(self, entry_id: str) -> Entry:
        """Return an entry known to be in this session's tree."""

    def has_entry(self, entry_id: str) -> bool: ...
    def replies_up_to(self, entry_id: str | None) -> int: ...
    def path(self, tip: str | None, *, limit: int | None = None, after_seq: int = 0) -> list[Entry]:
        """Return the branch that ends at `tip`, oldest first: its last `limit` entries past `after_seq`."""

    def context_path(self, tip: str | None) -> list[Entry]:
        """Return the branch from the first entry that its last compaction kept."""

    def input(self, input_id: str) -> Input | None: ...
    def input_for_request(self, request_id: str) -> Input | None: ...
    def queue(
        self,
        lane: str,
        *,
        statuses: Collection[InputStatus] = IN_QUEUE,
        kinds: Collection[InputKind] | None = None,
        limit: int | None = None,
    ) -> list[Input]: ...
    def count_paused(self, lane: str) -> int: ...
    def run(self, run_id: str) -> RunRecord | None: ...
    def value(self, key: str) -> Any: ...
    def values(self, prefix: str) -> dict[str, Any]:
        """Return the values whose keys start with `prefix`, by the rest of their key."""

    def events(self, after: int, limit: int) -> list[Event]: ...


class Edit(View, Protocol):
    """A view that also writes. Reads see its own writes; if the function raises, none of them stay."""

    @property
    def now(self) -> float: ...
    @property
    def changed_lanes(self) -> dict[str, LaneState]: ...
    def claim(self) -> int:
        """Own the session and return the epoch, or raise `SessionBusy`."""

    def next_entry_id(self) -> str: ...
    def add_entry(self, entry: E, *, parent_id: str | None, replies: int, time: float | None = None) -> E: ...
    def add_event(
        self, kind: type[Event], lane: str | None, run: str | None, fields: dict[str, Any]
    ) -> None: ...
    def put_lane(self, name: str, state: LaneState) -> None: ...
    def put_input(self, item: Input) -> None: ...
    def put_run(self, record: RunRecord) -> None: ...
    def put_value(self, key: str, value: Any) -> None:
        """Store JSON or a record under `key`. None removes it."""

    def drop_values(self, prefix: str) -> None: ...


# An event before anyone has asked for it: its class, lane, run and own fields.
EventParts = tuple[type[Event], str | None, str | None, dict[str, Any]]


@define(kw_only=True)
class Commit:
    """News of a session, given to the engine in commit order and before the committing call returns.

    `epoch` is set while this runtime owns the session. `lanes` has the lanes that changed, and after
    a claim or an `outside` change, which another process made, also every lane that has work.
    """

    session: str
    epoch: int | None
    lanes: dict[str, LaneState]
    entries: list[Entry]
    event_parts: list[EventParts]
    event_seq: int
    time: float
    outside: bool = False
    # Listeners hear each event in one runtime: the session's live owner, or else the one that committed it.
    owned_elsewhere: bool = False
    missed: Sequence[Event] = ()

    @cached_property
    def events(self) -> list[Event]:
        first = self.event_seq - len(self.event_parts) + 1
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
