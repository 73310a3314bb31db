"""A first agent: two tools, one guard and a scripted model, so it needs no key.

Run it twice. The second run finds its `request_id` in library.db and prints the stored answer.
"""

import trio

from lanework.hooks import Block, PlannedCall, before_tool
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, open_runtime, tool


@tool(replay="safe")  # It only reads, so it may run again after a crash.
async def days_left(book: str) -> int:
    """Return how many days remain of a book's loan."""
    return 3


@tool  # It changes something, so it never runs twice. A plain function runs in a thread.
def renew(book: str, days: int) -> str:
    """Extend a book's loan."""
    print(f"Renewing {book} for {days} days.")
    return "renewed"


@before_tool
def short_renewals(call: PlannedCall) -> Block | None:
    if call.name == "renew" and call.args["days"] > 21:
        return Block("A loan can be extended by 21 days at most.")
    return None


# For a real model, give its name instead: "anthropic/<id>", "openai/<id>" or "openai-chat/<id>".
model = ScriptedModel(
    [
        ToolCall("days_left", {"book": "Middlemarch"}),
        ToolCall("renew", {"book": "Middlemarch", "days": 60}),
        ToolCall("renew", {"book": "Middlemarch", "days": 21}),
        "You can keep it for 24 more days.",
    ]
)
agent = Agent(
    model=model, system_prompt="You help at a library.", tools=[days_left, renew], hooks=[short_renewals]
)


async def main() -> None:
    async with open_runtime("library.db", agent) as runtime:
        session = await runtime.session("reader-7")
        lane = await session.lane()
        result = await lane.prompt("I need Middlemarch for longer.", request_id="message-1")
        print(result.status, result.text)


if __name__ == "__main__":
    trio.run(main)  # or asyncio.run(main())
