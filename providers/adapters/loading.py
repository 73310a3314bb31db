"""Slow first-time work, kept off the event loop."""

import threading
from collections.abc import Callable
from typing import TypeVar

import anyio

T = TypeVar("T")

# The SDKs share dependencies, and importing those from two threads at once can deadlock.
_one_at_a_time = threading.Lock()


async def load_in_thread(load: Callable[[], T]) -> T:
    """Run `load` without waiting for the host's thread pool, and without holding up a cancellation."""

    def locked() -> T:
        with _one_at_a_time:
            return load()

    return await anyio.to_thread.run_sync(locked, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
