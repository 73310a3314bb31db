"""What both protocols show of the branch's messages, and under which ids."""

from collections.abc import Iterable
from typing import Literal, TypeGuard

from attrs import frozen

from lanework.lanes import Entry, MessageEntry
from lanework.providers import (
    AssistantMessage,
    Citation,
    ProviderToolCall,
    Text,
    Thinking,
    ToolCall,
    UserMessage,
)

Prose = Literal["thinking", "text"]
PROSE: tuple[Prose, ...] = ("thinking", "text")


def reply_id(follows: MessageEntry | None) -> str:
    return f"{follows.id}-reply" if follows else "first-reply"


def is_from_user(entry: Entry) -> TypeGuard[MessageEntry]:
    return isinstance(entry, MessageEntry) and isinstance(entry.message, UserMessage)


def messages_of(entries: Iterable[Entry]) -> list[MessageEntry]:
    return [entry for entry in entries if isinstance(entry, MessageEntry)]


def client_id(entry: MessageEntry, protocol: str) -> str | None:
    """Return the id that a client of `protocol` gave to this message, if one sent it."""
    source, _, id = (entry.request_id or "").partition("/")
    return id if source.partition("@")[0] == protocol else None


@frozen
class Reply:
    id: str
    message: AssistantMessage
    agent: str | None

    def prose(self, kind: Prose) -> str:
        wanted = Text if kind == "text" else Thinking
        return "".join(block.text for block in self.message.content if isinstance(block, wanted))

    @property
    def calls(self) -> list[ToolCall]:
        """A fragment's calls never run, so they are not shown."""
        return [] if self.message.is_fragment else self.message.tool_calls

    @property
    def provider_calls(self) -> dict[str, ProviderToolCall]:
        """By an id made for each. They are sent with their results, so that no client tries to run them."""
        blocks = enumerate(self.message.content)
        return {f"{self.id}-{index}": block for index, block in blocks if isinstance(block, ProviderToolCall)}

    @property
    def citations(self) -> list[Citation]:
        return [each for block in self.message.content if isinstance(block, Text) for each in block.citations]
