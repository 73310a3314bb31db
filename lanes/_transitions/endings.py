"""How operations end and abort, and what follows from any change."""

from typing import Any

from attrs import evolve

from lanework.lanes._records import events
from lanework.lanes._records.entries import MessageEntry
from lanework.lanes._records.journal import Edit
from lanework.lanes._records.records import Failure, Outcome, RunRecord
from lanework.lanes._records.state import (
    Compacting,
    LaneState,
    Navigating,
    OpenCall,
    Parent,
    Run,
    Talking,
    Undoing,
)
from lanework.lanes._transitions import (
    calls,
    handoffs,
    partials,
    queues,
    summaries_ahead,
    undo_plan,
    undoing,
    voice_calls,
)
from lanework.lanes._transitions.step import Step
from lanework.providers import AssistantMessage


def end(
    step: Step,
    status: Outcome,
    failure: Failure | None = None,
    *,
    entry_id: str | None = None,
    output: Any = None,
) -> None:
    """End the lane's operation. `settle` then starts whatever is queued."""
    if failure is not None:
        step.emit(events.Error, failure=failure)
    end_retries(step, succeeded=False)
    # A driver records each request that it has sent before the end, unless it has died or left that job
    # behind.
    step.let_go_of_quotas(was_sent=step.operation.abandon or not step.is_driven)
    match step.operation:
        case Run():
            entry_id = _close_run(step, status, failure)
        case Compacting(reason=reason):
            step.emit(events.CompactionEnd, reason=reason, status=status, entry_id=entry_id, failure=failure)
        case Navigating():
            step.emit(events.NavigationEnd, status=status, tip=step.state.tip, failure=failure)
        case Undoing():
            _close_round(step)
            undoing.close(step, status)
        case Talking():
            voice_calls.close(step, status, failure)
        case _:
            step.emit(events.ValueUpdate, key="exclusive", value=False)
    operation = step.operation
    record = evolve(
        step.record(operation.id),
        status=status,
        reason=failure.kind if failure else operation.aborting,
        error=failure.message if failure else None,
        ended=step.edit.now,
        usage=operation.usage,
        entry_id=entry_id,
        output=output,
        paused=step.edit.count_paused(step.lane) if step.state.queued else 0,
    )
    step.edit.update_run(record)
    step.revise(operation=None, crashes=0)
    if isinstance(operation, Run) and status in operation.undo_on:
        _undo_by_itself(step, record)


def _undo_by_itself(step: Step, record: RunRecord) -> None:
    # The call above a sub-agent that it has aborted waits for no more work. That lane's undo covers it.
    if record.status == "failed" or step.state.parent is None:
        undo_id = undoing.begin(step, undo_plan.for_run(step.edit, step.lane, record.id), record.id)
        step.edit.update_run(evolve(record, undo_id=undo_id))


def _close_round(step: Step) -> None:
    for call in step.calls() if step.state.round.total else ():
        if call.task_of is None:
            if child := call.child_lane:
                abort(step.on(child), "parent")
            calls.finish_unrun(step, call)


def _close_run(step: Step, status: Outcome, failure: Failure | None) -> str | None:
    _close_round(step)
    handoffs.complete(step)
    if step.state.parent is not None:
        # A sub-agent's lane has no later turn that a summary would serve.
        summaries_ahead.stop(step)
    run = step.run
    if run.compacting:
        step.emit(events.CompactionEnd, reason=run.compacting, status=status, failure=failure)
    if not run.replied:
        step.emit(events.MessageEnd, message=_keep_fragment(step, failure))
    step.emit(events.TurnEnd, turn=run.turn)
    queues.land_appends(step)
    if status == "failed":
        queues.pause(step, spare_after_crash=True)
    step.emit(events.RunEnd, status=status, usage=step.run.usage, failure=failure)
    return step.run.reply


def _keep_fragment(step: Step, failure: Failure | None) -> AssistantMessage | None:
    saved = partials.read(step.edit, step.state)
    partials.drop(step)
    if saved is None:
        return None
    fragment = evolve(saved, stop="error", error=failure.message) if failure else saved
    entry = step.append(MessageEntry(message=fragment, setup=step.state.setup, agent=step.state.agent))
    step.update_operation(reply=entry.id)
    return fragment


def end_retries(step: Step, *, succeeded: bool) -> None:
    if step.operation.retries:
        step.emit(events.RetryEnd, succeeded=succeeded)
        step.update_operation(retries=0, retry_at=0.0)


def fail(step: Step, failure: Failure) -> None:
    """End in failure, unless an abort is already ending the operation."""
    if not step.operation.aborting:
        end(step, "failed", failure)


def abort(step: Step, reason: str, *, abandon: bool = False) -> None:
    """Mark the operation and its calls as stopping; on an idle lane, its background tasks.

    What is queued is paused now and not at the end, so that input sent after the abort still runs.
    """
    operation = step.state.operation
    for call in step.calls():
        if operation is None or call.task_of in (None, operation.id):
            step.update_call(call, cancelled="abort")
            if child := call.child_lane:
                abort(step.on(child), "parent", abandon=abandon)
    if operation is None:
        if abandon:
            _leave_aborted_calls(step)
        return
    if not operation.aborting:
        if isinstance(operation, Run):
            step.announce(events.RunAbort, reason=reason)
        else:
            step.emit(events.OperationAbort, kind=operation.type, reason=reason)
    queues.pause(step)
    step.revise(
        operation=evolve(
            operation, aborting=operation.aborting or reason, abandon=operation.abandon or abandon
        )
    )


def _leave_aborted_calls(step: Step) -> None:
    for call in step.calls() if step.state.has_aborted_calls else ():
        if call.cancelled == "abort":
            calls.finish_unrun(step, call, is_left_running=True)


def finish_abort(step: Step) -> None:
    """End an aborted operation. Calls that are still open could not be stopped."""
    _leave_aborted_calls(step)
    end(step, "aborted")


def settle(edit: Edit) -> None:
    """Draw the consequences of a transition on each lane that it changed, until none are left.

    Only what has changed is looked at, so a commit costs the same however much else is open.
    """
    if not any(map(_may_have_consequences, edit.changed_lanes.values())):
        return
    settled: dict[str, LaneState] = {}
    while unsettled := {
        name: state.depth for name, state in edit.changed_lanes.items() if settled.get(name) is not state
    }:
        # Sub-agents go first, since whether a lane is waiting depends on how they stand.
        deepest = max(unsettled.values())
        for name, depth in unsettled.items():
            if depth == deepest:
                step = Step(edit, name)
                settled[name] = step.state
                _settle_lane(step)


def _may_have_consequences(state: LaneState) -> bool:
    """False for the usual step of a run: one that goes on, with nothing waiting, stopping or above it."""
    run = state.operation
    if run is None or run.type != "run" or run.aborting or run.suspended or state.parent is not None:
        return True
    return state.round.total != state.round.runnable or state.has_cancelled_calls


def _settle_lane(step: Step) -> None:
    if step.state.has_cancelled_calls:
        _settle_cancelled_calls(step)
    calls.release_next(step)
    operation = step.state.operation
    if operation is not None and operation.aborting and not (step.state.has_aborted_calls or step.is_driven):
        end(step, "aborted")
    elif isinstance(operation, Undoing) and not (operation.aborting or step.state.round.total):
        end(step, "completed")
    if step.state.operation is None and step.state.queued:
        queues.land_appends(step)
        if step.state.lock is None:
            for item in queues.ready(step, "steer", "follow_up", "next_run", mode="one_at_a_time"):
                queues.start_run(step, item)
    state = step.state
    if isinstance(run := state.operation, Run) and (run.suspended == "waiting") != state.is_waiting:
        _flip_waiting(step, run)
    if state.driver is not None and not state.has_work:
        step.update(driver=None)
    if state.parent is not None:
        _report_to_parent(step, state.parent)


def _settle_cancelled_calls(step: Step) -> None:
    """Close the cancelled calls that no job will close, and stop the sub-agents of the others."""
    in_question = list(step.edit.changed_calls.get(step.lane, ()))
    if not step.is_driven:
        # The driver that would have stopped these may have died since they were cancelled.
        in_question += [call.id for call in step.calls(runnable_only=True)]
    for call_id in in_question:
        call = step.call(call_id)
        if call is None or not call.cancelled:
            continue
        if call.child_lane is not None:
            _stop_child(step.on(call.child_lane), call)
        elif call.status != "started" or not step.is_driven:
            calls.finish_unrun(step, call)


def _stop_child(child: Step, call: OpenCall) -> None:
    operation, tasks = child.state.operation, child.state.tasks
    is_still_going = not operation.aborting if operation else tasks.cancelled < tasks.total
    if is_still_going:
        abort(child, "deadline" if call.cancelled == "deadline" else "parent")


def _report_to_parent(child: Step, parent: Parent) -> None:
    """Bring the call that waits for this sub-agent in line with it."""
    step = child.on(parent.lane)
    call, state = step.call(parent.call_id), child.state
    if call is None or call.child_lane != child.lane:
        return
    # Whoever watches the lane above sees its sub-agents' requests too, so that lane counts as changed.
    step.touch()
    if state.operation is None and not state.has_calls:
        # The sub-agent is done, its own background tasks included.
        if call.cancelled:
            calls.finish_unrun(step, call)
        elif call.is_delegation:
            calls.finish(step, call, voice_calls.answer_of(child))
        else:
            calls.wake(step, call, {"value": state.last_run})
    elif call.cancelled:
        _stop_child(child, call)
    elif call.child_stalled != state.is_stalled:
        step.update_call(call, child_stalled=state.is_stalled)


def _flip_waiting(step: Step, run: Run) -> None:
    waiting = run.suspended != "waiting"
    step.revise(operation=evolve(run, suspended="waiting" if waiting else None, recovered=False))
    step.edit.update_run(
        evolve(step.record(run.id), status="waiting" if waiting else "running", usage=run.usage)
    )
    if waiting:
        step.let_go_of_quotas(was_sent=False)
        step.emit(events.RunSuspend, reason="waiting")
    elif not run.aborting:
        step.announce(events.RunResume, after="waiting")
