"""Where to cut a context, and how to write out what is cut. No I/O."""

from collections.abc import Iterable, Sequence

from attrs import frozen

from lanework.lanes._agents.compaction_policy import CompactionPolicy
from lanework.lanes._records.entries import CompactionEntry, CustomEntry, Entry
from lanework.lanes._records.state import LaneState
from lanework.providers import (
    AssistantMessage,
    File,
    Image,
    Message,
    ModelError,
    ModelInfo,
    ProviderToolCall,
    Text,
    ToolCall,
    ToolResultMessage,
    UserMessage,
)
from lanework.providers.encoding import dumps
from lanework.providers.history import History
from lanework.providers.result_bounds import bounded_content
from lanework.providers.token_estimates import estimate_tokens


@frozen(kw_only=True)
class Room:
    """A model's window in tokens, and how it is shared out. An unknown `window` has no threshold."""

    window: int | None
    overhead: int
    reserve: int
    keep: int
    automatic: bool
    # The server has refused the request, so estimates are known to be too low.
    overflowed: bool

    @staticmethod
    def of(
        policy: CompactionPolicy,
        info: ModelInfo,
        state: LaneState,
        history: History,
        *,
        overflowed: bool = False,
    ) -> "Room":
        window, reserve, keep = info.context_window, policy.reserve_tokens, policy.keep_tokens
        if state.learned_window is not None and state.learned_window[0] == info.name:
            window = min(state.learned_window[1], window or state.learned_window[1])
        if window is not None:
            reserve = min(reserve, window // 4)
            keep = max(0, min(keep, window // 4, (window - reserve - history.overhead) // 2))
        return Room(
            window=window,
            overhead=history.overhead,
            reserve=reserve,
            keep=keep,
            automatic=policy.automatic,
            overflowed=overflowed,
        )

    def is_crowded(self, tokens: int) -> bool:
        # If the system prompt and tools alone are past the threshold, no summary gets below it, and the lane
        # would compact before every request. It then compacts only when the server refuses a request.
        return (
            self.automatic and self.window is not None and self.overhead < self.window - self.reserve < tokens
        )

    def fits(self, tokens: int) -> bool:
        return self.window is None or self.overhead + tokens < self.window


def legal_cuts(messages: Sequence[Message | None]) -> list[int]:
    """Return each position at which a cut separates no result from its call, in rising order."""
    cuts, inside_round = [], False
    for position in range(len(messages) - 1, -1, -1):
        if isinstance(message := messages[position], ToolResultMessage):
            inside_round = True
        elif isinstance(message, AssistantMessage):
            inside_round = False
        if message is not None and not inside_round:
            cuts.append(position)
    return cuts[::-1]


def choose_cut(
    entries: Sequence[Entry], messages: Sequence[Message | None], room: Room, result_bytes: int
) -> int | None:
    """Return how many entries to summarise, or None if a summary cannot make room.

    `messages` has what the model sees of each entry, which for some is nothing. A cut is the position of
    the first entry that stays.
    """
    summarised = bool(entries) and isinstance(entries[0], CompactionEntry)
    present = [position for position, message in enumerate(messages) if message is not None]
    # Summarising the last summary alone would gain little, so a cut takes at least one message more.
    first_new = 1 if summarised else 0
    if len(present) <= first_new or not room.fits(0):
        return None
    # `kept[cut]` is the number of tokens that stay after a cut at that position.
    kept = [0] * (len(messages) + 1)
    for position in range(len(messages) - 1, -1, -1):
        kept[position] = kept[position + 1] + _tokens(messages[position], room, result_bytes)
    cuts = [cut for cut in legal_cuts(messages) if cut > present[first_new]]
    # Keeping at most half makes sure of progress when the estimate is too low or the context is small.
    affordable = [cut for cut in cuts if kept[cut] <= min(room.keep, kept[0] // 2)]

    def leaves_room(cut: int) -> bool:
        # After an overflow the estimates are known to be too low, so fitting by them is not enough.
        is_safe = kept[cut] <= kept[0] // 2 or not room.overflowed
        return is_safe and room.fits(kept[cut] + room.reserve)

    if affordable:
        # What stays reads best if it begins with a user's message.
        cut = next((cut for cut in affordable if isinstance(messages[cut], UserMessage)), affordable[0])
        unheard = next((each for each in cuts if each >= _unheard_from(messages)), cut)
        # What the model has not seen yet stays whole if it fits, even if that is more than `room.keep`.
        if unheard < cut and leaves_room(unheard):
            return unheard
        return cut
    if isinstance(messages[present[-1]], UserMessage):
        # What the person just said is never summarised before the model has seen it. If only the last
        # summary comes before it, and that is long, summarising the summary may still make room.
        if not cuts and summarised and kept[0] - kept[present[1]] > room.reserve:
            cuts = [present[1]]
        if cuts and room.fits(kept[cuts[-1]]):
            return cuts[-1]
        return None
    # Even the last round is more than should be kept. It stays if it fits, or else all is summarised.
    if cuts and leaves_room(cuts[-1]):
        return cuts[-1]
    return len(messages)


def _unheard_from(messages: Sequence[Message | None]) -> int:
    """Where what the model has not seen yet begins: after its last answer, or at its last calls."""
    for position in range(len(messages) - 1, -1, -1):
        if isinstance(reply := messages[position], AssistantMessage):
            return position if reply.tool_calls else position + 1
    return len(messages)


def _tokens(message: Message | None, room: Room, result_bytes: int) -> int:
    if message is None:
        return 0
    tokens = estimate_tokens(message, room.window)
    if isinstance(message, ToolResultMessage):
        # A long result is cut before the model sees it, so it counts only for what is left of it.
        return min(tokens, result_bytes // 4, room.window // 3 if room.window else tokens)
    return tokens


def overflow_message(room: Room, history: History, error: ModelError, *, tried: bool) -> str:
    window = f"the window of {room.window:,} tokens" if room.window else "the model's window"
    fixed = f"the fixed overhead of system prompt and tool schemas is about {room.overhead:,} tokens"
    if not room.fits(0):
        why = f"Compaction cannot help: {fixed}. Shorten them, or use a larger model."
    elif not room.automatic:
        why = "Automatic compaction is off; call compact()."
    else:
        rest = f"the messages that must stay are about {history.tokens - room.overhead:,}"
        why = f"Compaction {'did not' if tried else 'cannot'} make room: {fixed}, and {rest}."
    return f"The request does not fit {window}. {why} The model said: {error}"


def noted_files(entries: Iterable[Entry]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the files only read, and those changed."""
    read: set[str] = set()
    changed: set[str] = set()
    for entry in entries:
        if not isinstance(entry, CustomEntry):
            read.update(entry.files_read)
            changed.update(entry.files_changed)
    return tuple(sorted(read - changed)), tuple(sorted(changed))


def transcript(messages: Iterable[Message], result_bytes: int) -> str:
    """Write messages out as one text, which a model will summarise rather than continue."""
    lines = []
    for message in messages:
        if isinstance(message, ToolResultMessage):
            speaker = f"{'Error from' if message.is_error else 'Result of'} {message.name}"
            content: Sequence[object] = bounded_content(message, result_bytes)
        else:
            speaker, content = message.role.capitalize(), message.content
        for block in content:
            if isinstance(block, Text) and block.text.strip():
                lines.append(f"[{speaker}] {block.text}")
            elif isinstance(block, Image):
                lines.append(f"[{speaker}] (an image)")
            elif isinstance(block, File):
                lines.append(f"[{speaker}] (the file {block.name or block.media_type})")
            elif isinstance(block, ProviderToolCall):
                lines.append(f"[{speaker}] {block.text[:result_bytes]}")
            elif isinstance(block, ToolCall):
                lines.append(f"[Assistant calls {block.name}] {dumps(block.args)}")
    return "\n\n".join(lines)


def next_piece(text: str, start: int, size: int) -> str:
    """Return up to `size` bytes from character `start` on, ending between two messages if that is near."""
    piece = text[start : start + size]
    while len(piece) > 1:
        excess = len(piece.encode(errors="surrogatepass")) - size
        if excess <= 0:
            break
        # A character has at most four bytes, so at least this many have to go.
        surplus = (excess + 3) // 4
        piece = piece[: max(1, len(piece) - surplus)]
    boundary = piece.rfind("\n\n[") if start + len(piece) < len(text) else -1
    return piece[:boundary] if boundary > len(piece) // 2 else piece
