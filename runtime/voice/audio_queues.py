"""The two bounded queues between a caller and a connection."""

from collections import deque
from collections.abc import Callable, Container
from typing import Literal

import anyio
from anyio.lowlevel import checkpoint
from attrs import field, frozen

from lanework.lanes import Failure
from lanework.providers import LaneworkError
from lanework.runtime._core.voice_access import Bell

SAMPLE_BYTES = 2
MOST_UNSENT_SECONDS = 10
MOST_UNREAD_BYTES = 32 * 2**20
# What an event takes beside its audio and its text.
_EVENT_BYTES = 256


class CallEnded(LaneworkError):
    """The voice call is over, so it takes no more input. Its "ended" event says why."""


@frozen
class VoiceEvent:
    """Something for the caller's side of a voice call. More types may be added, so ignore unknown ones.

    | `type` | Means |
    |---|---|
    | "audio" | Play `pcm` after what came before. `stream` names its reply, for `VoiceCall.played`. |
    | "transcript" | `text` is all so far of the turn `stream`, which `role` spoke. `final` marks the last. |
    | "speech_started" | The caller has begun the turn `stream`. Its transcript may follow the reply. |
    | "interrupted" | Drop what is left to play of `stream`. `text` is the part that counts as heard. |
    | "refused" | A `before_input` hook refused the speech `stream`, and `text` says why. |
    | "reconnecting" | The connection was lost for `failure`. Audio that is sent meanwhile is kept. |
    | "error" | The provider reported `failure`, and the call goes on. |
    | "ended" | The last event, with the `reason`, and the `failure` if the call failed. |
    """

    type: Literal[
        "audio", "transcript", "speech_started", "interrupted", "refused", "reconnecting", "error", "ended"
    ]
    stream: str = field(default="", kw_only=True)
    pcm: bytes = field(default=b"", kw_only=True, repr=lambda pcm: f"<{len(pcm)} bytes>")
    role: Literal["user", "assistant"] | None = field(default=None, kw_only=True)
    text: str = field(default="", kw_only=True)
    final: bool = field(default=False, kw_only=True)
    reason: str | None = field(default=None, kw_only=True)
    failure: Failure | None = field(default=None, kw_only=True)


class Speaker:
    """The events that the caller has not read yet. The provider is never kept waiting for it."""

    def __init__(self, on_overflow: Callable[[], None]) -> None:
        self._on_overflow = on_overflow
        self._events: deque[VoiceEvent] = deque()
        self._bytes = 0
        self._bell = Bell()
        self.end: VoiceEvent | None = None

    def put(self, event: VoiceEvent) -> None:
        if event.type == "ended":
            self.end = event
        elif self._bytes > MOST_UNREAD_BYTES:
            self._on_overflow()
            return
        self._events.append(event)
        self._bytes += _size(event)
        self._bell.ring()

    def drop_audio(self, streams: Container[str]) -> None:
        self._events = deque([each for each in self._events if not (each.pcm and each.stream in streams)])
        self._bytes = sum(map(_size, self._events))

    async def take(self) -> VoiceEvent | None:
        """Return None after the last event."""
        # A reader that always finds an event would never yield, and one that has kept up is about to.
        if len(self._events) > 1:
            await checkpoint()
        while not self._events:
            if self.end is not None:
                return None
            await self._bell.wait()
        event = self._events.popleft()
        self._bytes -= _size(event)
        return event


def _size(event: VoiceEvent) -> int:
    return _EVENT_BYTES + len(event.pcm) + len(event.text)


class Microphone:
    """The audio that no connection has taken yet. A caller that gets too far ahead has to wait."""

    def __init__(self, sample_rate: int) -> None:
        self._second = sample_rate * SAMPLE_BYTES
        self._unsent = bytearray()
        self._room: anyio.Event | None = None
        self._is_closed = False
        self.on_audio: Callable[[], None] = lambda: None

    async def put(self, pcm: bytes) -> None:
        for start in range(0, len(pcm), self._second):
            while len(self._unsent) >= MOST_UNSENT_SECONDS * self._second and not self._is_closed:
                self._room = self._room or anyio.Event()
                await self._room.wait()
            if self._is_closed:
                raise CallEnded("The call ended before all of the audio was sent.")
            self._unsent += pcm[start : start + self._second]
            self.on_audio()
        # A turn of the loop costs as much as the rest of a frame's way here, so only a caller that is getting
        # ahead, or sends nothing, is made to give others theirs.
        if not pcm or len(self._unsent) > len(pcm):
            await checkpoint()

    @property
    def has_audio(self) -> bool:
        return bool(self._unsent)

    def take(self) -> bytes:
        """Return up to a second."""
        pcm = bytes(self._unsent[: self._second])
        del self._unsent[: self._second]
        self._wake()
        return pcm

    def close(self) -> None:
        self._is_closed = True
        self._wake()

    def _wake(self) -> None:
        if self._room is not None:
            self._room.set()
            self._room = None
