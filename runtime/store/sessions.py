"""Creating, listing and deleting sessions, and listing runs."""

import math
import secrets
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import apsw
from attrs import evolve, frozen

from lanework.lanes.errors import NotFound, SessionBusy
from lanework.lanes.records import RunRecord
from lanework.providers import Usage, UsageError
from lanework.providers.encoding import dumps
from lanework.runtime.store.codec import decode, load, parse_entry_id
from lanework.runtime.store.owners import Owners
from lanework.runtime.store.session_view import NO_LIMIT, WALK, SessionView


@frozen(kw_only=True)
class SessionInfo:
    """`status` is "running", "interrupted" (work without an owner), "waiting" or "idle"."""

    id: str
    name: str | None
    metadata: dict[str, Any]
    created: float
    updated: float
    forked_from: str | None
    forked_at: str | None
    status: str
    lanes: tuple[str, ...]
    usage: Usage
    last_event: int


def exists(db: apsw.Connection, session: str) -> bool:
    return bool(db.execute("SELECT 1 FROM sessions WHERE id = ?", (session,)).fetchall())


def require_unused(db: apsw.Connection, session: str) -> None:
    if exists(db, session):
        raise UsageError(f"There is already a session {session!r}. Choose another id.")


def create(
    db: apsw.Connection,
    session: str,
    metadata: dict[str, Any],
    source: str | None = None,
    base: str | None = None,
) -> None:
    # Keys are random so that entry and call ids are unique beyond this file, and survive a copy to another.
    key = 2**44 + secrets.randbelow(2**47 - 2**44)
    base_session, base_seq = parse_entry_id(base) or (None, None)
    now = time.time()
    db.execute(
        "INSERT INTO sessions (key, id, metadata, created, updated, forked_from, base_session, base_seq,"
        " version, epoch, entry_seq, event_seq) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, 0, ?, 0)",
        (key, session, dumps(metadata), now, now, source, base_session, base_seq, base_seq or 0),
    )


def describe(view: SessionView) -> SessionInfo:
    created, updated, source = view.rows(
        "SELECT created, updated, forked_from FROM sessions WHERE key = ?", view.row.key
    )[0]
    lanes = view.lanes()
    if any(state.has_work for state in lanes.values()):
        status = "interrupted" if view.live_epoch is None else "running"
    else:
        status = "waiting" if any(state.calls for state in lanes.values()) else "idle"
    return SessionInfo(
        id=view.session,
        name=view.value("name"),
        metadata=view.metadata,
        created=created,
        updated=updated,
        forked_from=source,
        forked_at=view.base(),
        status=status,
        lanes=tuple(lanes),
        # A sub-agent's usage is already part of its parent's.
        usage=sum([state.usage for state in lanes.values() if state.parent is None], Usage()),
        last_event=view.event_seq,
    )


def has_metadata(metadata: dict[str, Any], wanted: dict[str, Any]) -> bool:
    return all(key in metadata and metadata[key] == value for key, value in wanted.items())


def list_sessions(
    db: apsw.Connection, owners: Owners, metadata: dict[str, Any], start: tuple[float, str] | None, limit: int
) -> list[SessionInfo]:
    sql = (
        "SELECT id, metadata FROM sessions WHERE id IS NOT NULL AND (created, id) < (?, ?)"
        " ORDER BY created DESC, id DESC"
    )
    start = start or (math.inf, "")
    rows: Iterator[Any] = db.execute(sql, start)
    found = list(
        islice(
            (session for session, text in rows if not metadata or has_metadata(load(text), metadata)), limit
        )
    )
    return [describe(SessionView(db, owners, session)) for session in found]


def list_runs(
    db: apsw.Connection,
    owners: Owners,
    *,
    session: str | None,
    status: str | None,
    metadata: dict[str, Any],
    after: RunRecord | str | None,
    limit: int,
) -> list[RunRecord]:
    conditions: dict[str, Any] = {}
    if session is not None:
        conditions["session = ?"] = SessionView(db, owners, session).row.key
    if status is not None:
        conditions["status = ?"] = status
    parameters = list(conditions.values())
    if isinstance(after, str):
        bodies: list[Any] = db.execute("SELECT body FROM runs WHERE id = ?", (after,)).fetchall()
        if not bodies:
            raise NotFound(f"There is no run {after!r} to list after.")
        after = decode(bodies[0][0], RunRecord)
    if after is not None:
        conditions["(started, id) < (?, ?)"] = None
        parameters += after.started, after.id
    sql = f"SELECT body FROM runs WHERE {' AND '.join(conditions) or 'TRUE'} ORDER BY started DESC, id DESC"
    rows: Iterator[Any] = db.execute(sql, parameters)
    records = (decode(body, RunRecord) for (body,) in rows)
    found = list(
        islice((run for run in records if run.kind == "run" and has_metadata(run.metadata, metadata)), limit)
    )
    return [_with_usage_so_far(db, owners, run) if run.ended is None else run for run in found]


def _with_usage_so_far(db: apsw.Connection, owners: Owners, run: RunRecord) -> RunRecord:
    state = SessionView(db, owners, run.session).lane(run.lane)
    return evolve(run, usage=state.operation.usage) if state and state.operation else run


def unfinished(db: apsw.Connection) -> list[str]:
    """The sessions that have work or a deadline, oldest first."""
    sql = (
        "SELECT id FROM sessions WHERE key IN (SELECT session FROM lanes WHERE has_work = 1"
        " UNION SELECT session FROM lanes WHERE wake_at IS NOT NULL) ORDER BY updated"
    )
    return [str(session) for (session,) in db.execute(sql)]


def delete(db: apsw.Connection, owners: Owners, session: str) -> None:
    view = SessionView(db, owners, session)
    if view.live_epoch is not None:
        raise SessionBusy(f"The session {session!r} is running. Abort it before you delete it.")
    key: Any = view.row.key
    for table in ("lanes", "inputs", "runs", "events", "session_values"):
        db.execute(f"DELETE FROM {table} WHERE session = ?", (key,))
    db.execute(
        "UPDATE sessions SET id = NULL, metadata = '{}', forked_from = NULL, owner = NULL WHERE key = ?",
        (key,),
    )
    while rows := db.execute(
        "SELECT base_session FROM sessions WHERE key = ? AND id IS NULL", (key,)
    ).fetchall():
        _prune(db, key)
        key = rows[0][0]
    # SQLite reuses the highest numbers once they are free.
    db.execute(
        "UPDATE search_progress SET indexed = min(indexed, (SELECT coalesce(max(number), 0) FROM entries))"
    )


def _prune(db: apsw.Connection, key: int) -> None:
    """Remove what no fork reaches of a deleted session."""
    bases = db.execute("SELECT DISTINCT base_seq FROM sessions WHERE base_session = ?", (key,)).fetchall()
    unreached = {number for (number,) in db.execute("SELECT number FROM entries WHERE session = ?", (key,))}
    for (seq,) in bases:
        walk = db.execute(f"{WALK} SELECT number FROM walk", (key, seq, 0, NO_LIMIT, False))
        unreached -= {number for (number,) in walk}
    numbers = [(number,) for number in unreached]
    db.executemany("DELETE FROM entries WHERE number = ?", numbers)
    db.executemany("DELETE FROM search WHERE rowid = ?", numbers)
    if not bases:
        db.execute("DELETE FROM sessions WHERE key = ?", (key,))
        return
    # What is left may hang from earlier entries than the session's base did, or from none.
    sql = "SELECT parent_session, parent_seq FROM entries WHERE session = ?1 AND parent_session != ?1"
    anchors = db.execute(f"{sql} ORDER BY parent_seq DESC LIMIT 1", (key,)).fetchall() or [(None, None)]
    db.execute("UPDATE sessions SET base_session = ?, base_seq = ? WHERE key = ?", (*anchors[0], key))
