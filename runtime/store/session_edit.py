"""Changing one session inside one transaction, and deciding who owns it afterwards."""

import time
from collections.abc import Container
from typing import Any

from attrs import define

from lanework.lanes.entries import CompactionEntry, Entry
from lanework.lanes.errors import RuntimeClosed, SessionBusy
from lanework.lanes.events import Event
from lanework.lanes.journal import Commit, E, EventParts
from lanework.lanes.records import IN_QUEUE, Input, RunRecord
from lanework.lanes.state import LaneState, changed
from lanework.providers.encoding import dumps
from lanework.runtime.store import codec
from lanework.runtime.store.backend import HOLDING, Writer
from lanework.runtime.store.codec import parse_entry_id
from lanework.runtime.store.session_view import SessionView, key_range

_EVENTS_PER_ROW = 256


@define
class Known:
    """The lanes of an owned session as this runtime last wrote them."""

    key: int
    version: int
    epoch: int
    tenure: int
    event_seq: int
    lanes: dict[str, LaneState]
    # Session-wide values that are not set. Every tool call asks for one of them.
    unset: frozenset[str]


class SessionEdit(SessionView):
    db: Writer

    def __init__(self, db: Writer, session: str, known: Known | None, *, may_claim: bool) -> None:
        super().__init__(db, session)
        self.now = time.time()
        self.changed_lanes: dict[str, LaneState] = {}
        self._may_claim = may_claim
        self._in_step = known is not None and (known.key, known.version) == (self.row.key, self.row.version)
        self._was_owned = known is not None
        self._unheard = (
            (known.event_seq, self.row.event_seq - known.event_seq) if known and self.is_mine else (0, 0)
        )
        self._unset: frozenset[str] = frozenset()
        if known is not None and self._in_step:
            self._lanes, self._unset = dict(known.lanes), known.unset
        self._before: dict[str, LaneState | None] = {}
        self._entries: list[Entry] = []
        self._events: list[EventParts] = []
        self._dirty = False

    @property
    def is_mine(self) -> bool:
        return self.row.owner == self.db.me

    def claim(self) -> int:
        if not self.is_mine:
            if self.live_epoch is not None:
                name, _, host = str(self.row.owner).removesuffix(HOLDING).partition("@")
                process = name.split("-")[0] + (f" on {host}" if host else "")
                raise SessionBusy(
                    f"The session {self.session!r} is being driven by another runtime (process {process}). "
                    "You can read it, steer it or wait for it."
                )
            if not self._may_claim:
                raise RuntimeClosed("The runtime is closing, and takes up no more work.")
            self.db.become_owner()
            self.row.owner, self.row.epoch = self.db.me, self.row.epoch + 1
            self._owner_alive = self._dirty = True
        return self.row.epoch

    def next_entry_id(self) -> str:
        return codec.entry_id(self.row.key, self.row.entry_seq + 1)

    def add_entry(self, entry: E, *, parent_id: str | None, replies: int, time: float | None = None) -> E:
        body, seq = dumps(entry), self.row.entry_seq + 1
        keeps_from = None
        if isinstance(entry, CompactionEntry):
            keeps_from = (parse_entry_id(entry.first_kept_id) or (0, seq))[1]
        place = {"id": self.next_entry_id(), "parent_id": parent_id, "seq": seq, "time": time or self.now}
        entry = changed(entry, place)
        self._write(
            "INSERT INTO entries (session, seq, parent_session, parent_seq, keeps_from, replies, time, body)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            seq,
            *(parse_entry_id(parent_id) or (None, None)),
            keeps_from,
            replies,
            entry.time,
            body,
        )
        self.row.entry_seq = seq
        self._entries.append(entry)
        return entry

    def add_event(self, kind: type[Event], lane: str | None, run: str | None, fields: dict[str, Any]) -> None:
        self.row.event_seq += 1
        self._events.append((kind, lane, run, fields))

    def put_lane(self, name: str, state: LaneState) -> None:
        if name not in self._before:
            self._before[name] = self.lane(name)
        self._lanes[name] = self.changed_lanes[name] = state

    def put_input(self, item: Input) -> None:
        self._write(
            "INSERT INTO inputs (session, id, request_id, queue, status, kind, seq, body)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (session, id) DO UPDATE SET"
            " queue = excluded.queue, status = excluded.status, kind = excluded.kind, body = excluded.body",
            item.id,
            item.request_id,
            item.lane if item.status in IN_QUEUE else None,
            item.status,
            item.kind,
            item.seq,
            dumps(item),
        )

    def put_run(self, record: RunRecord) -> None:
        self._write(
            "INSERT INTO runs (session, id, started, status, body) VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (session, id) DO UPDATE SET status = excluded.status, body = excluded.body",
            record.id,
            record.started,
            record.status,
            dumps(record),
        )

    def value(self, key: str) -> Any:
        value = None if key in self._unset else super().value(key)
        if value is None and "/" not in key:
            self._unset |= {key}
        return value

    def put_value(self, key: str, value: Any) -> None:
        self._unset -= {key}
        if value is None:
            self._write("DELETE FROM session_values WHERE session = ? AND key = ?", key)
        else:
            self._write(
                "INSERT INTO session_values (session, key, value) VALUES (?, ?, ?)"
                " ON CONFLICT (session, key) DO UPDATE SET value = excluded.value",
                key,
                dumps(value),
            )

    def drop_values(self, prefix: str) -> None:
        self._write(
            "DELETE FROM session_values WHERE session = ? AND key >= ? AND key < ?", *key_range(prefix)
        )

    def put_metadata(self, metadata: dict[str, Any]) -> None:
        self._write("UPDATE sessions SET metadata = ?2 WHERE key = ?1", dumps(metadata))

    def _write(self, sql: str, *parameters: Any) -> None:
        self._dirty = True
        self.db.write(sql, self.row.key, *parameters)

    def finish(self, agents: Container[str], *, wake: bool) -> tuple[Commit | None, Known | None]:
        """Write what was held back, and settle ownership: a runtime owns just the sessions it has work in."""
        self._write_lanes()
        self._write_events()
        row, lanes = self.row, self.changed_lanes
        still_busy = self._in_step and any(s.has_work and s.agent in agents for s in lanes.values())
        if not still_busy and (self.is_mine or (wake and self._may_claim and self.live_epoch is None)):
            working = self._working_lanes()
            if any(state.agent in agents for state in working.values()):
                self.claim()
            elif self.is_mine:
                row.owner, self._dirty = None, True
            lanes = lanes | working
        outside = self._was_owned and not self._in_step
        if outside:
            lanes = self.lanes()
        if self._dirty:
            if self._owner_alive is False:
                # The edit may rest on the owner's death, so one that was merely cut off must not go on.
                row.owner = None
            row.version += 1
            self.db.announce(row.key)
            self._write(
                "UPDATE sessions SET version = ?2, owner = ?3, epoch = ?4, entry_seq = ?5, event_seq = ?6,"
                " updated = ?7 WHERE key = ?1",
                *(row.version, row.owner, row.epoch, row.entry_seq, row.event_seq, self.now),
            )
        known = None
        if self.is_mine:
            known = Known(
                row.key, row.version, row.epoch, self.db.tenure, row.event_seq, self._lanes, self._unset
            )
        if not (self._dirty or outside):
            return None, known
        commit = Commit(
            session=self.session,
            epoch=row.epoch if self.is_mine else None,
            lanes=lanes,
            entries=self._entries,
            event_parts=self._events,
            time=self.now,
            event_seq=row.event_seq,
            outside=outside,
            owned_elsewhere=not self.is_mine and self.live_epoch is not None,
            missed=self.events(*self._unheard) if self._unheard[1] else (),
        )
        return commit, known

    def _working_lanes(self) -> dict[str, LaneState]:
        names = self.rows("SELECT name FROM lanes WHERE session = ? AND has_work = 1", self.row.key)
        return {name: state for (name,) in names if (state := self.lane(name)) is not None}

    def _write_lanes(self) -> None:
        for name, state in self.changed_lanes.items():
            before, indexed = self._before[name], (state.has_work, state.wake_at)
            if before is state:
                continue
            if before is not None and (before.has_work, before.wake_at) == indexed:
                # Leaving the indexed columns alone spares a page of each index.
                self._write(
                    "UPDATE lanes SET state = ?3 WHERE session = ?1 AND name = ?2", name, dumps(state)
                )
            else:
                self._write(
                    "INSERT INTO lanes (session, name, has_work, wake_at, state) VALUES (?, ?, ?, ?, ?)"
                    " ON CONFLICT (session, name) DO UPDATE SET"
                    " has_work = excluded.has_work, wake_at = excluded.wake_at, state = excluded.state",
                    name,
                    int(indexed[0]),
                    indexed[1],
                    dumps(state),
                )

    def _write_events(self) -> None:
        for start in range(0, len(self._events), _EVENTS_PER_ROW):
            events = self._events[start : start + _EVENTS_PER_ROW]
            body = codec.encode_events(events, self._entries)
            sql = "INSERT INTO events (session, last_seq, time, body) VALUES (?, ?, ?, ?)"
            last_seq = self.row.event_seq - len(self._events) + start + len(events)
            self._write(sql, last_seq, self.now, body)
