"""The bytes of a request body. Each message is encoded once, however often it is sent."""

import operator
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from attrs import Factory, define

from lanework.providers.encoding import dumps
from lanework.providers.messages import AssistantMessage, Message, ToolResultMessage, UserMessage

Json = dict[str, Any]
# The results of one round are encoded together, because the APIs have rules about the whole round.
Part = UserMessage | AssistantMessage | list[ToolResultMessage]


@define
class EncodedHistory:
    """The messages of the last request, and their JSON."""

    messages: list[Message] = Factory(list)
    chunks: list[bytes] = Factory(list)

    def update(self, messages: Sequence[Message], encode: Callable[[Part], list[Json]]) -> list[bytes]:
        if len(messages) < len(self.messages) or not all(map(operator.is_, self.messages, messages)):
            self.messages, self.chunks = [], []
        new = messages[len(self.messages) :]
        self.chunks += [dumps(item).encode() for part in _parts(new) for item in encode(part)]
        self.messages += new
        return self.chunks


def _parts(messages: Sequence[Message]) -> list[Part]:
    parts: list[Any] = []
    for are_results, run in groupby(messages, lambda message: isinstance(message, ToolResultMessage)):
        members = list(run)
        parts += [members] if are_results else members
    return parts


def assemble(fields: Json, history_field: str, chunks: list[bytes]) -> bytes:
    """Return `fields` as JSON, with `chunks` after whatever `history_field` already lists."""
    head = dumps({name: value for name, value in fields.items() if name != history_field})
    opening = [dumps(item).encode() for item in fields.get(history_field, ())]
    return b"".join([f'{head[:-1]},"{history_field}":['.encode(), b",".join(opening + chunks), b"]}"])
