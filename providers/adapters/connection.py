"""A TCP or TLS connection whose every read gives all that has arrived."""

import socket
import ssl
from contextlib import ExitStack, suppress

import anyio
from anyio.abc import ByteStream, SocketAttribute
from anyio.streams.tls import TLSStream

_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}
BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream)


def keep_alive(raw: socket.socket) -> None:
    """A router may forget a connection that is silent while a model thinks, so it is probed each minute."""
    with suppress(OSError):  # The server may have hung up already.
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        for name, value in _KEEP_ALIVE.items():
            if hasattr(socket, name):
                raw.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class _Socket(ByteStream):
    """anyio's stream reads by way of the event loop, which is dear if the data is already there."""

    def __init__(self, raw: socket.socket) -> None:
        self.raw = raw
        self.is_shut = False  # TLS is then left with the records that it already has.
        raw.setblocking(False)

    async def receive(self, max_bytes: int = 65536) -> bytes:
        if self.is_shut:
            raise anyio.WouldBlock
        while True:
            try:
                data = self.raw.recv(max_bytes)
            except BlockingIOError:
                await anyio.wait_readable(self.raw)
                continue
            if not data:
                raise anyio.EndOfStream
            return data

    async def send(self, item: bytes) -> None:
        rest = memoryview(item)
        while rest:
            try:
                rest = rest[self.raw.send(rest) :]
            except BlockingIOError:
                await anyio.wait_writable(self.raw)
            except ConnectionError:
                # A server may refuse a request and hang up before it has read all of it.
                # Told of that, TLS would not read the refusal. The next read finds the end anyway.
                return

    async def send_eof(self) -> None:
        self.raw.shutdown(socket.SHUT_WR)

    async def aclose(self) -> None:
        self.close()

    def close(self) -> None:
        if self.raw.fileno() >= 0:
            anyio.notify_closing(self.raw)
            self.raw.close()


class Connection:
    def __init__(self, raw: socket.socket) -> None:
        self._socket = _Socket(raw)
        self._stream: ByteStream = self._socket

    @classmethod
    async def open(cls, host: str, port: int, context: ssl.SSLContext | None) -> "Connection":
        with ExitStack() as undo:
            # anyio tries the host's addresses. Its stream is then closed, and a copy of its socket is kept.
            async with await anyio.connect_tcp(host, port) as stream:
                theirs = stream.extra(SocketAttribute.raw_socket)
                connection = cls(socket.fromfd(theirs.fileno(), theirs.family, socket.SOCK_STREAM))
                undo.callback(connection.close)
            keep_alive(connection._socket.raw)
            if context is not None:
                name = host.removesuffix(".")
                connection._stream = await TLSStream.wrap(
                    connection._socket, hostname=name, ssl_context=context, standard_compatible=False
                )
            undo.pop_all()
        return connection

    async def send(self, data: bytes) -> None:
        await self._stream.send(data)

    async def wait_for_data(self) -> None:
        await anyio.wait_readable(self._socket.raw)

    async def receive(self) -> bytes:
        """Return what has arrived, at once, or else wait for the next data. At the end it is empty."""
        try:
            data = await self._stream.receive()
        except anyio.EndOfStream:
            return b""
        if self._stream is self._socket:
            return data
        return data + await self._other_records()

    async def _other_records(self) -> bytes:
        """TLS gives one record at a time, and a server writes a record for each event."""
        records = []
        self._socket.is_shut = True
        try:
            while True:
                records.append(await self._stream.receive())
        except anyio.WouldBlock:
            pass
        except BROKEN:
            # TLS has ended, so the next read must not wait for the socket.
            with suppress(OSError):
                self._socket.raw.shutdown(socket.SHUT_RD)
        finally:
            self._socket.is_shut = False
        return b"".join(records)

    def is_quiet(self) -> bool:
        """A server has nothing to say on an idle connection, other than that it hangs up."""
        try:
            self._socket.raw.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        self._socket.close()
