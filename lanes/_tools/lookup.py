"""Finding the tool of a stored call, which has only names."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

from lanework.lanes._tools.signatures import routine_of
from lanework.lanes._tools.tools import Tool


def named(tools: Iterable[Tool], name: str) -> Tool | None:
    """Return the tool that has this name, or else the one that had it."""
    tools = list(tools)
    current = next((each for each in tools if each.name == name), None)
    return current or next((each for each in tools if name in each.aliases), None)


def reached_through(tools: Sequence[Tool], names: Sequence[str]) -> Tool | None:
    """Return the tool that the last name means, where each of those before it called the next."""
    found = None
    for name in names:
        found = (named(_used_by(found), name) if found else None) or named(tools, name)
    return found


def _used_by(tool: Tool) -> Iterator[Tool]:
    """The tools that it declares, and then those that its function's code names."""
    yield from tool.uses
    function = routine_of(inspect.unwrap(routine_of(tool.function)))
    if (code := getattr(function, "__code__", None)) is None:
        return
    values = [function.__globals__.get(name) for name in _names_in(code)]
    values += inspect.getclosurevars(function).nonlocals.values()
    for value in values:
        members: Iterable[Any] = [value]
        if isinstance(value, Mapping | list | tuple):
            members = value.values() if isinstance(value, Mapping) else value
        yield from (each for each in members if isinstance(each, Tool))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
