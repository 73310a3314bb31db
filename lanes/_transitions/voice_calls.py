"""The tool calls of a voice call, and what its end leaves behind.

They are opened as the lane's round, so a result that comes in time is an ordinary entry after its reply. But
talk does not wait for tools, and a history is legal only if each result comes before the next reply. So a
call that is still open by then is made late: it gets the result that a background task gets, and its outcome
follows as a message. Nothing else about it changes, whether it runs, waits for a person or is in doubt.
"""

from attrs import evolve

from lanework.lanes._records import events, keys
from lanework.lanes._records.entries import MessageEntry
from lanework.lanes._records.records import Failure, Outcome
from lanework.lanes._records.state import LaneState, OpenCall, Parent, Talking
from lanework.lanes._transitions import calls, handoffs, queues, results
from lanework.lanes._transitions.outcomes import CallOutcome, failed
from lanework.lanes._transitions.step import Step, position_at
from lanework.providers import AssistantMessage, UserMessage

_DELEGATED = (
    "You work behind a voice assistant, which has been speaking for you and has handed you the caller's "
    "latest request. Do what is needed. Your answer will be spoken, so keep it short and plain."
)


def talking(step: Step) -> Talking:
    operation = step.operation
    assert isinstance(operation, Talking)
    return operation


def late_details(call_id: str) -> dict[str, object]:
    return {"task_id": call_id, "late": True}


def make_late(step: Step) -> None:
    """Let the conversation go on without the results that are still missing."""
    if not step.state.round.total:
        return
    in_round = [call for call in step.calls() if call.task_of is None]
    for call in in_round:
        if call.is_the_models and not call.is_late:
            words = f"Not finished yet, so it goes on as background task {call.id}."
            words += " Its outcome will come in a later message."
            results.append_result(step, call, CallOutcome(content=words, details=late_details(call.id)))
            step.update_call(call, is_late=True)
            step.emit(events.TaskStart, task_id=call.id, name=call.name)
    # Calls that must run one at a time keep their order only while they stay in the round.
    if not any(call.sequential or call.status == "behind" for call in in_round):
        _make_tasks(step)


def _make_tasks(step: Step) -> None:
    for call in step.calls():
        if call.task_of is None:
            step.update_call(call, task_of=step.operation.id)


def delegate(step: Step, call: OpenCall, tip: str | None) -> None:
    """Park a call on a new lane, where the lane's own agent goes on from the conversation up to `tip`."""
    state, origin = step.state, step.record(step.operation.id)
    child = step.on(f"{state.agent}/{call.id}")
    parent = Parent(lane=step.lane, call_id=call.id, run_id=origin.id, depth=state.depth + 1)
    # A handoff's filter covers entries up to a number, and those are the same on both lanes.
    fresh = LaneState(
        agent=state.agent, parent=parent, settings=state.settings, filtered_handoffs=state.filtered_handoffs
    )
    step.edit.put_lane(child.lane, evolve(fresh, **position_at(step.edit, tip)))
    child.append(MessageEntry(message=UserMessage(_DELEGATED), source="task"))
    queues.start_run(child, None, parent_id=origin.id, metadata=origin.metadata)
    step.emit(events.ToolStart, call_id=call.id, name=call.name, args={}, read_only=True)
    calls.park(step, call, f"agent_{call.id}", "agent", None, text=child.lane)


def answer_of(child: Step) -> CallOutcome:
    """Return the outcome of a delegation whose lane has come to rest."""
    record = child.record(child.state.last_run or "")
    if record.status != "completed" or record.entry_id is None:
        return failed(f"The work was not finished ({record.reason}). Some of it may have been done.")
    reply = child.edit.entry(record.entry_id, blobs=False)
    assert isinstance(reply, MessageEntry)
    return CallOutcome(content=reply.message.text)


def owed(step: Step) -> dict[str, bool]:
    stored = step.edit.value(keys.OWED_RESULTS.of(step.lane))
    if stored is None:
        return {}
    is_current = stored.last_run == step.state.last_run
    return {call_id: noted for call_id, noted in stored.calls.items() if is_current or step.call(call_id)}


def put_owed(step: Step, call_ids: dict[str, bool]) -> None:
    stored = keys.OwedResults(step.state.last_run, call_ids) if call_ids else None
    step.edit.put_value(keys.OWED_RESULTS.of(step.lane), stored)


def note_undelivered(step: Step) -> None:
    """The connection that asked for these results is gone."""
    call_ids = owed(step)
    for call_id, is_noted in call_ids.items():
        if not is_noted:
            step.emit(events.VoiceDelivery, call_id=call_id, delivered=False)
    put_owed(step, dict.fromkeys(call_ids, True))


def close(step: Step, status: Outcome, failure: Failure | None) -> None:
    """Leave a history that any model takes. Calls that are open go on as background tasks."""
    voice = talking(step)
    for call in step.calls():
        if call.status == "behind":
            calls.finish_unrun(step, call)
    make_late(step)
    _make_tasks(step)
    if voice.heard:
        step.append(
            MessageEntry(message=AssistantMessage(voice.heard, model=voice.model), agent=step.state.agent)
        )
    handoffs.complete(step)
    note_undelivered(step)
    if any(quota.concurrent for quota in step.edit.quotas):
        step.edit.quota_books.put_slots(step.lane, (), 0.0, taken=False)
    reason = failure.kind if failure else voice.aborting or voice.reason or "crash"
    # The call's record takes its reason from this field.
    step.update_operation(aborting=reason)
    step.emit(events.VoiceEnd, status=status, reason=reason, usage=step.operation.usage, failure=failure)
