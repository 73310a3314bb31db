"""An outside agent's requests for permission: an approval covers the call that was shown, and no other."""

import pytest

from lanework.hooks import Block, Revise, before_answer, before_tool
from lanework.runtime import open_runtime
from lanework.runtime.toolkit import pending_diff
from tests.runtime.acp.outside import failure_of, until
from tests.support import both_loops, next_event, open_lane, tool_results


@both_loops
async def test_a_request_for_permission_is_an_approval(db, outside):
    async with open_lane(db, outside.agent()) as lane:
        [request] = (await lane.prompt("pay")).pending
        assert (request.tool, request.args["input"]) == ("execute", {"cents": 5})
        assert request.args["text"] == "It is due."
        assert (await (await lane.deny(request.id)).result()).text == "REJECT_ONCE"
        [request] = (await lane.prompt("pay")).pending
        edited = await lane.approve(request.id, args=request.args | {"input": {"cents": 1}})
        assert (await edited.result()).text == "REJECT_ONCE"
        assert outside.effects == []
        [request] = (await lane.prompt("pay")).pending
        assert (await (await lane.approve(request.id, always=True)).result()).text == "ALLOW_ONCE"
        assert (await lane.prompt("pay")).text == "ALLOW_ONCE"
        assert [result.is_error for result in await tool_results(lane)] == [True, True, False, False]
    assert outside.effects == ["paid", "paid"]


async def test_an_edit_that_waits_has_its_diff(db, outside):
    async with open_runtime(db, outside.agent()) as runtime:
        [request] = (await (await (await runtime.session("s")).lane()).prompt("propose")).pending
        diff = await pending_diff(runtime, "s", request)
    assert (diff.path, diff.old_text, diff.new_text) == ("/p/x.py", "x = 1\n", "x = 2\n")


@pytest.mark.parametrize("prompt", ["nest", "ask_late"])
async def test_a_call_that_is_running_does_not_hold_up_or_skip_an_approval(db, outside, prompt):
    async with open_runtime(db, outside.agent()) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        async with session.events() as events:
            run = await lane.submit(prompt)
            await next_event(events, "tool_start")
        outside.go()
        [request] = (await run.result()).pending
        assert outside.effects == []
        assert (await (await lane.approve(request.id)).result()).status == "completed"
        assert not any(result.is_error for result in await tool_results(lane))
    assert outside.effects == ["paid"]


@pytest.mark.parametrize("is_approved", [True, False])
async def test_an_approval_outlives_the_process_that_asked(db, outside, is_approved):
    async with open_lane(db, outside.agent()) as lane:
        [request] = (await lane.prompt("pay")).pending
    assert outside.living == []
    async with open_lane(db, outside.agent()) as lane:
        decision = await (
            lane.approve(request.id) if is_approved else lane.deny(request.id, reason="Too dear.")
        )
        assert (await decision.result()).status == "completed"
    assert outside.effects == ["paid"] * is_approved
    assert outside.prompts[1].endswith("and go on." if is_approved else "Denied: Too dear.")


async def test_an_edited_approval_allows_nothing_after_a_restart_either(db, outside):
    async with open_lane(db, outside.agent()) as lane:
        [request] = (await lane.prompt("pay")).pending
    async with open_lane(db, outside.agent()) as lane:
        await (await lane.approve(request.id, args=request.args | {"input": {"cents": 1}})).result()
    assert outside.effects == []
    assert "was not allowed" in outside.prompts[1]


async def test_an_approval_is_never_passed_on_as_a_standing_one(db, outside):
    async with open_lane(db, outside.agent()) as lane:
        [request] = (await lane.prompt("pay_always")).pending
        assert (await (await lane.approve(request.id)).result()).text == "cancelled"


async def test_a_call_that_changes_while_a_person_decides_is_asked_about_again(db, outside):
    async with open_lane(db, outside.agent()) as lane:
        [request] = (await lane.prompt("pay_more")).pending
        outside.go()
        await until(lambda: outside.effects)
        [request] = (await (await lane.approve(request.id)).result()).pending
        assert request.args["input"] == {"cents": 500}
        await (await lane.approve(request.id)).result()
        assert (await tool_results(lane))[-1].text == "ALLOW_ONCE"


async def test_a_call_that_has_ended_may_ask_and_end_again(db, outside):
    async with open_runtime(db, outside.agent()) as runtime:
        session = await runtime.session("s")
        await session.set_approval_policy(approve_all=True)
        lane = await session.lane()
        async with session.events() as events:
            run = await lane.submit("pay_again")
            await next_event(events, "tool_end")
        outside.go()
        await run.result()
        assert [result.text for result in await tool_results(lane)][1:] == ["ALLOW_ONCE"]


async def test_the_call_of_a_reply_that_is_sent_back_is_refused(db, outside):
    guard = before_answer(lambda answer: Revise("Hush.") if answer.message.text == "Paying." else None)
    async with open_lane(db, outside.agent(hooks=[guard])) as lane:
        assert "Hush." in (await lane.prompt("pay_aloud")).text
    assert outside.effects == []


async def test_another_runtime_takes_over_at_an_approval_and_the_first_child_ends(db, outside):
    async with open_lane(db, outside.agent()) as first, open_lane(db, outside.agent()) as second:
        [request] = (await first.prompt("pay")).pending
        assert (await (await second.approve(request.id)).result()).text == "ALLOW_ONCE"
        await until(lambda: len(outside.living) == 1)
        assert (await first.prompt("Back")).text == "Heard: Back"
    assert outside.effects == ["paid"]


async def test_hooks_block_a_call_that_asks_and_stop_an_agent_that_does_not(db, outside):
    agent = outside.agent(hooks=[before_tool(lambda call: Block("No."))])
    async with open_lane(db, agent) as lane:
        assert (await lane.prompt("pay")).text == "REJECT_ONCE"
        assert "without asking" in (await failure_of(lane.prompt("linger"))).message
        await until(lambda: not outside.living)


async def test_a_read_only_session_sends_nothing(db, outside):
    async with open_runtime(db, outside.agent()) as runtime:
        lane = await (await runtime.session("s", read_only=True)).lane()
        assert "read-only" in (await failure_of(lane.prompt("work"))).message
    assert outside.lines("pids") == []
