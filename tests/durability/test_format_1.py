"""Every version must open a file of format 1, and go on from each phase that a kill can leave in one."""

import lzma

import pytest

from lanework.providers import Image
from lanework.runtime import RequestConflict, open_runtime
from tests.durability.errands import prompts
from tests.durability.freeze_format_1 import FAR_OFF, FROZEN, Cast
from tests.support import tool_results

UNKNOWN = "Interrupted, outcome unknown"
# For each session: how its last message begins once it has gone on, and the effects that this takes.
RESUMED = {
    "request": ("Answered.", []),
    "retry": ("Second try.", []),
    "safe": ("Heard: did safe", ["safe"]),
    "unsafe": (f"Heard: {UNKNOWN}", []),
    "between": ("Heard: did last", ["memo of last", "last"]),
    "review": ("Heard: Review this.", ["reviewed"]),
    "timer": ("Heard: woke", []),
    "delegated": ("Heard: Heard: did delegated", ["delegated"]),
    "task": ("Heard: Background task", ["task"]),
    "aborting": (UNKNOWN, []),
    "queued": ("Heard: Next.", ["queued"]),
}


@pytest.fixture
def cast():
    return Cast(stopping=False)


@pytest.fixture
async def runtime(db, cast):
    db.write_bytes(lzma.decompress(FROZEN.read_bytes()))
    async with open_runtime(db, cast.agent(), durability="process") as runtime:
        yield runtime


async def lane_of(runtime, session):
    return await (await runtime.session(session, create=False)).lane(create=False)


@pytest.mark.parametrize("phase", RESUMED)
async def test_an_interrupted_run_goes_on_from_where_it_was(runtime, cast, phase):
    lane, (last_words, effects) = await lane_of(runtime, phase), RESUMED[phase]
    await lane.wait()
    assert (await lane.entries())[-1].message.text.startswith(last_words)
    assert cast.effects == effects
    statuses = {run.status for run in await runtime.runs(session=phase)}
    assert statuses == {"aborted" if phase == "aborting" else "completed"}


async def test_a_round_keeps_the_results_that_it_had(runtime):
    lane = await lane_of(runtime, "between")
    await lane.wait()
    results = [result.text.partition(":")[0] for result in await tool_results(lane)]
    assert results == ["did quick", UNKNOWN, "did last"]


async def test_waiting_runs_take_their_answers(runtime, cast):
    lane = await lane_of(runtime, "approval")
    [request] = await lane.pending()
    assert (request.kind, request.tool, request.args) == ("approval", "gated", {"what": "approved"})
    assert (await (await lane.approve(request.id)).result()).text == "Heard: did approved"
    assert cast.effects == ["memo of approved", "approved"]

    lane = await lane_of(runtime, "question")
    [request] = await lane.pending()
    assert (request.text, request.options) == ("Which?", ("this", "that"))
    assert (await (await lane.answer(request.id, "that")).result()).text == "Heard: that"

    assert await (await runtime.session("signal")).signal("paid", "in full") == 1
    assert (
        await (await lane_of(runtime, "signal")).prompt("!wait:signal", request_id="first")
    ).text == "Heard: in full"

    result = await (await lane_of(runtime, "far-timer")).resume()
    assert (result.status, result.pending[0].deadline) == ("waiting", pytest.approx(FAR_OFF))


@pytest.mark.parametrize(("phase", "type"), [("compacting", "compaction"), ("navigating", "branch_summary")])
async def test_a_summary_is_finished(runtime, phase, type):
    lane = await lane_of(runtime, phase)
    assert (await lane.resume()).status == "completed"
    entries = await lane.entries()
    assert (entries[-1].type, entries[-1].summary) == (type, "A summary.")
    assert len(entries) == (5 if phase == "compacting" else 2)


async def test_queued_paused_and_held_input_is_delivered_in_its_turn(runtime):
    queued, paused, held = [await lane_of(runtime, name) for name in ("queued", "paused", "held")]
    await runtime.resume_all()
    assert await prompts(queued) == ["!safe:queued", "Append.", "Steer.", "Follow.", "Next."]
    assert await prompts(paused) == ["!gated:never"] and await prompts(held) == []
    assert await paused.resume_queue() == 1
    await paused.wait()
    await held.prompt("Now.")
    assert await prompts(paused) == ["!gated:never", "Paused."] and await prompts(held) == ["Held.", "Now."]


async def test_a_finished_session_keeps_its_history_settings_and_results(runtime):
    session, lane = await runtime.session("finished"), await lane_of(runtime, "finished")
    info, state, (asked, reply, note) = await session.info(), await lane.state(), await lane.entries()
    assert (info.name, info.metadata) == ("Finished", {"customer": 7})
    assert state.overrides == {"thinking": "high", "max_turns": 9}
    assert (note.data, await session.labels()) == ({"kept": [1, None]}, {note.id: "bookmark"})
    assert (await lane.request_for(reply.id)).messages[0].text.startswith(asked.message.text)
    assert {hit.session for hit in await runtime.search("Grüße")} >= {"finished"}

    picture = Image(data="aGVsbG8=", media_type="image/png")
    assert (
        await lane.prompt("Grüße, 世界.", images=[picture], request_id="first")
    ).text == reply.message.text
    with pytest.raises(RequestConflict):
        await lane.prompt("Something else.", request_id="first")
    assert len(await lane.entries()) == 3


async def test_a_fork_outlives_its_parent(runtime):
    await runtime.delete_session("finished")
    assert await prompts(await lane_of(runtime, "fork")) == ["Grüße, 世界.", "In the fork."]


async def test_the_whole_file_is_sound_and_every_session_takes_new_input(runtime):
    assert await runtime.check() == []
    assert (await runtime.resume_all()).skipped == ()
    sessions = await runtime.sessions()
    assert len(sessions) == 21
    for info in sessions:
        lane = await lane_of(runtime, info.id)
        assert (await lane.prompt("Hello.", when_busy="interrupt")).text.endswith("Hello.")
        events = await (await runtime.session(info.id)).past_events()
        assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert await runtime.check() == []
