"""What the sweep makes of `recover` functions, inner calls and undos."""

import pytest
import trio.testing

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, Done, NotDone, ToolContext, tool
from lanework.runtime.testing import assert_crash_safe, crash_sweep
from tests.support import both_loops


@pytest.fixture
def clock():
    return trio.testing.MockClock(rate=1)


@pytest.fixture
def bank():
    return []


@pytest.fixture
def watching(bank):
    return {"effects": bank.copy, "reset": bank.clear}


def payer(bank, *, inner=False, **options):
    @tool(**options)
    def pay() -> None:
        bank.append("paid")

    @tool(replay="safe")
    async def checkout(context: ToolContext) -> None:
        await context.call(pay)

    first = checkout if inner else pay
    return Agent(model=ScriptedModel([ToolCall(first.name), "Done."]), tools=[first])


async def pays_and_undoes(runtime):
    lane = await (await runtime.session("s")).lane()
    assert len((await lane.undo((await lane.prompt("Pay.", request_id="one")).run_id)).failed) == 0


@pytest.mark.parametrize("inner", [False, True])
async def test_with_an_honest_recover_the_effect_happens_once_at_every_point(bank, watching, clock, inner):
    def check(runtime):
        assert bank == ["paid"]

    agent = payer(bank, inner=inner, recover=lambda: Done() if bank else NotDone())
    assert (await assert_crash_safe(agent, "Pay.", check=check, **watching)).crashes >= 20


@both_loops
async def test_a_recovery_may_itself_be_crashed_around_its_recover(bank, watching):
    agent = payer(bank, recover=lambda: Done() if bank else NotDone())
    await assert_crash_safe(agent, "Pay.", only=("before tool pay #1", "after recover pay #1"), **watching)
    assert bank == ["paid"]


@pytest.mark.parametrize("inner", [False, True])
@pytest.mark.parametrize(
    ("lie", "point", "told"),
    [
        (NotDone(), "after tool pay #1", "2 times instead of 1.\nThe recover function of pay said NotDone"),
        (Done(), "before tool pay #1", "was lost.\nThe recover function of pay said Done"),
    ],
)
async def test_a_recover_that_lies_is_reported(bank, watching, inner, lie, point, told):
    report = await crash_sweep(payer(bank, inner=inner, recover=lambda: lie), "Pay.", only=point, **watching)
    [problem] = report.problems
    assert told in problem


async def test_a_recover_that_has_an_effect_is_reported(bank, watching):
    agent = payer(bank, recover=lambda: bank.append("paid"))
    report = await crash_sweep(agent, "Pay.", only="after tool pay #1", **watching)
    assert "It must only read" in str(report)


async def test_an_honest_recover_is_not_blamed_for_what_another_tool_lost(bank, watching, clock):
    async def pay(what: str) -> None:
        bank.append(what)

    tools = [tool(pay, recover=lambda what: Done() if what in bank else NotDone()), tool(pay, name="plain")]
    calls = [ToolCall("pay", {"what": "a"}), ToolCall("plain", {"what": "b"})]
    await assert_crash_safe(Agent(model=ScriptedModel([calls, "Done."]), tools=tools), "Pay.", **watching)


@pytest.mark.parametrize("replay", ["unsafe", "safe"])
async def test_an_undo_has_points_and_one_that_is_wrongly_called_safe_is_reported(bank, watching, replay):
    refund = tool(lambda: bank.append("refund"), name="refund", replay=replay)
    agent = payer(bank, inner=True, undo=refund)
    report = await crash_sweep(agent, pays_and_undoes, only="after undo pay #1", **watching)
    assert ("ran a call of the undo of pay again" in str(report)) == (replay == "safe") != report.ok
