"""docs/api.md is made from the code. To bring it up to date, run:    python -m tests.test_api_reference"""

import ast
import inspect
import json
import textwrap
import typing

import attrs

from lanework.lanes import Event, events
from lanework.lanes._handles.control import AbortVerdict
from lanework.lanes._handles.submissions import InputOptions
from lanework.runtime.blocking.twins import Handle
from tests.test_public_api import HANDLES, INTERNAL, ROOT, is_hidden, public_modules, set_on_self

PAGE = ROOT / "docs" / "api.md"
INTRODUCTION = """# API reference

What is listed here is public, and all else may change. The package is typed, so your editor has the
parameters' types. This page is generated from the code by `python -m tests.test_api_reference`.

- Records are frozen, and `to_json` gives any of them as plain JSON. Fields may be added.
- `session` and `lane` on a record are an id and a name, as is `run` on an event. Times are Unix times, and
  durations are seconds.
- `**input` stands for `{input_options}`: see [queues](queues.md).
"""
# Callers never make the records of these modules, so their defaults say nothing.
ONLY_RECEIVED = (
    "hooks.payloads",
    "lanes._records.entries",
    "lanes._records.events",
    "lanes._handles.inspection",
    "lanes._records.records",
)
# These have no docstring of their own.
ALIASES = {
    "AnyEvent": "Every type of event, as a union that a type checker narrows by class or by `type`.",
    "Entry": "Any node of a session's tree.",
    "Message": "Any message of a conversation.",
    "Report": "Anything that a `VoiceConnection` tells its call.",
    "ThinkingLevel": "How hard a model thinks.",
}


def purpose(value):
    # Not `inspect.getdoc`, which would give a class the text of its base.
    return " ".join(inspect.cleandoc(value.__doc__ or "").partition("\n\n")[0].split())


def shown_default(value):
    if isinstance(value, str) and len(value) < 20:
        return f'"{value}"'
    return repr(value) if isinstance(value, bool | int | float | None) or value == () else "…"


def parameters(function, hidden=("self", "cls")):
    shown, has_star = [], False
    for each in inspect.signature(function).parameters.values():
        if each.name in hidden:
            continue
        if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) and not has_star:
            shown += ["*"] * (each.kind is each.KEYWORD_ONLY or bool(unpacked(each)))
        has_star |= each.kind not in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        if each.kind is each.VAR_KEYWORD:
            name = "input" if "InputOptions" in str(each.annotation) else each.name
            shown += unpacked(each) or [f"**{name}"]
        elif each.default is each.empty:
            shown.append("*" * (each.kind is each.VAR_POSITIONAL) + each.name)
        else:
            shown.append(f"{each.name}={shown_default(each.default)}")
    return ", ".join(shown)


def unpacked(parameter):
    if typing.get_origin(parameter.annotation) is not typing.Unpack:
        return []
    [options] = typing.get_args(parameter.annotation)
    spelt_out = typing.is_typeddict(options) and options is not InputOptions
    return [f"{key}=…" for key in options.__annotations__] if spelt_out else []


def returned(function):
    """As the source spells it, since the `repr` of a type depends on the version of Python."""
    [node] = ast.parse(textwrap.dedent(inspect.getsource(inspect.unwrap(function)))).body
    text = ast.unparse(node.returns).replace("'", '"').strip('"')
    text = text.replace("control.AbortVerdict", " | ".join(map(json.dumps, typing.get_args(AbortVerdict))))
    for wrapper in ("AbstractAsyncContextManager[", "AbstractContextManager["):
        text = text.removeprefix(wrapper)[:-1] if text.startswith(wrapper) else text
    if hasattr(function, "__wrapped__") and "Iterator[" in text:
        text = text.partition("[")[2][:-1]
    text = text.replace("Literal[", "").replace('"]', '"').replace('", "', '" | "')
    return "" if text == "None" else f" -> {text}"


def function_line(name, function):
    source = inspect.getsource(function)
    if "AsyncContextManager" in source.partition('"""')[0] or "@contextlib.asynccontextmanager" in source:
        usage = "async with "
    elif "@contextlib.contextmanager" in source:
        usage = "with "
    else:
        usage = "await " * inspect.iscoroutinefunction(function)
    return f"`{usage}{name}({parameters(function)}){returned(function)}`", purpose(function)


def class_heading(name, cls):
    if issubclass(cls, BaseException):
        return f"class {name}({', '.join(base.__name__ for base in cls.__bases__)})"
    if name in HANDLES or not inspect.isfunction(cls.__init__):
        return name
    fields = attrs.fields(cls) if attrs.has(cls) else ()
    hidden = [each.alias for each in fields if is_hidden(each)]
    if cls.__module__.removeprefix("lanework.") in ONLY_RECEIVED:
        return f"{name}({', '.join(each.name for each in fields if each.alias not in hidden)})"
    return f"{name}({parameters(cls.__init__, ['self', *hidden])})"


def class_lines(name, cls):
    if attrs.has(cls):
        further = [each.name for each in attrs.fields(cls) if not each.init]
    else:
        further = set_on_self(vars(cls).get("__init__"))
    further = ", ".join(f"`{key}`" for key in dict.fromkeys(further) if not key.startswith("_"))
    yield f"- `{class_heading(name, cls)}`", purpose(cls) and purpose(cls) + (further and f" Has {further}.")
    for key, member in vars(cls).items():
        if key.startswith("_") or key in INTERNAL.get(name, ()) or is_described_elsewhere(cls, key):
            continue
        if isinstance(member, property):
            yield f"  - `{key}`", purpose(member)
        elif inspect.isfunction(function := getattr(member, "__func__", member)):
            signature, text = function_line(key, function)
            yield f"  - {signature}", text


def is_described_elsewhere(cls, key):
    """An override is described on its base, and a blocking method on the async class of the same name."""
    if issubclass(cls, Handle):
        return hasattr(typing.get_args(cls.__orig_bases__[0])[0], key) or key in ("id", "name", "session_id")
    return any(hasattr(base, key) for base in cls.__bases__)


def event_lines():
    common = ["self", *attrs.fields_dict(Event)]
    for name, kind in events.EVENT_TYPES.items():
        own = ", ".join(key for key in attrs.fields_dict(kind) if key not in common)
        yield f"- `{kind.__name__}({own})`, `{name}`", purpose(kind)


def module_lines(module, names):
    for name in names:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield f"- `{name}`", "The module of [event types](#laneworklanesevents)."
        elif inspect.isclass(value):
            yield from class_lines(name, value)
        elif inspect.isfunction(value):
            signature, text = function_line(name, value)
            yield f"- {signature}", text
        elif members := typing.get_args(value):
            choices = " | ".join(getattr(each, "__name__", f'"{each}"') for each in members)
            yield f"- `{name} = {choices}`", ALIASES[name]
        else:
            yield f"- `{name}`", purpose(value)


def records_within(annotation, found):
    if attrs.has(annotation) and inspect.isclass(annotation) and annotation not in found:
        found.append(annotation)
        for each in attrs.fields(annotation):
            if not each.name.startswith("_"):
                records_within(each.type, found)
    for each in typing.get_args(annotation):
        records_within(each, found)
    return found


def sections():
    """Each is a module, the names that it only passes on, and a (signature, purpose) for each of its own."""
    seen = set()
    for module in public_modules():
        again = [name for name in module.__all__ if id(getattr(module, name)) in seen]
        values = [getattr(module, name) for name in module.__all__]
        seen |= set(map(id, values))
        own = sorted(set(module.__all__) - set(again), key=lambda name: (name[0].isupper(), name))
        lines = list(module_lines(module, own))
        for record in records_within(tuple[*filter(inspect.isclass, values)], []):
            if id(record) not in seen:
                seen.add(id(record))
                fields = ", ".join(attrs.fields_dict(record))
                lines.append((f"- `{record.__name__}({fields})`, not exported", purpose(record)))
        if lines:
            yield module, again, lines
        if "events" in own:
            yield events, [], list(event_lines())


def page():
    parts = [INTRODUCTION.format(input_options=", ".join(f"{key}=" for key in InputOptions.__annotations__))]
    every = list(sections())
    names = [module.__name__ for module, _, _ in every]
    parts += [", ".join(f"[{name.partition('.')[2]}](#{name.replace('.', '')})" for name in names) + "\n"]
    for module, again, lines in every:
        parts += [f"## {module.__name__}\n", f"{purpose(module)}\n"]
        if again:
            parts.append(f"From the modules above: {', '.join(f'`{name}`' for name in again)}.\n")
        parts.append("".join(f"{signature}: {text}\n" for signature, text in lines))
    return "\n".join(parts)


def test_every_public_name_says_what_it_is_for():
    assert [signature for _, _, lines in sections() for signature, text in lines if not text] == []


def test_the_page_is_current():
    assert PAGE.read_text("utf-8") == page(), "Run: python -m tests.test_api_reference"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
