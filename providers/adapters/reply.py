"""A reply while it streams in. Each API's reader fills it from that API's events."""

import json
from abc import ABC, abstractmethod
from typing import Any, Literal

from attrs import Factory, define

from lanework.providers.encoding import checked_json
from lanework.providers.errors import ModelError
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
from lanework.providers.model import Delta

BlockKind = Literal["text", "thinking", "tool_call", "provider_tool_call"]
_Label = tuple[Literal["text", "thinking", "tool_call"], int, str]  # all of a delta but its text
_MOST_TOKENS = 10**12


@define
class Draft:
    """One block so far. It gets its `index` in the reply when it first has something to show or keep.

    The pieces of a "provider_tool_call" are its arguments as JSON, as for any call, but they make no deltas.
    """

    kind: BlockKind
    name: str = ""
    id: str = ""
    opaque: dict[str, Any] | None = None
    pieces: list[str] = Factory(list)
    index: int | None = None
    citations: list[Citation] = Factory(list)  # of text
    result: str = ""  # of a provider's tool

    @property
    def text(self) -> str:
        # The round trip joins a surrogate pair that was split between two pieces.
        return "".join(self.pieces).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


class ReplyReader(ABC):
    """Folds events into a reply, with no I/O."""

    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self._unreported: list[tuple[_Label, list[str]]] = []  # runs of pieces, each of one block
        self.progress = 0  # grows with content, and not with keep-alive events
        self.usage: Usage | None = None
        self.tier: dict[str, str] = {}
        self.stop: StopReason | None = None  # set once the reply is whole
        self.failure: ModelError | None = None  # raised at the end, so that usage is still read
        self.finished = False  # nothing more needs reading
        self.window_is_full = False  # the server said that the context window cut the reply
        self.tool_uses: dict[str, int] = {}  # the billable uses of provider tools so far, as "web_search": 2
        self.billed: float | None = None  # the whole cost in US dollars, if the server states it

    @abstractmethod
    def read(self, event: dict[str, Any]) -> None:
        """Take one event. Raise `ModelError` if it reports one."""

    def place(self, draft: Draft) -> int:
        self.progress += 1
        if draft.index is None:
            draft.index = len(self.drafts)
            self.drafts.append(draft)
            if draft.kind == "tool_call":
                self._unreported.append((("tool_call", draft.index, draft.name), [""]))
        return draft.index

    def write(self, draft: Draft, text: str | None) -> None:
        if not text:
            return
        if not isinstance(text, str):
            raise TypeError("expected text")
        index = self.place(draft)
        draft.pieces.append(text)
        if draft.kind == "provider_tool_call":
            return
        label, runs = (draft.kind, index, draft.name), self._unreported
        # The empty delta that opens a call stays by itself.
        if runs and runs[-1][0] == label and runs[-1][1][0]:
            runs[-1][1].append(text)
        else:
            runs.append((label, [text]))

    def take_deltas(self) -> tuple[list[Delta], int]:
        """Return what was written since the last call, joined block by block, and how many pieces it was."""
        deltas, total = [], 0
        for (kind, index, name), pieces in self._unreported:
            deltas.append(Delta(kind, index, "".join(pieces), str(name)))
            total += len(pieces)
        self._unreported.clear()
        return deltas, total

    def cite(self, draft: Draft, url: object, title: object = "", quote: object = "") -> None:
        """Add a source to a text, once however often the server names it."""
        citation = Citation(str(url or ""), str(title or ""), quote=str(quote or ""))
        if citation != Citation("") and citation not in draft.citations:
            draft.citations.append(citation)
            self.progress += 1

    def message(self, model: str, usage: Usage) -> AssistantMessage:
        if self.failure:
            raise self.failure
        if self.stop is None:
            raise ModelError("network", "The connection closed before the reply was complete.")
        cut = self.drafts[-1] if self.drafts and self.stop == "length" else None
        blocks = [_block(draft, cut=draft is cut) for draft in self.drafts]
        calls = any(isinstance(block, ToolCall) for block in blocks)
        # A reader sets "tool_use" when the server says that it stopped for a call.
        if self.stop == "tool_use" and not calls:
            problem = "The server said that the model called a tool, but it sent no call."
            raise ModelError("unknown", problem, retryable=True)
        stop = "tool_use" if calls and self.stop != "length" else self.stop
        return AssistantMessage(blocks, model=model, stop=stop, usage=usage)


def refusal(reason: object = None) -> ModelError:
    return ModelError("refusal", f"The model refused: {reason}" if reason else "The model refused to answer.")


def count(value: Any) -> int:
    """Return a token count from a field that may be missing or null."""
    if (tokens := int(value or 0)) > _MOST_TOKENS:
        raise OverflowError("no request has that many tokens")
    return max(tokens, 0)


def _block(draft: Draft, *, cut: bool) -> ReplyBlock:
    text = draft.text
    if draft.kind == "text":
        return Text(text, opaque=draft.opaque, citations=draft.citations)
    if draft.kind == "thinking":
        return Thinking(text, opaque=draft.opaque)
    if draft.kind == "provider_tool_call":
        return ProviderToolCall(
            str(draft.name), parse_arguments(text) or {}, draft.result, opaque=draft.opaque
        )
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
