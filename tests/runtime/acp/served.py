"""The agent that the tests serve to editors. A prompt is the JSON of the calls to make, or else is echoed."""

import json
import os
import signal

import anyio

from lanework.lanes import Resources
from lanework.providers import ModelError, ScriptedModel, Thinking, ToolCall
from lanework.runtime import Agent, ToolContext, tool
from lanework.runtime.toolkit import file_tools, question_tool


def reply(request):
    last = request.messages[-1]
    if last.role == "tool_result":
        return f"Result: {last.text}"
    if last.text.startswith("["):
        return ToolCall(*json.loads(last.text))
    if last.text in ("quota", "refusal"):
        return ModelError(last.text)
    return [Thinking("Hm."), "Heard: " + " ".join(getattr(each, "text", each.type) for each in last.content)]


async def charge(context: ToolContext, then_die: bool = False) -> str:
    with (context.cwd / "effects").open("a") as effects:
        effects.write("charge\n")
    print("A tool's print must not reach the editor.")
    if then_die:
        os.kill(os.getpid(), signal.SIGKILL)
    return "Charged."


async def linger(context: ToolContext) -> None:
    context.progress("Lingering")
    await anyio.sleep_forever()


async def shop(context: ToolContext) -> str:
    await context.call("write", {"path": "order", "content": "Tea"})
    return "Ordered."


def delete(title: str) -> None:
    """Delete a note."""


def greet(lane, argument):
    """Say hello."""
    return f"Hello, {argument}."


helper = Agent(
    name="helper", model=ScriptedModel([ToolCall("charge"), "Helped."]), tools=[tool(charge, approval=True)]
)
files = file_tools(approval=True)
clerk = Agent(name="clerk", model=ScriptedModel(reply), tools=[charge])
stocker = Agent(name="stocker", model=ScriptedModel([ToolCall("my_stock__where"), "Looked."]))
agent = Agent(
    model=ScriptedModel(reply, context_window=100_000),
    handoffs=[clerk, Agent(name="porter", model=ScriptedModel([]), handoffs=[clerk])],
    models=[ScriptedModel(lambda request: "The other model.", name="other")],
    resources=Resources(commands={"greet": greet}),
    tools=[
        *files,
        question_tool(),
        charge,
        tool(charge, name="transfer", recover="ask"),
        linger,
        delete,
        tool(shop, replay="safe", uses=files),
        tool(lambda: "Swept.", name="sweep", description="Sweep.", background=True),
        stocker.as_tool("Look at the stock."),
        helper.as_tool("Help."),
    ],
)
