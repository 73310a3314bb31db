"""A lane's context in memory, kept so that a turn costs only what it adds."""

import copy
import hashlib
from collections.abc import Sequence

from lanework.hooks.pipeline import Report
from lanework.lanes._context.healing import message_without
from lanework.lanes._context.memory_notes import is_change
from lanework.lanes._context.pruning import pruned
from lanework.lanes._context.sight import Sight
from lanework.lanes._records.entries import (
    MEMORY_CHANGE,
    MEMORY_SNAPSHOT,
    PRUNED,
    CompactionEntry,
    CustomEntry,
    Entry,
    MessageEntry,
)
from lanework.lanes._records.entry_sizes import size_of
from lanework.lanes._records.keys import StoredSetup
from lanework.lanes._records.limits import Limits
from lanework.lanes._records.state import Omission
from lanework.providers import (
    AssistantMessage,
    File,
    Image,
    Message,
    ModelInfo,
    ProviderToolCall,
    ToolSpec,
    to_json,
)
from lanework.providers.encoding import dumps
from lanework.providers.history import History, in_call_order
from lanework.providers.token_estimates import BYTES_PER_TOKEN, estimate_tokens

_QUICK_ATTACHMENT_BYTES = 64 * 1024


def context_entries(path: list[Entry]) -> list[Entry]:
    """Put a context path in the model's order: the newest summary, then what it kept and what followed."""
    summaries: list[Entry] = [entry for entry in path if isinstance(entry, CompactionEntry)]
    return summaries[-1:] + [entry for entry in path if not isinstance(entry, CompactionEntry)]


def stored_setup(system_prompt: str, tools: tuple[ToolSpec, ...]) -> StoredSetup:
    return StoredSetup(system_prompt=system_prompt, tools=[to_json(spec) for spec in tools])


class Derived:
    """A `History`, and the messages that it was made from."""

    def __init__(
        self, info: ModelInfo, system_prompt: str, tools: tuple[ToolSpec, ...], limits: Limits
    ) -> None:
        self.key = info, system_prompt, tools
        self.history = History(
            info, system_prompt, tools, result_bytes=limits.result_bytes, round_bytes=limits.round_bytes
        )
        self.source: list[Message] = []

    def extend(self, messages: Sequence[Message]) -> History:
        for message in messages[len(self.source) :]:
            self.add(message)
        return self.history

    def add(self, message: Message) -> None:
        self.source.append(message)
        self.history.add(message)


class Branch:
    """A lane's entries since its last compaction, with the messages and histories that are made from them.

    Each derived list remembers how far it has got, and is extended from there and not made anew.
    """

    def __init__(self, path: list[Entry], tip: str | None, limits: Limits) -> None:
        self.tip = tip
        self.last = path[-1] if path else None
        self.entries = context_entries(path)
        self._size = 0
        self._measured = 0
        self._limits = limits
        self._sight: Sight | None = None
        # What the engine's marks say: the memory's last snapshot and the changes since, and how far results
        # are pruned. `_counts_from` is the last entry that made the server's count of tokens too high.
        self.memory_notes: list[CustomEntry] = []
        self._pruned_until = self._counts_from = self._marks_read = 0
        self._projected: list[Message | None] = []
        self._messages: list[Message] = []
        # The number of the entry that each of those messages comes from.
        self._seqs: list[int] = []
        self._omissions: tuple[Omission, ...] = ()
        self._plain: Derived | None = None
        self._transformed: Derived | None = None
        self._setup: tuple[object, str] | None = None

    @property
    def size(self) -> int:
        """Roughly the bytes of its entries, each measured once, and of its own prompt and tools."""
        if self._measured < len(self.entries):
            self._size += sum(map(size_of, self.entries[self._measured :]))
            self._measured = len(self.entries)
        tokens = sum(each.history.overhead for each in (self._plain, self._transformed) if each)
        return self._size + tokens * BYTES_PER_TOKEN

    @property
    def has_reply(self) -> bool:
        return any(
            isinstance(each, MessageEntry) and each.message.role == "assistant" for each in self.entries
        )

    def follow(self, entries: Sequence[Entry]) -> None:
        """Take in committed entries that continue this branch. After a compaction it must be read again."""
        for entry in entries:
            if entry.parent_id == self.tip and not isinstance(entry, CompactionEntry):
                self.entries.append(entry)
                self.tip, self.last = entry.id, entry

    def project(self, sight: Sight, report: Report) -> list[Message | None]:
        """Bring the messages up to date, and return each entry's."""
        if self._read_marks() or self._sight is None or (sight is not self._sight and sight != self._sight):
            self._sight, self._plain = sight, None
            self._projected, self._messages, self._seqs = [], [], []
        for entry in self.entries[len(self._projected) :]:
            message = self._sight.message(entry, report)
            if entry.seq <= self._pruned_until:
                message = pruned(message)
            if self.memory_notes and entry.seq < self.memory_notes[0].seq and is_change(entry):
                message = None
            self._projected.append(message)
            # The model never sees a fragment, but a history is given it all the same, because it marks a
            # point at which a request was sent.
            if message is None and isinstance(entry, MessageEntry):
                reply = entry.message
                if isinstance(reply, AssistantMessage) and reply.is_fragment:
                    message = reply
            if message:
                self._messages.append(message)
                self._seqs.append(entry.seq)
        return self._projected

    def _read_marks(self) -> bool:
        """Take in the new marks, and return whether one changes what is seen of older entries."""
        has_changed = False
        for entry in self.entries[self._marks_read :]:
            if not isinstance(entry, CustomEntry):
                continue
            if entry.kind == MEMORY_SNAPSHOT:
                self.memory_notes, has_changed = [entry], True
            elif entry.kind == MEMORY_CHANGE and self.memory_notes:
                self.memory_notes.append(entry)
            elif entry.kind == PRUNED and isinstance(entry.data, int):
                self._pruned_until = min(entry.data, entry.seq)
                self._counts_from, has_changed = entry.seq, True
        self._marks_read = len(self.entries)
        return has_changed

    def messages(self, omissions: Sequence[Omission] = ()) -> list[Message]:
        projected = zip(self._projected, self.entries, strict=False)
        return in_call_order(
            [message_without(message, entry.seq, omissions) for message, entry in projected if message]
        )

    def history(
        self,
        info: ModelInfo,
        system_prompt: str,
        tools: tuple[ToolSpec, ...],
        omissions: tuple[Omission, ...] = (),
    ) -> History:
        plain = self._plain_for(info, system_prompt, tools, omissions)
        for position in range(len(plain.source), len(self._messages)):
            plain.add(message_without(self._messages[position], self._seqs[position], omissions))
        return plain.history

    def numbered(self, omissions: Sequence[Omission]) -> list[tuple[int, Message]]:
        """Return each message in stored order, after its entry's `seq`."""
        pairs = zip(self._seqs, self._messages, strict=True)
        return [(seq, message_without(message, seq, omissions)) for seq, message in pairs]

    def split_off_slow_work(
        self,
        info: ModelInfo,
        system_prompt: str,
        tools: tuple[ToolSpec, ...],
        omissions: tuple[Omission, ...],
    ) -> "Branch | None":
        """If `history` has large images or files to convert, return a twin on which a thread may call it.

        The twin takes the history with it, so this branch stays sound if the thread is left behind.
        """
        plain, size = self._plain_for(info, system_prompt, tools, omissions), 0
        for message in self._messages[len(plain.source) :]:
            for block in message.content:
                if isinstance(block, Image | File):
                    size += len(block.data)
        if size <= _QUICK_ATTACHMENT_BYTES:
            return None
        twin = copy.copy(self)
        twin._messages, twin._seqs, self._plain = list(self._messages), list(self._seqs), None
        return twin

    def take_back(self, twin: "Branch") -> None:
        if twin._sight == self._sight:
            self._plain, self._omissions = twin._plain, twin._omissions

    def _plain_for(
        self,
        info: ModelInfo,
        system_prompt: str,
        tools: tuple[ToolSpec, ...],
        omissions: tuple[Omission, ...],
    ) -> Derived:
        plain = self._plain
        if plain is None or plain.key != (info, system_prompt, tools) or self._omissions != omissions:
            plain = self._plain = Derived(info, system_prompt, tools, self._limits)
            self._omissions = omissions
        return plain

    def transformed(
        self, info: ModelInfo, system_prompt: str, tools: tuple[ToolSpec, ...], messages: Sequence[Message]
    ) -> History:
        """Return the history for what `transform_context` gave, extending the last one if it can."""
        last = self._transformed
        if (
            last is None
            or last.key != (info, system_prompt, tools)
            or messages[: len(last.source)] != last.source
        ):
            last = self._transformed = Derived(info, system_prompt, tools, self._limits)
        return last.extend(messages)

    def setup_digest(self, system_prompt: str, tools: tuple[ToolSpec, ...]) -> str:
        """Return the digest under which the `stored_setup` of these is kept."""
        if self._setup is None or self._setup[0] != (system_prompt, tools):
            text = dumps(stored_setup(system_prompt, tools))
            self._setup = (system_prompt, tools), hashlib.sha256(text.encode()).hexdigest()[:12]
        return self._setup[1]

    def tokens(self, history: History, model: str) -> int:
        """Estimate the next request: by its size, or from the server's count for the last one if more."""
        # The count on a reply from before the last compaction includes messages that are no longer sent.
        compacted_at = 0
        if self.entries and isinstance(self.entries[0], CompactionEntry):
            compacted_at = self.entries[0].seq
        for entry in reversed(self.entries):
            if entry.seq <= max(compacted_at, self._counts_from):
                break
            if isinstance(entry, MessageEntry) and isinstance(entry.message, AssistantMessage):
                reply = entry.message
                # A server that ran tools of its own counts the context once for each of its rounds.
                is_one_round = not any(isinstance(block, ProviderToolCall) for block in reply.content)
                if reply.model == model and not reply.is_fragment and is_one_round:
                    return max(history.tokens, reply.usage.total + _tokens_since_reply(history))
                break
        return history.tokens


def _tokens_since_reply(history: History) -> int:
    messages, tokens = history.messages(), 0
    for position in range(len(messages) - 1, -1, -1):
        if isinstance(message := messages[position], AssistantMessage):
            break
        tokens += estimate_tokens(message)
    return tokens
