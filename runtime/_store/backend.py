"""What the store needs of a database. The SQL outside `sqlite/` and `postgres/` runs on both."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol

from lanework.lanes._records.errors import StorageError
from lanework.lanes._records.journal import Then
from lanework.runtime._support.locations import NoDatabase

Durability = Literal["full", "process"]
# For crash tests: called with "before" and "after" around each commit. If it raises, that is a fault.
Probe = Callable[[str], None]

SESSION_COLUMNS = "key, version, owner, epoch, last_entry_seq, event_seq"
# The tables whose rows go with a session when it is deleted. Its entries may stay, for its forks.
SESSION_TABLES = (
    "lanes",
    "calls",
    "inputs",
    "runs",
    "events",
    "session_values",
    "metadata_items",
    "schedules",
    "quota_slots",
)
# After a runtime's name: it has reserved the session, so that nobody drives it while it is moved.
RESERVED = "+holding"


class Damaged(Exception):
    """A stored row does not decode."""


class NewerFormat(Exception):
    """The database is in a format that this version must not touch. The message follows its name."""

    def __init__(self, found: int, known: int) -> None:
        super().__init__(
            f"has the newer format {found}; this version reads up to format {known}. Upgrade Lanework"
        )


class Declined(Exception):
    """A batch changed nothing, and the database is still sound. `error` is for its callers.

    With `by_one_task`, the others may succeed if they are run without it.
    """

    def __init__(self, error: BaseException, *, by_one_task: bool = False) -> None:
        self.error = error
        self.by_one_task = by_one_task


def process_of(owner: str) -> str:
    """An owner's process id, and its host if that is known, for a message."""
    name, _, host = owner.removesuffix(RESERVED).partition("@")
    return name.split("-")[0] + (f" on {host}" if host else "")


def no_database(name: str) -> StorageError:
    return NoDatabase(f"There is no database at {name}.", permanent=True)


class StoreTask:
    """One piece of work for a transaction: a function of the connection, and later its outcome.

    The function is called again if its transaction is rolled back and tried anew.
    """

    __slots__ = ("created", "error", "function", "news", "session", "then", "undo", "value")

    def __init__(
        self,
        function: Callable[["Connection", "StoreTask"], Any],
        then: Then | None,
        session: str | None = None,
    ) -> None:
        self.function = function
        self.then = then
        self.session = session
        self.created = time.monotonic()
        self.value: Any = None
        self.error: BaseException | None = None
        # What to tell the engine once the transaction has committed.
        self.news: Any = None
        # Takes back what the function changed in memory.
        self.undo: Callable[[], None] | None = None

    def rewind(self) -> None:
        if self.undo is not None:
            self.undo()
        self.value = self.error = self.news = self.undo = None


class Listed(NamedTuple):
    """An entry that a search index names. Its body may be huge, so it is read only when it is needed."""

    number: int
    session: int
    seq: int
    # The bytes in its body.
    size: int
    # Its `codec.ENTRY_COLUMNS`, if the index has brought them along to spare a round trip.
    row: tuple[Any, ...] | None = None


class SearchIndex(Protocol):
    def missing(self, limit: int) -> list[Listed]:
        """The oldest entries that are not indexed yet."""

    def prepare(self, text: str) -> str:
        """What to `add` for an entry with this text. It may take long, so it is not called on the writer."""

    def add(self, prepared: Mapping[Listed, str]) -> None:
        """Index these `missing` entries, but for any that have been indexed or deleted since."""

    def remove(self, numbers: Iterable[int]) -> None: ...
    def candidates(self, words: Sequence[str], sessions: Sequence[int] | None) -> Iterator[Listed]:
        """The entries, of the sessions with these keys or of all, that may hold every word, newest first."""

    def confirms(self, text: str, words: Sequence[str]) -> bool:
        """Whether the text of a candidate really holds every word."""


class Connection(Protocol):
    """Statements take `?` and `?N` parameters. Whoever uses the connection holds `lock`."""

    lock: threading.Lock
    # This runtime's name as an owner.
    me: str

    @property
    def search(self) -> SearchIndex: ...
    def rows(self, sql: str, *parameters: Any) -> list[Any]: ...
    def stream(self, sql: str, *parameters: Any) -> Iterator[Any]:
        """Like `rows`, but fetched as they are needed."""

    def write(self, sql: str, *parameters: Any) -> None: ...
    def session_row(self, session: str) -> Sequence[Any] | None:
        """The `SESSION_COLUMNS`. On the writer, nobody else changes the session until the commit."""

    def take_turns(self) -> None:
        """Wait for other transactions that called this. It guards the rows that sessions share."""

    def expect_long_work(self) -> None:
        """For the rest of this transaction, wait for a statement for as long as a server works on it."""

    def is_alive(self, owner: str) -> bool: ...
    def run(self, batch: Sequence[StoreTask], probe: Probe | None) -> None:
        """Run the tasks as one transaction. One that raises before it has written fails alone.

        Any error but `Declined` leaves the database in doubt.
        """

    def close(self) -> None: ...
    def leave_to_parent(self) -> None:
        """In a forked child: drop the inherited handles without touching what they refer to."""


class Writer(Connection, Protocol):
    # Counts the times that this runtime has become alive as an owner.
    tenure: int

    def become_owner(self) -> None: ...
    def is_surely_alive(self) -> bool:
        """Whether others must still see this runtime as alive. Any thread may ask, and it does not block."""

    def announce(self, key: int) -> None:
        """Let other runtimes know, with the commit, that this session has changed."""

    def changed_elsewhere(self) -> Collection[int] | None:
        """The keys of the sessions that others changed since the last call, or None if any may have."""

    def heads(self, sessions: Sequence[str]) -> dict[str, Sequence[Any]]:
        """The `SESSION_COLUMNS` by id, outside any transaction."""


class Database(Protocol):
    # Its path or URL, without any password.
    name: str
    # False if only the writer can reach it.
    is_shared: bool
    # Seconds between looks at other runtimes' doings: while some session is watched, and while none is.
    poll_seconds: float
    idle_poll_seconds: float | None
    # The errors that mean that the stored bytes are wrong.
    damage: tuple[type[Exception], ...]

    @property
    def writer(self) -> Writer: ...
    def new_reader(self) -> Connection:
        """It connects when it is first used."""

    def open(self, *, create: bool) -> None:
        """Connect, and create or migrate the tables if need be."""

    def open_for_backup(self) -> None:
        """Connect without creating or migrating anything. Raise if `copy_to_file` could not work so."""

    def listen(self, on_change: Callable[[], None]) -> None:
        """Have `on_change` called, on any thread, when another runtime commits, if the database can tell."""

    def expect_close(self) -> None:
        """From now on, a server that has been waited for in vain is not waited for again."""

    def explain(self, error: BaseException) -> StorageError: ...
    def snapshot(self) -> AbstractContextManager[Connection]:
        """A connection of its own for long reading, so that commits and other reads go on."""

    def physical_problems(self, db: Connection) -> list[str]: ...
    def copy_to_file(self, path: str) -> None:
        """Fill an empty file with one snapshot, as a SQLite database."""

    def vacuum(self) -> None: ...
