"""A limit on failed attempts.

It is never kept by address: behind a tunnel every request has the same one, and the headers that name another
can be forged.
"""

import math
from collections import deque

from lanework.runtime.web.gate import Refusal
from lanework.runtime.web.remote.devices import Clock

MOST_FAILURES = 5
WINDOW_SECONDS = 60


class Attempts:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._failures: deque[float] = deque(maxlen=MOST_FAILURES)

    def check(self) -> None:
        """Call it before judging an attempt, so that a right guess gets the same answer as a wrong one."""
        if len(self._failures) < MOST_FAILURES:
            return
        wait = math.ceil(self._failures[0] + WINDOW_SECONDS - self._clock())
        if wait > 0:
            raise Refusal(429, "limit_exceeded", f"Too many failed attempts. Try again in {wait} seconds.")

    def failed(self) -> None:
        self._failures.append(self._clock())
