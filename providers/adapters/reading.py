"""Reading a streamed body into a reply, a read at a time and within a bound."""

import json
import math
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any, cast

import anyio
import jiter
from attrs import define

from lanework.providers.adapters.failures import root_cause
from lanework.providers.adapters.framing import DamagedFrame, Framing
from lanework.providers.adapters.pace import LONGEST_PAUSE, Pace
from lanework.providers.adapters.reply import ReplyReader
from lanework.providers.errors import ModelError
from lanework.providers.model import Delta

if TYPE_CHECKING:
    import httpx2

# After a whole reply, how long to wait for the end of the body so that the connection can be reused.
_LINGER = 0.25
# Moving a deadline is dear, so it goes this much of the timeout further, and most reads leave it alone.
STALL_SLACK = 0.005

# The engine limits a reply by its deltas. But an endless line, or endless events with no content, fill
# memory without making one. So a body starts with some room, each byte uses it up, and only deltas earn more.
_FIRST_ROOM = 16 * 2**20
_MOST_ROOM = 128 * 2**20
# A piece comes wrapped in an event, and some APIs send its text again, escaped, in several closing events.
_ROOM_PER_PIECE = 4096
_ROOM_PER_CHARACTER = 48


@define(kw_only=True)
class Reading:
    """`report` is given the deltas of each read, and returns whether it passed any on.

    Content moves the deadline of `stall`.
    """

    host: str
    framing: Framing
    reader: ReplyReader
    report: Callable[[list[Delta]], bool]
    stall: anyio.CancelScope
    stall_timeout: float
    _room: int = _FIRST_ROOM

    async def read(self, response: "httpx2.Response") -> None:
        from lanework.providers.adapters.http_client import unwind

        chunks = _decompressed(response)
        pace = response.extensions.get("pace") or Pace()  # httpx2's own transports do not heed it.
        try:
            while not self.reader.finished and self._has_room():
                try:
                    data = await anext(chunks)
                except StopAsyncIteration:
                    return
                except Exception as error:
                    return self._broke(error)
                self._take(data, pace)
        finally:
            await unwind(chunks, _LINGER if self.reader.finished else -math.inf)

    def _take(self, data: bytes, pace: Pace) -> None:
        reader = self.reader
        progress = reader.progress
        try:
            self._feed(data)
        finally:
            deltas, pieces = reader.take_deltas()
            was_heard = self.report(deltas)
        earned = _ROOM_PER_PIECE * pieces
        for delta in deltas:
            earned += _ROOM_PER_CHARACTER * len(delta.text)
        self._room = min(self._room - len(data) + earned, _MOST_ROOM)
        if reader.progress == progress:
            return
        now = anyio.current_time()
        due = now + LONGEST_PAUSE + self.stall_timeout
        if self.stall.deadline < due:
            self.stall.deadline = due + self.stall_timeout * STALL_SLACK
        # The first delta that is heard must not wait. Nor must the rest, once the model has stopped.
        if was_heard and reader.stop is None and not reader.finished:
            pace.note(now, deltas=pieces, size=len(data))

    def _feed(self, data: bytes) -> None:
        try:
            for name, text in self.framing.feed(data):
                _read_event(self.reader, name, text.strip())
                if self.reader.finished:
                    return
        except DamagedFrame as error:
            self._broke(error)
            self.reader.finished = True

    def _has_room(self) -> bool:
        if self._room < 0 and self.reader.stop is None:
            raise ModelError("reply_limit", f"{self.host} sent over 16 MiB that added nothing to its reply.")
        return self._room >= 0

    def _broke(self, error: Exception) -> None:
        """Once the reply is whole, a failure only ends the reading."""
        if self.reader.stop is None:
            raise ModelError("network", f"The connection to {self.host} broke: {root_cause(error)}") from None


def _decompressed(response: "httpx2.Response") -> AsyncIterator[bytes]:
    if "content-encoding" in response.headers:
        return response.aiter_bytes()
    return aiter(cast("httpx2.AsyncByteStream", response.stream))


def _read_event(reader: ReplyReader, name: str, data: bytes) -> None:
    if data == b"[DONE]":
        reader.finished = True
    elif data:
        try:
            fields = _parsed(data)
            fields.setdefault("type", name)  # Some servers give the type only as the event's name.
            reader.read(fields)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
            text = data.decode(errors="replace")
            raise ModelError("network", f"The server sent an event that cannot be read: {text}") from None


def _parsed(data: bytes) -> Any:
    try:
        return jiter.from_json(data, cache_mode="keys", allow_inf_nan=False)
    except ValueError:
        # jiter is several times faster, but refuses the half of a character that a delta may end in.
        # NaN and Infinity are read as null, since a reply that held one could not be stored.
        return json.loads(data.decode(errors="replace"), parse_constant=lambda name: None)
