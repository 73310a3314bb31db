"""Cases that start inside a stored session: where to fork, and what stands in for unsafe tools."""

import json
from collections.abc import Mapping
from typing import Any

from attrs import evolve, frozen

from lanework.lanes import Agent, Entry, MessageEntry, NotFound, Tool, ToolContext, ToolResult, tool
from lanework.providers import AssistantMessage, ToolResultMessage, UsageError, UserMessage
from lanework.runtime import Runtime
from lanework.runtime.experiments.cases import Case

_NOT_RUN = "Not run: this is a trial, and the tool has real effects."
_MARK = "stand_in"


@frozen(kw_only=True)
class ForkPoint:
    """`asked` is the last thing that the user said, and `results` are those of the source's later calls."""

    session: str
    lane: str
    entry: str
    asked: str
    results: dict[str, ToolResultMessage]


async def find_fork_point(runtime: Runtime, case: Case, session_id: str) -> ForkPoint:
    try:
        session = await runtime.session(session_id, create=False)
        lanes = sorted(await session.lanes(), key=lambda lane: (lane.name != "main", lane.parent is not None))
        at = case.entry or (lanes[0].tip if lanes else None)
        if at is None:
            raise NotFound(f"The session {session_id!r} is empty.")
        path: list[Entry] = [await session.entry(at)]
    except NotFound as error:
        raise UsageError(f"The case {case.id!r} cannot be forked. {error}") from None
    entries = {entry.id: entry for entry in await session.entries()}
    while (parent := path[-1].parent_id) is not None:
        path.append(entries[parent])
    said = [entry for entry in path if isinstance(entry, MessageEntry)]
    start: Entry | None = path[0] if case.prompt.strip() else _last_open_point(said)
    if start is None:
        raise UsageError(f"The case {case.id!r} has nothing to answer at that entry. Give it a prompt.")
    asked = next((each.message.text for each in said if isinstance(each.message, UserMessage)), "")
    later = [entry for entry in entries.values() if entry.seq > start.seq]
    return ForkPoint(
        session=session_id, lane=lanes[0].name, entry=start.id, asked=asked, results=_results(later)
    )


def _last_open_point(newest_first: list[MessageEntry]) -> MessageEntry | None:
    """The latest entry that a model can reply to: a user's message, or the end of a whole round."""
    for position, entry in enumerate(newest_first):
        if isinstance(entry.message, UserMessage):
            return entry
        if isinstance(entry.message, ToolResultMessage):
            for results, earlier in enumerate(newest_first[position:]):
                if isinstance(earlier.message, AssistantMessage):
                    if results >= len(earlier.message.tool_calls):
                        return entry
                    break
    return None


def _results(entries: list[Entry]) -> dict[str, ToolResultMessage]:
    calls: dict[str, str] = {}
    results: dict[str, ToolResultMessage] = {}
    for message in [entry.message for entry in entries if isinstance(entry, MessageEntry)]:
        if isinstance(message, AssistantMessage):
            calls |= {call.id: _key(call.name, call.args) for call in message.tool_calls}
        elif isinstance(message, ToolResultMessage) and message.call_id in calls:
            results.setdefault(calls[message.call_id], message)
    return results


def _key(name: str, args: dict[str, Any]) -> str:
    return json.dumps([name, args], sort_keys=True)


def disarmed(agent: Agent, points: Mapping[str, ForkPoint]) -> Agent:
    """The agent with stand-ins for its unsafe tools. `points` are by the id of a cell's session.

    The cell's session is also made read-only, which stops any tool that has not been through here, in
    any process that takes the session up. So all that may run are marked as read-only.
    """

    def harmless(real: Tool) -> Tool:
        if real.read_only or real.replay == "safe":
            return evolve(real, read_only=True, undo=None)
        return _stand_in(real, points)

    return agent.map_tools(lambda tools: map(harmless, tools))


def _stand_in(real: Tool, points: Mapping[str, ForkPoint]) -> Tool:
    async def answer(_tool_context: ToolContext[Any], **args: Any) -> ToolResult:
        stored = points[_tool_context.run.session].results.get(_key(real.name, args))
        if stored is None:
            return ToolResult(_NOT_RUN, details={_MARK: "refused"}, is_error=True)
        return ToolResult(stored.content, details=stored.details, is_error=stored.is_error)

    return tool(
        answer,
        name=real.name,
        description=real.description,
        parameters=real.parameters,
        repair=real.repair,
        label=real.label,
        replay="safe",
        read_only=True,
    )


def was_refused(message: object) -> bool:
    return isinstance(message, ToolResultMessage) and message.details == {_MARK: "refused"}
