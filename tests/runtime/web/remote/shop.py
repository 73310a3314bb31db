"""The agent that is published. "refund" asks for an approval, "ask" a question, and "slowly" never ends."""

import anyio

from lanework.providers import Delta, ScriptedModel, ToolCall
from lanework.runtime import Agent, ToolContext, tool

# JavaScript's numbers would round it, and the person would approve another order than they see.
ORDER = 2**53 + 1


@tool(approval=True)
async def refund(order: int, cents: int) -> str:
    """Pay money back."""
    return f"Refunded {cents} cents."


@tool
async def ask(context: ToolContext) -> str:
    """Ask."""
    return await context.ask("Which colour?")


@tool
async def whose(context: ToolContext) -> str:
    return context.run.metadata["device"]


class Clerk(ScriptedModel):
    async def generate(self, request, exchange):
        if request.messages[-1].text == "slowly":
            for word in ("Working ", "on ", "it"):
                exchange.on_delta(Delta("text", 0, word))
                await anyio.sleep(0.2)
            await anyio.sleep_forever()
        return await super().generate(request, exchange)


def reply(request):
    text = request.messages[-1].text
    calls = {"refund": ToolCall("refund", {"order": ORDER, "cents": 4200}), "ask": ToolCall("ask", {})}
    return calls.get(text, f"Noted: {text}")


agent = Agent(model=Clerk(reply), tools=[refund, ask, whose])
