"""Runtimes and sessions, with the names from the lower layers that most programs need."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lanework.lanes import (
        Agent,
        InputRemoved,
        Lane,
        LaneBusy,
        LaneLocked,
        LimitExceeded,
        Limits,
        NotFound,
        OperationAborted,
        RequestConflict,
        RunFailed,
        RunResult,
        RuntimeClosed,
        SessionBusy,
        SessionNotFound,
        StorageError,
        Submission,
        TargetChanged,
        ToolContext,
        ToolResult,
        WaitExpired,
        tool,
    )
    from lanework.providers import LaneworkError, ModelError, UsageError
    from lanework.runtime.lifetime import open_runtime
    from lanework.runtime.recovery import FoundWork, ResumeReport
    from lanework.runtime.runtime import Runtime
    from lanework.runtime.session import Session
    from lanework.runtime.store.copying import CopyReport
    from lanework.runtime.store.search import SearchHit
    from lanework.runtime.store.sessions import DueSession, SessionInfo

__all__ = [
    "Agent",
    "CopyReport",
    "DueSession",
    "FoundWork",
    "InputRemoved",
    "Lane",
    "LaneBusy",
    "LaneLocked",
    "LaneworkError",
    "LimitExceeded",
    "Limits",
    "ModelError",
    "NotFound",
    "OperationAborted",
    "RequestConflict",
    "ResumeReport",
    "RunFailed",
    "RunResult",
    "Runtime",
    "RuntimeClosed",
    "SearchHit",
    "Session",
    "SessionBusy",
    "SessionInfo",
    "SessionNotFound",
    "StorageError",
    "Submission",
    "TargetChanged",
    "ToolContext",
    "ToolResult",
    "UsageError",
    "WaitExpired",
    "open_runtime",
    "tool",
]

# The names are loaded on first use, so that `lanework --help` does not wait for the engine.
_HOMES = {
    "CopyReport": "runtime.store.copying",
    "DueSession": "runtime.store.sessions",
    "FoundWork": "runtime.recovery",
    "LaneworkError": "providers",
    "ModelError": "providers",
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
