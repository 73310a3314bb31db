"""Reading one session inside one transaction."""

import functools
import itertools
from collections.abc import Collection
from typing import Any, get_args

from attrs import define

from lanework.lanes.entries import Entry
from lanework.lanes.errors import SessionNotFound
from lanework.lanes.events import Event
from lanework.lanes.records import IN_QUEUE, Input, InputKind, InputStatus, RunRecord
from lanework.lanes.state import LaneState
from lanework.runtime.store import codec
from lanework.runtime.store.backend import Connection, Damaged
from lanework.runtime.store.codec import ENTRY_COLUMNS, decode, load, parse_entry_id

# Walks from an entry towards the root. `floor` is the lowest `seq` wanted; with ?5, the first
# compaction on the way sets it. Requiring `seq` to fall also ends the walk in a damaged file.
WALK = """
WITH RECURSIVE walk (number, seq, parent_session, parent_seq, floor, depth) AS (
    SELECT number, seq, parent_session, parent_seq, CASE WHEN ?5 THEN keeps_from ELSE ?3 END, 1
    FROM entries WHERE session = ?1 AND seq = ?2 AND seq >= ?3
    UNION ALL
    SELECT e.number, e.seq, e.parent_session, e.parent_seq, coalesce(w.floor, e.keeps_from), w.depth + 1
    FROM walk w JOIN entries e ON e.session = w.parent_session AND e.seq = w.parent_seq
    WHERE e.seq < w.seq AND e.seq >= coalesce(w.floor, 0) AND w.depth < ?4
)
"""
NO_LIMIT = 2**62


@define
class SessionRow:
    key: int
    version: int
    owner: str | None
    epoch: int
    entry_seq: int
    event_seq: int


class SessionView:
    def __init__(self, db: Connection, session: str) -> None:
        row = db.session_row(session)
        if row is None:
            raise SessionNotFound(f"There is no session {session!r}.")
        self.db = db
        self.rows = db.rows
        self.session = session
        self.row = SessionRow(*row)
        self._lanes: dict[str, LaneState] = {}
        self._owner_alive: bool | None = None

    @property
    def metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = load(
            self.rows("SELECT metadata FROM sessions WHERE key = ?", self.row.key)[0][0]
        )
        return metadata

    @property
    def event_seq(self) -> int:
        return self.row.event_seq

    @property
    def live_epoch(self) -> int | None:
        if self.row.owner is None:
            return None
        if self._owner_alive is None:
            self._owner_alive = self.db.is_alive(self.row.owner)
        return self.row.epoch if self._owner_alive else None

    def lane(self, name: str) -> LaneState | None:
        state = self._lanes.get(name)
        if state is None:
            for (text,) in self.rows(
                "SELECT state FROM lanes WHERE session = ? AND name = ?", self.row.key, name
            ):
                state = self._lanes[name] = decode(text, LaneState)
        return state

    def lanes(self) -> dict[str, LaneState]:
        for name, text in self.rows("SELECT name, state FROM lanes WHERE session = ?", self.row.key):
            if name not in self._lanes:
                self._lanes[name] = decode(text, LaneState)
        return dict(sorted(self._lanes.items()))

    def entry(self, entry_id: str) -> Entry:
        key = parse_entry_id(entry_id) or (0, 0)
        for row in self.rows(f"SELECT {ENTRY_COLUMNS} FROM entries WHERE session = ? AND seq = ?", *key):
            return codec.decode_entry(row)
        raise Damaged(f"the entry {entry_id} is missing")

    def base(self) -> str | None:
        """The entry at which a fork left its source."""
        session, seq = self.rows("SELECT base_session, base_seq FROM sessions WHERE key = ?", self.row.key)[0]
        return None if seq is None else codec.entry_id(session, seq)

    def has_entry(self, entry_id: str) -> bool:
        if (key := parse_entry_id(entry_id)) is None:
            return False
        if key[0] == self.row.key:
            return bool(self.rows("SELECT 1 FROM entries WHERE session = ? AND seq = ?", *key))
        if (base := parse_entry_id(self.base())) is None:
            return False
        sql = f"{WALK} SELECT 1 FROM walk JOIN entries e USING (number) WHERE e.session = ?6 AND e.seq = ?3"
        return bool(self.rows(sql, *base, key[1], NO_LIMIT, False, key[0]))

    def replies_up_to(self, entry_id: str | None) -> int:
        key = parse_entry_id(entry_id) or (0, 0)
        rows = self.rows("SELECT replies FROM entries WHERE session = ? AND seq = ?", *key)
        return int(rows[0][0]) if rows else 0

    def path(self, tip: str | None, *, limit: int | None = None, after_seq: int = 0) -> list[Entry]:
        return self._walk(tip, after_seq + 1, limit or NO_LIMIT, context=False)

    def context_path(self, tip: str | None) -> list[Entry]:
        return self._walk(tip, 0, NO_LIMIT, context=True)

    def _walk(self, tip: str | None, floor: int, limit: int, *, context: bool) -> list[Entry]:
        if (key := parse_entry_id(tip)) is None:
            return []
        sql = walk_selecting(ENTRY_COLUMNS)
        path = [codec.decode_entry(row) for row in self.rows(sql, *key, floor, limit, context)]
        if not path and key[1] >= floor:
            raise Damaged(f"the entry {tip} is missing")
        path.sort(key=lambda entry: entry.seq)
        return path

    def tree(self, after_seq: int, limit: int | None) -> list[Entry]:
        """All the session's entries by number, those that it shares with its source first."""
        shared = self.path(self.base(), after_seq=after_seq)[:limit]
        sql = f"SELECT {ENTRY_COLUMNS} FROM entries WHERE session = ? AND seq > ? ORDER BY seq LIMIT ?"
        own = self.rows(sql, self.row.key, after_seq, (limit or NO_LIMIT) - len(shared))
        return shared + [codec.decode_entry(row) for row in own]

    def input(self, input_id: str) -> Input | None:
        rows = self.rows("SELECT body FROM inputs WHERE session = ? AND id = ?", self.row.key, input_id)
        return decode(rows[0][0], Input) if rows else None

    def input_for_request(self, request_id: str) -> Input | None:
        rows = self.rows(
            "SELECT body FROM inputs WHERE session = ? AND request_id = ?", self.row.key, request_id
        )
        return decode(rows[0][0], Input) if rows else None

    def queue(
        self,
        lane: str,
        *,
        statuses: Collection[InputStatus] = IN_QUEUE,
        kinds: Collection[InputKind] | None = None,
        limit: int | None = None,
    ) -> list[Input]:
        # One index range for each combination, so that a long queue of one kind costs the others nothing.
        sql = (
            "SELECT seq, id FROM inputs WHERE session = ? AND queue = ? AND status = ? AND kind = ?"
            " ORDER BY seq LIMIT ?"
        )
        found = []
        for status, kind in itertools.product(statuses, kinds or get_args(InputKind)):
            found += self.rows(sql, self.row.key, lane, status, kind, limit or NO_LIMIT)
        return [item for _, input_id in sorted(found)[:limit] if (item := self.input(input_id))]

    def count_paused(self, lane: str) -> int:
        sql = "SELECT count(*) FROM inputs WHERE session = ? AND queue = ? AND status = 'paused'"
        return int(self.rows(sql, self.row.key, lane)[0][0])

    def run(self, run_id: str) -> RunRecord | None:
        rows = self.rows("SELECT body FROM runs WHERE session = ? AND id = ?", self.row.key, run_id)
        return decode(rows[0][0], RunRecord) if rows else None

    def value(self, key: str) -> Any:
        rows = self.rows("SELECT value FROM session_values WHERE session = ? AND key = ?", self.row.key, key)
        return load(rows[0][0]) if rows else None

    def values(self, prefix: str) -> dict[str, Any]:
        sql = (
            "SELECT key, value FROM session_values WHERE session = ? AND key >= ? AND key < ? ORDER BY rowid"
        )
        return {
            key[len(prefix) :]: load(value) for key, value in self.rows(sql, self.row.key, *key_range(prefix))
        }

    def events(self, after: int, limit: int) -> list[Event]:
        @functools.lru_cache(maxsize=4)
        def entry_at(seq: int) -> Entry:
            return self.entry(codec.entry_id(self.row.key, seq))

        found: list[Event] = []
        sql = "SELECT last_seq, time, body FROM events WHERE session = ? AND last_seq > ? ORDER BY 1 LIMIT ?"
        for last_seq, time, body in self.rows(sql, self.row.key, after, limit):
            events = codec.decode_events(self.session, last_seq, time, body, entry_at)
            found += events[max(0, len(events) - (last_seq - after)) :]
            if len(found) >= limit:
                break
        return found[:limit]


def walk_selecting(columns: str) -> str:
    """The query for these columns of the entries on a `WALK`."""
    of_entries = ", ".join(f"e.{column}" for column in columns.split(", "))
    return f"{WALK} SELECT {of_entries} FROM walk w CROSS JOIN entries e WHERE e.number = w.number"


def key_range(prefix: str) -> tuple[str, str]:
    return prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1)
