"""Proxies, TLS, redirects, compression, the reuse of connections, and HTTP as servers really speak it."""

import gzip
import re
import sys
from contextlib import suppress

import anyio
import pytest

from lanework.providers import Exchange, GeminiModel, OpenAIChatModel, Request, UserMessage, resolve_model
from tests.providers.adapter_calls import HI, ask, every_api_and_gemini, failure
from tests.providers.raw_server import (
    BODY,
    CHUNKED,
    ENDING,
    GONE,
    HEAD,
    WHOLE,
    chunk,
    context_for,
    event,
    kept_open,
    raw_server,
)
from tests.providers.recorded import Player
from tests.strict_server import StrictServer
from tests.support import both_loops

OF_THE_CLIENT = "x-stainless-|user-agent|content-length"
ENDLESS = b"x-long: " + b"x" * 2**18
REQUEST = Request(messages=[HI])
pytestmark = pytest.mark.usefixtures("no_network_settings")


def tunnel_to(server):
    async def copy(source, target, tasks):
        with suppress(*GONE):
            async for data in source:
                await target.send(data)
        tasks.cancel_scope.cancel()

    async def tunnel(client):
        async with (
            await anyio.connect_tcp("127.0.0.1", server.port) as far,
            anyio.create_task_group() as tasks,
        ):
            await client.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
            tasks.start_soon(copy, client, far, tasks)
            tasks.start_soon(copy, far, client, tasks)

    return tunnel


@both_loops
async def test_a_tls_connection_is_verified_and_reused(tls):
    async with raw_server(context=tls) as server, kept_open() as exchange:
        texts = [(await server.model().generate(REQUEST, exchange)).text for _ in range(3)]
    assert (texts, server.connections) == (["Hi."] * 3, 1)


@both_loops
@pytest.mark.parametrize("fault", ["unknown authority", "other host"])
async def test_a_bad_certificate_is_sent_nothing(tls, authority, monkeypatch, fault):
    if fault == "other host":
        tls = context_for(authority, "example.test")
    else:
        monkeypatch.delenv("SSL_CERT_FILE")
    exchange = Exchange()
    async with raw_server(context=tls) as server:
        error = await failure(server.model(), exchange=exchange)
    assert (error.kind, exchange.was_not_sent, server.heads) == ("network", True, [])
    assert "CERTIFICATE_VERIFY_FAILED" in str(error)


@both_loops
@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "ALL_PROXY"])
async def test_a_proxy_tunnels_tls(tls, monkeypatch, variable):
    async with raw_server(context=tls) as server, raw_server(tunnel_to(server), hangs_up=True) as proxy:
        monkeypatch.setenv(variable, f"http://me:secret@127.0.0.1:{proxy.port}")
        assert (await ask(server.model())).text == "Hi."
    [head] = proxy.heads
    assert head.startswith(f"CONNECT 127.0.0.1:{server.port} ") and "Basic bWU6c2VjcmV0" in head
    assert "dummy" not in head and "Basic" not in server.heads[0]


@both_loops
@pytest.mark.parametrize(
    ("variable", "exempt", "is_used"),
    [
        ("HTTP_PROXY", "", True),
        ("HTTP_PROXY", "example.test", True),
        ("HTTP_PROXY", "example.test, 127.0.0.1", False),
        ("HTTP_PROXY", "*", False),
        ("HTTPS_PROXY", "", False),
    ],
)
async def test_a_proxy_is_used_where_it_applies(monkeypatch, variable, exempt, is_used):
    async with raw_server() as server, raw_server() as proxy:
        monkeypatch.setenv(variable, proxy.url)
        monkeypatch.setenv("NO_PROXY", exempt)
        assert (await ask(server.model())).text == "Hi."
    assert (len(proxy.heads), len(server.heads)) == (is_used, not is_used)


@both_loops
async def test_a_redirect_to_another_server_leaves_the_key_behind():
    async with raw_server() as second, raw_server() as first:
        first.answer = (
            b"HTTP/1.1 307 Moved\r\ncontent-length: 0\r\nlocation: %s/new\r\n\r\n" % second.url.encode()
        )
        assert (await ask(first.model())).text == "Hi."
        # Gemini's key is in a header that would go along.
        assert "HTTP 307" in str(await failure(GeminiModel("m", base_url=first.url, api_key="dummy")))
    [head] = second.heads
    assert head.startswith("POST /new ") and "dummy" in first.heads[0] and "dummy" not in head


@both_loops
@pytest.mark.parametrize(
    "response",
    [
        pytest.param(HEAD + b"content-length: %d\r\n\r\n%s" % (len(BODY), BODY), id="length"),
        pytest.param(b"HTTP/1.0 200 OK\r\n\r\n" + BODY, id="until closed"),
        pytest.param(b"HTTP/1.1 200 OK\ncontent-type: text/event-stream\n\n" + BODY, id="bare line feeds"),
        pytest.param(b"HTTP/1.1 103 Hints\r\ncontent-type: text/html\r\n\r\n" + WHOLE, id="hints"),
        pytest.param(CHUNKED + chunk(BODY) + b"0\r\nx-sum: 1\r\n\r\n", id="trailer"),
        pytest.param(WHOLE.replace(b"OK\r\n", b"OK\r\ncontent-length: 1\r\n"), id="length and chunks"),
        pytest.param(WHOLE.replace(b"OK\r\n", b"OK\r\nx-long: a\r\n b\r\n"), id="folded header"),
        pytest.param(WHOLE + b"rubbish", id="more after the end"),
        pytest.param(CHUNKED + chunk(BODY) + b"rubbish\r\n", id="broken after the reply"),
        pytest.param(CHUNKED + chunk(b"\xef") + chunk(b"\xbb\xbf" + BODY) + chunk(b""), id="BOM"),
        pytest.param(HEAD + b"content-encoding: gzip\r\n\r\n" + gzip.compress(BODY), id="gzip"),
    ],
)
async def test_each_way_to_send_a_body(response):
    async with raw_server(response, hangs_up=True) as server:
        assert (await ask(server.model())).text == "Hi."


@both_loops
@pytest.mark.parametrize(
    ("response", "words", "heard"),
    [
        (b"", "Server disconnected without sending a response", ""),
        (b"SSH-2.0\r\n\r\n", "No answer from", ""),
        pytest.param(HEAD + ENDLESS, "too long", "", id="endless header"),
        pytest.param(
            CHUNKED + chunk(event("Hi")) + b"0\r\n" + ENDLESS, "too long", "Hi", id="endless trailer"
        ),
        (CHUNKED + chunk(event("Hi")), "without sending complete message body", "Hi"),
        (CHUNKED + chunk(event("Hi")) + b"rubbish\r\n", "broke", "Hi"),
        (HEAD + b"\r\n" + event("Hi"), "closed before the reply was complete", "Hi"),
    ],
)
async def test_a_broken_response_may_be_retried(response, words, heard):
    deltas = []
    exchange = Exchange(on_delta=deltas.append)
    async with raw_server(response or (lambda stream: anyio.sleep(0)), hangs_up=True) as server:
        error = await failure(server.model(), exchange=exchange)
    assert (error.kind, exchange.was_not_sent, words in str(error)) == ("network", False, True), error
    assert "".join(delta.text for delta in deltas) == heard


@both_loops
@pytest.mark.parametrize("is_announced", [True, False])
async def test_a_connection_that_the_server_closed_is_not_reused(is_announced):
    response = WHOLE.replace(b"OK\r\n", b"OK\r\nconnection: close\r\n") if is_announced else WHOLE
    async with raw_server(response, hangs_up=not is_announced) as server, kept_open() as exchange:
        await server.model().generate(REQUEST, exchange)
        await server.ended.wait()
        assert (await server.model().generate(REQUEST, exchange)).text == "Hi."
    assert server.connections == 2


@both_loops
async def test_a_cancelled_request_hangs_up_and_the_next_one_is_whole(tls):
    async with raw_server(CHUNKED + chunk(event("Old")), context=tls) as server, kept_open() as exchange:
        with anyio.CancelScope() as scope:
            exchange.on_delta = lambda delta: scope.cancel()
            await server.model().generate(REQUEST, exchange)
        await server.ended.wait()
        server.answer = WHOLE
        assert (await server.model().generate(REQUEST, exchange)).text == "Hi."


@pytest.mark.parametrize("value", ["acme\r\nx-added: 1", "é"])
async def test_a_bad_header_from_the_environment_is_named_and_not_retried(monkeypatch, value):
    monkeypatch.setenv("OPENAI_ORG_ID", value)
    async with raw_server() as server:
        error = await failure(server.model())
    assert (error.kind, "openai-organization" in str(error), server.heads) == ("invalid_request", True, [])


async def test_the_fragment_of_a_base_url_does_not_swallow_the_path():
    async with raw_server() as server:
        await ask(OpenAIChatModel("m", base_url=f"{server.url}/v1#top", api_key="dummy"))
    assert server.heads[0].startswith("POST /v1/chat/completions ")


async def test_a_url_that_cannot_be_sent_is_named():
    async with raw_server() as server:
        error = await failure(OpenAIChatModel("m", base_url=f"{server.url}/v\x01", api_key="dummy"))
    assert (error.kind, "Cannot set up a client" in str(error)) == ("invalid_request", True)


@pytest.mark.parametrize("api", ["anthropic", "openai"])
@pytest.mark.parametrize("more", ["X-Team: red", "X-Team: a:b\nno colon\nAuthorization: Bearer other"])
async def test_the_headers_are_those_that_the_vendors_sdk_sends(api, more, monkeypatch):
    import anthropic
    import openai

    def telling(headers):
        return {name: value for name, value in headers.items() if not re.match(OF_THE_CLIENT, name)}

    monkeypatch.setenv("OPENAI_ORG_ID", "acme")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "shop")
    monkeypatch.setenv(f"{api.upper()}_CUSTOM_HEADERS", more)
    sdk = {"anthropic": anthropic.AsyncAnthropic, "openai": openai.AsyncOpenAI}[api]
    with Player() as player:
        player.answer(200, "application/json", "{}")
        async with sdk(base_url=player.url, api_key="dummy") as client:
            await client.post("/any", cast_to=object, body={})
        await failure(type(resolve_model(f"{api}/m"))("m", base_url=player.url, api_key="dummy"))
    theirs, ours = player.headers
    assert telling(ours) == telling(theirs) and "x-team" in ours


@both_loops
async def test_a_large_request_and_a_large_reply_pass_through_tls(tls):
    text = "é" * 2**21
    async with raw_server(CHUNKED + chunk(event(text) + ENDING) + chunk(b""), context=tls) as server:
        assert (await ask(server.model(), UserMessage("x" * 2**23))).text == text


@every_api_and_gemini
async def test_a_request_needs_no_sdk(api, monkeypatch):
    for name in ("anthropic", "openai"):
        monkeypatch.setitem(sys.modules, name, None)
    with StrictServer(["Hi."]) as server:
        assert (await ask(server.model(api))).text == "Hi."
