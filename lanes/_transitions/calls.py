"""Tool calls and background tasks.

Approvals, questions, signals, timers and sub-agents are one mechanism: `park` stores what a call
waits for, and `wake` stores the answer as a memo of the call and makes it ready again.

The model, a tool, the host and an undo all make their calls in this one way. They differ only in where the
result goes, which `results` decides.
"""

from typing import Any

from attrs import evolve, frozen

from lanework.lanes._records import events, keys
from lanework.lanes._records.journal import Edit, View
from lanework.lanes._records.records import REQUEST_KINDS, ApprovalPolicy, Input, Pending
from lanework.lanes._records.state import LaneState, OpenCall, Parent, Run, Settings, Talking
from lanework.lanes._transitions import queues, results, signals, undo_marks
from lanework.lanes._transitions.outcomes import (
    CANCELLED,
    NOT_RUN,
    CallOutcome,
    failed,
    left_running,
    refused,
    unknown,
)
from lanework.lanes._transitions.step import Step, lane_state, new_id, open_calls
from lanework.providers import UserMessage
from lanework.providers.read_only import read_only


@frozen(kw_only=True)
class Clearance:
    """What validation and the guards made of a call."""

    name: str
    args: dict[str, Any]
    safe: bool
    read_only: bool
    background: bool
    approval: str | None = None
    approval_timeout: float | None = None
    # A person has approved other values, so no standing approval stands in for asking them again.
    asks_again: bool = False


def read_policy(view: View) -> ApprovalPolicy:
    return view.value(keys.APPROVAL_POLICY) or _NO_POLICY


_NO_POLICY = ApprovalPolicy()


def start(step: Step, call: OpenCall, clearance: Clearance) -> OpenCall | None:
    """Commit the intent to run and return the started call, unless it is refused or must wait."""
    if call.cancelled:
        return None
    policy = read_policy(step.edit)
    if clearance.name != call.name:
        call = step.update_call(call, name=clearance.name)
    approval_id = f"approval_{call.id.removeprefix('call_')}" + "_again" * call.approvals
    if policy.read_only and not clearance.read_only:
        if clearance.approval is not None:
            step.emit(
                events.ApprovalResolved, id=approval_id, call_id=call.id, approved=False, rule="read_only"
            )
        finish(
            step,
            call,
            refused(call, f"Blocked: this session is read-only, and {call.name} is not.", cause="accident"),
        )
        return None
    if clearance.approval is not None:
        rule = _standing_approval(policy, call)
        if rule is None or clearance.asks_again or step.record(run_of(step, call)).unattended:
            is_as_made = not call.approvals and clearance.args == call.args
            call = step.update_call(
                call,
                args=clearance.args,
                fixed=True,
                approvals=call.approvals + 1,
                is_as_made=is_as_made,
                shown_args=None if clearance.args == call.shown_args else call.shown_args,
            )
            park(step, call, approval_id, "approval", clearance.approval_timeout, text=clearance.approval)
            return None
        step.emit(events.ApprovalResolved, id=approval_id, call_id=call.id, approved=True, rule=rule)
    if call.undoes is not None and not undo_marks.claim(step, call):
        finish(step, call, evolve(failed("Another undo has taken it in hand."), undo_status="needless"))
        return None
    if not call.ran:
        # Starting again after a crash is no progress: this call may be what kills the process.
        step.note_progress()
    call = step.update_call(
        call,
        status="started",
        args=clearance.args,
        fixed=True,
        safe=clearance.safe,
        in_doubt=False,
        is_as_made=False,
    )
    started = {
        "call_id": call.id,
        "name": call.name,
        "args": read_only(call.args),
        "read_only": clearance.read_only,
    }
    if not call.is_the_models or call.is_late:
        step.emit(events.ToolStart, call.task_of, **started, **results.origin(call))
    elif call.task_of is None:
        step.emit(events.ToolStart, **started)
        if clearance.background:
            accepted = f"Accepted as background task {call.id}. Its outcome will come in a later message."
            results.append_result(step, call, CallOutcome(content=accepted, details={"task_id": call.id}))
            call = step.update_call(call, task_of=step.operation.id)
            step.emit(events.TaskStart, task_id=call.id, name=call.name)
    return call


def _standing_approval(policy: ApprovalPolicy, call: OpenCall) -> str | None:
    """Return the rule that approves the call without asking, if there is one."""
    if call.name in policy.always_allow:
        return "always_allow"
    return "approve_all" if policy.approve_all else None


def release_next(step: Step) -> None:
    """Once no call is ahead of those that are behind, let the next go: one alone, or all up to such a one."""
    counts = step.state.round
    if counts.behind != counts.total:
        return
    is_first = True
    while step.state.round.behind:
        call = step.edit.first_call_behind(step.lane)
        assert call is not None
        if is_first or not call.sequential:
            step.update_call(call, status="ready")
        if call.sequential:
            return
        is_first = False


def run_of(step: Step, call: OpenCall) -> str:
    return call.task_of or step.operation.id


def finish(step: Step, call: OpenCall, outcome: CallOutcome) -> None:
    if call.wait is not None:
        _close_request(step, call, {"rule": "abort"})
    parent = step.state.parent
    if parent is not None and outcome.certainty == "still_running":
        # The call that waits for this sub-agent must not claim later that everything has stopped.
        above = step.on(parent.lane)
        if waiting_call := above.call(parent.call_id):
            above.update_call(waiting_call, lingers=True)
    if call.has_memos:
        _stop_inner_calls(step, call, even_if_started=bool(call.cancelled) or outcome.was_cut_short)
        step.edit.drop_values(keys.MEMOS.under(call.id))
    if outcome.usage is not None:
        step.spend(outcome.usage, run=call.task_of, purpose="tool")
    step.close_call(call)
    results.deliver(step, call, outcome)
    if outcome.terminate and call.task_of is None and isinstance(step.operation, Run | Talking):
        step.update_operation(terminate=True)


def _stop_inner_calls(step: Step, call: OpenCall, *, even_if_started: bool) -> None:
    """A call that is in the middle of its effect is let finish, so that its outcome is known."""
    made = keys.Keys[Any](keys.MEMOS.under(call.id).prefix + keys.INNER_CALL_PREFIX, Any)
    for number in step.edit.values(made):
        inner = step.call(f"{call.id}.{number}")
        if inner is not None and not inner.cancelled and (even_if_started or inner.status != "started"):
            step.update_call(inner, cancelled="task")


def finish_unrun(step: Step, call: OpenCall, *, is_left_running: bool = False) -> None:
    """Close a call that will get no result of its own, saying how far it got.

    One that had started was cut off by a crash, unless it `is_left_running` by a driver that gave up on it.
    """
    if call.lingers or _has_started_below(step.edit, call):
        outcome = left_running()
    elif call.status == "started":
        outcome = left_running() if is_left_running else unknown()
    elif call.in_doubt:
        outcome = unknown()
    else:
        outcome = unknown(CANCELLED) if call.ran else failed(NOT_RUN, "accident")
    if call.cancelled == "deadline":
        outcome = evolve(outcome, content=f"Timed out. {outcome.content}", cause=None)
    finish(step, call, outcome)


def _has_started_below(view: View, call: OpenCall) -> bool:
    """Whether a tool of the call's sub-agent, or of one further down, may still be running."""
    if call.child_lane is None:
        return False
    return any(
        each.lingers or each.status == "started" or _has_started_below(view, each)
        for each in open_calls(view, call.child_lane)
    )


def put_in_doubt(step: Step, call: OpenCall, *, has_timed_out: bool = False) -> None:
    """Have a job find out whether the call took effect. Until then it does not run again."""
    timeouts = call.timeouts + has_timed_out
    step.update_call(call, status="ready", ran=True, in_doubt=True, doubts=call.doubts + 1, timeouts=timeouts)


def remember(step: Step, call: OpenCall, key: str, value: Any) -> OpenCall:
    step.edit.put_value(keys.MEMOS.under(call.id).of(key), [value])
    return step.update_call(call, has_memos=True)


def keep_memo(step: Step, call: OpenCall, key: str, value: Any) -> None:
    """Store a tool's own memo, which shows that the tool is getting on."""
    remember(step, call, key, value)
    step.note_progress()


_REQUESTED: dict[str, type[events.Event]] = {
    "approval": events.ApprovalRequested,
    "question": events.QuestionRequested,
    "tool": events.ClientToolRequested,
    "outcome": events.OutcomeRequested,
}


def park(step: Step, call: OpenCall, wait_id: str, kind: Any, timeout: float | None, **details: Any) -> None:
    if call.cancelled or (call.outer is not None and step.call(call.outer) is None):
        finish(step, call, unknown(CANCELLED))
        return
    deadline = None if timeout is None else step.edit.now + timeout
    wait = Pending(
        id=wait_id, kind=kind, lane=step.lane, call_id=call.id, tool=call.name, deadline=deadline, **details
    )
    asked = step.edit.now if kind in REQUEST_KINDS else None
    call = step.update_call(call, status="parked", wait=wait, asked=asked, ran=call.ran or kind != "approval")
    if not step.state.has_work:
        # A call that polls parks again and again. That must not excuse another step that kills the process.
        step.note_progress()
    if kind in REQUEST_KINDS:
        request = keys.Decision(kind=kind, lane=step.lane, run=run_of(step, call), tool=call.name)
        step.edit.put_value(keys.DECISIONS.of(wait.id), request)
        step.emit(_REQUESTED[kind], call.task_of, request=evolve(wait, args=read_only(call.args)))
    elif kind == "signal" and (early := signals.take(step.edit, wait.text)):
        wake(step, call, {"value": early[0]})


def delegate(
    step: Step, call: OpenCall, wait_id: str, agent: str, message: UserMessage, timeout: float | None
) -> None:
    """Park a call on a new lane that runs `agent`."""
    if call.cancelled or (call.outer is not None and step.call(call.outer) is None):
        finish(step, call, unknown(CANCELLED))
        return
    child = step.on(f"{agent}/{wait_id}")
    origin = step.record(run_of(step, call))
    parent = Parent(lane=step.lane, call_id=call.id, run_id=origin.id, depth=step.state.depth + 1)
    settings = Settings(cwd=step.state.settings.cwd)
    step.edit.put_lane(child.lane, LaneState(agent=agent, parent=parent, settings=settings))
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


def wake(step: Step, call: OpenCall, answer: keys.WaitAnswer) -> None:
    """End a call's wait, and keep the answer for when its tool runs again."""
    wait = call.wait
    assert wait is not None
    _close_request(step, call, answer)
    call = step.update_call(call, status="ready", wait=None, asked=None, child_stalled=False)
    if wait.kind != "approval":
        remember(step, call, wait.id, answer)
    elif not answer.get("value"):
        why = "Nobody approved it in time." if answer.get("rule") == "deadline" else answer.get("reason")
        finish(step, call, refused(call, f"Denied: {why or 'A person refused this call.'}"))
    elif answer.get("args", call.args) != call.args:
        step.update_call(call, args=answer["args"], shown_args=call.args, fixed=False, is_as_made=False)


def _close_request(step: Step, call: OpenCall, answer: keys.WaitAnswer) -> None:
    wait = call.wait
    if wait is None or wait.kind not in REQUEST_KINDS:
        return
    key = keys.DECISIONS.of(wait.id)
    request = step.edit.value(key)
    assert request is not None
    request["answer"] = answer
    step.edit.put_value(key, request)
    common: dict[str, Any] = {
        "id": wait.id,
        "call_id": call.id,
        "by": answer.get("by"),
        "rule": answer.get("rule"),
    }
    if wait.kind == "approval":
        approved = bool(answer.get("value"))
        if answer.get("args", call.args) != call.args:
            common |= {"args": read_only(answer["args"]), "original_args": read_only(call.args)}
        step.emit(
            events.ApprovalResolved, call.task_of, approved=approved, reason=answer.get("reason"), **common
        )
    elif wait.kind == "question":
        step.emit(events.QuestionAnswered, call.task_of, answer=answer.get("value"), **common)
    elif wait.kind == "outcome":
        verdict = answer.get("value")
        step.emit(
            events.OutcomeSettled, call.task_of, done=None if verdict is None else bool(verdict), **common
        )


def expire(edit: Edit, now: float) -> None:
    """End the session's waits that are past their deadline."""
    for lane in edit.lanes_due(now):
        step = Step(edit, lane)
        for call in edit.calls_due(lane, now):
            assert call.wait is not None
            if call.child_lane is None:
                wake(step, call, {"rule": "deadline"})
            else:
                # The call ends once its sub-agent has stopped, which `settle` sees to.
                wait = evolve(call.wait, deadline=None)
                step.update_call(call, cancelled=call.cancelled or "deadline", wait=wait)


def family(view: View, lane: str) -> dict[str, LaneState]:
    """Return the lane, and every sub-agent's lane that it is waiting for."""
    lanes = {lane: lane_state(view, lane)}
    if lanes[lane].has_children:
        for call in view.calls(lane):
            if call.child_lane is not None:
                lanes |= family(view, call.child_lane)
    return lanes


def working_family(view: View, lane: str) -> dict[str, LaneState]:
    """Return the lanes of the `family` that have work, without reading those that wait."""
    state = lane_state(view, lane)
    if not state.has_children:
        return {lane: state} if state.has_work else {}
    return {name: each for name, each in view.working_lanes().items() if lane in lineage(view, name)}


def lineage(view: View, lane: str) -> list[str]:
    """Return the lane, and then each lane above that it works for."""
    lanes = [lane]
    while (parent := lane_state(view, lanes[-1]).parent) is not None:
        lanes.append(parent.lane)
    return lanes
