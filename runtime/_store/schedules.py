"""Finding schedules across sessions, by the index of their due times."""

import contextlib

from lanework.lanes._records.schedules import Schedule
from lanework.runtime._store.backend import Connection, Damaged
from lanework.runtime._store.codec import decode


def due(db: Connection, until: float) -> list[tuple[float, str]]:
    """Return each session that has a schedule due by then, after the earliest of those times."""
    sql = (
        "SELECT due, (SELECT id FROM sessions WHERE key = session) FROM schedules WHERE due <= ? ORDER BY due"
    )
    earliest: dict[str, float] = {}
    for time, session in db.rows(sql, until):
        earliest.setdefault(session, time)
    return [(time, session) for session, time in earliest.items()]


def next_due(db: Connection, after: float) -> float | None:
    time: float | None = db.rows("SELECT min(due) FROM schedules WHERE due > ?", after)[0][0]
    return time


def listed(db: Connection, session: str | None, limit: int, offset: int) -> list[Schedule]:
    """One that cannot be read is left out, so that it does not hide the others."""
    where, parameters = "", []
    if session is not None:
        where, parameters = "WHERE session = (SELECT key FROM sessions WHERE id = ?)", [session]
    sql = f"SELECT body FROM schedules {where} ORDER BY due, session, lane, name LIMIT ? OFFSET ?"
    found = []
    for (text,) in db.rows(sql, *parameters, limit, offset):
        with contextlib.suppress(Damaged):
            found.append(decode(text, Schedule))
    return found
