"""What a hook may return. None always means "change nothing"."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from attrs import field, frozen
from attrs.validators import and_, deep_iterable, in_, instance_of, min_len, optional

from lanework.providers import (
    AssistantMessage,
    File,
    Image,
    Message,
    Text,
    ToolResultMessage,
    Usage,
    UserMessage,
)
from lanework.providers.encoding import brief, is_number
from lanework.providers.errors import UsageError

# The default of `ReplaceResult.details`. None cannot serve, since a hook may set the details to None.
UNCHANGED: Any = ...


def _as_messages(messages: str | Message | Iterable[str | Message]) -> tuple[Message, ...]:
    if isinstance(messages, str | UserMessage | AssistantMessage | ToolResultMessage):
        messages = [messages]
    return tuple([UserMessage(item) if isinstance(item, str) else item for item in messages])


def _as_timeout(seconds: float | None) -> float | None:
    if seconds is None or seconds == math.inf:
        return None
    if not (is_number(seconds) and seconds >= 0):
        raise UsageError(f"timeout must be a number of seconds, not {brief(seconds)}.")
    return seconds


@frozen
class Refuse:
    """From `before_request`: send nothing, and fail the run with this `kind`.

    As for any failed run, `Lane.prompt` then raises `RunFailed`. From `before_answer` it drops the reply and
    fails the run likewise. From `before_input` it stores nothing, and the verb raises `InputRefused`.

    Args:
        reason: The message of the run's failure.
        kind: "hook", or "budget" for a limit on spending.
    """

    reason: str = field(validator=instance_of(str))
    kind: Literal["hook", "budget"] = field(default="hook", kw_only=True, validator=in_(("hook", "budget")))


@frozen
class Revise:
    """From `before_answer`: withhold the reply, and have the model answer again with this `feedback`.

    The feedback becomes a message in the history, so keep out of it what people must not see. A third
    `Revise` in a row fails the run as "hook".

    History shows a placeholder for the reply. Its text is stored for the model alone, so
    `Lane.context_messages` and `Lane.request_for` have it.
    """

    feedback: str = field(validator=and_(instance_of(str), min_len(1)))


@frozen(kw_only=True)
class ReplaceContext:
    """From `transform_context`: use these for this request only.

    A field that is None stays as it was. To replace only the messages, a hook can return a plain list.
    """

    messages: Sequence[Message] | None = None
    system_prompt: str | None = field(default=None, validator=optional(instance_of(str)))


@frozen
class Block:
    """From `before_tool`: do not run the call, and tell the model why.

    Args:
        reason: What the model reads in the call's error result.
        terminate: Also complete the run after this round, with no further request.
    """

    reason: str = field(validator=instance_of(str))
    terminate: bool = field(default=False, kw_only=True, converter=bool)


@frozen
class Rewrite:
    """From `before_tool`: run the call with these arguments, which are validated again.

    `args` replaces all of them, and later hooks see the new ones. Invalid ones block the call.
    """

    args: dict[str, Any] = field(validator=instance_of(dict))


@frozen
class AskApproval:
    """From `before_tool`: let the call wait for `Lane.approve` or `Lane.deny`.

    The request is stored, so the wait outlives the process.

    Args:
        reason: What to show to the person who decides.
        timeout: Seconds after which a call that nobody has approved is denied.

    Raises:
        UsageError: `timeout` is not a number of 0 or more.
    """

    reason: str = field(default="", validator=instance_of(str))
    timeout: float | None = field(default=None, kw_only=True, converter=_as_timeout)


@frozen(kw_only=True)
class ReplaceResult:
    """From `after_tool`: replace the fields given, and keep the rest.

    Args:
        content: What the model sees: a string, or a list of strings, `Text` and `Image`.
        details: JSON for the host. Here None is a value, and clears them.
        is_error: Whether the model is told that the call failed.
        usage: What the call spent.
        terminate: Complete the run after this round, with no further request.
    """

    content: str | Sequence[str | Text | Image | File] | None = None
    details: Any = UNCHANGED
    is_error: bool | None = field(default=None, validator=optional(instance_of(bool)))
    usage: Usage | None = field(default=None, validator=optional(instance_of(Usage)))
    terminate: bool = field(default=False, converter=bool)


@frozen
class Append:
    """From `after_turn`: add messages to the history before the next request.

    Args:
        messages: One or several user or assistant messages. A string stands for a `UserMessage`.
        keep_going: Take another turn even if the reply was a final answer.
    """

    messages: tuple[Message, ...] = field(
        default=(),
        converter=_as_messages,
        validator=deep_iterable(instance_of((UserMessage, AssistantMessage))),
    )
    keep_going: bool = field(default=False, kw_only=True, converter=bool)


@frozen
class Decline:
    """From `before_compaction`: leave the context as it is."""


@frozen
class Summary:
    """From `before_compaction`: use this text as the summary, so that no model is asked for one.

    Args:
        text: The summary. An empty one counts as the hook's failure.
        first_kept_id: Another place to cut, from the payload's `entry_ids`. A cut inside a round moves back
            to the start of that round.
    """

    text: str = field(validator=instance_of(str))
    first_kept_id: str | None = field(default=None, kw_only=True)
