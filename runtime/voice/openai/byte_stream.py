"""The connection under a websocket, read and written without httpcore's layer.

That layer sets up a timeout and a table of errors for each read and write, which is an eighth of what a
20 ms frame costs. A call has timeouts of its own.
"""

from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from anyio.abc import ByteStream as AnyioStream
from httpcore2 import AsyncNetworkStream, NetworkError

_READ_BYTES = 2**16


class ByteStream:
    def __init__(self, upgraded: AsyncNetworkStream) -> None:
        self._read: Callable[[int], Awaitable[bytes]] = upgraded.read
        self._write: Callable[[bytes], Awaitable[None]] = upgraded.write
        # These attributes are httpcore's own, so a version without them is only slower.
        bare: Any = getattr(getattr(upgraded, "_stream", None), "_stream", None)
        self._early: bytes = b""
        if not hasattr(upgraded, "_leading_data"):
            return
        if isinstance(bare, AnyioStream):
            self._read, self._write, self._early = bare.receive, bare.send, upgraded._leading_data
        elif hasattr(bare, "receive_some"):
            self._read, self._write, self._early = bare.receive_some, bare.send_all, upgraded._leading_data

    async def read(self) -> bytes:
        """Return no bytes at the end of the stream."""
        if self._early:
            # They came in one piece with the answer to the handshake.
            early, self._early = self._early, b""
            return early
        try:
            return await self._read(_READ_BYTES)
        except anyio.EndOfStream:
            return b""
        except Exception as error:
            raise NetworkError(str(error) or type(error).__name__) from error

    async def write(self, data: bytes) -> None:
        try:
            await self._write(data)
        except Exception as error:
            raise NetworkError(str(error) or type(error).__name__) from error
