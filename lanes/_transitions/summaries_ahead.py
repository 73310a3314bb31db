"""Writing a summary ahead of need.

It is an ordinary compaction on a lane of its own, made at the tip and working for the run as a sub-agent's
does. So it is durable, guarded and counted like any other. No turn waits for it: the lane that asked copies
the summary at the start of a later turn. If that lane compacts, navigates or changes agents meanwhile, the
summary is of no use, and is stopped.
"""

from attrs import evolve

from lanework.lanes._records import events
from lanework.lanes._records.entries import CompactionEntry
from lanework.lanes._records.journal import View
from lanework.lanes._records.state import Compacting, LaneState, Parent, Summarising
from lanework.lanes._transitions.step import Step, lane_state, new_id, position_at


def begin(step: Step) -> None:
    state, run = step.state, step.run
    beside = step.on("summary/" + new_id("lane"))
    copy = LaneState(
        agent=state.agent,
        settings=state.settings,
        learned_window=state.learned_window,
        omissions=state.omissions,
        filtered_handoffs=state.filtered_handoffs,
        parent=Parent(lane=step.lane, call_id="", run_id=run.id, depth=state.depth + 1),
    )
    step.edit.put_lane(beside.lane, evolve(copy, **position_at(step.edit, state.tip)))
    operation = Compacting(id=new_id("compaction"), reason="threshold", summarising=Summarising())
    beside.begin(operation, parent_id=run.id, metadata=step.record(run.id).metadata)
    beside.emit(events.CompactionStart, reason="threshold")
    step.update(summary_lane=beside.lane)


def is_over(lane: str, view: View) -> bool:
    return lane_state(view, lane).operation is None


def stop(step: Step) -> None:
    """Abort a summary that is being written. One that is finished can still be put in place."""
    if not step.state.summary_lane:
        return
    beside = step.on(step.state.summary_lane)
    if (operation := beside.state.operation) is not None:
        beside.emit(events.OperationAbort, kind=operation.type, reason="parent")
        beside.revise(operation=evolve(operation, aborting="parent"))
        step.update(summary_lane=None)


def discard(step: Step) -> None:
    """The context that the summary is of is no longer the lane's."""
    if step.state.summary_lane is not None:
        stop(step)
        step.update(summary_lane=None)


def adopt(step: Step) -> None:
    """Put the summary in place. If there is none, no other is begun until the lane has compacted."""
    tip = step.on(step.state.summary_lane or "").state.tip
    summary = step.edit.entry(tip or "")
    step.update(summary_lane="")
    if not isinstance(summary, CompactionEntry):
        return
    base = step.edit.entry(summary.parent_id or "", blobs=False)
    since = step.edit.path(step.state.tip, after_seq=base.seq, blobs=False)
    first_kept_id = summary.first_kept_id or (since[0].id if since else None)
    step.emit(events.CompactionStart, reason="threshold")
    entry = step.append(evolve(summary, id="", parent_id=None, seq=0, time=0.0, first_kept_id=first_kept_id))
    step.emit(events.CompactionEnd, reason="threshold", status="completed", entry_id=entry.id)
    step.update_operation(compacted="threshold")
    step.update(summary_lane=None)
