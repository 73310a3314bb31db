"""Finding out what became of a call, and working out how to take one back."""

from collections.abc import Callable
from typing import Any

from attrs import evolve

from lanework.hooks.host_code import describe_error
from lanework.lanes._agents.agent import Agent, all_tools
from lanework.lanes._engine.clearing import arguments_for
from lanework.lanes._records.state import OpenCall
from lanework.lanes._tools.client_tools import from_answer
from lanework.lanes._tools.companions import Done, NotDone
from lanework.lanes._tools.lookup import reached_through
from lanework.lanes._tools.tool_context import ToolContext
from lanework.lanes._tools.tools import Tool
from lanework.lanes._transitions.outcomes import CallOutcome, failed
from lanework.providers import ToolResultMessage

_ANY_ARGUMENTS = {"type": "object"}


async def recovery_of(tool: Tool, call: OpenCall) -> Callable[[ToolContext[Any]], Any] | None:
    """Return the tool's `recover` as a function of the context."""
    if tool.recover == "ask":
        return _ask_a_person
    if tool._recover is None:
        return None
    return tool._recover.given(tool._values(await arguments_for(tool, call)))


async def _ask_a_person(context: ToolContext[Any]) -> Done | NotDone | None:
    question = "This call was cut off before it returned. Did it take effect?"
    verdict = (await context._wait("outcome", None, None, text=question)).get("value")
    if verdict is None:
        return None
    return Done(from_answer(verdict)) if verdict else NotDone()


def tool_to_undo(agent: Agent, step: OpenCall) -> Tool | CallOutcome:
    """Return the tool whose call the step is to take back, or why there is nothing for the step to do."""
    undoes = step.undoes
    assert undoes is not None
    tool = reached_through(all_tools(agent), (*undoes.through, step.name))
    if tool is None:
        advice = " Name it in uses= of the tool that calls it." if undoes.through else ""
        return not_undone("failed", f"The agent {agent.name} has no tool named {step.name}.{advice}")
    # A workflow that is safe to run again has all its effects in its inner calls.
    if tool.read_only or (tool.undo is None and tool.replay == "safe" and undoes.has_inner_calls):
        return not_undone("needless", "")
    if undoes.certainty == "still_running":
        return not_undone("unknown", "It may still be running.")
    if undoes.certainty == "unknown" and (tool._recover is None or tool.undo is None):
        return not_undone("unknown", "It is unknown whether it took effect.")
    return not_undone("no_undo", "Its tool has no undo.") if tool.undo is None else tool


def not_undone(status: Any, why: str) -> CallOutcome:
    return evolve(failed(why), undo_status=status)


async def undo_of(tool: Tool, step: OpenCall, result: ToolResultMessage | None) -> Tool | CallOutcome:
    """Return the tool's `undo` as a tool of its own, which already has its arguments."""
    assert tool._undo is not None
    try:
        values = tool._values(await arguments_for(tool, step))
    except Exception as error:
        return not_undone("failed", f"Its arguments no longer fit the tool. {describe_error(error)}")
    options: dict[str, Any] = {"timeout": tool.timeout}
    if isinstance(undo := tool.undo, Tool):
        recover = undo._recover.given(values, result) if undo._recover else undo.recover
        options = {"timeout": undo.timeout, "replay": undo.replay, "recover": recover}
    return Tool(tool.name, "", _ANY_ARGUMENTS, tool._undo.given(values, result), **options)
