"""Fitting a lane's conversation to a voice model, which has less room and takes fewer kinds of content."""

from collections.abc import Sequence
from typing import TypeVar

from attrs import evolve, frozen

from lanework.providers import AssistantMessage, File, Image, Message, Text, ToolCall, ToolResultMessage
from lanework.providers.documents import as_text
from lanework.providers.encoding import without_surrogates
from lanework.providers.images import image_note
from lanework.providers.result_bounds import bounded_content
from lanework.providers.token_estimates import estimate_tokens

_M = TypeVar("_M", bound=Message)


@frozen(kw_only=True)
class Room:
    """How much history a connection can begin with."""

    tokens: int
    messages: int
    takes_images: bool

    def last_that_fit(self, messages: Sequence[Message], share: float = 1.0) -> list[Message]:
        tokens, count = 0, 0
        for message in reversed(messages):
            tokens += estimate_tokens(message)
            if tokens > self.tokens * share or count + 1 > self.messages * share:
                break
            count += 1
        return list(messages[len(messages) - count :])

    def fitted(self, messages: Sequence[Message], *, has_summary: bool) -> list[Message]:
        """Leave out the oldest messages until the rest fit, but keep a summary ahead of them."""
        head = self.last_that_fit(messages[:1], 0.5) if has_summary else []
        left = evolve(
            self, tokens=self.tokens - sum(map(estimate_tokens, head)), messages=self.messages - len(head)
        )
        return _in_pairs([*head, *left.last_that_fit(messages[len(head) :])])


def plain(message: _M, *, takes_images: bool, result_bytes: int) -> _M:
    """Return the message with text in place of all that the model cannot take. Reading a PDF is slow."""
    content: list[Text | Image | ToolCall] = []
    for block in message.content:
        if isinstance(block, File):
            content.append(as_text(block, result_bytes))
        elif isinstance(block, Image):
            is_taken = takes_images and not isinstance(message, ToolResultMessage)
            content.append(block if is_taken else image_note("it cannot be shown in a voice call"))
        elif isinstance(block, ToolCall):
            content.append(block)
        elif isinstance(block, Text) and block.text.strip():
            content.append(Text(without_surrogates(block.text)))
    message = evolve(message, content=content)
    if isinstance(message, ToolResultMessage):
        return evolve(message, content=bounded_content(message, result_bytes) or "(no output)")
    return message


def _in_pairs(messages: Sequence[Message]) -> list[Message]:
    """Drop each call that lacks its result, each result that lacks its call, and what is then empty."""
    answered = {each.call_id for each in messages if isinstance(each, ToolResultMessage)}
    asked: set[str] = set()
    paired: list[Message] = []
    for message in messages:
        if isinstance(message, AssistantMessage):
            kept = [each for each in message.content if not isinstance(each, ToolCall) or each.id in answered]
            message = evolve(message, content=kept)
            asked.update(call.id for call in message.tool_calls)
        if message.content and (not isinstance(message, ToolResultMessage) or message.call_id in asked):
            paired.append(message)
    return paired
