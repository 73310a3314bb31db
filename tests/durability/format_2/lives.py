"""The processes that write the frozen database, one after the other. Each is killed with work unfinished."""

import contextlib
import tempfile
import time
from pathlib import Path

import anyio
import pytest

from lanework.providers import ModelError, RequestOptions, ToolCall, Usage, UserMessage
from lanework.runtime import Done, OperationAborted, RunFailed, open_runtime
from lanework.runtime.experiments import run_experiment
from lanework.runtime.transfer import export_session, import_pi
from lanework.runtime.voice import ScriptedVoice, open_voice
from tests.durability.format_2.cast import PICTURE, QUOTAS, SALES, Cast, experiment
from tests.durability.freeze_format_1 import FAR_OFF, THEN, reach_every_phase
from tests.durability.released_program import saved_partial
from tests.runtime.acp.outside import Outside
from tests.support import die, stored_event


class Life:
    def __init__(self, runtime, cast, tasks):
        self.runtime, self.cast, self.tasks = runtime, cast, tasks

    async def lane(self, session, *prompts, agent="desk", **options):
        lane = await (await self.runtime.session(session, agent=agent, **options)).lane()
        for prompt in prompts:
            await lane.prompt(prompt)
        return lane

    async def stop_in(self, session, prompt, place, **options):
        lane = await self.lane(session, **options)
        await lane.submit(prompt)
        await self.cast.stops[place].wait()
        return lane

    async def event(self, session, type, **fields):
        return await stored_event(await self.runtime.session(session), type, **fields)


@contextlib.asynccontextmanager
async def living(db, *others, **options):
    now, offset = time.time, time.time() - THEN
    time.time = lambda: now() - offset
    cast = Cast(stopping=True)
    opened = open_runtime(db, *cast.agents(), *others, **options)
    async with opened as runtime, anyio.create_task_group() as tasks:
        yield Life(runtime, cast, tasks)
        die()


async def decided(lane, verb, *arguments, **options):
    [request] = await lane.pending()
    return await (await verb(request.id, *arguments, **options)).result()


async def hold(lane):
    with contextlib.suppress(OperationAborted):
        async with lane.exclusive():
            await anyio.sleep_forever()


async def finished_work(db):
    async with living(db) as life:
        await run_experiment(experiment(), db)
        settings = {"cwd": "/", "profile": "terse", "client_tools": [{"name": "confirm"}]}
        lane = await life.lane("content", parent="finished", settings=settings)
        session = await life.runtime.session("content")
        await lane.append_message(UserMessage(["Read.", SALES, PICTURE]))
        await lane.prompt("Cite.")
        await lane.record_usage(Usage(seconds=3, input_audio=4), details={"of": "ocr"}, request_id="ocr")
        await session.signal("paid", "early", request_id="hook")
        await session.set_approval_policy(read_only=True)
        await (await session.lane("side", at=(await lane.entries())[0].id)).lock("Kept.")
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "pi.jsonl").write_text(await export_session(session, format="pi"))
            await import_pi(life.runtime, Path(folder, "pi.jsonl"), session="imported", agent="desk")

        await life.lane("documents", "!add:tea", "Load.", "!add:milk")
        await life.lane("memory", "Remember.", "!long:two", "!long:three", agent="keeper")
        await life.runtime.memory("user/7").write("blocks/taste.md", "Coffee.", by="ann")
        await life.runtime.memory("user/7").write("old.md", "Gone.")
        await life.runtime.memory("user/7").delete("old.md")
        await life.lane("handed off", "Transfer.", agent="triage")
        await life.lane("guarded", "Promise. 4111", "!long:one", agent="guarded")
        await life.lane("accounts", "Switch.", agent="spare")
        await life.lane("healed", "Hello.", settings={"request_options": RequestOptions(seed=1)})

        lane = await life.lane("decided", "!gated:all")
        await decided(lane, lane.approve, args={"what": "quick"}, by="ann")
        await lane.prompt("!wait:question")
        await decided(lane, lane.answer, "this")
        await lane.prompt("!hang:one")
        await decided(lane, lane.settle, Done("It did."))
        await lane.prompt("!background:quick")
        await lane.wait()
        await lane.call("pay", {"what": "click"}, request_id="click")
        await lane.undo((await lane.prompt("!pay:undone")).run_id)

        lane = await life.lane("upkeep", "Retry.", "Two.", "Three.")
        await lane.compact()
        await lane.navigate((await lane.entries())[1].id, summarize=True)
        with pytest.raises(RunFailed):
            await lane.prompt("Fail.")
        life.tasks.start_soon(hold, lane)
        await life.event("upkeep", "value_update", key="exclusive")
        await lane.abort()

        lane = await life.lane("spoken")
        script = [ModelError("network"), "Hello.", ToolCall("gated", {"what": "quick"})]
        async with open_voice(lane, ScriptedVoice(script), record=True) as call:
            await call.send_audio(ScriptedVoice.speech("Hi."))
            async for event in call:
                if event.type == "transcript" and event.role == "assistant" and event.final:
                    break
            await call.send_text("Book.")
            await life.event("spoken", "approval_requested")
        await decided(lane, lane.approve)
        await lane.wait()


async def unfinished_work(db, folder):
    async with living(db, Outside(folder).agent(cwd="/")) as life:
        await life.lane("inner", "!flow:quick")
        await life.lane("client", "Locate.")
        await life.lane("outcome", "!hang:one")
        await life.lane("handing off", "Transfer later.", agent="triage")
        await life.lane("rash", "!flow:rash", agent="rash")
        await life.lane("acp", "work", "pay", agent="outside")
        await life.stop_in("recover", "!pay:cut", "pay")
        await life.stop_in("healing", "Heal.", "Heal.", settings={"request_options": RequestOptions(seed=1)})
        await life.stop_in("stream", "Stream.", "Stream.")
        async with open_runtime(db) as other:
            while not await saved_partial(await (await other.session("stream")).lane()):
                await anyio.sleep(0.05)

        lane = await life.lane("host call")
        life.tasks.start_soon(lambda: lane.call("gated", {"what": "host"}, request_id="click"))
        await life.event("host call", "approval_requested")

        lane = await life.lane("undoing")
        await lane.prompt("!pay:first")
        start = (await lane.entries())[0].id
        await lane.prompt("!pay:middle")
        await lane.prompt("!pay:last")
        life.tasks.start_soon(lambda: lane.undo(to=start))
        await life.cast.stops["refund"].wait()

        await life.lane("ahead", "Ramble.", "Ramble.", "Three.", agent="ahead")
        await life.cast.stops["ahead"].wait()

        lane = await life.lane("schedules")
        await lane.schedule("sent", "Sent.", at=THEN - 1)
        await life.event("schedules", "run_end")
        await lane.schedule("due", "Due.", at=THEN + 3600, metadata={"why": "due"})
        await lane.schedule("far", "Far.", at=FAR_OFF)
        await lane.schedule("leap", "Leap.", cron="0 0 29 2 *", timezone="Europe/Oslo", missed="skip")
        await lane.schedule("seldom", "Seldom.", every=10**10)

        life.tasks.start_soon(hold, await life.lane("exclusive"))
        await life.event("exclusive", "value_update", key="exclusive")

        model = ScriptedVoice([ToolCall("unsafe", {"what": "talking"})])
        async with open_voice(await life.lane("talking"), model) as call:
            await call.send_text("Go.")
            await life.cast.stops["talking"].wait()
            die()


async def work_under_a_quota(db):
    async with living(db, quotas=QUOTAS) as life:
        tenant = {"metadata": {"tenant": "acme"}}
        await life.lane("reserved", "Spend.", **tenant)
        await life.stop_in("reserved", "Hold.", "Hold.")
        await (await life.lane("in line", **tenant)).submit("Next.")
        await life.event("in line", "value_update", key="in_line")


def lives(folder):
    """The first leaves all the phases that format 1 has."""
    return [(reach_every_phase,), (finished_work,), (unfinished_work, folder), (work_under_a_quota,)]
