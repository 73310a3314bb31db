"""Finding the lanes that have anything left to do, without reading those that are done."""

from collections import defaultdict

from lanework.runtime._store.backend import Connection

# Each part reads a partial index, or a table whose rows go when their work ends.
_LANES = """
SELECT (SELECT id FROM sessions WHERE key = unfinished.session), name FROM (
    SELECT session, name FROM lanes WHERE has_work = 1
    UNION ALL SELECT session, lane FROM calls
    UNION ALL SELECT session, queue FROM inputs WHERE queue IS NOT NULL
    UNION ALL SELECT session, lane FROM schedules
    UNION ALL SELECT session, lane FROM quota_slots
) AS unfinished
"""


def lanes_by_session(db: Connection) -> dict[str, list[str]]:
    """Return the lanes that run, wait, or have queued input or a schedule, in order of id and name."""
    found = defaultdict(list)
    for session, lane in sorted({(session, lane) for session, lane in db.rows(_LANES)}):
        found[session].append(lane)
    return found
