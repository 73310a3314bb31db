"""Input that arrives by itself."""

import time

import anyio

from lanework.providers import ScriptedModel
from lanework.runtime import Agent, open_runtime
from tests.support import both_loops, open_lane

ECHO = Agent(model=ScriptedModel(lambda request: "Done."))


async def prompts(lane):
    return [entry.message.text for entry in await lane.entries() if entry.message.role == "user"]


async def test_it_fires_at_each_time_until_it_is_removed(db, autojump_clock):
    async with open_lane(db, ECHO) as lane:
        await lane.schedule("hourly", "Report.", every=3600)
        await anyio.sleep(3 * 3600 + 60)
        assert await lane.unschedule("hourly")
        await anyio.sleep(3 * 3600)
        assert (await prompts(lane), await lane.schedules()) == (["Report."] * 3, [])


@both_loops
async def test_a_time_that_passed_while_nothing_was_up_is_served_once_by_resume_all(db):
    past = time.time() - 100
    for _ in range(2):
        async with open_lane(db) as lane:
            await lane.schedule("late", "Follow up.", at=past)
            await lane.schedule("skipped", "Never mind.", at=past, missed="skip")
        async with open_runtime(db, ECHO) as runtime:
            await runtime.resume_all()
            assert await prompts(await (await runtime.session("s")).lane()) == ["Follow up."]
            assert ([run.unattended for run in await runtime.runs()], await runtime.check()) == ([True], [])
