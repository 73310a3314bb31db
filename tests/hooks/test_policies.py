import time

import pytest

from lanework.hooks import budget, tool_policy
from lanework.providers import AssistantMessage, ScriptedModel, ToolCall, Usage
from lanework.runtime import Agent, RunFailed, UsageError, open_runtime, tool
from tests.support import both_loops, open_lane, run_until_killed, say_hello, tool_results


def spender(effects, *hooks, cost=0.25, name="default", **options):
    """Calls `charge` for ever, at 100 tokens a turn."""
    reply = AssistantMessage(ToolCall("charge"), usage=Usage(input=60, cache_read=30, output=10, cost=cost))
    model = ScriptedModel(lambda request: reply)
    return Agent(name=name, model=model, tools=[effects.charge(**options)], hooks=hooks, max_turns=20)


async def refusal(run):
    with pytest.raises(RunFailed) as caught:
        await run
    assert caught.value.kind == "budget"
    return str(caught.value)


@both_loops
@pytest.mark.parametrize(
    ("limit", "turns", "message"),
    [
        ({"tokens": 250}, 3, "300 tokens of its budget of 250"),
        ({"tokens": 200}, 2, "200 tokens"),
        ({"tokens": 0}, 0, "budget of 0"),
        ({"cost": 0.5, "tokens": 1000}, 2, "$0.5000"),
    ],
)
async def test_a_budget_refuses_the_request_after_the_one_that_spent_it(db, effects, limit, turns, message):
    async with open_lane(db, spender(effects, budget(**limit))) as lane:
        for runs in (1, 2):
            assert message in await refusal(lane.prompt("Go."))
            assert len(effects.lines) == turns * runs


@both_loops
async def test_an_unknown_price_is_not_free(db, effects):
    async with open_lane(db, spender(effects, budget(cost=100), cost=None)) as lane:
        assert "price of scripted is unknown" in await refusal(lane.prompt("Go."))
    assert len(effects.lines) == 1


@both_loops
async def test_a_time_budget_counts_waits(db, effects, monkeypatch):
    async with open_lane(db, spender(effects, budget(seconds=3600), approval=True)) as lane:
        [request] = (await lane.prompt("Go.")).pending
        [request] = (await (await lane.approve(request.id)).result()).pending
        real = time.time
        monkeypatch.setattr(time, "time", lambda: real() + 3600)
        assert "3600 seconds" in await refusal((await lane.approve(request.id)).result())


@both_loops
async def test_a_budget_binds_subagents(db, effects):
    child = spender(effects, name="child").as_tool("Spends.")
    call = AssistantMessage(ToolCall("child", {"prompt": "Go."}), usage=Usage(input=100))
    agent = Agent(model=ScriptedModel([call, "Done."]), tools=[child], hooks=[budget(tokens=300)])
    async with open_lane(db, agent) as lane:
        assert "300 tokens" in await refusal(lane.prompt("Go."))
    assert len(effects.lines) == 2


async def spend_and_die(db, effects):
    async with open_lane(db, spender(effects, budget(tokens=200), kill=True)) as lane:
        await lane.prompt("Go.")


@both_loops
async def test_a_kill_does_not_renew_the_budget(db, effects):
    await run_until_killed(spend_and_die, db, effects)
    async with open_lane(db, spender(effects, budget(tokens=200))) as lane:
        await refusal(lane.resume())
    assert len(effects.lines) == 2
    await say_hello(db, spender(effects, budget(tokens=200)))


def filer(effects, policy):
    names = ["read_file", "write_file", "bash"]
    calls = [ToolCall(name, {"what": name}) for name in names]
    tools = [effects.charge(name=name) for name in names]
    return Agent(model=ScriptedModel([calls, "Done."]), tools=tools, hooks=[policy])


@pytest.mark.parametrize(
    ("lists", "ran", "asked"),
    [
        ({"deny": ["bash"]}, {"read_file", "write_file"}, set()),
        ({"deny": "bash"}, {"read_file", "write_file"}, set()),
        ({"allow": []}, set(), set()),
        ({"allow": ["*_file"], "deny": ["write_*"]}, {"read_file"}, set()),
        ({"allow": ["read_*"], "ask": ["write_*"]}, {"read_file"}, {"write_file"}),
        ({"allow": ["*"], "ask": ["*"], "deny": ["bash"]}, set(), {"read_file", "write_file"}),
    ],
)
@both_loops
async def test_deny_outranks_ask_and_ask_outranks_allow(db, effects, lists, ran, asked):
    async with open_lane(db, filer(effects, tool_policy(**lists))) as lane:
        result = await lane.prompt("Go.")
        assert (set(effects.lines), {request.tool for request in result.pending}) == (ran, asked)
        for request in result.pending:
            await lane.approve(request.id)
        await lane.wait()
        assert set(effects.lines) == ran | asked
        blocked = {each.name: each.text for each in await tool_results(lane) if each.is_error}
    assert blocked["bash"] == "Blocked: The tool bash is not allowed here."


@both_loops
async def test_the_switch_does_not_lift_a_denial(db, effects):
    async with open_runtime(db, filer(effects, tool_policy(deny=["bash"], ask=["*"]))) as runtime:
        session = await runtime.session()
        await session.set_approval_policy(approve_all=True)
        await (await session.lane()).prompt("Go.")
    assert sorted(effects.lines) == ["read_file", "write_file"]


@pytest.mark.parametrize("limits", [{}, {"tokens": -1}, {"cost": float("nan")}, {"tokens": "5"}])
def test_a_budget_needs_a_sound_limit(limits):
    with pytest.raises(UsageError, match="budget"):
        budget(**limits)


def test_a_policy_takes_names_and_not_tools():
    with pytest.raises(UsageError):
        tool_policy(deny=[tool(lambda: None, name="bash")])
