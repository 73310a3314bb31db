"""Giving a lane to another agent.

A call's result only notes the wish in its run. The lane changes hands when the round is over, since the
round's other calls still need the tools and hooks of the agent that made them.
"""

from collections.abc import Iterable

from attrs import evolve

from lanework.lanes._records import events
from lanework.lanes._records.journal import View
from lanework.lanes._records.state import LaneState, Transfer
from lanework.lanes._transitions.step import Step


def complete(step: Step) -> None:
    run, state = step.run, step.state
    if run.handoff is None:
        return
    for task in step.calls():
        step.update_call(task, agent=task.agent or state.agent)
    # What a filter hid was hidden from one agent. It stays so, however the lane comes back to that agent.
    filtered = [
        each
        for each in state.filtered_handoffs
        if (each.source, each.target) != (state.agent, run.handoff.target)
    ]
    if run.handoff.is_filtered and state.tip is not None:
        filtered.append(evolve(run.handoff, until=step.edit.entry(state.tip, blobs=False).seq))
    step.update_operation(handoff=None, handoffs=run.handoffs + 1, fallback=0)
    step.revise(
        agent=run.handoff.target,
        first_agent=state.first_agent or state.agent,
        filtered_handoffs=tuple(filtered),
        # These name a model, tools and a profile of the old agent.
        settings=evolve(state.settings, model=None, active_tools=None, profile=None),
        has_made_forced_call=False,
    )
    step.emit(events.HandedOff, source=state.agent, target=run.handoff.target)


def filtered_up_to(view: View, entry_id: str, lanes: Iterable[LaneState]) -> tuple[Transfer, ...]:
    """Return what these lanes' handoffs hide, for a new lane whose own entries will come after that one."""
    last = view.entry(entry_id, blobs=False).seq
    transfers = [each for state in lanes for each in state.filtered_handoffs]
    return tuple(dict.fromkeys([evolve(each, until=min(each.until, last)) for each in transfers]))
