import asyncio
import json

import pytest
import trio

from lanework.providers import (
    AssistantMessage,
    Exchange,
    ModelError,
    Request,
    RequestOptions,
    ScriptedModel,
    ScriptedReply,
    Thinking,
    ToolCall,
    Usage,
    UsageError,
    UserMessage,
)


async def ask(model, exchange=None, text="hello", **fields):
    return await model.generate(Request(messages=[UserMessage(text)], **fields), exchange or Exchange())


async def outcome(model, **fields):
    try:
        return (await ask(model, **fields)).text
    except ModelError as error:
        return error.kind


async def test_turn_and_attempt_alone_choose_the_reply():
    model = ScriptedModel([ModelError("network"), ModelError("timeout"), "one", "two", ModelError("auth")])
    expected = {(2, 5): "auth", (0, 3): "one", (0, 1): "network", (1, 4): "two", (0, 2): "timeout"}
    for (turn, attempt), wanted in expected.items():
        assert await outcome(model, turn=turn, attempt=attempt) == wanted


async def test_a_failure_keeps_its_fields_and_the_script_keeps_no_frames():
    failure = ModelError("rate_limit", "slow_down", retry_after=3)
    with pytest.raises(ModelError, match="slow_down") as caught:
        await ask(ScriptedModel([failure]))
    assert (caught.value.kind, caught.value.retryable, caught.value.retry_after) == ("rate_limit", True, 3)
    assert failure.__traceback__ is None


async def test_running_out_is_a_clear_final_error():
    with pytest.raises(ModelError, match=r"script ran out: reply 2 .* has 1") as caught:
        await ask(ScriptedModel(["one"]), turn=1)
    assert not caught.value.retryable


async def test_a_reply_streams_and_is_accounted_for():
    model = ScriptedModel([[Thinking("Hm."), ["Let me  look.", ToolCall("find", {"q": ["x"]})]]], name="s/1")
    deltas = []
    exchange = Exchange(on_delta=deltas.append)
    reply = await ask(model, exchange, "x" * 400)
    assert [(each.kind, each.index, each.text, each.name) for each in deltas] == [
        ("thinking", 0, "Hm.", ""),
        ("text", 1, "Let ", ""),
        ("text", 1, "me  ", ""),
        ("text", 1, "look.", ""),
        ("tool_call", 2, '{"q":["x"]}', "find"),
    ]
    assert (reply.model, reply.stop, reply.usage) == ("s/1", "tool_use", exchange.usage)
    assert 100 <= reply.usage.input <= 110 and reply.usage.output > 0 and reply.usage.cost == 0.0
    with pytest.raises(TypeError, match="read-only"):
        reply.tool_calls[0].args["q"].clear()
    assert (await ask(model)).tool_calls[0].args == {"q": ["x"]}


async def test_a_whole_message_chooses_its_stop_and_usage():
    usage = Usage(input=7, cost=0.5)
    reply = await ask(ScriptedModel([AssistantMessage("cut", stop="length", usage=usage)]))
    assert reply == AssistantMessage("cut", stop="length", usage=usage, model="scripted")


async def test_a_huge_text_streams_in_a_bounded_number_of_deltas():
    deltas, text = [], "a word " * 100_000
    await ask(ScriptedModel([text]), Exchange(on_delta=deltas.append))
    assert len(deltas) <= 1000 and "".join(each.text for each in deltas) == text


async def test_streaming_can_be_cancelled():
    deltas = []
    with trio.CancelScope() as scope:
        exchange = Exchange(on_delta=lambda delta: (deltas.append(delta), scope.cancel()))
        await ask(ScriptedModel(["one two three"]), exchange)
    assert scope.cancelled_caught and len(deltas) == 1 and exchange.usage.input > 0


def test_a_function_may_be_async_and_return_or_raise_failures_on_asyncio_too():
    async def script(request):
        if request.attempt == 1:
            raise ModelError("network")
        return ModelError("quota") if request.attempt == 2 else f"You said {request.messages[-1].text}"

    outcomes = [asyncio.run(outcome(ScriptedModel(script), attempt=n)) for n in (1, 2, 3)]
    assert outcomes == ["network", "quota", "You said hello"]


@pytest.mark.parametrize(
    ("script", "summary", "purpose", "expected"),
    [
        ([], None, "summary", "A scripted summary"),
        (["turn"], None, "side", "A scripted reply"),
        (["turn"], "given", "side", "given"),
        (["turn"], lambda request: request.purpose, "summary", "summary"),
        (["turn"], ModelError("quota"), "summary", "quota"),
        (lambda request: request.purpose, None, "summary", "summary"),
        (lambda request: request.purpose, "given", "summary", "given"),
        (lambda request: request.purpose, "given", "side", "side"),
        (lambda request: None, None, "summary", "A scripted summary"),
        (lambda request: ToolCall("t"), None, "summary", "A scripted summary"),
    ],
)
async def test_summary_and_side_requests(script, summary, purpose, expected):
    assert (await outcome(ScriptedModel(script, summary=summary), purpose=purpose)).startswith(expected)


async def test_the_window_is_unlimited_unless_given():
    assert await outcome(ScriptedModel(["ok"]), text="x" * 10**6) == "ok"
    model = ScriptedModel(["ok"], context_window=100)
    assert (await model.describe()).context_window == 100
    assert await outcome(model) == "ok"
    assert await outcome(model, system_prompt="x" * 400) == "context_overflow"


async def test_the_payload_editor_sees_plain_json_and_its_error_stops_the_reply():
    async def refuse(body):
        assert json.loads(json.dumps(body)) == body
        raise KeyError(body["messages"][0]["content"][0]["text"])

    deltas = []
    with pytest.raises(KeyError, match="hello"):
        await ask(ScriptedModel(["ok"]), Exchange(edit_payload=refuse, on_delta=deltas.append))
    assert not deltas


@pytest.mark.parametrize(
    "item",
    [
        None,
        5,
        {"a": 1},
        ValueError(),
        ["a", ModelError("auth")],
        ToolCall("t", {"a": {1}}),
        ToolCall("t", []),
    ],
)
async def test_a_bad_reply_is_refused(item):
    with pytest.raises(UsageError, match="Item 1 of the script"):
        ScriptedModel(["fine", item])
    with pytest.raises(UsageError, match="The script's reply"):
        await ask(ScriptedModel(lambda request: item))


def test_a_bare_string_is_not_a_script():
    with pytest.raises(UsageError, match="list of replies"):
        ScriptedModel("hello")


def timed():
    began, seen = trio.current_time(), []
    return seen, Exchange(on_delta=lambda delta: seen.append((trio.current_time() - began, delta.text)))


async def test_a_staged_reply_keeps_time_on_the_loops_clock(autojump_clock):
    usage = Usage(input=5, output=7, cost=0.25)
    staged = ScriptedReply(Thinking("Hm."), "One two", ToolCall("f"), delay=60, pace=2, usage=usage)
    seen, exchange = timed()
    reply = await ask(ScriptedModel([staged]), exchange)
    assert seen == [(60, "Hm."), (62, "One "), (64, "two"), (66, "{}")]
    assert (reply.stop, reply.model, reply.usage, exchange.usage) == ("tool_use", "scripted", usage, usage)
    assert (await ask(ScriptedModel(lambda _: ScriptedReply("Cut", stop="length")))).stop == "length"


async def test_a_cut_stream_takes_one_try_and_counts_what_it_used():
    lost = ModelError("network")
    model = ScriptedModel([ScriptedReply("Half a", fail=lost), ScriptedReply(fail=lost), "Whole."])
    for attempt, streamed in ((1, ["Half ", "a"]), (2, [])):
        seen, exchange = timed()
        with pytest.raises(ModelError, match="network"):
            await ask(model, exchange, attempt=attempt)
        assert ([text for _, text in seen], exchange.usage.total > 0) == (streamed, bool(streamed))
    assert await outcome(model, attempt=3) == "Whole."


@pytest.mark.parametrize(
    ("timing", "limits", "ends"),
    [
        ({"delay": float("inf")}, {}, 300),
        ({"delay": 1, "pace": 6}, {"stall_timeout": 5}, 6),
        ({"pace": 4}, {"stall_timeout": 5, "timeout": 7}, 7),
    ],
)
async def test_a_slow_reply_meets_the_requests_deadlines(autojump_clock, timing, limits, ends):
    model = ScriptedModel([ScriptedReply("a b c", **timing)])
    assert await outcome(model, options=RequestOptions(**limits)) == "timeout"
    assert trio.current_time() == ends


async def test_a_summary_can_be_staged():
    model = ScriptedModel([], summary=ScriptedReply("Half", fail=ModelError("overloaded")))
    assert await outcome(model, purpose="summary") == "overloaded"


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: ScriptedReply("a", delay=-1), "delay must be"),
        (lambda: ScriptedReply("a", pace="fast"), "pace must be"),
        (lambda: ScriptedReply("a", stop="done"), "stop must be"),
        (lambda: ScriptedReply("a", fail="network"), "fail must be"),
        (lambda: ScriptedReply("a", usage=3), "must be a Usage"),
        (lambda: ScriptedReply(5), "Item 0 of the script cannot be used"),
        (lambda: ModelError("ratelimit"), "The kinds are: auth, quota, rate_limit"),
    ],
)
def test_a_badly_staged_reply_is_refused_at_once(make, problem):
    with pytest.raises(UsageError, match=problem):
        ScriptedModel([make()])
