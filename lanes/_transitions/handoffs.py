"""Giving a lane to another agent.

A call's result only notes the wish in its run. The lane changes hands when the round is over, since the
round's other calls still need the tools and hooks of the agent that made them.
"""

from attrs import evolve

from lanework.lanes._records import events, keys
from lanework.lanes._records.journal import View
from lanework.lanes._records.state import Run, Talking, Transfer
from lanework.lanes._transitions import summaries_ahead
from lanework.lanes._transitions.step import Step


def complete(step: Step) -> None:
    run, state = step.operation, step.state
    assert isinstance(run, Run | Talking)
    if run.handoff is None:
        return
    for task in step.calls():
        step.update_call(task, agent=task.agent or state.agent)
    # What a filter hid was hidden from one agent. It stays so, however the lane comes back to that agent.
    filtered = [each for each in state.filtered_handoffs if _pair(each) != _pair(run.handoff)]
    if run.handoff.is_filtered and state.tip is not None:
        filtered.append(evolve(run.handoff, until=step.edit.entry(state.tip, blobs=False).seq))
        others = [
            each
            for each in step.edit.value(keys.FILTERED_HANDOFFS) or ()
            if _pair(each) != _pair(run.handoff)
        ]
        step.edit.put_value(keys.FILTERED_HANDOFFS, (*others, filtered[-1]))
    summaries_ahead.discard(step)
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


def _pair(transfer: Transfer) -> tuple[str, str]:
    return transfer.source, transfer.target


def filtered_up_to(view: View, entry_id: str | None) -> tuple[Transfer, ...]:
    """Return what the session's handoffs hide, for a new lane whose own entries will come after that one."""
    transfers = view.value(keys.FILTERED_HANDOFFS) if entry_id else None
    if not transfers or entry_id is None:
        return ()
    last = view.entry(entry_id, blobs=False).seq
    return tuple([evolve(each, until=min(each.until, last)) for each in transfers])
