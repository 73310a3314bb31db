"""Creating, listing and deleting sessions, and listing runs."""

import functools
import math
import secrets
import time
from itertools import islice
from typing import Any

from attrs import evolve, frozen

from lanework.lanes.errors import NotFound, SessionBusy
from lanework.lanes.records import RunRecord
from lanework.providers import Usage, UsageError
from lanework.providers.encoding import dumps
from lanework.runtime.store.backend import SESSION_TABLES, Connection
from lanework.runtime.store.codec import decode, load, parse_entry_id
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


@frozen
class DueSession:
    """A session that needs a driver from the Unix time `due` on."""

    session: str
    due: float


def exists(db: Connection, session: str) -> bool:
    return bool(db.rows("SELECT 1 FROM sessions WHERE id = ?", session))


def require_unused(db: Connection, session: str) -> None:
    if exists(db, session):
        raise UsageError(f"There is already a session {session!r}. Choose another id.")


def create(
    db: Connection,
    session: str,
    metadata: dict[str, Any],
    source: str | None = None,
    base: str | None = None,
) -> None:
    # Keys are random so that entry and call ids are unique beyond this file, and survive a copy to another.
    key = 2**44 + secrets.randbelow(2**47 - 2**44)
    base_session, base_seq = parse_entry_id(base) or (None, None)
    now = time.time()
    db.write(
        "INSERT INTO sessions (key, id, metadata, created, updated, forked_from, base_session, base_seq,"
        " version, epoch, entry_seq, event_seq) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, 0, ?, 0)",
        *(key, session, dumps(metadata), now, now, source, base_session, base_seq, base_seq or 0),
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
    db: Connection, metadata: dict[str, Any], start: tuple[float, str] | None, limit: int
) -> list[SessionInfo]:
    sql = (
        "SELECT id, metadata FROM sessions WHERE id IS NOT NULL AND (created, id) < (?, ?)"
        " ORDER BY created DESC, id DESC"
    )
    rows = db.stream(sql, *(start or (math.inf, "")))
    found = list(
        islice(
            (session for session, text in rows if not metadata or has_metadata(load(text), metadata)), limit
        )
    )
    return [describe(SessionView(db, session)) for session in found]


def list_runs(
    db: Connection,
    *,
    session: str | None,
    status: str | None,
    metadata: dict[str, Any],
    after: RunRecord | str | None,
    limit: int,
) -> list[RunRecord]:
    conditions: dict[str, Any] = {}
    if session is not None:
        conditions["session = ?"] = SessionView(db, session).row.key
    if status is not None:
        conditions["status = ?"] = status
    parameters = list(conditions.values())
    if isinstance(after, str):
        bodies = db.rows("SELECT body FROM runs WHERE id = ?", after)
        if not bodies:
            raise NotFound(f"There is no run {after!r} to list after.")
        after = decode(bodies[0][0], RunRecord)
    if after is not None:
        conditions["(started, id) < (?, ?)"] = None
        parameters += after.started, after.id
    sql = f"SELECT body FROM runs WHERE {' AND '.join(conditions) or 'TRUE'} ORDER BY started DESC, id DESC"
    records = (decode(body, RunRecord) for (body,) in db.stream(sql, *parameters))
    found = list(
        islice((run for run in records if run.kind == "run" and has_metadata(run.metadata, metadata)), limit)
    )
    return [_with_usage_so_far(db, run) if run.ended is None else run for run in found]


def _with_usage_so_far(db: Connection, run: RunRecord) -> RunRecord:
    state = SessionView(db, run.session).lane(run.lane)
    return evolve(run, usage=state.operation.usage) if state and state.operation else run


def unfinished(db: Connection) -> list[str]:
    """The sessions that have work or a deadline, oldest first."""
    sql = (
        "SELECT id FROM sessions WHERE key IN (SELECT session FROM lanes WHERE has_work = 1"
        " UNION SELECT session FROM lanes WHERE wake_at IS NOT NULL) ORDER BY updated"
    )
    return [session for (session,) in db.rows(sql)]


def next_deadline(db: Connection) -> float | None:
    deadline: float | None = db.rows("SELECT min(wake_at) FROM lanes WHERE wake_at IS NOT NULL")[0][0]
    return deadline


def backlog(db: Connection, until: float) -> list[DueSession]:
    rows = db.rows(
        "SELECT updated, id, owner FROM sessions WHERE key IN (SELECT session FROM lanes WHERE has_work = 1)"
        " UNION ALL SELECT wake_at, id, owner FROM lanes JOIN sessions ON key = session WHERE wake_at <= ?",
        until,
    )
    is_alive = functools.cache(db.is_alive)
    earliest: dict[str, DueSession] = {}
    for due, session, owner in sorted(rows, key=lambda row: row[:2]):
        if owner is None or not is_alive(owner):
            earliest.setdefault(session, DueSession(session, due))
    return list(earliest.values())


def delete(db: Connection, session: str) -> None:
    view = SessionView(db, session)
    if view.live_epoch is not None:
        raise SessionBusy(f"The session {session!r} is running. Abort it before you delete it.")
    db.take_turns()
    key = view.row.key
    for table in SESSION_TABLES:
        db.write(f"DELETE FROM {table} WHERE session = ?", key)
    db.write(
        "UPDATE sessions SET id = NULL, metadata = '{}', forked_from = NULL, owner = NULL WHERE key = ?", key
    )
    while rows := db.rows("SELECT base_session FROM sessions WHERE key = ? AND id IS NULL", key):
        prune(db, key)
        key = rows[0][0]


def prune(db: Connection, key: int) -> None:
    """Remove what no fork reaches of a deleted session."""
    bases = db.rows("SELECT DISTINCT base_seq FROM sessions WHERE base_session = ?", key)
    unreached = {number for (number,) in db.rows("SELECT number FROM entries WHERE session = ?", key)}
    for (seq,) in bases:
        walk = db.rows(f"{WALK} SELECT number FROM walk", key, seq, 0, NO_LIMIT, False)
        unreached -= {number for (number,) in walk}
    for number in unreached:
        db.write("DELETE FROM entries WHERE number = ?", number)
    db.search.remove(unreached)
    if not bases:
        db.write("DELETE FROM sessions WHERE key = ?", key)
        return
    # What is left may hang from earlier entries than the session's base did, or from none.
    sql = "SELECT parent_session, parent_seq FROM entries WHERE session = ?1 AND parent_session != ?1"
    anchors = db.rows(f"{sql} ORDER BY parent_seq DESC LIMIT 1", key) or [(None, None)]
    db.write("UPDATE sessions SET base_session = ?, base_seq = ? WHERE key = ?", *anchors[0], key)
