"""When to read a stream next.

Waking up for an event costs far more than reading it. So a busy stream is read only on a beat, and what
has piled up is then taken at once. Streams share their beats, so that the event loop wakes once for many.
"""

import itertools

import anyio

# With the slack of a timer, no delta waits for more than 60 ms.
LONGEST_PAUSE = 0.05
# A stream waits for the others on its beat, so many streams are spread over several beats.
_STREAMS_ON_A_BEAT = 20
_MOST_BEATS = 10
# If deltas are further apart than this, a pause would gather too few to pay for its timer.
_BUSY_GAP = 0.04
# A reply that is over this soon, such as a mock's or a cached one, is not made to wait at all.
_QUICK_REPLY = 0.01
# After a read of this size, more is likely to be waiting.
_FULL_READ = 32 * 1024

_turns = itertools.count()


class Pace:
    def __init__(self, other_streams: int = 0) -> None:
        beats = min(other_streams // _STREAMS_ON_A_BEAT + 1, _MOST_BEATS)
        self._offset = next(_turns) % beats / beats * LONGEST_PAUSE
        self._first: float | None = None
        self._last = 0.0
        self.next_read: float | None = None  # which that read clears

    def note(self, now: float, *, deltas: int, size: int) -> None:
        """Plan the next read, after one of `size` bytes that gave this many deltas."""
        if self._first is None:
            self._first = now
        gap, self._last = now - self._last, now
        # A mock clock that stands still shows no gap, and a pause on it would never end.
        is_busy = 0 < gap < _BUSY_GAP * deltas
        if is_busy and size < _FULL_READ and now - self._first > _QUICK_REPLY:
            self.next_read = ((now - self._offset) // LONGEST_PAUSE + 1) * LONGEST_PAUSE + self._offset


class Beats:
    """A timer costs more than an event, so the first stream to wait for a beat wakes the others."""

    def __init__(self) -> None:
        self._coming: dict[float, anyio.Event] = {}

    async def wait_for(self, beat: float) -> None:
        if event := self._coming.get(beat):
            await event.wait()
            return
        self._coming[beat] = anyio.Event()
        try:
            await anyio.sleep_until(beat)
        finally:
            # If this stream is cancelled, the others only read early.
            self._coming.pop(beat).set()
