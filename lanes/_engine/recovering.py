"""Finding out what became of a call, and working out how to take one back."""

from functools import partial
from typing import Any

import anyio
from attrs import evolve

from lanework.hooks import RunInfo
from lanework.hooks.host_code import call_anywhere, describe_error
from lanework.lanes._agents.agent import Agent, all_tools
from lanework.lanes._agents.setup import Setup
from lanework.lanes._engine.call_site import JobCallSite
from lanework.lanes._engine.clearing import arguments_for
from lanework.lanes._engine.entering import probed
from lanework.lanes._engine.jobs import Job
from lanework.lanes._records.state import OpenCall
from lanework.lanes._tools.client_tools import from_answer
from lanework.lanes._tools.companions import Done, NotDone
from lanework.lanes._tools.lookup import reached_through
from lanework.lanes._tools.signatures import read_signature
from lanework.lanes._tools.tool_context import ToolContext
from lanework.lanes._tools.tool_results import as_result
from lanework.lanes._tools.tools import Tool
from lanework.lanes._transitions import undo_plan
from lanework.lanes._transitions.outcomes import CallOutcome, failed, unknown
from lanework.providers import ToolResultMessage, UsageError

_ANY_ARGUMENTS = {"type": "object"}


def outcome_of(value: object) -> CallOutcome:
    """Return the outcome that a tool's return value, or that of a `Done`, stands for."""
    try:
        result = as_result(value)
    except UsageError as error:
        return unknown(f"The call ran, but its result is lost. {error}", None)
    return CallOutcome(
        content=result.content,
        details=result.details,
        is_error=result.is_error,
        usage=result.usage,
        certainty="unknown" if result.is_error and result.details == {"outcome": "unknown"} else "known",
    )


async def recover(
    job: Job, setup: Setup, run: RunInfo, tool: Tool, call: OpenCall
) -> tuple[Done | NotDone | None, ToolContext[Any]]:
    """Return what the tool's `recover` says of the call, and the context that it was given."""
    site = JobCallSite(job, evolve(call, in_doubt=True), run.run_id, setup, in_thread=False)
    context: ToolContext[Any] = ToolContext(site, call, run)
    verdict = None
    try:
        if tool.recover == "ask":
            verdict = await _ask_a_person(context, call)
        elif tool._recover is not None:
            function = partial(tool._recover.given(tool._values(await arguments_for(tool, call))), context)
            with anyio.move_on_after(tool.timeout):
                verdict = await call_anywhere(probed("recover", tool.name, function), abandon_on_cancel=True)
        if not isinstance(verdict, Done | NotDone | None):
            raise TypeError(f"it returned a {type(verdict).__name__}, not Done, NotDone or None")
    except Exception as error:
        job.lane.report(f"recover function of {tool.name}", error)
        verdict = None
    finally:
        context._close()
    return verdict, context


async def _ask_a_person(context: ToolContext[Any], call: OpenCall) -> Done | NotDone | None:
    question = "This call was cut off before it returned. Did it take effect?"
    if call.undoes is not None:
        # The request shows the name and the arguments of the call that is being taken back.
        question = "The undo of this call was cut off before it returned. Did the undo take effect?"
    verdict = (await context._wait("outcome", None, None, text=question)).get("value")
    if verdict is None:
        return None
    return Done(from_answer(verdict)) if verdict else NotDone()


async def undo_for(job: Job, setup: Setup, run: RunInfo, step: OpenCall) -> Tool | CallOutcome:
    """Return what a step of an undo has to call, or why it calls nothing."""
    lane, undoes = job.lane, step.undoes
    assert undoes is not None
    tool = tool_to_undo(setup.agent, step)
    if isinstance(tool, CallOutcome):
        return unknown() if step.ran else tool
    if undoes.certainty == "known":
        result = await lane.engine.journal.read(lane.session, lambda view: undo_plan.result_of(view, step))
        return await _undo_as_a_tool(tool, step, result)
    verdict, _ = await recover(job, setup, run, tool, step)
    if isinstance(verdict, Done):
        result = outcome_of(verdict.result).as_message(evolve(step, id=undoes.call_id))
        return await _undo_as_a_tool(tool, step, result)
    if step.ran:
        # The undo has begun, so it may itself be why the effect is no longer found.
        return unknown()
    if verdict is None:
        return not_undone("unknown", "It is unknown whether it took effect.")
    return not_undone("needless", "")


def tool_to_undo(agent: Agent, step: OpenCall) -> Tool | CallOutcome:
    """Return the tool whose call the step is to take back, or why there is nothing for the step to do."""
    undoes = step.undoes
    assert undoes is not None
    tool = reached_through(all_tools(agent), (*undoes.through, step.name))
    if tool is None:
        advice = " Name it in uses= of the tool that calls it." if undoes.through else ""
        return not_undone("failed", f"The agent {agent.name} has no tool named {step.name}.{advice}")
    works_through_others = undoes.has_inner_calls or tool.agent is not None
    if undoes.certainty == "still_running" and (works_through_others or not tool.read_only):
        return not_undone("unknown", "It may still be running.")
    # A workflow that is safe to run again has all its effects in its inner calls.
    if tool.read_only or (tool.undo is None and tool.replay == "safe" and undoes.has_inner_calls):
        return not_undone("needless", "")
    if undoes.certainty == "unknown" and (tool._recover is None or tool.undo is None):
        return not_undone("unknown", "It is unknown whether it took effect.")
    return not_undone("no_undo", "Its tool has no undo.") if tool.undo is None else tool


def not_undone(status: Any, why: str) -> CallOutcome:
    return evolve(failed(why), undo_status=status)


async def _undo_as_a_tool(tool: Tool, step: OpenCall, result: ToolResultMessage | None) -> Tool | CallOutcome:
    """Return the tool's `undo` as a tool of its own, which already has its arguments."""
    assert tool._undo is not None
    try:
        values = tool._values(await arguments_for(tool, step))
    except Exception as error:
        return not_undone("failed", f"Its arguments no longer fit the tool. {describe_error(error)}")
    options: dict[str, Any] = {"timeout": tool.timeout}
    if isinstance(undo := tool.undo, Tool):
        finder = undo._recover.given(values, result) if undo._recover else undo.recover
        options = {"timeout": undo.timeout, "replay": undo.replay, "recover": finder}
    function = tool._undo.given(values, result)
    # Given its signature, a tool does not check its schema, which would be half the cost of a step.
    signature = read_signature(function, _ANY_ARGUMENTS)
    return Tool(tool.name, "", _ANY_ARGUMENTS, function, signature=signature, **options)
