"""Opening a PostgreSQL schema as a Lanework database, and its upkeep."""

import contextlib
import time
from collections.abc import Callable, Iterator

import psycopg
from psycopg import errors

from lanework.lanes._records.errors import StorageError
from lanework.runtime._store import upgrading
from lanework.runtime._store.backend import SESSION_TABLES, Connection, Durability, NewerFormat, no_database
from lanework.runtime._store.copying import copy_everything
from lanework.runtime._store.postgres import schema
from lanework.runtime._store.postgres.connection import PostgresConnection
from lanework.runtime._store.postgres.server import Server, Unusable
from lanework.runtime._store.postgres.url import Url
from lanework.runtime._store.postgres.writer import PostgresWriter
from lanework.runtime._store.sqlite.connection import Transaction
from lanework.runtime._store.sqlite.database import SqliteDatabase


class PostgresDatabase:
    is_shared = True
    damage: tuple[type[Exception], ...] = (
        errors.DataCorrupted,
        errors.IndexCorrupted,
        errors.UndefinedTable,
        errors.UndefinedColumn,
    )

    def __init__(self, url: Url, *, durability: Durability, busy_timeout: float) -> None:
        self.name = url.shown
        # Commits are announced, so polls are only for owners' deaths and for this runtime's own sign of life.
        self.poll_seconds = min(0.25, url.lease / 4)
        self.idle_poll_seconds: float | None = url.lease / 4
        self._server = Server(url, durability=durability, busy_timeout=busy_timeout)
        self.writer = PostgresWriter(self._server)

    def new_reader(self) -> PostgresConnection:
        return PostgresConnection(self._server)

    def open(self, *, create: bool) -> None:
        self._open(create=create, may_migrate=True)

    def open_for_backup(self) -> None:
        # A schema is copied row by row into a file of today's format, so it must have that format too.
        self._open(create=False, may_migrate=False)

    def _open(self, *, create: bool, may_migrate: bool) -> None:
        try:
            self.writer.connect()
            version = self._format()
            if not (version or create):
                raise no_database(self.name)
            if version < len(schema.MIGRATIONS):
                if not may_migrate:
                    raise Unusable(
                        f"has the older format {version}, which this version cannot read without "
                        "migrating it. Nothing was changed. Make a copy with pg_dump, or with the old "
                        "version's backup command",
                        permanent=True,
                    )
                self.writer.expect_long_work()
                upgrading.when_undriven(self._migrate, self.name, self._server.busy_timeout)
                self.writer.end_long_work()
            self.writer.register()
            return
        except BaseException as error:
            self.writer.close()
            if not isinstance(error, psycopg.Error | Unusable | NewerFormat):
                raise
            failure = self.explain(error)
        raise failure

    def listen(self, on_change: Callable[[], None]) -> None:
        self.writer.listener.start(on_change)

    def expect_close(self) -> None:
        self._server.outage.closing_since = time.monotonic()

    def explain(self, error: BaseException) -> StorageError:
        return self._server.explain(error)

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[Connection]:
        with self._aside() as db:
            db.begin_snapshot()
            yield db

    def physical_problems(self, db: Connection) -> list[str]:
        """The server's pages are for its own tools to verify, such as pg_amcheck."""
        return []

    def copy_to_file(self, path: str) -> None:
        file = SqliteDatabase(path, durability="full", busy_timeout=0).writer
        with self.snapshot() as db, contextlib.closing(file):
            with Transaction(file.raw):
                copy_everything(db, file)
            # Only the file itself is kept, so a failure to move the log into it must not pass unseen.
            file.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def vacuum(self) -> None:
        with self._aside() as db:
            db.rows(f"VACUUM (ANALYZE) sessions, entries, blobs, blob_uses, {', '.join(SESSION_TABLES)}")

    @contextlib.contextmanager
    def _aside(self) -> Iterator[PostgresConnection]:
        with contextlib.closing(PostgresConnection(self._server, may_dawdle=True)) as db:
            db.connect()
            db.expect_long_work()
            yield db

    def _migrate(self) -> None:
        db = self.writer
        db.rows("BEGIN ISOLATION LEVEL READ COMMITTED")
        # Of replicas that start together, one migrates, and the others then find it done.
        db.rows("SELECT pg_advisory_xact_lock(?)", self._server.lock_id("migration"))
        version = self._format()
        if not db.rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", self._server.url.schema):
            db.run_script(db.rows("SELECT format('CREATE SCHEMA %I', ?)", self._server.url.schema)[0][0])
        if 0 < version < len(schema.MIGRATIONS):
            # This waits for the commits under way. Those of format 1 do not read `lanework_format`.
            db.rows("LOCK TABLE lanework_format, sessions")
        try:
            upgrading.migrate(db, version, schema.MIGRATIONS, db.run_script)
        except upgrading.StillDriven:
            db.rows("ROLLBACK")
            raise
        db.rows("UPDATE lanework_format SET version = ?; COMMIT", len(schema.MIGRATIONS))

    def _format(self) -> int:
        name = self._server.url.schema
        tables = self.writer.rows(
            "SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = ?",
            name,
        )
        if not tables:
            return 0
        if ("lanework_format",) not in tables:
            raise Unusable(
                f"is not a Lanework database: its schema {name!r} holds another program's tables. "
                "Name another with ?schema=NAME",
                permanent=True,
            )
        version: int = self.writer.rows("SELECT version FROM lanework_format")[0][0]
        if version > len(schema.MIGRATIONS):
            raise NewerFormat(version, len(schema.MIGRATIONS))
        return version
