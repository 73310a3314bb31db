"""What a deploy would break."""

import anyio
import pytest
from attrs import define

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, ContextProfile, Document, NotDone, ToolContext, open_runtime, tool
from lanework.runtime._store import open_work
from lanework.runtime.toolkit import McpServer
from tests.lanes.calls.test_undoing import dies_refunding, refunder
from tests.support import both_loops, open_lane, run_until_killed, tool_results


def refund(amount: int) -> str:
    return "ok"


def refund_cents(cents: int) -> str:
    return f"{cents} cents"


def desk(*tools, call="refund", **options):
    return Agent(model=ScriptedModel([ToolCall(call, {"amount": 5}), "Done."]), tools=tools, **options)


async def findings(db, *agents):
    async with open_runtime(db) as runtime:
        return await runtime.preflight(*agents)


def in_cents(args):
    return {"cents": args["amount"]}


@both_loops
async def test_a_waiting_approval_is_broken_by_a_rename_unless_it_is_carried_over(db):
    old = desk(tool(refund, approval=True))
    async with open_runtime(db, old) as runtime:
        lane = await (await runtime.session("s")).lane()
        [request] = (await lane.prompt("Go.")).pending
        assert await runtime.preflight() == []
    for new, words in [
        (old.replace(name="other"), "agent 'default', which is gone"),
        (desk(refund_cents), f"the call {request.call_id} (refund) waits for approval. Its tool is gone"),
        (desk(tool(refund_cents, name="refund")), "no longer fit, so give the tool a repair= that does"),
        (desk(tool(refund, repair=lambda args: args["sum"])), "KeyError: 'sum'"),
        (old.replace(tools=lambda run: []), "Its tool is gone"),
        (old.replace(tools=lambda run: 1 / 0), "ZeroDivisionError"),
    ]:
        [finding] = await findings(db, new)
        assert finding.startswith("Session 's', lane 'main': ") and words in finding
    carried = desk(tool(refund_cents, aliases=["refund"], repair=in_cents, approval=True))
    assert await findings(db, carried) == []
    async with open_lane(db, carried) as lane:
        await (await lane.approve(request.id)).result()
        assert (await tool_results(lane))[0].text == "5 cents"
    assert await findings(db, old.replace(name="other")) == []


@pytest.mark.parametrize("name", ["bank__refund", "load_tools"])
async def test_a_servers_tool_is_not_taken_for_gone_and_the_server_is_not_started(db, name):
    async with open_lane(db, desk(tool(refund, name=name, approval=True), call=name)) as lane:
        await lane.prompt("Go.")
    server = McpServer("bank", command=["false"], deferred=True)
    assert await findings(db, desk(server)) == []
    assert await findings(db, desk().replace(tools=lambda run: [server])) == []
    assert len(await findings(db, desk())) == 1


@both_loops
@pytest.mark.parametrize(("was", "now"), [("safe", "unsafe"), ("unsafe", "safe")])
async def test_a_changed_replay_rule_is_found_while_the_call_runs_elsewhere(db, was, now):
    begun, go_on = anyio.Event(), anyio.Event()

    async def refund(amount: int) -> None:
        begun.set()
        await go_on.wait()

    async with open_lane(db, desk(tool(refund, replay=was))) as lane:
        receipt = await lane.submit("Go.")
        await begun.wait()
        [finding] = await findings(db, desk(tool(refund, replay=now)))
        assert f'began under replay="{was}"' in finding
        assert await findings(db, desk(tool(refund, replay=now, recover=NotDone))) == []
        renamed = await findings(db, desk(tool(refund_cents, name="refund", replay=was)))
        assert len(renamed) == (was == "safe")
        go_on.set()
        assert (await receipt.result()).text == "Done."


@pytest.mark.parametrize("work", ["held", "scheduled"])
async def test_queued_input_and_schedules_need_their_agent_model_profile_and_documents(db, work):
    @define
    class Cart:
        items: int = 0

    async def refund(context: ToolContext, amount: int) -> None:
        context.update(Document("cart", list[int]), lambda items: items.append(amount))

    spare = ScriptedModel([], name="spare")
    old = desk(refund, models=[spare], profiles={"brief": ContextProfile()})
    broken = desk(documents=[Document("cart", Cart)])
    async with open_lane(db, old) as lane:
        await lane.prompt("Go.")
        await lane.configure(model="spare", profile="brief")
        assert await findings(db, broken) == []
        await (
            lane.next_run("Later.", hold=True) if work == "held" else lane.schedule("daily", "Go.", every=999)
        )
    assert await findings(db, old.replace(documents=[Document("cart", list[int])])) == []
    model, profile, document = await findings(db, broken)
    assert "model 'spare'" in model and "profile 'brief'" in profile and "'cart' does not fit" in document
    assert len(await findings(db, old.replace(name="other"))) == 1


async def test_sub_agents_and_inner_calls_are_work_too(db):
    private = tool(refund, approval=True)

    @tool
    async def flow(context: ToolContext, amount: int) -> None:
        await context.call(private, {"amount": amount})

    def lead(clerk):
        model = ScriptedModel([ToolCall("clerk", {"prompt": "Go."})])
        return Agent(model=model, tools=[clerk.as_tool("Helps.", name="clerk")])

    clerk = desk(flow, call="flow", name="clerk")
    async with open_lane(db, lead(clerk)) as lane:
        await lane.prompt("Go.")
    assert await findings(db, lead(clerk)) == []
    [gone] = await findings(db, lead(clerk.replace(name="other")))
    assert "lane 'clerk/" in gone and "agent 'clerk', which is gone" in gone
    private = tool(refund_cents, name="refund")
    [misfit] = await findings(db, lead(clerk))
    assert ".1 (refund) waits for approval. Its arguments no longer fit" in misfit


async def test_an_undo_that_was_cut_off_needs_its_tool(db, effects):
    await run_until_killed(dies_refunding, db, effects, "before")
    assert await findings(db, refunder(effects)) == []
    [finding] = await findings(db, desk())
    assert "the undo of the call" in finding and "Its tool is gone" in finding


async def test_a_person_cannot_settle_a_call_whose_tool_no_longer_asks(db):
    async def refund(amount: int) -> None:
        await anyio.sleep_forever()

    async with open_lane(db, desk(tool(refund, timeout=0.01, recover="ask"))) as lane:
        await lane.prompt("Go.")
    [finding] = await findings(db, desk(refund))
    assert 'no longer has recover="ask"' in finding


async def test_finished_sessions_add_no_step_to_the_search_for_work(tmp_path):
    async def steps():
        counted = []

        def count(db):
            db.raw.set_progress_handler(lambda: bool(counted.append(1)), 1)
            assert open_work.lanes_by_session(db) == {"waits": ["main"]}
            db.raw.set_progress_handler(None, 1)

        await runtime._store.browse(count)
        return len(counted)

    async with open_runtime(tmp_path / "a.db", desk(tool(refund, approval=True))) as runtime:
        await (await (await runtime.session("waits")).lane()).prompt("Go.")
        await steps()
        before = await steps()
        for _ in range(10):
            lane = await (await runtime.session()).lane()
            await (await lane.approve((await lane.prompt("Go.")).pending[0].id)).result()
        assert await steps() == before > 0
