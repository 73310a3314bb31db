"""Finding the calls that an undo has to take back.

The plan is read from the events, since only they have every call in the order that it ended: the model's,
with the arguments that it really ran with, and those of sub-agents, of tools and of the host.
"""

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
    if record.kind not in ("run", "call"):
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


def result_of(view: View, undoes: Undoes) -> ToolResultMessage | None:
    """Return the result of the call, or None if it has not ended."""
    if (stored := view.value(keys.TASK_RESULTS.of(undoes.call_id))) is not None:
        return stored
    [event] = view.events(undoes.seq - 1, 1)
    return event.result if isinstance(event, events.ToolEnd) else None


@define
class _Scan:
    """One pass over the events. A run or a call is covered if what it works for is."""

    view: View
    runs: set[str] = Factory(set)
    calls: set[str] = Factory(set)
    host_calls_since: tuple[str, float] | None = None
    ended: set[str] = Factory(set)
    _agents: dict[str | None, str] = Factory(dict)
    _begun: dict[str, tuple[OpenCall, Undoes]] = Factory(dict)
    # By a call's id, in the order of their ends.
    _steps: dict[str, OpenCall] = Factory(dict)
    _read_only: set[str] = Factory(set)

    def steps(self, after: int) -> list[OpenCall]:
        while page := self.view.events(after, _EVENTS_AT_ONCE, kinds=_KINDS):
            for event in page:
                self._take(event)
            after = page[-1].seq or 0
        return [step for call_id, step in reversed(self._steps.items()) if call_id not in self._read_only]

    def _take(self, event: events.Event) -> None:
        match event:
            case events.RunStart():
                self._agents[event.lane] = event.agent
                if event.parent_run in self.runs or event.parent_call in self.calls:
                    self.runs.add(event.run or "")
            case events.HandedOff():
                self._agents[event.lane] = event.target
            case events.ToolStart() if self._covers(event):
                self._begin(event)
            case events.ToolEnd():
                self._end(event, event.result.call_id, event.certainty, failed=event.result.is_error)
            case events.TaskStart() if event.task_id in self._begun:
                # The result that it has had so far only said that it was accepted.
                self._end(event, event.task_id, "still_running", failed=False)
            case events.TaskEnd():
                self._end(event, event.task_id, event.certainty, failed=event.status != "completed")

    def _covers(self, event: events.ToolStart) -> bool:
        if event.run in self.runs or event.call_id in self.calls or event.parent_call in self.calls:
            return True
        if self.host_calls_since is None or event.run != event.call_id:
            return False
        lane, since = self.host_calls_since
        return event.lane == lane and event.time > since

    def _begin(self, event: events.ToolStart) -> None:
        lane, through = event.lane or "", tuple[str, ...]()
        agent = self._agents.get(lane) or lane_state(self.view, lane).agent
        if event.parent_call in self._begun:
            outer, its = self._begun[event.parent_call]
            self._begun[event.parent_call] = outer, evolve(its, has_inner_calls=True)
            through, agent = (*its.through, outer.name), outer.agent or agent
        self.calls.add(event.call_id)
        if event.read_only:
            self._read_only.add(event.call_id)
        args = checked_json(event.args, "Arguments")
        step = OpenCall(id="", name=event.name, args=args, agent=agent, fixed=True, sequential=True)
        undoes = Undoes(call_id=event.call_id, lane=lane, run_id=event.run or "", seq=0, through=through)
        if event.call_id in self._begun:
            undoes = self._begun[event.call_id][1]
        self._begun[event.call_id] = step, undoes

    def _end(self, event: events.Event, call_id: str, certainty: Certainty, *, failed: bool) -> None:
        if call_id in self.calls:
            self.ended.add(call_id)
        self._steps.pop(call_id, None)
        if call_id in self._begun and not (failed and certainty == "known"):
            step, undoes = self._begun[call_id]
            self._steps[call_id] = evolve(
                step, undoes=evolve(undoes, seq=event.seq or 0, certainty=certainty)
            )
