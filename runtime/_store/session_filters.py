"""Finding sessions by how they stand, by what they wait for, and by a part of their id or name."""

import re
from collections.abc import Iterator
from typing import Any, Literal, get_args

from attrs import frozen

from lanework.lanes._records import keys
from lanework.providers.encoding import dumps
from lanework.runtime._store import metadata_index
from lanework.runtime._store.backend import Connection

SessionStatus = Literal["running", "interrupted", "waiting", "idle"]
WaitsFor = Literal["person", "client", "signal", "timer", "quota"]

# The rows that stand for each kind of wait. A wait for a sub-agent is none, but the sub-agent's own is.
_WAITS: dict[WaitsFor, str] = {
    "person": "calls WHERE asked IS NOT NULL AND awaited NOT LIKE 'tool:%'",
    "client": "calls WHERE asked IS NOT NULL AND awaited LIKE 'tool:%'",
    "signal": "calls WHERE awaited IS NOT NULL AND asked IS NULL",
    "timer": "calls WHERE deadline IS NOT NULL AND awaited IS NULL",
    "quota": "quota_slots WHERE owner IS NULL",
}
_WITH_WORK = "key IN (SELECT session FROM lanes WHERE has_work = 1)"
_WITH_WAITS = "key IN (SELECT session FROM calls UNION SELECT session FROM quota_slots)"
# Whether a session with work is running or interrupted depends on its owner's life, which no column has.
_STATUSES: dict[SessionStatus, str] = {
    "running": _WITH_WORK,
    "interrupted": _WITH_WORK,
    "waiting": _WITH_WAITS,
    "idle": f"NOT {_WITH_WORK} AND NOT {_WITH_WAITS}",
}


def read_waits(db: Connection, key: int) -> tuple[WaitsFor, ...]:
    tests = [f"EXISTS (SELECT 1 FROM {rows} AND session = ?1)" for rows in _WAITS.values()]
    [found] = db.rows(f"SELECT {', '.join(tests)}", key)
    return tuple([kind for kind, exists in zip(get_args(WaitsFor), found, strict=True) if exists])


@frozen(kw_only=True)
class SessionFilter:
    status: SessionStatus | None = None
    waits_for: WaitsFor | None = None
    named: str | None = None

    def candidates(
        self, db: Connection, metadata: dict[str, Any], before: tuple[float, str]
    ) -> Iterator[tuple[int, str]]:
        """The key and the id of each that may match, newest first. The caller checks status and metadata."""
        conditions = ["id IS NOT NULL", "(created, id) < (?, ?)"]
        parameters: list[Any] = [*before]
        if self.status is not None:
            conditions.append(_STATUSES[self.status])
        if self.waits_for is not None:
            conditions.append(f"key IN (SELECT session FROM {_WAITS[self.waits_for]})")
        for items in metadata_index.ranges("session", metadata):
            conditions.append(f"key IN (SELECT session FROM metadata_items WHERE {items.condition})")
            parameters += items.parameters
        name = "(SELECT value FROM session_values v WHERE v.session = s.key AND v.key = ?)"
        if self.named:
            conditions.append(f"(lower(id) LIKE ? OR lower({name}) LIKE ?)")
            parameters += [_pattern(self.named), keys.NAME.name, _pattern(self.named)]
        sql = f"SELECT key, id, {name} FROM sessions s WHERE {' AND '.join(conditions)}"
        rows = db.stream(f"{sql} ORDER BY created DESC, id DESC", keys.NAME.name, *parameters)
        wanted = (self.named or "").lower()
        for key, session, stored_name in rows:
            if wanted in session.lower() or dumps(wanted)[1:-1] in (stored_name or "")[1:-1].lower():
                yield key, session


def _pattern(text: str) -> str:
    """A LIKE pattern for all that holds the text, and more. SQL lowers only ASCII, and a name is in JSON."""
    plain = re.findall("[a-z0-9 -]+", text.lower()[:100])
    return f"%{'%'.join(plain)}%"
