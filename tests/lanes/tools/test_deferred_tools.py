"""Hundreds of tools, of which the model loads a few."""

import itertools

import pytest

from lanework.hooks import after_tool
from lanework.lanes import CompactionPolicy
from lanework.providers import RequestOptions, ScriptedModel, ToolCall
from lanework.runtime import Agent, Output, UsageError, open_runtime, tool
from lanework.runtime.replay import recording, replaying
from tests.support import both_loops, die, open_lane, run_until_killed, say_hello, tool_results

SERVICES = ["billing", "calendar", "crm", "docs", "github", "mail", "shop", "support", "travel", "warehouse"]
THINGS = ["comment", "customer", "event", "file", "invoice", "issue", "label", "order", "report", "user"]
VERBS = ["archive", "create", "get", "list", "update"]


def made(name, description="", **options):
    return tool(lambda: f"ran {name}", name=name, description=description, deferred=True, **options)


MANY = [
    made(f"{service}__{verb}_{thing}", f"{verb.title()} one {thing} in {service}.")
    for service, verb, thing in itertools.product(SERVICES, VERBS, THINGS)
]
FEW = [
    made("getWeather", "Tell the forecast."),
    made("refund", "Pay money back to a customer.", approval=True),
    made("stock", "Count what is left of an item."),
]


def ping() -> str:
    return "pong"


def load(query):
    return ToolCall("load_tools", {"query": query})


def watching(tools, *replies, **options):
    """An agent that gives these replies in turn, and its requests."""
    requests, script = [], iter(replies)

    def reply(request):
        requests.append(request)
        return next(script, "Done.")

    return Agent(model=ScriptedModel(reply), tools=tools, **options), requests


def offered(request):
    return [spec.name for spec in request.tools]


@both_loops
async def test_of_500_tools_the_model_is_sent_those_that_it_loads(db):
    calls = load("creating github issues"), ToolCall("github__create_issue")
    agent, requests = watching([ping, *MANY], *calls)
    async with open_lane(db, agent) as lane:
        await lane.prompt("Go.")
        found, ran = await tool_results(lane)
    assert offered(requests[0]) == ["ping", "load_tools"]
    assert "warehouse" in requests[0].tools[1].description and len(requests[0].tools[1].description) < 1000
    assert offered(requests[1])[:3] == ["ping", "load_tools", "github__create_issue"]
    assert len(requests[1].tools) == 7 and requests[2].tools == requests[1].tools
    assert found.text.splitlines()[1] == "- github__create_issue: Create one issue in github."
    assert ran.text == "ran github__create_issue"
    assert (await say_hello(db, agent)).tools == offered(requests[1])


@pytest.mark.parametrize(
    ("query", "loaded"),
    [
        ("stock, getWeather", ["stock", "getWeather"]),
        ("weather", ["getWeather"]),
        ("customers' MONEY", ["refund"]),
        ("stock forecast", ["stock", "getWeather"]),
        ('" OR NEAR( * \ud800', []),
        ("", []),
    ],
)
async def test_what_a_query_finds(query, loaded):
    agent, requests = watching(FEW, load(query))
    async with open_lane(":memory:", agent) as lane:
        await lane.prompt("Go.")
        [result] = await tool_results(lane)
    assert offered(requests[1]) == ["load_tools", *loaded] and not result.is_error
    assert requests[0].tools[0].description.endswith("They are: getWeather, refund, stock.")


async def test_what_is_loaded_follows_the_branch_and_outlives_a_compaction(db):
    replies = "Hello.", [load("stock"), load("stock refund")], "Done. " * 500
    agent, requests = watching(FEW, *replies, compaction=CompactionPolicy(keep_tokens=1))
    async with open_runtime(db, agent) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        await lane.prompt("Hello.")
        before = (await lane.entries())[-1].id
        await lane.prompt("Go.")
        await lane.prompt("More.")
        await lane.compact()
        await lane.prompt("More.")
        assert offered(requests[-1]) == ["load_tools", "stock", "refund"]
        assert not any(message.role == "tool_result" for message in requests[-1].messages)
        assert await lane.documents() == {"lanework.loaded_tools": ["stock", "refund"]}
        await lane.navigate(before)
        await lane.prompt("Again.")
        assert offered(requests[-1]) == ["load_tools"]


async def test_what_is_loaded_outlives_pruning_a_fork_and_a_handoff():
    long = [made(name, "Does a thing. " * 20) for name in ("one", "two", "three", "four")]
    calls = load("one two three four"), ToolCall("one"), ToolCall("two"), "Done.", ToolCall("transfer_to_b")
    agent, requests = watching(long, *calls, compaction=CompactionPolicy(keep_tokens=1, prune_tokens=1))
    other = agent.replace(name="b", tools=[long[1], *FEW])
    async with open_runtime(":memory:", agent.replace(handoffs=[other])) as runtime:
        session = await runtime.session("s")
        await (await session.lane()).prompt("Go.")
        assert "is left out" in requests[-1].messages[2].text
        await (await (await session.fork()).lane()).prompt("Go.")
    assert offered(requests[-2]) == ["transfer_to_b", "load_tools", "one", "two", "three", "four"]
    assert offered(requests[-1]) == ["load_tools", "two"]


def loading(**options):
    return Agent(model=ScriptedModel([load("stock"), ToolCall("stock"), "Done."]), tools=FEW, **options)


async def die_in_the_call(db, name):
    async with open_lane(
        db, loading(hooks=[after_tool(lambda call: die() if call.name == name else None)])
    ) as lane:
        await lane.prompt("Go.")


@pytest.mark.parametrize("name", ["load_tools", "stock"])
async def test_a_kill_loses_nothing_that_was_loaded(db, name):
    await run_until_killed(die_in_the_call, db, name)
    assert (await say_hello(db, loading(), apis=["openai-chat"])).tools == ["load_tools", "stock"]


async def test_deferring_is_no_permission_but_approval_and_active_tools_are():
    agent, requests = watching(FEW, ToolCall("refund"), load("stock"), ToolCall("stock"))
    async with open_lane(":memory:", agent) as lane:
        await lane.configure(active_tools=["refund"])
        [request] = (await lane.prompt("Go.")).pending
        await (await lane.approve(request.id)).result()
        paid, found, refused = await tool_results(lane)
        await lane.configure(active_tools=[])
        await lane.prompt("Go.")
    assert paid.text == "ran refund" and found.text.startswith("No tool matches")
    assert refused.text.endswith("The tools are: load_tools and those that it loads.")
    assert offered(requests[-1]) == []


async def test_the_oldest_make_room_and_a_tool_that_is_gone_is_left_out(db):
    names = [each.name for each in MANY]
    agent, requests = watching(MANY, *[load(" ".join(names[at : at + 20])) for at in range(0, 80, 20)])
    async with open_lane(db, agent) as lane:
        await lane.prompt("Go.")
    assert [len(request.tools) - 1 for request in requests] == [0, 20, 40, 60, 32]
    async with open_lane(db, agent.replace(tools=MANY[:50])) as lane:
        await lane.prompt("Go.")
    assert offered(requests[-1]) == ["load_tools", *names[48:50]]


async def test_a_forced_tool_an_answer_tool_and_a_side_request():
    options = {
        "request_options": RequestOptions(tool_choice="stock"),
        "output": Output(int, mode="tool", or_text=True),
    }
    agent, requests = watching(FEW, load("getWeather"), **options)
    async with open_lane(":memory:", agent) as lane:
        await lane.prompt("Go.")
        await lane.complete("Which?", tools=FEW)
    assert offered(requests[1]) == ["stock", "final_answer", "load_tools", "getWeather"]
    assert offered(requests[-1]) == ["getWeather", "refund", "stock"]


async def test_the_host_can_load_tools_ahead_of_the_model():
    agent, requests = watching(FEW)
    async with open_lane(":memory:", agent) as lane:
        await lane.call("load_tools", {"query": "stock"})
        await lane.prompt("Go.")
    assert offered(requests[0]) == ["load_tools", "stock"]


async def test_a_recording_plays_again(tmp_path):
    for wrap in (recording, replaying):
        async with open_lane(":memory:", wrap(loading(), tmp_path / "tape.jsonl")) as lane:
            assert (await lane.prompt("Go.")).text == "Done."


def test_the_loaders_name_is_taken_only_if_a_tool_is_deferred():
    agent = Agent(model=ScriptedModel([]), tools=[tool(ping, name="load_tools")])
    with pytest.raises(UsageError, match="need the name 'load_tools'"):
        agent.replace(tools=[*agent.tools, *FEW])
