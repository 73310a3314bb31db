"""The commands that an editor offers after a slash, beside the agent's own."""

from collections.abc import Awaitable, Callable

from lanework.lanes import Lane
from lanework.runtime._protocol.messages import Json
from lanework.runtime.acp.serving.asker import BY


async def _compact(lane: Lane, argument: str) -> str:
    entry = await lane.compact(instructions=argument or None)
    return "There is too little to summarise." if entry is None else "The older messages are summarised."


async def _undo(lane: Lane, argument: str) -> str:
    """An undo that does anything leaves a report on the lane, which the editor is shown."""
    tip = (await lane.state()).tip
    await lane.undo(by=BY)
    return "The last run has nothing to undo." if (await lane.state()).tip == tip else ""


BUILT_IN: dict[str, tuple[str, Callable[[Lane, str], Awaitable[str]]]] = {
    "compact": ("Summarise the older part of the conversation.", _compact),
    "undo": ("Take back the last run's changes.", _undo),
}


async def available_commands(lane: Lane) -> list[Json]:
    """An agent's own command wins over a built-in one of its name."""
    listed: dict[str, Json] = {name: {"description": about} for name, (about, _) in BUILT_IN.items()}
    for info in await lane.commands():
        listed[info.name] = {"description": info.description, "input": {"hint": "arguments"}}
    return [{"name": name, **fields} for name, fields in listed.items()]
