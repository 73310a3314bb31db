"""What was once public stays so. `public_api.txt` has a line for each name, with what callers rely on.

Additions pass. To record them, run:    python -m tests.test_public_api

On a line, `name` is a required parameter and `name=` an optional one, `0:name` may be given in that
position, and `is:Error` is a base class.
"""

import dis
import importlib
import inspect
import typing
from pathlib import Path

import attrs
import click
import pytest

from lanework.lanes._handles import submissions
from lanework.lanes.events import EVENT_TYPES, Event
from lanework.runtime.cli import main as command_line

SNAPSHOT = Path(__file__).with_name("public_api.txt")
ROOT = Path(__file__).parent.parent
PROTOCOLS = ("__call__", "__enter__", "__aenter__", "__iter__", "__aiter__", "__add__", "__len__")
# Callers are handed these, and never make one.
HANDLES = {"Lane", "MemoryScope", "RunHandle", "Runtime", "Session", "Submission", "ToolContext", "VoiceCall"}
# The engine's own methods on a public class.
INTERNAL = {"Limits": {"check_size", "checked_metadata", "checked_value"}}


def public_modules():
    for layer in ("providers", "hooks", "lanes", "runtime"):
        for path in sorted((ROOT / layer).rglob("*.py")):
            if "\n__all__" in path.read_text():
                parts = path.relative_to(ROOT).with_suffix("").parts
                yield importlib.import_module(".".join(("lanework", *parts)).removesuffix(".__init__"))


def parameters(function, *, bound=False):
    traits = ["(async)" if inspect.iscoroutinefunction(function) else "()"]
    for position, each in enumerate([*inspect.signature(function).parameters.values()][bound:]):
        if each.kind is each.VAR_POSITIONAL:
            traits.append("*")
        elif each.kind is each.VAR_KEYWORD and typing.get_origin(each.annotation) is typing.Unpack:
            options = typing.get_args(each.annotation)[0]
            if isinstance(options, typing.ForwardRef):
                options = vars(submissions)[options.__forward_arg__]
            traits += [key + "=" * (key in options.__optional_keys__) for key in options.__annotations__]
        elif each.kind is each.VAR_KEYWORD:
            traits.append("**")
        else:
            traits += [f"{position}:{each.name}"] * (each.kind is not each.KEYWORD_ONLY)
            traits.append(each.name + "=" * (each.default is not each.empty))
    return traits


def is_hidden(field):
    return "internal" in field.metadata or "quirk" in field.metadata or field.name.startswith("_")


def describe_class(name, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith(("lanework", __name__))]
    traits = [f"is:{base.__name__}" for base in cls.__mro__[1:-1] if not base.__name__.startswith("_")]
    fields = attrs.fields(cls) if attrs.has(cls) else ()
    hidden = {field.alias for field in fields if is_hidden(field)}
    if cls.__name__ not in HANDLES and inspect.isfunction(cls.__init__):
        traits += [each for each in parameters(cls.__init__, bound=True) if each.rstrip("=") not in hidden]
    yield name, traits
    members = {member for base in ours for member in (*vars(base), *inspect.get_annotations(base))}
    if attrs.has(cls):
        members |= {field.name for field in attrs.fields(cls)}
        members -= hidden | INTERNAL.get(cls.__name__, set())
    else:
        members |= {member for base in ours for member in set_on_self(vars(base).get("__init__"))}
    for member in sorted(each for each in members if not each.startswith("_") or each in PROTOCOLS):
        value = getattr(cls, member, None)
        is_method = inspect.isfunction(inspect.getattr_static(cls, member, None))
        is_callable = inspect.isfunction(value) or inspect.ismethod(value)
        yield f"{name}.{member}", parameters(value, bound=is_method) if is_callable else []


def set_on_self(function):
    steps = list(dis.get_instructions(function)) if inspect.isfunction(function) else []
    return [step.argval for step in steps if step.opname == "STORE_ATTR"]


def describe_module(name, module, homes):
    """`homes` has where each object was first seen, so that one exported twice is spelt out once."""
    names = getattr(module, "__all__", None)
    if names is None:
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == Event.__module__
        ]
        names = [key for key in own if not key.startswith("_")]
    for key in sorted(names):
        value, path = getattr(module, key), f"{name}.{key}"
        if homes.setdefault(id(value), path) != path:
            yield path, []
        elif inspect.ismodule(value):
            yield path, []
            yield from describe_module(path, value, homes)
        elif inspect.isclass(value):
            yield from describe_class(path, value)
        elif inspect.isfunction(value):
            yield path, parameters(value)
        else:
            choices = typing.get_args(value)
            yield path, [f"or:{getattr(each, '__name__', each)}" for each in choices]


def describe_command(name, command):
    traits = ["()"]
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        spellings = (
            [f"argument{arguments.index(each)}"] if each in arguments else each.opts + each.secondary_opts
        )
        traits += [spelling + "=" * (not each.required) for spelling in spellings]
        traits += [f"{spellings[0]}:{choice}" for choice in getattr(each.type, "choices", ())]
    yield name, traits
    if isinstance(command, click.Group):
        context = click.Context(command)
        for each in sorted(command.list_commands(context)):
            yield from describe_command(f"{name}/{each}", command.get_command(context, each))


def current_api():
    api, homes = {}, {}
    for module in public_modules():
        api |= describe_module(module.__name__.removeprefix("lanework."), module, homes)
    api |= {f"event/{name}": [f"is:{kind.__name__}"] for name, kind in sorted(EVENT_TYPES.items())}
    return api | dict(describe_command("lanework", command_line))


def breaks(promised, current):
    found = [f"{name} is gone" for name in promised if name not in current]
    for name in promised.keys() & current.keys():
        then, now = promised[name], current[name]
        found += [f"{name} has lost {each}" for each in then if each not in now and f"{each}=" not in now]
        required = [each for each in now if not set(each) & set("=:(*")]
        found += [f"{name} now requires {each}" for each in required if each not in then]
    return sorted(found)


def test_nothing_public_has_gone_or_become_required():
    promised = {name: traits for name, *traits in map(str.split, SNAPSHOT.read_text().splitlines())}
    assert len(promised) > 500
    assert breaks(promised, current_api()) == []


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (lambda a, b=1, *, c=2, d=3: None, []),
        (lambda a=0, b=1, c=2: None, []),
        (lambda a, b=1: None, ["f has lost c="]),
        (lambda a, b=1, *, c: None, ["f has lost c=", "f now requires c"]),
        (lambda a, b=1, *, c=2, d: None, ["f now requires d"]),
        (lambda a, *, b=1, c=2: None, ["f has lost 1:b"]),
    ],
)
def test_a_change_that_breaks_callers_is_told_from_an_addition(changed, expected):
    assert breaks({"f": parameters(lambda a, b=1, *, c=2: None)}, {"f": parameters(changed)}) == expected


def test_a_record_that_loses_a_field_is_noticed():
    before, after = (attrs.make_class("Record", fields) for fields in (["a", "b"], ["a"]))
    before.__module__ = after.__module__ = __name__
    found = breaks(dict(describe_class("Record", before)), dict(describe_class("Record", after)))
    assert found == ["Record has lost 1:b", "Record has lost b", "Record.b is gone"]


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(" ".join([name, *traits]) + "\n" for name, traits in current_api().items()))
