"""A help desk for two shops. Triage sells and remembers, and billing refunds once a person has agreed.

It needs no key: the model is scripted. For a real one, use model="anthropic/<id>".
"""

import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import trio

from lanework.hooks import (
    Block,
    PlannedAnswer,
    PlannedCall,
    PlannedInput,
    Revise,
    RunInfo,
    before_answer,
    before_input,
    before_tool,
    budget,
)
from lanework.lanes import Tool
from lanework.providers import Request, ScriptedModel, ToolCall
from lanework.runtime import Agent, Document, Lane, Memory, Quota, Runtime, ToolContext, open_runtime, tool

# A real desk has 86,400 seconds here. With this, you need not wait until tomorrow.
A_DAY = 0.05
PAID_CENTS = {"A-17": 8_900}
SHOP_OF_ORDER = {"A-17": "acme"}
# What has left the building. A crash must never add a line.
PAYOUTS: list[str] = []


@dataclass
class Cart:
    items: list[str] = field(default_factory=list)


cart = Document("cart", Cart)


@tool(replay="safe")
def add_to_cart(context: ToolContext[None], item: str) -> None:
    """Put an item in the customer's cart."""
    context.update(cart, lambda value: value.items.append(item))


@tool(replay="safe", read_only=True)
def amount_paid(order: str) -> int:
    """Return what was paid for an order, in cents."""
    return PAID_CENTS[order]


@tool(approval=lambda args: args["cents"] > 2_000, approval_timeout=24 * 3600)
def refund(order: str, cents: int) -> str:
    """Pay money back. More than 20.00 needs a person's approval."""
    PAYOUTS.append(f"{cents / 100:.2f} on {order}")
    return "refunded"


@tool(replay="safe")
async def check_in_tomorrow(context: ToolContext[None]) -> None:
    """Come back to this customer a day after their message."""
    # The time is the same if a crash repeats this call, so the prompt is sent once.
    tomorrow = context.run.started + A_DAY
    await context.run.handle.schedule("check-in", "Ask whether all is well now.", at=tomorrow)


@before_input
def mask_cards(given: PlannedInput) -> str | None:
    masked, count = re.subn(r"\b\d(?:[ -]?\d){12,18}\b", "[card]", given.message.text)
    return masked if count else None


@before_answer
def no_guarantees(answer: PlannedAnswer) -> Revise | None:
    return Revise("We guarantee nothing.") if "guarantee" in answer.message.text else None


@before_tool
def no_more_than_was_paid(call: PlannedCall) -> Block | None:
    shop = call.run.session_metadata.get("shop")
    if "order" in call.args and SHOP_OF_ORDER.get(call.args["order"]) != shop:
        return Block("This shop has no such order.")
    if call.name == "refund" and not 0 < call.args["cents"] <= PAID_CENTS.get(call.args["order"], 0):
        return Block("A refund must be above 0, and at most what was paid for the order.")
    return None


def customer_of(run: RunInfo) -> str | None:
    """The same name at another shop is another person. A visitor without a name is not remembered."""
    who = run.session_metadata
    return f"{who['shop']}/{who['customer']}" if "customer" in who else None


def tools_of_shop(run: RunInfo) -> list[Tool]:
    return [add_to_cart] if run.session_metadata.get("shop") == "acme" else []


def scripted_reply(request: Request) -> str | ToolCall:
    """Stands in for the model."""
    if "kettle" not in request.messages[0].text:
        return "Welcome back. Is it tea again?" if "Drinks tea" in request.system_prompt else "Welcome."
    note = {"command": "create", "path": "/memories/blocks/taste.md", "file_text": "Drinks tea."}
    replies: list[str | ToolCall] = [
        ToolCall("add_to_cart", {"item": "teapot"}),
        ToolCall("memory", note),
        ToolCall("transfer_to_billing"),
        ToolCall("amount_paid", {"order": "A-17"}),
        ToolCall("refund", {"order": "A-17", "cents": 8_900}),
        ToolCall("check_in_tomorrow"),
        "I guarantee that you have the money today.",
        "Sorry about the kettle. 60.00 is on its way back.",
        "Has the money arrived?",
    ]
    return replies[request.turn]


billing = Agent(
    name="billing",
    model=ScriptedModel(scripted_reply),
    system_prompt="You settle a shop's refunds. Be brief.",
    tools=[amount_paid, refund, check_in_tomorrow],
    hooks=[mask_cards, no_guarantees, no_more_than_was_paid, budget(tokens=50_000)],
    memory=Memory(scope=customer_of),
)
agent = billing.replace(
    name="default",
    system_prompt="You answer the customers of a shop. Be brief. Hand refunds to billing.",
    tools=tools_of_shop,
    documents=[cart],
    handoffs=[billing],
)
# Under this name, the commands that take --agent find them too.
quotas = [Quota("daily", per="shop", tokens=1_000_000, period="day")]


async def open_ticket(runtime: Runtime, shop: str, number: int) -> Lane:
    session = await runtime.session(f"{shop}-{number}", metadata={"shop": shop, "customer": "ann"})
    return await session.lane()


async def a_customer_writes(runtime: Runtime) -> None:
    lane = await open_ticket(runtime, "acme", 1)
    mail = "The kettle in order A-17 came broken. Refund 4111 1111 1111 1111, and I will take a teapot."
    result = await lane.prompt(mail, request_id="mail-1")
    print(f"The run is {result.status}, with {(await lane.state()).agent}.")
    print(f"The cart has {(await lane.read(cart)).items}.")


async def a_manager_decides(runtime: Runtime) -> None:
    lane = await open_ticket(runtime, "acme", 1)
    for request in await lane.pending():
        print(f"Asked for {request.tool} {request.args}. The manager allows 60.00.")
        decision = await lane.approve(request.id, args=request.args | {"cents": 6_000}, by="manager")
        print((await decision.result()).text)


async def the_next_day(runtime: Runtime) -> None:
    await runtime.resume_all()
    async with (await runtime.session("acme-1")).events(after=0) as events:
        async for event in events:
            if event.type == "run_start" and "schedule" in event.metadata and event.run:
                check_in = (await open_ticket(runtime, "acme", 1)).submission(event.run)
                print(f"The next day: {(await check_in.result()).text}")
                break
    for shop in ("acme", "globex"):
        result = await (await open_ticket(runtime, shop, 2)).prompt("Hello.", request_id="mail-2")
        used = await runtime.quota_usage("daily", shop)
        print(f"{shop}: {result.text} ({used.tokens:,} tokens today)")


STEPS = [a_customer_writes, a_manager_decides, the_next_day]


async def main(db: Path) -> None:
    for step in STEPS:
        # Nothing runs between the steps. Each could come hours later, in another process.
        async with open_runtime(db, agent, quotas=quotas) as runtime:
            await step(runtime)
    print(f"Paid out: {', '.join(PAYOUTS)}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trio.run(main, Path(folder) / "support.db")
