"""Talking over the Realtime protocol: audio, transcripts, barge-in, usage and lost connections."""

import anyio
import pytest

from lanework.providers import Image, Price, Usage, UsageError
from lanework.runtime import RunFailed
from lanework.runtime.voice import CallEnded, open_voice
from tests.runtime.voice.desk import agent_with, all_stored, desk, history, next_event, realtime, said, stored
from tests.runtime.voice.strict_server import KEY, SECOND, until
from tests.support.loops import both_loops

COUNTING = "one two six ten red tan fig oak elm ash"
PIXEL = Image("R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==", "image/gif")


@both_loops
async def test_a_call_goes_on_from_text_and_text_goes_on_from_it(db, server):
    async with desk(db, agent_with(system_prompt="Be brief.")) as lane:
        await lane.prompt("Hello.")
        async with open_voice(lane, realtime(server, voice="marin")) as call:
            peer, pcm = await server.peer(), bytes(range(256)) * 400
            await call.send_audio(pcm)
            await until(lambda: peer.audio == pcm)
            speech = peer.hear()
            await peer.reply("It is foggy.", seconds=3)
            assert (await next_event(call, "audio")).pcm == b"\1" * 3 * SECOND
            assert await said(call) == "It is foggy."
            peer.transcribe(speech, "How is the weather?")
            heard = [await next_event(call, "transcript", role="user") for _ in range(2)]
            assert [(each.text, each.final) for each in heard] == [
                ("How", False),
                ("How is the weather?", True),
            ]
        assert (peer.session["instructions"], call.end.reason) == ("Be brief.", "hang_up")
        assert peer.conversation == [("user", "Hello."), ("assistant", "In writing.")]
        await lane.prompt("Thanks.")
        assert (await history(lane))[2:5] == [
            "user: How is the weather?",
            "assistant: It is foggy.",
            "user: Thanks.",
        ]


async def test_typed_text_with_an_image_gets_a_reply_in_text_alone(db, server):
    async with desk(db) as lane:
        async with open_voice(lane, realtime(server), output="text") as call:
            peer = await server.peer()
            await call.append_context("The caller is Ada.")
            await call.send_text(["What is this?", PIXEL])
            await peer.reply("A dot.")
            assert await said(call) == "A dot."
        assert peer.conversation == [("user", "The caller is Ada."), ("user", "What is this? <image>")]
        assert len(peer.of("response.create")) == 1
        assert await history(lane) == ["user: The caller is Ada.", "user: What is this?", "assistant: A dot."]


@both_loops
async def test_a_finished_reply_is_cut_where_its_playing_had_got_to(db, server):
    async with desk(db) as lane:
        async with open_voice(lane, realtime(server)) as call:
            peer = await server.peer()
            peer.hear("Count.")
            item = await peer.reply(COUNTING, seconds=4)
            stream = (await next_event(call, "audio")).stream
            await said(call)
            await call.played(stream, 30_000)
            peer.hear("Stop.")
            assert (await next_event(call, "interrupted", stream=stream)).text == "one two six"
            cut = await peer.expect("conversation.item.truncate")
            assert (cut["item_id"], cut["audio_end_ms"]) == (item, 1250)
        assert await history(lane) == ["user: Count.", "assistant: one two six", "user: Stop."]


@pytest.mark.parametrize(
    ("samples", "cuts", "kept"),
    [
        (0, [0, 0], []),
        (36_000, [500], ["Well then. one"]),
        (108_000, [3500], [f"Well then. {COUNTING[:-8]}"]),
    ],
)
async def test_typing_cuts_a_reply_that_is_still_being_made_in_each_of_its_items(
    db, server, samples, cuts, kept
):
    async with desk(db) as lane:
        async with open_voice(lane, realtime(server)) as call:
            peer = await server.peer()
            peer.hear("Count.")
            peer.say("Well then.", 1)
            peer.say(COUNTING, 4)
            await next_event(call, "audio")
            await call.played((await next_event(call, "audio")).stream, samples)
            await call.send_text("Enough.")
            await peer.expect("response.cancel")
            await peer.expect("response.create")
        assert [each["audio_end_ms"] for each in peer.of("conversation.item.truncate")] == cuts
        assert await history(lane) == [
            "user: Count.",
            *[f"assistant: {each}" for each in kept],
            "user: Enough.",
        ]


async def test_hanging_up_keeps_only_what_was_heard_and_still_counts_the_reply(db, server):
    async with desk(db) as lane:
        async with open_voice(lane, realtime(server)) as call:
            peer = await server.peer()
            speech = peer.hear()
            peer.say(COUNTING, 4)
            await call.played((await next_event(call, "audio")).stream, 20_000)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(call.hang_up)
                await peer.expect("response.cancel")
                peer.transcribe(speech, "Count.")
        assert await history(lane) == ["user: Count.", "assistant: one two"]
        assert (await stored(lane, "voice_end")).usage.output == 300
        with pytest.raises(CallEnded, match="hang_up"):
            await call.send_audio(b"\0\0")


async def test_speech_that_cannot_be_transcribed_keeps_its_place(db, server):
    async with desk(db) as lane:
        async with open_voice(lane, realtime(server)) as call:
            peer = await server.peer()
            item = peer.hear()
            await peer.reply("Pardon?")
            peer.send(
                "conversation.item.input_audio_transcription.failed", item_id=item, content_index=0, error={}
            )
            await said(call)
        assert await history(lane) == [
            "user: [The caller said something that was not transcribed.]",
            "assistant: Pardon?",
        ]


@pytest.mark.parametrize(
    ("prices", "millionths"),
    [
        ({}, 300 * 4 + 400 * 32 + 100 * 0.4 + 200 * 0.4 + 100 * 24 + 200 * 64),
        (
            {"price": Price(input=1, output=2), "audio_price": Price(input=10, output=20, cache_read=5)},
            300 * 1 + 400 * 10 + 100 * 1 + 200 * 5 + 100 * 2 + 200 * 20,
        ),
    ],
)
async def test_each_response_is_priced_and_counted_once(db, server, prices, millionths):
    async with desk(db) as lane:
        async with open_voice(lane, realtime(server, **prices)) as call:
            peer = await server.peer()
            peer.hear("Hello.")
            peer.say("Hi.")
            peer.send("response.done", response=peer.end())
            await said(call)
        transcript, reply = await all_stored(lane, "usage")
        cost = pytest.approx(millionths / 1e6)
        assert reply.usage == Usage(
            input=700, output=300, cache_read=300, input_audio=400, output_audio=200, cost=cost
        )
        assert (reply.model, reply.purpose, reply.run) == ("openai/gpt-realtime-2.1", "voice", call.id)
        assert transcript.usage == Usage(seconds=2, cost=pytest.approx(2 * 1.02 / 3600))
        assert (await lane.stats()).usage == transcript.usage + reply.usage


@pytest.mark.parametrize(
    "lose",
    [
        lambda peer: peer.drop(),
        lambda peer: peer.error("session_expired", "Your session hit the maximum duration of 60 minutes."),
        lambda peer: peer.send_raw("not JSON"),
        lambda peer: peer.send_raw('{"type": "response.output_audio.delta"}'),
        lambda peer: peer.send_raw("x" * (5 * 2**20)),
    ],
    ids=["dropped", "expired", "garbage", "wrong shape", "too long"],
)
@both_loops
async def test_a_lost_connection_is_made_again_with_the_history(db, server, lose):
    async with desk(db) as lane:
        async with open_voice(lane, realtime(server)) as call:
            first = await server.peer()
            first.hear("Hello.")
            await first.reply("Hi.")
            await said(call)
            first.hear("Still there?")
            await next_event(call, "transcript", text="Still there?")
            await anyio.to_thread.run_sync(lose, first)
            assert (await next_event(call, "reconnecting")).failure.kind == "network"
            await call.send_audio(b"\7\7")
            second = await server.peer()
            await second.reply("Yes.")
            assert await said(call) == "Yes."
            await until(lambda: second.audio == b"\7\7")
        assert second.conversation == [("user", "Hello."), ("assistant", "Hi."), ("user", "Still there?")]
        assert (await history(lane))[-1] == "assistant: Yes."
        assert len(await all_stored(lane, "voice_reconnect")) == 1


async def test_a_reply_that_plays_on_past_its_connection_is_corrected_on_the_next(db, server):
    async with desk(db) as lane, open_voice(lane, realtime(server)) as call:
        first = await server.peer()
        first.hear("Count.")
        await first.reply(COUNTING, seconds=4)
        await call.played((await next_event(call, "transcript", text=COUNTING, final=True)).stream, 30_000)
        first.drop()
        second = await server.peer()
        await call.send_text("Stop.")
        await until(lambda: len(second.conversation) == 4)
        note = "The caller interrupted your last words and heard only this of it: one two six"
        assert ("user", note) in second.conversation


async def test_pings_go_both_ways_and_a_server_that_answers_none_is_left(db, server, mock_clock):
    async def let_time_pass():
        while True:
            mock_clock.jump(5)
            await anyio.sleep(0.005)

    mock_clock.rate = 1
    async with desk(db) as lane, open_voice(lane, realtime(server)) as call:
        socket = (await server.peer())._socket
        await until(socket.ping().is_set)
        socket.send(['{"type": "error", "error": ', '{"message": "In two frames."}}'])
        assert "In two frames." in (await next_event(call, "error")).failure.message
        with socket.protocol_mutex:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(let_time_pass)
                lost = await anext(aiter(call))
                tasks.cancel_scope.cancel()
        assert (lost.type, "stopped answering" in lost.failure.message) == ("reconnecting", True)


async def test_text_that_is_typed_between_two_connections_gets_its_reply(db, server):
    async with desk(db) as lane, open_voice(lane, realtime(server)) as call:
        server.refusals.append(503)
        (await server.peer()).drop()
        await next_event(call, "reconnecting")
        await call.send_text("Hello?")
        await (peer := await server.peer()).reply("Here.")
        assert (await said(call), peer.conversation) == ("Here.", [("user", "Hello?")])


async def test_a_provider_that_stays_away_fails_the_call(db, server):
    async with desk(db) as lane:
        async with open_voice(lane, realtime(server)) as call:
            server.refusals += [503, 503]
            (await server.peer()).drop()
            assert [event.type async for event in call] == ["reconnecting", "reconnecting", "ended"]
        assert call.end.failure.kind == "overloaded"
        assert (await stored(lane, "voice_end")).status == "failed"


@pytest.mark.parametrize("key", ["sk-a-wrong-secret", None])
async def test_a_bad_key_fails_the_opening_and_frees_the_lane(db, server, key):
    async with desk(db) as lane:
        with pytest.raises(RunFailed) as caught:
            async with open_voice(lane, realtime(server, api_key=key)):
                pass
        assert (caught.value.kind, "secret" in str(caught.value)) == ("auth", False)
        assert (await lane.prompt("Hello.")).text == "In writing."


async def test_the_agents_key_callback_is_asked_for_the_voice_model(db, server):
    keys = {"openai/gpt-realtime-2.1": KEY}
    agent = agent_with(api_key=lambda context, model: keys[model])
    async with desk(db, agent) as lane, open_voice(lane, realtime(server, api_key="another")):
        assert (await server.peer()).session["type"] == "realtime"


async def test_errors_that_leave_the_session_open_leave_the_call_open(db, server):
    async with desk(db) as lane, open_voice(lane, realtime(server)) as call:
        peer = await server.peer()
        peer.error("odd", f"Something about {KEY}.")
        assert "Something about [key]." in (await next_event(call, "error")).failure.message
        peer.hear("Hello.")
        peer.end("failed", status_details={"type": "failed", "error": {"code": "rate_limit_exceeded"}})
        await peer.reply("Hi.")
        assert await said(call) == "Hi."


async def test_a_reply_that_the_server_began_first_only_delays_the_one_asked_for(db, server):
    async with desk(db) as lane, open_voice(lane, realtime(server)) as call:
        peer = await server.peer()
        peer.gets_in_first = True
        await lane.steer("Mention the offer.")
        await peer.expect("response.create")
        peer.end()
        await peer.reply("There is an offer.")
        assert await said(call) == "There is an offer."


async def test_close_timeout_bounds_a_provider_that_will_not_stop(db, server):
    async with desk(db) as lane:
        with anyio.fail_after(10):
            async with open_voice(lane, realtime(server), close_timeout=0.05) as call:
                peer = await server.peer()
                peer.is_deaf = True
                peer.hear("Hello.")
                peer.say("On and on", 1)
                await next_event(call, "audio")
        assert (await stored(lane, "voice_end")).reason == "hang_up"
        assert (await all_stored(lane, "usage"))[-1].error == "cancelled"
        await until(lambda: peer.is_closed)


async def test_options_that_the_model_cannot_keep_are_refused_before_anything_is_stored(db, server):
    async with desk(db) as lane:
        before = (await lane.session.info()).last_event
        for options, words in [
            ({"sample_rate": 44_100}, "sample rate of 24000, not 44100"),
            ({"sample_rate": "24000"}, "sample rate"),
            ({"output": "video"}, "output must be"),
            ({"max_duration": -1}, "max_duration"),
            ({"close_timeout": None}, "close_timeout"),
        ]:
            with pytest.raises(UsageError, match=words):
                async with open_voice(lane, realtime(server), **options):
                    pass
        assert ((await lane.session.info()).last_event, server.peers) == (before, [])


async def test_a_reply_whose_audio_was_never_taken_is_not_believed_heard(db, server):
    async with desk(db) as lane:
        async with open_voice(lane, realtime(server)):
            peer = await server.peer()
            peer.hear("Hello.")
            await peer.reply("Nobody hears this.", seconds=0.01)
            await stored(lane, "usage", model="openai/gpt-realtime-2.1")
            peer.hear("Anyone?")
            assert (await peer.expect("conversation.item.truncate"))["audio_end_ms"] == 0
        assert await history(lane) == ["user: Hello.", "user: Anyone?"]
