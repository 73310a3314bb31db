"""Reading one session inside one transaction."""

import functools
import itertools
from collections.abc import Collection, Hashable, Iterable
from typing import Any, get_args

from attrs import define, evolve

from lanework.lanes._records.entries import Entry, MessageEntry
from lanework.lanes._records.errors import SessionNotFound
from lanework.lanes._records.journal import Mark, T
from lanework.lanes._records.keys import TASK_RESULTS, Key, Keys
from lanework.lanes._records.records import IN_QUEUE, Input, InputKind, InputStatus, RunRecord
from lanework.lanes._records.schedules import Schedule
from lanework.lanes._records.state import LaneState, OpenCall
from lanework.lanes.events import Event
from lanework.providers import Message, ToolResultMessage
from lanework.runtime._store import codec, shared_values
from lanework.runtime._store.backend import Connection, Damaged
from lanework.runtime._store.blobs import bring_back, with_blob_data
from lanework.runtime._store.codec import ENTRY_COLUMNS, decode, key_range, parse_entry_id
from lanework.runtime._store.memory_pages import ScopePages
from lanework.runtime._store.quota_books import Books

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
_EVENT_ROWS_AT_ONCE = 1000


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
        # An edit counts its own events in `row` before it writes them.
        self._stored_event_seq = self.row.event_seq
        self._lanes: dict[str, LaneState] = {}
        # By lane and id. None stands for a call that is not open.
        self._calls: dict[tuple[str, str], OpenCall | None] = {}
        self._image_data: dict[str, str] = {}
        self._owner_alive: bool | None = None

    @property
    def metadata(self) -> dict[str, Any]:
        [(text,)] = self.rows("SELECT metadata FROM sessions WHERE key = ?", self.row.key)
        return decode(text, dict[str, Any])

    @property
    def mark(self) -> Mark:
        return Mark(self.row.key, self.row.version, self.row.event_seq)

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
        return self._lanes.get(name) or self._read_lane(name)

    def _read_lane(self, name: str) -> LaneState | None:
        rows = self.rows("SELECT name, state FROM lanes WHERE session = ? AND name = ?", self.row.key, name)
        return self._lanes_from(rows).get(name)

    def lanes(self) -> dict[str, LaneState]:
        return self._select_lanes("ORDER BY name")

    def working_lanes(self, limit: int | None = None) -> dict[str, LaneState]:
        # Given a query for the states themselves, SQLite would go through all of the session's lanes.
        names = "SELECT name FROM lanes WHERE session = ?1 AND has_work = 1 LIMIT ?2"
        return self._select_lanes(f"AND name IN ({names})", limit or NO_LIMIT)

    def lanes_due(self, until: float, limit: int | None = None) -> dict[str, LaneState]:
        return self._select_lanes("AND wake_at <= ?2 ORDER BY wake_at LIMIT ?3", until, limit or NO_LIMIT)

    def _select_lanes(self, rest: str, *parameters: Any) -> dict[str, LaneState]:
        sql = f"SELECT name, state FROM lanes WHERE session = ?1 {rest}"
        return self._lanes_from(self.rows(sql, self.row.key, *parameters))

    def _lanes_from(self, rows: Iterable[Any]) -> dict[str, LaneState]:
        lanes = {}
        for name, text in rows:
            if name not in self._lanes:
                self._lanes[name] = self._decode(text, LaneState, ("lane", name))
            lanes[name] = self._lanes[name]
        return lanes

    def call(self, lane: str, call_id: str) -> OpenCall | None:
        if (lane, call_id) not in self._calls:
            self._calls[lane, call_id] = self._read_call(lane, call_id)
        return self._calls[lane, call_id]

    def _read_call(self, lane: str, call_id: str) -> OpenCall | None:
        sql = "SELECT body FROM calls WHERE session = ? AND lane = ? AND runnable IN (0, 1) AND id = ?"
        for (text,) in self.rows(sql, self.row.key, lane, call_id):
            return self._decode(text, OpenCall, ("call", call_id))
        return None

    def calls(self, lane: str, *, runnable_only: bool = False) -> list[OpenCall]:
        return self._select_calls("lane = ? AND runnable >= ?", lane, int(runnable_only))

    def calls_due(self, lane: str, until: float) -> list[OpenCall]:
        return self._select_calls("lane = ? AND deadline <= ? ORDER BY deadline", lane, until)

    def calls_waiting_for(self, kind: str, name: str) -> list[OpenCall]:
        # Given the condition itself, SQLite would go through all of the session's calls.
        found = "SELECT lane, runnable, id FROM calls WHERE session = ?1 AND awaited = ?2"
        return self._select_calls(f"(lane, runnable, id) IN ({found})", f"{kind}:{name}")

    def _select_calls(self, condition: str, *parameters: Any) -> list[OpenCall]:
        calls = []
        sql = f"SELECT lane, id, body FROM calls WHERE session = ? AND {condition}"
        for lane, call_id, text in self.rows(sql, self.row.key, *parameters):
            call = self._calls.get((lane, call_id)) or self._decode(text, OpenCall, ("call", call_id))
            self._calls[lane, call_id] = call
            calls.append(call)
        return sorted(calls, key=lambda call: call.position)

    def entry(self, entry_id: str, *, blobs: bool = True) -> Entry:
        key = parse_entry_id(entry_id) or (0, 0)
        for row in self.rows(f"SELECT {ENTRY_COLUMNS} FROM entries WHERE session = ? AND seq = ?", *key):
            return self._entry_from(row, blobs=blobs)
        raise Damaged(f"the entry {entry_id} is missing")

    def _entry_from(self, row: Any, *, blobs: bool) -> Entry:
        entry = codec.decode_entry(row)
        if blobs and isinstance(entry, MessageEntry):
            message = self._with_blobs(entry.message)
            if message is not entry.message:
                return evolve(entry, message=message)
        return entry

    def _with_blobs(self, message: Message) -> Message:
        return with_blob_data(message, self._bring_back)

    def _bring_back(self, reference: str) -> str:
        if reference not in self._image_data:
            self._image_data[reference] = bring_back(self.db, reference)
        return self._image_data[reference]

    def _decode(self, text: str, kind: type[T], row: Hashable) -> T:
        """`row` says where the text is from, for an edit that may write there again."""
        return decode(text, kind)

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

    def documents_at(self, entry_id: str | None) -> dict[str, str]:
        key = parse_entry_id(entry_id) or (0, 0)
        rows = self.rows("SELECT documents FROM entries WHERE session = ? AND seq = ?", *key)
        return decode(rows[0][0], dict[str, str]) if rows and rows[0][0] else {}

    def path(
        self, tip: str | None, *, limit: int | None = None, after_seq: int = 0, blobs: bool = True
    ) -> list[Entry]:
        return self._walk(tip, after_seq + 1, limit or NO_LIMIT, context=False, blobs=blobs)

    def context_path(self, tip: str | None) -> list[Entry]:
        return self._walk(tip, 0, NO_LIMIT, context=True, blobs=True)

    def _walk(self, tip: str | None, floor: int, limit: int, *, context: bool, blobs: bool) -> list[Entry]:
        if (key := parse_entry_id(tip)) is None:
            return []
        sql = walk_selecting(ENTRY_COLUMNS)
        path = [self._entry_from(row, blobs=blobs) for row in self.rows(sql, *key, floor, limit, context)]
        if not path and key[1] >= floor:
            raise Damaged(f"the entry {tip} is missing")
        path.sort(key=lambda entry: entry.seq)
        return path

    def tree(self, after_seq: int, limit: int | None) -> list[Entry]:
        """All the session's entries by number, those that it shares with its source first."""
        shared = self.path(self.base(), after_seq=after_seq)[:limit]
        sql = f"SELECT {ENTRY_COLUMNS} FROM entries WHERE session = ? AND seq > ? ORDER BY seq LIMIT ?"
        own = self.rows(sql, self.row.key, after_seq, (limit or NO_LIMIT) - len(shared))
        return shared + [self._entry_from(row, blobs=True) for row in own]

    def input(self, input_id: str, *, blobs: bool = True) -> Input | None:
        rows = self.rows("SELECT body FROM inputs WHERE session = ? AND id = ?", self.row.key, input_id)
        if not rows:
            return None
        item = self._decode(rows[0][0], Input, ("input", input_id))
        if blobs and item.message is not None:
            return evolve(item, message=self._with_blobs(item.message))
        return item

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
        blobs: bool = True,
    ) -> list[Input]:
        # One index range for each combination, so that a long queue of one kind costs the others nothing.
        sql = (
            "SELECT seq, id FROM inputs WHERE session = ? AND queue = ? AND status = ? AND kind = ?"
            " ORDER BY seq LIMIT ?"
        )
        found = []
        for status, kind in itertools.product(statuses, kinds or get_args(InputKind)):
            found += self.rows(sql, self.row.key, lane, status, kind, limit or NO_LIMIT)
        return [item for _, input_id in sorted(found)[:limit] if (item := self.input(input_id, blobs=blobs))]

    def count_paused(self, lane: str) -> int:
        sql = "SELECT count(*) FROM inputs WHERE session = ? AND queue = ? AND status = 'paused'"
        return int(self.rows(sql, self.row.key, lane)[0][0])

    def run(self, run_id: str) -> RunRecord | None:
        rows = self.rows("SELECT body FROM runs WHERE session = ? AND id = ?", self.row.key, run_id)
        return self._decode(rows[0][0], RunRecord, ("run", run_id)) if rows else None

    def value(self, key: Key[T]) -> T | None:
        sql = "SELECT value FROM session_values WHERE session = ? AND key = ?"
        for (text,) in self.rows(sql, self.row.key, key.name):
            value: T = self._value_from(key.name, text, key.type)
            return value
        return None

    def values(self, keys: Keys[T]) -> dict[str, T]:
        sql = (
            "SELECT key, value FROM session_values WHERE session = ? AND key >= ? AND key < ? ORDER BY rowid"
        )
        return {
            name.removeprefix(keys.prefix): self._value_from(name, text, keys.type)
            for name, text in self.rows(sql, self.row.key, *key_range(keys.prefix))
        }

    def schedules(
        self, *, lane: str | None = None, name: str | None = None, until: float | None = None
    ) -> list[Schedule]:
        # The sum keeps the database from choosing the index of all sessions' schedules.
        filters = {"lane = ?": lane, "name = ?": name, "due + 0 <= ?": until}
        given = {condition: value for condition, value in filters.items() if value is not None}
        where = " AND ".join(["session = ?", *given])
        rows = self.rows(
            f"SELECT lane, name, body FROM schedules WHERE {where}", self.row.key, *given.values()
        )
        found = [self._decode(text, Schedule, ("schedule", lane, name)) for lane, name, text in rows]
        return sorted(found, key=lambda each: (each.due, each.name))

    @property
    def quota_books(self) -> Books:
        return Books(self.db, self.row.key)

    def memory(self, scope: str) -> ScopePages:
        return ScopePages(self.db, scope)

    def shared(self, key: Key[T]) -> T | None:
        return shared_values.get(self.db, key)

    def _value_from(self, name: str, text: str, kind: Any) -> Any:
        value = self._decode(text, kind, ("value", name))
        return self._with_blobs(value) if isinstance(value, ToolResultMessage) else value

    def events(
        self, after: int, limit: int | None = None, *, kinds: Collection[type[Event]] | None = None
    ) -> list[Event]:
        @functools.lru_cache(maxsize=4)
        def entry_at(place: int | str) -> Entry:
            if isinstance(place, int):
                return self.entry(codec.entry_id(self.row.key, place))
            if (result := self.value(TASK_RESULTS.of(place))) is None:
                raise Damaged(f"the result of the call {place} is missing")
            return MessageEntry(message=result)

        found: list[Event] = []
        wanted = NO_LIMIT if limit is None else limit
        sql = "SELECT last_seq, time, body FROM events WHERE session = ? AND last_seq > ? ORDER BY 1 LIMIT ?"
        # A row may hold none of the events that are wanted, so one page of rows may not be enough.
        while after < self._stored_event_seq and len(found) < wanted:
            rows = self.rows(sql, self.row.key, after, min(wanted - len(found), _EVENT_ROWS_AT_ONCE))
            if not rows:
                raise Damaged(f"the events after number {after} are missing")
            for last_seq, time, body in rows:
                events = codec.decode_events(self.session, last_seq, time, body, entry_at, kinds)
                found += filter(None, events[max(0, len(events) - (last_seq - after)) :])
                after = last_seq
                if len(found) >= wanted:
                    break
        return found[:limit]


def walk_selecting(columns: str) -> str:
    """The query for these columns of the entries on a `WALK`."""
    of_entries = ", ".join(f"e.{column}" for column in columns.split(", "))
    return f"{WALK} SELECT {of_entries} FROM walk w CROSS JOIN entries e WHERE e.number = w.number"
