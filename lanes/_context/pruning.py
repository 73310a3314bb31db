"""Leaving old tool results out of requests. It goes in steps, and between them requests only grow."""

from collections.abc import Sequence

from attrs import evolve

from lanework.lanes._records.entries import Entry
from lanework.providers import AssistantMessage, Message, ToolResultMessage
from lanework.providers.token_estimates import BYTES_PER_TOKEN, estimate_tokens

# A shorter result is hardly longer than the note that would stand for it.
_SHORT_TOKENS = 100


def pruned(message: Message | None) -> Message | None:
    if not isinstance(message, ToolResultMessage) or estimate_tokens(message) <= _SHORT_TOKENS:
        return message
    return evolve(message, content=f"[The result of {message.call_id} is left out, to save room.]")


def next_step(
    entries: Sequence[Entry], messages: Sequence[Message | None], keep: int, enough: int, result_bytes: int
) -> int | None:
    """Return the `seq` up to which results should now be left out, if that saves `enough` tokens."""
    kept = saved = 0
    until, is_answered = None, False
    for entry, message in zip(reversed(entries), reversed(messages), strict=True):
        if message is None:
            continue
        tokens = min(estimate_tokens(message), result_bytes // BYTES_PER_TOKEN)
        # The model has not yet seen the results that follow its last reply.
        is_answered = is_answered or isinstance(message, AssistantMessage)
        kept += tokens
        if kept > keep and is_answered and isinstance(message, ToolResultMessage) and tokens > _SHORT_TOKENS:
            until, saved = until or entry.seq, saved + tokens
    return until if saved >= enough else None
