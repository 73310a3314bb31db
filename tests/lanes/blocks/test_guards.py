"""`before_input` keeps text off the disk, and `before_answer` keeps it from people."""

import json

import anyio
import pytest

from lanework.hooks import Refuse, Revise, before_answer, before_input
from lanework.providers import (
    AssistantMessage,
    ModelError,
    ScriptedModel,
    ScriptedReply,
    Thinking,
    ToolCall,
    to_json,
)
from lanework.runtime import Agent, InputRefused, RunFailed, ToolContext, open_runtime, tool
from tests.lanes.transitions.waits.scripts import calling, gated, open_session, refund, transcript
from tests.support import both_loops, open_lane, say_hello

CARD = "4111111111111111"
SAID = f"My card is {CARD}."


def stored_bytes(path):
    """The database, its log and whatever else lies beside it."""
    return b"".join([each.read_bytes() for each in path.parent.glob(f"{path.name}*") if each.is_file()])


@before_input
def mask(given):
    return given.message.text.replace(CARD, "[card]") if CARD in given.message.text else None


@before_input
async def refuse(given):
    return Refuse("No cards.") if CARD in given.message.text else None


@before_input
def crash(given):
    if CARD in given.message.text:
        raise ValueError(given.message.text)


async def ask(context: ToolContext):
    return await context.ask("Which card?")


def desk(effects, *hooks):
    return calling([gated(effects), tool(ask)], refund(), ToolCall("ask"), hooks=hooks)


async def verbs_with_a_card(lane):
    """Each way to give text to a lane that waits for an approval and for an answer."""
    waiting = {request.kind: request.id for request in await lane.pending()}
    return [
        lambda: lane.submit(SAID, when_busy="follow_up", request_id="first"),
        lambda: lane.steer(SAID),
        lambda: lane.follow_up(["Look.", SAID]),
        lambda: lane.next_run(SAID),
        lambda: lane.next_run(SAID, hold=True),
        lambda: lane.append_message(SAID),
        lambda: lane.append_message(AssistantMessage(SAID)),
        lambda: lane.deny(waiting["approval"], reason=SAID),
        lambda: lane.answer(waiting["question"], SAID),
        lambda: lane.interrupt(then=SAID),
        lambda: lane.prompt(SAID, when_busy="interrupt"),
    ]


@both_loops
async def test_a_masked_card_reaches_the_disk_through_no_verb(tmp_path, effects):
    path = tmp_path / "guarded.db"
    async with open_lane(path, desk(effects, mask)) as lane:
        await lane.prompt("Go.")
        for verb in await verbs_with_a_card(lane):
            await verb()
        await lane.wait()
        assert b"My card is [card]." in stored_bytes(path)
        assert CARD.encode() not in stored_bytes(path)


@both_loops
@pytest.mark.parametrize("guard", [refuse, crash, "no agent"], ids=["refused", "crashed", "no agent"])
async def test_input_that_is_not_let_in_changes_nothing(tmp_path, effects, guard):
    path = tmp_path / "guarded.db"
    agent = desk(effects, mask if guard == "no agent" else guard)
    async with open_lane(path, agent) as lane:
        await lane.prompt("Go.")
    async with open_session(path, *([] if guard == "no agent" else [agent])) as (session, lane):
        before = await session.past_events()
        for verb in await verbs_with_a_card(lane):
            with pytest.raises(InputRefused):
                await verb()
        assert await session.past_events() == before
        assert CARD.encode() not in stored_bytes(path)


@both_loops
async def test_a_process_without_the_agent_may_still_decide_and_may_send_once_the_guard_is_gone(db, effects):
    async with open_lane(db, desk(effects, mask)) as lane:
        waiting = {request.kind: request.id for request in (await lane.prompt("Go.")).pending}
    async with open_lane(db) as lane:
        await lane.approve(waiting["approval"])
    async with open_runtime(db, desk(effects)) as runtime:
        await runtime.forget_input_guard("default")
    async with open_lane(db) as lane:
        await lane.answer(waiting["question"], "The blue one.")
        assert await lane.pending() == []


@both_loops
async def test_a_repeat_of_masked_input_finds_its_run(db):
    async with open_lane(db, Agent(model=ScriptedModel(["Noted."]), hooks=[mask])) as lane:
        first = await lane.prompt(SAID, request_id="one")
        assert (await lane.prompt(SAID, request_id="one")).run_id == first.run_id
        assert await transcript(lane) == ["My card is [card].", "Noted."]


@both_loops
async def test_a_side_request_is_guarded_too(db):
    agent = Agent(model=ScriptedModel(lambda request: request.messages[-1].text), hooks=[mask])
    async with open_lane(db, agent) as lane:
        assert (await lane.complete(SAID)).text == "My card is [card]."


async def all_that_is_shown(db, verdict, replies):
    """Prompt, and return the run's result with every event, frame and entry as JSON text."""
    shown, result = [], None

    @before_answer
    def guard(answer):
        return verdict() if CARD in answer.message.text else None

    async def watch(lane, task_status):
        async with lane.frames() as frames:
            task_status.started()
            async for frame in frames:
                shown.append(frame)

    agent = Agent(model=ScriptedModel(replies), tools=[tool(lambda: "ok", name="look")], hooks=[guard])
    async with open_lane(db, agent, listeners=[lambda event: shown.append(to_json(event))]) as lane:
        async with anyio.create_task_group() as tasks:
            await tasks.start(watch, lane)
            try:
                result = await lane.prompt("Go.")
            except RunFailed as failed:
                result = failed.result
            tasks.cancel_scope.cancel()
        shown += map(to_json, [result, *await lane.entries()])
    await say_hello(db, agent, apis=["anthropic"])
    return result, json.dumps(shown)


@both_loops
@pytest.mark.parametrize(
    ("verdict", "replies", "outcome"),
    [
        (lambda: "Hidden.", [[Thinking(SAID), SAID]], "Hidden."),
        (lambda: "Hidden.", [[SAID, ToolCall("look")], "Fine."], "Fine."),
        (lambda: Revise("No cards."), [SAID, SAID, "Fine."], "Fine."),
        (lambda: Revise("No cards."), [[SAID, ToolCall("look")], "Fine."], "Fine."),
        (lambda: Revise("No cards."), [SAID] * 3, "hook"),
        (lambda: Refuse("No cards."), [SAID], "hook"),
        (lambda: 1 / 0, [SAID], "hook"),
        (lambda: None, [ScriptedReply(SAID, fail=ModelError("invalid_request"))], "invalid_request"),
    ],
    ids=["replaced", "remark", "revised", "revised call", "stubborn", "refused", "crashed", "broken off"],
)
async def test_no_unchecked_text_is_shown(db, verdict, replies, outcome):
    result, shown = await all_that_is_shown(db, verdict, replies)
    assert CARD not in shown
    assert (result.failure.kind if result.failure else result.text) == outcome


@both_loops
async def test_an_abort_during_the_check_leaves_no_fragment(tmp_path):
    path, checking = tmp_path / "guarded.db", anyio.Event()

    @before_answer
    async def slow(answer):
        checking.set()
        await anyio.sleep_forever()

    async with open_lane(path, Agent(model=ScriptedModel([SAID]), hooks=[slow])) as lane:
        await lane.submit("Go.")
        await checking.wait()
        await lane.abort()
        assert await transcript(lane) == ["Go."]
        assert (await lane.stats()).requests == 1
        assert CARD.encode() not in stored_bytes(path)


@both_loops
async def test_the_model_is_shown_what_it_must_revise(db):
    def reply(request):
        return SAID if len(request.messages) == 1 else str(request.messages[1].text == SAID)

    guard = before_answer(lambda answer: Revise("No cards.") if CARD in answer.message.text else None)
    async with open_lane(db, Agent(model=ScriptedModel(reply), hooks=[guard])) as lane:
        assert (await lane.prompt("Go.")).text == "True"


@both_loops
async def test_the_instructions_for_a_summary_are_guarded(db):
    async with open_lane(db, calling([], hooks=[refuse])) as lane:
        await lane.prompt("Hello.")
        with pytest.raises(InputRefused):
            await lane.compact(instructions=SAID)
        with pytest.raises(InputRefused):
            await lane.navigate(None, summarize=True, instructions=SAID)
