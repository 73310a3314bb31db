"""What callers ask of a lane. Any process may apply these, whoever owns the session."""

from typing import Any, Literal

from attrs import evolve

from lanework.lanes._records import events, keys
from lanework.lanes._records.entries import CustomEntry, MessageEntry
from lanework.lanes._records.errors import LaneBusy, LimitExceeded, NotFound, RequestConflict, TargetChanged
from lanework.lanes._records.journal import Edit
from lanework.lanes._records.records import IN_QUEUE, ApprovalPolicy, Input, Pending
from lanework.lanes._records.state import Compacting, LaneState, Navigating, Run, Settings, Talking, Undoing
from lanework.lanes._transitions import (
    calls,
    endings,
    handoffs,
    operations,
    queues,
    signals,
    summaries_ahead,
    voice,
)
from lanework.lanes._transitions.step import Step, position_at
from lanework.providers import AssistantMessage, Usage, UsageError, UserMessage
from lanework.providers.encoding import to_json

WhenBusy = Literal["raise", "steer", "follow_up", "next_run", "interrupt"]


def open_lane(step: Step, agent: str, at: str | None, settings: Settings) -> LaneState:
    if step.edit.lane(step.lane) is None:
        operations.require_entry(step, at)
        hidden = handoffs.filtered_up_to(step.edit, at)
        state = LaneState(agent=agent, settings=settings, filtered_handoffs=hidden)
        step.edit.put_lane(step.lane, evolve(state, **position_at(step.edit, at)))
        if at is not None:
            step.edit.put_value(keys.LANE_ORIGINS.of(step.lane), at)
    return step.state


def admit(step: Step, item: Input, when_busy: WhenBusy, operation_id: str | None) -> None:
    """Give a new input its place."""
    if item.kind != "append":
        operations.require_unlocked(step.lane, step.state)
    operation = step.state.operation
    if operation_id is not None and not _is_current_run(step, operation_id):
        raise TargetChanged(f"{operation_id} is no longer running on the lane {step.lane!r}.")
    if operation is None and item.kind == "append":
        queues.deliver(step, item)
        return
    if operation is None and item.status == "queued":
        queues.start_run(step, item)
        return
    if step.state.queued >= (max_queue := step.edit.limits.queue_length):
        raise LimitExceeded(f"The queue of the lane {step.lane!r} is at its limit of {max_queue:,} inputs.")
    if operation is not None:
        interrupted = _was_interrupted(step)
        if isinstance(operation, Talking) and not interrupted:
            voice.require_fit(operation, item)
        if when_busy == "interrupt":
            endings.abort(step, "interrupt", abandon=True)
        elif when_busy == "raise" and not (
            interrupted or isinstance(operation, Compacting | Navigating | Undoing)
        ):
            advice = "Wait for it"
            if step.state.is_waiting:
                advice = "That run is itself waiting, and pending() says for what. See to that"
            raise LaneBusy(
                f"The lane {step.lane!r} is busy with {operation.id}. "
                f'{advice}, or pass when_busy="steer", "follow_up", "next_run" or "interrupt".'
            )
        item = evolve(item, after_crash=interrupted)
    queues.enqueue(step, item)


def repeated(earlier: Input, item: Input) -> str:
    """Return the id of the input that has `item`'s request id, or raise if their content differs."""
    # Of an input that a guard changed, only the start of the digest is kept.
    if not (item.digest.startswith(earlier.digest) or earlier.digest.startswith(item.digest)):
        raise RequestConflict(
            f"The request_id {item.request_id!r} was already used for other input. Give new input a new id."
        )
    return earlier.id


def _was_interrupted(step: Step) -> bool:
    state, run = step.state, step.state.operation
    if isinstance(run, Run) and (run.recovered or run.suspended == "close"):
        return True
    epoch = step.edit.live_epoch
    if epoch is not None and state.driver in (None, epoch):
        return False
    return state.has_work or bool(calls.working_family(step.edit, step.lane))


def _is_current_run(step: Step, run_id: str | None) -> bool:
    run = step.state.operation
    return isinstance(run, Run | Talking) and run_id in (None, run.id) and not run.aborting


def continue_run(step: Step, run_id: str | None) -> str:
    if run_id not in (None, step.state.last_run):
        raise TargetChanged(f"{run_id} is no longer the last run of the lane {step.lane!r}.")
    operations.require_idle(step)
    operations.require_unlocked(step.lane, step.state)
    last = step.record(step.state.last_run) if step.state.last_run else None
    if (last is None or last.status == "completed") and not _is_unanswered(step):
        raise UsageError(
            f"The lane {step.lane!r} has no failed or aborted run to continue, and nothing to answer."
        )
    if last is None:
        return queues.start_run(step, None)
    return queues.start_run(step, None, parent_id=last.id, metadata=last.metadata, unattended=last.unattended)


def _is_unanswered(step: Step) -> bool:
    """Whether the branch ends in something other than an answer, as after a fork or a navigation."""
    tip = step.state.tip
    while tip is not None:
        entry = step.edit.entry(tip, blobs=False)
        if isinstance(entry, MessageEntry):
            reply = entry.message
            return not isinstance(reply, AssistantMessage) or reply.is_fragment or bool(reply.tool_calls)
        tip = entry.parent_id
    return False


def _own_input(step: Step, input_id: str) -> Input | None:
    item = step.edit.input(input_id)
    return item if item is not None and item.lane == step.lane and item.status != "removed" else None


def remove_queued(step: Step, input_id: str) -> Literal["removed", "already_consumed", "not_found"]:
    item = _own_input(step, input_id)
    if item is None:
        return "not_found"
    if item.status not in IN_QUEUE:
        return "already_consumed"
    queues.change(step, item, status="removed", message=None)
    return "removed"


def promote_queued(
    step: Step, input_id: str, operation_id: str | None
) -> Literal["promoted", "target_changed", "not_found"]:
    item = _own_input(step, input_id)
    if item is None or item.status not in IN_QUEUE:
        return "not_found"
    if not isinstance(item.message, UserMessage):
        raise UsageError(f"The input {input_id} is an assistant message, which cannot steer.")
    if not _is_current_run(step, operation_id):
        return "target_changed"
    queues.change(step, item, kind="steer", status="queued")
    return "promoted"


def clear_queue(step: Step) -> list[Input]:
    removed = step.edit.queue(step.lane)
    for item in removed:
        queues.change(step, item, status="removed", message=None)
    return removed


def resume_queue(step: Step) -> int:
    operations.require_unlocked(step.lane, step.state)
    paused = step.edit.queue(step.lane, statuses=["paused"])
    for item in paused:
        queues.change(step, item, status="queued")
    return len(paused)


def abort(
    step: Step, operation_id: str | None, reason: str, *, abandon: bool
) -> tuple[Literal["aborted", "idle", "target_changed"], str | None]:
    """Return the verdict, and the operation that is being stopped."""
    operation = step.state.operation
    if operation_id is None or (operation is not None and operation.id == operation_id):
        summaries_ahead.stop(step)
    if operation is None and (operation_id is not None or not step.state.has_calls):
        return "idle", None
    if operation is not None and operation_id not in (None, operation.id):
        return "target_changed", None
    endings.abort(step, reason, abandon=abandon)
    return "aborted", operation.id if operation else None


def set_lock(step: Step, reason: str | None) -> str | None:
    """Lock or unlock. Return the operation that locking aborts."""
    step.revise(lock=reason)
    step.emit(events.ValueUpdate, key="lock", value=reason)
    return abort(step, None, "lock", abandon=False)[1] if reason is not None else None


def configure(step: Step, changes: dict[str, Any]) -> None:
    step.update(settings=evolve(step.state.settings, **changes))
    step.emit(events.ConfigUpdate, changed=tuple(changes))


def append_custom(step: Step, entry: CustomEntry) -> CustomEntry:
    """Custom entries land at once. What they project is placed after the results of an open round."""
    if isinstance(step.state.operation, Navigating):
        operations.require_idle(step)
    return step.append(entry)


def record_usage(step: Step, usage: Usage, purpose: str, details: Any, request_id: str | None) -> None:
    if request_id is not None:
        key, line = keys.RECORDED_USAGE.of(request_id), [step.lane, to_json(usage), purpose, details]
        if (earlier := step.edit.value(key)) == line:
            return
        if earlier is not None:
            raise RequestConflict(f"The request_id {request_id!r} was already used for other usage.")
        step.edit.put_value(key, line)
    step.spend(usage, purpose=purpose, details=details)


def cancel_task(
    step: Step, task_id: str
) -> Literal["requested", "already_requested", "settled", "not_found"]:
    call = step.call(task_id)
    if call is None or call.task_of is None or call.outer is not None:
        ended = step.edit.value(keys.ENDED_TASKS.of(task_id))
        return "settled" if ended and ended.lane == step.lane else "not_found"
    if call.cancelled:
        return "already_requested"
    step.update_call(call, cancelled="task")
    if child := call.child_lane:
        endings.abort(step.on(child), "parent")
    return "requested"


def decide(step: Step, kind: str, request_id: str, answer: keys.WaitAnswer, *, always: bool = False) -> str:
    """Answer a request of this lane or of its sub-agents. Return the run that the caller should follow."""
    request = step.edit.value(keys.DECISIONS.of(request_id))
    lineage = _lanes_above(step.on(request["lane"]), request["run"]) if request else {}
    if request is None or step.lane not in lineage or request["kind"] != kind:
        what = kind if kind in ("approval", "question") else f"request of the kind {kind!r} with the id"
        raise NotFound(f"The lane {step.lane!r} has no {what} {request_id!r}. pending() lists them.")
    if (earlier := request.get("answer")) is not None:
        if "rule" in earlier:
            raise RequestConflict(f"The {kind} {request_id} was already closed by its {earlier['rule']}.")
        is_same = _as_choices(earlier["value"]) == _as_choices(answer["value"])
        if not is_same or earlier.get("args") != answer.get("args"):
            raise RequestConflict(f"The {kind} {request_id} was already decided otherwise.")
    else:
        [call] = step.edit.calls_waiting_for(kind, request_id)
        assert call.wait is not None
        if kind == "question":
            _check_answer(call.wait, _as_choices(answer["value"]))
        calls.wake(step.on(request["lane"]), call, answer)
    if always and request["tool"] not in (granted := calls.read_policy(step.edit).always_allow):
        set_policy(step.edit, always_allow=(*granted, request["tool"]))
    record = step.record(lineage[step.lane])
    if record.kind == "undo" and record.parent_id and step.record(record.parent_id).undo_id == record.id:
        # The caller is waiting to hear how that run ended, and not that its undo went well.
        return record.parent_id
    return record.id


def _lanes_above(step: Step, run_id: str) -> dict[str, str]:
    """The lane and those it works for, each with the run to follow there."""
    runs = {step.lane: run_id}
    while (parent := step.state.parent) is not None:
        step = step.on(parent.lane)
        # A background sub-agent outlives the run that started it, so its own run is the one to follow.
        call = step.call(parent.call_id)
        run_id = run_id if call is not None and call.task_of else parent.run_id
        runs[step.lane] = run_id
    return runs


def _as_choices(answer: Any) -> list[Any]:
    return answer if isinstance(answer, list) else [answer]


def _check_answer(question: Pending, choices: list[str]) -> None:
    if not question.multiple and len(choices) != 1:
        raise UsageError(f"The question {question.id} takes one answer, not {len(choices)}.")
    for choice in choices:
        if not question.free_text and choice not in question.options:
            raise UsageError(f"{choice!r} is not one of the options: {', '.join(question.options)}.")
        if not choice.strip():
            raise UsageError("The answer is empty.")


def set_policy(edit: Edit, **changes: Any) -> ApprovalPolicy:
    policy = evolve(calls.read_policy(edit), **changes)
    edit.put_value(keys.APPROVAL_POLICY, policy)
    edit.add_event(events.ValueUpdate, None, None, {"key": "approval_policy", "value": to_json(policy)})
    return policy


def signal(edit: Edit, name: str, value: Any, request_id: str | None) -> int:
    """Wake every call that waits for `name`, or keep the signal for the next one. Return how many woke."""
    if request_id is not None and (earlier := edit.value(keys.SENT_SIGNALS.of(request_id))) is not None:
        if earlier["signal"] != [name, value]:
            raise RequestConflict(f"The request_id {request_id!r} was already used for another signal.")
        return earlier["woken"]
    calls.expire(edit, edit.now)
    waiting = edit.calls_waiting_for("signal", name)
    for call in waiting:
        assert call.wait is not None
        calls.wake(Step(edit, call.wait.lane), call, {"value": value})
    if not waiting:
        signals.keep(edit, name, value)
    if request_id is not None:
        sent = keys.SentSignal(signal=[name, value], woken=len(waiting))
        edit.put_value(keys.SENT_SIGNALS.of(request_id), sent)
    return len(waiting)
