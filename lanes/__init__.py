"""The engine: agents, tools, entries, lanes and what they return. Event types are in `events`."""

from lanework.lanes import events
from lanework.lanes.agent import Agent, CompactionPolicy
from lanework.lanes.entries import BranchSummaryEntry, CompactionEntry, CustomEntry, Entry, MessageEntry
from lanework.lanes.errors import (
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
from lanework.lanes.events import Event
from lanework.lanes.frames import fold_frame
from lanework.lanes.inspection import LaneInfo
from lanework.lanes.lane import Lane
from lanework.lanes.limits import Limits
from lanework.lanes.records import (
    ApprovalPolicy,
    Failure,
    Input,
    Lifecycle,
    Pending,
    RunRecord,
    RunResult,
    Stats,
    Task,
)
from lanework.lanes.resources import CommandInfo, Dispatched, Resources
from lanework.lanes.submissions import Submission
from lanework.lanes.tool_context import ToolContext
from lanework.lanes.tool_results import ToolResult
from lanework.lanes.tools import Tool, tool

__all__ = [
    "Agent",
    "ApprovalPolicy",
    "BranchSummaryEntry",
    "CommandInfo",
    "CompactionEntry",
    "CompactionPolicy",
    "CustomEntry",
    "Dispatched",
    "Entry",
    "Event",
    "Failure",
    "Input",
    "InputRemoved",
    "Lane",
    "LaneBusy",
    "LaneInfo",
    "LaneLocked",
    "Lifecycle",
    "LimitExceeded",
    "Limits",
    "MessageEntry",
    "NotFound",
    "OperationAborted",
    "Pending",
    "RequestConflict",
    "Resources",
    "RunFailed",
    "RunRecord",
    "RunResult",
    "RuntimeClosed",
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
    "WaitExpired",
    "events",
    "fold_frame",
    "tool",
]
