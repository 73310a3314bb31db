import pytest

from lanework.providers import ScriptedModel, ToolCall, ToolResultMessage
from lanework.runtime import Agent, UsageError, open_runtime, tool
from lanework.runtime.experiments import Case, Experiment
from tests.runtime.experiments.scripts import echo, run


@tool(replay="safe")
async def balance() -> str:
    """Read the balance."""
    return "42"


def calling(*calls, **options):
    """An agent that makes these calls, and answers with their results."""

    def reply(request):
        if not isinstance(request.messages[-1], ToolResultMessage):
            return list(calls)
        return " | ".join(message.text for message in request.messages[-len(calls) :])

    return Agent(model=ScriptedModel(reply), **options)


async def stored_ticket(db, effects):
    """The entries of a session: prompt, two calls, two results, answer."""
    old = ScriptedModel([[ToolCall("charge", {"what": "rent"}), ToolCall("balance")], "Old."], name="old")
    agent = Agent(name="desk", model=old, tools=[effects.charge(sequential=True), balance])
    async with open_runtime(db, agent) as runtime:
        lane = await (await runtime.session("ticket")).lane()
        await lane.configure(model="old")
        await lane.prompt("Pay the rent.")
        return [entry.id for entry in await lane.entries()]


async def snapshot(db):
    async with open_runtime(db) as runtime:
        session = await runtime.session("ticket")
        assert await runtime.check() == []
        return await session.info(), await session.entries(), await session.past_events()


async def test_a_fork_answers_again_from_any_entry_and_leaves_its_source_alone(db, effects):
    entries = await stored_ticket(db, effects)
    before = await snapshot(db)
    cases = [Case(session="ticket", entry=entry) for entry in entries] + [Case("And now?", session="ticket")]
    counter = Agent(model=ScriptedModel(lambda request: f"{len(request.messages)} seen"))
    experiment = Experiment(cases=cases, variants={"new": counter})
    report = await run(experiment, db)
    assert [cell.text for cell in report.cells] == [f"{count} seen" for count in (1, 1, 1, 4, 4, 6)]
    assert [cell.prompt for cell in report.cells] == ["Pay the rent."] * 5 + ["And now?"]
    assert all(cell.reused for cell in (await run(experiment, db)).cells)
    assert await snapshot(db) == before


async def test_unsafe_tools_get_the_stored_result_or_an_error(db, effects):
    entries = await stored_ticket(db, effects)
    calls = ToolCall("charge", {"what": "rent"}), ToolCall("charge", {"what": "gas"}), ToolCall("balance")
    agent = calling(*calls, tools=[effects.charge(), balance])
    experiment = Experiment(cases=[Case(session="ticket", entry=entries[0])], variants={"v": agent})
    report = await run(experiment, db)
    assert report.cells[0].text == "charged | Not run: this is a trial, and the tool has real effects. | 42"
    assert report.notes[0].endswith("gave an error: charge.")
    assert effects.lines == ["rent"]

    await run(experiment.replace(run_unsafe_tools=True), db)
    assert sorted(effects.lines) == ["gas", "rent", "rent"]


async def test_a_sub_agents_unsafe_tools_run_only_outside_forks(db, effects):
    await stored_ticket(db, effects)
    clerk = calling(ToolCall("charge", {"what": "fee"}), tools=[effects.charge()], name="clerk")
    ask = clerk.as_tool("Pays.")
    manager = calling(ToolCall("clerk", {"prompt": "Pay."}), tools=[ask], name="manager")
    lead = calling(ToolCall("manager", {"prompt": "Pay."}), tools=[ask, manager.as_tool("Manages.")])
    cases = [Case("Again.", session="ticket"), Case("Afresh.")]
    report = await run(Experiment(cases=cases, variants={"v": lead}, approve_all=True), db, max_cost=1)
    assert [cell.text[:7] for cell in report.cells] == ["Not run", "charged"]
    assert effects.lines == ["rent", "fee"]
    async with open_runtime(db) as runtime:
        assert (await (await runtime.session(report.cells[0].session)).approval_policy()).read_only


@pytest.mark.parametrize("where", [{"session": "lost"}, {"session": "ticket", "entry": "lost"}])
async def test_a_missing_fork_point_is_refused_before_any_request(db, effects, where):
    await stored_ticket(db, effects)
    experiment = Experiment(cases=["fine", Case(id="bad", **where)], variants={"v": echo(effects)})
    with pytest.raises(UsageError, match=r"'bad' cannot be forked.*'lost'"):
        await run(experiment, db)
    assert effects.lines == ["rent"]
