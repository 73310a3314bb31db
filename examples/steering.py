"""Talk to an agent while it works: steer it, follow up, and queue another run."""

import trio

from lanework.providers import Request, ScriptedModel, ToolCall
from lanework.runtime import Agent, open_runtime, tool

searching, found = trio.Event(), trio.Event()


@tool(replay="safe")
async def search_flights() -> str:
    """Look for flights."""
    searching.set()
    await found.wait()
    return "3 flights"


def reply(request: Request) -> str | ToolCall:
    return ToolCall("search_flights") if request.turn == 0 else f"Done: {request.messages[-1].text}"


async def main() -> None:
    async with open_runtime(":memory:", Agent(model=ScriptedModel(reply), tools=[search_flights])) as runtime:
        lane = await (await runtime.session("trip")).lane()
        trip = await lane.submit("Find a flight to Oslo.")
        await searching.wait()

        invoice = await lane.next_run("Send the invoice.")  # a run of its own, afterwards
        await lane.follow_up("Add a hotel.")  # when the run would otherwise end
        await lane.steer("Mornings only.")  # as soon as the tool is done
        print("queued:", [item.kind for item in (await lane.lifecycle()).queued])
        found.set()

        print("first run:", (await trip.result()).text)
        print("second run:", (await invoice.result()).text)
        print("heard:", [message.text for message in await lane.context_messages() if message.role == "user"])


trio.run(main)
