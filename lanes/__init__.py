"""The engine: agents, tools, entries, lanes and what they return. Event types are in `events`."""

from lanework.lanes import events
from lanework.lanes._agents.agent import Agent, CompactionPolicy
from lanework.lanes._agents.handoff import Handoff
from lanework.lanes._agents.output import Output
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
from lanework.lanes._tools.client_tools import client_tool
from lanework.lanes._tools.companions import Done, NotDone
from lanework.lanes._tools.documents import Document
from lanework.lanes._tools.tool_context import ToolContext
from lanework.lanes._tools.tool_results import ToolResult
from lanework.lanes._tools.tools import Tool, tool
from lanework.lanes.events import AnyEvent, Event

__all__ = [
    "Agent",
    "AnyEvent",
    "ApprovalPolicy",
    "BranchSummaryEntry",
    "CommandInfo",
    "CompactionEntry",
    "CompactionPolicy",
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
    "MessageEntry",
    "NotDone",
    "NotFound",
    "OperationAborted",
    "Output",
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
    "UndoReport",
    "UndoneCall",
    "WaitExpired",
    "client_tool",
    "events",
    "fold_frame",
    "tool",
]
