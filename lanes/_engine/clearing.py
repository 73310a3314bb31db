"""Deciding whether a call may run: its repair, validation, the `before_tool` hooks and approval."""

from typing import Any

from attrs import evolve

from lanework.hooks import AskApproval, Block, PlannedCall, RunInfo
from lanework.hooks.host_code import call_host, describe_error
from lanework.hooks.pipeline import HookFailed, Report
from lanework.lanes._agents.setup import Setup
from lanework.lanes._records.state import OpenCall
from lanework.lanes._tools.tools import Tool
from lanework.lanes._tools.validation import InvalidArguments
from lanework.lanes._transitions.calls import Clearance
from lanework.lanes._transitions.outcomes import CallOutcome, refused
from lanework.providers import AssistantMessage
from lanework.providers.encoding import checked_json, dumps

_CHANGED_BY_DEPLOY = "The tool has changed since this call was approved, and so have its arguments."
_CHANGED_BY_HOOK = "A hook changed the arguments that were approved."


def clear_unguarded(setup: Setup, reply: AssistantMessage) -> dict[int, Clearance]:
    """Clear the calls that need no guard, so that their start shares the reply's commit."""
    asked, cleared = reply.tool_calls, {}
    if setup.pipeline.has("before_tool"):
        return {}
    for position, call in enumerate(asked):
        sequential = call.name in setup.rules.sequential_tools
        if sequential and position:
            break
        tool = setup.tools.get(call.name)
        if tool is not None and (clearance := clear_if_unguarded(setup, tool, call.args)):
            cleared[position] = clearance
        if sequential:
            break
    return cleared


def clear_if_unguarded(setup: Setup, tool: Tool, args: dict[str, Any]) -> Clearance | None:
    if tool.approval is not False or tool.repair is not None or setup.pipeline.has("before_tool"):
        return None
    try:
        tool.validate(args)
    except Exception:
        return None  # The call's own job validates again, and reports it.
    return clearance_for(tool, args)


async def clear(
    setup: Setup, tool: Tool, call: OpenCall, run: RunInfo, report: Report
) -> Clearance | CallOutcome:
    """Return the terms on which the call may start, or else its outcome."""
    is_edited = call.shown_args is not None and not call.fixed
    try:
        args = await arguments_for(tool, call)
    except Exception as error:
        if not isinstance(error, InvalidArguments):
            return refused(call, f"Not run: its arguments could not be checked. {describe_error(error)}")
        if call.shown_args is not None and is_edited:
            # A process without the agent has only the schema to check an edit by.
            return _asking_again(tool, call.shown_args, f"The edited arguments do not fit. {error}")
        return refused(call, str(error), cause="invalid_arguments")
    is_settled = call.fixed and has_same_values(call.args, args)
    planned = PlannedCall(run=run, id=call.id, name=tool.name, args=args, recheck=is_settled)
    try:
        args, verdict = await setup.pipeline.before_tool(planned, tool.validate)
    except HookFailed as error:
        report(error.handler, error.error)
        invalid = isinstance(error.error, InvalidArguments)
        return refused(
            call, f"Blocked: {error.error}" if invalid else f"Blocked: the {error.handler} failed."
        )
    if isinstance(verdict, Block):
        return refused(call, f"Blocked: {verdict.reason}", terminate=verdict.terminate)
    if is_settled or (is_edited and args == planned.args):
        return clearance_for(tool, args)
    if call.approvals:
        return _asking_again(tool, args, _CHANGED_BY_HOOK if is_edited else _CHANGED_BY_DEPLOY)
    if verdict is None and await _needs_approval(tool, args, report):
        verdict = AskApproval()
    return clearance_for(tool, args, verdict)


async def arguments_for(tool: Tool, call: OpenCall) -> dict[str, Any]:
    """Return the call's arguments as today's tool takes them, or raise `InvalidArguments`."""
    if tool.repair is None or (call.shown_args is not None and not call.fixed):
        return tool._accept(call.args)
    if call.fixed and not call.is_as_made:
        # These have been through a repair or a person's hands, and a second repair could change them again.
        try:
            return tool._accept(call.args)
        except InvalidArguments:
            pass
    repaired = await call_host(tool.repair, checked_json(call.args, "Arguments"))
    return tool._accept(checked_json(repaired, "The repair"))


def has_same_values(before: dict[str, Any], after: dict[str, Any]) -> bool:
    """Whether the arguments differ at most in the names that they have."""
    if before is after:
        return True
    if any(before[name] != after[name] for name in before.keys() & after.keys()):
        return False
    gone = [dumps(value) for name, value in before.items() if name not in after]
    new = [dumps(value) for name, value in after.items() if name not in before]
    return sorted(gone) == sorted(new)


async def _needs_approval(tool: Tool, args: dict[str, Any], report: Report) -> bool:
    if isinstance(tool.approval, bool):
        return tool.approval
    try:
        return bool(await call_host(tool.approval, checked_json(args, "Arguments")))
    except Exception as error:
        report(f"approval function of {tool.name}", error)
        return True


def _asking_again(tool: Tool, args: dict[str, Any], reason: str) -> Clearance:
    return evolve(clearance_for(tool, args, AskApproval(reason)), asks_again=True)


def clearance_for(tool: Tool, args: dict[str, Any], ask: AskApproval | None = None) -> Clearance:
    timeouts = [
        seconds for seconds in (ask.timeout if ask else None, tool.approval_timeout) if seconds is not None
    ]
    return Clearance(
        name=tool.name,
        args=args,
        safe=tool.replay == "safe",
        read_only=tool.read_only,
        background=tool.background,
        approval=ask.reason if ask else None,
        approval_timeout=min(timeouts, default=None),
    )
