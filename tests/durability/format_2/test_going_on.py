"""Every version must read all that format 2 can hold, and finish each kind of work that waits in it."""

import pytest

from lanework.providers import Usage
from lanework.runtime import Done, InputRefused, LaneLocked, open_runtime
from lanework.runtime.experiments import run_experiment
from lanework.runtime.replay import replaying
from lanework.runtime.voice import ScriptedVoice, export_wav, open_voice
from tests.durability.errands import prompts
from tests.durability.format_2.cast import (
    CART,
    CITED,
    PICTURE,
    QUOTAS,
    SALES,
    SPENT,
    Cast,
    converse,
    experiment,
    recorded_agent,
)
from tests.durability.format_2.freeze import RECORDING
from tests.durability.format_2.lives import decided
from tests.durability.test_format_1 import RESUMED, UNKNOWN, lane_of
from tests.runtime.acp.outside import Outside
from tests.support import stored_event

# As in `RESUMED`: how a session's last message begins once it has gone on, and the effects that this takes.
GOES_ON = RESUMED | {
    "recover": ("Heard: found cut", []),
    "healing": ("Heard: Heal.", []),
    "stream": ("Heard: Stream.", []),
    "talking": (UNKNOWN, []),
}


@pytest.fixture
def cast():
    return Cast(stopping=False)


@pytest.fixture
async def runtime(db, cast):
    async with open_runtime(db, *cast.agents(), durability="process") as runtime:
        yield runtime


async def last_words(lane):
    return (await lane.context_messages())[-1].text


async def test_every_row_is_read_and_is_sound_before_and_after_its_work(runtime):
    assert await runtime.check() == []
    sessions = await runtime.sessions()
    assert len(sessions) == 55
    for info in sessions:
        events = await (await runtime.session(info.id)).past_events(limit=1000)
        assert [event.seq for event in events] == list(range(1, info.last_event + 1))
    waiting = {(item.session, item.kind) for item in await runtime.inbox()}
    assert waiting >= {("inner", "approval"), ("client", "tool"), ("outcome", "outcome")}
    assert {hit.session for hit in await runtime.search("Twelve")} == {"content", "imported"}
    assert [info.id for info in await runtime.sessions(metadata={"tenant": "acme"})] == [
        "in line",
        "reserved",
    ]
    assert {work.session for work in (await runtime.resume_all()).skipped} <= {"acp"}
    assert await runtime.runs(status="running") == []
    assert await runtime.check() == []


async def test_interrupted_work_goes_on_from_where_it_was(runtime, cast):
    for session, (words, effects) in GOES_ON.items():
        lane = await lane_of(runtime, session)
        await lane.wait()
        assert (await last_words(lane)).startswith(words), session
        assert cast.effects == effects, session
        cast.effects.clear()

    # The refund that was cut off is found to be done, and the one before it is not made again.
    await (await lane_of(runtime, "undoing")).wait()
    assert cast.effects == ["refund first"]

    for session in ("compacting", "navigating", "ahead", "exclusive"):
        lane = await lane_of(runtime, session)
        await lane.wait()
        assert (await lane.prompt("Hello.")).text == "Heard: Hello."
        has_summary = any(hasattr(entry, "summary") for entry in await lane.entries())
        assert has_summary == (session != "exclusive")


async def test_waiting_calls_take_their_answers(runtime, cast):
    for session, verb, arguments, words in [
        ("approval", "approve", [], "did approved"),
        ("question", "answer", ["that"], "that"),
        ("inner", "approve", [], "paid quick and did quick"),
        ("client", "provide", ["Oslo"], "Oslo"),
        ("outcome", "settle", [Done("It did.")], "It did."),
    ]:
        lane = await lane_of(runtime, session)
        assert (await decided(lane, getattr(lane, verb), *arguments)).text == f"Heard: {words}"
    assert await (await runtime.session("signal")).signal("paid", "in full") == 1

    lane = await lane_of(runtime, "handing off")
    await decided(lane, lane.approve)
    assert (await lane.state()).agent == "billing"

    lane = await lane_of(runtime, "host call")
    await decided(lane, lane.approve)
    assert (await lane.call("gated", {"what": "host"}, request_id="click")).text == "did host"

    lane = await lane_of(runtime, "rash")
    await lane.abort()
    await lane.wait()
    effects = [effect for effect in cast.effects if not effect.startswith("memo")]
    assert effects == ["approved", "quick", "first", "host", "refund rash"]


async def test_content_settings_and_receipts_are_as_they_were(runtime, cast):
    session, lane = await runtime.session("content"), await lane_of(runtime, "content")
    read, _, reply = [entry.message for entry in await lane.entries()]
    assert (read.content[1:], reply.content, reply.usage) == ((SALES, PICTURE), CITED, SPENT)
    state, before = await lane.state(), await session.info()
    assert (state.cwd, state.profile, state.client_tools[0].name) == ("/", "terse", "confirm")
    assert (before.parent, (await session.approval_policy()).read_only) == ("finished", True)
    await lane.record_usage(Usage(seconds=3, input_audio=4), details={"of": "ocr"}, request_id="ocr")
    assert (await session.info()).usage == before.usage
    await session.set_approval_policy(read_only=False)
    assert (await lane.prompt("!wait:signal")).text == "Heard: early"
    with pytest.raises(LaneLocked):
        await (await session.lane("side")).prompt("Hello.")

    lane = await lane_of(runtime, "decided")
    assert (await lane.call("pay", {"what": "click"}, request_id="click")).text == "paid click"
    await lane.undo(to=(await lane.entries())[0].id)
    assert "pay click" not in cast.effects and "refund undone" not in cast.effects

    lane = await lane_of(runtime, "healed")
    await lane.prompt("Again.")
    events = await (await runtime.session("healed")).past_events()
    assert [event.type for event in events].count("request_healed") == 1


async def test_documents_memory_handoffs_and_guards_hold(db, runtime):
    lane = await lane_of(runtime, "documents")
    await lane.prompt("!add:jam")
    assert await lane.read(CART) == ["tea", "milk", "jam"]
    assert (await lane.documents())["lanework.loaded_tools"] == ["seldom"]

    memory, lane = runtime.memory("user/7"), await lane_of(runtime, "memory")
    history = await memory.history("blocks/taste.md")
    assert ([page.text for page in history], history[-1].author) == (["Tea.", "Coffee."], "ann")
    assert [page.path for page in await memory.pages()] == ["blocks/taste.md"]
    assert any("left out" in message.text for message in await lane.context_messages())

    lane = await lane_of(runtime, "handed off")
    assert (await lane.prompt("Hello.")).text == "user assistant user"

    async with open_runtime(db) as without_agents:
        with pytest.raises(InputRefused):
            await (await lane_of(without_agents, "guarded")).submit("Hello.")


async def test_schedules_are_served(runtime):
    lane = await lane_of(runtime, "schedules")
    await runtime.resume_all()
    await lane.wait()
    assert await prompts(lane) == ["Sent.", "Due."]
    assert [each.name for each in await lane.schedules()] == ["leap", "seldom", "far"]


async def test_a_quota_keeps_its_books_and_its_line(db, cast):
    async with open_runtime(db) as runtime:
        assert await runtime.quotas() == QUOTAS
        before = await runtime.quota_usage("spend", "acme")
    assert before.waiting == 1 and before.cost + before.reserved_cost > SPENT.cost
    async with open_runtime(db, *cast.agents(), quotas=QUOTAS, durability="process") as runtime:
        for session, words in (("reserved", "Heard: Hold."), ("in line", "Heard: Next.")):
            assert (await (await lane_of(runtime, session)).resume()).text == words
        after = await runtime.quota_usage("spend", "acme")
    assert (after.reserved_cost, after.running, after.waiting) == (0, 0, 0)
    assert after.cost > before.cost > SPENT.cost


async def test_a_voice_call_gets_the_result_that_it_is_owed(runtime, tmp_path):
    lane, model = await lane_of(runtime, "spoken"), ScriptedVoice(["", "", "It is booked."])
    start = await stored_event(await runtime.session("spoken"), "voice_start")
    await export_wav(lane, start.run, tmp_path / "call.wav")
    assert (tmp_path / "call.wav").stat().st_size > 1000
    async with open_voice(lane, model) as call:
        async for event in call:
            if event.type == "transcript" and event.final:
                break
    assert event.text == "It is booked." and "did quick" in model.setups[0].messages[-1].text


async def test_an_outside_agent_has_its_own_session_loaded(db, tmp_path):
    outside = Outside(tmp_path / "outside")
    async with open_runtime(db, outside.agent(cwd="/"), durability="process") as runtime:
        lane = await lane_of(runtime, "acp")
        own_id = (await lane.documents())["lanework.acp"]["conversations"]["acp/outside"]["id"]
        (outside.folder / own_id).touch()
        await decided(lane, lane.approve)
    assert [params["sessionId"] for params in outside.heard("session/load")] == [own_id]
    assert outside.effects == ["paid"] and "pay" not in outside.prompts


async def test_finished_cells_are_not_paid_for_again(db):
    report = await run_experiment(experiment(), db, max_cost=0)
    assert [(cell.reused, cell.status) for cell in report.cells] == [(True, "completed")] * 6


async def test_the_recording_replays():
    result, reply = await converse(replaying(recorded_agent(), RECORDING))
    assert (result.output, reply.usage) == ({"total": 12}, SPENT)
    assert reply.content[1] == CITED[1] and reply.content[2].citations == CITED[2].citations
