"""Where the result of a call goes: into the conversation, into a task's report, or to whoever made it."""

from typing import Literal

from attrs import evolve

from lanework.lanes._records import events, keys
from lanework.lanes._records.entries import MessageEntry
from lanework.lanes._records.records import Input, Outcome, Task
from lanework.lanes._records.state import OpenCall, Run, Talking
from lanework.lanes._transitions import queues, undo_marks
from lanework.lanes._transitions.outcomes import CallOutcome
from lanework.lanes._transitions.step import Step, new_id
from lanework.providers import Text, ToolResultMessage, UserMessage
from lanework.providers.encoding import dumps, utf8_size, without_surrogates
from lanework.providers.messages import InputBlock
from lanework.providers.result_bounds import bounded_round

_AS_A_RUN: dict[str, Outcome] = {"completed": "completed", "failed": "failed", "cancelled": "aborted"}


def deliver(step: Step, call: OpenCall, outcome: CallOutcome) -> None:
    if outcome.changes or outcome.handoff:
        outcome = _take_effect(step, outcome)
    if call.shown_args is not None and call.undoes is None:
        outcome = _with_edit_noted(call, outcome)
    if not call.is_the_models:
        _keep_result(step, call, outcome)
    elif call.task_of is not None:
        _end_task(step, call, outcome)
    elif call.is_late:
        _end_task(step, evolve(call, task_of=step.operation.id), outcome)
    else:
        append_result(step, call, outcome)


def origin(call: OpenCall) -> dict[str, str | None]:
    return {"parent_call": call.outer, "undoes": call.undoes.call_id if call.undoes else None}


def _keep_result(step: Step, call: OpenCall, outcome: CallOutcome) -> None:
    """End a call that the model did not make, and tell whoever did."""
    if outcome.is_error and outcome.certainty != "known":
        # Code that tries a failed call again must be able to tell this one, without reading its words.
        outcome = evolve(outcome, details={"outcome": "unknown"})
    result = outcome.as_message(call)
    if call.undoes is not None:
        if call.cancelled and not undo_marks.was_entered(call):
            # An abort came before its turn. Nothing has failed, and it is left for the next undo.
            return
        undo_marks.note(step, call, outcome)
        if outcome.undo_status is not None:
            return
    step.edit.put_value(keys.TASK_RESULTS.of(call.id), result)
    step.emit(events.ToolEnd, call.task_of, result=result, certainty=outcome.certainty, **origin(call))
    if call.outer is not None:
        wake_outer(step, call)
    elif call.task_of == call.id:
        task = _note_task_end(step, call, outcome)
        status = _AS_A_RUN[task.status]
        step.edit.update_run(evolve(step.record(call.id), status=status, ended=step.edit.now))


def wake_outer(step: Step, inner: OpenCall) -> None:
    outer = step.call(inner.outer or "")
    if (
        outer is not None
        and outer.wait is not None
        and (outer.wait.kind, outer.wait.text) == ("calls", "inner")
    ):
        step.update_call(outer, status="ready", wait=None)


def _take_effect(step: Step, outcome: CallOutcome) -> CallOutcome:
    """Apply what the call staged. If something is in the way, that becomes its outcome."""
    if outcome.is_error:
        return outcome
    for change in outcome.changes:
        if (problem := change(step)) is not None:
            return evolve(outcome, content=problem, is_error=True)
    if outcome.handoff is None:
        return outcome
    if not isinstance(operation := step.state.operation, Run | Talking):
        return evolve(outcome, content="Not handed over: the call ended.", is_error=True, certainty="unknown")
    if (first := operation.handoff) is None:
        step.update_operation(handoff=outcome.handoff)
    elif first.target != outcome.handoff.target:
        note = f"Not handed to {outcome.handoff.target}: another call already handed over to {first.target}."
        # The tool has run, so an undo must not take this error to mean that it had no effect.
        return evolve(outcome, content=note, is_error=True, certainty="unknown")
    return outcome


def _with_edit_noted(call: OpenCall, outcome: CallOutcome) -> CallOutcome:
    """The reply still has the model's own arguments, so the result has to say which were used."""
    note = f"A person changed the arguments from {dumps(call.shown_args)} to {dumps(call.args)}."
    content = (Text(outcome.content),) if isinstance(outcome.content, str) else outcome.content
    return evolve(outcome, content=(*content, Text(f"\n{note}")))


def _attachments_of(result: ToolResultMessage) -> list[InputBlock]:
    return [block for block in result.content if not isinstance(block, Text)]


def append_result(step: Step, call: OpenCall, outcome: CallOutcome) -> None:
    result = outcome.as_message(call)
    step.append(
        MessageEntry(
            message=result,
            cause=outcome.cause,
            files_read=outcome.files_read,
            files_changed=outcome.files_changed,
        )
    )
    step.emit(events.ToolEnd, result=result, certainty=outcome.certainty)


def _note_task_end(step: Step, call: OpenCall, outcome: CallOutcome) -> Task:
    assert call.task_of is not None
    status: Literal["completed", "failed", "cancelled"] = "completed"
    if outcome.is_error:
        status = "cancelled" if call.cancelled in ("task", "abort") else "failed"
    task = Task(id=call.id, lane=step.lane, tool=call.name, run_id=call.task_of, status=status)
    step.edit.put_value(keys.ENDED_TASKS.of(call.id), task)
    step.emit(
        events.TaskEnd,
        call.task_of,
        task_id=call.id,
        name=call.name,
        status=status,
        certainty=outcome.certainty,
    )
    return task


def report_id(call_id: str) -> str:
    """The id of the input that has the outcome of a voice call's task, by which the call knows it."""
    return f"input_{call_id}"


def _end_task(step: Step, call: OpenCall, outcome: CallOutcome) -> None:
    """Queue a task's outcome in the commit that ends it, so that the model hears of it exactly once."""
    task = _note_task_end(step, call, outcome)
    whole, limits = outcome.as_message(call), step.edit.limits
    step.edit.put_value(keys.TASK_RESULTS.of(call.id), whole)
    # The report is an ordinary message, which no later step would cut to size.
    text = without_surrogates(whole.text)
    sized = whole if text == whole.text else evolve(whole, content=[text, *_attachments_of(whole)])
    [shown] = bounded_round([(sized, utf8_size(text))], limits.result_bytes, limits.round_bytes)
    origin = step.record(task.run_id)
    # After an abort, or a tool's own wish to stop, the news must not set the lane going again.
    # Nor must it after a voice call, whose caller would not see a written answer.
    quiet = call.cancelled == "abort" or outcome.terminate or origin.kind == "voice"
    report = Input(
        id=report_id(call.id) if origin.kind == "voice" else new_id("input"),
        lane=step.lane,
        kind="append" if quiet else "follow_up",
        source="task",
        message=UserMessage((f"Background task {call.id} ({call.name}) {task.status}:", *shown.content)),
        metadata=origin.metadata,
        unattended=origin.unattended,
    )
    queues.enqueue(step, report)
