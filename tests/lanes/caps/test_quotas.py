"""Caps on spending and on runs at once."""

import anyio
import pytest

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, Price, Quota, RunFailed, ToolContext, UsageError, open_runtime
from tests.lanes.caps.billing import lane_of
from tests.support import both_loops

PRICE = Price(input=1000, output=1000)


@both_loops
async def test_racing_sessions_never_pass_the_cap_and_use_most_of_it(db):
    agent, outcomes = Agent(model=ScriptedModel(["Hello there."], price=PRICE)), []
    async with open_runtime(db, agent, quotas=[Quota("spend", per="tenant", cost=0.2)]) as runtime:

        async def ask(number):
            try:
                outcomes.append((await (await lane_of(runtime, f"s{number}")).prompt("Hi.")).usage.cost)
            except RunFailed as error:
                outcomes.append(error.kind)

        async with anyio.create_task_group() as tasks:
            for number in range(30):
                tasks.start_soon(ask, number)
        spent = sum(each for each in outcomes if each != "budget")
        usage = await runtime.quota_usage("spend", "acme")
        assert ("budget" in outcomes, 0.15 < spent <= 0.2) == (True, True)
        assert (usage.cost, usage.reserved_cost) == (pytest.approx(spent), 0)
        assert (await (await lane_of(runtime, "other", "globex")).prompt("Hi.")).status == "completed"
        with pytest.raises(RunFailed, match="counts by 'tenant'"):
            await (await lane_of(runtime, "nobody", None)).prompt("Hi.")
        assert await runtime.check() == []


async def test_a_quota_adds_no_commit_to_a_turn(tmp_path):
    async def look(context: ToolContext, size: int) -> str:
        if size == 1:
            await (await lane_of(context.run.context, "s")).next_run("And again.")
        return "é" * size

    async def commits(name, quotas):
        looks = [ToolCall("look", {"size": size}) for size in (1, 100, 300_000)]
        script = [*looks, looks[1:], "Done.", "Done again."]
        agent = Agent(model=ScriptedModel(script, price=PRICE), tools=[look])
        async with open_runtime(
            tmp_path / name, agent, quotas=quotas, context=lambda run: runtime
        ) as runtime:
            lane = await lane_of(runtime, "s")
            await lane.prompt("Go.")
            await lane.wait()
            assert (await lane.entries())[-1].message.text == "Done again."
            return await runtime._store.read("s", lambda view: view.mark.version)

    assert await commits("a.db", [Quota("all", per="tenant", cost=10_000, concurrent=1)]) == await commits(
        "b.db", []
    )


@both_loops
async def test_runs_take_turns_oldest_first(db):
    at_work, most, order = set(), [], []

    async def reply(request):
        name = request.messages[-1].text
        at_work.add(name)
        order.append(name)
        most.append(len(at_work))
        await released.wait()
        at_work.remove(name)
        return "Done."

    released = anyio.Event()
    quotas = [Quota("busy", per="tenant", concurrent=1)]
    async with open_runtime(db, Agent(model=ScriptedModel(reply)), quotas=quotas) as runtime:
        receipts = [await (await lane_of(runtime, name)).submit(name) for name in "abcde"]
        async with (await lane_of(runtime, "e")).frames() as frames:
            async for frame in frames:
                if (frame.get("view") or frame.get("set", {})).get("status") == "in_line":
                    break
        assert await runtime.check() == []
        await (await lane_of(runtime, "c")).abort()
        await (await lane_of(runtime, "e")).steer("f")
        released.set()
        for receipt in receipts:
            await receipt.result()
        usage = await runtime.quota_usage("busy", "acme")
        assert (order, max(most), usage.running, usage.waiting) == (list("abdef"), 1, 0, 0)


async def test_each_plan_has_its_own_cap_and_an_input_cannot_choose_one(db):
    quotas = [
        Quota("free", per="tenant", where={"plan": "free"}, tokens=0, concurrent=1),
        Quota("paid", per="tenant", where={"plan": 2}, tokens=100_000, concurrent=1),
    ]
    async with open_runtime(db, Agent(model=ScriptedModel(lambda _: "Hello.")), quotas=quotas) as runtime:
        session = await runtime.session(metadata={"tenant": "acme"})
        lane = await session.lane()
        with pytest.raises(RunFailed, match="depends on 'plan'"):
            await lane.prompt("Hi.", metadata={"plan": 2})
        await session.set_metadata({"tenant": "acme", "plan": "free"})
        with pytest.raises(RunFailed, match="'free' of tenant acme has too little left"):
            await lane.prompt("Hi.", metadata={"plan": 2})
        await session.set_metadata({"tenant": "acme", "plan": "2"})
        paid = (await lane.prompt("Hi.")).usage.total
        await session.set_metadata({"tenant": "acme", "plan": "unlimited"})
        assert (await lane.prompt("Hi.")).text == "Hello."
        assert [(await runtime.quota_usage(name, "acme")).tokens for name in ("free", "paid")] == [0, paid]
        assert await runtime.check() == []
    async with open_runtime(db) as reader:
        assert sorted(await reader.quotas(), key=lambda each: each.name) == quotas


@pytest.mark.parametrize("where", ["free", {"plan": ["free", "trial"]}, {"plan": None}, {"": "free"}])
def test_a_condition_that_no_session_could_meet_is_refused(where):
    with pytest.raises(UsageError, match="where"):
        Quota("free", per="tenant", where=where, cost=1)
