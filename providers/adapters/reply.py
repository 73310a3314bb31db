"""A reply while it streams in. Each API's reader fills it from that API's events."""

import json
from abc import ABC, abstractmethod
from typing import Any, Literal

from attrs import Factory, define

from lanework.providers.encoding import checked_json
from lanework.providers.errors import ModelError
from lanework.providers.messages import AssistantMessage, StopReason, Text, Thinking, ToolCall, Usage
from lanework.providers.model import Delta

BlockKind = Literal["text", "thinking", "tool_call"]


@define
class Draft:
    """One block so far. It gets its `index` in the reply when it first has something to show or keep."""

    kind: BlockKind
    name: str = ""
    id: str = ""
    opaque: dict[str, Any] | None = None
    pieces: list[str] = Factory(list)
    index: int | None = None

    @property
    def text(self) -> str:
        # The round trip joins a surrogate pair that was split between two pieces.
        return "".join(self.pieces).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


class ReplyReader(ABC):
    """Folds events into a reply, with no I/O."""

    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self.deltas: list[Delta] = []  # not yet reported
        self.progress = 0  # grows with content, and not with keep-alive events
        self.usage: Usage | None = None
        self.tier: dict[str, str] = {}
        self.stop: StopReason | None = None  # set once the reply is whole
        self.failure: ModelError | None = None  # raised at the end, so that usage is still read
        self.finished = False  # nothing more needs reading

    @abstractmethod
    def read(self, event: dict[str, Any]) -> None:
        """Take one event. Raise `ModelError` if it reports one."""

    def place(self, draft: Draft) -> int:
        self.progress += 1
        if draft.index is None:
            draft.index = len(self.drafts)
            self.drafts.append(draft)
            if draft.kind == "tool_call":
                self.deltas.append(Delta("tool_call", draft.index, "", draft.name))
        return draft.index

    def write(self, draft: Draft, text: str | None) -> None:
        if not text:
            return
        if not isinstance(text, str):
            raise TypeError("expected text")
        index = self.place(draft)
        draft.pieces.append(text)
        self.deltas.append(Delta(draft.kind, index, text, draft.name))

    def message(self, model: str, usage: Usage) -> AssistantMessage:
        if self.failure:
            raise self.failure
        if self.stop is None:
            raise ModelError("network", "The connection closed before the reply was complete.")
        cut = self.drafts[-1] if self.drafts and self.stop == "length" else None
        blocks = [_block(draft, cut=draft is cut) for draft in self.drafts]
        calls = any(isinstance(block, ToolCall) for block in blocks)
        stop = "tool_use" if calls and self.stop != "length" else self.stop
        return AssistantMessage(blocks, model=model, stop=stop, usage=usage)


def refusal(reason: object = None) -> ModelError:
    return ModelError("refusal", f"The model refused: {reason}" if reason else "The model refused to answer.")


def count(value: Any) -> int:
    """Return a token count from a field that may be missing or null."""
    return max(int(value or 0), 0)


def _block(draft: Draft, *, cut: bool) -> Text | Thinking | ToolCall:
    text = draft.text
    if draft.kind == "text":
        return Text(text, opaque=draft.opaque)
    if draft.kind == "thinking":
        return Thinking(text, opaque=draft.opaque)
    # No text means no arguments, unless the token limit came before they did.
    args = parse_arguments(text) if text.strip() or cut else {}
    malformed = text if args is None else None
    return ToolCall(str(draft.name), args or {}, id=str(draft.id), malformed=malformed, opaque=draft.opaque)


def parse_arguments(text: str) -> dict[str, Any] | None:
    try:
        args = checked_json(json.loads(text), "The argument text")
    except (ValueError, RecursionError):
        return None
    return args if isinstance(args, dict) else None
