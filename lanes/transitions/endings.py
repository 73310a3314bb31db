"""How operations end and abort, and what follows from any change."""

from typing import Any

from attrs import evolve

from lanework.lanes import events
from lanework.lanes.entries import MessageEntry
from lanework.lanes.journal import Edit
from lanework.lanes.records import Failure, Outcome
from lanework.lanes.state import Call, Compacting, LaneState, Navigating, Run
from lanework.lanes.transitions import calls, queues
from lanework.lanes.transitions.step import Step
from lanework.providers import AssistantMessage
from lanework.providers.encoding import converter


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
    match step.operation:
        case Run():
            entry_id = _close_run(step, status, failure)
        case Compacting():
            step.emit(
                events.CompactionEnd, reason="manual", status=status, entry_id=entry_id, failure=failure
            )
        case Navigating():
            step.emit(events.NavigationEnd, status=status, tip=step.state.tip, failure=failure)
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
    step.edit.put_run(record)
    step.revise(operation=None, crashes=0)


def _close_run(step: Step, status: Outcome, failure: Failure | None) -> str | None:
    for call in step.state.round:
        if child := calls.child_lane(call):
            abort(step.on(child), "parent")
        calls.finish_unrun(step, call)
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
    stored = take_partial(step)
    if stored is None:
        return None
    fragment = evolve(
        converter.structure(stored, AssistantMessage),
        stop="error" if failure else "aborted",
        error=failure.message if failure else None,
    )
    step.update_operation(reply=step.append(MessageEntry(message=fragment, setup=step.state.setup)).id)
    return fragment


def take_partial(step: Step) -> Any:
    """Remove the saved text of an unfinished reply, and return it."""
    run = step.state.operation
    if not isinstance(run, Run) or not run.has_partial:
        return None
    stored = step.edit.value(f"partial/{step.lane}")
    step.edit.put_value(f"partial/{step.lane}", None)
    step.update_operation(has_partial=False)
    return stored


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
    for call in step.state.calls:
        if operation is None or call.task_of in (None, operation.id):
            step.update_call(call, cancelled="abort")
            if child := calls.child_lane(call):
                abort(step.on(child), "parent", abandon=abandon)
    if operation is None:
        for call in stopping_calls(step) if abandon else ():
            calls.finish_unrun(step, call, calls.STILL_RUNNING)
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


def stopping_calls(step: Step) -> list[Call]:
    return [call for call in step.state.calls if call.cancelled == "abort"]


def finish_abort(step: Step) -> None:
    """End an aborted operation. Calls that are still open could not be stopped."""
    for call in stopping_calls(step):
        calls.finish_unrun(step, call, calls.STILL_RUNNING)
    end(step, "aborted")


def settle(edit: Edit) -> None:
    """Draw the consequences of a transition on each lane that it changed, until none are left."""
    if not any(map(_may_have_consequences, edit.changed_lanes.values())):
        return
    settled: dict[str, object] = {}
    while unsettled := [name for name, state in edit.changed_lanes.items() if settled.get(name) is not state]:
        for name in unsettled:
            step = Step(edit, name)
            before = step.state
            _settle_lane(step)
            settled[name] = before
            while (parent := step.state.parent) is not None:
                step = step.on(parent.lane)
                _settle_lane(step)


def _may_have_consequences(state: LaneState) -> bool:
    """False for the usual step of a run: one that goes on, with nothing parked, stopping or above it."""
    run = state.operation
    if run is None or run.type != "run" or run.aborting or run.suspended or state.parent is not None:
        return True
    return any(call.cancelled or call.wait for call in state.calls)


def _settle_lane(step: Step) -> None:
    for call in step.state.calls:
        if call.cancelled or call.wait:
            _settle_call(step, call)
    operation = step.state.operation
    if operation is not None and operation.aborting and not stopping_calls(step) and not step.is_driven:
        end(step, "aborted")
    if step.state.operation is None and step.state.queued:
        queues.land_appends(step)
        if step.state.lock is None:
            for item in queues.ready(step, "steer", "follow_up", "next_run", mode="one_at_a_time"):
                queues.start_run(step, item)
    state = step.state
    if isinstance(run := state.operation, Run) and (run.suspended == "waiting") != calls.is_waiting(
        step.edit, state
    ):
        _flip_waiting(step, run)
    if state.driver is not None and not state.has_work:
        step.update(driver=None)


def _settle_call(step: Step, call: Call) -> None:
    if name := calls.child_lane(call):
        child = step.on(name)
        if child.state.operation is None and not child.state.calls:
            # The sub-agent is done, its own background tasks included.
            if call.cancelled:
                calls.finish_unrun(step, call)
            else:
                calls.wake(step, call, {"value": child.state.last_run})
        elif call.cancelled and _is_still_going(child.state):
            abort(child, "deadline" if call.cancelled == "deadline" else "parent")
    elif call.cancelled and (call.status != "started" or not step.is_driven):
        calls.finish_unrun(step, call)


def _is_still_going(state: LaneState) -> bool:
    return (
        not state.operation.aborting if state.operation else not all(call.cancelled for call in state.calls)
    )


def _flip_waiting(step: Step, run: Run) -> None:
    waiting = run.suspended != "waiting"
    step.revise(operation=evolve(run, suspended="waiting" if waiting else None, recovered=False))
    step.edit.put_run(
        evolve(step.record(run.id), status="waiting" if waiting else "running", usage=run.usage)
    )
    if waiting:
        step.emit(events.RunSuspend, reason="waiting")
    elif not run.aborting:
        step.announce(events.RunResume, after="waiting")
