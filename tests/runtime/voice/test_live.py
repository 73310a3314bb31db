"""Talking over the Live protocol, which has no turns and delegates its work."""

import pytest

from lanework.providers import ScriptedModel, ToolCall, UsageError
from lanework.runtime import Quota, RunFailed
from lanework.runtime.voice import OpenAILiveModel, open_voice
from tests.runtime.voice.desk import agent_with, all_stored, desk, history, live, next_event, stored
from tests.runtime.voice.strict_server import KEY, until
from tests.runtime.voice.test_tools import Kitchen
from tests.support.loops import both_loops


def clerk(answer="Booked for two."):
    """It books what the caller has asked for, and then answers."""

    def reply(request):
        assert "A table for two." in [message.text for message in request.messages]
        return answer if request.messages[-1].role == "tool_result" else ToolCall("book", {"seats": 2})

    return ScriptedModel(reply)


@both_loops
async def test_fragments_become_turns_in_the_order_spoken_and_time_is_counted_once(db, server):
    async with desk(db) as lane:
        await lane.prompt("Hello.")
        async with open_voice(lane, live(server), sample_rate=16_000) as call:
            peer = await server.peer()
            await call.send_audio(b"\1\2")
            await until(lambda: peer.audio == b"\1\2")
            peer.words("output", "It is ", 1200, 1500)
            peer.words("input", "How is ", 0, 500)
            peer.words("input", "the weather?", 500, 1000)
            peer.words("output", "foggy.", 1500, 2000)
            peer.words("input", "Thanks.", 2100, 2400)
            peer.words("output", "Welcome.", 2500, 2900)
            for seconds in (4, 12, 12, 30, 33):
                peer.used(seconds)
            peer.sound(b"\3\4")
            assert (await next_event(call, "audio")).pcm == b"\3\4"
        assert peer.history == [("user", "Hello."), ("assistant", "In writing.")]
        assert peer.session["audio"]["format"]["rate"] == 16_000
        said = [
            "user: How is the weather?",
            "assistant: It is foggy.",
            "user: Thanks.",
            "assistant: Welcome.",
        ]
        assert (await history(lane))[2:] == said
        usage = (await stored(lane, "voice_end")).usage
        assert (usage.seconds, usage.cost) == (33, pytest.approx(33 * 3 / 3600))


@both_loops
async def test_a_delegation_is_an_ordinary_run_with_approvals_and_undo(db, server):
    kitchen, answer = Kitchen(), "Booked för två. " * 60
    one_at_a_time = Quota("lines", per=None, concurrent=1)
    async with desk(
        db, agent_with(kitchen.book(approval=True), model=clerk(answer)), quotas=[one_at_a_time]
    ) as lane:
        async with open_voice(lane, live(server)) as call:
            peer = await server.peer()
            peer.words("input", "A table", 0, 500)
            delegation = peer.delegate()
            peer.words("input", " for two.", 500, 900)
            await stored(lane, "approval_requested")
            [request] = await lane.pending()
            await lane.approve(request.id)
            await until(
                lambda: "".join(each["content"] for each in peer.of("session.commentary.append")) == answer
            )
        assert {each["delegation_id"] for each in peer.of("session.commentary.append")} == {delegation}
        assert await history(lane) == [
            "user: A table for two.",
            "assistant: voice_delegation()",
            f"result: {answer}",
        ]
        assert (await stored(lane, "voice_end")).usage.output > 0
        await lane.undo(call.id)
        assert kitchen.done == [2, -2]


async def test_work_goes_on_past_the_sessions_limit_and_its_answer_reaches_the_next(db, server):
    kitchen = Kitchen()
    async with desk(db, agent_with(kitchen.book(approval=True), model=clerk())) as lane:
        async with open_voice(lane, live(server)):
            first = await server.peer()
            first.words("input", "A table for two.", 0, 500)
            first.delegate()
            request = (await stored(lane, "approval_requested")).request
            first.used(7)
            first.close("expired")
            second = await server.peer()
            await lane.approve(request.id)
            assert "Booked for two." in (await second.expect("session.thinking.append"))["content"]
            await second.expect("session.instructions.append")
            second.used(2)
        assert (second.history[0], kitchen.done) == (("user", "A table for two."), [2])
        assert (await stored(lane, "voice_end")).usage.seconds == 9


async def test_an_abort_stops_the_delegated_run(db, server):
    kitchen = Kitchen()
    agent = agent_with(kitchen.slow(), model=ScriptedModel([ToolCall("slow")]))
    async with desk(db, agent) as lane, open_voice(lane, live(server)):
        (await server.peer()).delegate()
        await kitchen.entered.wait()
        await lane.abort()
        assert [each.status for each in await all_stored(lane, "run_end")] == ["aborted"]


async def test_a_long_history_is_brought_within_the_servers_limits(db, server):
    async with desk(db, agent_with(script=["The gist."])) as lane:
        for number in range(140):
            await lane.append_message(f"Note {number}")
        async with open_voice(lane, live(server)):
            peer = await server.peer()
        assert "The gist." in peer.history[0][1] and peer.history[-1] == ("user", "Note 139")


async def test_a_cost_cap_is_kept_a_minute_ahead(db, server):
    async with desk(db, quotas=[Quota("all", per=None, cost=1.5)]) as lane:
        unpriced = OpenAILiveModel("gpt-live-0", base_url=server.url, api_key=KEY)
        with pytest.raises(RunFailed, match="no price"):
            async with open_voice(lane, unpriced):
                pass
        async with open_voice(lane, live(server, price_per_minute=1)) as call:
            peer = await server.peer()
            assert (await lane.runtime.quota_usage("all")).reserved_cost == pytest.approx(1)
            peer.used(36)
            assert (await next_event(call, "ended")).reason == "budget"
        assert (await lane.runtime.quota_usage("all")).cost == pytest.approx(0.6)


async def test_a_session_that_is_ended_for_its_content_is_not_tried_again(db, server):
    async with desk(db) as lane:
        async with open_voice(lane, live(server)) as call:
            (await server.peer()).close("content")
            assert (await next_event(call, "ended")).reason == "refusal"
        with pytest.raises(UsageError, match="without audio"):
            async with open_voice(lane, live(server), output="text"):
                pass
        assert len(server.peers) == 1


async def test_a_delegation_just_before_a_loss_is_still_carried_out(db, server):
    kitchen = Kitchen()
    async with desk(db, agent_with(kitchen.book(), model=clerk())) as lane, open_voice(lane, live(server)):
        first = await server.peer()
        first.words("input", "A table for two.", 0, 500)
        first.delegate()
        first.close("connection_lost")
        await stored(lane, "voice_delivery", delivered=False)
        await until(lambda: kitchen.done)
    assert kitchen.done == [2]
