"""Which transport carries a request, and what becomes of its socket."""

import functools
import os
import socket
from contextlib import suppress
from pathlib import Path

import anyio
import httpcore2
import httpx2
import pytest
from anyio.abc import SocketAttribute
from anyio.streams.tls import TLSStream

from lanework.providers import Exchange, OpenAIChatModel, Request, UserMessage
from tests.providers.adapter_calls import HI, ask, failure
from tests.providers.raw_server import BODY, WHOLE, kept_open, raw_server
from tests.support import both_loops

REQUEST = Request(messages=[HI])
pytestmark = pytest.mark.usefixtures("no_network_settings")


def sockets_to(port):
    """Say of each socket of this process that is connected to `port` whether it is kept alive."""
    found = []
    for name in os.listdir("/dev/fd"):
        # `fromfd` would leave its copy of any other descriptor open.
        if not Path("/dev/fd", name).is_socket():
            continue
        with suppress(OSError), socket.fromfd(int(name), socket.AF_INET, socket.SOCK_STREAM) as copy:
            if copy.getpeername() == ("127.0.0.1", port):
                found.append(bool(copy.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)))
    return found


@both_loops
async def test_a_mock_of_httpx2_keeps_the_request_from_the_server(monkeypatch):
    @functools.wraps(httpx2.AsyncHTTPTransport.handle_async_request)
    async def play_back(self, request):
        return httpx2.Response(200, content=BODY.replace(b"Hi.", b"Recorded."))

    async with raw_server() as server, kept_open() as exchange:
        texts = [(await server.model().generate(REQUEST, exchange)).text]
        with monkeypatch.context() as patch:
            patch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", play_back)
            texts.append((await server.model().generate(REQUEST, exchange)).text)
        texts.append((await server.model().generate(REQUEST, exchange)).text)
    assert (texts, len(server.heads)) == (["Hi.", "Recorded.", "Hi."], 2)


@pytest.mark.parametrize("carrier", [httpx2.AsyncHTTPTransport, httpcore2.AsyncConnectionPool])
async def test_a_tracer_sees_the_request(monkeypatch, carrier):
    seen = []
    original = carrier.handle_async_request

    async def handle_async_request(self, request):
        seen.append(request)
        return await original(self, request)

    monkeypatch.setattr(carrier, "handle_async_request", handle_async_request)
    async with raw_server() as server:
        assert ((await ask(server.model())).text, len(seen)) == ("Hi.", 1)


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "HTTPS_PROXY"])
async def test_a_proxy_that_does_not_apply_leaves_the_transport_direct(monkeypatch, caplog, variable):
    caplog.set_level("DEBUG", logger="httpcore2")
    async with raw_server() as server, raw_server() as proxy:
        monkeypatch.setenv(variable, proxy.url)
        if variable == "HTTP_PROXY":
            monkeypatch.setenv("NO_PROXY", server.url)
        await ask(server.model())
    assert (len(server.heads), caplog.messages) == (1, [])


@both_loops
@pytest.mark.parametrize("is_proxy", [False, True])
async def test_a_silent_connection_is_probed(monkeypatch, is_proxy):
    async with raw_server() as server, kept_open() as exchange:
        if is_proxy:
            monkeypatch.setenv("HTTP_PROXY", server.url)
        await server.model().generate(REQUEST, exchange)
        assert sockets_to(server.port) == [True]


@both_loops
async def test_many_streams_are_open_at_once_and_a_hundred_connections_stay_for_reuse():
    async def when_all_have_asked(stream):
        if len(server.heads) >= 120:
            all_have_asked.set()
        await all_have_asked.wait()
        await stream.send(WHOLE)

    all_have_asked = anyio.Event()
    async with raw_server(when_all_have_asked) as server:
        async with kept_open() as exchange:
            for count in (120, 10):
                async with anyio.create_task_group() as tasks:
                    for _ in range(count):
                        tasks.start_soon(server.model().generate, REQUEST, exchange)
                assert len(sockets_to(server.port)) == 100
        assert sockets_to(server.port) == []
    assert (len(server.heads), server.connections) == (130, 120)


@both_loops
async def test_a_refusal_that_cuts_a_request_short_is_read(tls):
    async def refuse():
        async with await listener.accept() as accepted:
            stream = await TLSStream.wrap(accepted, ssl_context=tls, standard_compatible=False)
            await stream.receive()
            await stream.send(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n")

    exchange = Exchange()
    [listener] = (await anyio.create_tcp_listener(local_host="127.0.0.1")).listeners
    url = f"https://127.0.0.1:{listener.extra(SocketAttribute.local_port)}"
    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(refuse)
        model = OpenAIChatModel("m", base_url=url, api_key="dummy")
        error = await failure(model, UserMessage("x" * 2**24), exchange=exchange)
    assert (error.kind, exchange.was_not_sent) == ("context_overflow", False)
