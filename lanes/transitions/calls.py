"""Tool calls and background tasks.

Approvals, questions, signals, timers and sub-agents are one mechanism: `park` stores what a call
waits for, and `wake` stores the answer as a memo of the call and makes it ready again.
"""

from typing import Any, Literal

from attrs import evolve, frozen

from lanework.lanes import events
from lanework.lanes.entries import MessageEntry
from lanework.lanes.journal import View
from lanework.lanes.records import ApprovalPolicy, Input, Pending, Task
from lanework.lanes.state import Call, LaneState, Parent, Run, runnable_calls
from lanework.lanes.transitions import queues
from lanework.lanes.transitions.step import Step, lane_state, new_id
from lanework.providers import Image, Text, ToolResultMessage, Usage, UserMessage
from lanework.providers.encoding import converter, to_json
from lanework.providers.read_only import read_only
from lanework.providers.result_bounds import bounded_content

NOT_RUN = "Not run: the run ended before this call started."
CANCELLED = "Cancelled before it finished. It may have done part of its work."
STILL_RUNNING = "Cancelled, but it could not be stopped and may still be running. Its outcome is unknown."
OUTCOME_UNKNOWN = (
    "Interrupted, outcome unknown: the process stopped while this call was running. "
    "It may or may not have taken effect, so check before repeating it."
)


@frozen(kw_only=True)
class CallOutcome:
    content: str | tuple[Text | Image, ...]
    is_error: bool = False
    details: Any = None
    usage: Usage | None = None
    terminate: bool = False
    files_read: tuple[str, ...] = ()
    files_changed: tuple[str, ...] = ()


@frozen(kw_only=True)
class Clearance:
    """What validation and the guards made of a call."""

    args: dict[str, Any]
    safe: bool
    read_only: bool
    background: bool
    approval: str | None = None
    approval_timeout: float | None = None


def refused(call: Call, text: str, *, terminate: bool = False) -> CallOutcome:
    """The outcome of a call that may not run, or may not run again."""
    note = "\nIt had begun earlier, and may have done part of its work." if call.ran else ""
    return failed(text + note, terminate=terminate)


def failed(text: str, *, terminate: bool = False) -> CallOutcome:
    return CallOutcome(content=text, is_error=True, terminate=terminate)


def read_policy(view: View) -> ApprovalPolicy:
    stored = view.value("policy")
    return _NO_POLICY if stored is None else converter.structure(stored, ApprovalPolicy)


_NO_POLICY = ApprovalPolicy()


def start(step: Step, call: Call, clearance: Clearance) -> Call | None:
    """Commit the intent to run and return the started call, unless it is refused or must wait."""
    if call.cancelled:
        return None
    policy = read_policy(step.edit)
    approval_id = f"approval_{call.id.removeprefix('call_')}"
    if policy.read_only and not clearance.read_only:
        if clearance.approval is not None:
            step.emit(
                events.ApprovalResolved, id=approval_id, call_id=call.id, approved=False, rule="read_only"
            )
        finish(step, call, refused(call, f"Blocked: this session is read-only, and {call.name} is not."))
        return None
    if clearance.approval is not None:
        rule = (
            "always_allow"
            if call.name in policy.always_allow
            else "approve_all"
            if policy.approve_all
            else None
        )
        if rule is None or step.record(run_of(step, call)).unattended:
            call = step.update_call(call, args=clearance.args, fixed=True)
            park(step, call, approval_id, "approval", clearance.approval_timeout, text=clearance.approval)
            return None
        step.emit(events.ApprovalResolved, id=approval_id, call_id=call.id, approved=True, rule=rule)
    call = step.update_call(call, status="started", args=clearance.args, fixed=True, safe=clearance.safe)
    if call.task_of is None:
        step.emit(events.ToolStart, call_id=call.id, name=call.name, args=read_only(call.args))
        if clearance.background:
            accepted = f"Accepted as background task {call.id}. Its outcome will come in a later message."
            _append_result(step, call, CallOutcome(content=accepted, details={"task_id": call.id}))
            call = step.update_call(call, task_of=step.run.id)
            step.emit(events.TaskStart, task_id=call.id, name=call.name)
    return call


def run_of(step: Step, call: Call) -> str:
    return call.task_of or step.run.id


def finish(step: Step, call: Call, outcome: CallOutcome) -> None:
    if call.wait is not None:
        _close_request(step, call, {"rule": "abort"})
    parent = step.state.parent
    if (
        parent
        and outcome.content == STILL_RUNNING
        and (above := step.on(parent.lane).state.call(parent.call_id))
    ):
        step.on(parent.lane).update_call(above, lingers=True)
    if call.has_memos:
        step.edit.drop_values(f"memo/{call.id}/")
    if outcome.usage is not None:
        step.spend(outcome.usage, run=call.task_of, purpose="tool")
    step.update(calls=tuple([other for other in step.state.calls if other.id != call.id]))
    if call.task_of is not None:
        _report_task(step, call, outcome)
        return
    _append_result(step, call, outcome)
    if outcome.terminate:
        step.update_operation(terminate=True)


def finish_unrun(step: Step, call: Call, if_started: str = OUTCOME_UNKNOWN) -> None:
    """Close a call that will get no result of its own, saying how far it got."""
    below = family(step.edit, child).values() if (child := child_lane(call)) else ()
    if call.lingers or any(
        each.lingers or each.status == "started" for state in below for each in state.calls
    ):
        text = STILL_RUNNING
    else:
        text = if_started if call.status == "started" else CANCELLED if call.ran else NOT_RUN
    finish(step, call, failed(f"Timed out. {text}" if call.cancelled == "deadline" else text))


def _append_result(step: Step, call: Call, outcome: CallOutcome) -> None:
    result = ToolResultMessage(
        call_id=call.id,
        name=call.name,
        content=outcome.content,
        is_error=outcome.is_error,
        details=outcome.details,
    )
    step.append(
        MessageEntry(message=result, files_read=outcome.files_read, files_changed=outcome.files_changed)
    )
    step.emit(events.ToolEnd, result=result)


def _report_task(step: Step, call: Call, outcome: CallOutcome) -> None:
    """Queue a task's outcome in the commit that ends it, so that the model hears of it exactly once."""
    assert call.task_of is not None
    status: Literal["completed", "failed", "cancelled"]
    status = (
        "completed"
        if not outcome.is_error
        else "cancelled"
        if call.cancelled in ("task", "abort")
        else "failed"
    )
    task = Task(id=call.id, lane=step.lane, tool=call.name, run_id=call.task_of, status=status)
    step.edit.put_value(f"task/{call.id}", to_json(task))
    step.emit(events.TaskEnd, call.task_of, task_id=call.id, name=call.name, status=status)
    whole = ToolResultMessage(
        call_id=call.id, name=call.name, content=outcome.content, details=outcome.details
    )
    shown = bounded_content(whole)
    if shown != whole.content or whole.details is not None:
        step.edit.put_value(f"result/{call.id}", to_json(whole))
    origin = step.record(call.task_of)
    # After an abort, or a tool's own wish to stop, the news must not set the lane going again.
    quiet = call.cancelled == "abort" or outcome.terminate
    report = Input(
        id=new_id("input"),
        lane=step.lane,
        kind="append" if quiet else "follow_up",
        source="task",
        message=UserMessage((f"Background task {call.id} ({call.name}) {status}:", *shown)),
        metadata=origin.metadata,
        unattended=origin.unattended,
    )
    queues.enqueue(step, report)


def remember(step: Step, call: Call, key: str, value: Any) -> Call:
    step.edit.put_value(f"memo/{call.id}/{key}", [value])
    return step.update_call(call, has_memos=True)


def park(step: Step, call: Call, wait_id: str, kind: Any, timeout: float | None, **details: Any) -> None:
    if call.cancelled:
        finish(step, call, failed(CANCELLED))
        return
    deadline = None if timeout is None else step.edit.now + timeout
    wait = Pending(
        id=wait_id, kind=kind, lane=step.lane, call_id=call.id, tool=call.name, deadline=deadline, **details
    )
    call = step.update_call(call, status="parked", wait=wait, ran=call.ran or kind != "approval")
    if kind in ("approval", "question"):
        request = {"kind": kind, "lane": step.lane, "run": run_of(step, call), "tool": call.name}
        step.edit.put_value(f"request/{wait.id}", request)
        event = events.ApprovalRequested if kind == "approval" else events.QuestionRequested
        step.emit(event, call.task_of, request=evolve(wait, args=read_only(call.args)))
    elif kind == "signal" and (early := step.edit.value(f"signal/{wait.text}")):
        step.edit.put_value(f"signal/{wait.text}", early[1:] or None)
        wake(step, call, {"value": early[0]})


def delegate(
    step: Step, call: Call, wait_id: str, agent: str, message: UserMessage, timeout: float | None
) -> None:
    """Park a call on a new lane that runs `agent`."""
    if call.cancelled:
        finish(step, call, failed(CANCELLED))
        return
    child = step.on(f"{agent}/{wait_id}")
    origin = step.record(run_of(step, call))
    parent = Parent(lane=step.lane, call_id=call.id, run_id=origin.id, depth=depth_of(step.state) + 1)
    step.edit.put_lane(child.lane, LaneState(agent=agent, parent=parent))
    item = Input(
        id=new_id("input"),
        lane=child.lane,
        kind="next_run",
        message=message,
        metadata=origin.metadata,
        unattended=origin.unattended,
    )
    queues.start_run(child, item, parent_id=origin.id)
    park(step, call, wait_id, "agent", timeout, text=child.lane)


def wake(step: Step, call: Call, answer: dict[str, Any]) -> None:
    """End a wait. `answer` has a "value", or else names the "rule" or the "reason" for there being none."""
    wait = call.wait
    assert wait is not None
    _close_request(step, call, answer)
    call = step.update_call(call, status="ready", wait=None)
    if wait.kind != "approval":
        remember(step, call, wait.id, answer)
    elif not answer.get("value"):
        why = "Nobody approved it in time." if answer.get("rule") == "deadline" else answer.get("reason")
        finish(step, call, failed(f"Denied: {why or 'A person refused this call.'}"))


def _close_request(step: Step, call: Call, answer: dict[str, Any]) -> None:
    wait = call.wait
    if wait is None or wait.kind not in ("approval", "question"):
        return
    key = f"request/{wait.id}"
    step.edit.put_value(key, step.edit.value(key) | {"answer": answer})
    common = {"id": wait.id, "call_id": call.id, "by": answer.get("by"), "rule": answer.get("rule")}
    if wait.kind == "approval":
        approved = bool(answer.get("value"))
        step.emit(
            events.ApprovalResolved, call.task_of, approved=approved, reason=answer.get("reason"), **common
        )
    else:
        step.emit(events.QuestionAnswered, call.task_of, answer=answer.get("value"), **common)


def expire(step: Step, now: float) -> None:
    """End the waits that are past their deadline, on this lane and its sub-agents'."""
    for call in step.state.calls:
        wait, child = call.wait, child_lane(call)
        if wait is None or wait.deadline is None or wait.deadline > now:
            if child:
                expire(step.on(child), now)
        elif child:
            step.update_call(call, cancelled=call.cancelled or "deadline", wait=evolve(wait, deadline=None))
        else:
            wake(step, call, {"rule": "deadline"})


def family(view: View, lane: str) -> dict[str, LaneState]:
    """The lane, and every sub-agent's lane that it is waiting for."""
    lanes = {lane: lane_state(view, lane)}
    for call in lanes[lane].calls:
        if child := child_lane(call):
            lanes |= family(view, child)
    return lanes


def depth_of(state: LaneState) -> int:
    return state.parent.depth if state.parent else 0


def child_lane(call: Call) -> str | None:
    return call.wait.text if call.wait is not None and call.wait.kind == "agent" else None


def is_waiting(view: View, state: LaneState) -> bool:
    """Whether the lane's run can go no further until a person, a signal or a deadline wakes it."""
    run = state.operation
    if not isinstance(run, Run) or run.aborting or not (calls := state.round):
        return False
    runnable = runnable_calls(state)
    for call in calls:
        if call in runnable:
            return False
        if (child := child_lane(call)) and not is_stalled(view, lane_state(view, child)):
            return False
    return True


def is_stalled(view: View, state: LaneState) -> bool:
    if state.operation is not None:
        return is_waiting(view, state)
    children = [lane_state(view, child) for call in state.calls if (child := child_lane(call))]
    return not state.has_work and all(is_stalled(view, child) for child in children)
