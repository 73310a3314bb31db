"""A change to a file as a unified diff, in the form that git writes."""

import io
import json
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

from lanework.runtime.toolkit.changes import Change
from lanework.runtime.toolkit.text import Encoding

NO_LINE_END = "\\ No newline at end of file\n"

# About half a second's work.
_COMPARISONS = 2_000_000


def unified_diff(path: str, change: Change) -> str:
    """Return "" if the text stays the same."""
    old = _lines(change.old or b"") if change.old_is_whole else ["[A file that is too large to show.]\n"]
    new = _lines(change.new)
    if old == new and change.old is not None:
        return ""
    before = "/dev/null" if change.old is None else _quoted(f"a/{path}")
    return "".join([f"--- {before}\n+++ {_quoted(f'b/{path}')}\n", *_hunks(old, new)])


def _quoted(path: str) -> str:
    """A line end in a file's name must not pass for a line of the diff."""
    quoted = json.dumps(path, ensure_ascii=False)
    return path if quoted[1:-1] == path else quoted


def _lines(data: bytes) -> list[str]:
    if (encoding := Encoding.of(data)) is None:
        return [f"[{len(data):,} bytes that are not text.]\n"]
    return io.StringIO(data.removeprefix(encoding.mark).decode(encoding.name, "replace"), "\n").readlines()


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _Matcher(old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        yield f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@\n"
        for kind, old_from, old_to, new_from, new_to in group:
            if kind == "equal":
                yield from _marked(" ", old[old_from:old_to])
            else:
                yield from _marked("-", old[old_from:old_to])
                yield from _marked("+", new[new_from:new_to])


def _equal_lines(old: list[str], new: list[str]) -> int:
    differing = (count for count, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


def _span(start: int, end: int) -> str:
    if end - start == 1:
        return str(end)
    return f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line if line.endswith("\n") else f"{mark}{line}\n{NO_LINE_END}"


class _Matcher(SequenceMatcher[str]):
    """difflib takes quadratic time on a long file with many changes.

    So this compares only what lies between the equal ends, and once it has done its share of work it finds
    no more equal lines. The diff is then longer than it need be, and still right.
    """

    def __init__(self, old: list[str], new: list[str]) -> None:
        self._head = head = _equal_lines(old, new)
        self._tail = tail = _equal_lines(old[head:][::-1], new[head:][::-1])
        self._old = old[head : len(old) - tail]
        self._comparisons = 0
        super().__init__(None, self._old, new[head : len(new) - tail])

    def get_matching_blocks(self) -> list[Match]:
        *blocks, end = [
            Match(self._head + each.a, self._head + each.b, each.size)
            for each in super().get_matching_blocks()
        ]
        return [Match(0, 0, self._head), *blocks, end._replace(size=self._tail)]

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        if self._comparisons <= _COMPARISONS:
            places = self.b2j  # type: ignore[attr-defined]
            self._comparisons += sum(1 + len(places.get(line, ())) for line in self._old[alo:ahi])
        if self._comparisons > _COMPARISONS:
            return Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)
