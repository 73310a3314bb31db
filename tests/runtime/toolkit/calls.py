"""Calling tools as a model does, through a real lane."""

import anyio

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent
from tests.support import open_lane, tool_results


def agent_calling(tools, *calls, **options):
    return Agent(model=ScriptedModel([*calls, "Done."]), tools=tools, **options)


async def results_of(tools, *calls):
    async with open_lane(":memory:", agent_calling(tools, *calls)) as lane:
        assert (await lane.prompt("Go.")).text == "Done."
        return await tool_results(lane)


async def call(tools, name, /, **args):
    [result] = await results_of(tools, ToolCall(name, args))
    return result


async def resume(db, agent):
    async with open_lane(db, agent) as lane:
        assert (await lane.resume()).text == "Done."
        return await tool_results(lane)


async def until(condition):
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.005)


def make_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
