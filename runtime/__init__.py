"""Runtimes and sessions, with the names from the lower layers that most programs need."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lanework.lanes import (
        Agent,
        Lane,
        LaneBusy,
        Limits,
        RequestConflict,
        RunFailed,
        RunResult,
        SessionBusy,
        SessionNotFound,
        StorageError,
        Submission,
        ToolContext,
        ToolResult,
        tool,
    )
    from lanework.providers import LaneworkError, UsageError
    from lanework.runtime.lifetime import open_runtime
    from lanework.runtime.recovery import FoundWork, ResumeReport
    from lanework.runtime.runtime import Runtime
    from lanework.runtime.session import Session
    from lanework.runtime.store.search import SearchHit
    from lanework.runtime.store.sessions import SessionInfo

__all__ = [
    "Agent",
    "FoundWork",
    "Lane",
    "LaneBusy",
    "LaneworkError",
    "Limits",
    "RequestConflict",
    "ResumeReport",
    "RunFailed",
    "RunResult",
    "Runtime",
    "SearchHit",
    "Session",
    "SessionBusy",
    "SessionInfo",
    "SessionNotFound",
    "StorageError",
    "Submission",
    "ToolContext",
    "ToolResult",
    "UsageError",
    "open_runtime",
    "tool",
]

# The names are loaded on first use, so that `lanework --help` does not wait for the engine.
_HOMES = {
    "FoundWork": "runtime.recovery",
    "LaneworkError": "providers",
    "ResumeReport": "runtime.recovery",
    "Runtime": "runtime.runtime",
    "SearchHit": "runtime.store.search",
    "Session": "runtime.session",
    "SessionInfo": "runtime.store.sessions",
    "UsageError": "providers",
    "open_runtime": "runtime.lifetime",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(
            importlib.import_module(f"lanework.{_HOMES.get(name, 'lanes')}"), name
        )
        return value

    def __dir__() -> list[str]:
        return list(__all__)
