"""Looking at a store's tables behind the runtime's back."""

import contextlib

import apsw
import pytest

from tests.support.postgres import connect

only_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)
only_postgres = pytest.mark.parametrize(
    "db", [pytest.param("postgres", marks=pytest.mark.servers)], indirect=True
)


def is_postgres(db):
    return isinstance(db, str)


def sql(db, statement):
    """Run one statement, and return its rows."""
    if is_postgres(db):
        with connect(db) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []
    with contextlib.closing(apsw.Connection(str(db))) as connection:
        connection.set_busy_timeout(60_000)
        return connection.execute(statement).fetchall()


@contextlib.contextmanager
def commits_held_up(db):
    """Keep every commit to a session waiting, as another program's long transaction would."""
    if is_postgres(db):
        with connect(db) as other, other.transaction():
            other.execute("LOCK TABLE sessions IN EXCLUSIVE MODE")
            yield
    else:
        with contextlib.closing(apsw.Connection(str(db))) as other:
            other.set_busy_timeout(60_000)
            other.execute("BEGIN IMMEDIATE")
            yield
