"""What each hook point is given."""

from collections.abc import Sequence
from typing import Any, Literal

from attrs import Factory, frozen

from lanework.providers import AssistantMessage, Image, Message, Text, ToolResultMessage, ToolSpec, Usage
from lanework.providers.model import Purpose


@frozen(kw_only=True)
class RunInfo:
    """Whose work this is. `metadata` is the session's, overlaid with that of the input that began the run.

    `session_metadata` is the session's alone, which no input can change.
    `context` is the host's object, `usage` the run's total so far and `started` a Unix time.
    """

    session: str
    lane: str
    run_id: str | None
    metadata: dict[str, Any] = Factory(dict)
    session_metadata: dict[str, Any] = Factory(dict)
    context: Any = None
    usage: Usage = Usage()
    started: float = 0.0


@frozen(kw_only=True)
class PlannedRequest:
    """For `before_request` and `transform_context`."""

    run: RunInfo
    purpose: Purpose
    model: str
    system_prompt: str
    messages: Sequence[Message]
    tools: tuple[ToolSpec, ...]


@frozen(kw_only=True)
class PlannedPayload:
    """For `before_payload`: the body in the provider's own format."""

    run: RunInfo
    purpose: Purpose
    model: str
    body: dict[str, Any]


@frozen(kw_only=True)
class PlannedCall:
    """For `before_tool`. On a `recheck`, the call was approved or begun earlier and can only be blocked."""

    run: RunInfo
    id: str
    name: str
    args: dict[str, Any]
    recheck: bool = False


@frozen(kw_only=True)
class FinishedCall:
    """For `after_tool`."""

    run: RunInfo
    id: str
    name: str
    args: dict[str, Any]
    content: tuple[Text | Image, ...]
    details: Any
    is_error: bool
    usage: Usage | None
    terminate: bool = False

    @property
    def text(self) -> str:
        """The text blocks, joined."""
        return "\n".join(block.text for block in self.content if isinstance(block, Text))


@frozen(kw_only=True)
class FinishedTurn:
    """For `after_turn`. `appended` and `keep_going` are what earlier hooks asked for."""

    run: RunInfo
    message: AssistantMessage
    results: tuple[ToolResultMessage, ...]
    appended: tuple[Message, ...] = ()
    keep_going: bool = False


@frozen(kw_only=True)
class PlannedCompaction:
    """For `before_compaction`: `messages` are about to be summarised.

    `entry_ids` lists the whole context, and `first_kept_id` is where the engine would cut it.
    `summary` is what an earlier hook supplied.
    """

    run: RunInfo
    reason: Literal["manual", "threshold", "overflow"]
    messages: Sequence[Message]
    previous_summary: str | None
    instructions: str | None
    entry_ids: tuple[str, ...]
    first_kept_id: str | None
    summary: str | None = None
