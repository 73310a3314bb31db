"""A Sphinx extension that fits Lanework's docstrings and signatures to autodoc."""

import inspect
import re
import typing
from collections.abc import Iterator
from typing import Any

import attrs
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging
from sphinx.util.inspect import DefaultValue, signature, stringify_signature
from sphinx.util.typing import stringify_annotation

from docs.site.reference import contents, methods
from lanework.lanes import AnyEvent, Entry, events
from lanework.providers import Message
from tests.test_public_api import HANDLES, is_hidden, set_on_self

LINKABLE = re.compile(r"lanework\.[\w.]+|[A-Z]\w+(\.\w+)?")
# Python keeps no name for a union, and the one of all events would fill a screen.
SPELT_OUT = {
    stringify_annotation(union, "smart"): f"~lanework.{name}"
    for name, union in {
        "lanes.AnyEvent": AnyEvent,
        "lanes.Entry": Entry,
        "providers.Message": Message,
    }.items()
}
EVENT_NAMES = {kind: name for name, kind in events.EVENT_TYPES.items()}


def as_rst(span: re.Match[str]) -> str:
    """A class, a method or a module becomes a link if the reference has it. A bare star is escaped."""
    code, glued = span.groups()
    if code is None:
        return "\\*"
    marked = f"`{code}`" if LINKABLE.fullmatch(code) else f"``{code}``"
    return f"{marked}\\ {glued}" if glued else marked


def from_markdown(app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """Docstrings are Markdown, with backticks, tables and indented code, where autodoc reads reST."""
    converted: list[str] = []
    in_code = False
    for number, line in enumerate(lines):
        if line == "Theory of operation":  # The rest is for those who change the package.
            break
        is_indented = line.startswith("    ")
        if line in ("Example:", "Examples:"):
            converted += [f"**{line}**", "", "::", ""]
            in_code = True
            continue
        if is_indented and not in_code and follows_prose(lines[:number]):
            converted += ["::", ""]
            in_code = True
        in_code = in_code and (is_indented or not line)
        if in_code:
            converted.append(line)
            continue
        prose = re.sub(r"`([^`]+)`(\w?)|(?<=[^ *])\*", as_rst, line)
        converted += table_row(prose, is_first=not lines[number - 1]) if line.startswith("|") else [prose]
    if inspect.isclass(value):
        converted += further_facts(value, "\n".join(lines))
    lines[:] = converted


def table_row(line: str, *, is_first: bool) -> list[str]:
    if line.startswith("|-"):
        return []
    first, *others = line.strip("| ").split(" | ")
    opening = [".. list-table::", "   :header-rows: 1", ""] if is_first else []
    return [*opening, f"   * - {first}", *(f"     - {cell}" for cell in others)]


def follows_prose(before: list[str]) -> bool:
    return len(before) > 1 and not before[-1] and not before[-2].startswith(" ")


def further_facts(cls: type, docstring: str) -> Iterator[str]:
    """Tell an event's `type`, and the attributes that neither the signature nor the docstring names."""
    if cls in EVENT_NAMES:
        yield from ["", f'Its ``type`` is ``"{EVENT_NAMES[cls]}"``.', ""]
        return
    if attrs.has(cls):
        names = [each.name for each in attrs.fields(cls) if not each.init and not is_hidden(each)]
    else:
        names = set_on_self(vars(cls).get("__init__"))
    names = [each for each in dict.fromkeys(names) if each[0] != "_" and f" {each}: " not in docstring]
    if names:
        yield from ["", "It has " + ", ".join(f"``{each}``" for each in names) + ".", ""]


def shown_parameters(parameter: inspect.Parameter) -> Iterator[inspect.Parameter]:
    """Spell out `**options: Unpack[...]`, and leave out a default that says nothing to a reader."""
    if typing.get_origin(parameter.annotation) is typing.Unpack:
        [options] = typing.get_args(parameter.annotation)
        for key, kind in typing.get_type_hints(options).items():
            yield inspect.Parameter(key, parameter.KEYWORD_ONLY, default=DefaultValue("..."), annotation=kind)
    elif parameter.default is parameter.empty or re.fullmatch(
        r"(?!NOTHING)[^<]{1,30}", repr(parameter.default)
    ):
        yield parameter
    else:
        yield parameter.replace(default=DefaultValue("..."))


def public_signature(app: Sphinx, what: str, name: str, value: Any, *given: Any) -> tuple[str, str] | None:
    hidden = {"self", "cls"}
    if inspect.isclass(value):
        if not inspect.isfunction(value.__init__):
            return None
        if value.__name__ in HANDLES:
            return "", ""
        fields = attrs.fields(value) if attrs.has(value) else ()
        hidden |= {each.alias for each in fields if is_hidden(each)}
        whole = signature(value.__init__).replace(return_annotation=inspect.Signature.empty)
    elif what in ("function", "method"):
        whole = signature(value)
    else:
        return None
    kept = [each for each in whole.parameters.values() if each.name not in hidden]
    shown = whole.replace(parameters=[part for each in kept for part in shown_parameters(each)])
    text = stringify_signature(shown, unqualified_typehints=True)
    for members, union in SPELT_OUT.items():
        text = text.replace(members, union)
    parameters, _, returned = text.partition(" -> ")
    # The annotation of a function under `asynccontextmanager` is that of the generator inside it.
    if (
        what != "class"
        and inspect.isasyncgenfunction(inspect.unwrap(value))
        and hasattr(value, "__wrapped__")
    ):
        returned = re.sub(r"^[~\w.]+", "AbstractAsyncContextManager", returned)
    elif (
        what != "class"
        and inspect.isgeneratorfunction(inspect.unwrap(value))
        and hasattr(value, "__wrapped__")
    ):
        returned = re.sub(r"^[~\w.]+", "AbstractContextManager", returned)
    return parameters, returned


def find_in_any_module(app: Sphinx, env: BuildEnvironment, node: Any, text: Any) -> Any:
    """Docstrings say `Lane.prompt`, whichever module they are in."""
    if node.get("refdomain") != "py":
        return None
    domain = env.domains.python_domain
    for module in ("runtime", "lanes", "hooks", "providers", "lanes.events"):
        target = f"lanework.{module}.{node['reftarget']}"
        if target in domain.objects:
            return domain.resolve_xref(env, node.get("refdoc", ""), app.builder, "obj", target, node, text)
    return None


def check_nothing_is_missing(app: Sphinx, env: BuildEnvironment) -> None:
    described = env.domains.python_domain.objects
    for each in contents():
        for name, value in each.own.items():
            path = f"{each.module.__name__}.{name}"
            members = methods(value) if inspect.isclass(value) else {}
            for expected in [path, *(f"{path}.{member}" for member in members)]:
                if expected not in described:
                    logging.getLogger(__name__).warning("The reference lacks %s.", expected)


def colon_after_names(app: Sphinx, page: nodes.document, name: str) -> None:
    """Sphinx writes " -- " after a parameter, for smart quotes to mend. Those are off, to spare `--flags`."""
    for text in list(page.findall(nodes.Text)):
        if text.startswith(" -- ") and isinstance(text.parent, nodes.paragraph):
            text.parent.replace(text, nodes.Text(text.replace(" -- ", ": ", 1)))


def setup(app: Sphinx) -> None:
    # It runs ahead of napoleon, which then reads the sections.
    app.connect("autodoc-process-docstring", from_markdown, priority=400)
    app.connect("autodoc-process-signature", public_signature)
    app.connect("missing-reference", find_in_any_module)
    app.connect("env-check-consistency", check_nothing_is_missing)
    app.connect("doctree-resolved", colon_after_names)
