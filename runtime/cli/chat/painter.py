"""A lane's frames as the chat shows them on a terminal: replies as Markdown, and edits as diffs."""

import re
from collections.abc import Callable, Iterator
from itertools import groupby

from lanework.runtime.cli.chat.diffs import diff_lines
from lanework.runtime.cli.chat.markdown import LONGEST, last_block_start, markdown_lines
from lanework.runtime.cli.output import Line
from lanework.runtime.cli.text import counted
from lanework.runtime.cli.transcript import Json, Narrator, entry_lines, source_lines, streamed_lines
from lanework.runtime.toolkit import result_diff

_DIFF_LINES = 40
_MESSAGE_LINES = 20
_FENCE = re.compile(r"^ *(?:```|~~~).*\n", re.MULTILINE)
_VOID = Line("[That reply was dropped before its end.]", "notice")


class Painter(Narrator):
    """A reply that outgrows the screen is printed block by block as it streams, so that it can be read.

    Such text cannot be taken back. If its try then fails, a notice says that it is void.
    """

    _PROGRESS_LINES = 4

    def __init__(self, size: Callable[[], tuple[int, int]], *, after: int = 0) -> None:
        """`size` gives the width and the height that there is for the work under way."""
        super().__init__(after=after)
        self._size = size
        # By call, the diff that was shown for approval. The result's is shown only if it is another.
        self.previewed: dict[str, str] = {}
        # The beginning of the streamed reply that has been printed already.
        self._printed = ""
        self._next_look = 0
        self._after_reply = False

    def fold(self, frame: Json) -> list[Line]:
        lines = super().fold(frame)
        text = _first_text(self.view["partial"])
        # A frame may have an older, shorter copy of the same text, from the store.
        goes_on = text.startswith(self._printed) or self._printed.startswith(text)
        if self._printed and (not goes_on or self.view["status"] == "idle"):
            lines.append(_VOID)
            self._printed = ""
        if not text:
            self._next_look = 0
        return lines + self._overflow(text[len(self._printed) :])

    def _overflow(self, text: str) -> list[Line]:
        width, height = self._size()
        if not self._next_look <= len(text) <= LONGEST or text.count("\n") + len(text) // width < height:
            return []
        finished = text[: last_block_start(text)]
        # One long block of code would otherwise be parsed again for every frame.
        self._next_look = (len(text) - len(finished)) * 9 // 8
        self._printed += finished
        return [*markdown_lines(finished, width), Line("")] if finished.strip() else []

    def _entry_lines(self, entry: Json) -> list[Line]:
        message = entry.get("message", {})
        role = message.get("role")
        after_reply, self._after_reply = self._after_reply, role == "assistant"
        if role == "assistant":
            return list(self._reply_lines(message))
        lines = entry_lines(entry)
        if role == "user" and not entry.get("source"):
            return [Line("")] * after_reply + _shortened(lines[0])
        diff = result_diff(message)
        if diff and diff.text != self.previewed.pop(message["call_id"], None):
            lines += diff_lines(diff.text, limit=_DIFF_LINES)
        return lines

    def _reply_lines(self, reply: Json) -> Iterator[Line]:
        printed, self._printed = self._printed, ""
        if not _first_text(reply["content"]).startswith(printed):
            yield _VOID
            printed = ""
        for block in _joined(reply["content"], printed):
            if block["type"] != "text":
                yield from _plain_lines(reply | {"content": [block], "stop": None})
            elif block["text"].strip():
                yield from markdown_lines(block["text"], self._size()[0])
        yield from source_lines([reply])
        yield from _plain_lines(reply | {"content": []})

    def _partial_lines(self, width: int, height: int) -> Iterator[Line]:
        for block in _joined(self.view["partial"], self._printed):
            if block["type"] != "text":
                yield from streamed_lines(block)
            elif block["text"].strip():
                yield from markdown_lines(_tail(block["text"], width, height), width)


def _shortened(message: Line) -> list[Line]:
    """A pasted log would push the conversation out of the scrollback."""
    rows = message.text.split("\n")
    if len(rows) <= _MESSAGE_LINES:
        return [message]
    rest = f"> … {counted(len(rows) - _MESSAGE_LINES, 'more line')}"
    return [Line("\n".join(rows[:_MESSAGE_LINES]), message.style), Line(rest, "faint")]


def _plain_lines(reply: Json) -> list[Line]:
    return entry_lines({"type": "message", "message": reply})


def _joined(blocks: list[Json], printed: str = "") -> Iterator[Json]:
    """Text blocks in a row become one, since a list or a table may span them. The first loses `printed`."""
    for is_text, group in groupby(blocks, lambda block: block["type"] == "text"):
        if is_text:
            text = "\n".join([block["text"] for block in group])
            yield {"type": "text", "text": text[len(printed) :]}
            printed = ""
        else:
            yield from group


def _first_text(blocks: list[Json]) -> str:
    return next((block["text"] for block in _joined(blocks) if block["type"] == "text"), "")


def _tail(text: str, width: int, height: int) -> str:
    """As much of the end as can be seen, so that a redraw costs the same however long the reply is."""
    tail = "\n".join(text[-width * height :].split("\n")[-height - 1 :])
    fences = _FENCE.findall(text, 0, len(text) - len(tail))
    is_in_code = len(fences) % 2
    return fences[-1] + tail if is_in_code else tail
