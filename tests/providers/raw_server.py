"""A loopback server, in the test's own event loop, that answers with exactly the bytes that a test sends."""

import json
import re
import ssl
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import SocketAttribute
from anyio.streams.buffered import BufferedByteStream
from anyio.streams.tls import TLSStream

from lanework.providers import Exchange, OpenAIChatModel
from tests.providers.adapter_calls import close_clients

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
CHUNKED = HEAD + b"transfer-encoding: chunked\r\n\r\n"
GONE = (anyio.BrokenResourceError, anyio.IncompleteRead, anyio.EndOfStream, ssl.SSLError)


def event(text="", finish=None):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
    return b"data: %s\n\n" % json.dumps({"choices": [choice]}, ensure_ascii=False).encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def context_for(authority, host):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(host).configure_cert(context)
    return context


ENDING = event(finish="stop") + b"data: [DONE]\n\n"
BODY = event("Hi.") + ENDING
WHOLE = CHUNKED + chunk(BODY) + chunk(b"")


class RawServer:
    """`answer` is the bytes of a response, or an async function that is given the connection."""

    def __init__(self, answer, context, hangs_up):
        self.answer = answer
        self.heads, self.connections, self.port = [], 0, None
        self.ended = anyio.Event()  # a connection has ended
        self._context, self._hangs_up = context, hangs_up

    @property
    def url(self):
        return f"{'https' if self._context else 'http'}://127.0.0.1:{self.port}"

    def model(self):
        return OpenAIChatModel("m", base_url=f"{self.url}/v1", api_key="dummy")

    async def serve(self, socket):
        self.connections += 1
        async with socket:
            with suppress(*GONE):
                stream = socket
                if self._context:
                    stream = await TLSStream.wrap(
                        socket, ssl_context=self._context, standard_compatible=False
                    )
                await self._answer_each(BufferedByteStream(stream))
        self.ended.set()

    async def _answer_each(self, stream):
        while True:
            head = (await stream.receive_until(b"\r\n\r\n", 2**16)).decode()
            self.heads.append(head)
            if length := re.search(r"content-length: (\d+)", head, re.IGNORECASE):
                await stream.receive_exactly(int(length[1]))
            await (self.answer(stream) if callable(self.answer) else stream.send(self.answer))
            if self._hangs_up:
                return


@asynccontextmanager
async def raw_server(answer=WHOLE, *, context=None, hangs_up=False):
    server = RawServer(answer, context, hangs_up)
    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    server.port = listener.extra(SocketAttribute.local_port)
    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, server.serve)
        yield server
        tasks.cancel_scope.cancel()


@asynccontextmanager
async def kept_open(**fields):
    """Give an exchange whose connections last for several requests."""
    exchange = Exchange(**fields)
    try:
        yield exchange
    finally:
        await close_clients(exchange)
