"""Changing one session inside one transaction, and deciding who owns it afterwards."""

import functools
import time
from collections.abc import Collection, Container, Hashable, Mapping
from typing import Any

from attrs import Factory, define, evolve

from lanework.lanes._records import keys
from lanework.lanes._records.entries import CompactionEntry, Entry, MessageEntry
from lanework.lanes._records.errors import RuntimeClosed, SessionBusy
from lanework.lanes._records.journal import ChangedCalls, Commit, E, EventParts, Mark, T
from lanework.lanes._records.limits import Limits
from lanework.lanes._records.quotas import Quota
from lanework.lanes._records.records import IN_QUEUE, Input, RunRecord
from lanework.lanes._records.schedules import Schedule
from lanework.lanes._records.state import LaneState, OpenCall, changed
from lanework.lanes.events import Event
from lanework.providers import Message, ToolResultMessage
from lanework.providers.encoding import dumps
from lanework.runtime._store import blobs, codec, later_fields, metadata_index, shared_values
from lanework.runtime._store.backend import Damaged, Writer, process_of
from lanework.runtime._store.codec import key_range, parse_entry_id
from lanework.runtime._store.session_view import SessionView

_EVENTS_PER_ROW = 256


@define
class Remembered:
    """Rows of an owned session as this runtime last wrote them, so that a turn need not read them back."""

    lanes: dict[str, LaneState] = Factory(dict)
    calls: dict[tuple[str, str], OpenCall] = Factory(dict)
    # Every tool call asks for the policy, and most sessions have none.
    has_no_policy: bool = False

    def clear(self) -> None:
        self.lanes, self.calls, self.has_no_policy = {}, {}, False


@define
class Owned:
    """Where a session stood after this runtime's last edit as its owner."""

    mark: Mark
    epoch: int
    tenure: int
    remembered: Remembered


class SessionEdit(SessionView):
    """A transition changes a lane or a call many times, so those are written once, at the end.

    They are written sooner only if a query has to see them.
    """

    db: Writer

    def __init__(
        self,
        db: Writer,
        session: str,
        owned: Owned | None,
        limits: Limits,
        *,
        may_claim: bool,
        quotas: tuple[Quota, ...] = (),
    ) -> None:
        super().__init__(db, session)
        self.now = time.time()
        self.limits = limits
        self.quotas = quotas
        self.changed_lanes: dict[str, LaneState] = {}
        self.changed_calls: ChangedCalls = {}
        self._may_claim = may_claim
        self._owned = owned
        self._began_at, self._first_owner = self.mark, self.row.owner
        self._in_step = owned is not None and owned.mark == self._began_at
        self._remembered = owned.remembered if owned and self._in_step else Remembered()
        self._has_no_policy = self._remembered.has_no_policy
        # For each lane and call that is still to be written, what its row holds.
        self._unwritten_lanes: dict[str, LaneState | None] = {}
        self._unwritten_calls: dict[tuple[str, str], OpenCall | None] = {}
        # For each row that was read: its JSON if that has fields of a later version, and an input's blobs.
        self._later_fields: dict[Hashable, dict[str, Any]] = {}
        self._blobs_of_inputs: dict[str, list[str]] = {}
        self._runs: dict[str, RunRecord] = {}
        self._entries: list[Entry] = []
        self._events: list[EventParts] = []
        self._dirty = False
        self._is_disowned = False

    @property
    def is_mine(self) -> bool:
        return self.row.owner == self.db.me

    def claim(self) -> int:
        if not self.is_mine:
            if self.row.owner is not None and self.live_epoch is not None:
                raise SessionBusy(
                    f"The session {self.session!r} is being driven by another runtime "
                    f"(process {process_of(self.row.owner)}). You can read it, steer it or wait for it."
                )
            if not self._may_claim:
                raise RuntimeClosed("The runtime is closing, and takes up no more work.")
            self.db.become_owner()
            self.row.owner, self.row.epoch = self.db.me, self.row.epoch + 1
            self._owner_alive = self._dirty = True
        return self.row.epoch

    def disown(self) -> None:
        self.row.owner = None
        self._is_disowned = self._dirty = True

    # Reading

    def _read_lane(self, name: str) -> LaneState | None:
        if (state := self._remembered.lanes.get(name)) is None:
            return super()._read_lane(name)
        self._lanes[name] = state
        return state

    def _read_call(self, lane: str, call_id: str) -> OpenCall | None:
        return self._remembered.calls.get((lane, call_id)) or super()._read_call(lane, call_id)

    def _select_lanes(self, rest: str, *parameters: Any) -> dict[str, LaneState]:
        self._write_lanes()
        return super()._select_lanes(rest, *parameters)

    def _select_calls(self, condition: str, *parameters: Any) -> list[OpenCall]:
        self._write_calls()
        return super()._select_calls(condition, *parameters)

    def run(self, run_id: str) -> RunRecord | None:
        return self._runs.get(run_id) or super().run(run_id)

    def first_call_behind(self, lane: str) -> OpenCall | None:
        found = self._select_calls("lane = ? AND behind IS NOT NULL ORDER BY behind LIMIT 1", lane)
        return found[0] if found else None

    def earliest_deadline(self, lane: str) -> float | None:
        found = self._select_calls("lane = ? AND deadline IS NOT NULL ORDER BY deadline LIMIT 1", lane)
        return found[0].deadline if found else None

    def events(
        self, after: int, limit: int | None = None, *, kinds: Collection[type[Event]] | None = None
    ) -> list[Event]:
        self._write_events()
        return super().events(after, limit, kinds=kinds)

    def value(self, key: keys.Key[T]) -> T | None:
        is_policy = key.name == keys.APPROVAL_POLICY.name
        if is_policy and self._has_no_policy:
            return None
        value = super().value(key)
        if is_policy:
            self._has_no_policy = value is None
        return value

    def _decode(self, text: str, kind: type[T], row: Hashable) -> T:
        stored = codec.load(text)
        record: T = codec.structure(stored, kind)
        if later_fields.are_in(stored, record):
            self._later_fields[row] = stored
        if isinstance(record, Input) and record.message is not None:
            # The message will move to an entry, where nothing would carry such fields over.
            if row in self._later_fields and later_fields.are_in(stored["message"], record.message):
                raise Damaged(f"the message of the input {record.id} has a field that this version lacks")
            self._blobs_of_inputs[record.id] = list(blobs.digests_in(record.message))
        return record

    # Writing

    def _encode(self, record: Any, row: Hashable) -> str:
        text = dumps(record)
        if self._later_fields and (stored := self._later_fields.get(row)) is not None:
            written = codec.load(text)
            later_fields.carry_over(stored, record, written)
            return dumps(written)
        return text

    def _without_blobs(self, message: Message, holder: str) -> Message:
        return blobs.with_blob_data(
            message, functools.partial(blobs.put_aside, self.db, self.row.key, holder)
        )

    def next_entry_id(self) -> str:
        return codec.entry_id(self.row.key, self.row.entry_seq + 1)

    def add_entry(
        self,
        entry: E,
        *,
        parent_id: str | None,
        replies: int,
        documents: Mapping[str, str],
        time: float | None = None,
    ) -> E:
        seq = self.row.entry_seq + 1
        stored: Entry = entry
        if isinstance(entry, MessageEntry):
            message = self._without_blobs(entry.message, blobs.entry_holder(seq))
            if message is not entry.message:
                stored = evolve(entry, message=message)
        body = dumps(stored)
        keeps_from = None
        if isinstance(entry, CompactionEntry):
            keeps_from = (parse_entry_id(entry.first_kept_id) or (0, seq))[1]
        place = {"id": self.next_entry_id(), "parent_id": parent_id, "seq": seq, "time": time or self.now}
        entry = changed(entry, place)
        self._write(
            "INSERT INTO entries (session, seq, parent_session, parent_seq, keeps_from, replies, time, body,"
            " documents) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            seq,
            *(parse_entry_id(parent_id) or (None, None)),
            keeps_from,
            replies,
            entry.time,
            body,
            dumps(documents) if documents else None,
        )
        self.row.entry_seq = seq
        self._entries.append(entry)
        return entry

    def add_event(self, kind: type[Event], lane: str | None, run: str | None, fields: dict[str, Any]) -> None:
        self.row.event_seq += 1
        self._events.append((kind, lane, run, fields))

    def put_lane(self, name: str, state: LaneState) -> None:
        if name not in self._unwritten_lanes:
            self._unwritten_lanes[name] = self.lane(name)
        self._lanes[name] = self.changed_lanes[name] = state

    def put_call(self, lane: str, call_id: str, before: OpenCall | None, after: OpenCall | None) -> None:
        self._unwritten_calls.setdefault((lane, call_id), before)
        self._calls[lane, call_id] = self.changed_calls.setdefault(lane, {})[call_id] = after

    def put_input(self, item: Input) -> None:
        if item.message is not None:
            item = evolve(item, message=self._without_blobs(item.message, blobs.input_holder(item.id)))
            assert item.message is not None
            self._blobs_of_inputs[item.id] = list(blobs.digests_in(item.message))
        elif held := self._blobs_of_inputs.pop(item.id, None):
            blobs.release(self.db, self.row.key, blobs.input_holder(item.id), held)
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
            self._encode(item, ("input", item.id)),
        )

    def add_run(self, record: RunRecord) -> None:
        self._runs[record.id] = record
        self._write(
            "INSERT INTO runs (session, id, started, status, body) VALUES (?, ?, ?, ?, ?)",
            *(record.id, record.started, record.status, dumps(record)),
        )
        if record.metadata and record.kind == "run":
            metadata_index.add(self.db, "run", self.row.key, record.id, record.started, record.metadata)

    def update_run(self, record: RunRecord) -> None:
        self._runs[record.id] = record
        self._write(
            "UPDATE runs SET status = ?3, body = ?4 WHERE session = ?1 AND id = ?2",
            *(record.id, record.status, self._encode(record, ("run", record.id))),
        )

    def put_value(self, key: keys.Key[T], value: T | None) -> None:
        if key.name == keys.APPROVAL_POLICY.name:
            self._has_no_policy = False
        if value is None:
            self._write("DELETE FROM session_values WHERE session = ? AND key = ?", key.name)
            return
        stored: object = value
        if isinstance(value, ToolResultMessage):
            stored = self._without_blobs(value, blobs.value_holder(key.name))
        self._write(
            "INSERT INTO session_values (session, key, value) VALUES (?, ?, ?)"
            " ON CONFLICT (session, key) DO UPDATE SET value = excluded.value",
            *(key.name, self._encode(stored, ("value", key.name))),
        )

    def put_schedule(self, lane: str, name: str, schedule: Schedule | None) -> None:
        self._write("DELETE FROM schedules WHERE session = ? AND lane = ? AND name = ?", lane, name)
        if schedule is not None:
            self._write(
                "INSERT INTO schedules (session, lane, name, due, body) VALUES (?, ?, ?, ?, ?)",
                *(lane, name, schedule.due, self._encode(schedule, ("schedule", lane, name))),
            )

    def put_shared(self, key: keys.Key[T], value: T | None) -> None:
        shared_values.put(self.db, key, value)

    def drop_values(self, keys: keys.Keys[Any]) -> None:
        self._write(
            "DELETE FROM session_values WHERE session = ? AND key >= ? AND key < ?", *key_range(keys.prefix)
        )

    def put_metadata(self, metadata: dict[str, Any]) -> None:
        [(created,)] = self.rows("SELECT created FROM sessions WHERE key = ?", self.row.key)
        metadata_index.remove(self.db, "session", self.row.key, self.session, created, self.metadata)
        metadata_index.add(self.db, "session", self.row.key, self.session, created, metadata)
        self._write("UPDATE sessions SET metadata = ?2 WHERE key = ?1", dumps(metadata))

    def _write(self, sql: str, *parameters: Any) -> None:
        self._dirty = True
        self.db.write(sql, self.row.key, *parameters)

    # Finishing

    def finish(self, agents: Collection[str], *, wake: bool) -> tuple[Commit | None, Owned | None]:
        """Write what was held back, and settle who owns the session.

        Return the news for the engine, if there is any, and where the session stands if it is owned here.
        """
        owned, row = self._owned, self.row
        was_mine = owned is not None and self._first_owner == self.db.me and not self._is_disowned
        since: int | None = self._began_at.version
        missed: list[Event] = []
        if owned is not None and not self._in_step:
            since = owned.mark.version if was_mine else None
            if was_mine:
                self._take_notes()
                missed = super().events(owned.mark.event_seq)
                missed = [event for event in missed if (event.seq or 0) <= self._began_at.event_seq]
        self._write_lanes()
        self._write_calls()
        self._write_events()
        lanes = self.changed_lanes
        if self._is_disowned:
            since = None
        elif self.is_mine or (wake and self._may_claim and agents and self.live_epoch is None):
            lanes = lanes | self._settle_ownership(agents, is_known=was_mine)
        if self._dirty:
            self._write_session()
        mark, is_mine = self.mark, self.is_mine
        now_owned = Owned(mark, row.epoch, self.db.tenure, self._remember()) if is_mine else None
        if not self._dirty and since == row.version:
            return None, now_owned
        commit = Commit(
            session=self.session,
            mark=mark,
            since=since,
            epoch=row.epoch if is_mine else None,
            lanes=lanes,
            calls=self.changed_calls,
            entries=self._entries,
            event_parts=self._events,
            time=self.now,
            owned_elsewhere=not is_mine and self.live_epoch is not None,
            missed=missed,
        )
        return commit, now_owned

    def _take_notes(self) -> None:
        """Count what other runtimes changed as changed by this edit, so that the engine hears of it."""
        for note in self.values(keys.NOTES_FOR_OWNER).values():
            for lane, call_ids in note.items():
                if (state := self.lane(lane)) is not None:
                    self.put_lane(lane, state)
                for call_id in call_ids:
                    call = self.call(lane, call_id)
                    self.put_call(lane, call_id, call, call)
        self._drop_notes()

    def _drop_notes(self) -> None:
        # This is no change that anyone needs to hear of.
        was_dirty = self._dirty
        self.drop_values(keys.NOTES_FOR_OWNER)
        self._dirty = was_dirty

    def _settle_ownership(self, agents: Container[str], *, is_known: bool) -> dict[str, LaneState]:
        """Own the session just while it has work for these agents. Return the working lanes that were read.

        A new owner must hear of them all. For one that `is_known` to the engine, any one is reason to stay.
        """

        def has_work_here(lanes: dict[str, LaneState]) -> bool:
            return any(state.has_work and state.agent in agents for state in lanes.values())

        if is_known and has_work_here(self.changed_lanes):
            return {}
        working = self.working_lanes(limit=1 if is_known else None)
        if is_known and working and not has_work_here(working):
            working = self.working_lanes()
        if has_work_here(working):
            self.claim()
        elif self.is_mine:
            self.row.owner, self._dirty = None, True
        return working

    def _write_session(self) -> None:
        row = self.row
        if self._owner_alive is False:
            # The edit may rest on the owner's death, so one that was merely cut off must not go on.
            row.owner = None
        row.version += 1
        if row.owner not in (None, self.db.me) and self.changed_lanes:
            note = {lane: list(self.changed_calls.get(lane, ())) for lane in self.changed_lanes}
            self.put_value(keys.NOTES_FOR_OWNER.of(str(row.version)), note)
        elif self._is_disowned or self._first_owner not in (None, self.db.me, row.owner):
            self._drop_notes()
        self.db.announce(row.key)
        self._write(
            "UPDATE sessions SET version = ?2, owner = ?3, epoch = ?4, last_entry_seq = ?5, event_seq = ?6,"
            " updated = ?7 WHERE key = ?1",
            *(row.version, row.owner, row.epoch, row.entry_seq, row.event_seq, self.now),
        )

    def _remember(self) -> Remembered:
        """Idle lanes and ended calls are left out, so that this does not grow with the session's history."""
        remembered = self._remembered
        if self._later_fields:
            # Each edit has to read such a row itself, to have the fields at hand when it writes.
            remembered.clear()
            return remembered
        for name, state in self._lanes.items():
            if state.operation is not None or state.has_calls:
                remembered.lanes[name] = state
            else:
                remembered.lanes.pop(name, None)
        for key, call in self._calls.items():
            if call is not None:
                remembered.calls[key] = call
            else:
                remembered.calls.pop(key, None)
        remembered.has_no_policy = self._has_no_policy
        return remembered

    def _write_lanes(self) -> None:
        for name, before in self._unwritten_lanes.items():
            state = self._lanes[name]
            if before is state:
                continue
            text, has_work = self._encode(state, ("lane", name)), state.has_work
            if before is not None and (before.has_work, before.wake_at) == (has_work, state.wake_at):
                # Leaving the indexed columns alone spares a page of each index.
                self._write("UPDATE lanes SET state = ?3 WHERE session = ?1 AND name = ?2", name, text)
            else:
                self._write(
                    "INSERT INTO lanes (session, name, has_work, wake_at, state) VALUES (?, ?, ?, ?, ?)"
                    " ON CONFLICT (session, name) DO UPDATE SET"
                    " has_work = excluded.has_work, wake_at = excluded.wake_at, state = excluded.state",
                    *(name, int(has_work), state.wake_at, text),
                )
        self._unwritten_lanes.clear()

    def _write_calls(self) -> None:
        for (lane, call_id), before in self._unwritten_calls.items():
            call = self._calls[lane, call_id]
            if before is call:
                continue
            if before is not None:
                sql = "DELETE FROM calls WHERE session = ? AND lane = ? AND runnable = ? AND id = ?"
                self._write(sql, lane, int(before.is_runnable), call_id)
            if call is not None:
                self._write(
                    f"INSERT INTO calls (session, lane, {codec.CALL_COLUMNS}, body)"
                    " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    *(lane, *codec.call_columns(call), self._encode(call, ("call", call_id))),
                )
        self._unwritten_calls.clear()

    def _write_events(self) -> None:
        numbers = {}
        for entry in self._entries:
            numbers[id(entry)] = numbers[id(getattr(entry, "message", entry))] = entry.seq
        written = self._stored_event_seq - self._began_at.event_seq
        self._stored_event_seq = self.row.event_seq
        for start in range(written, len(self._events), _EVENTS_PER_ROW):
            events = self._events[start : start + _EVENTS_PER_ROW]
            body = codec.encode_events(events, numbers)
            sql = "INSERT INTO events (session, last_seq, time, body) VALUES (?, ?, ?, ?)"
            last_seq = self.row.event_seq - len(self._events) + start + len(events)
            self._write(sql, last_seq, self.now, body)
