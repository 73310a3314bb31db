"""Finding out what became of a call that was cut off."""

import anyio
import pytest

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, Done, NotDone, ToolContext, UsageError, tool
from tests.support import both_loops, die, open_lane, run_until_killed, tool_results


def bank(effects, dying=None, recover=None):
    def was_it_paid(context: ToolContext, cents: int, currency: str):
        return Done(f"Found {cents} {currency}.") if context.call_id in effects.lines else NotDone()

    @tool(recover=recover or was_it_paid)
    async def pay(context: ToolContext, cents: int, currency: str = "EUR") -> str:
        if dying == "before":
            die()
        effects.add(context.call_id)
        if dying == "after":
            die()
        return "Paid."

    return Agent(model=ScriptedModel([ToolCall("pay", {"cents": 5}), "Done."]), tools=[pay])


async def dying_life(db, effects, when, recover=None):
    async with open_lane(db, bank(effects, when, recover)) as lane:
        result = await lane.prompt("Pay.", request_id="one")
        await (await lane.settle(result.pending[0].id, NotDone())).result()


@both_loops
@pytest.mark.parametrize(("when", "told"), [("before", "Paid."), ("after", "Found 5 EUR.")])
async def test_the_effect_happens_once_wherever_the_kill_falls(db, effects, when, told):
    await run_until_killed(dying_life, db, effects, when)
    async with open_lane(db, bank(effects)) as lane:
        await lane.resume()
        [result] = await tool_results(lane)
    assert (result.text, result.is_error, effects.lines) == (told, False, [result.call_id])


@pytest.mark.parametrize("recover", [lambda: None, lambda: 1 / 0, lambda: True, lambda: NotDone])
async def test_without_a_clear_verdict_the_outcome_stays_unknown(db, effects, recover):
    await run_until_killed(dying_life, db, effects, "before")
    async with open_lane(db, bank(effects, recover=recover)) as lane:
        await lane.resume()
        assert ("outcome unknown" in (await tool_results(lane))[0].text, effects.lines) == (True, [])


@both_loops
async def test_a_person_is_asked_anew_about_each_interruption(db, effects):
    await run_until_killed(dying_life, db, effects, "before", "ask")
    await run_until_killed(dying_life, db, effects, "after", "ask")
    async with open_lane(db, bank(effects, recover="ask")) as lane:
        [request] = (await lane.resume()).pending
        assert (request.kind, request.args) == ("outcome", {"cents": 5})
        await (await lane.settle(request.id, Done("It went through."), by="finance")).result()
        assert ((await tool_results(lane))[0].text, len(effects.lines)) == ("It went through.", 1)


@pytest.mark.parametrize(
    ("verdict", "tries", "told"),
    [(Done("Found."), 1, "Found."), (NotDone(), 2, "no effect"), (None, 1, "part of")],
)
async def test_a_call_that_timed_out_is_asked_about_and_runs_again_at_most_once(
    db, autojump_clock, verdict, tries, told
):
    entered = []

    async def look():
        return verdict

    @tool(timeout=5, recover=look)
    async def hang() -> None:
        entered.append(1)
        await anyio.sleep_forever()

    async with open_lane(db, Agent(model=ScriptedModel([ToolCall("hang"), "Done."]), tools=[hang])) as lane:
        await lane.prompt("Go.")
        assert (told in (await tool_results(lane))[0].text, len(entered)) == (True, tries)


def test_a_function_that_wants_what_the_tool_lacks_is_refused():
    def pay(cents: int) -> None: ...

    with pytest.raises(UsageError, match="recover= takes 'amount'"):
        tool(pay, recover=lambda amount: None)
