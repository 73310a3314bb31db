"""Compaction, navigation and exclusive blocks, and a driver's coming and going."""

from collections.abc import Mapping

from attrs import evolve

from lanework.lanes._records import events
from lanework.lanes._records.entries import BranchSummaryEntry, CompactionEntry, CompactionReason
from lanework.lanes._records.errors import LaneBusy, LaneLocked, NotFound
from lanework.lanes._records.records import Failure
from lanework.lanes._records.state import (
    Compacting,
    Exclusive,
    LaneState,
    Navigating,
    Run,
    Summarising,
    Talking,
)
from lanework.lanes._transitions import calls, endings, partials, quotas, summaries_ahead, turns
from lanework.lanes._transitions.step import Step, new_id, position_at


def take_up(step: Step, epoch: int, replays: Mapping[str, str]) -> None:
    """Begin to drive a lane. Whatever is marked as started was started by a driver that is gone.

    `replays` has the rule of each tool that is known to have no `recover`. Any other call is left to its job.
    """
    state, max_tries = step.state, step.edit.limits.crash_tries
    if state.driver == epoch or not state.has_work:
        return
    crashed = state.driver is not None
    step.update(driver=epoch, crashes=state.crashes + crashed)
    if crashed and state.operation is not None and state.operation.reserved is not None:
        quotas.settle(step.edit, state.operation.reserved.id, None)
        step.update_operation(reserved=None)
    give_up = step.state.crashes >= max_tries
    run = state.operation
    if isinstance(run, Run) and run.suspended != "waiting" and (crashed or run.suspended):
        step.update_operation(suspended=None, recovered=True)
        step.announce(events.RunResume, after="crash" if crashed else "close")
    # Inner calls come first, so that the end of an outer one finds them as they now stand.
    for call in sorted(step.calls(runnable_only=True), key=lambda call: -call.id.count(".")):
        replay = None if call.agent or call.outer else replays.get(call.name)
        may_go_on = call.status == "started" and not (give_up or call.cancelled)
        if may_go_on and replay is None:
            calls.put_in_doubt(step, call)
        elif may_go_on and call.safe and replay == "safe":
            step.update_call(call, status="ready", ran=True)
        elif call.status == "started" or (give_up and call.task_of):
            calls.finish_unrun(step, call)
        else:
            # A driver knows only the calls that commits tell it of, so this one names them all.
            step.edit.put_call(step.lane, call.id, call, call)
    if isinstance(state.operation, Exclusive | Talking):
        endings.end(step, "aborted")
    elif give_up and state.operation is not None and not state.is_waiting:
        reason = f"The process died {max_tries} times in a row at the same step, so it is not tried again."
        endings.fail(step, Failure("crash_loop", reason))
    elif state.operation is not None and not state.operation.aborting:
        partials.drop(step)


def give_back_last_try(step: Step) -> None:
    """Other suspects are about to run beside this lane, so the next death would prove nothing against it."""
    step.update(crashes=max(0, step.state.crashes - 1), tries_given_back=step.state.tries_given_back + 1)


def suspend(step: Step) -> None:
    """Stop driving in good order, so that the next driver counts no crash."""
    if not step.is_driven:
        return
    step.update(driver=None)
    step.let_go_of_quotas(was_sent=False)
    run = step.state.operation
    if isinstance(run, Run) and not (run.suspended or run.aborting):
        step.update_operation(suspended="close")
        step.emit(events.RunSuspend, reason="close")


def require_unlocked(lane: str, state: LaneState) -> None:
    if state.lock is not None:
        raise LaneLocked(f"The lane {lane!r} is locked ({state.lock}). Call unlock() first.")


def require_idle(step: Step) -> None:
    operation = step.state.operation
    if isinstance(operation, Exclusive | Talking) and not step.is_driven:
        # Its holder is gone, and it has nothing to resume.
        endings.end(step, "aborted")
    elif operation is not None:
        if isinstance(operation, Run) and operation.suspended == "waiting":
            advice = "It is waiting: see pending(), or abort it."
        else:
            advice = (
                "Wait for it, or abort it."
                if step.is_driven
                else "If it was interrupted, resume() or abort it."
            )
        raise LaneBusy(f"The lane {step.lane!r} is busy with {operation.id}. {advice}")


def require_entry(step: Step, entry_id: str | None) -> None:
    if entry_id is not None and not step.edit.has_entry(entry_id):
        raise NotFound(f"The session {step.edit.session!r} has no entry {entry_id!r}.")


def _lineage(step: Step) -> dict[str, object]:
    """A summary is written for whoever the lane last ran for."""
    last = step.state.last_run
    return {} if last is None else {"parent_id": last, "metadata": step.record(last).metadata}


def begin_manual_compaction(step: Step, instructions: str | None) -> str:
    step.edit.claim()
    require_idle(step)
    require_unlocked(step.lane, step.state)
    operation = Compacting(id=new_id("compaction"), summarising=Summarising(instructions=instructions))
    step.begin(operation, **_lineage(step))
    step.emit(events.CompactionStart, reason="manual")
    return operation.id


def begin_run_compaction(step: Step, reason: CompactionReason) -> None:
    if not step.run.aborting:
        endings.end_retries(step, succeeded=False)
        partials.drop(step)
        summaries_ahead.stop(step)
        step.update_operation(compacting=reason, summarising=Summarising())
        step.emit(events.CompactionStart, reason=reason)


def accept_piece(step: Step, spent: turns.Spent, progress: Summarising) -> None:
    turns.record_try(step, spent)
    endings.end_retries(step, succeeded=True)
    step.update_operation(summarising=progress)
    step.note_progress()


def accept_summary(step: Step, entry: CompactionEntry, seen_up_to: int) -> None:
    """A custom entry may have landed after the context was read. It is kept, since no summary has it."""
    if entry.first_kept_id is None and (
        unseen := step.edit.path(step.state.tip, after_seq=seen_up_to, blobs=False)
    ):
        entry = evolve(entry, first_kept_id=unseen[0].id)
    end_compaction(step, entry)


def end_compaction(step: Step, entry: CompactionEntry | None, failure: Failure | None = None) -> None:
    """Add the summary if there is one. Inside a run, the request is tried next even if there is none."""
    operation = step.operation
    if operation.aborting:
        return
    entry_id = step.append(entry).id if entry else None
    if entry is not None:
        summaries_ahead.discard(step)
    if not isinstance(operation, Run):
        endings.end(step, "failed" if failure else "completed", failure, entry_id=entry_id)
        return
    endings.end_retries(step, succeeded=False)
    status = "failed" if failure else "completed"
    step.emit(
        events.CompactionEnd, reason=operation.compacting, status=status, entry_id=entry_id, failure=failure
    )
    step.update_operation(compacting=None, compacted=operation.compacting, summarising=None)
    step.note_progress()


def begin_navigation(step: Step, target: str | None, *, summarize: bool, instructions: str | None) -> str:
    step.edit.claim()
    require_idle(step)
    require_entry(step, target)
    if summarize:
        require_unlocked(step.lane, step.state)
    operation = Navigating(
        id=new_id("navigation"), target=target, summarising=Summarising(instructions=instructions)
    )
    step.begin(operation, **_lineage(step))
    step.emit(events.NavigationStart, target=target)
    if not summarize:
        end_navigation(step, None)
    return operation.id


def end_navigation(step: Step, summary: BranchSummaryEntry | None) -> None:
    operation = step.operation
    assert isinstance(operation, Navigating)
    if not operation.aborting:
        summaries_ahead.discard(step)
        step.update(**position_at(step.edit, operation.target), failed_tries=0)
        endings.end(step, "completed", entry_id=step.append(summary).id if summary else None)


def begin_exclusive(step: Step, operation_id: str) -> None:
    require_idle(step)
    epoch = step.edit.claim()
    if step.state.has_work and step.state.driver != epoch:
        raise LaneBusy(f"The lane {step.lane!r} has interrupted background tasks. Resume it first.")
    step.begin(Exclusive(id=operation_id))
    # The holder is its driver: another epoch that finds it knows that the holder is gone.
    step.update(driver=epoch)
    step.emit(events.ValueUpdate, key="exclusive", value=True)


def end_exclusive(step: Step, operation_id: str) -> None:
    operation = step.state.operation
    if operation is not None and operation.id == operation_id:
        endings.end(step, "aborted" if operation.aborting else "completed")
