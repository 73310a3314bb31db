"""A support desk, and ways to use its page. Set LANEWORK_SCREENSHOTS to a folder to keep pictures."""

import contextlib
import os
import shutil
from dataclasses import dataclass, field

import anyio
import pytest
from playwright.sync_api import expect, sync_playwright

from lanework.lanes import CompactionPolicy
from lanework.providers import AssistantMessage, Delta, ModelError, ScriptedModel, ToolCall, Usage
from lanework.runtime import Agent, Document, ToolContext, client_tool, tool
from tests.runtime.web.serving import TOKEN
from tests.support.content import ANSWER, SEARCH

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
PHONE = {"width": 390, "height": 720}

expect.set_options(timeout=30_000)

# What the tools have done, which each test starts empty.
EFFECTS = []


@tool(label="Look up order")
async def order(number: int) -> dict:
    """Return an order and its charges."""
    EFFECTS.append(("order", number))
    return {"order": number, "item": "Desk lamp", "charges": [4200, 4200]}


@tool(approval=True)
async def refund(order: int, cents: int) -> str:
    """Pay money back."""
    EFFECTS.append(("refund", order, cents))
    return f"Refunded {cents} cents."


@tool(approval=True)
async def mail(to: str, body: str) -> str:
    EFFECTS.append(("mail", to, body))
    return "Sent."


@tool(label=MARKUP)
async def ask(text: str, context: ToolContext, multiple: bool = False) -> str:
    return str(await context.ask(text, options=[text, "Neither"], multiple=multiple, free_text=True))


@tool
async def count(context: ToolContext) -> str:
    for number in range(10_000):
        context.progress(f"At {number}")
        await anyio.sleep(0.05)
    return "Counted."


@tool
async def remind(context: ToolContext) -> str:
    await context.sleep(3600)
    return "It is time."


@tool(background=True)
async def pack() -> str:
    return "Packed."


@dataclass
class Cart:
    items: list[str] = field(default_factory=list)


@tool
async def add(item: str, context: ToolContext) -> str:
    context.update(Document("cart", Cart), lambda cart: Cart([*cart.items, item]))
    return "Added."


REPLIES = {
    "Where is my lamp?": "It was delivered on **Tuesday**, and left at the front desk.",
    "Found it, thank you.": "Glad to hear it.",
    "Could I have store credit?": "Yes. Store credit arrives at once.",
    "I was charged twice for order 1187.": ["Let me check that order.", ToolCall("order", {"number": 1187})],
    "order": [
        "There are two charges of $42.00. I will refund one.",
        ToolCall("refund", {"order": 1187, "cents": 4200}),
    ],
    "Refund it.": [ToolCall("refund", {"order": 1, "cents": 100})],
    "Refund both.": [ToolCall("refund", {"order": number, "cents": 100}) for number in (1, 2)],
    "Refund the long one.": [ToolCall("refund", {"order": 2**53 + 1, "cents": 100})],
    "Write to me.": [ToolCall("mail", {"to": "kim@example.com", "body": "Hello,\nyour lamp \u202eis here."})],
    "Ask me.": [ToolCall("ask", {"text": "By card"})],
    "Ask me for several.": [ToolCall("ask", {"text": "By card", "multiple": True})],
    "Where am I?": [ToolCall("locate")],
    "Add a lamp.": [ToolCall("add", {"item": "lamp"})],
    "Pack it.": [ToolCall("pack")],
    "Count.": [ToolCall("count")],
    "Remind me.": [ToolCall("remind")],
    MARKUP: [MARKUP, ToolCall("ask", {"text": MARKUP})],
    "fail": ModelError("quota", MARKUP),
    "Be busy.": ModelError("overloaded", "Too many requests.", retry_after=50),
    "How long do I have?": [SEARCH, ANSWER],
}


class Clerk(ScriptedModel):
    async def generate(self, request, exchange):
        if request.purpose == "turn" and request.messages[-1].text == "Take your time.":
            for word in ("Working ", "on it"):
                exchange.on_delta(Delta("text", 0, word))
                await anyio.sleep(0.05)
            await anyio.sleep_forever()
        return await super().generate(request, exchange)


def reply(request):
    last, turn = request.messages[-1], request.turn
    content = REPLIES.get(getattr(last, "name", last.text), f"Noted: {last.text}")
    usage = Usage(input=310, cache_read=900 * turn, output=24 + 9 * turn, cost=0.0021 + 0.0004 * turn)
    return content if isinstance(content, ModelError) else AssistantMessage(content, usage=usage)


AGENT = Agent(
    model=Clerk(reply, summary="The lamp was delivered and found."),
    system_prompt="You are a support clerk.",
    tools=[order, refund, mail, ask, count, remind, pack, add, client_tool("locate")],
    compaction=CompactionPolicy(keep_tokens=1),
)


def charged_twice(runtime):
    """Three sessions. The last has a second lane, a compaction, an approval and a queued message."""
    names = {"ticket-39": "Late delivery", "ticket-41": "Where to collect", "ticket-42": "Charged twice"}
    for id, name in names.items():
        session = runtime.session(id)
        session.set_name(name)
        lane = session.lane()
        lane.prompt("Where is my lamp?")
    session.lane("store-credit", at=lane.state().tip).prompt("Could I have store credit?")
    lane.prompt("Found it, thank you.")
    lane.compact()
    lane.prompt("I was charged twice for order 1187.")
    lane.follow_up("Please email me the receipt.")


@contextlib.contextmanager
def browser_for_a_suite():
    """The suites of pages would add a minute to a plain `make test`."""
    if os.environ.get("LANEWORK_REQUIRE_SERVERS") == "0":
        pytest.skip("a long browser suite: make test SERVERS=1")
    if CHROMIUM is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


def visit(page, place=""):
    page.goto(f"{page.address}/agents/#token={TOKEN}&{place}")


def keep_picture(page, name):
    if folder := os.environ.get("LANEWORK_SCREENSHOTS"):
        expect(page.locator(".action[aria-disabled]")).to_have_count(0)
        page.screenshot(path=f"{folder}/{name}.png", animations="disabled")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def click(within, name):
    button(within, name).last.click()


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def centre(locator):
    """Where a pointer would aim, once the button takes clicks."""
    expect(locator).to_be_enabled()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def lane_in(runtime, session="s", **metadata):
    return runtime.session(session, metadata=metadata).lane()


def method_of(request):
    """The name of the method that a request of the page calls."""
    return request.post_data_json["method"] if request.method == "POST" else None
