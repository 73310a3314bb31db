"""Lays out the API reference: a page for each public module, whose directives autodoc fills."""

import inspect
import typing
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import attrs

from lanework import runtime
from lanework.lanes import events
from tests.test_public_api import INTERNAL, is_hidden, public_modules

# A class with more methods than this gets a page of its own.
MANY_METHODS = 12
# A union has no docstring of its own.
UNIONS = {
    "AnyEvent": "Every type of event, as a union that a type checker narrows by class or by `type`.",
    "Entry": "Any node of a session's tree.",
    "Message": "Any message of a conversation.",
    "Report": "Anything that a `VoiceConnection` tells its call.",
    "ThinkingLevel": "How hard a model thinks.",
}


@attrs.frozen
class Contents:
    """What a module's page describes, and where to find the names that it only passes on."""

    module: ModuleType
    own: dict[str, Any]
    passed_on: list[str]
    unexported: list[type]


def summary(value: Any) -> str:
    # Not `inspect.getdoc`, which would give a class the text of its base.
    return " ".join(inspect.cleandoc(value.__doc__ or "").partition("\n\n")[0].split())


def methods(cls: type) -> dict[str, Any]:
    """The public methods and properties that a class defines itself."""
    members = {key: getattr(value, "__func__", value) for key, value in vars(cls).items()}
    return {
        key: value
        for key, value in members.items()
        if not key.startswith("_") and key not in INTERNAL.get(cls.__name__, ())
        if inspect.isfunction(value) or isinstance(value, property)
    }


def records_within(annotation: Any, found: list[type]) -> list[type]:
    if inspect.isclass(annotation) and attrs.has(annotation) and annotation not in found:
        found.append(annotation)
        for each in attrs.fields(annotation):
            if not is_hidden(each):
                records_within(each.type, found)
    for each in typing.get_args(annotation):
        records_within(each, found)
    return found


def contents() -> Iterator[Contents]:
    """Each object is described once, and in `lanework.runtime` if that has it, since most imports are."""
    modules = sorted(public_modules(), key=lambda module: module is not runtime)
    names = {module: module.__all__ for module in modules}
    names[events] = ["Event", *(kind.__name__ for kind in events.EVENT_TYPES.values())]
    homes: dict[int, str] = {}
    for module in names:
        for name in names[module]:
            homes.setdefault(id(getattr(module, name)), f"{module.__name__}.{name}")
    for module in names:
        paths = {name: homes[id(getattr(module, name))] for name in sorted(names[module])}
        own = {name: getattr(module, name) for name in paths if paths[name] == f"{module.__name__}.{name}"}
        records = records_within(tuple[*filter(inspect.isclass, own.values())], [])
        unexported = [record for record in records if id(record) not in homes]
        homes |= {id(record): record.__name__ for record in unexported}
        yield Contents(module, own, [paths[name] for name in paths if name not in own], unexported)


def heading(text: str, line: str = "-") -> str:
    return f"{text}\n{line * len(text)}\n"


def directive(name: str, value: Any) -> str:
    if inspect.isfunction(value):
        return f".. autofunction:: {name}\n"
    if inspect.ismodule(value):
        return f":mod:`{value.__name__}`: {summary(value)}\n"
    if members := typing.get_args(value):
        choices = " | ".join(getattr(each, "__name__", repr(each)) for each in members)
        return f".. py:type:: {name}\n   :canonical: {choices}\n\n   {UNIONS[name]}\n"
    if not inspect.isclass(value):
        return f".. py:data:: {name}\n\n   {summary(value)}\n"
    kind = "exception" if issubclass(value, BaseException) else "class"
    lines = [f".. auto{kind}:: {name}"]
    if shown := methods(value):
        lines += [f"   :members: {', '.join(shown)}", "   :undoc-members:"]
    if value.__base__ and (kind == "exception" or value.__base__.__name__ in ("Model", "Event")):
        lines.append("   :show-inheritance:")
    return "\n".join(lines) + "\n"


def group_of(value: Any) -> str:
    if inspect.isfunction(value):
        return "Functions"
    if not inspect.isclass(value):
        return "Other names"
    return "Errors" if issubclass(value, BaseException) else "Classes"


def module_pages(each: Contents) -> Iterator[tuple[str, str]]:
    module = each.module.__name__
    large = [key for key, value in each.own.items() if inspect.isclass(value)]
    large = [key for key in large if len(methods(each.own[key])) > MANY_METHODS]
    parts = [heading(module, "="), f".. automodule:: {module}\n"]
    for name in large:
        parts.append(f"- :class:`{name}`: {summary(each.own[name])}\n")
        title = name if each.module is runtime else f"{module.rpartition('.')[2]}.{name}"
        page = [heading(title, "="), f".. currentmodule:: {module}\n", f"In :mod:`{module}`.\n"]
        yield f"{module}.{name}", "\n".join([*page, directive(name, each.own[name])])
    if large:
        parts.append(".. toctree::\n   :hidden:\n\n" + "".join(f"   {module}.{name}\n" for name in large))
    if each.passed_on:
        parts.append("It also exports " + ", ".join(f"`~{path}`" for path in each.passed_on) + ".\n")
    for group in ("Functions", "Classes", "Errors", "Other names"):
        names = [name for name, value in each.own.items() if group_of(value) == group and name not in large]
        if names:
            parts += [heading(group), *(directive(name, each.own[name]) for name in names)]
    if each.unexported:
        parts += [heading("Records within these"), "They are fields of the above, and are not exported.\n"]
        for record in each.unexported:
            parts += [f".. currentmodule:: {record.__module__}\n", f".. autoclass:: {record.__name__}\n"]
    yield module, "\n".join(parts)


def reference_pages() -> tuple[str, list[str], dict[str, str]]:
    """Return a table of the modules for `docs/api.md`, their entries for the sidebar, and the pages."""
    table, entries, pages = "\n| Module | Holds |\n|---|---|\n", [], {}
    for each in sorted(contents(), key=lambda each: each.module.__name__):
        name = each.module.__name__
        table += f"| [`{name}`](api/{name}.rst) | {summary(each.module)} |\n"
        entries.append(f"{name.removeprefix('lanework.')} <api/{name}>")
        pages |= {f"docs/api/{page}.rst": text for page, text in module_pages(each)}
    return table, entries, pages
