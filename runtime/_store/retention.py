"""Deleting many sessions by a rule, a batch at a time, while other work goes on.

A batch is listed on a snapshot, without any lock. Each session is then deleted only if it still has the
version that was listed, so one that somebody has used in between is left alone.
"""

import functools
import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import anyio
from attrs import frozen

from lanework.lanes._records.errors import SessionNotFound
from lanework.runtime._store import metadata_index, sessions
from lanework.runtime._store.backend import Connection, Damaged
from lanework.runtime._store.index_ranges import narrowest
from lanework.runtime._store.session_view import SessionView
from lanework.runtime._store.store import Store

_BATCH = 50
# A lane that waits for a deadline or a schedule has work ahead, however long ago it was last written.
_IDLE = (
    "SELECT 1 FROM sessions WHERE key = ?1 AND updated <= ?2"
    " AND NOT EXISTS (SELECT 1 FROM lanes WHERE session = ?1 AND wake_at > ?3)"
    " AND NOT EXISTS (SELECT 1 FROM schedules WHERE session = ?1)"
)


@frozen(kw_only=True)
class Rule:
    """Sessions that have this metadata, and at the time `now` have been idle for so many seconds."""

    metadata: dict[str, Any]
    idle_for: float | None
    now: float


class _Listed(NamedTuple):
    created: float
    id: str
    key: int
    version: int


async def delete_sessions(
    store: Store, rule: Rule, *, dry_run: bool, each: Callable[[str], object] | None
) -> int:
    count, before = 0, (math.inf, "")
    while batch := await store.browse(functools.partial(_list_batch, rule, before)):
        before = batch[-1].created, batch[-1].id
        gone: set[_Listed] = set(batch) if dry_run else set()
        try:
            if not dry_run:
                await _delete_batch(store, batch, gone)
        finally:
            for listed in batch:
                if each is not None and listed in gone:
                    each(listed.id)
        count += len(gone)
    return count


def _list_batch(rule: Rule, before: tuple[float, str], db: Connection) -> list[_Listed]:
    return list(islice(_matching(db, rule, before), _BATCH))


def _matching(db: Connection, rule: Rule, before: tuple[float, str]) -> Iterator[_Listed]:
    idle_since = math.inf if rule.idle_for is None else rule.now - rule.idle_for
    if rule.metadata:
        rows = metadata_index.candidates(
            db, narrowest(db, metadata_index.ranges("session", rule.metadata)), before
        )
    else:
        rows = db.stream(
            "SELECT key, id FROM sessions WHERE id IS NOT NULL AND updated <= ? AND (created, id) < (?, ?)"
            " ORDER BY created DESC, id DESC",
            *(idle_since, *before),
        )
    for key, id in rows:
        view = SessionView(db, id)
        is_idle = rule.idle_for is None or db.rows(_IDLE, key, idle_since, rule.now)
        if is_idle and view.live_epoch is None and _has_metadata(view, rule.metadata):
            [(created,)] = db.rows("SELECT created FROM sessions WHERE key = ?", key)
            yield _Listed(created, id, key, view.row.version)


def _has_metadata(view: SessionView, wanted: dict[str, Any]) -> bool:
    try:
        return not wanted or metadata_index.has_metadata(view.metadata, wanted)
    except Damaged:
        # Nobody can tell whose it is.
        return False


async def _delete_batch(store: Store, batch: list[_Listed], gone: set[_Listed]) -> None:
    """The changes are queued together, so that the writer can commit them as one transaction."""

    async def delete(listed: _Listed) -> None:
        if await store.change(functools.partial(_delete_if_unchanged, listed), session=listed.id):
            gone.add(listed)

    try:
        async with anyio.create_task_group() as tasks:
            for listed in batch:
                tasks.start_soon(delete, listed)
    except ExceptionGroup as group:
        # A storage fault reaches every task, and one report of it is enough.
        raise group.exceptions[0] from None


def _delete_if_unchanged(listed: _Listed, db: Connection) -> bool:
    try:
        view = SessionView(db, listed.id)
    except SessionNotFound:
        return False
    if (view.row.key, view.row.version) != (listed.key, listed.version) or view.live_epoch is not None:
        return False
    sessions.delete(db, listed.id)
    return True
