"""An agent's tools when a `ToolSource` is among them.

In `Agent.tools` a source has the form of one `Tool`, its stand-in, so that code which copies or filters that
list keeps it. Before each request and each call, the stand-ins are replaced by what their sources then offer.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from attrs import frozen

from lanework.lanes._tools.sources import Holder, Listing, ToolSource
from lanework.lanes._tools.tools import Tool, tool
from lanework.providers import UsageError

Change = Callable[[tuple[Tool, ...]], tuple[Tool, ...]]


@frozen(eq=False)
class _StandIn:
    """The function of a source's stand-in. `changes` are those of `Agent.map_tools`."""

    source: ToolSource
    changes: tuple[Change, ...] = ()

    def __call__(self) -> None:
        raise UsageError(
            f"{self.source.name!r} stands for a server's tools. Use Agent.map_tools to wrap those."
        )

    def as_tool(self) -> Tool:
        return tool(self, name=self.source.name, description="")


class SourcedTools(tuple[Tool, ...]):
    """What `Agent.tools` holds if a source was given. `lists` has each source's tools, once known."""

    given: tuple[Tool, ...]
    stand_ins: list[_StandIn]
    lists: Sequence[tuple[Tool, ...]] | None


def as_tool(given: Tool | ToolSource | Callable[..., Any]) -> Tool:
    if isinstance(given, Tool):
        return given
    if not callable(given) and isinstance(given, ToolSource):
        return _StandIn(given).as_tool()
    return tool(given)


def as_tools(given: Iterable[Any]) -> tuple[Tool, ...]:
    tools = tuple(map(as_tool, given))
    stand_ins = [each.function for each in tools if isinstance(each.function, _StandIn)]
    if not stand_ins:
        return tools
    names = [each.source.name for each in stand_ins]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"Two servers are named {twice[0]!r}.")
    sourced = SourcedTools(tools)
    sourced.given, sourced.stand_ins, sourced.lists = tools, stand_ins, None
    return sourced


def without_stand_ins(tools: tuple[Tool, ...]) -> tuple[Tool, ...]:
    if not isinstance(tools, SourcedTools):
        return tools
    return tuple([each for each in tools if not isinstance(each.function, _StandIn)])


def mapped(tools: tuple[Tool, ...], change: Callable[[tuple[Tool, ...]], Iterable[Tool]]) -> list[Tool]:
    """Change the fixed tools now, and each source's whenever it gives them."""
    changed = list(change(without_stand_ins(tools)))
    for each in tools:
        if isinstance(stand_in := each.function, _StandIn):
            changes = *stand_in.changes, lambda listed: as_tools(change(listed))
            changed.append(_StandIn(stand_in.source, changes).as_tool())
    return changed


async def current(tools: SourcedTools, holder: Holder) -> SourcedTools:
    """Return the tools with what their sources offer now. That is `tools` itself if nothing has changed."""
    # All are opened before any is waited for, so that they start side by side.
    listings: list[Listing] = [await each.source._open_tools(holder) for each in tools.stand_ins]
    lists = [await listing() for listing in listings]
    if tools.lists is not None and all(map(operator.is_, lists, tools.lists)):
        return tools
    by_name = {each.name: each for each in without_stand_ins(SourcedTools(tools.given))}
    for stand_in, listed in zip(tools.stand_ins, lists, strict=True):
        for change in stand_in.changes:
            listed = change(listed)
        for each in listed:
            # A source never displaces one of the host's own tools.
            by_name.setdefault(each.name, each)
    filled = SourcedTools(by_name.values())
    filled.given, filled.stand_ins, filled.lists = tools.given, tools.stand_ins, lists
    return filled
