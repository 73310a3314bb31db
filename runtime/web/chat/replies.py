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
# The `request_id` of a message that holds an AG-UI client's context starts with this.
CONTEXT = "ag-ui-context"


def reply_id(follows: MessageEntry | None) -> str:
    return f"{follows.id}-reply" if follows else "first-reply"


def is_shown(entry: MessageEntry) -> bool:
    """Notes for the model are left out, and so is the placeholder for an answer that a hook sent back."""
    return entry.source is None and entry.withheld is None and client_id(entry, CONTEXT) is None


def is_from_user(entry: Entry) -> TypeGuard[MessageEntry]:
    return isinstance(entry, MessageEntry) and isinstance(entry.message, UserMessage) and is_shown(entry)


def opens_turn(entry: MessageEntry) -> bool:
    """Whether the replies after it are a new message to a page. After a correction, the same one goes on."""
    return isinstance(entry.message, UserMessage) and entry.source != "correction"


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
