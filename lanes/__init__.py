"""The engine: agents, tools, entries, lanes and what they return. Event types are in `events`."""

from lanework.lanes import events
from lanework.lanes._agents.accounts import Account
from lanework.lanes._agents.agent import Agent
from lanework.lanes._agents.compaction_policy import CompactionPolicy
from lanework.lanes._agents.handoff import Handoff
from lanework.lanes._agents.memory import Memory
from lanework.lanes._agents.output import Output
from lanework.lanes._agents.profiles import ContextProfile
from lanework.lanes._agents.resources import CommandInfo, Dispatched, Resources
from lanework.lanes._handles.frames import fold_frame
from lanework.lanes._handles.inspection import LaneInfo
from lanework.lanes._handles.lane import Lane
from lanework.lanes._handles.submissions import Submission
from lanework.lanes._records.entries import (
    BranchSummaryEntry,
    CompactionEntry,
    CustomEntry,
    Entry,
    MessageEntry,
)
from lanework.lanes._records.errors import (
    InputRefused,
    InputRemoved,
    LaneBusy,
    LaneLocked,
    LimitExceeded,
    NotFound,
    OperationAborted,
    RequestConflict,
    RunFailed,
    RuntimeClosed,
    SessionBusy,
    SessionNotFound,
    StorageError,
    TargetChanged,
    WaitExpired,
)
from lanework.lanes._records.limits import Limits
from lanework.lanes._records.memory import MemoryPage
from lanework.lanes._records.quotas import Quota, QuotaUsage
from lanework.lanes._records.records import (
    ApprovalPolicy,
    Failure,
    Input,
    Lifecycle,
    Pending,
    RunRecord,
    RunResult,
    Stats,
    Task,
    UndoneCall,
    UndoReport,
)
from lanework.lanes._records.schedules import Schedule
from lanework.lanes._tools.client_tools import client_tool
from lanework.lanes._tools.companions import Done, NotDone
from lanework.lanes._tools.documents import Document
from lanework.lanes._tools.tool_context import ToolContext
from lanework.lanes._tools.tool_results import ToolResult
from lanework.lanes._tools.tools import Tool, tool
from lanework.lanes.events import AnyEvent, Event

__all__ = [
    "Account",
    "Agent",
    "AnyEvent",
    "ApprovalPolicy",
    "BranchSummaryEntry",
    "CommandInfo",
    "CompactionEntry",
    "CompactionPolicy",
    "ContextProfile",
    "CustomEntry",
    "Dispatched",
    "Document",
    "Done",
    "Entry",
    "Event",
    "Failure",
    "Handoff",
    "Input",
    "InputRefused",
    "InputRemoved",
    "Lane",
    "LaneBusy",
    "LaneInfo",
    "LaneLocked",
    "Lifecycle",
    "LimitExceeded",
    "Limits",
    "Memory",
    "MemoryPage",
    "MessageEntry",
    "NotDone",
    "NotFound",
    "OperationAborted",
    "Output",
    "Pending",
    "Quota",
    "QuotaUsage",
    "RequestConflict",
    "Resources",
    "RunFailed",
    "RunRecord",
    "RunResult",
    "RuntimeClosed",
    "Schedule",
    "SessionBusy",
    "SessionNotFound",
    "Stats",
    "StorageError",
    "Submission",
    "TargetChanged",
    "Task",
    "Tool",
    "ToolContext",
    "ToolResult",
    "UndoReport",
    "UndoneCall",
    "WaitExpired",
    "client_tool",
    "events",
    "fold_frame",
    "tool",
]
