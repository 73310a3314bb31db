"""An agent's module with quotas, as the command line finds it."""

import anyio

from lanework.providers import ScriptedModel
from lanework.runtime import Agent, Price, Quota

quotas = [
    Quota("daily", per="tenant", cost=5, period="day", concurrent=1),
    Quota("all", per=None, tokens=1_000_000),
]


async def reply(request):
    """The file shows whether two requests were ever at work at once."""
    for mark in "<>":
        with open("marks", "a") as file:
            file.write(mark)
        await anyio.sleep(0.02)
    return f"Re: {request.messages[-1].text}"


agent = Agent(model=ScriptedModel(reply, price=Price(input=100, output=100)))
