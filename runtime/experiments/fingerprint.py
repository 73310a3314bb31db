"""A digest of an agent and the code behind it, which is the same in every process.

Code counts by its instructions and constants, never by its file, line or address. The walk follows
closures, defaults, and the globals that the user's own functions name. Whatever that code writes to
(a counter, a cache, a log) is state and not definition, so a first pass finds it and a second leaves
it out. Keys are left out too, so that a new key does not pay for an experiment again.
"""

import argparse
import contextlib
import dataclasses
import datetime
import decimal
import dis
import enum
import fractions
import functools
import re
import string
import sys
import sysconfig
import uuid
from collections import ChainMap, deque
from collections.abc import Iterator
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, get_args, get_origin

import attrs

from lanework.lanes import Resources, Tool
from lanework.providers import Model
from lanework.runtime.experiments.cases import digest

_VALUES = (type(None), int, float, complex, str, bytes, range, PurePath, uuid.UUID)
_NUMBERS = (decimal.Decimal, fractions.Fraction)
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
_SECRET = re.compile(r"(api[_-]?key|secret|password|authorization|cookie|(^|[_-])token)$", re.IGNORECASE)
_WRITES = {"STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE_ATTR"}
_CHANGERS = re.compile(
    r"(append|extend|pop)(left)?|add|insert|update|setdefault|popitem|remove|discard|clear"
)
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_MAX_DEPTH = 100


def fingerprint(*things: object) -> str:
    state: set[object] = set()
    _Walk(state).of(things)
    return _Walk(state).of(things)


class _Walk:
    def __init__(self, state: set[object]) -> None:
        # Ids of objects that are changed, variables that are assigned, and names of attributes that are.
        self._state = state
        self._seen: dict[int, tuple[object, str]] = {}
        self._depth = 0

    def of(self, thing: object) -> str:
        if isinstance(thing, _VALUES + _NUMBERS + _TIMES):
            return repr(thing)
        if id(thing) not in self._seen:
            self._seen[id(thing)] = thing, "cycle"
            self._depth += 1
            parts = self._parts(thing) if self._depth < _MAX_DEPTH else []
            self._depth -= 1
            self._seen[id(thing)] = thing, digest(type(thing).__name__, parts)
        return self._seen[id(thing)][1]

    def _parts(self, thing: Any) -> list[Any]:
        if isinstance(thing, list | tuple | deque):
            return [self.of(item) for item in thing]
        if isinstance(thing, set | frozenset):
            return sorted([self.of(item) for item in thing])
        if isinstance(thing, dict | MappingProxyType):
            # Sorted, since a dict that was built from a set has another order in each process.
            return sorted([[self.of(key), self._named(key, value)] for key, value in thing.items()])
        if isinstance(thing, ChainMap):
            return [self.of(thing.maps)]
        if isinstance(thing, SimpleNamespace | argparse.Namespace | string.Template):
            return [self.of(type(thing)), self._attributes(vars(thing))]
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if isinstance(thing, CodeType):
            names = thing.co_names, thing.co_varnames, thing.co_freevars
            return [thing.co_code.hex(), thing.co_exceptiontable.hex(), names, self.of(thing.co_consts)]
        if isinstance(thing, Tool):
            return [self.of(thing.agent), self._instance(thing)]
        if isinstance(thing, MethodType):
            return [self.of(thing.__func__), self.of(thing.__self__)]
        if isinstance(thing, functools.partial):
            return [self.of(thing.func), self.of(thing.args), self.of(thing.keywords)]
        if isinstance(thing, property):
            return [self.of(thing.fget)]
        if isinstance(thing, re.Pattern):
            return [repr(thing.pattern), thing.flags]
        if isinstance(thing, enum.Enum):
            return [thing.name, self.of(thing.value)]
        if isinstance(thing, BuiltinFunctionType):
            # `PROMPT.format` stands for its text. `lines.append` does not, since that list is state.
            owner = None if _CHANGERS.fullmatch(thing.__name__) else thing.__self__
            return [thing.__name__, self._named(None, owner)]
        if isinstance(thing, ModuleType):
            return [thing.__name__]
        if get_origin(thing) is not None:
            return [self.of(get_origin(thing)), self.of(get_args(thing))]
        if isinstance(thing, type):
            return self._class(thing)
        return self._instance(thing)

    def _named(self, name: object, value: object) -> str:
        secret = isinstance(name, str) and isinstance(value, str | bytes | None) and _SECRET.search(name)
        return "" if secret or id(value) in self._state else self.of(value)

    def _function(self, function: FunctionType) -> list[Any]:
        code, scope = function.__code__, function.__globals__
        names = list(dict.fromkeys(name for each in _nested(code) for name in each.co_names))
        own = _is_own(scope.get("__name__"), code.co_filename)
        variables: dict[str, tuple[object, Any]] = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                variables[name] = id(cell), cell.cell_contents
        if own:
            variables |= {name: ((id(scope), name), scope[name]) for name in names if name in scope}
        self._note_state(code, variables)
        # An upgrade of Lanework or of Python's library is no change to the experiment.
        parts = [function.__name__ if _is_platform(scope.get("__name__")) else self.of(code)]
        parts += [self.of(function.__defaults__), self.of(function.__kwdefaults__)]
        for name, (place, value) in variables.items():
            if isinstance(value, ModuleType) and _is_own(value.__name__, getattr(value, "__file__", None)):
                parts += [self._named(each, vars(value)[each]) for each in names if each in vars(value)]
            elif place not in self._state:
                parts.append(self._named(name, value))
        return parts

    def _note_state(self, code: CodeType, variables: dict[str, tuple[object, Any]]) -> None:
        assigned, changed, attributes = _writes(code)
        self._state |= {variables[name][0] for name in assigned if name in variables}
        for value in [variables[name][1] for name in changed if name in variables]:
            if isinstance(value, list | dict | set | deque):
                self._state.add(id(value))
        if code.co_name not in ("__init__", "__post_init__", "__attrs_post_init__"):
            self._state |= attributes

    def _class(self, cls: type) -> list[Any]:
        if not _is_own_class(cls):
            return [cls.__name__]
        members = {name: value for name, value in vars(cls).items() if _is_written_by_hand(name, value)}
        # The fields of a record are in none of its members.
        init = vars(cls).get("__init__")
        fields = [getattr(init, name, None) for name in ("__defaults__", "__kwdefaults__")]
        fields.append(getattr(cls, "__annotations__", None))
        for declared in vars(cls).get("__pydantic_fields__", {}).values():
            fields += [declared.default, declared.description, declared.metadata]
        return [cls.__name__, self.of(cls.__bases__), self.of(fields), self._attributes(members)]

    def _instance(self, thing: Any) -> list[Any]:
        cls, held = type(thing), getattr(thing, "__dict__", {})
        own = _is_own_class(cls)
        if isinstance(thing, Resources):
            held = {"system_prompt": thing.system_prompt, "tools": thing.tools}
        elif attrs.has(cls):
            # Defaults are left out, so that an option which a later release adds changes nothing.
            fields = [each for each in attrs.fields(cls) if each.init and (own or each.name[0] != "_")]
            held = {each.name: getattr(thing, each.name, None) for each in fields}
            held = {
                each.name: held[each.name] for each in fields if own or held[each.name] is not each.default
            }
        elif dataclasses.is_dataclass(cls):
            held = {each.name: getattr(thing, each.name, None) for each in dataclasses.fields(cls)}
        elif isinstance(thing, BaseException):
            held = {"args": thing.args, **held}
        elif isinstance(thing, staticmethod | classmethod):
            held = {"function": thing.__func__}
        elif not (own or isinstance(thing, Model)):
            # Connections, locks and the like. A decorator's object still leads to its function.
            held = {"function": held.get("__wrapped__")}
        if not own:
            return [{name: self._named(name, value) for name, value in held.items()}]
        return [self.of(cls), self._attributes(held)]

    def _attributes(self, held: dict[str, Any]) -> dict[str, str]:
        return {name: self._named(name, value) for name, value in held.items() if name not in self._state}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _writes(code: CodeType) -> tuple[set[str], set[str], set[str]]:
    """The variables that code assigns, those whose contents it changes, and the attributes that it changes.

    In `log.lines.append(x)` or `counts[key] += 1`, the write starts at the same column as what it writes to.
    """
    assigned, changed, attributes = set(), set(), set()
    for each in _nested(code):
        steps = [
            (step.opname, step.argval, step.positions and (step.positions.lineno, step.positions.col_offset))
            for step in dis.get_instructions(each)
        ]
        targets = {
            place
            for name, argument, place in steps
            if name in _WRITES or (name in ("LOAD_ATTR", "LOAD_METHOD") and _CHANGERS.fullmatch(argument))
        }
        for name, argument, place in steps:
            if name in ("STORE_GLOBAL", "STORE_DEREF"):
                assigned.add(argument)
            elif name in ("LOAD_GLOBAL", "LOAD_DEREF") and place in targets:
                changed.add(argument)
            elif name in ("LOAD_ATTR", "STORE_ATTR") and place in targets:
                attributes.add(argument)
    return assigned, changed, attributes


def _is_platform(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return package == "lanework" or package in sys.stdlib_module_names


def _is_own(module: str | None, file: str | None) -> bool:
    """Whether code is the user's, and not that of an installed library."""
    if file is None or file.startswith(("<frozen", *_INSTALLED)) or "site-packages" in file:
        return False
    return (module or "").partition(".")[0] != "lanework"


def _is_own_class(cls: type) -> bool:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return _is_own(cls.__module__, file or (None if _is_platform(cls.__module__) else "<unknown>"))


def _is_written_by_hand(name: str, value: object) -> bool:
    """Generated methods may hold a hash that differs in each process."""
    if not name.startswith("_"):
        return True
    if isinstance(value, FunctionType):
        file = value.__code__.co_filename
        return not file.startswith("<") and _is_own(value.__module__, file)
    return not name.endswith("_")
