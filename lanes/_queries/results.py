"""Reading how a run stands, from the store alone, so that any process can."""

from collections.abc import Iterable

from attrs import evolve

from lanework.lanes._records import keys
from lanework.lanes._records.entries import MessageEntry
from lanework.lanes._records.errors import InputRemoved, NotFound
from lanework.lanes._records.journal import View
from lanework.lanes._records.records import Failure, Pending, RunRecord, RunResult
from lanework.lanes._records.state import OpenCall, Run
from lanework.lanes._transitions.step import lane_state, open_calls


def read_pending(view: View, lane: str) -> list[Pending]:
    """What the lane's calls wait for. A sub-agent's requests stand in for the wait on it."""
    return _pending_of(view, open_calls(view, lane))


def _pending_of(view: View, calls: Iterable[OpenCall]) -> list[Pending]:
    pending: list[Pending] = []
    for call in calls:
        if child := call.child_lane:
            pending += read_pending(view, child)
        elif call.wait is not None and call.wait.kind != "calls":
            pending.append(evolve(call.wait, args=call.args))
    return pending


def read_result(view: View, run_id: str) -> RunResult | None:
    """Return an operation's result, or None while it is running."""
    record = view.run(run_id)
    if record is None:
        raise NotFound(f"The session {view.session!r} has no run {run_id!r}.")
    if record.kind == "call":
        return _host_call_result(view, record)
    if record.status == "running" or record.status == "interrupted":
        return _if_held_up(view, record, task=None) if record.kind == "undo" else None
    if record.undo_id is not None:
        # A run that is undone by itself is not over until that is.
        undo = read_result(view, record.undo_id)
        if undo is None or undo.status == "waiting":
            return undo and evolve(undo, run_id=run_id, usage=record.usage)
    if record.status == "waiting":
        return _waiting(view, record.lane, run_id)
    entry = view.entry(record.entry_id) if record.entry_id else None
    text, truncated, failure = "", False, None
    if isinstance(entry, MessageEntry):
        text = entry.message.text
        truncated = getattr(entry.message, "stop", None) == "length"
    if record.status == "failed":
        failure = Failure(record.reason or "unknown", record.error or "")
    return RunResult(
        status=record.status,
        run_id=run_id,
        text=text,
        output=record.output,
        usage=record.usage,
        paused=record.paused,
        truncated=truncated,
        failure=failure,
    )


def _if_held_up(view: View, record: RunRecord, *, task: str | None) -> RunResult | None:
    """The record of an undo or of a host's call stays "running" while it waits, so its calls must tell."""
    calls = [call for call in open_calls(view, record.lane) if call.task_of == task]
    if any(call.cancelled or call.standing in ("runnable", "delegating") for call in calls):
        return None
    pending = tuple(_pending_of(view, calls))
    return RunResult(status="waiting", run_id=record.id, pending=pending) if pending else None


def _host_call_result(view: View, record: RunRecord) -> RunResult | None:
    result = view.value(keys.TASK_RESULTS.of(record.id))
    if result is None:
        return _if_held_up(view, record, task=record.id)
    ended = RunResult(status="completed", run_id=record.id, text=result.text, usage=record.usage)
    if record.status == "failed":
        return evolve(ended, status="failed", failure=Failure("tool", f"{result.name} failed: {result.text}"))
    return evolve(ended, status="aborted") if record.status == "aborted" else ended


def _waiting(view: View, lane: str, run_id: str | None) -> RunResult:
    result = RunResult(
        status="waiting",
        run_id=run_id,
        pending=tuple(read_pending(view, lane)),
        paused=view.count_paused(lane),
    )
    run = lane_state(view, lane).operation
    if run_id is None or not isinstance(run, Run) or run.reply is None:
        return result
    reply = view.entry(run.reply)
    assert isinstance(reply, MessageEntry)
    return evolve(result, text=reply.message.text, usage=run.usage)


def read_input_result(view: View, input_id: str, *, until_taken: bool) -> RunResult | None:
    item = view.input(input_id, blobs=False)
    if item is None:
        raise NotFound(f"The session {view.session!r} has no input {input_id!r}.")
    if item.status == "removed":
        raise InputRemoved(f"The input {input_id} was removed from the queue.")
    if item.status == "delivered":
        return read_result(view, item.run_id) if item.run_id else RunResult(status="completed", run_id=None)
    if not until_taken and (item.status != "queued" or lane_state(view, item.lane).is_waiting):
        return _waiting(view, item.lane, None)
    return None


def can_progress(view: View, lane: str) -> bool:
    """Whether the lane will do more without anybody's help: it has work, a timer or a busy lane below."""
    state = lane_state(view, lane)
    if state.has_work or state.is_in_line or state.round.delegating or state.tasks.delegating:
        return True
    if state.round.sleeping or state.tasks.sleeping:
        return True
    if state.summary_lane and lane_state(view, state.summary_lane).has_work:
        return True
    if not state.has_children:
        return False
    # A sub-agent that sleeps counts as stalled, so its own lane has to tell.
    return any(call.child_lane and can_progress(view, call.child_lane) for call in open_calls(view, lane))
