"""Annotations as JSON Schema, and JSON data as the annotated types."""

import dataclasses
import datetime
import inspect
import json
import re
from collections import abc
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal, InvalidOperation
from enum import Enum
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Literal, NotRequired, Required, Union, get_args, get_origin
from typing import get_type_hints as type_hints
from uuid import UUID

import attrs
from attrs import frozen

from lanework.lanes.validation import (
    JSON_TYPES,
    MAX_PROBLEMS,
    InvalidArguments,
    Schema,
    Validator,
    as_shown,
    at_path,
    plainly_fits,
)
from lanework.providers.encoding import checked_json
from lanework.providers.errors import UsageError

_FORMATS: dict[Any, tuple[str, Callable[[str], Any]]] = {
    datetime.datetime: ("date-time", datetime.datetime.fromisoformat),
    datetime.date: ("date", datetime.date.fromisoformat),
    datetime.time: ("time", datetime.time.fromisoformat),
    UUID: ("uuid", UUID),
}
_COLLECTIONS: dict[Any, type] = {
    **dict.fromkeys([list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable], list),
    **dict.fromkeys([set, abc.Set, abc.MutableSet], set),
    frozenset: frozenset,
    tuple: tuple,
}
# The attributes by which pydantic's and annotated-types' markers state a constraint.
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_BOUNDS |= {"multiple_of": "multipleOf", "pattern": "pattern", "description": "description"}
_BOUNDS |= {"min_length": "min{}", "max_length": "max{}"}
_TITLES = "Args|Arguments|Parameters|Params|Attributes|Returns|Yields|Raises"
_SECTIONS = re.compile(
    rf"^(?:{_TITLES}):[ \t]*\n(?:[ \t].*\n|\n)*"  # Google
    rf"|^(?:{_TITLES})\n-+\n(?:(?!.+\n-+\n).*\n)*"  # NumPy
    r"|^[:@](?:param|type|returns?|rtype|raises?)\b.*\n(?:[ \t].*\n)*",  # Sphinx and Epydoc
    re.MULTILINE,
)


@frozen
class Shape:
    """A type's schema, and the function that builds that type from data which fits the schema."""

    schema: Schema
    build: Callable[[Any], Any] = lambda data: data


@frozen
class Member:
    """A function's parameter or a record's field."""

    name: str
    annotation: Any
    required: bool
    default: Any = inspect.Parameter.empty


def schema_of(annotation: Any) -> Schema:
    """Return the JSON Schema for an annotation, or raise `UsageError` if it has none."""
    shapes = Shapes()
    return shapes.document(shapes.of(annotation))


def structure(data: Any, annotation: Any) -> Any:
    """Return a copy of JSON data as the annotated type, or raise `InvalidArguments`."""
    shapes = Shapes()
    shape = shapes.of(annotation)
    if problems := Validator(shapes.document(shape)).problems(data):
        raise InvalidArguments("\n".join(problems))
    return build(shape, data)


def build(shape: Shape, data: Any) -> Any:
    """Build a private copy of valid data. The types' own checks may still refuse it."""
    try:
        return shape.build(checked_json(data, "The value"))
    except Exception as error:
        refusal = _refusal(error)
        raise InvalidArguments(at_path(refusal.path, refusal.reason)) from error


def read_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    """Return a docstring's prose, and what it says of each parameter."""
    text = inspect.cleandoc(docstring or "")
    prose, sections = _SECTIONS.subn("", text + "\n")
    if not sections:
        return text, {}
    import docstring_parser

    try:
        parameters = docstring_parser.parse(docstring or "").params
    except docstring_parser.ParseError:
        return text, {}
    notes = {each.arg_name: each.description for each in parameters if each.description}
    return (prose.strip(), notes) if notes or not re.search("Arg|[Pp]aram", text) else (text, {})


class Shapes:
    """Makes the shapes of one schema document. Only recursive types are put under `$defs`.

    `names` helps to resolve annotations that are strings.
    """

    def __init__(self, names: Mapping[str, Any] | None = None) -> None:
        self._names = names or {}
        self._definitions: Schema = {}
        self._labels: dict[Any, str] = {}
        self._done: dict[Any, Shape] = {}
        self._recursive: set[Any] = set()

    def document(self, shape: Shape) -> Schema:
        return {**shape.schema, "$defs": self._definitions} if self._definitions else shape.schema

    def of(self, annotation: Any) -> Shape:
        origin, args = get_origin(annotation) or annotation, get_args(annotation)
        if annotation is Any or annotation is object:
            return Shape({})
        if origin is Annotated:
            shape = self.of(args[0])
            return Shape(_annotated(shape.schema, args[1:]), shape.build)
        if origin in (Required, NotRequired, Final) and args:
            return self.of(args[0])
        if isinstance(annotation, dataclasses.InitVar):
            return self.of(annotation.type)
        if hasattr(annotation, "__supertype__"):
            return self.of(annotation.__supertype__)
        if type(annotation).__name__ == "TypeAliasType":
            return self._named(annotation, lambda alias: self.of(alias.__value__))
        if origin in (Union, UnionType):
            return self._union(args)
        if origin is Literal:
            return _choice(args)
        if annotation is None:
            return self.of(NoneType)
        if isinstance(origin, type):
            if origin in _COLLECTIONS:
                return self._array(_COLLECTIONS[origin], args)
            if origin in (dict, abc.Mapping, abc.MutableMapping):
                return self._mapping(*(args if len(args) == 2 else (str, Any)))
            if scalar := _scalar(origin):
                return scalar
            if hasattr(origin, "model_json_schema"):
                return self._named(origin, self._pydantic)
            is_record = attrs.has(origin) or dataclasses.is_dataclass(origin)
            if is_record or hasattr(origin, "__required_keys__") or hasattr(origin, "_field_defaults"):
                return self._named(origin, self._record)
        raise UsageError(f"The type {inspect.formatannotation(annotation)} has no JSON Schema.")

    def members(self, members: Iterable[Member], notes: Mapping[str, str], noun: str) -> Shape:
        """Return the shape of an object with exactly these members. It builds a dict."""
        properties, builders, required = {}, {}, []
        for member in members:
            try:
                shape = self.of(member.annotation)
            except UsageError as error:
                raise UsageError(f"{noun} {member.name!r}: {error}") from None
            schema = properties[member.name] = dict(shape.schema)
            builders[member.name] = shape.build
            if member.name in notes:
                schema.setdefault("description", notes[member.name])
            default = member.default.value if isinstance(member.default, Enum) else member.default
            if member.required:
                required.append(member.name)
            elif _is_scalar(default) and (default is not None or plainly_fits(schema, None)):
                schema["default"] = default
        schema = {"type": "object", "properties": properties, "required": required}
        return Shape(
            {**schema, "additionalProperties": False},
            lambda data: {name: _at(name, builders[name], value) for name, value in data.items()},
        )

    def _named(self, named: Any, make: Callable[[Any], Shape]) -> Shape:
        if named in self._done:
            return self._done[named]
        if named in self._labels:
            self._recursive.add(named)
            return Shape(
                {"$ref": f"#/$defs/{self._labels[named]}"}, lambda data: self._done[named].build(data)
            )
        label = re.sub(r"\W", "_", named.__name__, flags=re.ASCII)
        while label in self._labels.values():
            label += "_"
        self._labels[named] = label
        shape = self._done[named] = make(named)
        if named in self._recursive:
            self._definitions[label] = shape.schema
        return shape

    def _record(self, cls: Any) -> Shape:
        try:
            try:
                hints = type_hints(cls, include_extras=True)
            except NameError:
                hints = type_hints(cls, localns={**self._names, cls.__name__: cls}, include_extras=True)
        except Exception as error:
            raise UsageError(f"The annotations of {cls.__name__} cannot be resolved: {error}.") from None
        docstring = vars(cls).get("__doc__") or ""
        prose, notes = read_docstring("" if docstring.startswith(f"{cls.__name__}(") else docstring)
        shape = self.members(_fields(cls, hints), notes, f"{cls.__name__}'s field")
        schema = {**shape.schema, "description": prose} if prose else shape.schema
        return Shape(schema, lambda data: cls(**shape.build(data)))

    def _pydantic(self, cls: Any) -> Shape:
        label = self._labels[cls]
        try:
            schema = dict(cls.model_json_schema(ref_template=f"#/$defs/{label}.{{model}}"))
        except Exception as error:
            raise UsageError(f"The model {cls.__name__} has no JSON Schema: {error}") from None
        self._definitions |= {f"{label}.{name}": each for name, each in schema.pop("$defs", {}).items()}
        if "$ref" in schema:
            schema = self._definitions[schema["$ref"].removeprefix("#/$defs/")]
        # From JSON text, because a strict model takes a date as a string only that way.
        return Shape(schema, lambda data: cls.model_validate_json(json.dumps(data)))

    def _union(self, members: tuple[Any, ...]) -> Shape:
        shapes = [self.of(member) for member in members]
        others = [shape for shape in shapes if shape.schema != {"type": "null"}]

        def build_member(data: Any) -> Any:
            if data is None or (type(data) is int and int in members):
                return data
            fitting = (
                shape for shape in others if len(others) == 1 or Validator(self.document(shape)).fits(data)
            )
            refusal: Exception = ValueError("it fits none of the allowed types")
            for shape in fitting:
                try:
                    return shape.build(data)
                except Exception as error:
                    refusal = error
            raise refusal

        return Shape({"anyOf": [shape.schema for shape in shapes]}, build_member)

    def _array(self, kind: type, args: tuple[Any, ...]) -> Shape:
        if kind is tuple and args and args[-1] is not ...:
            shapes = [self.of(arg) for arg in args]
            schemas = [shape.schema for shape in shapes]
            distinct = [schema for n, schema in enumerate(schemas) if schema not in schemas[:n]]
            # Some providers refuse an array without `items`, even when `prefixItems` covers it.
            items = (
                {"items": {"anyOf": distinct}, "prefixItems": schemas}
                if distinct[1:]
                else {"items": schemas[0]}
            )
            return Shape(
                {"type": "array", **items, "minItems": len(args), "maxItems": len(args)},
                lambda data: tuple([_at(n, shape.build, data[n]) for n, shape in enumerate(shapes)]),
            )
        item = self.of(args[0] if args else Any)
        unique = {"uniqueItems": True} if kind in (set, frozenset) else {}
        return Shape(
            {"type": "array", "items": item.schema, **unique},
            lambda data: kind([_at(n, item.build, value) for n, value in enumerate(data)]),
        )

    def _mapping(self, key_type: Any, value_type: Any) -> Shape:
        key = (
            Shape({"type": "string", "pattern": "^-?[0-9]+$"}, int) if key_type is int else self.of(key_type)
        )
        if key.schema.get("type") != "string" and key.schema:
            raise UsageError(f"JSON keys cannot be of type {inspect.formatannotation(key_type)}.")
        value = self.of(value_type)
        names = {"propertyNames": key.schema} if len(key.schema) > 1 else {}
        return Shape(
            {"type": "object", "additionalProperties": value.schema or True, **names},
            lambda data: {_at(name, key.build, name): _at(name, value.build, data[name]) for name in data},
        )


def _fields(cls: Any, hints: dict[str, Any]) -> Iterator[Member]:
    if hasattr(cls, "__required_keys__"):
        for name, hint in hints.items():
            # `__required_keys__` overlooks these two markers when annotations are strings.
            marker = get_origin(get_args(hint)[0] if get_origin(hint) is Annotated else hint)
            yield Member(
                name,
                hint,
                marker is Required or (marker is not NotRequired and name in cls.__required_keys__),
            )
        return
    if attrs.has(cls):
        hints = {each.alias: hints.get(each.name, each.type) or Any for each in attrs.fields(cls)}
    for name, parameter in inspect.signature(cls).parameters.items():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield Member(name, hints.get(name, Any), parameter.default is parameter.empty, parameter.default)


def _scalar(cls: type) -> Shape | None:
    if cls in (int, float):  # JSON does not tell 2 from 2.0
        return Shape({"type": JSON_TYPES[cls]}, cls)
    if cls in JSON_TYPES:
        return Shape({"type": JSON_TYPES[cls]})
    if cls in _FORMATS:
        return Shape({"type": "string", "format": _FORMATS[cls][0]}, _FORMATS[cls][1])
    if cls is Decimal:
        return Shape({"anyOf": [{"type": "number"}, {"type": "string"}]}, _decimal)
    if issubclass(cls, PurePath):
        return Shape({"type": "string"}, cls)
    return _choice(tuple(cls)) if issubclass(cls, Enum) else None


def _decimal(data: object) -> Decimal:
    try:
        if (number := Decimal(str(data))).is_finite():
            return number
    except InvalidOperation:
        pass
    raise ValueError(f"expected a decimal number, got {as_shown(data)}")


def _is_scalar(value: object) -> bool:
    return value is None or type(value) in (str, bool, int) or (type(value) is float and value - value == 0)


def _choice(options: tuple[Any, ...]) -> Shape:
    values = [option.value if isinstance(option, Enum) else option for option in options]
    if not values or not all(map(_is_scalar, values)):
        raise UsageError(f"The choices {values!r:.80} are not one or more strings, numbers or booleans.")
    kinds = {JSON_TYPES[type(value)] for value in values}
    by_value = {(type(value) is bool, value): option for value, option in zip(values, options, strict=True)}
    schema: Schema = {"type": kinds.pop()} if len(kinds) == 1 else {}
    return Shape({**schema, "enum": values}, lambda data: by_value[type(data) is bool, data])


def _annotated(schema: Schema, markers: Iterable[Any]) -> Schema:
    schema = dict(schema)
    kinds = [each.get("type") for each in schema.get("anyOf", [schema])]
    counted = "Items" if "array" in kinds else "Properties" if "object" in kinds else "Length"
    for marker in markers:
        if isinstance(marker, str):
            schema["description"] = marker
            continue
        for part in (marker, *getattr(marker, "metadata", ())):
            for attribute, keyword in _BOUNDS.items():
                if (value := getattr(part, attribute, None)) is not None and _is_scalar(value):
                    schema[keyword.format(counted)] = value
    return schema


class _Refusal(Exception):
    """A type refused the value at `path`."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path: list[str | int] = []


def _refusal(error: Exception) -> _Refusal:
    if isinstance(error, _Refusal):
        return error
    if type(error).__name__ == "ValidationError" and callable(listed := getattr(error, "errors", None)):
        return _Refusal("; ".join(at_path(each["loc"], each["msg"]) for each in listed()[:MAX_PROBLEMS]))
    # The validators of attrs put the text first, and their own internals after it.
    text = error.args[0] if error.args and isinstance(error.args[0], str) else str(error)
    return _Refusal(text or type(error).__name__)


def _at(step: str | int, build: Callable[[Any], Any], data: Any) -> Any:
    try:
        return build(data)
    except _Refusal as refusal:
        refusal.path.insert(0, step)
        raise
    except Exception as error:
        located = _refusal(error)
        located.path.append(step)
        raise located from error
