"""The runtime for code that does not await: the same classes and verbs, on a loop in a background thread."""

from lanework.runtime.blocking.handles import Dispatched, Lane, MemoryScope, Runtime, Session, Submission
from lanework.runtime.blocking.opening import open_runtime, start_runtime

__all__ = [
    "Dispatched",
    "Lane",
    "MemoryScope",
    "Runtime",
    "Session",
    "Submission",
    "open_runtime",
    "start_runtime",
]
