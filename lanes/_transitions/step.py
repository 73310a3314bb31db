"""One lane inside one transaction."""

import os
from collections.abc import Callable
from typing import Any

from attrs import evolve

from lanework.lanes._records import events
from lanework.lanes._records.entries import MessageEntry, documents_with
from lanework.lanes._records.errors import NotFound
from lanework.lanes._records.journal import E, Edit, View
from lanework.lanes._records.records import RunRecord
from lanework.lanes._records.state import LaneState, OpenCall, Operation, Run, changed
from lanework.lanes._transitions import quotas
from lanework.providers import AssistantMessage, Usage


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(8).hex()}"


def lane_state(view: View, lane: str) -> LaneState:
    state = view.lane(lane)
    if state is None:
        raise NotFound(f"The session {view.session!r} has no lane {lane!r}.")
    return state


def position_at(view: View, tip: str | None) -> dict[str, Any]:
    """Return the fields of a lane that follow from where its tip is."""
    return {"tip": tip, "replies": view.replies_up_to(tip), "documents": view.documents_at(tip)}


def open_calls(view: View, lane: str, *, runnable_only: bool = False) -> list[OpenCall]:
    """Most lanes have none, and their counts spare the query."""
    state = lane_state(view, lane)
    if runnable_only and not (state.round.runnable or state.tasks.runnable):
        return []
    return view.calls(lane, runnable_only=runnable_only) if state.has_calls else []


class Step:
    def __init__(self, edit: Edit, lane: str) -> None:
        self.edit = edit
        self.lane = lane

    @property
    def state(self) -> LaneState:
        # A turn asks this fifty times, mostly of a lane that it has already changed.
        edit, lane = self.edit, self.lane
        return edit.changed_lanes.get(lane) or edit.lane(lane) or lane_state(edit, lane)

    @property
    def operation(self) -> Operation:
        operation = self.state.operation
        assert operation is not None
        return operation

    @property
    def run(self) -> Run:
        run = self.state.operation
        assert isinstance(run, Run)
        return run

    @property
    def is_driven(self) -> bool:
        """Whether a live runtime has taken this lane up, and so may be inside a tool or a request."""
        return self.state.driver is not None and self.state.driver == self.edit.live_epoch

    def on(self, lane: str) -> "Step":
        return Step(self.edit, lane)

    def record(self, run_id: str) -> RunRecord:
        record = self.edit.run(run_id)
        assert record is not None
        return record

    def update(self, **changes: Any) -> None:
        self.edit.put_lane(self.lane, changed(self.state, changes))

    def revise(self, **changes: Any) -> None:
        """Make a change that `lifecycle()` shows."""
        self.update(revision=self.state.revision + 1, **changes)

    def update_operation(self, **changes: Any) -> None:
        self.update(operation=changed(self.operation, changes))

    def touch(self) -> None:
        """Have the lane settled and its watchers told, although nothing of it is written."""
        self.edit.put_lane(self.lane, self.state)

    def let_go_of_quotas(self, *, was_sent: bool) -> None:
        """Give up the operation's turn, and its reservation, which is spent if its request may be out."""
        operation = self.state.operation
        if operation is not None and operation.reserved is not None:
            quotas.settle(self.edit, operation.reserved.id, None if was_sent else Usage())
            self.update_operation(reserved=None)
        if isinstance(operation, Run) and (operation.line or operation.turn_epoch):
            self.edit.quota_books.put_slots(self.lane, (), 0.0, taken=False)
            self.update_operation(line=None, turn_epoch=None)

    def note_progress(self) -> None:
        """The lane has got past the step that it was at, so that step killed no process."""
        state = self.state
        if state.crashes or state.tries_given_back:
            self.update(crashes=0, tries_given_back=0)

    def call(self, call_id: str) -> OpenCall | None:
        return self.edit.call(self.lane, call_id)

    def calls(self, *, runnable_only: bool = False) -> list[OpenCall]:
        return open_calls(self.edit, self.lane, runnable_only=runnable_only)

    def open_call(self, call: OpenCall) -> None:
        self._replace_call(call.id, None, call, {"next_position": call.position + 1})

    def update_call(self, call: OpenCall, **changes: Any) -> OpenCall:
        before = self._as_stored(call)
        after = changed(before, changes)
        self._replace_call(call.id, before, after, {})
        return after

    def close_call(self, call: OpenCall) -> None:
        state = self.state
        is_last = state.round.total + state.tasks.total == 1
        self._replace_call(call.id, self._as_stored(call), None, {"next_position": 0} if is_last else {})

    def _as_stored(self, call: OpenCall) -> OpenCall:
        """A caller's copy may be from before another change, which would throw the counts off."""
        stored = self.edit.call(self.lane, call.id)
        assert stored is not None
        return stored

    def _replace_call(
        self, call_id: str, before: OpenCall | None, after: OpenCall | None, changes: dict[str, Any]
    ) -> None:
        """Store the call, and with `changes` bring the lane's counts and its deadline in line with it."""
        self.edit.put_call(self.lane, call_id, before, after)
        state, has_wait = self.state, False
        for call, times in ((before, -1), (after, 1)):
            if call is not None:
                group = "round" if call.task_of is None else "tasks"
                changes[group] = changes.get(group, getattr(state, group)).counting(call, times)
                has_wait = has_wait or call.wait is not None
        if has_wait:
            old = None if before is None else before.deadline
            new = None if after is None else after.deadline
            if old is not None and old == state.wake_at and new != old:
                changes["wake_at"] = self.edit.earliest_deadline(self.lane)
            elif new is not None:
                changes["wake_at"] = min(new, state.wake_at or new)
        self.edit.put_lane(self.lane, changed(state, changes))

    def begin(self, operation: Operation, **record: Any) -> None:
        state = self.state
        if (
            state.driver is not None
            and not self.is_driven
            and all(call.status != "started" for call in self.calls(runnable_only=True))
        ):
            # Nothing is left of what the dead driver did, so the new operation has seen no crash.
            self.update(driver=None)
        self.revise(operation=operation, crashes=0, tries_given_back=0)
        edit = self.edit
        edit.add_run(
            RunRecord(
                id=operation.id,
                session=edit.session,
                lane=self.lane,
                kind=operation.type,
                started=edit.now,
                profile=state.settings.profile,
                events_after=edit.event_seq,
                **record,
            )
        )

    def emit(self, event: type[events.Event], /, run: str | None = None, **fields: Any) -> None:
        if run is None and (operation := self.state.operation) is not None:
            run = operation.id
        self.edit.add_event(event, self.lane, run, fields)

    def announce(
        self, event: type[events.RunStart | events.RunResume | events.RunAbort], **fields: Any
    ) -> None:
        state = self.state
        if state.parent is not None:
            fields |= {"parent_run": state.parent.run_id, "parent_call": state.parent.call_id}
        self.emit(event, agent=state.agent, metadata=self.record(self.run.id).metadata, **fields)

    def append(self, entry: E) -> E:
        state = self.state
        message = entry.message if isinstance(entry, MessageEntry) else None
        replies = state.replies + (isinstance(message, AssistantMessage) and not message.is_fragment)
        documents = state.documents
        if message is None:
            documents = documents_with(documents, entry, self.edit.next_entry_id())
        entry = self.edit.add_entry(entry, parent_id=state.tip, replies=replies, documents=documents)
        self.update(tip=entry.id, replies=replies, documents=documents)
        self.emit(events.EntryAdded, entry=entry)
        return entry

    def spend(self, usage: Usage, *, run: str | None = None, model: str | None = None, **line: Any) -> None:
        """Add a line to the ledger, and count it towards this lane and those that it works for."""
        self.emit(events.UsageRecorded, run, usage=usage, model=model, **line)
        # A model's request is settled against its reservation, and imported history was paid for long ago.
        if model is None and self.edit.quotas and line.get("purpose") != "import":
            quotas.charge(
                self.edit, run or (self.state.operation.id if self.state.operation else None), usage
            )
        step = self
        while True:
            state = step.state
            operation = state.operation
            if operation is not None and run in (None, operation.id):
                operation = changed(operation, {"usage": operation.usage + usage})
            elif run is not None:
                record = step.record(run)
                step.edit.update_run(evolve(record, usage=record.usage + usage))
            step.update(operation=operation, usage=state.usage + usage, requests=state.requests + bool(model))
            if state.parent is None:
                return
            step, run = step.on(state.parent.lane), state.parent.run_id


Transition = Callable[[Step], object]
