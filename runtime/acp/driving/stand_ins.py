"""The tools that stand for an outside agent's calls: one for each of the protocol's kinds.

A stand-in does nothing itself. If its call has asked for permission, it needs approval, and then passes that
on. Either way it waits for the agent to report the call's end, and that report is its result.
"""

from typing import Any

from lanework.lanes import Tool, ToolContext, ToolResult, tool
from lanework.providers import Text
from lanework.runtime._protocol.messages import Json
from lanework.runtime.acp.driving.calls import KINDS, READ_ONLY_KINDS, OutsideCall
from lanework.runtime.acp.driving.site import Site, at_work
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


def _asks(args: Json) -> bool:
    return bool(args.get("asks"))


async def _stand_in(context: ToolContext[Any], **args: Any) -> ToolResult:
    async with at_work() as site:
        turn = site.child.turn if site.child else None
        if _asks(args) and (turn is None or turn.failure is not None):
            return await _defer(site, args)
        if turn is None:
            return ToolResult("Outcome unknown: the agent that made this call has stopped.", is_error=True)
        call = turn.calls.get(str(args.get("id")))
        if call is None or call.relayed != args:
            return _UNCHANGEABLE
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


# The toolkit's `pending_diff` goes by this: the diff in the arguments is the outside agent's own.
_stand_in.brings_diff = True  # type: ignore[attr-defined]


async def _defer(site: Site, args: Json) -> ToolResult:
    if (made := await site.last_call()) is None or made.args != args:
        return _UNCHANGEABLE
    note = "Approved, but not yet made: the agent that asked has stopped since. It is asked to go on."
    return ToolResult(note, details=DEFERRED, is_error=True)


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
