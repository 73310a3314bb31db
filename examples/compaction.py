"""One prompt reads far more than the model's window holds. The run compacts and carries on."""

import trio

from lanework.lanes import CompactionEntry
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, open_runtime, tool


@tool(replay="safe")
async def read_chapter(number: int) -> str:
    """Return a chapter of the book."""
    return f"Chapter {number}. " + "And so on. " * 400


script = [*[ToolCall("read_chapter", {"number": number}) for number in range(1, 21)], "I have read it all."]
model = ScriptedModel(script, context_window=8000, summary="The user wants the whole book read.")


async def main() -> None:
    async with open_runtime(":memory:", Agent(model=model, tools=[read_chapter])) as runtime:
        lane = await (await runtime.session("book")).lane()
        print((await lane.prompt("Read the book.")).text)
        await lane.compact(instructions="Keep the plot.")

        entries, stats = await lane.entries(), await lane.stats()
        print("compactions:", *[entry.reason for entry in entries if isinstance(entry, CompactionEntry)])
        print(f"{len(entries)} entries stored, {stats.context_messages} messages in the context")


trio.run(main)
