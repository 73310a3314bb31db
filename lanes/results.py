"""Reading how a run stands, from the store alone, so that any process can."""

from typing import TYPE_CHECKING

from attrs import evolve

from lanework.lanes.entries import MessageEntry
from lanework.lanes.errors import InputRemoved, NotFound
from lanework.lanes.journal import View
from lanework.lanes.records import Failure, Pending, RunResult
from lanework.lanes.state import LaneState
from lanework.lanes.transitions.calls import child_lane, is_waiting
from lanework.lanes.transitions.step import lane_state
from lanework.lanes.validation import InvalidArguments

if TYPE_CHECKING:
    from lanework.lanes.agent import Agent


def read_pending(view: View, lane: str) -> list[Pending]:
    """What the lane's calls wait for. A sub-agent's requests stand in for the wait on it."""
    pending: list[Pending] = []
    for call in lane_state(view, lane).calls:
        if child := child_lane(call):
            pending += read_pending(view, child)
        elif call.wait is not None:
            pending.append(evolve(call.wait, args=call.args))
    return pending


def read_result(view: View, run_id: str) -> RunResult | None:
    """Return an operation's result, or None while it is running."""
    record = view.run(run_id)
    if record is None:
        raise NotFound(f"The session {view.session!r} has no run {run_id!r}.")
    if record.status == "running":
        return None
    if record.status == "waiting":
        return _waiting(view, record.lane, run_id)
    entry = view.entry(record.entry_id) if record.entry_id else None
    return RunResult(
        status=record.status,
        run_id=run_id,
        text=entry.message.text if isinstance(entry, MessageEntry) else "",
        output=record.output,
        usage=record.usage,
        paused=record.paused,
        truncated=isinstance(entry, MessageEntry) and getattr(entry.message, "stop", None) == "length",
        failure=Failure(record.reason or "unknown", record.error or "")
        if record.status == "failed"
        else None,
    )


def _waiting(view: View, lane: str, run_id: str | None) -> RunResult:
    result = RunResult(
        status="waiting",
        run_id=run_id,
        pending=tuple(read_pending(view, lane)),
        paused=view.count_paused(lane),
    )
    run = lane_state(view, lane).operation
    reply = view.entry(run.reply) if run_id and run is not None and run.type == "run" and run.reply else None
    if run is not None and isinstance(reply, MessageEntry):
        return evolve(result, text=reply.message.text, usage=run.usage)
    return result


def read_input_result(view: View, input_id: str, *, until_taken: bool) -> RunResult | None:
    item = view.input(input_id)
    if item is None:
        raise NotFound(f"The session {view.session!r} has no input {input_id!r}.")
    if item.status == "removed":
        raise InputRemoved(f"The input {input_id} was removed from the queue.")
    if item.status == "delivered":
        return read_result(view, item.run_id) if item.run_id else RunResult(status="completed", run_id=None)
    if not until_taken and (item.status != "queued" or is_waiting(view, lane_state(view, item.lane))):
        return _waiting(view, item.lane, None)
    return None


def can_progress(view: View, state: LaneState) -> bool:
    """Whether the lane will do more without anybody's help: it has work, a timer or a busy sub-agent."""
    for call in state.calls:
        child = child_lane(call)
        if (call.wait and call.wait.kind == "timer") or (
            child and can_progress(view, lane_state(view, child))
        ):
            return True
    return state.has_work


def with_output(result: RunResult, agent: "Agent | None") -> RunResult:
    """Give a structured answer its type. It stays JSON without the agent, or if the type changed."""
    if result.output is None or agent is None or agent._output_type is None:
        return result
    try:
        return evolve(result, output=agent._output_type.build(result.output))
    except (InvalidArguments, TypeError, LookupError, AttributeError):
        return result
