"""An httpx2 transport for many slow streams: HTTP/1.1 straight to the server, parsed by llhttp.

httpx2's own transport parses each small chunk in Python and hands it on alone, and it looks at every
connection for each request. This one hands on all that a read brought, and can put off the next read.
"""

import re
import ssl
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
import httptools
import httpx2

from lanework.providers.adapters.connection import BROKEN, Connection
from lanework.providers.adapters.pace import Beats, Pace

MAX_CONNECTIONS = 1000
MAX_IDLE = 100
_IDLE_SECONDS = 5.0
_MAX_HEADER_BYTES = 100 * 1024
_HEADER_LINE = re.compile(rb"[\w!#$%&'*+.^`|~-]+: [^\r\n\0]*")

_Origin = tuple[str, bytes, int | None]


class DirectTransport(httpx2.AsyncBaseTransport):
    """A response has the extension "pace". Whoever reads its body may use that to space the reads."""

    def __init__(self, context: ssl.SSLContext) -> None:
        context.set_alpn_protocols(["http/1.1"])
        self.beats = Beats()
        self._context = context
        self._places = anyio.Semaphore(MAX_CONNECTIONS, fast_acquire=True)
        # Each with the time at which it is too old to trust, the oldest first.
        self._idle: dict[_Origin, deque[tuple[float, Connection]]] = defaultdict(deque)
        self._open: set[Connection] = set()

    @property
    def streams(self) -> int:
        return MAX_CONNECTIONS - self._places.value

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        message = _head_of(request) + await request.aread()
        url = request.url
        origin = (url.scheme, url.raw_host, url.port)
        await self._places.acquire()
        try:
            connection = self._reuse(origin) or await self._connect(request)
        except BaseException:
            self._places.release()
            raise
        incoming = _Incoming(self, origin, connection)
        try:
            with suppress(*BROKEN):  # The read tells what became of the connection.
                await connection.send(message)
            return await incoming.response()
        except BaseException:
            await incoming.aclose()
            raise

    def _reuse(self, origin: _Origin) -> Connection | None:
        idle = self._idle[origin]
        while idle and idle[0][0] < time.monotonic():
            self._close(idle.popleft()[1])
        while idle:
            _, connection = idle.pop()
            if connection.is_quiet():
                return connection
            self._close(connection)
        return None

    async def _connect(self, request: httpx2.Request) -> Connection:
        url = request.url
        if url.scheme not in ("http", "https"):
            raise httpx2.UnsupportedProtocol(f"Request URL has an unsupported protocol '{url.scheme}://'.")
        context, usual_port = (self._context, 443) if url.scheme == "https" else (None, 80)
        with anyio.move_on_after(request.extensions["timeout"]["connect"]):
            try:
                connection = await Connection.open(url.raw_host.decode(), url.port or usual_port, context)
            except BROKEN as error:
                raise httpx2.ConnectError(str(error)) from error
            self._open.add(connection)
            return connection
        raise httpx2.ConnectTimeout("Connecting took too long.")

    def give_back(self, origin: _Origin, connection: Connection, *, is_reusable: bool) -> None:
        self._places.release()
        if is_reusable and connection in self._open:
            self._idle[origin].append((time.monotonic() + _IDLE_SECONDS, connection))
        else:
            self._close(connection)
        if not self.streams:
            # Old connections are closed by the next request, which may now be a long time in coming.
            for idle in self._idle.values():
                while len(idle) > MAX_IDLE:
                    self._close(idle.popleft()[1])

    def _close(self, connection: Connection) -> None:
        self._open.discard(connection)
        connection.close()

    async def aclose(self) -> None:
        self._idle.clear()
        while self._open:
            self._open.pop().close()


def _head_of(request: httpx2.Request) -> bytes:
    lines = [b"%s %s HTTP/1.1" % (request.method.encode(), request.url.raw_path)]
    for name, value in request.headers.raw:
        line = b"%s: %s" % (name, value)
        if not _HEADER_LINE.fullmatch(line):
            raise httpx2.LocalProtocolError(f"The header {name.decode()!r} has an illegal name or value.")
        lines.append(line)
    return b"\r\n".join(lines) + b"\r\n\r\n"


class _Incoming(httpx2.AsyncByteStream):
    """One response as it arrives. The parser calls the methods whose names begin with `on_`."""

    def __init__(self, transport: DirectTransport, origin: _Origin, connection: Connection) -> None:
        self._transport = transport
        self._origin = origin
        self._connection = connection
        self._pace = Pace(transport.streams - 1)
        self._status = 0
        self._headers: list[tuple[bytes, bytes]] = []
        self._pieces: list[bytes] = []
        self._bytes_since_content = 0
        self._failure: Exception | None = None
        self._is_whole = self._is_reusable = self._is_closed = False
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)
        # Small servers make these mistakes, and other clients bear with them.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def on_message_begin(self) -> None:
        if self._is_whole:
            self._is_reusable = False
            raise ValueError("The server sent a second response.")  # This stops the parser.
        self._headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:  # Trailers come here too.
            self._headers.append((name, value.strip()))

    def on_headers_complete(self) -> None:
        # A status below 200 only announces the response.
        if (status := self._parser.get_status_code()) >= 200:
            self._status = status

    def on_message_complete(self) -> None:
        if self._status:
            self._is_whole = True
            self._is_reusable = self._parser.should_keep_alive()

    async def response(self) -> httpx2.Response:
        while not self._status:
            if not await self._read():
                raise httpx2.RemoteProtocolError("Server disconnected without sending a response.")
        extensions = {"pace": self._pace}
        return httpx2.Response(self._status, headers=self._headers, stream=self, extensions=extensions)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while True:
            if self._pieces:
                data = b"".join(self._pieces)
                self._pieces.clear()
                yield data
            if self._is_whole:
                return
            if not await self._read():
                break
        if any(name.lower() in (b"content-length", b"transfer-encoding") for name, _ in self._headers):
            raise httpx2.RemoteProtocolError("peer closed connection without sending complete message body")

    async def _read(self) -> bool:
        """Parse more of the response. Return False if the server has hung up."""
        if self._failure:
            raise httpx2.RemoteProtocolError(f"The response is not valid HTTP: {self._failure}")
        if self._bytes_since_content > _MAX_HEADER_BYTES:
            raise httpx2.RemoteProtocolError("The response's headers or trailers are too long.")
        beat, self._pace.next_read = self._pace.next_read, None
        try:
            # Either wait lets other tasks run, and a cancellation in, however fast the server sends.
            if beat is None:
                await self._connection.wait_for_data()
            else:
                await self._transport.beats.wait_for(beat)
            data = await self._connection.receive()
        except BROKEN as error:
            raise httpx2.ReadError(str(error)) from error
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            # What came before the fault is good, so that is handed on first.
            self._failure, self._is_reusable = error, False
        self._bytes_since_content = 0 if self._pieces else self._bytes_since_content + len(data)
        return bool(data)

    async def aclose(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            del self._parser  # It refers back to this, and a cycle would wait for the garbage collector.
            self._transport.give_back(self._origin, self._connection, is_reusable=self._is_reusable)
