"""A TCP or TLS connection whose every read gives all that has arrived."""

import selectors
import socket
import ssl
from contextlib import suppress

import anyio
from anyio.abc import ByteStream, SocketAttribute, SocketStream
from anyio.streams.tls import TLSStream

# A router may forget a connection that is silent while a model thinks, so it is probed each minute.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}
BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream)


class _Records(ByteStream):
    """The socket under TLS. While it `is_shut`, TLS can only decrypt the records that it already has."""

    def __init__(self, stream: SocketStream) -> None:
        self.is_shut = False
        self._stream = stream

    async def receive(self, max_bytes: int = 65536) -> bytes:
        if self.is_shut:
            raise anyio.WouldBlock
        return await self._stream.receive(max_bytes)

    async def send(self, item: bytes) -> None:
        await self._stream.send(item)

    async def send_eof(self) -> None:
        await self._stream.send_eof()

    async def aclose(self) -> None:
        await self._stream.aclose()


class Connection:
    def __init__(self, stream: SocketStream) -> None:
        self._stream = stream
        self._records = _Records(stream)
        self._tls: TLSStream | None = None
        self._socket = stream.extra(SocketAttribute.raw_socket)

    @classmethod
    async def open(cls, host: str, port: int, context: ssl.SSLContext | None) -> "Connection":
        connection = cls(await anyio.connect_tcp(host, port))
        try:
            connection._keep_alive()
            if context is not None:
                connection._tls = await TLSStream.wrap(
                    connection._records,
                    hostname=host.removesuffix("."),
                    ssl_context=context,
                    standard_compatible=False,
                )
        except BaseException:
            await connection.close()
            raise
        return connection

    def _keep_alive(self) -> None:
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        for name, value in _KEEP_ALIVE.items():
            if hasattr(socket, name):
                self._socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    async def send(self, data: bytes) -> None:
        await (self._tls or self._stream).send(data)

    async def receive(self) -> bytes:
        """Wait for data, and return it. It is empty once the server has hung up."""
        try:
            data = await (self._tls or self._stream).receive()
        except anyio.EndOfStream:
            return b""
        if self._tls is None:
            return data
        # TLS gives one record at a time, and a server writes a record for each event.
        pieces = [data]
        self._records.is_shut = True
        try:
            while True:
                pieces.append(await self._tls.receive())
        except (anyio.WouldBlock, *BROKEN):  # The next read meets a failure again.
            return b"".join(pieces)
        finally:
            self._records.is_shut = False

    def is_quiet(self) -> bool:
        """A server has nothing to say on an idle connection, other than that it hangs up."""
        with suppress(OSError, ValueError), selectors.DefaultSelector() as selector:
            selector.register(self._socket.fileno(), selectors.EVENT_READ)
            return not selector.select(0)
        return False

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._stream.aclose()
