"""Verifying a database: its pages, then each session's tree, events, lanes, inputs and runs.

The rules hold after every commit, so a session may be checked while it runs or after a crash.
"""

from collections.abc import Iterator

from lanework.runtime._core.checking.blobs import blob_problems, check_blob_uses
from lanework.runtime._core.checking.events import read_log
from lanework.runtime._core.checking.lanes import check_lanes, read_lanes
from lanework.runtime._core.checking.quotas import check_turns, reservation_problems
from lanework.runtime._core.checking.records import check_inputs, check_runs, read_runs
from lanework.runtime._core.checking.rows import SessionRows, all_sessions
from lanework.runtime._core.checking.schedules import check_schedules
from lanework.runtime._core.checking.tree import Tree
from lanework.runtime._store.backend import SESSION_TABLES, Connection, Database


def check_database(database: Database) -> list[str]:
    """Return what is wrong, one sentence each."""
    problems: list[str] = []
    with database.snapshot() as db:
        try:
            # The rows of a broken file cannot be trusted, and would only add noise.
            broken = [f"The database is corrupt: {line}." for line in database.physical_problems(db)]
            problems.extend(broken or _check_contents(db))
        except database.damage as error:
            problems.append(f"The database is corrupt: {str(error).splitlines()[0]}.")
    return problems


def _check_contents(db: Connection) -> Iterator[str]:
    for table in ("entries", "blob_uses", *SESSION_TABLES):
        holder = f"SELECT 1 FROM sessions s WHERE s.key = {table}.session"
        if table in SESSION_TABLES:
            holder += " AND s.id IS NOT NULL"
        ((count,),) = db.rows(f"SELECT count(*) FROM {table} WHERE NOT EXISTS ({holder})")
        if count:
            yield f"The table {table} has rows that belong to no session ({count!s})."
    for session in all_sessions(db):
        _check_session(session)
        check_blob_uses(session)
        yield from session.problems
    yield from blob_problems(db)
    yield from reservation_problems(db)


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
    check_schedules(session, lanes)
    check_turns(session, lanes)
