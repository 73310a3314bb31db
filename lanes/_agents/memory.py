"""An agent's memory: whose it is, and the tools with which the model uses it.

The model names only paths. The scopes come from the host's function, and a path picks among those, so no path
can lead to another's.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from attrs import field, frozen

from lanework.hooks import RunInfo
from lanework.hooks.host_code import call_host
from lanework.lanes._records.journal import View
from lanework.lanes._records.limits import Limits, checked_list, checked_name
from lanework.lanes._records.memory import BLOCKS, Pages
from lanework.lanes._tools.tool_context import ToolContext
from lanework.lanes._tools.tool_results import ToolResult
from lanework.lanes._tools.tools import Tool, tool
from lanework.lanes._transitions import memory
from lanework.lanes._transitions.memory import ROOT, checked_path
from lanework.lanes._transitions.step import Step
from lanework.providers import UsageError
from lanework.providers.memory_tool import MEMORY_TOOL

_Scopes = str | Mapping[str, str] | Sequence[str] | None
# By the folder under which the model finds it, which is "" if it is the only one.
Mounts = dict[str, str]

_MOST_HITS = 10
_MOST_LISTED = 500


def _as_read_only(given: bool | Sequence[str]) -> bool | tuple[str, ...]:
    if isinstance(given, bool):
        return given
    return tuple([checked_name(name, "A name in read_only") for name in checked_list(given, "read_only")])


@frozen(eq=False, kw_only=True)
class Memory:
    """What an agent remembers beyond a session. Give it as `Agent(memory=...)`.

    A memory is a folder of text pages. Those in `blocks/` are small, and always in the model's context. It
    finds the others by search. It gets the tools `memory` and `memory_search`, and each change is committed
    with its call's result. The host reaches the same pages with `Runtime.memory`.

    Example:
        memory = Memory(scope=lambda run: f"user/{run.session_metadata['user']}")

    Args:
        scope: Whose memory a run has, or a function of the `RunInfo` that says so, which may be async. For
            several, give a dict from the folder that the model sees to the scope. None gives the run none.
        read_only: True if the model may change nothing, or else the folders or scopes that it may not change.

    Notes:
        A `scope` function is called at each turn and each use of a memory tool. If it raises at a turn, the
        run fails before the request is sent. A read-only session refuses the tool `memory`, and keeps
        `memory_search` and the blocks. Claude 4 and later get `memory` as Anthropic's own `memory_20250818`,
        and other models with a schema of the same shape. A search matches parts of words too.

        The system prompt shows the blocks as they were at the lane's first request. It is written anew when a
        compaction has summarised that point, when a block is removed or hidden, and when the run's scopes
        change. The blocks and the notes of their changes are custom entries of the kinds "lanework.memory"
        and "lanework.memory_change", which summaries and Markdown and HTML exports leave out.
    """

    scope: _Scopes | Callable[[RunInfo], _Scopes | Awaitable[_Scopes]]
    read_only: bool | tuple[str, ...] = field(default=False, converter=_as_read_only)

    def __attrs_post_init__(self) -> None:
        if callable(self.scope):
            return
        mounts = _as_mounts(self.scope)
        for name in () if isinstance(self.read_only, bool) else self.read_only:
            if name not in (*mounts, *mounts.values()):
                raise UsageError(f"read_only names {name!r}, which is no folder or scope of this memory.")


async def mounts_of(given: Memory, run: RunInfo) -> Mounts:
    return _as_mounts(await call_host(given.scope, run) if callable(given.scope) else given.scope)


def _as_mounts(scopes: Any) -> Mounts:
    if scopes is None:
        return {}
    if isinstance(scopes, Mapping):
        pairs = [(folder, checked_name(scope, "A memory's scope")) for folder, scope in scopes.items()]
    elif isinstance(scopes, list | tuple):
        pairs = [(checked_name(scope, "A memory's scope").replace("/", "-"), scope) for scope in scopes]
    else:
        return {"": checked_name(scopes, "A memory's scope")}
    mounts: Mounts = {}
    for folder, scope in pairs:
        if checked_path(folder) != folder or "/" in folder:
            raise UsageError(f"A scope's folder is one plain name, not {folder!r:.80}.")
        if mounts.setdefault(folder, scope) != scope:
            raise UsageError(f"Two scopes would have the folder {folder!r}. Name their folders in a dict.")
    return mounts


def _is_read_only(given: Memory, folder: str, scope: str) -> bool:
    if isinstance(given.read_only, bool):
        return given.read_only
    return folder in given.read_only or scope in given.read_only


def shown_path(folder: str, path: str) -> str:
    return "/".join(filter(None, [ROOT, folder, path]))


def read_blocks(view: View, mounts: Mounts, is_shown: Callable[[str, str], bool]) -> dict[str, str]:
    """Return the blocks' texts by the model's paths. `is_shown` is given each one's folder and name."""
    return {
        shown_path(folder, page.path): page.text or ""
        for folder, scope in mounts.items()
        for page in view.memory(scope).current(BLOCKS)
        if is_shown(folder, page.path.removeprefix(BLOCKS))
    }


def tools_of(given: Memory, agent: str) -> tuple[Tool, ...]:
    async def use_memory(context: ToolContext[Any], command: str, **args: Any) -> ToolResult:
        mounts = await mounts_of(given, context.run)
        try:
            if command == "view":
                return ToolResult(await context._site.read(partial(_view, mounts, args)))
            folder, change = _change(mounts, command, args)
            if _is_read_only(given, folder, mounts[folder]):
                raise UsageError(f"{shown_path(folder, '')} is read-only.")
        except UsageError as error:
            return ToolResult(str(error), is_error=True)
        author = f"{agent}:{context.run.session}:{context.run.run_id}"
        context._changes.append(partial(_apply, mounts[folder], change, author))
        return ToolResult("Done.")

    async def memory_search(context: ToolContext[Any], query: str) -> str:
        """Search the pages of your memory for any of some words."""
        mounts = await mounts_of(given, context.run)
        return await context._site.read(partial(_search, mounts, query))

    spec: dict[str, Any] = {"description": MEMORY_TOOL.description, "parameters": MEMORY_TOOL.parameters}
    # Nothing is changed until the result's commit, so running it again is safe.
    return (
        tool(use_memory, name=MEMORY_TOOL.name, replay="safe", sequential=True, **spec),
        tool(memory_search, replay="safe", read_only=True),
    )


_Change = Callable[[Pages, str, Limits], None]


def _apply(scope: str, change: _Change, author: str, step: Step) -> str | None:
    pages = step.edit.memory(scope)
    pages.lock()
    try:
        change(pages, author, step.edit.limits)
    except UsageError as error:
        return str(error)
    return None


def _change(mounts: Mounts, command: str, args: dict[str, Any]) -> tuple[str, _Change]:
    def given(name: str) -> Any:
        if name not in args:
            raise UsageError(f"The command {command} needs {name}.")
        return args[name]

    folder, path = _place(mounts, given("old_path" if command == "rename" else "path"))
    checked_path(path)
    if command == "create":
        text = given("file_text")
        return folder, lambda pages, *by: memory.create(pages, path, text, *by)
    if command == "str_replace":
        old, new = given("old_str"), args.get("new_str", "")
        return folder, lambda pages, *by: memory.replace(pages, path, old, new, *by)
    if command == "insert":
        line, text = int(given("insert_line")), given("insert_text")
        return folder, lambda pages, *by: memory.insert(pages, path, line, text, *by)
    if command == "delete":
        return folder, lambda pages, author, limits: memory.delete(pages, path, author)
    new_folder, new_path = _place(mounts, given("new_path"))
    if new_folder != folder:
        raise UsageError("A page cannot be renamed into another memory. Create it there, and delete it here.")
    return folder, lambda pages, *by: memory.rename(pages, path, checked_path(new_path), *by)


def _place(mounts: Mounts, shown: str) -> tuple[str, str]:
    """Return the folder of the scope that a path lies in, and the path within that scope."""
    path = checked_path(shown, may_be_root=True)
    if "" in mounts:
        return "", path
    folder, _, path = path.partition("/")
    if folder not in mounts:
        known = ", ".join(shown_path(each, "") for each in mounts)
        raise UsageError(
            f"The memory has only these folders: {known}." if mounts else "There is no memory here."
        )
    return folder, path


def _view(mounts: Mounts, args: dict[str, Any], view: View) -> str:
    shown = args.get("path", ROOT)
    places = [(folder, "") for folder in mounts]
    if checked_path(shown, may_be_root=True):
        folder, path = _place(mounts, shown)
        places = [(folder, path)]
        if (text := view.memory(mounts[folder]).text(path)) is not None:
            return _numbered(text, args.get("view_range"))
    listed = [
        f"{size}\t{shown_path(folder, each)}"
        for folder, path in places
        for each, size in view.memory(mounts[folder]).sizes(path and path + "/").items()
    ]
    if not listed and any(path not in ("", BLOCKS[:-1]) for _, path in places):
        raise UsageError(f"There is no page or folder {shown}.")
    if len(listed) > _MOST_LISTED:
        listed[_MOST_LISTED:] = [f"And {len(listed) - _MOST_LISTED:,} more. Use memory_search."]
    return "\n".join(listed) or "It is empty."


def _numbered(text: str, view_range: list[int] | None) -> str:
    lines = memory.lines_of(text)
    # Some models fill in every parameter, with an empty list for one that they do not mean.
    if view_range and len(view_range) != 2:
        raise UsageError("view_range is the first and the last line, where -1 means the end.")
    first, last = map(int, view_range or (1, -1))
    chosen = range(max(first, 1), (len(lines) if last == -1 else min(last, len(lines))) + 1)
    return "\n".join(f"{number:6}\t{lines[number - 1]}" for number in chosen) or "There are no such lines."


def _search(mounts: Mounts, query: str, view: View) -> str:
    words, hits = memory.words_of(query), []
    for folder, scope in mounts.items():
        for page in memory.search(view.memory(scope), words)[:_MOST_HITS]:
            lines = [
                line
                for line in memory.lines_of(page.text or "")
                if any(word in line.casefold() for word in words)
            ]
            hits.append("\n  ".join([shown_path(folder, page.path), *[line[:300] for line in lines[:3]]]))
    return "\n".join(hits) or "No page has any of those words."
