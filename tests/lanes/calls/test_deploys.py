"""Calls that wait while their tool changes."""

import pytest

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, tool
from tests.support import open_lane


@pytest.mark.parametrize(("factor", "is_asked_again"), [(1, False), (100, True)])
async def test_an_approval_survives_new_names_but_covers_only_the_values_shown(db, factor, is_asked_again):
    paid, model = [], ScriptedModel([ToolCall("refund", {"amount": 5}), "Done."])

    @tool(approval=True)
    def refund(amount: int) -> None: ...

    @tool(approval=True, aliases=["refund"], repair=lambda args: {"cents": args["amount"] * factor})
    def pay_back(cents: int) -> None:
        paid.append(cents)

    async with open_lane(db, Agent(model=model, tools=[refund])) as lane:
        [request] = (await lane.prompt("Refund.")).pending
    async with open_lane(db, Agent(model=model, tools=[pay_back])) as lane:
        result = await (await lane.approve(request.id, always=True)).result()
        if is_asked_again:
            [again] = result.pending
            assert (again.tool, again.args, paid) == ("pay_back", {"cents": 500}, [])
            result = await (await lane.approve(again.id)).result()
        assert (result.text, paid) == ("Done.", [5 * factor])
