"""A quota's `concurrent`: who is at work, in which order, and who starts those that wait."""

import contextlib
import logging
import sqlite3
import time

import anyio
import pytest

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, Quota, open_runtime, tool
from lanework.runtime.logs import log_event
from tests.lanes.caps.billing import both_stores, ending, lane_of
from tests.strict_server import Silence, StrictServer
from tests.support import Child, both_loops

ONE = [Quota("busy", per="tenant", concurrent=1)]


class Desk:
    """A model that holds each request whose prompt begins with "hold" until it is released."""

    def __init__(self, script=lambda request: "Done."):
        self.order, self.at_work, self.most, self.released = [], 0, 0, anyio.Event()
        self._script = script
        self.model = ScriptedModel(self._reply)

    async def _reply(self, request):
        self.order.append(text := request.messages[-1].text)
        self.at_work += 1
        self.most = max(self.most, self.at_work)
        try:
            await (self.released.wait() if text.startswith("hold") else anyio.sleep(0.002))
        finally:
            self.at_work -= 1
        return self._script(request)


def taking_turns(db, *agents, quotas=ONE, **options):
    return open_runtime(db, *agents, quotas=quotas, durability="process", **options)


async def until_waiting(runtime, count, key="acme"):
    with anyio.fail_after(30):
        while (await runtime.quota_usage("busy", key)).waiting != count:
            await anyio.sleep(0.005)


async def send(runtime, texts, tenant="acme"):
    return [await (await lane_of(runtime, text, tenant)).submit(text) for text in texts]


@both_loops
async def test_runs_in_line_hold_no_task_and_are_logged(db, caplog):
    desk, names = Desk(), ["hold", *[f"s{number}" for number in range(40)]]
    caplog.set_level(logging.INFO)
    async with taking_turns(db, Agent(model=desk.model), listeners=[log_event]) as runtime:
        before = len(anyio.get_running_tasks())
        receipts = await send(runtime, names)
        await until_waiting(runtime, 40)
        # A reader can see the line before the last lanes have heard of their commits.
        with anyio.fail_after(30):
            while len(anyio.get_running_tasks()) > before + 5:
                await anyio.sleep(0.005)
        assert await ending((await lane_of(runtime, "nobody", None)).prompt("Hi.")) == "budget"
        desk.released.set()
        await receipts[-1].result()
        assert (desk.order, desk.most, await runtime.check()) == (names, 1, [])
    assert [caplog.text.count(f"key=in_line value={each}") for each in (True, False)] == [40, 40]


async def test_one_tenants_line_keeps_nobody_else_from_the_shared_turns(db):
    desk, quotas = Desk(), [Quota("all", per=None, concurrent=2), *ONE]
    async with taking_turns(db, Agent(model=desk.model), quotas=quotas) as runtime:
        receipts = await send(runtime, ["hold", "a", "b", "c"])
        await until_waiting(runtime, 3)
        with anyio.fail_after(10):
            await (await lane_of(runtime, "other", "globex")).prompt("other")
        receipts += await send(runtime, ["hold too"], "globex") + await send(runtime, ["last"], "initech")
        await until_waiting(runtime, 1, "initech")
        assert (await runtime.backlog(), await runtime.check()) == ([], [])
        desk.released.set()
        assert {(await receipt.result()).status for receipt in receipts} == {"completed"}
        assert desk.most == 2


@both_loops
async def test_a_run_that_waits_for_a_person_gives_up_its_turn_and_its_sub_agent_queues_again(db):
    def script(request):
        last = request.messages[-1].text
        return {"go": ToolCall("helper", {"prompt": "help"}), "help": ToolCall("pay")}.get(last, "Done.")

    desk = Desk(script)
    pay = tool(lambda: "paid", name="pay", description="Pays.", approval=True)
    helper = Agent(model=desk.model, name="helper", tools=[pay])
    async with taking_turns(db, Agent(model=desk.model, tools=[helper.as_tool("Helps.")])) as runtime:
        lane = await lane_of(runtime, "s")
        [request] = (await lane.prompt("go")).pending
        await send(runtime, ["hold"])
        while "hold" not in desk.order:
            await anyio.sleep(0.005)
        receipt = await lane.approve(request.id)
        await until_waiting(runtime, 1)
        assert await runtime.check() == []
        desk.released.set()
        assert ((await receipt.result()).status, desk.most) == ("completed", 1)


async def test_sub_agents_that_a_restart_finds_at_work_take_turns(db):
    def agent(desk):
        return Agent(model=desk.model, tools=[Agent(model=desk.model, name="helper").as_tool("Helps.")])

    def script(request):
        return ToolCall("helper", {"prompt": "hold"}) if request.messages[-1].text in "abc" else "Done."

    first, second = Desk(script), Desk(script)
    async with taking_turns(db, agent(first), quotas=[Quota("busy", per="tenant", concurrent=3)]) as runtime:
        await send(runtime, "abc")
        while first.order.count("hold") < 3:
            await anyio.sleep(0.005)
    second.released.set()
    async with taking_turns(db, agent(second)) as runtime:
        await runtime.resume_all()
        assert ({run.status for run in await runtime.runs()}, second.most) == ({"completed"}, 1)
        assert await runtime.check() == []


@both_loops
@pytest.mark.parametrize("auto_drive", [True, False])
@pytest.mark.parametrize("left", ["queued", "in line"])
async def test_resume_all_sees_the_whole_line_out(db, auto_drive, left):
    desk, names = Desk(), ["hold", *"abcdefgh"]
    async with taking_turns(db, *([Agent(model=Desk().model)] if left == "in line" else [])) as runtime:
        await send(runtime, names)
        await until_waiting(runtime, 8 if left == "in line" else 0)
    desk.released.set()
    async with taking_turns(db, Agent(model=desk.model), auto_drive=auto_drive) as runtime:
        report = await runtime.resume_all()
        assert [run.status for run in await runtime.runs()] == ["completed"] * 9
        assert ({work.session for work in report.resumed}, desk.most) == (set(names), 1)


async def take_part(db, model, name, count):
    async with taking_turns(
        db, Agent(model=model), quotas=[Quota("busy", per="tenant", concurrent=2)]
    ) as runtime:
        for receipt in await send(runtime, [f"{name}{number}" for number in range(count)]):
            await receipt.result()


@both_stores
async def test_turns_hold_across_processes_and_a_dead_one_frees_its_own(store):
    at_work, seen = set(), []

    def script(received):
        if received.number < 2:
            return Silence()
        at_work.add(received.number)
        seen.append(len(at_work))
        time.sleep(0.03)
        at_work.remove(received.number)
        return "Done."

    async with taking_turns(store) as runtime:
        with StrictServer(script) as server, contextlib.ExitStack() as stack:
            model = server.model("anthropic")
            doomed = stack.enter_context(Child(take_part, store, model, "doomed", 2))
            await server.received(2)
            others = [stack.enter_context(Child(take_part, store, model, name, 6)) for name in "abc"]
            await until_waiting(runtime, 18)
            assert len(server.requests) == 2
            await doomed.kill()
            for child in others:
                await child.result()
        assert (max(seen) <= 2, await runtime.check()) == (True, [])


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        ("DELETE FROM quota_slots", "is in no line"),
        ("UPDATE quota_slots SET lane = 'gone'", "but no run that waits"),
        ("UPDATE quota_slots SET owner = 'x'", "but no run that uses it"),
        ("INSERT INTO quota_reservations VALUES ('r', 'q', 'k', 0, 1, 1, 'x')", "has more reserved"),
        ("UPDATE schedules SET due = 1", "filed under another"),
        ("UPDATE schedules SET lane = 'gone'", "belongs to no lane"),
        ("UPDATE schedules SET body = '{}'", "cannot be read"),
    ],
)
async def test_check_finds_damage_to_the_rows_of_quotas_and_schedules(tmp_path, damage, problem):
    async with taking_turns(db := tmp_path / "a.db", Agent(model=Desk().model)) as runtime:
        await send(runtime, ["hold", "a"])
        await until_waiting(runtime, 1)
        await (await lane_of(runtime, "a")).schedule("daily", "Hi.", every=86_400)
    with contextlib.closing(sqlite3.connect(db)) as connection, connection:
        connection.execute(damage)
    async with open_runtime(db) as runtime:
        assert problem in "\n".join(await runtime.check())
