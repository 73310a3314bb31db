"""Tools in a call keep the promises that they have in a run."""

import itertools

import anyio
import pytest

from lanework.hooks import Block, before_tool
from lanework.providers import AssistantMessage, OpenAIChatModel, ToolCall
from lanework.providers.history import History
from lanework.runtime import Agent, ToolContext, open_runtime, tool
from lanework.runtime.voice import ScriptedVoice, open_voice
from tests.runtime.voice.desk import agent_with, all_stored, desk, history, next_event, realtime, said, stored
from tests.runtime.voice.strict_server import until
from tests.support.loops import both_loops


class Kitchen:
    """Tools that note what they do. `slow` ends only once `go` is set."""

    def __init__(self):
        self.done, self.go, self.entered = [], anyio.Event(), anyio.Event()

    def book(self, **options):
        async def book(seats: int) -> str:
            self.done.append(seats)
            return f"Booked {seats}."

        async def cancel(seats: int) -> str:
            self.done.append(-seats)
            return "Cancelled."

        return tool(book, undo=cancel, **options)

    def slow(self, **options):
        async def slow(context: ToolContext) -> str:
            context.progress("Halfway")
            self.entered.set()
            await self.go.wait()
            self.done.append("slow")
            return "Ready at last."

        return tool(slow, **options)


async def as_a_text_model_sees_it(lane):
    legal = History(await OpenAIChatModel("any", base_url="http://127.0.0.1:1").describe(), "", ())
    for message in await lane.context_messages():
        legal.add(message)
    return "\n".join(message.text for message in legal.messages())


@both_loops
async def test_a_call_and_its_result_are_ordinary_entries_and_can_be_undone(db, server):
    kitchen = Kitchen()
    async with desk(db, agent_with(kitchen.book())) as lane:
        async with open_voice(lane, realtime(server)) as call:
            peer = await server.peer()
            speech = peer.hear()
            await peer.reply("One moment.", ("book", {"seats": 2}), ("book", {"seats": 3}))
            peer.transcribe(speech, "Two tables.")
            await peer.reply("Done.")
            assert [await said(call), await said(call)] == ["One moment.", "Done."]
        assert [each["name"] for each in peer.session["tools"]] == ["book"]
        assert len(peer.of("response.create")) == 1
        lines = await history(lane)
        assert lines[:2] == ["user: Two tables.", "assistant: One moment. book() book()"]
        assert (sorted(lines[2:4]), lines[4:]) == (
            ["result: Booked 2.", "result: Booked 3."],
            ["assistant: Done."],
        )
        assert await all_stored(lane, "voice_delivery") == []
        await lane.undo(call.id)
        assert sorted(kitchen.done) == [-3, -2, 2, 3]


async def test_bad_and_blocked_calls_get_errors_and_a_cancelled_replys_call_never_runs(db, server):
    kitchen = Kitchen()
    guard = before_tool(lambda call: Block("Too many.") if call.args["seats"] > 9 else None)
    async with (
        desk(db, agent_with(kitchen.book(), hooks=[guard])) as lane,
        open_voice(lane, realtime(server)),
    ):
        peer = await server.peer()
        peer.hear("Book.")
        peer.call("book", {"seats": 1})
        peer.hear("No, wait.")
        bad = [
            ("book", '{"seats":'),
            ("book", {"seats": "x"}),
            ("book", {"seats": 10}),
            ("voice_delegation", {}),
        ]
        await peer.reply(None, *bad)
        await peer.expect("response.create")
    outputs = " ".join(text for _, text in peer.conversation)
    assert all(words in outputs for words in ["valid JSON", "seats", "Blocked: Too many.", "no tool named"])
    assert (outputs.count("Error: "), kitchen.done) == (4, [])


async def test_the_next_reply_waits_for_every_result_of_the_last(db, server):
    @tool
    async def pause(turns: int) -> str:
        await anyio.sleep(turns / 1000)
        return "Done."

    async with desk(db, agent_with(pause)) as lane, open_voice(lane, realtime(server)):
        peer = await server.peer()
        peer.hear("Go.")
        for round in range(1, 9):
            await peer.reply(None, *[("pause", {"turns": turns}) for turns in range(6)])
            asked = await peer.expect("response.create")
            before = itertools.takewhile(lambda event: event is not asked, peer.received)  # noqa: B023
            assert sum(event["type"] == "conversation.item.create" for event in before) == 6 * round


async def test_a_call_that_the_provider_repeats_gets_the_stored_result(db, server):
    kitchen = Kitchen()
    async with desk(db, agent_with(kitchen.book())) as lane:
        for _ in range(2):
            async with open_voice(lane, realtime(server)):
                peer = await server.peer()
                peer.hear("Book.")
                await peer.reply(None, ("book", {"seats": 2}, "call_same"))
                await peer.expect("response.create")
            assert peer.of("conversation.item.create")[-1]["item"]["output"] == "Booked 2."
        assert kitchen.done == [2]


@both_loops
async def test_talk_goes_on_while_another_process_takes_its_time_to_approve(db, server):
    kitchen = Kitchen()
    async with desk(db, agent_with(kitchen.book(approval=True))) as lane:
        async with open_voice(lane, realtime(server)) as call, open_runtime(db) as other:
            peer = await server.peer()
            peer.hear("Book.")
            await peer.reply(None, ("book", {"seats": 2}))
            request = (await stored(lane, "approval_requested")).request
            await call.send_audio(b"\5\5")
            await until(lambda: peer.audio)
            peer.hear("Hello?")
            await peer.reply("Still waiting.", seconds=0.01)
            await said(call)
            await stored(lane, "task_start")
            await (await (await other.session("s")).lane()).approve(request.id, args={"seats": 4})
            await peer.reply("Four, then.")
            await next_event(call, "transcript", text="Four, then.", final=True)
        [(kind, output)] = peer.conversation
        assert (kind, output.startswith("Booked 4."), kitchen.done) == ("function_call_output", True, [4])
        seen = await as_a_text_model_sees_it(lane)
        assert seen.index("Still waiting.") < seen.index("Booked 4.") < seen.index("Four, then.")
        assert "unknown" not in seen
        await lane.undo(call.id)
        assert kitchen.done == [4, -4]


async def test_words_that_a_call_forced_into_the_history_are_corrected_if_they_are_cut(db, server):
    async with desk(db, agent_with(Kitchen().book())) as lane:
        async with open_voice(lane, realtime(server)) as call:
            peer = await server.peer()
            peer.hear("Book.")
            await peer.reply("Fine, and it costs nine.", ("book", {"seats": 2}), seconds=4)
            await call.played((await next_event(call, "audio")).stream, 24_000)
            await peer.expect("response.create")
            peer.hear("What?")
            await next_event(call, "transcript", text="What?")
        note = "user: The caller interrupted your last words and heard only this of it: Fine,"
        assert (await history(lane))[-2:] == [note, "user: What?"]


async def test_calls_that_run_one_at_a_time_keep_their_order_when_the_talk_overtakes_them(db):
    kitchen = Kitchen()
    model = ScriptedVoice(
        [[ToolCall("slow"), ToolCall("book", {"seats": 1})], ToolCall("book", {"seats": 2})]
    )
    agent = agent_with(kitchen.slow(), kitchen.book(), sequential_tools=True)
    async with desk(db, agent) as lane, open_voice(lane, model) as call:
        await call.send_text("Go.")
        await kitchen.entered.wait()
        await call.send_text("And another.")
        await stored(lane, "task_start", name="book")
        assert (kitchen.done, await lane.runtime.check()) == ([], [])
        kitchen.go.set()
        await until(lambda: len(model.told) == 5)
    assert kitchen.done == ["slow", 1, 2]


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_background_tasks_progress_and_outcome_reach_the_model(db, is_cancelled):
    kitchen, model = Kitchen(), ScriptedVoice([ToolCall("slow"), "It has begun.", "It is over."])
    async with desk(db, agent_with(kitchen.slow(background=True))) as lane:
        async with open_voice(lane, model) as call:
            await call.send_text("Go.")
            assert await said(call) == "It has begun."
            await until(lambda: any("is at work: Halfway" in each.text for each in model.told))
            [task] = await lane.tasks()
            await lane.cancel_task(task.id) if is_cancelled else kitchen.go.set()
            assert await said(call) == "It is over."
        outcome = "cancelled:" if is_cancelled else "completed:\nReady at last."
        assert outcome in model.told[-1].text and outcome in (await history(lane))[-2]
        assert await all_stored(lane, "run_start") == []


async def test_a_result_that_comes_after_a_lost_connection_goes_to_the_next(db, server):
    kitchen = Kitchen()
    async with desk(db, agent_with(kitchen.slow())) as lane:
        async with open_voice(lane, realtime(server)) as call:
            first = await server.peer()
            first.hear("Go.")
            await first.reply(None, ("slow", {}))
            await kitchen.entered.wait()
            first.drop()
            second = await server.peer()
            kitchen.go.set()
            await second.reply("It is ready.")
            await said(call)
        assert [kind for kind, _ in second.conversation] == [
            "user",
            "function_call",
            "function_call_output",
            "user",
        ]
        assert "Ready at last." in second.conversation[-1][1] and kitchen.done == ["slow"]
        assert [each.delivered for each in await all_stored(lane, "voice_delivery")] == [False, True]


async def test_a_request_outlives_its_call_and_the_next_call_tells_the_result_unasked(db):
    kitchen, model = Kitchen(), ScriptedVoice([ToolCall("book", {"seats": 2}), "It went through."])
    async with desk(db, agent_with(kitchen.book(approval=True))) as lane:
        async with open_voice(lane, model) as call:
            await call.send_text("Book.")
            request = (await stored(lane, "approval_requested")).request
        await lane.approve(request.id)
        await lane.wait()
        async with open_voice(lane, model) as call:
            assert await said(call) == "It went through."
        assert "Booked 2." in model.setups[1].messages[-1].text
        assert [each.delivered for each in await all_stored(lane, "voice_delivery")] == [False, True]
        assert await all_stored(lane, "run_start") == []


async def test_hanging_up_waits_for_a_running_tool(db):
    kitchen = Kitchen()
    async with desk(db, agent_with(kitchen.slow())) as lane:
        async with open_voice(lane, ScriptedVoice([ToolCall("slow")])) as call:
            await call.send_text("Go.")
            await kitchen.entered.wait()
            kitchen.go.set()
        assert (await history(lane))[-1] == "result: Ready at last."


@pytest.mark.parametrize("by_abort", [False, True])
async def test_close_timeout_bounds_a_tool_that_will_not_stop(db, by_abort):
    entered, go = anyio.Event(), anyio.Event()

    @tool
    async def stubborn() -> str:
        entered.set()
        with anyio.CancelScope(shield=True):
            await go.wait()
        return "Too late."

    async with desk(db, agent_with(stubborn)) as lane:
        with anyio.fail_after(10):
            async with open_voice(lane, ScriptedVoice([ToolCall("stubborn")]), close_timeout=0.05) as call:
                await call.send_text("Go.")
                await entered.wait()
                if by_abort:
                    await lane.abort()
        go.set()
        assert (await stored(lane, "voice_end")).reason == ("abort" if by_abort else "hang_up")
        assert "may still be running" in (await history(lane))[-1]


async def test_a_tool_can_end_the_call_once_the_goodbye_has_been_heard(db):
    @tool
    async def hang_up(context: ToolContext) -> str:
        context.terminate()
        return "Done."

    async with desk(db, agent_with(hang_up)) as lane:
        async with open_voice(
            lane, ScriptedVoice([["Goodbye.", ToolCall("hang_up")], "Never said."])
        ) as call:
            await call.played("", 0)
            await call.send_text("That is all.")
            audio = await next_event(call, "audio")
            await stored(lane, "tool_end")
            assert call.end is None
            await call.played(audio.stream, len(audio.pcm) // 2)
            assert (await next_event(call, "ended")).reason == "terminated"
        assert (await history(lane))[-2:] == ["assistant: Goodbye. hang_up()", "result: Done."]
        assert await all_stored(lane, "voice_delivery") == []


async def test_a_handoff_connects_again_as_the_next_agent(db):
    billing = agent_with(Kitchen().book(), name="billing", system_prompt="You are billing.")
    triage = Agent(model=billing.model, handoffs=[billing])
    model = ScriptedVoice([ToolCall("transfer_to_billing"), "Billing here."])
    async with desk(db, triage) as lane:
        async with open_voice(lane, model) as call:
            await call.send_text("A refund.")
            assert await said(call) == "Billing here."
        setup = model.setups[1]
        assert (setup.system_prompt, [each.name for each in setup.tools]) == ("You are billing.", ["book"])
        assert (await lane.entries())[-1].agent == "billing"


async def test_a_model_that_only_ever_calls_tools_meets_the_turn_limit(db):
    model = ScriptedVoice([ToolCall("book", {"seats": 1})] * 9)
    async with desk(db, agent_with(Kitchen().book(), max_turns=3)) as lane, open_voice(lane, model) as call:
        await call.send_text("Go.")
        assert (await next_event(call, "ended")).reason == "turn_limit"
        assert len(await all_stored(lane, "tool_end")) == 3


async def test_a_hosts_assistant_message_does_not_come_between_a_call_and_its_result(db, server):
    kitchen = Kitchen()
    async with desk(db, agent_with(kitchen.book(approval=True))) as lane:
        async with open_voice(lane, realtime(server)):
            peer = await server.peer()
            peer.hear("Book.")
            await peer.reply(None, ("book", {"seats": 2}))
            request = (await stored(lane, "approval_requested")).request
            await lane.append_message(AssistantMessage("One moment."))
            await peer.expect("conversation.item.create")
            await lane.approve(request.id)
            await peer.expect("response.create")
        lines = await history(lane)
        assert lines[lines.index("assistant: book()") + 1].startswith("result: ")
        assert "Booked 2." in await as_a_text_model_sees_it(lane)
