"""Hook points, their payloads and results, and ready-made policies.

A hook is the host's function of one payload. A decorator from `points` pairs it with a point, and the agent
lists it in `hooks=`. At each point the engine builds a payload (`payloads`), and the `pipeline` calls that
point's hooks in order, each seeing what the one before made of it.

A hook stores nothing itself. It returns a value that says what it wants (`results`), and the engine commits
that with the step that it belongs to. So a hook may run again after a crash, and must bear repeating.

Hooks that guard something fail closed: if one raises, the input or the answer is not stored, the request is
not sent, the call does not run, or its result is withheld. `after_turn` and `before_compaction` guard
nothing, so their failures are only reported.

`host_code` keeps a failure of the host's code from reaching anything but its own call or run.
"""

from lanework.hooks.payloads import (
    FinishedCall,
    FinishedTurn,
    PlannedAnswer,
    PlannedCall,
    PlannedCompaction,
    PlannedInput,
    PlannedPayload,
    PlannedRequest,
    RunInfo,
)
from lanework.hooks.points import (
    Hook,
    after_tool,
    after_turn,
    before_answer,
    before_compaction,
    before_input,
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
    Revise,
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
    "PlannedAnswer",
    "PlannedCall",
    "PlannedCompaction",
    "PlannedInput",
    "PlannedPayload",
    "PlannedRequest",
    "Refuse",
    "ReplaceContext",
    "ReplaceResult",
    "Revise",
    "Rewrite",
    "RunInfo",
    "Summary",
    "after_tool",
    "after_turn",
    "before_answer",
    "before_compaction",
    "before_input",
    "before_payload",
    "before_request",
    "before_tool",
    "budget",
    "tool_policy",
    "transform_context",
]
