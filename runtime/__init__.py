"""Runtimes and sessions, with the names from the lower layers that most programs need."""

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
