"""A call as its lane's operation: control from outside, guards, quotas and the context."""

import anyio
import pytest

from lanework.hooks import (
    Append,
    Refuse,
    after_turn,
    before_answer,
    before_input,
    before_request,
    transform_context,
)
from lanework.lanes import fold_frame
from lanework.providers import File, Image, Price, ScriptedModel, Usage, UsageError, UserMessage
from lanework.runtime import InputRefused, LaneBusy, Memory, Quota, RunFailed, open_runtime
from lanework.runtime.voice import Abilities, ScriptedVoice, open_voice
from lanework.runtime.voice.scribe import NOT_TRANSCRIBED
from tests.runtime.voice.desk import (
    agent_with,
    all_stored,
    desk,
    history,
    live,
    next_event,
    realtime,
    said,
    stored,
)
from tests.support.loops import both_loops

CARD = "4111111111111111"
DOLLAR_A_THOUSAND = Price(input=1000, output=1000)


@before_input
def no_cards(planned):
    if "password" in planned.message.text:
        return Refuse("No passwords.")
    return UserMessage(planned.message.text.replace(CARD, "[card]"))


async def refused(lane, model, error, match=None, **options):
    with pytest.raises(error, match=match) as caught:
        async with open_voice(lane, model, **options):
            pass
    return caught.value


@both_loops
async def test_another_process_watches_whispers_and_aborts(db):
    model = ScriptedVoice(["There is an offer on all our lamps."])
    async with desk(db) as lane, open_voice(lane, model) as call, open_runtime(db) as other:
        supervisor, view = await (await other.session("s")).lane(), None
        await supervisor.steer("Mention the offer.", operation_id=call.id)
        await call.played((await next_event(call, "transcript", final=True)).stream, 20_000)
        with anyio.fail_after(30):
            async with supervisor.frames() as frames:
                async for frame in frames:
                    if (view := fold_frame(view, frame))["partial"]:
                        break
        assert (view["status"], view["partial"][0]["text"]) == ("voice", "There is an")
        assert await supervisor.abort(reason="rude") == "aborted"
        assert (await next_event(call, "ended")).reason == "rude"
        assert await history(lane) == ["user: Mention the offer.", "assistant: There is an"]
        end = await stored(lane, "voice_end")
        assert (end.status, end.reason, end.run) == ("aborted", "rude", call.id)


async def test_the_lane_is_busy_and_a_queued_run_follows_the_call(db):
    async with desk(db) as lane:
        async with open_voice(lane, ScriptedVoice()):
            with pytest.raises(LaneBusy):
                await lane.prompt("Hello.")
            await refused(lane, ScriptedVoice(), LaneBusy)
            later = await lane.next_run("Afterwards.")
        assert (await later.result()).text == "In writing."


async def test_an_interrupting_prompt_ends_the_call(db):
    async with desk(db) as lane, open_voice(lane, ScriptedVoice()) as call:
        assert (await lane.prompt("Now.", when_busy="interrupt")).text == "In writing."
        assert (await next_event(call, "ended")).reason == "interrupt"


async def test_max_duration_ends_the_call_with_that_reason(db, autojump_clock):
    async with desk(":memory:") as lane, open_voice(lane, ScriptedVoice(), max_duration=600) as call:
        began = anyio.current_time()
        assert [(event.type, event.reason) async for event in call] == [("ended", "max_duration")]
        assert anyio.current_time() - began == pytest.approx(600, abs=1)
        assert (await stored(lane, "voice_end")).status == "completed"


@both_loops
async def test_the_end_is_recorded_when_the_block_raises_is_cancelled_or_outlives_its_runtime(db):
    async def stay(lane, task_status):
        async with open_voice(lane, ScriptedVoice()) as call:
            task_status.started()
            assert [event.reason async for event in call] == ["runtime_closed"]

    async with anyio.create_task_group() as tasks, desk(db) as lane:
        with pytest.raises(ZeroDivisionError):
            async with open_voice(lane, ScriptedVoice()):
                raise ZeroDivisionError
        with anyio.CancelScope() as scope:
            async with open_voice(lane, ScriptedVoice()):
                scope.cancel()
                await anyio.sleep_forever()
        await tasks.start(stay, lane)
    async with desk(db) as lane:
        reasons = [end.reason for end in await all_stored(lane, "voice_end")]
        assert reasons == ["hang_up", "hang_up", "runtime_closed"]


async def test_locking_the_lane_ends_the_call(db):
    async with desk(db) as lane, open_voice(lane, ScriptedVoice()) as call:
        await lane.lock()
        assert (await next_event(call, "ended")).reason == "lock"


async def test_content_that_the_model_cannot_take_is_refused_before_it_is_stored(db):
    image = Image("R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==", "image/gif")
    async with desk(db) as lane:
        async with open_voice(lane, ScriptedVoice()) as call:
            for send, content, words in [
                (call.send_text, ["Look.", image], "takes no image"),
                (lane.steer, File(b"x", "text/plain"), "takes no file"),
                (call.send_text, " ", "empty"),
                (call.send_audio, b"odd", "even number of bytes, and this has 3"),
                (call.send_audio, "text", "must be bytes"),
            ]:
                with pytest.raises(UsageError, match=words):
                    await send(content)
        async with open_voice(lane, ScriptedVoice(abilities=Abilities(takes_context=False))) as call:
            with pytest.raises(UsageError, match="takes no text"):
                await call.append_context("Psst.")
        assert (await history(lane), await all_stored(lane, "queue_update")) == ([], [])


async def test_a_model_that_cannot_listen_while_it_speaks_is_not_sent_that_audio(db):
    model = ScriptedVoice(["A long answer."], abilities=Abilities(listens_while_speaking=False))
    async with desk(db) as lane:
        async with open_voice(lane, model) as call:
            await call.send_audio(ScriptedVoice.speech("First."))
            await said(call)
            await call.send_audio(ScriptedVoice.speech("Its own echo."))
        assert await history(lane) == ["user: First.", "assistant: A long answer."]


async def test_before_input_decides_what_is_stored_and_what_the_model_answers(tmp_path, server):
    async with desk(tmp_path / "guarded.db", agent_with(hooks=[no_cards])) as lane:
        async with open_voice(lane, realtime(server)) as call:
            peer = await server.peer()
            first = peer.hear("My password is swordfish.")
            assert (await next_event(call, "refused")).text == "No passwords."
            with pytest.raises(InputRefused):
                await call.send_text("The password is swordfish.")
            second = peer.hear(f"Charge {CARD}.")
            await peer.reply("Charged.")
            await said(call)
            peer.hear("Thanks.")
            await peer.reply("Welcome.")
            await said(call)
        assert [each["item_id"] for each in peer.of("conversation.item.delete")] == [first, second]
        assert (peer.conversation, len(peer.of("response.create"))) == ([("user", "Charge [card].")], 2)
        assert (await history(lane))[:3] == ["user: Charge [card].", "assistant: Charged.", "user: Thanks."]
        on_disk = b"".join(file.read_bytes() for file in tmp_path.glob("guarded.db*") if file.is_file())
        assert b"Charged." in on_disk and CARD.encode() not in on_disk and b"swordfish" not in on_disk


async def test_guards_that_a_call_cannot_keep_refuse_it(db):
    async with desk(db, agent_with(hooks=[before_answer(lambda answer: None)])) as lane:
        await refused(lane, ScriptedVoice(), UsageError, "before_answer")
    async with desk(db, agent_with(hooks=[no_cards])) as lane:
        await refused(lane, ScriptedVoice(), UsageError, "recording would store", record=True)
        assert await all_stored(lane, "voice_start") == []


async def test_the_request_and_turn_hooks_and_the_memory_apply(db):
    asked = []

    @before_request
    def only_once(request):
        asked.append((request.model, request.run.metadata))
        return Refuse("Enough.") if len(asked) > 1 else None

    hooks = [
        only_once,
        transform_context(lambda request: [*request.messages, UserMessage("It is Monday.")]),
        after_turn(lambda turn: Append([UserMessage(f"Noted: {turn.message.text}")])),
    ]
    model = ScriptedVoice(["Hi."])
    async with desk(db, agent_with(hooks=hooks, memory=Memory(scope=lambda run: "ada"))) as lane:
        await lane.runtime.memory("ada").write("blocks/name.md", "She is called Ada.")
        async with open_voice(lane, model, output="text", metadata={"line": 2}) as call:
            await call.send_audio(ScriptedVoice.speech("Hello."))
            await said(call)
            await call.send_audio(ScriptedVoice.speech("Again."))
            assert (await next_event(call, "ended")).failure.message == "Enough."
        assert asked == [("scripted/voice", {"line": 2})] * 2
        assert [each.text for each in model.setups[0].messages] == ["It is Monday."]
        assert "called Ada" in model.setups[0].system_prompt
        assert "user: Noted: Hi." in await history(lane)


async def test_a_reply_is_reserved_before_it_may_start_and_the_cap_ends_the_call(db, server):
    quota = Quota("all", per=None, tokens=2500)
    async with desk(db, quotas=[quota]) as lane, open_voice(lane, realtime(server)) as call:
        peer = await server.peer()
        peer.hear("Hello.")
        most = (await peer.expect("response.create"))["response"]["max_output_tokens"]
        use = await lane.runtime.quota_usage("all")
        assert most < use.reserved_tokens <= 2500
        await peer.reply("Hi.")
        await stored(lane, "usage", model="openai/gpt-realtime-2.1")
        use = await lane.runtime.quota_usage("all")
        assert (use.tokens, use.reserved_tokens) == (1300, 0)
        peer.hear("More.")
        assert (await next_event(call, "ended")).reason == "budget"
        assert len(peer.of("response.create")) == 1


async def test_a_cost_cap_needs_a_price_and_counts_what_is_spent(db):
    async with desk(db, quotas=[Quota("all", per=None, cost=10)]) as lane:
        async with open_voice(lane, ScriptedVoice(["Hi."])) as call:
            await call.send_text("Hello.")
            assert "has no price" in (await next_event(call, "ended")).failure.message
        model = ScriptedVoice(["Hi."], price=DOLLAR_A_THOUSAND, usage=Usage(output=5, cost=0.25))
        async with open_voice(lane, model) as call:
            await call.send_text("Hello.")
            await said(call)
        use = await lane.runtime.quota_usage("all")
        assert (use.cost, use.reserved_cost) == (pytest.approx(0.25), 0)


async def test_a_call_takes_a_turn_under_concurrent_and_does_not_wait_for_one(db):
    async with desk(db, quotas=[Quota("lines", per=None, concurrent=1)]) as lane:
        second = await (await lane.runtime.session("other")).lane()
        async with open_voice(lane, ScriptedVoice()):
            assert (await refused(second, ScriptedVoice(), RunFailed, "none is free")).kind == "budget"
            waiting = await second.submit("Hello.")
        with anyio.fail_after(30):
            assert (await waiting.result()).text == "In writing."


async def test_a_context_that_is_too_long_for_the_model_is_compacted_first(db):
    writer = ScriptedModel(lambda request: "The gist." if request.purpose == "summary" else "Noted.")
    model = ScriptedVoice(abilities=Abilities(history_tokens=500))
    async with desk(db, agent_with(model=writer)) as lane:
        for number in range(12):
            await lane.prompt(f"Fact {number}. " + "word " * 80)
        async with open_voice(lane, model):
            first, *rest = model.setups[0].messages
        assert "The gist." in first.text and rest[-2].text.startswith("Fact 11.")
        assert [first, *rest][1:] == (await lane.context_messages())[1:] and len(rest) <= 6


async def test_a_guard_that_never_answers_costs_the_end_only_the_speech_that_it_holds(db, server):
    asked = anyio.Event()

    @before_input
    async def stuck(given):
        asked.set()
        await anyio.sleep_forever()

    async with desk(db, agent_with(hooks=[stuck])) as lane:
        async with open_voice(lane, live(server), close_timeout=0.1) as call:
            peer = await server.peer()
            peer.words("input", "Hello.", 0, 500)
            peer.words("output", "Hi there.", 600, 900)
            peer.words("input", "Bye.", 1000, 1200)
            await asked.wait()
            await next_event(call, "transcript", text="Bye.")
        unchecked = f"user: {NOT_TRANSCRIBED}"
        assert await history(lane) == [unchecked, "assistant: Hi there.", unchecked]
