"""Loading a tool keeps the start of the request as it was, where the server has a way."""

from itertools import pairwise

import pytest
from anthropic.types import MessageParam, ToolParam
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter

from lanework.lanes import CompactionPolicy
from lanework.runtime import Agent, tool
from tests.strict_server import Call, HttpError, StrictServer, Think
from tests.support import open_lane

MODELS = {"anthropic": "claude-sonnet-4-6", "openai": "gpt-5.4"}
each_api = pytest.mark.parametrize("api", MODELS)


def tools(about="Does a thing."):
    return [
        tool(lambda: "ok", name=name, description=about, deferred=True) for name in ("one", "two", "three")
    ]


def load(query):
    return Call("load_tools", {"query": query})


def script():
    return [
        [Think("First."), load("one")],
        [Think("Second."), Call("one", {}), load("two one"), load("two")],
        [Think("Third."), Call("two", {})],
        "Done. " * 100,
        *["Fine."] * 3,
    ]


def prefix(request):
    """All that the server caches, in its order."""
    body = request.body
    at_the_start = [each for each in body["tools"] if not each.get("defer_loading")]
    return [at_the_start, len(at_the_start) < len(body["tools"]), *(body.get("messages") or body["input"])]


def read_whole(value):
    """Pydantic checks an iterable only as it is read."""
    if isinstance(value, dict):
        return {name: read_whole(each) for name, each in value.items()}
    return value if isinstance(value, str | int | float | None) else [read_whole(each) for each in value]


@each_api
async def test_each_request_begins_with_the_whole_of_the_last(db, api):
    with StrictServer(script()) as server:
        agent = Agent(model=server.model(api, MODELS[api]), tools=tools(), thinking="low")
        for _ in range(2):
            async with open_lane(db, agent) as lane:
                await lane.prompt("Go.")
    requests = server.requests
    for earlier, later in pairwise(requests):
        assert prefix(later)[: len(prefix(earlier))] == prefix(earlier)
    assert [each.tools[1:] for each in requests[:3]] == [[], ["one"], ["one", "two"]]
    assert requests[-1].texts("thinking") == ["First.", "Second.", "Third."]
    body = requests[-1].body
    if api == "anthropic":
        sent = [(ToolParam, each) for each in body["tools"]] + [
            (MessageParam, each) for each in body["messages"]
        ]
    else:
        sent = [
            (ResponseInputItemParam, each) for each in body["input"] if "tools" in each or "namespace" in each
        ]
    adapters = {kind: TypeAdapter(kind) for kind, _ in sent}
    assert all(read_whole(adapters[kind].validate_python(each)) == each for kind, each in sent)


@each_api
async def test_after_a_compaction_loaded_tools_are_among_the_others(api):
    with StrictServer(script()) as server:
        model, policy = server.model(api, MODELS[api]), CompactionPolicy(keep_tokens=1)
        async with open_lane(":memory:", Agent(model=model, tools=tools(), compaction=policy)) as lane:
            await lane.prompt("Go.")
            await lane.prompt("More.")
            await lane.compact()
            await lane.prompt("More.")
    assert [each["name"] for each in prefix(server.requests[-1])[0]] == ["load_tools", "one", "two"]


async def test_thinking_that_followed_a_tool_which_has_changed_is_left_out(db):
    with StrictServer(script()) as server:
        model = server.model("anthropic", MODELS["anthropic"])
        for about in ("Does a thing.", "Does another."):
            async with open_lane(db, Agent(model=model, tools=tools(about), thinking="low")) as lane:
                await lane.prompt("Go.")
    assert server.requests[-1].texts("thinking") == ["First."]


@pytest.mark.parametrize(
    ("api", "id"),
    [
        ("anthropic", "claude-opus-4-1"),
        ("openai", "gpt-5.2"),
        ("openai-chat", "gpt-5.4"),
        ("google", "gemini-3-pro"),
    ],
)
async def test_other_models_get_a_longer_list(api, id):
    with StrictServer(script()) as server:
        async with open_lane(":memory:", Agent(model=server.model(api, id), tools=tools())) as lane:
            await lane.prompt("Go.")
    last = server.requests[-1]
    assert last.tools == ["load_tools", "one", "two"]
    assert b"defer_loading" not in last.raw and b"additional_tools" not in last.raw


@each_api
@pytest.mark.parametrize("words", ["tool_reference and additional_tools are not supported", "Bad request"])
async def test_a_gateway_that_refuses_the_form_gets_the_longer_list(api, words):
    replies = iter([load("one"), Call("one", {}), "Done."])

    def gateway(request):
        if b"tool_reference" in request.raw or b"additional_tools" in request.raw:
            return HttpError(400, {"error": {"type": "invalid_request_error", "message": words}})
        return next(replies)

    with StrictServer(gateway) as server:
        agent = Agent(model=server.model(api, MODELS[api]), tools=tools())
        async with open_lane(":memory:", agent) as lane:
            assert (await lane.prompt("Go.")).text == "Done."
    for request in server.requests[-2:]:
        assert request.tools == ["load_tools", "one"] and len(request.body["tools"]) == 2
