"""Verifying a database: the file itself, then each session's tree, events, lanes, inputs and runs.

The rules hold after every commit, so a session may be checked while it runs or after a crash.
"""

from collections.abc import Iterator

import apsw

from lanework.runtime.checking.events import read_log
from lanework.runtime.checking.lanes import check_lanes, read_lanes
from lanework.runtime.checking.records import check_inputs, check_runs, read_runs
from lanework.runtime.checking.rows import SessionRows, all_sessions
from lanework.runtime.checking.tree import Tree
from lanework.runtime.store.store import Store

_OF_LIVE_SESSIONS = ("lanes", "inputs", "runs", "events", "session_values")


async def check_store(store: Store) -> list[str]:
    """Return what is wrong, one sentence each."""
    problems: list[str] = []

    def check(db: apsw.Connection) -> None:
        db.execute("BEGIN")
        try:
            # The rows of a broken file cannot be trusted, and would only add noise.
            problems.extend(_check_file(db) or _check_contents(db))
        except (apsw.CorruptError, apsw.NotADBError, apsw.SQLError, UnicodeDecodeError) as error:
            problems.append(f"The file is corrupt: {error}.")
        finally:
            if db.in_transaction:
                db.execute("ROLLBACK")

    # A long check must not hold up the runtime's reads, nor damage quarantine it.
    await store.outside_transaction(check)
    return problems


def _check_file(db: apsw.Connection) -> list[str]:
    lines = [line for (text,) in db.execute("PRAGMA integrity_check") for line in str(text).splitlines()]
    return [f"The file is corrupt: {line}." for line in lines if line != "ok" and not line.startswith("***")]


def _check_contents(db: apsw.Connection) -> Iterator[str]:
    for table in ("entries", *_OF_LIVE_SESSIONS):
        holders = "SELECT key FROM sessions" + ("" if table == "entries" else " WHERE id IS NOT NULL")
        ((count,),) = db.execute(f"SELECT count(*) FROM {table} WHERE session NOT IN ({holders})").fetchall()
        if count:
            yield f"The table {table} has rows that belong to no session ({count!s})."
    for session in all_sessions(db):
        _check_session(session)
        yield from session.problems


def _check_session(session: SessionRows) -> None:
    tree = Tree(session)
    tree.check()
    if session.id is None:
        return
    log = read_log(session, tree)
    lanes, runs = read_lanes(session), read_runs(session)
    check_lanes(session, tree, lanes, runs)
    check_inputs(session, tree, log, lanes, runs)
    check_runs(session, tree, log, lanes, runs)
