"""Try another way from an earlier point: on a second lane, in a fork, or by going back."""

import trio

from lanework.providers import ScriptedModel
from lanework.runtime import Agent, Lane, open_runtime

model = ScriptedModel(lambda request: "Noted.", summary="The train was too slow.")


async def show(title: str, lane: Lane) -> None:
    messages = await lane.context_messages()
    print(f"{title}:", [message.text.splitlines()[-1] for message in messages if message.role == "user"])


async def main() -> None:
    async with open_runtime(":memory:", Agent(model=model)) as runtime:
        session = await runtime.session("trip")
        lane = await session.lane()
        await lane.prompt("Plan a trip.")
        crossroads = (await lane.state()).tip
        await lane.prompt("Go by train.")

        side = await session.lane("ferry", at=crossroads)  # the same session, side by side
        await side.prompt("Go by ferry.")

        fork = await (await session.fork("trip-by-car", at=crossroads)).lane()  # a session of its own
        await fork.prompt("Go by car.")

        await lane.navigate(crossroads, summarize=True)  # go back, and keep what was learnt
        await lane.prompt("Go by air.")

        await show("second lane", side)
        await show("fork", fork)
        await show("main", lane)


trio.run(main)
