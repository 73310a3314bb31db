"""Taking calls back."""

import pytest

from lanework.providers import ModelError, ScriptedModel, ToolCall
from lanework.runtime import Agent, RunFailed, ToolContext, open_runtime, tool
from tests.support import both_loops, die, open_lane, run_until_killed, say_hello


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
