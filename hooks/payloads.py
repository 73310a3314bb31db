"""What each hook point is given."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from attrs import Factory, field, frozen

from lanework.providers import (
    AssistantMessage,
    File,
    Image,
    Message,
    Text,
    ToolResultMessage,
    ToolSpec,
    Usage,
    UserMessage,
)
from lanework.providers.model import Purpose


@frozen(kw_only=True)
class RunInfo:
    """Whose work this is: the `run` of every hook's payload.

    Attributes:
        session: The session's id.
        lane: The lane's name.
        run_id: None for work outside a run.
        metadata: The session's, overlaid with that of the input that began the run.
        session_metadata: The session's alone, which no input can change.
        context: The host's object, from `open_runtime(context=)`.
        usage: The run's total so far.
        started: When the run began, as a Unix time.
        handle: A `lanework.runtime.RunHandle`, through which a hook or a tool reads its own session and
            adds to it.
    """

    session: str
    lane: str
    run_id: str | None
    metadata: dict[str, Any] = Factory(dict)
    session_metadata: dict[str, Any] = Factory(dict)
    context: Any = None
    usage: Usage = Usage()
    started: float = 0.0
    handle: Any = field(default=None, eq=False, repr=False, metadata={"internal": True})
    _cwd: str | None = field(default=None, repr=False, metadata={"internal": True})

    @property
    def cwd(self) -> Path:
        """The lane's working directory when the run was taken up, or else the agent's, or the process's."""
        return Path(self._cwd or ".").absolute()


@frozen(kw_only=True)
class PlannedInput:
    """A message that nothing has stored yet, for `before_input`.

    `run.run_id` is None, and `run.metadata` includes the input's own. Only `Lane.append_message` can give an
    `AssistantMessage`.
    """

    run: RunInfo
    message: UserMessage | AssistantMessage


@frozen(kw_only=True)
class PlannedAnswer:
    """A reply that nothing has stored or shown yet, for `before_answer`.

    If `message.tool_calls` is not empty, its text is a remark on the way and not the final answer.
    """

    run: RunInfo
    message: AssistantMessage


@frozen(kw_only=True)
class PlannedRequest:
    """A request that is about to be sent, for `before_request` and `transform_context`.

    `purpose` is "turn", "summary" or "side", and `model` is the model's full name. The arguments of the
    calls in `messages` are read-only: to redact them, change a `copy.deepcopy` and return that.
    """

    run: RunInfo
    purpose: Purpose
    model: str
    system_prompt: str
    messages: Sequence[Message]
    tools: tuple[ToolSpec, ...]


@frozen(kw_only=True)
class PlannedPayload:
    """A request's `body` in the provider's own format, for `before_payload`."""

    run: RunInfo
    purpose: Purpose
    model: str
    body: dict[str, Any]


@frozen(kw_only=True)
class PlannedCall:
    """A tool call that is about to run, for `before_tool`.

    Attributes:
        id: The call's id, which is the same after a restart.
        name: The tool's name.
        args: A copy of the valid arguments, as JSON. To change them, return `Rewrite`.
        recheck: The call was approved or begun earlier, so it can only be blocked.
    """

    run: RunInfo
    id: str
    name: str
    args: dict[str, Any]
    recheck: bool = False


@frozen(kw_only=True)
class FinishedCall:
    """A tool call and its result, which is not yet stored, for `after_tool`.

    Attributes:
        content: What the model is to see.
        details: JSON for the host, which the model never sees.
        usage: What the tool says that it spent, if anything.
        terminate: The tool or an earlier hook has asked to end the run after this round.
    """

    run: RunInfo
    id: str
    name: str
    args: dict[str, Any]
    content: tuple[Text | Image | File, ...]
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
    """A reply and the results of its calls, for `after_turn`.

    `appended` and `keep_going` are what earlier hooks asked for.
    """

    run: RunInfo
    message: AssistantMessage
    results: tuple[ToolResultMessage, ...]
    appended: tuple[Message, ...] = ()
    keep_going: bool = False


@frozen(kw_only=True)
class PlannedCompaction:
    """A compaction that is about to begin, for `before_compaction`.

    Attributes:
        messages: What is to be summarised.
        previous_summary: That of the compaction before, if there was one.
        instructions: What the caller of `Lane.compact` asked for.
        entry_ids: The entries of the whole context.
        first_kept_id: Where the context would be cut.
        summary: What an earlier hook supplied.
    """

    run: RunInfo
    reason: Literal["manual", "threshold", "overflow"]
    messages: Sequence[Message]
    previous_summary: str | None
    instructions: str | None
    entry_ids: tuple[str, ...]
    first_kept_id: str | None
    summary: str | None = None
