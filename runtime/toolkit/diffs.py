"""The diff of a `write` or an `edit`, for a front end to show before the call runs and after."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import anyio
from attrs import frozen

from lanework.lanes import Pending, Tool
from lanework.providers import LaneworkError, ToolResultMessage
from lanework.runtime import Runtime
from lanework.runtime.toolkit.files import FileTools
from lanework.runtime.toolkit.unified import NO_LINE_END

_HUNK = re.compile(r"^@@ -\S+ \+(\d+)", re.MULTILINE)
_LINE = re.compile(r"^([ +-])(.*\n)", re.MULTILINE)


@frozen
class FileDiff:
    """A change to one file, from `pending_diff` or `result_diff`.

    Attributes:
        path: The file's absolute path.
        text: A unified diff, whose header has the path from the root. It is empty if the text stays the same.
            It is the file's own text, control characters and all, so escape it for a terminal or a page.
    """

    path: str
    text: str

    @property
    def line(self) -> int:
        """Where the first hunk starts in the new file, counted from 1."""
        hunk = _HUNK.search(self.text)
        return max(1, int(hunk[1])) if hunk else 1

    @property
    def old_text(self) -> str | None:
        """The lines of the hunks as they were, or None for a new file. It suits an editor's own diff view."""
        return None if self.text.startswith("--- /dev/null\n") else self._side("-")

    @property
    def new_text(self) -> str:
        """The lines of the hunks as they become."""
        return self._side("+")

    def _side(self, mark: str) -> str:
        hunks = self.text.partition("\n@@")[2]
        return "".join(
            line[2][:-1] if hunks.startswith(NO_LINE_END, line.end()) else line[2]
            for line in _LINE.finditer(hunks, 1)
            if line[1] in (" ", mark)
        )


async def pending_diff(runtime: Runtime, session: str, request: Pending) -> FileDiff | None:
    """Return what a `write` or an `edit` that waits for approval would do to its file as it is now.

    Nothing is changed. The result is None for any other request, for a call that would fail, and if this
    runtime lacks the lane's agent. Show the request's `args` then.

    Example:
        for request in await lane.pending():
            diff = await pending_diff(runtime, session.id, request)
            print(diff.text if diff else request.args)

    Args:
        runtime: The open runtime.
        session: The id of the session in which the call waits.
        request: One of `Lane.pending`, which may be a sub-agent's.
    """
    if request.kind != "approval":
        return None
    lane = await (await runtime.session(session, create=False)).lane(request.lane, create=False)
    state = await lane.state()
    if state.agent not in runtime.agents:
        return None
    named = [each for each in _with_inner(await lane.tools()) if each.name == request.tool]
    if named and getattr(named[0].function, "brings_diff", False):
        return _brought(request)
    # A script's tool may have the name of one of the agent's own, and another root.
    owners = [_files_changed_by(each) for each in named]
    if not owners or (files := owners[0]) is None or any(each != files for each in owners):
        return None
    try:
        named[0].validate(request.args)
        cwd = Path(state.cwd or ".")
        found = await anyio.to_thread.run_sync(files.preview, cwd, request.args, abandon_on_cancel=True)
    except (OSError, LaneworkError):
        return None
    return FileDiff(*found)


def _brought(request: Pending) -> FileDiff | None:
    """An outside agent's edit comes with its diff. It stands for the call only if it is of one file."""
    match request.tool, request.args:
        case "edit", {"paths": [str(path)], "diff": str(text)}:
            return FileDiff(path, text)
    return None


def _with_inner(tools: Iterable[Tool]) -> Iterator[Tool]:
    for each in tools:
        yield each
        yield from _with_inner(each.uses)


def _files_changed_by(tool: Tool) -> FileTools | None:
    files = getattr(tool.function, "__self__", None)
    return files if isinstance(files, FileTools) and tool.function in (files.write, files.edit) else None


def result_diff(result: ToolResultMessage | dict[str, Any]) -> FileDiff | None:
    """Return what a finished `write` or `edit` did, or None for any other result.

    The diff is stored with the result, as `details["diff"]` beside `details["path"]`, so this needs neither
    the agent nor the file. A stored diff is cut after 100,000 characters, and its last line says so.

    Args:
        result: A tool's result, or its JSON as frames and events carry it.
    """
    details = result.get("details") if isinstance(result, dict) else result.details
    match details:
        case {"path": str(path), "diff": str(text)}:
            return FileDiff(path, text)
    return None
