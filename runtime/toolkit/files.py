"""The read, write and edit tools."""

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio
from attrs import frozen

from lanework.lanes import Done, NotDone, Tool, ToolContext, ToolResult, tool
from lanework.providers import ToolResultMessage
from lanework.runtime.toolkit.changes import Change, bytes_at, edited, written
from lanework.runtime.toolkit.options import Approval, Folder, checked_root, folder_of
from lanework.runtime.toolkit.pages import PAGE_LINES, page, view_file
from lanework.runtime.toolkit.reversal import digest, restored, reversal_of
from lanework.runtime.toolkit.root import Place, act_at, find, inside, remove_empty_folders
from lanework.runtime.toolkit.unified import unified_diff

_STORED_DIFF_CHARACTERS = 100_000
# The memo that is committed before a file is touched. It holds the result to be.
_PLAN = "plan"


def file_tools(root: Folder | None = None, *, approval: Approval = True) -> list[Tool]:
    """Return the tools `read`, `write` and `edit`, which reach only what is inside `root`.

    A link is followed only if it ends inside the root. If a crash interrupts `read`, it runs again. If it
    interrupts a change, the file is wholly old or wholly new, and its bytes tell which. `Lane.undo` takes a
    change back, unless the file has changed since.

    Example:
        agent = Agent(model=model, tools=file_tools("project", approval=False))

    Args:
        root: The folder. It is resolved now, so a later `chdir` does not move it. By default the tools
            follow the lane's folder, `ToolContext.cwd`.
        approval: Whether `write` and `edit` wait for a person, or a function of the arguments that says so.

    Raises:
        UsageError: `root` is not a folder that exists.

    Notes:
        A path is relative to the root, or absolute and inside it. FIFOs, sockets and devices are refused. So
        are an open database's `-wal`, `-shm`, `-journal` and lock files, though they show in a listing. The
        images that `read` returns are PNG, JPEG, GIF and WebP. Files that are read or changed are noted for
        summaries.

        UTF-8, UTF-16 and UTF-32 are recognised, and other text is taken as Windows-1252. New files are UTF-8.
        `write` makes a file UTF-8 if the text does not fit its encoding, and says so. `edit` refuses such
        text, and leaves every byte that it does not replace as it was.

        The changes of one round apply in order. A file keeps its owner where the process may set that, and a
        read-only file is refused. Undoing a new file also removes the folders made for it, if they are empty.
        An undo that a crash cuts off is finished afterwards. A crash before a change has committed the file's
        digests leaves its outcome unknown.
    """
    files = FileTools(checked_root(root, "root"))
    # An undo looks at the file first, so one that a crash cut off can simply run again.
    undo = tool(files.undo, parameters={"type": "object"}, replay="safe")
    # Neither change is replayed blindly: somebody may have changed the file since the crash.
    changing: dict[str, Any] = {"sequential": True, "recover": files.recover, "undo": undo}
    return [
        tool(files.read, replay="safe", read_only=True, label="Read"),
        tool(files.write, approval=approval, label="Write", **changing),
        tool(files.edit, approval=approval, label="Edit", **changing),
    ]


@frozen
class FileTools:
    root: Path | None

    async def read(
        self, context: ToolContext[Any], path: str, offset: int = 1, limit: int = PAGE_LINES, column: int = 1
    ) -> ToolResult:
        """Read a text file, an image or a PDF, or list a folder. A long file comes a page at a time.

        Args:
            path: Relative to the project's root folder.
            offset: The first line to show, from 1.
            limit: The most lines to show.
            column: Where to start in the first line, from 1. Only a very long line needs it.
        """

        def read(place: Place) -> ToolResult:
            if place.is_folder():
                names = io.StringIO("".join(f"{name}\n" for name in place.names()))
                return ToolResult(page(names, offset, limit, column))
            with place.open() as file:
                content = view_file(file, os.path.basename(place.path), offset, limit, column)
            context.note_read(place.path)
            return ToolResult(content)

        return await act_at(folder_of(self.root, context), path, "read", read)

    async def write(self, context: ToolContext[Any], path: str, content: str) -> ToolResult:
        """Make a text file and its folders, or replace all of a file's text. To change a part, use edit.

        Args:
            path: Relative to the project's root folder.
            content: The whole text.
        """

        def write(place: Place) -> ToolResult:
            return self._apply(
                context, place, lambda: written(_bytes_if_any(place), str(place.path), content)
            )

        return await act_at(folder_of(self.root, context), path, "write", write, changes=True)

    async def edit(
        self, context: ToolContext[Any], path: str, old_text: str, new_text: str, replace_all: bool = False
    ) -> ToolResult:
        """Replace a piece of text in a file. The file keeps its line ends and encoding.

        Args:
            path: Relative to the project's root folder.
            old_text: The exact text to replace, with enough around it that it occurs only once.
            new_text: What takes its place.
            replace_all: Replace every occurrence.
        """

        def edit(place: Place) -> ToolResult:
            return self._apply(
                context,
                place,
                lambda: edited(bytes_at(place), str(place.path), old_text, new_text, replace_all),
            )

        return await act_at(folder_of(self.root, context), path, "edit", edit, changes=True)

    def preview(self, cwd: Path, args: dict[str, Any]) -> tuple[str, str]:
        """Return the absolute path and the diff for the arguments of a `write` or an `edit`."""
        root = self.root or cwd.resolve()
        path = inside(root, args["path"], is_new_file="content" in args)
        try:
            with find(root, args["path"]) as place:
                old = bytes_at(place)
        except FileNotFoundError:
            if "content" not in args:
                raise
            change = written(None, str(path), args["content"])
        else:
            if "content" in args:
                change = written(old, str(path), args["content"])
            else:
                everywhere = args.get("replace_all", False)
                change = edited(old, str(path), args["old_text"], args["new_text"], everywhere)
        return str(root / path), unified_diff(str(path), change)

    async def recover(self, context: ToolContext[Any], path: str) -> Done | NotDone | None:
        """Tell from the file's bytes whether a change that was cut off took place."""
        # With no plan it did not, unless version 0.1 began it, which stored none. So that stays unknown.
        plan: Any = await context.memo(_PLAN, dict)
        if not plan:
            return None
        root, reversal = folder_of(self.root, context), plan["details"]["undo"]
        now = await anyio.to_thread.run_sync(_digest_at, root, plan["details"]["path"])
        if now == reversal["after"]:
            context.note_changed(inside(root, path))
            return Done(ToolResult(plan["report"], details=plan["details"]))
        return NotDone() if now == reversal["before"] else None

    async def undo(self, context: ToolContext[Any], result: ToolResultMessage) -> ToolResult:
        """Put back the bytes that a change replaced, unless the file has changed since."""
        if not isinstance(result.details, dict) or "undo" not in result.details:
            return ToolResult("What the file held before was not kept with this result.", is_error=True)
        root, path, reversal = folder_of(self.root, context), result.details["path"], result.details["undo"]

        def restore(place: Place) -> ToolResult:
            with place.locked():
                now = _bytes_if_any(place)
                if digest(now) == reversal["before"]:
                    return ToolResult(f"{place.path} is already as it was.")
                if (old := restored(reversal, now)) is not None:
                    place.replace(old)
                    return ToolResult(f"Restored {place.path}.")
                place.remove()
            remove_empty_folders(root, place.path.parents[: reversal["new_folders"]])
            return ToolResult(f"Removed {place.path}.")

        return await act_at(root, path, "restore", restore, changes=True)

    def _apply(self, context: ToolContext[Any], place: Place, work_out: Callable[[], Change]) -> ToolResult:
        async def plan() -> Any:
            return {"report": change.report, "details": details}

        with place.locked():
            change = work_out()
            details = {
                "path": str(folder_of(self.root, context) / place.path),
                "diff": _cut(unified_diff(str(place.path), change)),
                "undo": reversal_of(change, place.new_folders),
            }
            context.blocking(context.memo(_PLAN, plan))
            place.replace(change.new)
        context.note_changed(place.path)
        return ToolResult(change.report, details=details)


def _cut(diff: str) -> str:
    if len(diff) <= _STORED_DIFF_CHARACTERS:
        return diff
    return diff[: diff.rindex("\n", 0, _STORED_DIFF_CHARACTERS)] + "\n[The rest of the diff is left out.]\n"


def _digest_at(root: Path, path: str) -> str | None:
    try:
        with find(root, path) as place:
            return digest(bytes_at(place))
    except FileNotFoundError:
        return None


def _bytes_if_any(place: Place) -> bytes | None:
    try:
        return bytes_at(place)
    except FileNotFoundError:
        return None
