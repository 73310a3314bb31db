"""The tools that stand for an outside agent's calls: one for each of the protocol's kinds.

A stand-in does nothing itself. If its call has asked for permission, it needs approval, and then passes that
on. Either way it waits for the agent to report the call's end, and that report is its result.
"""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

import anyio

from lanework.lanes import Tool, ToolContext, ToolResult, tool
from lanework.providers import Text
from lanework.runtime._core.job_access import JobAccess
from lanework.runtime._protocol.messages import Json
from lanework.runtime.acp.driving.calls import KINDS, READ_ONLY_KINDS, OutsideCall
from lanework.runtime.acp.driving.child import Child
from lanework.runtime.acp.driving.children import Children
from lanework.runtime.acp.driving.site import Site
from lanework.runtime.acp.driving.turn import Turn

# The details of a result whose call was approved, but not made.
DEFERRED = {"deferred": True}
_PROGRESS_CHARACTERS = 2000
_UNCHANGEABLE = ToolResult("An outside agent's call cannot be changed.", is_error=True)


def stand_ins() -> list[Tool]:
    return [
        tool(
            _stand_in,
            name=kind,
            description="Stands for a call that an outside agent makes by itself.",
            parameters={"type": "object"},
            approval=_asks,
            read_only=kind in READ_ONLY_KINDS,
        )
        for kind in KINDS
    ]


@contextlib.asynccontextmanager
async def interrupting(job: JobAccess, child: Child) -> AsyncIterator[None]:
    """Pass a cancellation on to the agent, so that an abort returns once the agent has stopped."""
    try:
        yield
    except anyio.get_cancelled_exc_class():
        if not job.is_closing:
            with anyio.CancelScope(shield=True):
                await child.interrupt()
        raise


def _asks(args: Json) -> bool:
    return bool(args.get("asks"))


async def _stand_in(context: ToolContext[Any], **args: Any) -> ToolResult:
    site = await Site.here()
    child = Children.of(site.job).get(site.job, site.record)
    turn = child.turn if child else None
    if _asks(args) and (turn is None or turn.failure is not None):
        if (made := await site.last_call()) is None or made.args != args:
            return _UNCHANGEABLE
        note = "Approved, but not yet made: the agent that asked has stopped since. It is asked to go on."
        return ToolResult(note, details=DEFERRED, is_error=True)
    if child is None or turn is None:
        return ToolResult("Outcome unknown: the agent that made this call has stopped.", is_error=True)
    call = turn.calls.get(str(args.get("id")))
    if call is None or call.relayed != args:
        return _UNCHANGEABLE
    async with interrupting(site.job, child):
        if call.awaits_consent:
            await site.note_answer(context.call_id)
            if call.has_changed:
                turn.put_back(call)
                return ToolResult("Not run: the agent has changed it. It is shown again.", is_error=True)
            if not turn.decide(call, "allow"):
                turn.close(call)
                return ToolResult("Not run: the agent offered no way to allow just this.", is_error=True)
        await turn.wait_for_end(call, lambda: _show_progress(context, call))
    return _outcome(context, turn, call)


def _outcome(context: ToolContext[Any], turn: Turn, call: OutsideCall) -> ToolResult:
    if call.ended is None and not turn.is_over:
        turn.put_back(call)
        return ToolResult("Not finished yet, since the agent asks for permission. It is shown again below.")
    turn.close(call)
    if call.ended is None:
        note = Text("Outcome unknown: the agent did not say how this call ended.")
        return ToolResult([*call.output, note], details={"started": call.started}, is_error=True)
    result = call.result()
    for path in [] if result.is_error else call.paths:
        if call.kind == "read":
            context.note_read(path)
        elif call.kind in ("edit", "delete", "move"):
            context.note_changed(path)
    return result


def _show_progress(context: ToolContext[Any], call: OutsideCall) -> None:
    if call.ended is None and (text := call.latest_text):
        context.progress(text[-_PROGRESS_CHARACTERS:])
