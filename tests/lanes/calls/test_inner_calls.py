"""Calls that a tool or the host makes."""

import anyio
import pytest

from lanework.hooks import Block, before_tool
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, NotFound, RequestConflict, ToolContext, open_runtime, tool
from tests.support import both_loops, die, open_lane, run_until_killed, say_hello, stored_event, tool_results


def running(*tools, **options):
    return Agent(model=ScriptedModel([ToolCall(tools[0].name), "Done.", "Hello."]), tools=tools, **options)


def mailer(sent, **options):
    @tool(**options)
    async def mail(to: int) -> str:
        sent.append(to)
        return f"sent {to}"

    return mail


async def approve_all(lane, result):
    while result.status == "waiting":
        result = await (await lane.approve(result.pending[-1].id)).result()
    return result


@both_loops
async def test_the_model_sees_only_the_outer_result_and_events_name_the_parent(db):
    sent = []
    mail = mailer(sent)

    @tool
    async def campaign(context: ToolContext) -> str:
        good, bad = await context.call(mail, {"to": 1}), await context.call(mail, {"to": "x"})
        return f"{good.text}, {bad.is_error}"

    async with open_runtime(db, running(campaign)) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        await lane.prompt("Go.")
        [outer] = await tool_results(lane)
        assert (outer.text, sent) == ("sent 1, True", [1])
        ends = [event for event in await session.past_events() if event.type == "tool_end"]
        assert [event.parent_call for event in ends] == [outer.call_id, outer.call_id, None]
        assert await lane.tool_result(ends[0].result.call_id) == ends[0].result
        assert await runtime.check() == []
    await say_hello(db, running(campaign))


@both_loops
@pytest.mark.parametrize("in_parallel", [False, True])
async def test_inner_approvals_park_the_outer_call_and_outlive_the_runtime(db, in_parallel):
    sent = []
    mail = mailer(sent, approval=True)

    @tool
    async def campaign(context: ToolContext) -> str:
        texts = {}

        async def send(to):
            texts[to] = (await context.call(mail, {"to": to})).text

        async with anyio.create_task_group() as tasks:
            for to in range(3):
                if in_parallel:
                    tasks.start_soon(send, to)
                else:
                    await send(to)
        return ", ".join(texts[to] for to in range(3))

    async with open_lane(db, running(campaign)) as lane:
        result = await lane.prompt("Go.")
        assert [each.tool for each in result.pending] == ["mail"] * (3 if in_parallel else 1)
    async with open_runtime(db, running(campaign)) as runtime:
        assert await runtime.check() == []
        lane = await (await runtime.session("s")).lane()
        assert (await approve_all(lane, result)).text == "Done."
        assert (await tool_results(lane))[0].text == "sent 0, sent 1, sent 2"
        assert (sorted(sent), await runtime.check()) == ([0, 1, 2], [])


@both_loops
async def test_nested_calls_and_a_plain_function_wait_for_an_approval_at_the_bottom(db):
    sent = []
    mail = mailer(sent, approval=True)

    @tool
    def middle(context: ToolContext) -> str:
        return context.blocking(context.call(mail, {"to": 7})).text

    @tool
    async def top(context: ToolContext) -> str:
        return (await context.call("middle")).text

    async with open_lane(db, running(top, middle)) as lane:
        await approve_all(lane, await lane.prompt("Go."))
        assert ((await tool_results(lane))[0].text, sent) == ("sent 7", [7])


@both_loops
@pytest.mark.parametrize("second_time", [[2], []])
async def test_a_tool_that_takes_another_path_gets_an_error_and_no_other_calls_result(db, second_time):
    sent, paths = [], iter([[1], second_time])
    mail = mailer(sent)

    @tool
    async def fickle(context: ToolContext) -> str:
        results = [(await context.call(mail, {"to": to})).text for to in next(paths)]
        await context.ask("Go on?")
        return str(results)

    async with open_lane(db, running(fickle)) as lane:
        [question] = (await lane.prompt("Go.")).pending
        await (await lane.answer(question.id, "yes")).result()
        [result] = await tool_results(lane)
        assert (result.is_error, "took another path" in result.text, sent) == (True, True, [1])


@both_loops
async def test_hooks_guard_inner_calls_and_an_abort_closes_those_that_wait(db):
    sent = []
    mail = mailer(sent, approval=True)

    @before_tool
    def not_one(call):
        return Block("No.") if call.args.get("to") == 1 else None

    @tool
    async def campaign(context: ToolContext) -> None:
        assert (await context.call(mail, {"to": 1})).text == "Blocked: No."
        await context.call(mail, {"to": 2})

    async with open_runtime(db, running(campaign, hooks=[not_one])) as runtime:
        lane = await (await runtime.session("s")).lane()
        assert [each.args for each in (await lane.prompt("Go.")).pending] == [{"to": 2}]
        await lane.abort()
        assert (await lane.pending(), sent, await runtime.check()) == ([], [], [])


def workflow(effects, *, dying):
    @tool
    async def step(number: int) -> str:
        effects.add(f"step {number}")
        if dying and number == 2:
            die()
        return "ok"

    @tool(replay="safe")
    async def flow(context: ToolContext) -> list:
        results = [await context.call(step, {"number": number}) for number in (1, 2, 3)]
        return [result.details or result.text for result in results]

    return running(flow)


async def first_life(db, effects):
    async with open_lane(db, workflow(effects, dying=True)) as lane:
        await lane.prompt("Go.")


@both_loops
async def test_a_killed_workflow_goes_on_and_repeats_no_step(db, effects):
    await run_until_killed(first_life, db, effects)
    async with open_lane(db, workflow(effects, dying=False)) as lane:
        await lane.resume()
        assert (await tool_results(lane))[0].text == '["ok",{"outcome":"unknown"},"ok"]'
    assert effects.lines == ["step 1", "step 2", "step 3"]


@both_loops
async def test_the_hosts_call_waits_for_approval_and_happens_once_for_its_request_id(db):
    sent, results = [], []
    async with open_runtime(db, running(mailer(sent, approval=True))) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()

        async def call():
            results.append(await lane.call("mail", {"to": 1}, request_id="click"))

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(call)
            asked = await stored_event(session, "approval_requested")
            assert await runtime.check() == []
            await (await lane.approve(asked.request.id)).result()
        await call()
        assert ([each.text for each in results], sent) == (["sent 1", "sent 1"], [1])
        with pytest.raises(RequestConflict):
            await lane.call("mail", {"to": 2}, request_id="click")
        with pytest.raises(NotFound, match="The tools are: mail"):
            await lane.call("post")
        assert (await lane.entries(), await runtime.check()) == ([], [])
