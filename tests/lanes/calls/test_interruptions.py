"""Inner calls under closes, timeouts, aborts, other runtimes and asyncio's loose tasks."""

import asyncio
import threading
import time

import anyio
import pytest

from lanework.lanes._engine.call_jobs import _Execution
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, Done, Limits, NotDone, ToolContext, UsageError, open_runtime, tool
from lanework.runtime._store.session_view import SessionView
from tests.lanes.calls.test_inner_calls import approve_all, mailer, running
from tests.support import both_loops, die, open_lane, run_until_killed, stored_event, tool_results


@both_loops
@pytest.mark.parametrize("is_guarded", [False, True])
async def test_a_close_does_not_make_an_unsafe_tool_run_again(db, is_guarded):
    sent, charged, closing = [], [], anyio.Event()
    mail = mailer(sent, approval=is_guarded and (lambda args: False))

    @tool
    async def checkout(context: ToolContext) -> str:
        charged.append(1)
        await closing.wait()
        await anyio.sleep(0.02)
        return (await context.call(mail, {"to": 1})).text

    async with open_lane(db, running(checkout), grace=0.3 if is_guarded else 30) as lane:
        await lane.submit("Go.")
        while not charged:
            await anyio.sleep(0.001)
        closing.set()
    async with open_lane(db, running(checkout)) as lane:
        await lane.resume()
        [result] = await tool_results(lane)
    assert (charged, sent, "outcome unknown" in result.text) == ([1], [] if is_guarded else [1], is_guarded)


@both_loops
async def test_a_close_parks_a_workflow_between_two_steps_and_loses_neither(db):
    sent, begun = [], anyio.Event()

    @tool
    async def slow(to: int) -> None:
        begun.set()
        await anyio.sleep(0.05)
        sent.append(to)

    @tool(replay="safe")
    async def flow(context: ToolContext) -> list:
        return [(await context.call(slow, {"to": to})).is_error for to in (1, 2)]

    async with open_lane(db, running(flow)) as lane:
        await lane.submit("Go.")
        await begun.wait()
    assert sent == [1]
    async with open_lane(db, running(flow)) as lane:
        await lane.resume()
        assert ((await tool_results(lane))[0].text, sent) == ("[false,false]", [1, 2])


@pytest.mark.parametrize("return_exceptions", [False, True])
def test_gathered_calls_wait_for_approval_and_leave_no_task_behind(db, return_exceptions):
    sent = []
    mail = mailer(sent, approval=True)

    @tool
    async def campaign(context: ToolContext) -> list:
        calls = [context.call(mail, {"to": to}) for to in range(6)]
        results = await asyncio.gather(*calls, return_exceptions=return_exceptions)
        return [getattr(each, "text", "failed") for each in results]

    async def main():
        async with open_lane(db, running(campaign)) as lane:
            await approve_all(lane, await lane.prompt("Go."))
            assert (await tool_results(lane))[0].text.count("sent") == 6
        assert (sorted(sent), len(asyncio.all_tasks())) == ([*range(6)], 1)

    asyncio.run(main())


@both_loops
async def test_a_context_that_outlives_its_parked_tool_makes_no_call(db):
    sent, contexts = [], []

    @tool
    async def ask(context: ToolContext) -> None:
        contexts.append(context)
        await context.ask("Sure?")

    async with open_lane(db, running(ask)) as lane:
        await lane.prompt("Go.")
        with anyio.fail_after(30), pytest.raises(UsageError, match="has ended"):
            await contexts[0].call(mailer(sent), {"to": 1})
    assert sent == []


async def test_an_approved_call_runs_although_its_task_is_slow_and_another_still_waits(db, autojump_clock):
    sent, pauses = [], iter([0, 1, 1])
    mail = mailer(sent, approval=True)

    @tool
    async def campaign(context: ToolContext) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(context.call, mail, {"to": 1})
            tasks.start_soon(look_up_and_send, context)

    async def look_up_and_send(context):
        await anyio.sleep(next(pauses))
        await context.call(mail, {"to": 2})

    async with open_lane(db, running(campaign)) as lane:
        [second] = [each for each in (await lane.prompt("Go.")).pending if each.args == {"to": 2}]
        result = await (await lane.approve(second.id)).result()
        assert (sent, [each.args for each in result.pending]) == ([2], [{"to": 1}])


async def test_a_tool_that_fails_before_it_reaches_its_calls_again_keeps_its_own_error(db):
    answers = iter([1])
    mail = mailer([], approval=True)

    @tool
    async def campaign(context: ToolContext) -> None:
        if (to := next(answers, None)) is None:
            raise ConnectionError("The address book is down.")
        await context.call(mail, {"to": to})

    async with open_lane(db, running(campaign)) as lane:
        await approve_all(lane, await lane.prompt("Go."))
        [result] = await tool_results(lane)
    assert "The address book is down." in result.text and "still in effect" in result.text


async def test_recover_is_not_asked_while_an_inner_call_of_the_timed_out_tool_runs(db, autojump_clock):
    asked = []

    @tool
    async def wire() -> None:
        await anyio.sleep(100)

    async def look():
        asked.append(1)
        return NotDone()

    @tool(timeout=5, recover=look)
    async def pay(context: ToolContext) -> None:
        await context.call(wire)

    async with open_runtime(db, running(pay)) as runtime:
        lane = await (await runtime.session("s")).lane()
        await lane.prompt("Go.")
        assert "may have done part" in (await tool_results(lane))[0].text
        assert (asked, await runtime.check()) == ([], [])


@both_loops
@pytest.mark.parametrize("stops_in_time", [True, False])
async def test_recover_is_asked_about_a_thread_only_once_it_has_stopped(db, monkeypatch, stops_in_time):
    paid, release, has_stopped_within = [], threading.Event(), _Execution._has_stopped_within

    async def stop_while_it_is_waited_for(execution, seconds):
        release.set()
        return await has_stopped_within(execution, 30)

    if stops_in_time:
        monkeypatch.setattr(_Execution, "_has_stopped_within", stop_while_it_is_waited_for)

    @tool(timeout=0.2, recover=lambda: Done("Found.") if paid else NotDone())
    def pay() -> None:
        release.wait(30)
        time.sleep(0.05)
        paid.append(1)

    try:
        async with open_lane(db, running(pay)) as lane:
            await lane.prompt("Go.")
            [result] = await tool_results(lane)
        assert ("Found." if stops_in_time else "may still be running") in result.text
        assert paid == ([1] if stops_in_time else [])
    finally:
        release.set()


@both_loops
async def test_plain_tools_that_hold_every_thread_still_get_their_inner_calls_run(db):
    @tool
    def double(number: int) -> int:
        return 2 * number

    @tool
    def outer(context: ToolContext) -> str:
        return context.blocking(context.call(double, {"number": 2})).text

    agent = Agent(model=ScriptedModel([[ToolCall("outer")] * 3, "Done."]), tools=[outer])
    async with open_lane(db, agent, limits=Limits(tool_threads=1)) as lane:
        await lane.prompt("Go.")
        assert [each.text for each in await tool_results(lane)] == ["4"] * 3


@both_loops
@pytest.mark.parametrize("how", ["abort", "cancel_task"])
async def test_stopping_a_background_workflow_stops_its_calls_and_its_sub_agent(db, how):
    sent, begun = [], anyio.Event()

    @tool
    async def hang() -> None:
        begun.set()
        await anyio.sleep_forever()

    clerk = running(hang, name="clerk").as_tool("Hangs.")

    @tool(background=True)
    async def flow(context: ToolContext) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(context.call, "clerk", {"prompt": "Go."})
            tasks.start_soon(context.call, mailer(sent, approval=True), {"to": 1})

    async with open_runtime(db, running(flow, clerk)) as runtime:
        lane = await (await runtime.session("s")).lane()
        await lane.prompt("Go.")
        await begun.wait()
        [task] = await lane.tasks()
        await (lane.abort() if how == "abort" else lane.cancel_task(task.id))
        await lane.wait()
        assert [each.status for each in await lane.tasks()] == ["cancelled"]
        assert (await lane.pending(), sent, await runtime.check()) == ([], [], [])
        assert [info.status for info in await runtime.sessions()] == ["idle"]


@both_loops
async def test_another_runtime_without_agents_approves_an_inner_call_and_makes_a_call(db):
    sent, results = [], []
    mail = mailer(sent, approval=True)

    @tool
    async def campaign(context: ToolContext) -> str:
        return (await context.call(mail, {"to": 1})).text

    async def work(runtime):
        while True:
            await runtime.resume_all()
            await anyio.sleep(0.01)

    async def click(lane):
        results.append((await lane.call("campaign", request_id="click")).text)

    async with open_runtime(db, running(campaign)) as worker, open_runtime(db) as desk:
        await (await worker.session("s")).lane()
        session = await desk.session("s")
        lane = await session.lane()
        async with anyio.create_task_group() as workers:
            workers.start_soon(work, worker)
            async with anyio.create_task_group() as clicks:
                clicks.start_soon(click, lane)
                clicks.start_soon(click, await (await worker.session("s")).lane())
                await lane.approve((await stored_event(session, "approval_requested")).request.id)
            workers.cancel_scope.cancel()
    assert (results, sent) == (["sent 1", "sent 1"], [1])


async def test_a_tool_with_many_tasks_reads_its_notes_once_when_it_runs_again(db, monkeypatch):
    mail, rows_read, values = mailer([]), [], SessionView.values

    def counting(view, keys):
        rows_read.append(len(found := values(view, keys)))
        return found

    @tool
    async def campaign(context: ToolContext) -> None:
        async with anyio.create_task_group() as tasks:
            for to in range(100):
                tasks.start_soon(context.call, mail, {"to": to})
        await context.ask("Go on?")

    monkeypatch.setattr(SessionView, "values", counting)
    async with open_lane(db, running(campaign)) as lane:
        [question] = (await lane.prompt("Go.")).pending
        assert (await (await lane.answer(question.id, "yes")).result()).text == "Done."
    assert 100 <= sum(rows_read) < 300


def payroll(effects, *, dying):
    @tool(recover=lambda to: Done("found") if str(to) in effects.lines else NotDone())
    async def pay(to: int) -> str:
        effects.add(to)
        if dying and to == 10:
            die()
        return "paid"

    @tool(replay="safe", background=True)
    async def pay_all(context: ToolContext) -> None:
        async with anyio.create_task_group() as tasks:
            for to in range(20):
                tasks.start_soon(context.call, pay, {"to": to})

    return running(pay_all)


async def payroll_dies(db, effects):
    async with open_lane(db, payroll(effects, dying=True)) as lane:
        await lane.prompt("Go.")
        await lane.wait()


@both_loops
async def test_parallel_payments_in_a_background_task_each_happen_once_across_a_kill(db, effects):
    await run_until_killed(payroll_dies, db, effects)
    async with open_lane(db, payroll(effects, dying=False)) as lane:
        await lane.resume()
        await lane.wait()
        assert [task.status for task in await lane.tasks()] == ["completed"]
    assert sorted(map(int, effects.lines)) == [*range(20)]
