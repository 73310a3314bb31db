"""Finding the calls that an undo has to take back.

The plan is read from the events, since only they have every call in the order that it ended: the model's,
with the arguments that it really ran with, and those of sub-agents, of tools and of the host.
"""

from typing import Any

from attrs import Factory, define, evolve

from lanework.lanes._records import events, keys
from lanework.lanes._records.entries import MessageEntry
from lanework.lanes._records.errors import NotFound
from lanework.lanes._records.journal import View
from lanework.lanes._records.records import Certainty
from lanework.lanes._records.state import OpenCall, Undoes
from lanework.lanes._transitions.step import lane_state
from lanework.providers import ToolResultMessage, UsageError
from lanework.providers.encoding import checked_json

_KINDS = (
    events.RunStart,
    events.HandedOff,
    events.ApprovalRequested,
    events.ApprovalResolved,
    events.ToolStart,
    events.ToolEnd,
    events.TaskStart,
    events.TaskEnd,
)
_EVENTS_AT_ONCE = 500


def for_run(view: View, lane: str, run_id: str) -> list[OpenCall]:
    """Return the steps, which have no ids yet, newest call first."""
    record = view.run(run_id)
    if record is None or record.lane != lane:
        raise NotFound(f"The lane {lane!r} has no run {run_id!r}.")
    if record.kind not in ("run", "call", "voice"):
        raise UsageError(f"{run_id} is no run, so it cannot be undone.")
    return _Scan(view, runs={run_id}).steps(record.events_after)


def back_to(view: View, lane: str, entry_id: str) -> list[OpenCall]:
    """Return the steps for the results past an entry of the branch, and for the host's calls since."""
    if not view.has_entry(entry_id):
        raise NotFound(f"The session {view.session!r} has no entry {entry_id!r}.")
    entry, tip = view.entry(entry_id, blobs=False), lane_state(view, lane).tip
    later = view.path(tip, after_seq=entry.seq, blobs=False)
    if entry_id != (later[0].parent_id if later else tip):
        raise UsageError(f"The entry {entry_id} is not on the branch of the lane {lane!r}.")
    messages = [each.message for each in later if isinstance(each, MessageEntry)]
    results = {each.call_id: each for each in messages if isinstance(each, ToolResultMessage)}
    scan = _Scan(view, calls=set(results), host_calls_since=(lane, entry.time))
    steps = scan.steps(0)
    if inherited := [
        each for each in results.values() if each.call_id not in scan.ended and not each.is_error
    ]:
        raise UsageError(
            f"The call {inherited[-1].call_id} ({inherited[-1].name}) was not made in this session, but came "
            "with a fork or an import. Undo back to a later entry."
        )
    return steps


def result_of(view: View, step: OpenCall) -> ToolResultMessage:
    """Return what the tool gave for the call that the step takes back."""
    undoes = step.undoes
    assert undoes is not None
    if (result := view.value(keys.TASK_RESULTS.of(undoes.call_id))) is None:
        [event] = view.events(undoes.seq - 1, 1)
        assert isinstance(event, events.ToolEnd)
        result = event.result
    if step.shown_args is not None:
        # The last block tells the model that a person changed the arguments.
        return evolve(result, content=result.content[:-1])
    return result


@define
class _Call:
    start: events.ToolStart
    # None until the events have shown which agent had the lane.
    agent: str | None
    through: tuple[str, ...]
    has_inner_calls: bool = False


@define
class _Scan:
    """One pass over the events. A run or a call is covered if what it works for is."""

    view: View
    runs: set[str] = Factory(set)
    calls: set[str] = Factory(set)
    host_calls_since: tuple[str, float] | None = None
    ended: set[str] = Factory(set)
    # By a lane's name: its agent at this point of the events, and the one that it had before their first.
    _agents: dict[str | None, str] = Factory(dict)
    _first_agents: dict[str | None, str] = Factory(dict)
    _begun: dict[str, _Call] = Factory(dict)
    # By a call's id: the arguments that a person changed, and how it ended, in the order of the ends.
    _shown: dict[str, dict[str, Any]] = Factory(dict)
    _ends: dict[str, tuple[int, Certainty]] = Factory(dict)

    def steps(self, after: int) -> list[OpenCall]:
        while page := self.view.events(after, _EVENTS_AT_ONCE, kinds=_KINDS):
            for event in page:
                self._take(event)
            after = page[-1].seq or 0
        return [
            self._step(self._begun[call_id], seq, certainty)
            for call_id, (seq, certainty) in reversed(self._ends.items())
            # A sub-agent's tool counts as read-only, but one that still runs may yet have effects.
            if certainty == "still_running" or not self._begun[call_id].start.read_only
        ]

    def _take(self, event: events.Event) -> None:
        match event:
            case events.RunStart():
                self._note_agent(event.lane, event.agent, event.agent)
                if event.parent_run in self.runs or event.parent_call in self.calls:
                    self.runs.add(event.run or "")
            case events.HandedOff():
                self._note_agent(event.lane, event.source, event.target)
            case events.ApprovalResolved() if event.original_args is not None:
                self._shown[event.call_id] = event.original_args
            case events.ApprovalRequested() if self._shown.get(event.request.call_id) == event.request.args:
                # The edit was refused, and the first arguments are shown again.
                del self._shown[event.request.call_id]
            case events.ToolStart() if self._covers(event):
                self._begin(event)
            case events.ToolEnd():
                if event.parent_call in self._begun:
                    self._begun[event.parent_call].has_inner_calls = True
                self._end(event, event.result.call_id, event.certainty, failed=event.result.is_error)
            case events.TaskStart() if event.task_id in self._begun:
                # The result that it has had so far only said that it was accepted.
                self._end(event, event.task_id, "still_running", failed=False)
            case events.TaskEnd():
                self._end(event, event.task_id, event.certainty, failed=event.status != "completed")

    def _note_agent(self, lane: str | None, before: str, after: str) -> None:
        self._first_agents.setdefault(lane, before)
        self._agents[lane] = after

    def _covers(self, event: events.ToolStart) -> bool:
        if event.run in self.runs or event.call_id in self.calls or event.parent_call in self.calls:
            return True
        if self.host_calls_since is None or event.run != event.call_id:
            return False
        lane, since = self.host_calls_since
        return event.lane == lane and event.time > since

    def _begin(self, event: events.ToolStart) -> None:
        self.calls.add(event.call_id)
        if event.call_id in self._begun:
            self._begun[event.call_id].start = event
        elif (outer := self._begun.get(event.parent_call or "")) is not None:
            outer.has_inner_calls = True
            self._begun[event.call_id] = _Call(event, outer.agent, (*outer.through, outer.start.name))
        else:
            self._begun[event.call_id] = _Call(event, self._agents.get(event.lane), ())

    def _end(self, event: events.Event, call_id: str, certainty: Certainty, *, failed: bool) -> None:
        if call_id in self.calls:
            self.ended.add(call_id)
        self._ends.pop(call_id, None)
        if call_id in self._begun and not (failed and certainty == "known"):
            self._ends[call_id] = event.seq or 0, certainty

    def _step(self, call: _Call, seq: int, certainty: Certainty) -> OpenCall:
        start, lane = call.start, call.start.lane or ""
        undoes = Undoes(
            call_id=start.call_id,
            lane=lane,
            run_id=start.run or "",
            seq=seq,
            certainty=certainty,
            through=call.through,
            has_inner_calls=call.has_inner_calls,
        )
        return OpenCall(
            id="",
            name=start.name,
            args=checked_json(start.args, "Arguments"),
            shown_args=checked_json(self._shown.get(start.call_id), "Arguments"),
            agent=call.agent or self._first_agents.get(lane) or lane_state(self.view, lane).agent,
            fixed=True,
            sequential=True,
            undoes=undoes,
        )
