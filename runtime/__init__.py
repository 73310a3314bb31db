"""Runtimes and sessions, with the names from the lower layers that most programs need."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lanework.lanes import (
        Account,
        Agent,
        ContextProfile,
        Document,
        Done,
        Handoff,
        InputRefused,
        InputRemoved,
        Lane,
        LaneBusy,
        LaneLocked,
        LimitExceeded,
        Limits,
        Memory,
        MemoryPage,
        NotDone,
        NotFound,
        OperationAborted,
        Output,
        Quota,
        QuotaUsage,
        RequestConflict,
        RunFailed,
        RunResult,
        RuntimeClosed,
        Schedule,
        SessionBusy,
        SessionNotFound,
        StorageError,
        Submission,
        TargetChanged,
        ToolContext,
        ToolResult,
        UndoneCall,
        UndoReport,
        WaitExpired,
        client_tool,
        tool,
    )
    from lanework.providers import (
        Citation,
        CodeExecution,
        File,
        LaneworkError,
        ModelError,
        Price,
        Profile,
        RequestOptions,
        UsageError,
        WebFetch,
        WebSearch,
    )
    from lanework.runtime._core.lifetime import open_runtime
    from lanework.runtime._core.memory_scope import MemoryScope
    from lanework.runtime._core.recovery import FoundWork, ResumeReport
    from lanework.runtime._core.run_handle import RunHandle
    from lanework.runtime._core.runtime import Runtime
    from lanework.runtime._core.session import Session
    from lanework.runtime._core.spending import Spend
    from lanework.runtime._store.copying import CopyReport
    from lanework.runtime._store.inbox import InboxItem
    from lanework.runtime._store.outline import EntryOutline
    from lanework.runtime._store.search import SearchHit
    from lanework.runtime._store.sessions import DueSession, SessionInfo

    __version__: str

__all__ = [
    "Account",
    "Agent",
    "Citation",
    "CodeExecution",
    "ContextProfile",
    "CopyReport",
    "Document",
    "Done",
    "DueSession",
    "EntryOutline",
    "File",
    "FoundWork",
    "Handoff",
    "InboxItem",
    "InputRefused",
    "InputRemoved",
    "Lane",
    "LaneBusy",
    "LaneLocked",
    "LaneworkError",
    "LimitExceeded",
    "Limits",
    "Memory",
    "MemoryPage",
    "MemoryScope",
    "ModelError",
    "NotDone",
    "NotFound",
    "OperationAborted",
    "Output",
    "Price",
    "Profile",
    "Quota",
    "QuotaUsage",
    "RequestConflict",
    "RequestOptions",
    "ResumeReport",
    "RunFailed",
    "RunHandle",
    "RunResult",
    "Runtime",
    "RuntimeClosed",
    "Schedule",
    "SearchHit",
    "Session",
    "SessionBusy",
    "SessionInfo",
    "SessionNotFound",
    "Spend",
    "StorageError",
    "Submission",
    "TargetChanged",
    "ToolContext",
    "ToolResult",
    "UndoReport",
    "UndoneCall",
    "UsageError",
    "WaitExpired",
    "WebFetch",
    "WebSearch",
    "client_tool",
    "open_runtime",
    "tool",
]

# The names are loaded on first use, so that `lanework --help` does not wait for the engine.
_HOMES = {
    "CopyReport": "runtime._store.copying",
    "DueSession": "runtime._store.sessions",
    "EntryOutline": "runtime._store.outline",
    "FoundWork": "runtime._core.recovery",
    "InboxItem": "runtime._store.inbox",
    "LaneworkError": "providers",
    "ModelError": "providers",
    "Citation": "providers",
    "CodeExecution": "providers",
    "File": "providers",
    "Price": "providers",
    "Profile": "providers",
    "RequestOptions": "providers",
    "WebFetch": "providers",
    "WebSearch": "providers",
    "ResumeReport": "runtime._core.recovery",
    "RunHandle": "runtime._core.run_handle",
    "MemoryScope": "runtime._core.memory_scope",
    "Runtime": "runtime._core.runtime",
    "SearchHit": "runtime._store.search",
    "Session": "runtime._core.session",
    "SessionInfo": "runtime._store.sessions",
    "Spend": "runtime._core.spending",
    "UsageError": "providers",
    "open_runtime": "runtime._core.lifetime",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("lanework")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(
            importlib.import_module(f"lanework.{_HOMES.get(name, 'lanes')}"), name
        )
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
