"""A digest of an agent and the code behind it, which is the same in every process.

The walk turns each object into a list of parts, and digests those with the name of its class. Code counts by
its instructions and constants, never by its file, line or address, and leads on to its defaults, its closure
and the globals that it names. Three things are left out, because they are no change to an experiment: keys,
state (see `written_state`), and the insides of Python and of Lanework (see `built_ins`).

A cell's id is made from this digest, so any change to the parts, even to their order, loses finished cells.
"""

import argparse
import contextlib
import dataclasses
import datetime
import enum
import functools
import re
import string
import sys
import sysconfig
import types
from collections import ChainMap, deque
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from typing import Any, get_args, get_origin
from uuid import UUID

import attrs

from lanework.lanes import Resources, Tool
from lanework.providers import Model
from lanework.runtime.experiments import built_ins
from lanework.runtime.experiments.cases import digest
from lanework.runtime.experiments.written_state import CHANGING_METHOD, Variable, WrittenState, with_nested

_VALUES = (types.NoneType, int, float, complex, Decimal, Fraction, str, bytes, range, PurePath, UUID)
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
_SECRET = re.compile(r"(api[_-]?key|secret|password|authorization|cookie|(^|[_-])token)$", re.IGNORECASE)
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_MAX_DEPTH = 100


def fingerprint(*things: object) -> str:
    # A value may be reached before the code that writes to it, so the first walk only finds the state.
    state = WrittenState()
    _Walk(state).of(things)
    return _Walk(state).of(things)


class _Walk:
    def __init__(self, state: WrittenState) -> None:
        self._state = state
        # Each object is kept beside its digest, so that no other object can take its id.
        self._seen: dict[int, tuple[object, str]] = {}
        self._depth = 0

    def of(self, thing: object) -> str:
        if isinstance(thing, built_ins.Digest):
            return thing
        if isinstance(thing, _VALUES + _TIMES):
            return repr(thing)
        if id(thing) not in self._seen:
            self._seen[id(thing)] = thing, "cycle"
            self._depth += 1
            parts = self._parts(thing) if self._depth < _MAX_DEPTH else []
            self._depth -= 1
            self._seen[id(thing)] = thing, digest(built_ins.class_name(thing), parts)
        return self._seen[id(thing)][1]

    def _named(self, name: object, value: object) -> str:
        is_secret = isinstance(name, str) and isinstance(value, str | bytes | None) and _SECRET.search(name)
        if is_secret or id(value) in self._state.containers:
            return ""
        return self.of(value)

    def _attributes(self, held: dict[str, Any]) -> dict[str, str]:
        changed = self._state.attributes
        return {name: self._named(name, value) for name, value in held.items() if name not in changed}

    def _parts(self, thing: Any) -> list[Any]:
        match thing:
            case tuple() if built_ins.is_lanework(type(thing).__module__) and hasattr(thing, "function"):
                # An agent's tools, if a function gives them for each run.
                return [self.of(thing.function)]
            case list() | tuple() | deque():
                return [self.of(item) for item in thing]
            case set() | frozenset():
                return sorted([self.of(item) for item in thing])
            case dict() | types.MappingProxyType():
                # A dict that was built from a set has another order in each process.
                return sorted([[self.of(key), self._named(key, value)] for key, value in thing.items()])
            case ChainMap():
                return [self.of(thing.maps)]
            case types.SimpleNamespace() | argparse.Namespace() | string.Template():
                return [self.of(type(thing)), self._attributes(vars(thing))]
            case types.FunctionType():
                return self._function(thing)
            case types.CodeType():
                names = thing.co_names, thing.co_varnames, thing.co_freevars
                return [thing.co_code.hex(), thing.co_exceptiontable.hex(), names, self.of(thing.co_consts)]
            case Tool():
                return [self.of(thing.agent), self._instance(thing)]
            case types.MethodType():
                return [self.of(thing.__func__), self.of(thing.__self__)]
            case functools.partial():
                return [self.of(thing.func), self.of(thing.args), self.of(thing.keywords)]
            case property():
                return [self.of(thing.fget)]
            case re.Pattern():
                return [repr(thing.pattern), thing.flags]
            case enum.Enum():
                return [thing.name, self.of(thing.value)]
            case types.BuiltinFunctionType():
                # `PROMPT.format` stands for its text. `lines.append` does not, since that list is state.
                owner = None if CHANGING_METHOD.fullmatch(thing.__name__) else thing.__self__
                return [thing.__name__, self._named(None, owner)]
            case types.ModuleType():
                return [thing.__name__]
            case _ if get_origin(thing) is not None:
                return [self.of(get_origin(thing)), self.of(get_args(thing))]
            case type():
                return self._class(thing)
            case _:
                return self._instance(thing)

    def _function(self, function: types.FunctionType) -> list[Any]:
        code, scope = function.__code__, function.__globals__
        module = scope.get("__name__")
        variables = _closure(function)
        names = list(dict.fromkeys(name for each in with_nested(code) for name in each.co_names))
        if _is_users(module, code.co_filename):
            variables |= {name: Variable((id(scope), name), scope[name]) for name in names if name in scope}
        is_ours = built_ins.is_lanework(module)
        if not is_ours:
            self._state.scan(code, variables)
        parts = [function.__name__ if is_ours or _is_standard(module) else self.of(code)]
        parts += [self.of(built_ins.defaults(function)), self.of(built_ins.keyword_defaults(function))]
        if is_ours and "shell" in variables:
            return parts + [self.of(each) for each in built_ins.shell_options(variables["shell"].value)]
        for name, (place, value) in variables.items():
            if _is_users_module(value):
                # Of `import settings`, only the members that this code names count.
                parts += [self._named(each, vars(value)[each]) for each in names if each in vars(value)]
            elif place not in self._state.variables:
                parts.append(self._named(name, value))
        return parts

    def _class(self, cls: type) -> list[Any]:
        if not _is_users_class(cls):
            return [cls.__name__]
        members = {name: value for name, value in vars(cls).items() if _is_written_by_hand(name, value)}
        # A record's fields are not among its members, but its constructor and annotations show them.
        constructor = vars(cls).get("__init__")
        fields = [getattr(constructor, name, None) for name in ("__defaults__", "__kwdefaults__")]
        fields.append(getattr(cls, "__annotations__", None))
        for declared in vars(cls).get("__pydantic_fields__", {}).values():
            fields += [declared.default, declared.description, declared.metadata]
        return [cls.__name__, self.of(cls.__bases__), self.of(fields), self._attributes(members)]

    def _instance(self, thing: object) -> list[Any]:
        held = _held_by(thing)
        if _is_users_class(type(thing)):
            return [self.of(type(thing)), self._attributes(held)]
        return [{name: self._named(name, value) for name, value in held.items()}]


def _held_by(thing: Any) -> dict[str, Any]:
    """Return the attributes that define an object."""
    cls = type(thing)
    if isinstance(thing, Resources):
        return {"system_prompt": thing.system_prompt, "tools": thing.tools}
    if attrs.has(cls) and not _is_users_class(cls):
        return built_ins.record_options(thing)
    if attrs.has(cls):
        return {each.name: getattr(thing, each.name, None) for each in attrs.fields(cls) if each.init}
    if dataclasses.is_dataclass(cls):
        return {each.name: getattr(thing, each.name, None) for each in dataclasses.fields(cls)}
    if isinstance(thing, BaseException):
        return {"args": thing.args, **built_ins.attribute_options(thing)}
    if isinstance(thing, Model):
        return built_ins.attribute_options(thing)
    if isinstance(thing, staticmethod | classmethod):
        return {"function": thing.__func__}
    held = getattr(thing, "__dict__", {})
    if _is_users_class(cls):
        return held
    # A library's connections and locks hold no definition. The object of a decorator leads to its function.
    return {"function": held.get("__wrapped__")}


def _closure(function: types.FunctionType) -> dict[str, Variable]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        # Reading a variable that has not been assigned yet raises.
        with contextlib.suppress(ValueError):
            variables[name] = Variable(id(cell), cell.cell_contents)
    return variables


def _is_standard(module: str | None) -> bool:
    return (module or "").partition(".")[0] in sys.stdlib_module_names


def _is_users(module: str | None, file: str | None) -> bool:
    """Whether code is the user's, and not that of an installed library."""
    if file is None or file.startswith(("<frozen", *_INSTALLED)) or "site-packages" in file:
        return False
    return not built_ins.is_lanework(module)


def _is_users_module(value: object) -> bool:
    return isinstance(value, types.ModuleType) and _is_users(value.__name__, getattr(value, "__file__", None))


def _is_users_class(cls: type) -> bool:
    # A class from a notebook or from `runpy` has no file, and neither has one that is built into Python.
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if not file and _is_standard(cls.__module__):
        return False
    return _is_users(cls.__module__, file or "<unknown>")


def _is_written_by_hand(name: str, value: object) -> bool:
    """Generated methods are left out, since they may hold a hash that differs in each process."""
    if not name.startswith("_"):
        return True
    if isinstance(value, types.FunctionType):
        file = value.__code__.co_filename
        return not file.startswith("<") and _is_users(value.__module__, file)
    return not name.endswith("_")
