"""A call whose process dies: by a real SIGKILL, and at every point of the crash sweep."""

import anyio
import pytest

from lanework.providers import ModelError, ScriptedModel, ToolCall
from lanework.runtime import Done, NotDone, Quota, open_runtime, tool
from lanework.runtime.testing import assert_crash_safe, crash_point
from lanework.runtime.voice import Abilities, ScriptedVoice, open_voice, reports
from tests.durability.sweeping import LONG, SEED
from tests.runtime.voice.desk import agent_with, all_stored, desk, history, next_event, said
from tests.runtime.voice.test_tools import as_a_text_model_sees_it
from tests.support.children import die, run_until_killed

CHARGING = [ToolCall("charge"), "I am not sure that it went through."]


async def die_in_the_tool(db, effects, options):
    agent = agent_with(effects.charge(kill=True))
    async with desk(db, agent, **options) as lane, open_voice(lane, ScriptedVoice(CHARGING)) as call:
        await call.send_audio(ScriptedVoice.speech("Charge it."))
        await anyio.sleep_forever()


async def test_after_a_kill_in_a_tool_the_next_call_goes_on_and_nothing_is_repeated(db, effects):
    options = {"quotas": [Quota("lines", per=None, concurrent=1, tokens=10**6)]}
    await run_until_killed(die_in_the_tool, db, effects, options)
    async with desk(db, agent_with(effects.charge()), **options) as lane:
        async with open_voice(lane, model := ScriptedVoice(CHARGING)) as call:
            assert await said(call) == CHARGING[1]
        assert "outcome unknown" in model.setups[0].messages[-1].text
        assert [end.reason for end in await all_stored(lane, "voice_end")] == ["crash", "hang_up"]
        assert effects.lines == ["charge"]


@pytest.mark.parametrize("way", ["prompt", "resume_all", "abort without agents"])
async def test_whoever_next_takes_the_lane_up_records_the_end_and_recovers_the_tool(db, effects, way):
    await run_until_killed(die_in_the_tool, db, effects, {})
    if way == "abort without agents":
        async with open_runtime(db) as other:
            await (await (await other.session("s")).lane()).abort()
    async with desk(db, agent_with(effects.charge(recover=lambda: Done("It was charged.")))) as lane:
        await (lane.prompt("Well?") if way == "prompt" else lane.runtime.resume_all())
        await lane.wait()
        [end], seen = await all_stored(lane, "voice_end"), await as_a_text_model_sees_it(lane)
        expected = ("abort", False) if way == "abort without agents" else ("crash", True)
        assert (end.reason, "It was charged." in seen) == expected
        assert effects.lines == ["charge"] and "No result was recorded" not in seen


async def die_while_speaking(db):
    async with desk(db) as lane, open_voice(lane, ScriptedVoice(["one two six ten red tan"])) as call:
        await call.send_text("Count.")
        await said(call)
        await call.played("reply_1", 10_000)
        async with lane.frames() as frames:
            async for frame in frames:
                if frame.get("partial") or frame.get("view", {}).get("partial"):
                    die()


async def test_a_kill_keeps_what_had_been_heard_of_a_reply(db):
    await run_until_killed(die_while_speaking, db)
    async with desk(db) as lane:
        await lane.runtime.resume_all()
        assert await history(lane) == ["user: Count.", "assistant: one two"]


@pytest.mark.parametrize("delegates", [False, True])
async def test_the_crash_sweep_finds_no_repeated_effect_and_no_call_without_an_end(delegates):
    paid = []

    @tool(
        recover=lambda what: Done("Paid.") if what in paid else NotDone(),
        approval=lambda args: args["what"] == "tip",
    )
    async def pay(what: str) -> str:
        crash_point("paying")
        paid.append(what)
        return "Paid."

    def writer(request):
        is_paid = any(message.role == "tool_result" and message.name == "pay" for message in request.messages)
        return "Paid." if is_paid else ToolCall("pay", {"what": "bill"})

    def new_model():
        if delegates:
            able = Abilities(manages_floor=True, delegates=True, calls_tools=False, uses_playout=False)
            return ScriptedVoice([reports.delegation("d1"), *["All paid."] * 3], abilities=able)
        calls = [ToolCall("pay", {"what": "bill"}), ToolCall("pay", {"what": "tip"})]
        return ScriptedVoice([["Paying.", *calls], ModelError("network"), *["All paid."] * 3])

    async def script(runtime):
        lane = await (await runtime.session("s")).lane()
        async with open_voice(lane, new_model(), record=True) as call:
            if not any(line.startswith("assistant") for line in await history(lane)):
                await call.send_audio(ScriptedVoice.speech("Pay."))
                await next_event(call, "transcript", final=True)
            while len(paid) < (1 if delegates else 2) or (await lane.tasks() and await lane.pending()):
                for request in await lane.pending():
                    await lane.approve(request.id)
                await anyio.sleep(0.002)

    async def check(runtime):
        lane = await (session := await runtime.session("s")).lane()
        lane.session = session
        assert len(await all_stored(lane, "voice_start")) == len(await all_stored(lane, "voice_end"))
        assert sorted(paid) == (["bill"] if delegates else ["bill", "tip"])
        assert "No result was recorded" not in await as_a_text_model_sees_it(lane)

    agent = agent_with(pay, model=ScriptedModel(writer))
    extent = {"twice": 60} if LONG else {"sample": 8, "twice": 2}
    report = await assert_crash_safe(
        agent, script, effects=paid.copy, reset=paid.clear, check=check, seed=SEED, timeout=30, **extent
    )
    assert report.crashes > extent["twice"]
