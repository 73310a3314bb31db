"""Arguments that a person changes, and results that a client gives."""

import pytest

from lanework.hooks import Block, before_tool
from lanework.providers import ToolCall
from lanework.runtime import NotFound, RequestConflict, UsageError, client_tool
from tests.lanes.transitions.waits.scripts import calling, gated, open_session, past, refund, result_texts
from tests.support import both_loops, open_lane, say_hello, stored_event, tool_results

LOCATE = ToolCall("locate")


@both_loops
async def test_edited_arguments_run_and_the_model_and_the_event_have_both(db, effects):
    agent = calling([gated(effects)], refund("all"))
    async with open_session(db, agent) as (session, lane):
        [request] = (await lane.prompt("Go.")).pending
        await (await lane.approve(request.id, args={"what": "half"})).result()
        await lane.approve(request.id, args={"what": "half"})
        with pytest.raises(RequestConflict):
            await lane.approve(request.id)
        [event] = await past(session, "approval_resolved")
        assert (event.args, event.original_args) == ({"what": "half"}, {"what": "all"})
        assert "half" in (await result_texts(lane))[0]
    assert effects.lines == ["half"]
    await say_hello(db, agent)


@both_loops
@pytest.mark.parametrize("has_agent", [True, False])
async def test_arguments_that_do_not_fit_leave_the_request_pending(db, effects, has_agent):
    agent = calling([gated(effects)], refund())
    async with open_lane(db, agent) as lane:
        [request] = (await lane.prompt("Go.")).pending
    async with open_lane(db, *[agent][:has_agent]) as lane:
        for args in ({"what": ["a list"]}, {"other": 1}, ["half"], {"what": object()}):
            with pytest.raises(UsageError):
                await lane.approve(request.id, args=args)
        assert await lane.pending() == [request]


@both_loops
async def test_edited_arguments_are_guarded_again(db, effects):
    limit = before_tool(lambda call: Block("Too much.") if call.args["what"] == "double" else None)
    async with open_lane(db, calling([gated(effects)], refund(), hooks=[limit])) as lane:
        [request] = (await lane.prompt("Go.")).pending
        await (await lane.approve(request.id, args={"what": "double"})).result()
        assert "Too much." in (await result_texts(lane))[0]
    assert effects.lines == []


@both_loops
async def test_a_clients_result_may_come_through_any_process_and_only_once(db):
    agent = calling([client_tool("locate")])
    async with open_lane(db, agent) as lane:
        [request] = (await lane.prompt("Go.")).pending
        assert (request.kind, request.tool) == ("tool", "locate")
    async with open_lane(db) as lane:
        with pytest.raises(NotFound):
            await lane.approve(request.id)
        await lane.provide(request.id, "Oslo")
        await lane.provide(request.id, "Oslo")
        with pytest.raises(RequestConflict):
            await lane.provide(request.id, "Rome")
    async with open_lane(db, agent) as lane:
        assert (await lane.resume()).text == "Done."
        assert await result_texts(lane) == ["Oslo"]


@both_loops
async def test_a_client_that_stays_silent_gives_an_error_result(db):
    async with open_session(db, calling([client_tool("locate", timeout=0.01)])) as (session, lane):
        await lane.submit("Go.")
        await stored_event(session, "run_end")
        [result] = await tool_results(lane)
        assert result.is_error and "did not answer" in result.text


@both_loops
async def test_a_lane_declares_client_tools_but_cannot_shadow_the_agents(db, effects):
    async with open_lane(db, calling([gated(effects)], LOCATE)) as lane:
        for wrong in (
            [{"name": "refund"}],
            [{"name": "a"}, {"name": "a"}],
            [{"name": "a b"}],
            ["a"],
            [{"name": 1}],
        ):
            with pytest.raises(UsageError):
                await lane.configure(client_tools=wrong)
        await lane.configure(client_tools=[{"name": "locate"}])
        [request] = (await lane.prompt("Go.")).pending
        await (await lane.provide(request.id, "No signal.", is_error=True)).result()
        [result] = await tool_results(lane)
        assert (result.text, result.is_error) == ("No signal.", True)
