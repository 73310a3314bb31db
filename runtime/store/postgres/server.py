"""How to reach the server, and what its errors mean."""

import hashlib
import math
import os
import socket

import psycopg
from psycopg import errors, sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from lanework.lanes.errors import StorageError
from lanework.providers import UsageError
from lanework.runtime.store.backend import Damaged, Durability
from lanework.runtime.store.postgres.url import Url

_OLDEST_VERSION = 14_00_00


class Unusable(Exception):
    """The server answers, but Lanework cannot keep its promises on it. The message follows its URL."""


class Server:
    def __init__(self, url: Url, *, durability: Durability, busy_timeout: float) -> None:
        self.url = url
        self.durability = durability
        self.busy_timeout = busy_timeout
        self.me = f"{os.getpid()}-{os.urandom(6).hex()}@{socket.gethostname()}"
        try:
            given = conninfo_to_dict(url.for_libpq)
        except (psycopg.Error, UnicodeError):
            given = None
        if given is None:
            # libpq's own message, which may quote the password, is not even kept as the context.
            raise UsageError(
                "The database is not a valid URL. Check its parameters' names, and write % as %25. "
                "Its form is postgresql://USER:PASSWORD@HOST:PORT/DATABASE."
            )
        seconds = math.ceil(url.lease)
        # Without these, a connection to a host that has vanished would hang for many minutes.
        defaults = {
            "connect_timeout": 10,
            "keepalives_idle": seconds,
            "keepalives_interval": 1,
            "tcp_user_timeout": seconds * 1000,
            "fallback_application_name": "lanework",
            "target_session_attrs": "read-write",
        }
        self._options = {name: str(value) for name, value in defaults.items() if name not in given}

    def lock_id(self, name: str) -> int:
        """Advisory locks are shared by the whole database, so ours are spread over all 63 bits."""
        digest = hashlib.sha256(f"lanework\0{self.url.schema}\0{name}".encode(errors="replace")).digest()
        return int.from_bytes(digest[:8]) >> 1

    def connect(self, *, must_keep_talking: bool = False, may_dawdle: bool = False) -> psycopg.Connection:
        """The server ends a connection that is silent for a lease: inside a transaction unless it
        `may_dawdle`, and outside one if it `must_keep_talking`. That frees a frozen process's locks."""
        info = make_conninfo(self.url.for_libpq, client_encoding="UTF8", **self._options)
        connection = psycopg.connect(info, autocommit=True, prepare_threshold=None)
        lease = math.ceil(self.url.lease * 1000)
        settings = {
            "search_path": sql.Identifier(self.url.schema).as_string(connection),
            "idle_session_timeout": lease if must_keep_talking else 0,
            "idle_in_transaction_session_timeout": 0 if may_dawdle else lease,
            "tcp_user_timeout": 0 if may_dawdle else lease,
            "lock_timeout": min(max(1, math.ceil(self.busy_timeout * 1000)), 2**31 - 1),
            "statement_timeout": 0,
            # A plan for a cursor's quick first row would pass the word index by.
            "cursor_tuple_fraction": 1,
            "extra_float_digits": 3,
            # Every join here follows a key. With a young table's statistics, each step would be a scan.
            "enable_hashjoin": "off",
            "enable_mergejoin": "off",
            "enable_seqscan": "off",
            "jit": "off",
        }
        try:
            _check(connection.info)
            connection.execute(
                "SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) s (name, value)",
                (list(settings), [str(value) for value in settings.values()]),
            )
            if self.durability == "process":
                connection.execute("SET synchronous_commit = off")
            else:
                # A setting that also waits for standbys is kept.
                connection.execute(
                    "SELECT set_config('synchronous_commit', 'on', false)"
                    " WHERE current_setting('synchronous_commit') = 'off'"
                )
        except BaseException:
            connection.close()
            raise
        return connection

    def explain(self, error: BaseException) -> StorageError:
        said = error.diag.message_primary if isinstance(error, psycopg.Error) else None
        # The details are left out, since they may quote users' text.
        said = " ".join((said or str(error)).split()).rstrip(".")
        match error:
            case Unusable():
                cause = said
            case errors.LockNotAvailable():
                cause = f"is locked by another program, which kept it for over {self.busy_timeout:g} seconds"
            case errors.DiskFull():
                cause = "cannot grow: the server's disk is full"
            case errors.DataCorrupted() | errors.IndexCorrupted() | Damaged():
                cause = f"is corrupt ({said}). Restore it from a backup"
            case errors.UndefinedTable():
                cause = f"has lost its tables, or is behind a pooler in transaction mode ({said})"
            case errors.InsufficientPrivilege():
                cause = f"cannot be used by this user: {said}"
            case psycopg.Error() if error.pgconn is not None and error.pgconn.needs_password:
                cause = "needs a password. Put it in the URL, in PGPASSWORD or in ~/.pgpass"
            case psycopg.Error() if "FATAL: " in said:
                cause = f"refused the connection: {said.rpartition('FATAL: ')[2]}"
            case psycopg.Error() if is_disconnection(error):
                cause = f"cannot be reached: {said}"
            case _:
                cause = f"failed: {said}"
        failure = StorageError(f"{self.url.shown} {cause}{'' if cause.endswith('?') else '.'}")
        # A connection error's traceback passes through frames that hold the password.
        failure.__cause__ = error.with_traceback(None) if isinstance(error, psycopg.Error) else error
        return failure


def is_disconnection(error: BaseException) -> bool:
    if not isinstance(error, psycopg.Error):
        return False
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.diag.severity_nonlocalized in ("FATAL", "PANIC") or error.sqlstate.startswith(("08", "57P"))


def _check(info: psycopg.ConnectionInfo) -> None:
    if info.server_version < _OLDEST_VERSION:
        raise Unusable(f"runs PostgreSQL {info.server_version // 10_000}, and Lanework needs 14 or later")
    if (encoding := info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise Unusable(f"has the encoding {encoding}, which cannot hold all text. Create it with UTF8")


def abandon(connection: psycopg.Connection) -> None:
    """In a forked child: close the socket without a word to the server, which still serves the parent."""
    if not connection.closed:
        nowhere = os.open(os.devnull, os.O_RDWR)
        os.dup2(nowhere, connection.fileno(), inheritable=False)
        os.close(nowhere)
        connection.close()
