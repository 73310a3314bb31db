"""Looking at a database without migrating it under the processes that still use it."""

import os

from lanework.runtime._store.backup import backup_as_it_is
from lanework.runtime._store.opening import database_at
from lanework.runtime._store.sqlite import schema
from lanework.runtime._store.sqlite.database import SqliteDatabase

_BUSY_TIMEOUT = 60.0


def safe_to_open(location: str, folder: str) -> str:
    """Return `location`, or a copy in `folder` if it is a file of an older format.

    A PostgreSQL schema of an older format cannot be copied, and raises `StorageError`.
    """
    database = database_at(location, durability="full", busy_timeout=_BUSY_TIMEOUT)
    database.open_for_backup()
    try:
        if not isinstance(database, SqliteDatabase):
            return location
        if database.writer.raw.pragma("user_version") == len(schema.MIGRATIONS):
            return location
    finally:
        database.writer.close()
    backup_as_it_is(location, copy := os.path.join(folder, "copy.db"))
    return copy
