"""Copying sessions between stores, row for row, so that ids, queues and runs in progress stay as they are."""

from collections.abc import Iterable, Sequence
from typing import Any

import anyio
from attrs import frozen

from lanework.lanes._records import keys
from lanework.lanes._records.errors import SessionFault, SessionNotFound
from lanework.runtime._store import blobs, pruning, sessions, shared_values
from lanework.runtime._store.backend import RESERVED, SESSION_TABLES, Connection
from lanework.runtime._store.session_view import NO_LIMIT, SessionRow, SessionView, walk_selecting
from lanework.runtime._store.store import Store

# Each table's columns and the order of its rows. An owner means nothing in another store.
_TABLES = {
    "sessions": (
        "key, id, updated, version, metadata, created, forked_from, base_session, base_seq, epoch,"
        " last_entry_seq, event_seq",
        "key",
    ),
    "entries": (
        "session, seq, parent_session, parent_seq, keeps_from, replies, time, body, documents",
        "number",
    ),
    "lanes": ("session, name, has_work, wake_at, state", "name"),
    "calls": ("session, lane, runnable, id, behind, deadline, awaited, asked, body", "id"),
    "inputs": ("session, id, request_id, queue, status, kind, seq, body", "id"),
    "runs": ("session, id, started, status, body", "id"),
    "events": ("session, last_seq, time, body", "session, last_seq"),
    "session_values": ("session, key, value", "rowid"),
    "metadata_items": ("session, item, time, id", "item, time, id"),
    "schedules": ("session, lane, name, due, body", "lane, name"),
    "quota_slots": ("session, lane, quota, key, slots, started, owner", "lane, quota"),
}
# These belong to no session, so only a copy of the whole database has them. What is reserved counts as spent.
_SHARED_TABLES = {
    "shared_values": ("key, value", "key"),
    "memory": ("scope, path, revision, is_current, time, author, size, text", "scope, path, revision"),
    "quota_use": ("quota, key, period, cost, tokens", "quota, key, period"),
}
_DIVERGED = "the history that it shares with another session is not the same in the target"


@frozen(kw_only=True)
class CopyReport:
    """`skipped` has the reason for each session that was not copied."""

    copied: tuple[str, ...]
    skipped: dict[str, str]


class _Skipped(Exception):
    pass


@frozen
class _Parcel:
    """One session's rows by table, and the entries that it shares with those that it was forked from."""

    session: str
    key: int
    tables: dict[str, list[Any]]
    shared: list[Any]
    # For all of those rows: the session's key, the holder and the hash of each use of a blob, and the bytes.
    blob_uses: list[tuple[int, str, str]]
    blobs: dict[str, bytes]


async def copy_sessions(source: Store, target: Store, ids: Sequence[str] | None, *, move: bool) -> CopyReport:
    known = await source.query(_oldest_first)
    if ids is not None and (missing := sorted(set(ids) - set(known))):
        raise SessionNotFound(f"There is no session {missing[0]!r}. Nothing was copied.")
    guarded = await source.query(lambda db: shared_values.get_all(db, keys.GUARDED_AGENTS))

    def note_guards(db: Connection) -> None:
        for agent in guarded:
            shared_values.put(db, keys.GUARDED_AGENTS.of(agent), True)

    if guarded:
        # These come first, so that no copy is ever open to input that its agent has not checked.
        await target.change_as_guest(note_guards, session="")
    copied, skipped = [], {}
    for session in known if ids is None else filter(set(ids).__contains__, known):
        try:
            await _copy(source, target, session, move=move)
        except _Skipped as reason:
            skipped[session] = str(reason)
        except SessionFault as error:
            skipped[session] = str(error)
        except SessionNotFound:
            skipped[session] = "it was deleted meanwhile"
        else:
            copied.append(session)
    return CopyReport(copied=tuple(copied), skipped=skipped)


def copy_everything(source: Connection, target: Connection) -> None:
    for table, (columns, order) in (_TABLES | _SHARED_TABLES).items():
        _insert(target, table, source.stream(f"SELECT {columns} FROM {table} ORDER BY {order}"))
    # One blob at a time, since each may be large.
    for (digest,) in source.stream("SELECT hash FROM blobs"):
        content = blobs.read(source, digest)
        for key, holder in source.rows("SELECT session, holder FROM blob_uses WHERE hash = ?", digest):
            blobs.add_use(target, key, holder, digest, content)


async def _copy(source: Store, target: Store, session: str, *, move: bool) -> None:
    parcel = await source.read(session, _pack)
    if not move:
        await target.change_as_guest(lambda db: _unpack(db, parcel), session=session)
        return

    reserver = target.database.writer.me + RESERVED

    def unpack_and_reserve(db: Connection) -> bool:
        # Nothing may drive the copy until the original is gone.
        is_new = _unpack(db, parcel)
        target.database.writer.become_owner()
        db.write("UPDATE sessions SET owner = ? WHERE key = ?", reserver, parcel.key)
        return is_new

    def delete_original(db: Connection) -> bool:
        if (row := db.session_row(session)) is None:
            return False
        owner = SessionRow(*row).owner
        if owner == reserver:
            raise _Skipped("the source and the target are one database")
        if not _has_same_copy(db, parcel) or (owner is not None and db.is_alive(owner)):
            return False
        sessions.delete(db, session)
        return True

    def release(db: Connection) -> None:
        db.write("UPDATE sessions SET owner = NULL WHERE key = ? AND owner = ?", parcel.key, reserver)
        if is_new and not moved and _has_same_copy(db, parcel):
            sessions.delete(db, session)

    is_new = await target.change_as_guest(unpack_and_reserve, session=session)
    # If deleting fails, the original may be gone all the same. So it counts as moved, and the copy stays.
    moved = True
    try:
        moved = await source.change(delete_original, session=session)
    finally:
        with anyio.CancelScope(shield=True):
            await target.change_as_guest(release, session=session)
    if not moved:
        raise _Skipped("it changed while it was being moved")


def _oldest_first(db: Connection) -> list[str]:
    return [
        session for (session,) in db.rows("SELECT id FROM sessions WHERE id IS NOT NULL ORDER BY created")
    ]


def _pack(view: SessionView) -> _Parcel:
    if view.live_epoch is not None:
        raise _Skipped("a runtime is driving it, and a copy would repeat what that goes on to do")
    db, key = view.db, view.row.key
    db.expect_long_work()
    tables = {table: _select(db, table, key) for table in _TABLES}
    shared = db.rows(
        walk_selecting(_TABLES["entries"][0]) + " ORDER BY e.seq",
        *db.rows("SELECT base_session, base_seq FROM sessions WHERE key = ?", key)[0],
        *(0, NO_LIMIT, False),
    )
    uses = [(key, *use) for use in blobs.uses(db, key)]
    holders = {(row[0], blobs.entry_holder(row[1])) for row in shared}
    for source in {row[0] for row in shared}:
        uses += [(source, *use) for use in blobs.uses(db, source) if (source, use[0]) in holders]
    contents = {digest: blobs.read(db, digest) for digest in {use[2] for use in uses}}
    return _Parcel(view.session, key, tables, shared, uses, contents)


def _unpack(db: Connection, parcel: _Parcel) -> bool:
    """Return False if an earlier copy has done it already."""
    db.expect_long_work()
    db.take_turns()
    if _has_same_copy(db, parcel):
        return False
    if db.rows("SELECT 1 FROM sessions WHERE id = ?", parcel.session):
        raise _Skipped("the target already has another session, or another version, of that id")
    # A fork that came first has left part of this session's history.
    present = set(_select(db, "entries", parcel.key))
    if not present <= set(parcel.tables["entries"]):
        raise _Skipped(_DIVERGED)
    db.write("DELETE FROM sessions WHERE key = ?", parcel.key)
    _insert(db, "sessions", parcel.tables["sessions"])
    for key, holder, digest in parcel.blob_uses:
        blobs.add_use(db, key, holder, digest, parcel.blobs[digest])
    _add_shared_history(db, parcel)
    _insert(db, "entries", [row for row in parcel.tables["entries"] if row not in present])
    for table in SESSION_TABLES:
        _insert(db, table, parcel.tables[table])
    return True


def _add_shared_history(db: Connection, parcel: _Parcel) -> None:
    """A source that the target lacks is stored as if it had been deleted."""
    deleted = []
    for key in dict.fromkeys(row[0] for row in parcel.shared):
        names = db.rows("SELECT id FROM sessions WHERE key = ?", key)
        present = {row[1]: row for row in _select(db, "entries", key)}
        needed = [row for row in parcel.shared if row[0] == key]
        lacking = [row for row in needed if row[1] not in present]
        is_live = bool(names) and names[0][0] is not None
        if (lacking and is_live) or any(present.get(row[1], row) != row for row in needed):
            raise _Skipped(_DIVERGED)
        if not names:
            _insert(db, "sessions", [(key, None, 0.0, 0, "{}", 0.0, None, None, None, 0, 0, 0)])
        if not is_live:
            deleted.append(key)
        _insert(db, "entries", lacking)
    for key in reversed(deleted):
        pruning.prune(db, key)


def _has_same_copy(db: Connection, parcel: _Parcel) -> bool:
    return _select(db, "sessions", parcel.key) == parcel.tables["sessions"]


def _select(db: Connection, table: str, key: int) -> list[Any]:
    columns, order = _TABLES[table]
    holder = "key" if table == "sessions" else "session"
    return db.rows(f"SELECT {columns} FROM {table} WHERE {holder} = ? ORDER BY {order}", key)


def _insert(db: Connection, table: str, rows: Iterable[Any]) -> None:
    columns = (_TABLES | _SHARED_TABLES)[table][0]
    sql = f"INSERT INTO {table} ({columns}) VALUES ({', '.join('?' * len(columns.split(',')))})"
    for row in rows:
        db.write(sql, *row)
