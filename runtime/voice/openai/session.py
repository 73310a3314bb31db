"""httpx2's websocket session, without its background reader.

That reader, its queue and its locks give each 20 ms frame several more turns of the event loop, which is
much of what a call costs. Here the one task that wants a message reads it, so nothing piles up unread either.
"""

import contextlib
from collections.abc import AsyncGenerator, Awaitable
from typing import Self

import anyio
from httpx2.websockets import AsyncWebSocketSession, WebSocketDisconnect
from wsproto import events

from lanework.providers import ModelError
from lanework.runtime.voice.openai.byte_stream import ByteStream

_MESSAGE_CHARACTERS = 4 * 2**20
# A connection that answers no ping within this time is dead.
_PING_SECONDS = 15.0


class Session(AsyncWebSocketSession):
    @contextlib.asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncGenerator[Self, None]:
        self._bytes = ByteStream(self.stream)
        self._writing = anyio.Lock(fast_acquire=True)
        self._has_heard = True
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._keep_alive)
                yield self
                tasks.cancel_scope.cancel()
        finally:
            # The goodbye would never be written if the peer has stopped reading.
            with anyio.move_on_after(1, shield=True), contextlib.suppress(Exception):
                await self.close()

    async def write(self, event: events.Event) -> None:
        try:
            # The write checks for cancellation, so the lock need not.
            self._writing.acquire_nowait()
        except anyio.WouldBlock:
            await self._writing.acquire()
        try:
            await self._bytes.write(self.connection.send(event))
        finally:
            self._writing.release()

    def write_text(self, text: str) -> Awaitable[None]:
        return self.write(events.TextMessage(text))

    async def read_text(self) -> str:
        pieces: list[str] = []
        length = 0
        while True:
            for event in self.connection.events():
                if isinstance(event, events.TextMessage):
                    pieces.append(event.data)
                    length += len(event.data)
                    if length > _MESSAGE_CHARACTERS:
                        raise ModelError("network", "The server sent a message of more than 4 MiB.")
                    if event.message_finished:
                        return "".join(pieces)
                elif isinstance(event, events.Ping):
                    await self.write(event.response())
                elif isinstance(event, events.CloseConnection):
                    raise WebSocketDisconnect(event.code, event.reason)
            # The end of the stream is given as None, and comes back as a close.
            self.connection.receive_data(await self._bytes.read() or None)
            self._has_heard = True

    async def _keep_alive(self) -> None:
        while True:
            await anyio.sleep(_PING_SECONDS)
            self._has_heard = False
            await self.write(events.Ping())
            await anyio.sleep(_PING_SECONDS)
            if not self._has_heard:
                raise ModelError("network", "The server has stopped answering.")
