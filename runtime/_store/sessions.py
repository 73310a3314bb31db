"""Creating, listing and deleting sessions."""

import contextlib
import functools
import math
import secrets
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

from attrs import frozen

from lanework.lanes._records import keys
from lanework.lanes._records.errors import SessionBusy
from lanework.lanes._records.state import LaneState
from lanework.providers import Usage, UsageError
from lanework.providers.encoding import dumps
from lanework.runtime._store import blobs, metadata_index, pruning, quota_books, schedules
from lanework.runtime._store.backend import SESSION_TABLES, Connection, Damaged
from lanework.runtime._store.codec import decode, parse_entry_id
from lanework.runtime._store.index_ranges import narrowest
from lanework.runtime._store.metadata_index import has_metadata
from lanework.runtime._store.session_filters import SessionFilter, WaitsFor, read_waits
from lanework.runtime._store.session_view import SessionView

# A session may have thousands of sub-agents' lanes, and decoding them is most of the cost of reading them.
# No column marks them, but their JSON ends with the field "parent". A host's own data may have a key of that
# name too. It then lies deeper in the record, so at least three closing braces follow it, and not two.
_SURELY_A_SUB_AGENT = """(state LIKE '%"parent":{%' AND state NOT LIKE '%"parent":{%}%}%}')"""


@frozen(kw_only=True)
class SessionInfo:
    """`status` is "running", "interrupted" (work without an owner), "waiting" or "idle".

    In a listing it may also be "unreadable": the session is damaged, or is from a later version. `parent`
    is the session that it was forked from, or that was named when it was made. `waits_for` has those of
    "person", "client", "signal", "timer" and "quota" that any of its lanes is waiting for.
    """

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
    parent: str | None = None
    waits_for: tuple[WaitsFor, ...] = ()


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
        " version, epoch, last_entry_seq, event_seq) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, 0, ?, 0)",
        *(key, session, dumps(metadata), now, now, source, base_session, base_seq, base_seq or 0),
    )
    metadata_index.add(db, "session", key, session, now, metadata)


def own_lanes(view: SessionView) -> dict[str, LaneState]:
    """The lanes that the host opened, as opposed to those of sub-agents."""
    sql = f"SELECT name, state FROM lanes WHERE session = ? AND NOT {_SURELY_A_SUB_AGENT} ORDER BY name"
    states = {name: decode(text, LaneState) for name, text in view.rows(sql, view.row.key)}
    return {name: state for name, state in states.items() if state.parent is None}


def default_lane(view: SessionView) -> str:
    """The host's only lane if it has just one, and otherwise "main"."""
    if view.lane("main") is None and len(lanes := own_lanes(view)) == 1:
        return next(iter(lanes))
    return "main"


def describe(view: SessionView) -> SessionInfo:
    [(created, updated, source, has_calls, is_in_line)] = view.rows(
        "SELECT created, updated, forked_from, EXISTS (SELECT 1 FROM calls WHERE session = ?1),"
        " EXISTS (SELECT 1 FROM quota_slots WHERE session = ?1) FROM sessions WHERE key = ?1",
        view.row.key,
    )
    lanes = view.rows("SELECT name, has_work FROM lanes WHERE session = ? ORDER BY name", view.row.key)
    if any(has_work for _, has_work in lanes):
        status = "interrupted" if view.live_epoch is None else "running"
    else:
        status = "waiting" if has_calls or is_in_line else "idle"
    return SessionInfo(
        id=view.session,
        name=view.value(keys.NAME),
        metadata=view.metadata,
        created=created,
        updated=updated,
        forked_from=source,
        forked_at=view.base(),
        status=status,
        lanes=tuple([name for name, _ in lanes]),
        # A sub-agent's usage is already part of its parent's.
        usage=sum([state.usage for state in own_lanes(view).values()], Usage()),
        last_event=view.event_seq,
        parent=source or view.value(keys.PARENT_SESSION),
        waits_for=read_waits(view.db, view.row.key) if has_calls or is_in_line else (),
    )


def _describe_unreadable(view: SessionView) -> SessionInfo:
    """What the session's own row says, so that one bad session does not hide the others in a listing."""
    [(created, updated, source)] = view.rows(
        "SELECT created, updated, forked_from FROM sessions WHERE key = ?", view.row.key
    )
    metadata: dict[str, Any] = {}
    with contextlib.suppress(Damaged):
        metadata = view.metadata
    return SessionInfo(
        id=view.session,
        name=None,
        metadata=metadata,
        created=created,
        updated=updated,
        forked_from=source,
        forked_at=view.base(),
        status="unreadable",
        lanes=(),
        usage=Usage(),
        last_event=view.event_seq,
    )


def list_sessions(
    db: Connection,
    metadata: dict[str, Any],
    wanted: SessionFilter,
    start: tuple[float, str] | None,
    limit: int,
) -> list[SessionInfo]:
    before = start or (math.inf, "")
    if wanted != SessionFilter():
        rows = wanted.candidates(db, metadata, before)
    elif metadata:
        rarest = narrowest(db, metadata_index.ranges("session", metadata))
        rows = metadata_index.candidates(db, rarest, before)
    else:
        rows = db.stream(
            "SELECT key, id FROM sessions WHERE id IS NOT NULL AND (created, id) < (?, ?)"
            " ORDER BY created DESC, id DESC",
            *before,
        )

    def matching() -> Iterator[SessionInfo]:
        for _, session in rows:
            view = SessionView(db, session)
            try:
                if not metadata or has_metadata(view.metadata, metadata):
                    yield describe(view)
            except Damaged:
                yield _describe_unreadable(view)

    return list(islice((info for info in matching() if wanted.status in (None, info.status)), limit))


def unfinished(db: Connection, now: float) -> list[str]:
    """The sessions that have work or a deadline, oldest first, and then those whose time or turn has come."""
    sql = (
        "SELECT id FROM sessions WHERE key IN (SELECT session FROM lanes WHERE has_work = 1"
        " UNION SELECT session FROM lanes WHERE wake_at IS NOT NULL) ORDER BY updated"
    )
    come = [session for _, session in (*schedules.due(db, now), *quota_books.in_turn(db))]
    return list(dict.fromkeys([*[session for (session,) in db.rows(sql)], *come]))


def next_deadline(db: Connection) -> float | None:
    deadline: float | None = db.rows("SELECT min(wake_at) FROM lanes WHERE wake_at IS NOT NULL")[0][0]
    return deadline


def backlog(db: Connection, until: float) -> list[DueSession]:
    rows = db.rows(
        "SELECT updated, id, owner FROM sessions WHERE key IN (SELECT session FROM lanes WHERE has_work = 1)"
        " UNION ALL SELECT wake_at, id, owner FROM lanes JOIN sessions ON key = session WHERE wake_at <= ?",
        until,
    )
    # Any process may send a schedule's input or call a run up, whoever drives the session.
    rows += [(due, session, None) for due, session in (*schedules.due(db, until), *quota_books.in_turn(db))]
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
    if view.event_seq > pruning.MANY_ROWS:
        db.expect_long_work()
    db.take_turns()
    key = view.row.key
    for table in SESSION_TABLES:
        db.write(f"DELETE FROM {table} WHERE session = ?", key)
    quota_books.write_off(db, key)
    for holder, digest in blobs.uses(db, key):
        if not holder.startswith(blobs.ENTRY_HOLDERS):
            blobs.release(db, key, holder, [digest])
    db.write(
        "UPDATE sessions SET id = NULL, metadata = '{}', forked_from = NULL, owner = NULL WHERE key = ?", key
    )
    pruning.prune_with_sources(db, key)
