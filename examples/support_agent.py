"""A support agent whose large refunds wait for a person, across a restart.

It needs no key: the model is scripted. For a real one, use model="anthropic/<id>".
"""

import tempfile
from pathlib import Path

import trio

from lanework.hooks import Block, PlannedCall, before_tool, budget
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, open_runtime, tool

PAID_CENTS = {"A-17": 8_900}


@tool(replay="safe", read_only=True)
def amount_paid(order: str) -> int:
    """Return what was paid for an order, in cents."""
    return PAID_CENTS[order]


@tool(approval=lambda args: args["cents"] > 2_000, approval_timeout=24 * 3600)
def refund(order: str, cents: int) -> str:
    """Pay money back. More than 20.00 needs a person's approval."""
    print(f"Refunded {cents / 100:.2f} on {order}.")
    return "refunded"


@before_tool
def no_more_than_was_paid(call: PlannedCall) -> Block | None:
    if call.name == "refund" and not 0 < call.args["cents"] <= PAID_CENTS.get(call.args["order"], 0):
        return Block("A refund must be above 0, and at most what was paid for the order.")
    return None


agent = Agent(
    model=ScriptedModel(
        [
            ToolCall("amount_paid", {"order": "A-17"}),
            ToolCall("refund", {"order": "A-17", "cents": 8_900}),
            "Sorry about the kettle. Your 89.00 is on its way back.",
        ]
    ),
    system_prompt="You answer the customers of a shop. Be brief.",
    tools=[amount_paid, refund],
    hooks=[no_more_than_was_paid, budget(tokens=50_000)],
)


async def main(db: Path) -> None:
    async with open_runtime(db, agent) as runtime:
        lane = await (await runtime.session("ticket-42")).lane()
        result = await lane.prompt("The kettle in order A-17 came broken.", request_id="mail-1")
        print(f"The run is {result.status}.")

    # Nothing is running now. The rest could happen hours later, in another process.
    async with open_runtime(db, agent) as runtime:
        lane = await (await runtime.session("ticket-42")).lane()
        for request in await lane.pending():
            print(f"Approving {request.tool} {request.args}.")
            decision = await lane.approve(request.id, by="manager")
            print((await decision.result()).text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trio.run(main, Path(folder) / "support.db")
