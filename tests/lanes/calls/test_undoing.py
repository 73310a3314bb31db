"""Taking calls back."""

import anyio
import pytest

from lanework.providers import ModelError, ScriptedModel, ToolCall
from lanework.runtime import (
    Agent,
    Done,
    LaneBusy,
    NotDone,
    OperationAborted,
    RunFailed,
    ToolContext,
    open_runtime,
    tool,
)
from tests.support import both_loops, die, open_lane, run_until_killed, say_hello, stored_event


def booking(effects, dying=None, failing=()):
    def cancel(what: str, result: str):
        if what in failing:
            raise ValueError("Too late.")
        effects.add(f"cancel {result}")
        if dying == what:
            die()

    @tool(undo=cancel)
    async def book(what: str) -> str:
        return what.upper()

    return book


def books(*things):
    return [ToolCall("book", {"what": what}) for what in things]


def things(calls):
    return [call.args.get("what", call.tool) for call in calls]


@both_loops
async def test_calls_are_undone_newest_first_and_once_with_sub_agents_and_inner_calls(db, effects):
    failing = ["car"]
    book = booking(effects, failing=failing)
    private = tool(book.function, name="private", undo=book.undo)

    @tool(replay="safe")
    async def trip(context: ToolContext) -> None:
        await context.call(private, {"what": "ferry"})

    def mail() -> None: ...
    def look() -> None: ...

    helper = Agent(name="helper", model=ScriptedModel([*books("hotel"), "Booked."]), tools=[book])
    turns = [
        *books("flight", "car"),
        ToolCall("helper", {"prompt": "Go."}),
        *map(ToolCall, ("trip", "mail", "look")),
    ]
    tools = [book, trip, mail, tool(look, read_only=True), helper.as_tool("Helps.")]
    agent = Agent(model=ScriptedModel([*turns, ToolCall("book"), "Done."]), tools=tools)
    async with open_runtime(db, agent) as runtime:
        lane = await (await runtime.session("s")).lane()
        run = await lane.prompt("Go.")
        foreseen = await lane.undo(run.run_id, dry_run=True)
        assert (things(foreseen.undone), effects.lines) == (["ferry", "hotel", "car", "flight"], [])
        report = await lane.undo(run.run_id)
        assert [things(each) for each in (report.undone, report.failed, report.no_undo, report.unknown)] == [
            ["ferry", "hotel", "flight"],
            ["car"],
            ["mail"],
            [],
        ]
        entries = await lane.entries()
        assert 'failed, so they may still be in effect:\n- book {"what":"car"}' in entries[-1].message.text
        failing.clear()
        assert (await lane.undo(), await lane.entries()) == (report, entries)
        assert effects.lines == ["cancel FERRY", "cancel HOTEL", "cancel FLIGHT"]
        assert (await lane.undo(retry_failed=True)).failed == ()
        assert (effects.lines[3:], await runtime.check()) == (["cancel CAR"], [])
    await say_hello(db, agent)


@both_loops
async def test_back_to_an_entry_covers_later_runs_and_the_hosts_calls(db, effects):
    model = ScriptedModel([*books("a"), "Ok.", *books("b"), "Ok.", *books("c"), "Ok."])
    async with open_lane(db, Agent(model=model, tools=[booking(effects)])) as lane:
        await lane.prompt("One.")
        tip = (await lane.state()).tip
        await lane.prompt("Two.")
        await lane.call("book", {"what": "own"})
        await lane.prompt("Three.")
        assert things((await lane.undo(to=tip)).undone) == ["c", "own", "b"]


def traveller(effects, dying=None):
    model = ScriptedModel([*books("a", "b", "c"), ModelError("auth", "No key.")])
    return Agent(model=model, tools=[booking(effects, dying)], undo_on=["failed"])


async def first_life(db, effects):
    async with open_lane(db, traveller(effects, "b")) as lane:
        await lane.prompt("Go.", request_id="one")


@both_loops
async def test_a_failed_run_undoes_itself_and_a_kill_repeats_no_undo(db, effects):
    await run_until_killed(first_life, db, effects)
    async with open_lane(db, traveller(effects)) as lane:
        with pytest.raises(RunFailed):
            await lane.prompt("Go.", request_id="one")
        assert effects.lines == ["cancel C", "cancel B", "cancel A"]
        report = await lane.undo()
        assert (things(report.undone), things(report.unknown)) == (["c", "a"], ["b"])


async def test_an_undo_gets_the_arguments_that_a_person_chose_and_the_tools_own_result(db, effects):
    book = booking(effects)
    book = tool(book.function, undo=book.undo, approval=True)
    async with open_lane(db, Agent(model=ScriptedModel([*books("suite"), "Ok."]), tools=[book])) as lane:
        [request] = (await lane.prompt("Go.")).pending
        await (await lane.approve(request.id, args={"what": "bunk"})).result()
        [undone] = (await lane.undo()).undone
    assert (undone.args, effects.lines) == ({"what": "bunk"}, ["cancel BUNK"])
    assert "A person changed" not in undone.detail


async def test_each_call_is_undone_by_the_agent_that_made_it_before_or_after_a_handoff(db, effects):
    def bill() -> None: ...

    model = ScriptedModel([*books("a"), ToolCall("transfer_to_billing"), ToolCall("bill"), "Ok."])
    billing = Agent(model=model, name="billing", tools=[tool(bill, undo=lambda: effects.add("void"))])
    async with open_lane(db, Agent(model=model, tools=[booking(effects)], handoffs=[billing])) as lane:
        own = await lane.call("book", {"what": "own"})
        run = await lane.prompt("Go.")
        assert things((await lane.undo(run.run_id)).undone) == ["bill", "a"]
        assert things((await lane.undo(own.call_id)).undone) == ["own"]


async def test_a_call_that_lost_a_race_to_hand_off_is_not_taken_to_have_had_no_effect(db, effects):
    @tool(undo=lambda to: None, recover=lambda: Done())
    async def escalate(context: ToolContext, to: str) -> None:
        context.hand_off(to)

    model = ScriptedModel([[ToolCall("escalate", {"to": to}) for to in "ab"], "Ok."])
    agents = [Agent(model=model, tools=[escalate]), *[Agent(model=model, name=name) for name in "ab"]]
    async with open_lane(db, *agents) as lane:
        await lane.prompt("Go.")
        assert len((await lane.undo()).undone) == 2


async def test_a_workflow_whose_only_step_was_refused_is_not_reported_as_still_in_effect(db, effects):
    @tool(replay="safe")
    async def trip(context: ToolContext) -> None:
        await context.call("book", {"what": 7})

    agent = Agent(model=ScriptedModel([ToolCall("trip"), "Ok."]), tools=[trip, booking(effects)])
    async with open_lane(db, agent) as lane:
        await lane.prompt("Go.")
        assert (await lane.undo()).no_undo == ()


@pytest.mark.parametrize("worker", ["trip", "helper"])
async def test_a_task_that_goes_on_having_effects_is_reported_and_holds_up_a_later_undo(db, effects, worker):
    booked, go_on = anyio.Event(), anyio.Event()

    @tool(read_only=True)
    async def hang() -> None:
        booked.set()
        await go_on.wait()

    @tool(replay="safe", background=True)
    async def trip(context: ToolContext, prompt: str) -> None:
        await context.call("book", {"what": "a"})
        await context.call(hang)

    @tool(read_only=True)
    async def watch() -> None:
        await booked.wait()

    book = booking(effects)
    helper = Agent(
        name="helper", model=ScriptedModel([*books("a"), ToolCall("hang"), "Ok."]), tools=[book, hang]
    )
    turns = ["Hi.", [ToolCall(worker, {"prompt": "Go."}), ToolCall("watch")], ModelError("auth", "No key.")]
    tools = [trip, watch, book, helper.as_tool("Helps.", background=True)]
    async with open_runtime(
        db, Agent(model=ScriptedModel(turns), tools=tools, undo_on=["failed"])
    ) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        await lane.prompt("Hello.")
        tip = (await lane.state()).tip
        with pytest.raises(RunFailed):
            await lane.prompt("Go.")
        report = (await stored_event(session, "undo_end")).report
        assert (things(report.undone), things(report.unknown)) == (["a"], [worker])
        with pytest.raises(LaneBusy, match="has not ended"):
            await lane.undo(to=tip)
        go_on.set()


def refunder(effects, dying=None, recover=None):
    @tool(recover=recover or (lambda: Done("Found.") if "refund" in effects.lines else NotDone()))
    async def refund() -> None:
        if dying == "before":
            die()
        effects.add("refund")
        if dying == "after":
            die()

    return Agent(model=ScriptedModel([ToolCall("charge"), "Ok."]), tools=[effects.charge(undo=refund)])


async def dies_refunding(db, effects, when):
    async with open_lane(db, refunder(effects, when)) as lane:
        await lane.prompt("Go.")
        await lane.undo()


@both_loops
@pytest.mark.parametrize("when", ["before", "after"])
async def test_an_undo_with_a_recover_of_its_own_happens_exactly_once(db, effects, when):
    await run_until_killed(dies_refunding, db, effects, when)
    async with open_lane(db, refunder(effects)) as lane:
        assert (len((await lane.undo()).undone), effects.lines) == (1, ["charge", "refund"])


async def test_a_person_who_is_asked_about_an_undo_is_told_that_it_is_the_undo(db, effects):
    await run_until_killed(dies_refunding, db, effects, "before")
    async with open_runtime(db, refunder(effects, recover="ask")) as runtime:
        lane = await (await runtime.session("s")).lane()
        await lane.wait()
        [request] = await lane.pending()
        assert (request.tool, "Did the undo take effect?" in request.text) == ("charge", True)
        assert await runtime.check() == []
        await (await lane.settle(request.id, NotDone())).result()
        assert (len((await lane.undo()).undone), effects.lines) == (1, ["charge", "refund"])


@both_loops
@pytest.mark.parametrize(("verdict", "status"), [(Done("X"), "undone"), (None, "unknown"), (NotDone(), None)])
async def test_a_call_that_an_abort_cut_off_is_undone_only_if_it_took_effect(db, effects, verdict, status):
    begun = anyio.Event()

    @tool(recover=lambda: verdict, undo=booking(effects).undo)
    async def book(what: str) -> None:
        begun.set()
        await anyio.sleep_forever()

    agent = Agent(model=ScriptedModel(books("a")), tools=[book], undo_on=["aborted"])
    async with open_lane(db, agent) as lane:
        receipt = await lane.submit("Go.")
        await begun.wait()
        await lane.abort()
        assert (await receipt.result()).status == "aborted"
        assert effects.lines == (["cancel X"] if status == "undone" else [])
        report = await lane.undo()
        assert [name for name in ("undone", "unknown", "failed") if getattr(report, name)] == [status] * bool(
            status
        )


@both_loops
async def test_an_aborted_undo_goes_on_later_and_enters_none_twice(db, effects):
    begun = anyio.Event()

    async def cancel(what: str):
        effects.add(what)
        if what == "b":
            begun.set()
            await anyio.sleep_forever()

    async def abort():
        await begun.wait()
        await lane.abort()

    book = tool(booking(effects).function, undo=cancel)
    async with open_runtime(db, Agent(model=ScriptedModel([*books(*"abc"), "Ok."]), tools=[book])) as runtime:
        session = await runtime.session()
        lane = await session.lane()
        await lane.prompt("Go.")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(abort)
            with pytest.raises(OperationAborted):
                await lane.undo()
        [first] = [event.report for event in await session.past_events() if event.type == "undo_end"]
        assert (things(first.undone), things(first.unknown), first.failed) == (["c"], ["b"], ())
        assert "failed" not in (await lane.context_messages())[-1].text
        report = await lane.undo()
    assert (things(report.undone), things(report.unknown), effects.lines) == (["c", "a"], ["b"], [*"cba"])


@both_loops
async def test_two_runtimes_and_two_lanes_that_undo_at_once_enter_each_undo_once(db, effects):
    agent = Agent(model=ScriptedModel(["Hi.", *books(*"abc"), "Ok."]), tools=[booking(effects)])
    async with open_runtime(db, agent) as first, open_lane(db, agent) as again:
        session = await first.session("s")
        lane = await session.lane()
        await lane.prompt("Hello.")
        start = (await lane.state()).tip
        await lane.prompt("Go.")
        side = await session.lane("side", at=(await lane.state()).tip)
        async with anyio.create_task_group() as tasks:
            for each in (lane, side, again):
                tasks.start_soon(lambda each=each: each.undo(to=start))
        assert (sorted(effects.lines), await first.check()) == (["cancel A", "cancel B", "cancel C"], [])


@both_loops
async def test_an_undo_may_make_calls_that_wait_for_approval(db, effects):
    refund = effects.charge(name="refund", approval=True)

    async def take_back(context: ToolContext):
        return (await context.call(refund, {"what": "refund"})).text

    agent = Agent(model=ScriptedModel([ToolCall("charge"), "Ok."]), tools=[effects.charge(undo=take_back)])
    async with open_runtime(db, agent) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        await lane.prompt("Go.")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lane.undo)
            asked = await stored_event(session, "approval_requested")
            assert (effects.lines, await runtime.check()) == (["charge"], [])
            await lane.approve(asked.request.id)
        assert (len((await lane.undo()).undone), effects.lines) == (1, ["charge", "refund"])


@both_loops
@pytest.mark.parametrize("is_watched_from_afar", [False, True])
async def test_a_run_whose_undo_needs_a_person_is_waiting_and_then_fails(db, effects, is_watched_from_afar):
    refund = effects.charge(name="refund", approval=True)

    async def take_back(context: ToolContext):
        await context.call(refund, {"what": "refund"})

    model = ScriptedModel([ToolCall("charge"), ToolCall("charge"), ModelError("auth", "No key.")])
    agent = Agent(model=model, tools=[effects.charge(undo=take_back)], undo_on=["failed"])
    async with open_lane(db, agent) as lane, open_lane(db) as afar:
        watcher = afar if is_watched_from_afar else lane
        first = await watcher.submission((await lane.submit("Go.")).id).result()
        decision = await lane.approve(first.pending[0].id)
        second = await watcher.submission(decision.id).result()
        assert (first.status, second.status, second.run_id) == ("waiting", "waiting", first.run_id)
        assert effects.lines == ["charge", "charge", "refund"]
        with pytest.raises(RunFailed, match="No key"):
            await (await lane.approve(second.pending[0].id)).result()
    assert effects.lines == ["charge", "charge", "refund", "refund"]
