"""Tools and models for the tests of both chat protocols."""

import anyio
from attrs import Factory, define

from lanework.providers import Delta, ModelError, ScriptedModel, ToolCall
from lanework.runtime import Agent, Document, ToolContext, client_tool, tool


@define
class Cart:
    items: list[str] = Factory(list)


CART = Document("cart", Cart)
LOCATE = client_tool("locate", "Where the user is.")


@tool
async def add(context: ToolContext, item: str) -> dict:
    context.update(CART, lambda cart: Cart([*cart.items, item]))
    return {"added": item}


@tool
async def ask(context: ToolContext) -> str:
    return await context.ask("Which?", options=["a", "b"])


def refunding(paid, **options):
    @tool(approval=True, **options)
    async def refund(cents: int) -> str:
        paid.append(cents)
        return f"refunded {cents}"

    return refund


def paying_twice(paid):
    """A workflow whose inner calls need two approvals and the client."""
    refund = refunding(paid)

    @tool
    async def settle_up(context: ToolContext) -> str:
        first = await context.call(refund, {"cents": 1})
        second = await context.call(refund, {"cents": 2})
        place = await context.call(LOCATE, {})
        return f"{first.text}, {second.text} in {place.text}"

    return scripted([ToolCall("settle_up"), "Done."], settle_up)


def scripted(script, *tools, **options):
    return Agent(model=ScriptedModel(script), tools=list(tools), **options)


def echo(request):
    """Shows all that the model was sent."""
    return " | ".join(message.text for message in request.messages if message.role == "user")


def locating(request):
    """Calls `locate`, and then shows all that has come since."""
    if request.turn == 0:
        return ToolCall("locate")
    return ", ".join(message.text for message in request.messages[2:])


class Halting(ScriptedModel):
    """Streams `begun` as its last turn's start, and then waits. If `fails`, that try is then lost."""

    def __init__(self, script, begun, *, fails=False):
        super().__init__(script)
        self.go_on = anyio.Event()
        self._last_turn = len(script) - 1
        self._begun = begun
        self._fails = fails

    async def generate(self, request, exchange):
        if request.turn == self._last_turn and not self.go_on.is_set():
            exchange.on_delta(Delta("text", 0, self._begun))
            await self.go_on.wait()
            if self._fails:
                raise ModelError("network", retry_after=0)
            exchange.on_delta = lambda delta: None
        return await super().generate(request, exchange)
