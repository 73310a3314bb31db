"""An agent with real file tools, for the chat's tests. It takes the prompts of `desk`, and two more.

"say FILE" replies with that file's text. The stream halts at each "<gate>" in it until the file of that name
exists, and a gate named "failing" fails the first try. "settings" tells what the request was made with.
"""

import json
import os
import re
import signal
from pathlib import Path

import anyio
import attrs

from lanework.lanes import Resources
from lanework.providers import AssistantMessage, Delta, ModelError, ScriptedModel, ToolCall, Usage
from lanework.runtime import Agent, Document, ToolContext, client_tool, tool
from lanework.runtime.toolkit import bash_tool, file_tools

USAGE = Usage(input=1000, output=200, cache_read=4000, cost=0.0125)
GATE = re.compile(r"<(go\d|failing)>")


def reply(request):
    last = request.messages[-1]
    if last.role == "user" and last.text.startswith("call "):
        _, name, args = last.text.split(" ", 2)
        return ToolCall(name, json.loads(args))
    said = [message.text for message in request.messages if message.role == "user"]
    return {"all": f"You said {said}."}.get(last.text, f"Got: {last.text}")


class Model(ScriptedModel):
    async def generate(self, request, exchange):
        prompt = request.messages[-1].text
        if prompt == "settings":
            return AssistantMessage(f"{self.name} thinks {request.thinking}.", model=self.name, usage=USAGE)
        if not prompt.startswith("say "):
            return await super().generate(request, exchange)
        if request.attempt > 1:
            return AssistantMessage("The second try.", model=self.name)
        parts = GATE.split(Path(prompt.removeprefix("say ")).read_text())
        for text, gate in zip(parts[::2], [*parts[1::2], None], strict=True):
            exchange.on_delta(Delta("text", 0, text))
            while gate and not Path(gate).exists():
                await anyio.sleep(0.01)
            if gate == "failing":
                raise ModelError("overloaded", "Too busy.", retry_after=0.01)
        return AssistantMessage("".join(parts[::2]), model=self.name)


def effect(name):
    with open("effects", "a") as file:
        print(name, file=file)


@attrs.define
class Cart:
    items: int = 0


@tool
def buy(context: ToolContext) -> str:
    """Change a document."""
    context.update(Document("cart", Cart), lambda cart: Cart(cart.items + 1))
    return "bought"


def unbook(room: str) -> None:
    if Path("closed").exists():
        raise RuntimeError("The hotel is closed.")
    effect(f"unbooked {room}")


@tool(undo=unbook)
def book(room: str) -> str:
    """Do something that can be undone."""
    effect(f"booked {room}")
    return f"booked {room}"


@tool(replay="safe", uses=[book])
async def trip(context: ToolContext, rooms: list[str]) -> str:
    """Make inner calls."""
    for room in rooms:
        await context.call(book, {"room": room})
    return "planned"


@tool(recover="ask")
def pay() -> str:
    """Die in the first call."""
    effect("paid")
    if not Path("died").exists():
        Path("died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return "paid again"


billing = Agent(name="billing", model=Model(reply, name="big"))
agent = Agent(
    model=Model(reply, name="big", context_window=100_000),
    models=[Model(reply, name="small", context_window=50_000)],
    tools=[*file_tools("."), bash_tool("."), buy, book, trip, pay, client_tool("locate")],
    handoffs=[billing],
)
with_own_commands = agent.replace(
    resources=Resources(commands={name: lambda lane, text: "the agent's own" for name in ("new", "drop")})
)
