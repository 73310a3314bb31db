"""Backing a database up, and giving its free space back."""

import contextlib
import os

import apsw

from lanework.lanes.errors import StorageError
from lanework.runtime.store.database import create_private


def backup(db: apsw.Connection, target: str) -> None:
    """Copy one consistent snapshot. `target` appears only when the copy is whole."""
    if os.path.lexists(target):
        raise StorageError(f"{target} already exists, and a backup never overwrites. Name another file.")
    partial = f"{target}.{os.urandom(4).hex()}.partial"
    try:
        create_private(partial)
        with contextlib.closing(apsw.Connection(partial)) as copy, copy.backup("main", db, "main") as steps:
            while not steps.done:
                steps.step()
        os.rename(partial, target)
    except (OSError, apsw.Error) as error:
        raise StorageError(
            f"The backup to {target} failed: {getattr(error, 'strerror', None) or error}."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


def vacuum(db: apsw.Connection) -> None:
    db.pragma("temp_store", "file")
    db.execute("INSERT INTO search (search) VALUES ('optimize')")
    db.execute("VACUUM")
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
