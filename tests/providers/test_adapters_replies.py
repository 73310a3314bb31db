"""From a stream to a reply."""

import json

import pytest

from lanework.providers import Exchange, RequestOptions, Text, Thinking, ToolCall, Usage
from tests.providers.adapter_calls import (
    HI,
    PRICED,
    TOOLS,
    answered,
    ask,
    every_api,
    every_api_and_gemini,
    failure,
)
from tests.strict_server import Call, Cut, Drop, Failure, Raw, Reply, StrictServer, Think, Tokens


@every_api
async def test_deltas_add_up_to_the_reply(api):
    text = "line\u2028separator\x85\r\n\ndata: 🙂"
    deltas = []
    with StrictServer([[Think("Hmm."), text, Call("look", {"q": "é"}, id="theirs")]]) as server:
        reply = await ask(server.model(api), tools=TOOLS, exchange=Exchange(on_delta=deltas.append))
    assert [type(block) for block in reply.content] == [Thinking, Text, ToolCall]
    assert (reply.model, reply.stop, reply.text) == (f"{api}/test-model", "tool_use", text)
    (call,) = reply.tool_calls
    assert (call.name, call.args, call.id, call.malformed) == ("look", {"q": "é"}, "theirs", None)
    joined = ["".join(delta.text for delta in deltas if delta.index == index) for index in range(3)]
    assert joined == ["Hmm.", text, json.dumps({"q": "é"})]
    assert {(d.index, d.kind, d.name) for d in deltas} == {
        (0, "thinking", ""),
        (1, "text", ""),
        (2, "tool_call", "look"),
    }


@every_api_and_gemini
async def test_a_character_split_between_deltas_is_whole(api):
    with StrictServer(["\ud83d\ude42"]) as server:
        assert (await ask(server.model(api))).text == "🙂"


@every_api_and_gemini
async def test_calls_with_shared_or_missing_ids_and_names_stay_distinct(api):
    names = ["look", "look", "look", "look", ""]
    ids = ["call_0", "call_0", "", "", "call_0"]
    calls = [Call(name, {"n": n}, id=ids[n]) for n, name in enumerate(names)]
    with StrictServer([calls]) as server:
        reply = await ask(server.model(api), tools=TOOLS)
    assert [(c.name, c.args, c.id) for c in reply.tool_calls] == [(c.name, c.args, c.id) for c in calls]


@every_api
async def test_arguments_that_are_not_a_json_object_are_malformed(api):
    deep = ['{"a":' * depth + "1" + "}" * depth for depth in (201, 20_000)]
    bad = [
        '{"q": "x", ]',
        "null",
        "[]",
        '"x"',
        '{"a": NaN}',
        '{"a": 1e999}',
        '{"path":"a","text":"half',
        *deep,
    ]
    with StrictServer([[Call("look", text) for text in [*bad, ""]], "ok"]) as server:
        reply = await ask(server.model(api), tools=TOOLS)
        await ask(server.model(api), HI, *answered(reply), tools=TOOLS)
    assert [call.malformed for call in reply.tool_calls] == [*bad, None]
    assert all(call.args == {} for call in reply.tool_calls)


@every_api
@pytest.mark.parametrize("written", ['{"path":"a.txt","content":"half', ""])
async def test_the_token_limit_spoils_only_the_call_that_it_cut(api, written):
    with StrictServer([Reply(Call("look", ""), Call("look", written), stop="length")]) as server:
        reply = await ask(server.model(api), tools=TOOLS)
    assert reply.stop == "length"
    assert [(call.args, call.malformed) for call in reply.tool_calls] == [({}, None), ({}, written)]


@every_api
async def test_an_empty_reply_has_no_blocks(api):
    with StrictServer([""]) as server:
        reply = await ask(server.model(api))
    assert (reply.content, reply.stop) == ((), "stop")


@every_api
async def test_usage_is_counted_once_and_priced(api):
    script = [Reply("ok", usage=Tokens(input=10, cache_read=1000, output=50, reasoning=20))] * 3
    exchange = Exchange()
    with StrictServer(script) as server:
        reply = await ask(server.model(api, PRICED[api]), exchange=exchange)
        fast = await ask(server.model(api, PRICED[api]), fast=True)
        unpriced = await ask(server.model(api))
    assert unpriced.usage == Usage(input=10, cache_read=1000, output=50, reasoning=20, cost=None)
    output_price, fast_factor = (25, 2) if api == "anthropic" else (30, 2.5)
    assert reply.usage.cost == pytest.approx((10 * 5 + 1000 * 0.5 + 50 * output_price) / 1e6)
    assert fast.usage.cost == pytest.approx(reply.usage.cost * fast_factor)
    assert exchange.usage == reply.usage


@every_api
async def test_cache_writes_are_not_input(api):
    with StrictServer([Reply("ok", usage=Tokens(input=10, cache_write=500, output=5))]) as server:
        usage = (await ask(server.model(api, PRICED[api]))).usage
    assert (usage.input, usage.cache_write, usage.total) == (10, 500, 515)
    assert usage.cost > 500 * 5 / 1e6


async def test_a_failed_try_is_counted():
    exchange = Exchange()
    with StrictServer([Reply("par", Failure("overloaded"), usage=Tokens(input=1000, output=50))]) as server:
        await failure(server.model("anthropic", "claude-opus-5"), exchange=exchange)
    assert exchange.usage == Usage(input=1000, output=1, cost=pytest.approx(0.005025))


@every_api
async def test_a_refusal_fails_and_is_counted(api):
    usage = Tokens(input=7, output=3)
    with StrictServer(
        [Reply("No.", stop="refusal", usage=usage), Reply(stop="refusal", usage=usage)]
    ) as server:
        for _ in range(2):
            exchange = Exchange()
            error = await failure(server.model(api), exchange=exchange)
            assert (error.kind, error.retryable, exchange.usage.total) == ("refusal", False, 10)


@every_api_and_gemini
async def test_unknown_events_are_skipped(api):
    with StrictServer([["ok", Raw({"type": "novelty"}), Raw("")]]) as server:
        assert (await ask(server.model(api))).text == "ok"


@pytest.mark.parametrize(
    ("api", "stop", "kind", "retryable"),
    [
        ("anthropic", "schema_enforcement_failed", "unknown", True),
        ("anthropic", "server_timeout", "timeout", True),
        ("openai-chat", "insufficient_system_resource", "overloaded", True),
        ("openai-chat", "content_filter", "refusal", False),
    ],
)
async def test_stop_reasons_that_void_the_reply(api, stop, kind, retryable):
    with StrictServer([Reply(Call("look"), stop=stop)]) as server:
        error = await failure(server.model(api), tools=TOOLS)
    assert (error.kind, error.retryable) == (kind, retryable)


@every_api_and_gemini
async def test_a_full_window_with_no_output_is_an_overflow(api):
    with StrictServer([Reply(stop="length", usage=Tokens(input=n)) for n in (4090, 100)]) as server:
        model = server.model(api, context_window=4096)
        assert (await failure(model)).kind == "context_overflow"
        assert (await ask(model)).stop == "length"


async def test_a_paused_reply_can_be_sent_back():
    with StrictServer([Reply(Think("So."), "Searching.", stop="pause_turn"), "Found."]) as server:
        paused = await ask(server.model("anthropic"))
        assert paused.stop == "pause"
        assert (await ask(server.model("anthropic"), HI, paused)).text == "Found."


def chat(finish_reason=None, **delta):
    return Raw({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})


def piece(arguments, name=None, **keys):
    return chat(tool_calls=[{**keys, "function": {"name": name, "arguments": arguments}}])


@pytest.mark.parametrize(
    "pieces",
    [
        [piece('{"n":1}', "look"), piece({"n": 2}, "look")],
        [piece('{"n":1}', "look", index=0, id="a"), piece('{"n":2}', "look", index=0, id="a")],
        [piece('{"n"', "look", id="a"), piece('{"n"', "look", id="b"), piece(":1}", id="a"), piece(":2}")],
        [piece('{"n"', "look", index=0), piece('{"n":2}', "look", index=1), piece(":1}", "look", index=0)],
    ],
    ids=["whole, no index", "index and id repeated", "interleaved by id", "name repeated"],
)
async def test_calls_from_loose_chat_servers(pieces):
    with StrictServer([[*pieces, chat("stop"), Drop()]]) as server:
        reply = await ask(server.model("openai-chat", "gpt-5.5"), tools=TOOLS)
    assert [(call.name, call.args) for call in reply.tool_calls] == [("look", {"n": 1}), ("look", {"n": 2})]
    assert (reply.stop, reply.usage.cost) == ("tool_use", None)  # no usage came, which is not free


async def test_chat_reasoning_goes_back_under_its_own_name():
    details = [{"type": "reasoning.text", "index": 0, **part} for part in ({"text": "Hm"}, {"text": "m."})]
    details.append({"type": "reasoning.text", "index": 0, "signature": "sig"})
    stream = [chat(reasoning="Hmm.", reasoning_content=""), chat(reasoning_details=details), "ok"]
    sent = []

    async def keep(body):
        sent.append(body["messages"][1].pop("reasoning_details"))
        return body

    with StrictServer([stream, "ok"]) as server:
        model = server.model("openai-chat")
        await ask(model, HI, await ask(model), HI, exchange=Exchange(edit_payload=keep))
    assert server.requests[1].body["messages"][1] == {
        "role": "assistant",
        "content": "ok",
        "reasoning": "Hmm.",
    }
    assert sent == [[{"type": "reasoning.text", "index": 0, "text": "Hmm.", "signature": "sig"}]]


async def test_responses_without_indexes_or_an_honest_status():
    item = {"type": "function_call", "call_id": "fc_1", "name": "look"}
    stream = [
        {"type": "response.output_item.added", "item": {**item, "arguments": ""}},
        {"type": "response.function_call_arguments.delta", "item_id": "fc_1", "delta": '{"q'},
        {"type": "response.output_item.done", "item": {**item, "arguments": '{"q'}},
        {"type": "response.completed", "response": {"status": "completed", "usage": {"output_tokens": 20}}},
    ]
    with StrictServer([[*map(Raw, stream), Cut()]]) as server:
        reply = await ask(server.model("openai"), options=RequestOptions(max_output_tokens=20))
    assert (reply.stop, reply.content) == ("length", (ToolCall("look", id="fc_1", malformed='{"q'),))


WHOLE_CALL = {"type": "function_call", "call_id": "c1", "name": "look", "arguments": '{"q": 1}'}
CALL_BEGUN = {"type": "response.output_item.added", "item": {**WHOLE_CALL, "arguments": ""}}


@pytest.mark.parametrize(
    ("events", "output"),
    [
        ([{"type": "response.output_item.added", "item": WHOLE_CALL}], []),
        ([CALL_BEGUN, {"type": "response.function_call_arguments.done", "arguments": '{"q": 1}'}], []),
        ([CALL_BEGUN], [WHOLE_CALL]),
        ([{"type": "response.output_text.delta", "delta": "Looking."}], [WHOLE_CALL]),
    ],
)
async def test_a_responses_call_that_is_never_streamed_or_closed_keeps_its_arguments(events, output):
    stream = [*events, {"type": "response.completed", "response": {"output": output}}]
    with StrictServer([[*map(Raw, stream), Cut()]]) as server:
        reply = await ask(server.model("openai"))
    assert list(reply.tool_calls) == [ToolCall("look", {"q": 1}, id="c1")]


async def test_an_event_may_have_its_type_only_as_its_name():
    stream = {
        "content_block_start": {"index": 0, "content_block": {"type": "text", "text": "Hi."}},
        "message_stop": {},
    }
    events = [Raw(f"{json.dumps(data)}\nevent: {name}") for name, data in stream.items()]
    with StrictServer([[*events, Cut()], [Raw('{"message": "Too hot."}\nevent: error'), Cut()]]) as server:
        assert (await ask(server.model("anthropic"))).text == "Hi."
        assert "Too hot." in str(await failure(server.model("openai-chat")))
