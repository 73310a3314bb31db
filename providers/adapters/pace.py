"""When to read a stream next.

Waking up for an event costs far more than reading it. So a busy stream is left alone for a moment, and
what has piled up is then taken in one read.
"""

import math

import anyio

# With the slack of a timer, no delta waits for more than 60 ms.
LONGEST_PAUSE = 0.05
# Pauses end on a common beat, so that the event loop wakes once for several streams.
_BEAT = 0.01
# If deltas are further apart than this, a pause would gather too few to pay for its timer.
_BUSY_GAP = 0.03
# A reply that is over this soon, such as a mock's or a cached one, is not made to wait at all.
_QUICK_REPLY = 0.01
# After a read of this size, more is likely to be waiting.
_FULL_READ = 32 * 1024


class Pace:
    def __init__(self) -> None:
        self.next_read: float | None = None
        self._first: float | None = None
        self._last = 0.0

    def note(self, now: float, *, deltas: int, size: int) -> None:
        """Plan the next read, after one of `size` bytes that gave this many deltas."""
        if self._first is None:
            self._first = now
        gap, self._last = now - self._last, now
        # A mock clock that stands still shows no gap, and a pause on it would never end.
        is_busy = 0 < gap < _BUSY_GAP * deltas
        if is_busy and size < _FULL_READ and now - self._first > _QUICK_REPLY:
            self.next_read = math.floor((now + LONGEST_PAUSE) / _BEAT) * _BEAT

    async def wait(self) -> None:
        due, self.next_read = self.next_read, None
        if due is not None:
            await anyio.sleep_until(due)
