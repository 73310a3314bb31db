"""Hook points, their payloads and results, and ready-made policies."""

from lanework.hooks.payloads import (
    FinishedCall,
    FinishedTurn,
    PlannedCall,
    PlannedCompaction,
    PlannedPayload,
    PlannedRequest,
    RunInfo,
)
from lanework.hooks.points import (
    Hook,
    after_tool,
    after_turn,
    before_compaction,
    before_payload,
    before_request,
    before_tool,
    transform_context,
)
from lanework.hooks.policies import budget, tool_policy
from lanework.hooks.results import (
    Append,
    AskApproval,
    Block,
    Decline,
    Refuse,
    ReplaceContext,
    ReplaceResult,
    Rewrite,
    Summary,
)

__all__ = [
    "Append",
    "AskApproval",
    "Block",
    "Decline",
    "FinishedCall",
    "FinishedTurn",
    "Hook",
    "PlannedCall",
    "PlannedCompaction",
    "PlannedPayload",
    "PlannedRequest",
    "Refuse",
    "ReplaceContext",
    "ReplaceResult",
    "Rewrite",
    "RunInfo",
    "Summary",
    "after_tool",
    "after_turn",
    "before_compaction",
    "before_payload",
    "before_request",
    "before_tool",
    "budget",
    "tool_policy",
    "transform_context",
]
