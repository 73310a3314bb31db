"""The calls that no model makes: a tool's, and the host's.

A tool's inner call is an open call like any other, but only the outer tool's function knows its `Tool`. So
it can run only while that function is running and has reached it. If it becomes ready at another time, as
after an approval or a crash, it dozes and wakes the outer call, which runs again and rouses it.
"""

from collections.abc import Iterable
from typing import Any

from lanework.lanes._records import events, keys
from lanework.lanes._records.errors import RequestConflict
from lanework.lanes._records.records import Pending, RunRecord
from lanework.lanes._records.state import OpenCall
from lanework.lanes._transitions import calls, operations, results
from lanework.lanes._transitions.step import Step, new_id


def open_inner(
    step: Step,
    outer: OpenCall,
    number: int,
    made: keys.InnerCall,
    args: dict[str, Any],
    clearance: calls.Clearance | None,
) -> None:
    """Note the call in its outer call and open it. With a `clearance`, it also starts."""
    calls.keep_memo(step, outer, f"{keys.INNER_CALL_PREFIX}{number}", made)
    call = OpenCall(
        id=f"{outer.id}.{number}",
        name=made["name"],
        args=args,
        position=step.state.next_position,
        task_of=outer.task_of,
        cancelled=outer.cancelled,
        agent=outer.agent,
        outer=outer.id,
    )
    step.open_call(call)
    if clearance is not None:
        calls.start(step, call, clearance)


def is_dozing(call: OpenCall) -> bool:
    return call.wait is not None and (call.wait.kind, call.wait.text) == ("calls", "outer")


def is_held_up(call: OpenCall) -> bool:
    """Whether the call waits for something that may take days."""
    return call.standing in ("parked", "stalled") and not is_dozing(call)


def doze(step: Step, call: OpenCall) -> None:
    # It may have been started in the commit that opened it, but its function was never entered.
    call = step.update_call(call, status="ready")
    if call.cancelled or step.call(call.outer or "") is None:
        calls.finish_unrun(step, call)
        return
    step.update_call(call, status="parked", wait=_wait_for(step, call, "outer"))
    results.wake_outer(step, call)


def rouse(step: Step, call_id: str) -> None:
    call = step.call(call_id)
    if call is not None and is_dozing(call):
        step.update_call(call, status="ready", wait=None)


def await_inner(step: Step, outer: OpenCall, call_ids: Iterable[str]) -> None:
    """Park the outer call until one of these can go on, or have it run again if one already can."""
    outer = step.update_call(outer, status="ready", ran=True)
    if not outer.cancelled and all((call := step.call(each)) and is_held_up(call) for each in call_ids):
        step.update_call(outer, status="parked", wait=_wait_for(step, outer, "inner"))


def _wait_for(step: Step, call: OpenCall, whom: str) -> Pending:
    return Pending(
        id=f"calls_{call.id}", kind="calls", lane=step.lane, call_id=call.id, tool=call.name, text=whom
    )


def open_host_call(
    step: Step,
    name: str,
    args: dict[str, Any],
    request_id: str | None,
    digest: str,
    by: str | None,
    **record: Any,
) -> str:
    """Open a call as a task that is its own run. Return its id: that of the earlier one if it is a repeat."""
    edit = step.edit
    if request_id is not None and (earlier := edit.value(keys.HOST_CALLS.of(request_id))) is not None:
        if earlier[1] != digest:
            raise RequestConflict(f"The request_id {request_id!r} was already used for another call.")
        return earlier[0]
    operations.require_unlocked(step.lane, step.state)
    call_id = new_id("call")
    if request_id is not None:
        edit.put_value(keys.HOST_CALLS.of(request_id), [call_id, digest])
    place: dict[str, Any] = {"session": edit.session, "lane": step.lane, "events_after": edit.event_seq}
    edit.add_run(RunRecord(id=call_id, kind="call", started=edit.now, **place, **record))
    step.open_call(
        OpenCall(id=call_id, name=name, args=args, position=step.state.next_position, task_of=call_id)
    )
    step.emit(events.TaskStart, call_id, task_id=call_id, name=name, by=by)
    return call_id
