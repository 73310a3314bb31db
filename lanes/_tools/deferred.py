"""Tools that the model is sent only once it has loaded them, and the tool with which it does so.

What has been loaded is a document, so it is stored with the loader's result, and follows the branch.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import anyio

from lanework.lanes._tools.documents import Document
from lanework.lanes._tools.tool_context import ToolContext
from lanework.lanes._tools.tool_results import ToolResult
from lanework.lanes._tools.tool_search import commonest_words, ranked
from lanework.lanes._tools.tools import Tool, tool
from lanework.providers import ToolSpec
from lanework.providers.loaded_tools import DETAILS_KEY, LOADER

# Their names, oldest first.
LOADED: Document[list[str]] = Document("lanework.loaded_tools", list[str])

_BY_SEARCH = 5
_BY_NAME = 20
# OpenAI's Chat Completions takes 128 tools. Going down to half means that the list seldom changes.
_MOST_LOADED = 64
_LONGEST_LIST_OF_NAMES = 6000
_COMMON_WORDS = 150
_LONGEST_SUMMARY = 150
_PARAMETERS = {
    "type": "object",
    "properties": {"query": {"type": "string", "description": "Exact names of tools, or a few keywords."}},
    "required": ["query"],
}


class DeferredTools:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self.by_name = {each.name: each for each in tools}
        self.loader = tool(
            self._load,
            name=LOADER,
            description=_description(tools),
            parameters=_PARAMETERS,
            replay="safe",
            read_only=True,
            label="Load tools",
        )

    def specs(self, loaded: Iterable[str]) -> tuple[ToolSpec, ...]:
        """Return what the model is sent: the loader, and after it those of the loaded that still exist."""
        return self.loader.spec, *[self.by_name[name].spec for name in loaded if name in self.by_name]

    async def _load(self, context: ToolContext[Any], query: str) -> ToolResult:
        found = await anyio.to_thread.run_sync(self._find, query, abandon_on_cancel=True)
        if not found:
            return ToolResult("No tool matches that. Try other words, in the language of the tools' names.")
        had = await context.read(LOADED)
        names = [each.name for each in found]
        context.update(LOADED, lambda loaded: _with(loaded, names))
        lines = ["You can now call:", *map(_summary, found)]
        return ToolResult(
            "\n".join(lines), details={DETAILS_KEY: [name for name in names if name not in had]}
        )

    def _find(self, query: str) -> list[Tool]:
        parts = dict.fromkeys(re.findall(r"[\w-]+", query))
        named = [self.by_name[part] for part in parts if part in self.by_name][:_BY_NAME]
        # A name may be an ordinary word, so unless the query has nothing else, it is searched for too.
        if len(named) in (len(parts), _BY_NAME):
            return named
        return list(dict.fromkeys([*named, *ranked(list(self.by_name.values()), query, _BY_SEARCH)]))


def _with(loaded: list[str], names: list[str]) -> list[str]:
    together = list(dict.fromkeys([*loaded, *names]))
    if len(together) <= _MOST_LOADED:
        return together
    kept = {*together[-_MOST_LOADED // 2 :], *names}
    return [name for name in together if name in kept]


def _summary(found: Tool) -> str:
    first_line = found.description.strip().partition("\n")[0][:_LONGEST_SUMMARY]
    return f"- {found.name}: {first_line}".removesuffix(": ")


def _description(tools: Sequence[Tool]) -> str:
    """It does not depend on what is loaded, since it is part of the cached prefix."""
    listing = "They are: " + ", ".join([each.name for each in tools])
    if len(listing) > _LONGEST_LIST_OF_NAMES:
        listing = "Common words in their names: " + ", ".join(commonest_words(tools, _COMMON_WORDS))
    return (
        "You have further tools, which must be loaded before you call them. Give their exact names, or "
        f"keywords to load the {_BY_SEARCH} that match best. Look here before you say that you cannot do "
        f"something.\n\n{listing}."
    )
