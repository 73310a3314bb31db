"""An agent with a workflow, undos and a call that a person settles. Its effects are lines in ./effects."""

from pathlib import Path

import anyio

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, ToolContext, tool


def effect(line):
    with open("effects", "a") as file:
        file.write(line + "\n")
    return line


def refund(to: str):
    if Path(f"no refund for {to}").exists():
        raise ValueError("Too\nlate.")
    return effect(f"refunded {to}")


@tool(undo=refund, approval=lambda args: args["to"].startswith("big"))
async def pay(to: str) -> str:
    return effect(f"paid {to}")


@tool
async def mail() -> str:
    return effect("mailed")


@tool(replay="safe")
async def payroll(context: ToolContext, names: list[str]) -> str:
    return ", ".join([(await context.call(pay, {"to": name})).text for name in names])


@tool(timeout=0.05, recover="ask")
async def wire() -> str:
    if not Path("line is up").exists():
        await anyio.sleep_forever()
    return effect("wired")


def reply(request):
    last = request.messages[-1]
    if last.role != "user":
        return f"Got: {last.text}"
    name, *names = last.text.split()
    return ToolCall(name, {"names": names} if names else {})


agent = Agent(model=ScriptedModel(reply), tools=[payroll, mail, wire, tool(pay.function, undo=refund)])
guarded = agent.replace(tools=[payroll, pay])
renamed = agent.replace(tools=[mail])
