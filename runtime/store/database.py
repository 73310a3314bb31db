"""Opening a SQLite file as a Lanework database, and saying what is wrong with one."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import Literal

import apsw
from attrs import frozen

from lanework.lanes.errors import StorageError
from lanework.runtime.store import schema

MEMORY = ":memory:"
Durability = Literal["full", "process"]

# Closing any descriptor of a file drops the process's locks on it, so none may be open beside SQLite's.
_creating = threading.Lock()


class Damaged(Exception):
    """A stored row does not decode."""


# After these, what is on the disk is in doubt, or nothing more can be put there.
FAULTS = (
    apsw.IOError,
    apsw.FullError,
    apsw.CorruptError,
    apsw.NotADBError,
    apsw.CantOpenError,
    apsw.ReadOnlyError,
    apsw.NoMemError,
    apsw.ProtocolError,
    Damaged,
)


@frozen(kw_only=True)
class Location:
    path: str
    durability: Durability
    busy_timeout: float

    def explain(self, error: BaseException) -> StorageError:
        match error:
            case apsw.BusyError() | apsw.LockedError():
                cause = f"is locked by another program, which kept it for over {self.busy_timeout:g} seconds"
            case apsw.FullError():
                cause = "cannot grow: the disk is full"
            case apsw.NotADBError():
                cause = "is not a Lanework database: it is not a SQLite file, or its header is overwritten"
            case apsw.CorruptError() | Damaged():
                cause = f"is corrupt ({error}). Restore it from a backup"
            case apsw.ReadOnlyError() | apsw.CantOpenError():
                cause = f"cannot be written ({error}). Check the permissions of the file and its folder"
            case apsw.IOError():
                code = apsw.mapping_extended_result_codes.get(getattr(error, "extendedresult", 0), error)
                cause = f"had an I/O error ({code})"
            case OSError():
                cause = f"cannot be used: {error.strerror or error}"
            case _:
                cause = f"failed: {error}"
        failure = StorageError(f"{self.path} {cause}.")
        failure.__cause__ = error
        return failure

    def connect(self) -> apsw.Connection:
        with _creating:
            db = apsw.Connection(self.path, flags=apsw.SQLITE_OPEN_READWRITE)
        began = 0.0

        def wait(tries: int) -> bool:
            nonlocal began
            began = began if tries else time.monotonic()
            # SQLite's own back-off grows to 100 ms, and would starve behind a busy writer.
            time.sleep(0.0005 if tries < 200 else 0.01)
            return time.monotonic() - began < self.busy_timeout

        db.set_busy_handler(wait)
        return db

    def open(self) -> apsw.Connection:
        """Return a connection to a database in today's format, creating or migrating the file if need be."""
        try:
            if self.path != MEMORY:
                self._create_if_missing()
            db = self.connect()
        except (apsw.Error, OSError) as error:
            raise self.explain(error) from error
        try:
            self._prepare(db)
        except BaseException as error:
            close_quietly(db)
            if isinstance(error, apsw.Error):
                raise self.explain(error) from error
            raise
        return db

    def _create_if_missing(self) -> None:
        folder = os.path.dirname(self.path)
        if os.path.isdir(self.path):
            raise StorageError(f"{self.path} is a folder. Name a file, such as {self.path}/lanework.db.")
        if not os.path.isdir(folder):
            raise StorageError(f"{self.path} cannot be created: the folder {folder} does not exist.")
        try:
            create_private(self.path)
        except FileExistsError:
            pass
        except OSError as error:
            raise StorageError(f"{self.path} cannot be created in its folder: {error.strerror}.") from error

    def _prepare(self, db: apsw.Connection) -> None:
        # Nothing is written before the file is known to be ours.
        version = self._format(db)
        if db.readonly("main"):
            raise StorageError(
                f"{self.path} cannot be written. Check the permissions of the file and its folder."
            )
        deadline = time.monotonic() + self.busy_timeout
        while True:
            try:
                db.pragma("journal_mode", "wal")
                break
            except apsw.BusyError:
                # Switching to WAL does not use the busy handler, and others may be creating the file too.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        full = self.durability == "full"
        db.pragma("synchronous", "full" if full else "normal")
        db.pragma("fullfsync", full)
        db.pragma("journal_size_limit", 8 * 2**20)
        db.pragma("temp_store", "memory")
        if version < len(schema.MIGRATIONS):
            with transaction(db, "IMMEDIATE"):
                for migration in schema.MIGRATIONS[self._format(db) :]:
                    db.execute(migration).fetchall()
                db.pragma("application_id", schema.APPLICATION_ID)
                db.pragma("user_version", len(schema.MIGRATIONS))

    def _format(self, db: apsw.Connection) -> int:
        application, version, tables = db.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchall()[0]
        if application != schema.APPLICATION_ID and (application or version or tables):
            raise StorageError(
                f"{self.path} is not a Lanework database: another program made it. Name another file."
            )
        assert isinstance(version, int)
        if version > len(schema.MIGRATIONS):
            raise StorageError(
                f"{self.path} has the newer format {version}; this version reads up to format "
                f"{len(schema.MIGRATIONS)}. Upgrade Lanework."
            )
        return version


def close_quietly(db: apsw.Connection) -> None:
    """If the closing checkpoint fails, the write-ahead log stays and nothing is lost."""
    with contextlib.suppress(apsw.Error):
        db.close(force=True)


def create_private(path: str) -> None:
    """Create an empty file that only its owner can read. SQLite gives its side files the same mode."""
    with _creating:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


@contextlib.contextmanager
def transaction(db: apsw.Connection, mode: str) -> Iterator[None]:
    db.execute(f"BEGIN {mode}")
    try:
        yield
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            with contextlib.suppress(apsw.Error):
                db.execute("ROLLBACK")
