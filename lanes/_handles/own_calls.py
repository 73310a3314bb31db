"""The host's own calls, and taking calls back."""

from collections.abc import Callable
from typing import Any

from lanework.lanes._agents.agent import varies_by_run
from lanework.lanes._agents.setup import Setup, agent_for, with_current_tools
from lanework.lanes._engine.engine import Engine
from lanework.lanes._engine.inner_calls import digest_of
from lanework.lanes._engine.recovering import tool_to_undo
from lanework.lanes._handles.waiting import refuse_self_wait, require_agents, wait_until
from lanework.lanes._records import keys
from lanework.lanes._records.errors import LaneBusy, NotFound, OperationAborted
from lanework.lanes._records.journal import View
from lanework.lanes._records.limits import checked_name, checked_text
from lanework.lanes._records.records import UndoneCall, UndoReport, UndoStatus
from lanework.lanes._records.state import OpenCall, Undoing
from lanework.lanes._transitions import operations, own_calls, undo_marks, undo_plan, undoing
from lanework.lanes._transitions.outcomes import CallOutcome
from lanework.lanes._transitions.step import Step, lane_state, open_calls
from lanework.providers import ToolResultMessage, UsageError


async def call(
    engine: Engine,
    session: str,
    lane: str,
    name: str,
    args: dict[str, Any] | None,
    request_id: str | None,
    by: str | None,
    **record: Any,
) -> ToolResultMessage:
    checked_text(by, "by")
    name = checked_name(name, "A tool's name")
    if not isinstance(args, dict | None):
        raise UsageError(f"args must be a dict, not {type(args).__name__}.")
    given = engine.limits.checked_value(args or {}, "The arguments")
    if request_id is not None:
        request_id = checked_name(request_id, "A request_id")

    def open_call(step: Step) -> str:
        agent = engine.agents.get(step.state.agent)
        is_repeat = request_id is not None and step.edit.value(keys.HOST_CALLS.of(request_id)) is not None
        if agent is not None and not (is_repeat or varies_by_run(agent)):
            setup = Setup(agent, step.state.settings)
            if setup.tool_named(name) is None:
                raise NotFound(setup.no_such_tool(name))
        call_id = own_calls.open_host_call(
            step, name, given, request_id, digest_of(lane, name, given), by, **record
        )
        if not is_repeat:
            require_agents(engine, step.edit, lane)
        return call_id

    await refuse_self_wait(engine, session, lane)
    call_id = await engine.apply(session, lane, open_call, wake=True)
    key = keys.TASK_RESULTS.of(call_id)
    return await wait_until(engine, session, lane, lambda view: view.value(key), [("operation", call_id)])


async def undo(
    engine: Engine,
    session: str,
    lane: str,
    run_id: str | None,
    to: str | None,
    *,
    dry_run: bool,
    retry_failed: bool,
    by: str | None,
) -> UndoReport:
    checked_text(by, "by")
    if to is not None and run_id is not None:
        raise UsageError("Give a run's id or an entry to go back to, not both.")
    if to is None and run_id is None:
        run_id = await engine.journal.read(session, lambda view: lane_state(view, lane).last_run)
        if run_id is None:
            return UndoReport()

    def plan(view: View) -> list[OpenCall]:
        if to is not None:
            return undo_plan.back_to(view, lane, checked_name(to, "An entry's id"))
        return undo_plan.for_run(view, lane, checked_name(run_id, "A run's id"))

    if not dry_run:
        await refuse_self_wait(engine, session, lane)
        await _undo_and_wait(engine, session, lane, plan, run_id, by=by, retry_failed=retry_failed)
    marked = await engine.journal.read(
        session, lambda view: [(each, _mark(view, each)) for each in plan(view)]
    )
    items: list[tuple[UndoStatus | None, UndoneCall]] = []
    for step, mark in marked:
        is_open = mark is None or mark.begun_by is None or (mark.status == "failed" and retry_failed)
        if mark is None or (dry_run and is_open):
            mark = await _foreseen(engine, session, lane, step)
        items.append((mark.status, undo_marks.described(step, mark.detail)))
    return undo_marks.as_report(items)


async def _undo_and_wait(
    engine: Engine,
    session: str,
    lane: str,
    plan: Callable[[View], list[OpenCall]],
    run_id: str | None,
    **options: Any,
) -> None:
    def begin(step: Step) -> tuple[str | None, bool]:
        """Return the undo to wait for, and whether it is the one that was asked for."""
        if isinstance(operation := step.state.operation, Undoing):
            return operation.id, False
        operations.require_idle(step)
        steps = plan(step.edit)
        covered = {each.undoes.call_id for each in steps if each.undoes} | {run_id}
        for task in open_calls(step.edit, lane):
            if task.id in covered or task.task_of in covered:
                raise LaneBusy(f"The task {task.id} ({task.name}) has not ended. Wait for it, or cancel it.")
        undo_id = undoing.begin(step, steps, run_id, **options)
        require_agents(engine, step.edit, lane)
        return undo_id, True

    is_own = False
    while not is_own:
        undo_id, is_own = await engine.apply(session, lane, begin, wake=True)
        if undo_id is not None and await _end_of(engine, session, lane, undo_id) == "aborted":
            raise OperationAborted(
                f"{undo_id} was aborted. Undo again to go on with the calls that are left."
            )


async def _end_of(engine: Engine, session: str, lane: str, undo_id: str) -> str:
    """Wait for an undo through any approval, and return its status."""

    def status(view: View) -> str | None:
        record = view.run(undo_id)
        return record.status if record is not None and record.ended is not None else None

    return await wait_until(engine, session, lane, status, [("operation", undo_id)])


def _mark(view: View, step: OpenCall) -> keys.UndoMark | None:
    assert step.undoes is not None
    return view.value(keys.UNDO_MARKS.of(step.undoes.call_id))


async def _foreseen(engine: Engine, session: str, lane: str, step: OpenCall) -> keys.UndoMark:
    assert step.undoes is not None
    agent = engine.agent(step.agent or "")
    if varies_by_run(agent):
        agent = await agent_for(agent, await engine.run_info(session, lane, step.undoes.run_id))
        agent = await with_current_tools(agent, engine.sources)
    tool = tool_to_undo(agent, step)
    if isinstance(tool, CallOutcome):
        return keys.UndoMark(status=undo_marks.status_of(tool), detail=tool.as_message(step).text)
    if step.undoes.certainty == "unknown":
        return keys.UndoMark(
            status="unknown", detail="It will be undone if its tool finds that it took effect."
        )
    return keys.UndoMark(status="undone")
