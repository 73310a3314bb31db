"""Checks on all that a model hands back: its description, deltas, reply, usage and error.

A host may write its own model, so none of these can be trusted to fit its annotations, and one value that
cannot be stored would fail a commit. Each check returns a plain copy, of Lanework's own classes, or raises
`UsageError`. They run on every turn, so they look at the fields directly and never encode anything.
"""

import json
import math
from typing import Any, TypeVar, get_args

from lanework.providers.encoding import brief, checked_json, checked_usage, is_number
from lanework.providers.errors import ModelError, UsageError
from lanework.providers.messages import (
    AssistantMessage,
    Citation,
    ProviderToolCall,
    ReplyBlock,
    StopReason,
    Text,
    Thinking,
    ToolCall,
    Usage,
)
from lanework.providers.model import Delta, ModelInfo
from lanework.providers.price import Price
from lanework.providers.profiles import Profile

_STOP_REASONS = get_args(StopReason)
_DELTA_KINDS = ("text", "thinking", "tool_call")
_COUNTS = ("input", "output", "cache_read", "cache_write", "reasoning")
# The largest whole number that every reader of JSON keeps exactly.
_MAX_WHOLE = 2**53

_Record = TypeVar("_Record")


def checked_info(info: object) -> ModelInfo:
    info = _instance(info, ModelInfo, "The result of describe()")
    levels = info.thinking_levels
    if not isinstance(levels, tuple | list | set | frozenset):
        raise UsageError(f"The thinking_levels must be a tuple, not {brief(levels)}.")
    named: Any = tuple([checked_string(level, "A thinking level") for level in levels])
    return ModelInfo(
        checked_string(info.name, "The name in a ModelInfo"),
        context_window=_window(info.context_window),
        images=bool(info.images),
        thinking_levels=named,
        files=tuple([checked_string(kind, "A file's media type") for kind in info.files]),
        native_output=bool(info.native_output),
        profile=_instance(info.profile, Profile, "The profile in a ModelInfo"),
        price=info.price and _instance(info.price, Price, "The price in a ModelInfo"),
        fast_price=info.fast_price and _instance(info.fast_price, Price, "The fast_price in a ModelInfo"),
        added_tokens=max(0, int(info.added_tokens)),
    )


def checked_delta(delta: Any) -> Delta:
    if (
        type(delta) is Delta
        and type(delta.text) is type(delta.name) is type(delta.kind) is str
        and delta.kind in _DELTA_KINDS
        and type(delta.index) is int
        and -_MAX_WHOLE < delta.index < _MAX_WHOLE
    ):
        return delta
    delta = _instance(delta, Delta, "A delta")
    if not isinstance(delta.index, int) or abs(delta.index) >= _MAX_WHOLE:
        raise UsageError(f"The index of a delta must be a whole number, not {brief(delta.index)}.")
    return Delta(
        _one_of(delta.kind, _DELTA_KINDS, "The kind of a delta"),
        int(delta.index),
        checked_string(delta.text, "The text of a delta"),
        checked_string(delta.name or "", "The name in a delta"),
    )


def checked_reply(reply: object, model: str) -> AssistantMessage:
    """`model` is the name to use if the reply gives none."""
    reply = _instance(reply, AssistantMessage, "The reply")
    return AssistantMessage(
        [_block(block) for block in reply.content],
        model=checked_string(reply.model or model, "The reply's model"),
        stop=_one_of(reply.stop, _STOP_REASONS, "The reply's stop"),
        usage=checked_spending(reply.usage),
        error=_optional_string(reply.error, "The reply's error"),
        prefix=_optional_string(reply.prefix, "The reply's prefix"),
    )


def checked_spending(usage: object) -> Usage:
    """A model may estimate its tokens, as in `len(text) / 4`, so a fraction is rounded down."""
    try:
        return checked_usage(usage)
    except UsageError:
        if not (isinstance(usage, Usage) and all(is_number(getattr(usage, name)) for name in _COUNTS)):
            raise
    counts = {name: math.floor(getattr(usage, name)) for name in _COUNTS}
    return checked_usage(Usage(**counts, cost=usage.cost))


def plain_failure(error: ModelError) -> ModelError:
    """Return a copy that is safe to store and act on. One with an odd field says so, and is not retried."""
    try:
        message = str.__str__(str(error))
    except Exception as problem:
        message = f"The model raised a {type(error).__name__} whose __str__ raised {type(problem).__name__}."
    kind: Any = "unknown"
    try:
        kind = checked_string(error.kind, "The kind of a ModelError")
        wait = error.retry_after
        if not (wait is None or is_number(wait)):
            raise UsageError(f"The retry_after must be a finite number of seconds, not {brief(wait)}.")
        return ModelError(
            kind,
            message,
            retryable=bool(error.retryable),
            retry_after=wait,
            context_window=_window(error.context_window or None),
            refused=_optional_string(getattr(error, "refused", None), "What a ModelError says was refused"),
        )
    except Exception as problem:  # A subclass may lack a field altogether.
        return ModelError(kind, f"{message} (The model's error is malformed: {problem})", retryable=False)


def checked_string(value: object, what: str) -> str:
    if type(value) is str:
        return value
    if not isinstance(value, str):
        raise UsageError(f"{what} must be a string, not {brief(value)}.")
    return str.__str__(value)


def _block(block: object) -> ReplyBlock:
    if isinstance(block, Text):
        text = checked_string(block.text, "The text of a Text")
        return Text(text, opaque=_opaque(block.opaque), citations=map(_citation, block.citations))
    if isinstance(block, Thinking):
        return Thinking(checked_string(block.text, "The text of a Thinking"), opaque=_opaque(block.opaque))
    if isinstance(block, ToolCall):
        return _call(block)
    if isinstance(block, ProviderToolCall):
        what = "The args of a ProviderToolCall"
        return ProviderToolCall(
            checked_string(block.name, "The name of a ProviderToolCall"),
            checked_json(_instance(block.args, dict, what), what),
            checked_string(block.result, "The result of a ProviderToolCall"),
            opaque=_opaque(block.opaque),
        )
    raise UsageError(f"A reply holds Text, Thinking and ToolCall blocks, not {type(block).__name__}.")


def _citation(citation: object) -> Citation:
    citation = _instance(citation, Citation, "A citation")
    return Citation(
        checked_string(citation.url, "The url of a Citation"),
        checked_string(citation.title, "The title of a Citation"),
        quote=checked_string(citation.quote, "The quote of a Citation"),
    )


def _call(call: ToolCall) -> ToolCall:
    """Arguments that cannot be stored fail their own call, and not the whole reply."""
    malformed = _optional_string(call.malformed, "The malformed text of a ToolCall")
    given = call.args
    # Some models encode their arguments twice, so that the text is a JSON string with the object inside.
    if malformed and malformed.lstrip().startswith('"') and (meant := _object_within(malformed)) is not None:
        given, malformed = meant, None
    try:
        args = checked_json(given, "The arguments")
        if not isinstance(args, dict):
            raise UsageError(brief(call.args))
    except UsageError as error:
        args, malformed = {}, str(error)
    # The engine gives each call an id of its own, so an odd one does no harm.
    call_id = call.id if type(call.id) is str else ""
    name = checked_string(call.name, "The name of a ToolCall")
    return ToolCall(name, args, id=call_id, malformed=malformed, opaque=_opaque(call.opaque))


def _object_within(value: Any) -> dict[str, Any] | None:
    try:
        while isinstance(value, str):
            value = json.loads(value)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _opaque(opaque: object) -> dict[str, Any] | None:
    if opaque is None:
        return None
    copy: dict[str, Any] = checked_json(_instance(opaque, dict, "A block's opaque"), "A block's opaque")
    return copy


def _window(tokens: Any) -> int | None:
    if tokens is None or tokens == math.inf:
        return None
    if not (is_number(tokens) and 1 <= tokens < _MAX_WHOLE):
        raise UsageError(f"The context_window must be a positive number of tokens, not {brief(tokens)}.")
    return int(tokens)


def _instance(value: object, kind: type[_Record], what: str) -> _Record:
    if not isinstance(value, kind):
        raise UsageError(f"{what} must be of type {kind.__name__}, not {type(value).__name__}.")
    return value


def _optional_string(value: object, what: str) -> str | None:
    return None if value is None else checked_string(value, what)


def _one_of(value: object, choices: tuple[str, ...], what: str) -> Any:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{what} must be one of {', '.join(choices)}, not {brief(value)}.")
    return str.__str__(value)
