"""Lines on a byte stream, in both directions."""

import contextlib
import json
import re
from collections import deque

import anyio
from anyio.abc import ByteStream
from attrs import frozen

from lanework.runtime._protocol.messages import Id, Json, encode

_EDGE = 256
_ID = rb'"id"\s*:\s*(-?[1-9]\d{0,15}|0|"[ !#-\[\]-~]*")\s*'
_FIRST_ID = re.compile(rb'\s*\{\s*(?:"(?:jsonrpc|method)"\s*:\s*"[\w.]*"\s*,\s*)*' + _ID + b",")
_LAST_ID = re.compile(b",\\s*" + _ID + rb'(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$')


@frozen
class Line:
    """Of a line that is past the limit, `data` has only the two ends."""

    data: bytes
    size: int

    def guess_id(self) -> Id:
        """Find the id of a message that cannot be read, so that whoever waits for it is not left hanging."""
        found = _FIRST_ID.match(self.data[:_EDGE]) or _LAST_ID.search(self.data[-_EDGE:])
        id: Id = json.loads(found[1]) if found else None
        return id


class LineReader:
    def __init__(self, stream: ByteStream, limit: int) -> None:
        self._stream = stream
        self._limit = limit
        self._ready: deque[Line] = deque()
        self._partial = bytearray()
        self._size = 0
        self._ended = False

    def __aiter__(self) -> "LineReader":
        return self

    async def __anext__(self) -> Line:
        while not self._ready:
            if self._ended:
                raise StopAsyncIteration
            try:
                chunk = await self._stream.receive(2**20)
            except (anyio.EndOfStream, anyio.BrokenResourceError):
                chunk, self._ended = b"\n", True
            *whole, rest = chunk.split(b"\n")
            for piece in whole:
                self._add(piece)
                size = self._size - self._partial.endswith(b"\r")
                if size > self._limit or self._partial.strip():
                    self._ready.append(Line(bytes(self._partial), size))
                self._partial, self._size = bytearray(), 0
            self._add(rest)
        return self._ready.popleft()

    def _add(self, piece: bytes) -> None:
        self._size += len(piece)
        self._partial += piece
        if self._size > self._limit + 1:
            del self._partial[_EDGE:-_EDGE]


class LineWriter:
    """`send` never waits, so lines go out in the order of the calls. Steady senders wait for `drained`."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._lines: list[bytes] = []
        self._backlog = 0
        self._broken = False
        self._wanted = anyio.Event()
        self._written = anyio.Event()

    def send(self, message: Json | list[Json]) -> None:
        if not self._broken:
            self._lines.append(line := encode(message) + b"\n")
            self._backlog += len(line)
            self._wanted.set()

    async def drained(self, below: int = 1) -> None:
        while self._backlog >= below and not self._broken:
            await self._written.wait()

    async def run(self) -> None:
        """Write until nobody reads any more."""
        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            while True:
                await self._wanted.wait()
                data, self._lines, self._wanted = b"".join(self._lines), [], anyio.Event()
                await self._stream.send(data)
                self._backlog -= len(data)
                self._written.set()
                self._written = anyio.Event()
        self._broken = True
        self._written.set()
