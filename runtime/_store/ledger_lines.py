"""The ledgers of all sessions within a span of time, a page of sessions at once."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lanework.lanes.events import UsageRecorded
from lanework.runtime._store import metadata_index
from lanework.runtime._store.backend import Connection, Damaged
from lanework.runtime._store.codec import load
from lanework.runtime._store.index_ranges import narrowest

PAGE = 500


class ActiveSession(NamedTuple):
    key: int
    id: str
    metadata: dict[str, Any]


def active_keys(db: Connection, metadata: dict[str, Any], since: float, until: float) -> list[int]:
    """The sessions that may have spent something in the span, in the order in which their rows lie."""
    sql = "SELECT key FROM sessions WHERE id IS NOT NULL AND updated >= ? AND +created < ?"
    parameters: list[Any] = [since, until]
    if metadata:
        items = narrowest(db, metadata_index.ranges("session", metadata))
        sql += f" AND key IN (SELECT session FROM metadata_items WHERE {items.condition})"
        parameters += items.parameters
    return sorted(key for (key,) in db.rows(sql, *parameters))


def read_sessions(db: Connection, keys: Sequence[int]) -> list[ActiveSession]:
    """A session that cannot be read is left out. `check` reports it."""
    sessions = []
    sql = f"SELECT key, id, metadata FROM sessions WHERE id IS NOT NULL AND key IN ({_GAPS})"
    for key, session, text in db.rows(sql, *_padded(keys)):
        with contextlib.suppress(Damaged):
            if isinstance(metadata := load(text), dict):
                sessions.append(ActiveSession(key, session, metadata))
    return sessions


def read_lines(
    db: Connection, keys: Sequence[int], since: float, until: float
) -> Iterator[tuple[int, float, dict[str, Any]]]:
    """Each line's session and time, and the fields of its `UsageRecorded` as JSON without their defaults.

    Building the records would take several times as long as all the rest.
    """
    sql = (
        f"SELECT session, time, body FROM events WHERE session IN ({_GAPS}) AND time >= ? AND time < ?"
        f""" AND body LIKE '%["{UsageRecorded.type}",%'"""
    )
    for key, time, body in db.stream(sql, *_padded(keys), since, until):
        with contextlib.suppress(Damaged, TypeError, LookupError):
            for event in load(body):
                if event[0] == UsageRecorded.type:
                    yield key, time, event[1]


# Every page makes the same statement, so that it is prepared once.
_GAPS = ", ".join("?" * PAGE)


def _padded(keys: Sequence[int]) -> list[int]:
    return [*keys, *[0] * (PAGE - len(keys))]
