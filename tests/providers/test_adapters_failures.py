"""Failure kinds, deadlines, keys and clean exits."""

import logging
import socket
import subprocess
import sys
import time
import traceback
from email.utils import formatdate

import pytest

from lanework.providers import Exchange, RequestOptions, UserMessage, resolve_model
from tests.providers.adapter_calls import ask, every_api, every_api_and_gemini, failure
from tests.strict_server import (
    APIS,
    KEY,
    Call,
    Cut,
    Drop,
    Failure,
    HttpError,
    NoHeaders,
    Pings,
    Raw,
    Reply,
    Silence,
    StrictServer,
)

RETRYABLE = {"rate_limit", "overloaded", "timeout"}
KINDS = [
    *sorted(RETRYABLE),
    "auth",
    "quota",
    "context_overflow",
    "model_not_found",
    "invalid_request",
    "unknown",
]


@every_api
async def test_each_kind_as_a_status_and_inside_a_stream(api):
    script = [reply for kind in KINDS for reply in (Failure(kind), ["two deltas", Failure(kind)])]
    with StrictServer(script) as server:
        errors = [await failure(server.model(api)) for _ in script]
    assert [(e.kind, e.retryable) for e in errors] == [(k, k in RETRYABLE) for k in KINDS for _ in range(2)]
    assert len(server.requests) == len(script)  # the SDKs retried nothing


def said(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (HttpError(400, said("Your credit balance is too low.")), ("quota", False, None)),
        (HttpError(402, said("Add credit.", code=402)), ("quota", False, None)),
        (HttpError(402, said("Wait.", code=402), {"retry-after": "1"}), ("rate_limit", True, None)),
        (
            HttpError(413, said("Reduce the length of the messages", code="rate_limit_exceeded")),
            ("rate_limit", True, None),
        ),
        (HttpError(413, "<h1>Too large</h1>"), ("context_overflow", False, None)),
        (
            HttpError(400, said("request (6010 tokens) exceeds the available context size (4096 tokens)")),
            ("context_overflow", False, 4096),
        ),
        (
            HttpError(400, said("This model's maximum prompt length is 131,072")),
            ("context_overflow", False, 131072),
        ),
        (HttpError(500, {"error": "prompt too long"}), ("context_overflow", False, None)),
        (HttpError(404, {"error": "model 'x' not found"}), ("model_not_found", False, None)),
        (HttpError(404, "Not Found"), ("invalid_request", False, None)),
        (HttpError(400, said("Filtered.", code="content_filter")), ("refusal", False, None)),
        (HttpError(403, [said("Denied.")]), ("auth", False, None)),
        (HttpError(502, ""), ("overloaded", True, None)),
        (HttpError(500, said("No."), {"x-should-retry": "false"}), ("overloaded", False, None)),
        (HttpError(200, "<h1>Sign in</h1>"), ("unknown", False, None)),
        (["par", Raw(said("Upstream failed.", code=502))], ("overloaded", True, None)),
    ],
)
async def test_errors_of_other_servers(response, expected):
    with StrictServer([response]) as server:
        error = await failure(server.model("openai-chat"))
    assert (error.kind, error.retryable, error.context_window) == expected


async def test_a_failed_response_is_raised_and_counted():
    response = {"error": {"code": "server_error", "message": "Oops."}, "usage": {"input_tokens": 9}}
    exchange = Exchange()
    with StrictServer([["par", Raw({"type": "response.failed", "response": response}), Cut()]]) as server:
        error = await failure(server.model("openai"), exchange=exchange)
    assert (error.kind, "Oops." in str(error), exchange.usage.input) == ("overloaded", True, 9)


@every_api
async def test_an_overflow_names_the_window_if_the_server_does(api):
    with StrictServer(context_window=100) as server:
        error = await failure(server.model(api), UserMessage("x" * 1000))
    assert (error.kind, error.context_window) == ("context_overflow", None if api == "openai" else 100)


@every_api_and_gemini
async def test_wait_hints(api):
    hints = [
        ({}, None),
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": formatdate(time.time() + 3600, usegmt=True)}, pytest.approx(3600, abs=120)),
        ({"retry-after": formatdate(0, usegmt=True)}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
    ]
    with StrictServer([Failure("rate_limit", headers=headers) for headers, _ in hints]) as server:
        assert [(await failure(server.model(api))).retry_after for _ in hints] == [wait for _, wait in hints]


@every_api
@pytest.mark.parametrize("fault", [Cut(), Drop(), Raw('{"broken'), Raw("[1]")], ids=repr)
async def test_a_broken_stream_is_a_network_failure(api, fault):
    with StrictServer(
        [[Call("write", '{"path":"a.txt","content":"half'), fault], ["whole text", fault]]
    ) as server:
        errors = [await failure(server.model(api)) for _ in range(2)]
    assert [(error.kind, error.retryable) for error in errors] == [("network", True)] * 2


@every_api_and_gemini
async def test_a_refused_connection_names_the_server(api):
    with StrictServer() as server, socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{bound.getsockname()[1]}"
        error = await failure(server.model(api, base_url=f"http://me:hunter2@{host}"))
    assert (error.kind, host in str(error), "hunter2" in str(error)) == ("network", True, False)


@every_api_and_gemini
@pytest.mark.parametrize("reply", [NoHeaders(), ["one", Silence()], Pings()], ids=repr)
async def test_a_stall_times_out_and_hangs_up(api, reply):
    with StrictServer([reply]) as server:
        error = await failure(server.model(api), options=RequestOptions(stall_timeout=0.25))
        assert not server.requests or server.hung_up.wait(10)
    assert (error.kind, error.retryable, "stall_timeout" in str(error)) == ("timeout", True, True)


@every_api
async def test_a_slow_stream_meets_only_the_overall_timeout(api, mock_clock):
    def slowly():
        return Exchange(on_delta=lambda delta: mock_clock.jump(200 * len(delta.text)))

    with StrictServer([Reply(*"abcdef", pace=0.002), [*"abcdef", Silence()]]) as server:
        reply = await ask(server.model(api), exchange=slowly(), options=RequestOptions(stall_timeout=300))
        error = await failure(server.model(api), exchange=slowly(), options=RequestOptions(timeout=1100))
    assert reply.text.replace("\n", "") == "abcdef"
    assert (error.kind, "timeout of 1100 s" in str(error)) == ("timeout", True)


@every_api
async def test_a_missing_or_unusable_key_sends_nothing(api):
    with StrictServer() as server:
        missing = await failure(server.model(api, api_key=None))
        broken = await failure(server.model(api, api_key="first\nsecond"))
    assert (missing.kind, broken.kind, server.connections) == ("auth", "auth", 0)
    assert ("ANTHROPIC_API_KEY" if api == "anthropic" else "OPENAI_API_KEY") in str(missing)
    assert "second" not in str(broken)


async def test_a_bad_url_variable_is_named(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "127.0.0.1:1/v1")
    error = await failure(resolve_model("openai/m"), exchange=Exchange(api_key=KEY))
    assert (error.kind, "OPENAI_BASE_URL" in str(error)) == ("invalid_request", True)


@every_api_and_gemini
async def test_an_echoed_key_goes_no_further(api, caplog):
    caplog.set_level(logging.DEBUG)
    echo = f"Bad key {KEY}."
    script = [
        Failure("auth", echo),
        ["x", Failure("auth", echo)],
        Raw(echo),
        HttpError(500, "." * 1980 + KEY),
    ]
    with StrictServer(script) as server:
        model = server.model(api)
        for _ in script:
            error = await failure(model)
            assert KEY[:8] not in "".join(traceback.format_exception(error)) + repr(error)
            assert "[key]" in str(error) and error.__context__ is None
    assert KEY not in caplog.text + repr(model)


PROGRAM = """
import gc, sys, anyio
from lanework.providers import Exchange, ModelError, Request, RequestOptions, UserMessage, resolve_model

async def main():
    clients = {}
    for api in sys.argv[1:]:
        for case in ("ok", "status", "error", "garbage", "drop", "stall", "cancel", "raise", "open", "ok"):
            def on_delta(delta):
                if case == "cancel":
                    scope.cancel()
                if case == "raise":
                    raise KeyError

            options = RequestOptions(stall_timeout=0.2 if case == "stall" else 60)
            request = Request(messages=[UserMessage(case)], options=options)
            outcome = "cancelled"
            with anyio.CancelScope() as scope:
                try:
                    exchange = Exchange(clients=clients, on_delta=on_delta)
                    outcome = (await resolve_model(api + "/m").generate(request, exchange)).text
                except (ModelError, KeyError) as error:
                    outcome = getattr(error, "kind", "raised")
            print(outcome)
        gc.collect()
        await anyio.sleep(0)
    for client in clients.values():
        await client.close()

# One process serves both, since importing the SDKs is most of the cost.
for backend in ("trio", "asyncio"):
    anyio.run(main, backend=backend)
"""


def test_no_ending_leaves_noise_on_stderr():
    def script(request):
        end = {
            "anthropic": {"type": "message_stop"},
            "openai": {"type": "response.completed", "response": {}},
        }
        finish = [Raw({"choices": [{"finish_reason": "stop"}]}), Raw("[DONE]")]
        return {
            "ok": "fine",
            "status": Failure("quota"),
            "error": ["par", Failure("overloaded")],
            "garbage": ["par", Raw("{"), Silence()],
            "drop": ["par", Drop()],
            "open": ["fine", *([Raw(end[request.api])] if request.api in end else finish), Silence()],
        }.get(request.prompts[0], ["par", Silence()])

    with StrictServer(script) as server:
        command = [sys.executable, "-W", "error", "-c", PROGRAM, *APIS]
        done = subprocess.run(command, env=server.env(), capture_output=True, text=True)
    assert done.stderr == ""
    expected = "fine quota overloaded network network timeout cancelled raised fine fine"
    assert done.stdout.split() == expected.split() * len(APIS) * 2
