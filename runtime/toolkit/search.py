"""The tools `grep`, `find` and `ls`. Each stops as soon as it has a page, or after a fixed time."""

import re
import time
from collections.abc import Callable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
from attrs import frozen

from lanework.lanes import Tool, ToolContext, ToolResult, tool
from lanework.providers import UsageError
from lanework.runtime.toolkit.changes import MAX_FILE_BYTES, bytes_at
from lanework.runtime.toolkit.options import Folder, checked_root, checked_seconds, folder_of
from lanework.runtime.toolkit.results import PAGE_BYTES
from lanework.runtime.toolkit.root import Place, act_at
from lanework.runtime.toolkit.text import SAMPLE_BYTES, Encoding
from lanework.runtime.toolkit.tree import Found, may_open, walk

if TYPE_CHECKING:
    import regex

_LINE_CHARACTERS = 400
_MOST_CONTEXT = 20
_LOOKS_AROUND = re.compile(r"\(\?<?!|\\[AZz]")


def search_tools(root: Folder | None = None, *, timeout: float = 30) -> list[Tool]:
    """Return the tools `grep`, `find` and `ls`, which leave out what git ignores and reach only `root`.

    They need no program, ask for no approval, and return at most 40,000 bytes.

    Example:
        agent = Agent(model=model, tools=[*file_tools("project"), *search_tools("project")])

    Args:
        root: The folder that they search. By default the lane's folder, `ToolContext.cwd`.
        timeout: Seconds after which a search returns what it has found so far.

    Raises:
        UsageError: `root` is not a folder that exists, or `timeout` is not above 0.

    Notes:
        The tools obey `.gitignore` files and `.git/info/exclude` from the repository's top down, for tracked
        files too, but not a user's global ignore file. They follow no link that they come across. The model
        may change the number of results with `limit`.

        `grep` also takes `path`, `glob`, `ignore_case`, `literal` and `context`, and cuts a line to the 400
        characters around its match. It reads the encodings that `read` does, skips binary files and the
        database, and names files over 32 MiB as not searched.
    """
    search = _SearchTools(checked_root(root, "root"), checked_seconds(timeout, "timeout"))
    return [
        tool(function, replay="safe", read_only=True, label=label)
        for function, label in ((search.grep, "Grep"), (search.find, "Find"), (search.ls, "List"))
    ]


@frozen
class _Search:
    """One call's root and deadline."""

    root: Path
    deadline: float

    def seconds_left(self) -> float:
        anyio.from_thread.check_cancelled()
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return seconds

    def matching(self, start: Place, glob: str | None) -> Iterator[Found]:
        if not start.is_folder():
            yield Found(start, False)
            return
        fits = _glob_test(glob)
        above = len(f"{start.path}/") if start.path.name else 0
        for found in walk(self.root, start):
            self.seconds_left()
            path = f"{found.place.path}{found.slash}"
            # Models write a glob from the root as often as from the folder that they search.
            if fits(path) or (above and fits(path[above:])):
                yield found

    def lines_in(self, place: Place, pattern: "regex.Pattern[str]", around: int) -> Iterator[str]:
        """Yield each matching line, together with the lines around it that have not been yielded yet."""

        def first_in(text: str) -> "regex.Match[str] | None":
            # Unlike `re`, this can time out and lets other threads run, so no pattern can hang the host.
            return pattern.search(text, timeout=self.seconds_left(), concurrent=True)

        if (text := _text_of(place)) is None:
            yield f"[{place.path} was not searched: it is larger than {MAX_FILE_BYTES:,} bytes.]"
            return
        # Most files have no match, which one search shows, unless the pattern looks past a line's ends.
        if not text or not (_LOOKS_AROUND.search(pattern.pattern) or first_in(text)):
            return
        lines, shown = text.removesuffix("\n").split("\n"), 0
        for index, line in enumerate(lines):
            if not (match := first_in(line)):
                continue
            before = range(max(shown, index - around), index)
            following = range(index + 1, min(len(lines), index + around + 1))
            after = list(takewhile(lambda each: not first_in(lines[each]), following))
            shown = index + 1 + len(after)
            yield "\n".join(
                _shown_line(place.path, each + 1, lines[each], match if each == index else None)
                for each in (*before, index, *after)
            )


@frozen
class _SearchTools:
    folder: Path | None
    timeout: float

    async def grep(
        self,
        call: ToolContext[Any],
        pattern: str,
        path: str = ".",
        glob: str | None = None,
        ignore_case: bool = False,
        literal: bool = False,
        context: int = 0,
        limit: int = 100,
    ) -> ToolResult:
        """Search the text of files, and return `path:line:text` for each line that matches.

        What git ignores is left out, unless `path` names it.

        Args:
            pattern: A regular expression, as in Python or Perl, for one line.
            path: The folder or file to search, relative to the project's root folder.
            glob: Search only the files that fit, such as `*.py` or `src/**/*.{ts,tsx}`.
            ignore_case: Take upper and lower case as the same.
            literal: Take the pattern as plain text.
            context: How many lines to show before and after each match.
            limit: The most matches to return.
        """

        def matches(search: _Search, start: Place) -> Iterator[str]:
            compiled = _compiled(pattern, ignore_case, literal)
            for found in search.matching(start, glob):
                if not found.is_folder:
                    yield from search.lines_in(found.place, compiled, min(max(context, 0), _MOST_CONTEXT))

        return await self._page(call, path, "search", matches, limit)

    async def find(
        self, call: ToolContext[Any], pattern: str, path: str = ".", limit: int = 500
    ) -> ToolResult:
        """Find files and folders by name. What git ignores is left out, unless `path` names it.

        Args:
            pattern: A glob, such as `test_*.py` or `src/**/*.{ts,tsx}`. Without a slash it fits at any depth.
            path: The folder to search, relative to the project's root folder.
            limit: The most paths to return.
        """

        def paths(search: _Search, start: Place) -> Iterator[str]:
            return (f"{found.place.path}{found.slash}" for found in search.matching(start, pattern))

        return await self._page(call, path, "search", paths, limit)

    async def ls(self, call: ToolContext[Any], path: str = ".", limit: int = 500) -> ToolResult:
        """List a folder, without what git ignores. The names of folders end in a slash.

        Args:
            path: Relative to the project's root folder.
            limit: The most names to return.
        """

        def names(search: _Search, start: Place) -> Iterator[str]:
            return (found.place.path.name + found.slash for found in walk(search.root, start, depth=1))

        return await self._page(call, path, "list", names, limit)

    async def _page(
        self,
        call: ToolContext[Any],
        path: str,
        verb: str,
        produce: Callable[[_Search, Place], Iterator[str]],
        limit: int,
    ) -> ToolResult:
        search = _Search(folder_of(self.folder, call), time.monotonic() + self.timeout)

        def page(start: Place) -> ToolResult:
            if limit < 1:
                raise UsageError("limit must be 1 or more.")
            kept: list[str] = []
            room = PAGE_BYTES
            try:
                for item in produce(search, start):
                    room -= len(item.encode(errors="replace")) + 1
                    if len(kept) == limit or room < 0:
                        kept.append(f"[There is more than these {len(kept)}. Narrow the search.]")
                        break
                    kept.append(item)
            except TimeoutError:
                kept.append(f"[Stopped after {self.timeout:g} seconds. Narrow the search, or simplify it.]")
            return ToolResult("\n".join(kept) or "[Nothing was found.]")

        return await act_at(search.root, path or ".", verb, page)


def _compiled(pattern: str, ignore_case: bool, literal: bool) -> "regex.Pattern[str]":
    import regex

    flags = regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0)
    try:
        return regex.compile(regex.escape(pattern) if literal else pattern, flags)
    except (regex.error, RecursionError) as error:
        raise UsageError(f"The pattern is no regular expression: {error}. Mend it, or set literal.") from None


def _glob_test(pattern: str | None) -> Callable[[str], bool]:
    from wcmatch import glob
    from wcmatch._wcparse import PatternLimitException

    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.MATCHBASE | glob.NEGATE | glob.NEGATEALL
    try:
        return glob.compile((pattern or "*").removeprefix("./"), flags=flags).match
    except PatternLimitException:
        raise UsageError("The glob has too many alternatives.") from None


def _text_of(place: Place) -> str | None:
    """Return "" for what cannot be read as text, and None for text that is too large."""
    try:
        if not may_open(place):
            return ""
        data = bytes_at(place, SAMPLE_BYTES)
        if (encoding := Encoding.of(data)) is None:
            return ""
        if len(data) > SAMPLE_BYTES:
            data = bytes_at(place)
    except (OSError, UsageError):
        return ""
    if len(data) > MAX_FILE_BYTES:
        return None
    text = data.removeprefix(encoding.mark).decode(encoding.name, "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _shown_line(path: Path, number: int, line: str, match: "regex.Match[str] | None") -> str:
    """As grep writes it. Of a long line, such as minified code, only the part around the match is kept."""
    if len(line) > _LINE_CHARACTERS:
        start = max(0, match.start() - _LINE_CHARACTERS // 4) if match else 0
        end = start + _LINE_CHARACTERS
        line = "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
    mark = ":" if match else "-"
    return f"{path}{mark}{number}{mark}{line}"
