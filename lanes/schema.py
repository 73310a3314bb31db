"""Annotations as JSON Schema, JSON data as the annotated types, and problems put in a model's terms."""

import dataclasses
import datetime
import inspect
import json
import re
from collections import abc
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal, InvalidOperation
from enum import Enum
from functools import cached_property
from itertools import islice
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Literal, NotRequired, Required, Union, get_args, get_origin
from typing import get_type_hints as type_hints
from uuid import UUID

import attrs
from attrs import frozen

from lanework.providers.encoding import checked_json
from lanework.providers.errors import LaneworkError, UsageError

Schema = dict[str, Any]

_MAX_PROBLEMS = 10
_JSON_TYPES: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    NoneType: "null",
    list: "array",
    dict: "object",
}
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
_PLAIN_KEYWORDS = {"type", "enum", "anyOf", "items", "properties", "required", "additionalProperties"}
_PLAIN_KEYWORDS |= {"description", "title", "default", "format", "$defs"}
_TITLES = "Args|Arguments|Parameters|Params|Attributes|Returns|Yields|Raises"
_SECTIONS = re.compile(
    rf"^(?:{_TITLES}):[ \t]*\n(?:[ \t].*\n|\n)*"  # Google
    rf"|^(?:{_TITLES})\n-+\n(?:(?!.+\n-+\n).*\n)*"  # NumPy
    r"|^[:@](?:param|type|returns?|rtype|raises?)\b.*\n(?:[ \t].*\n)*",  # Sphinx and Epydoc
    re.MULTILINE,
)


class InvalidArguments(LaneworkError):
    """Data from a model does not fit what was asked for. The text is meant for that model."""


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
        raise InvalidArguments(_located(refusal.path, refusal.reason)) from error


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
            elif _is_scalar(default) and (default is not None or _plainly_fits(schema, None)):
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
        return Shape({"type": _JSON_TYPES[cls]}, cls)
    if cls in _JSON_TYPES:
        return Shape({"type": _JSON_TYPES[cls]})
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
    raise ValueError(f"expected a decimal number, got {_shown(data)}")


def _is_scalar(value: object) -> bool:
    return value is None or type(value) in (str, bool, int) or (type(value) is float and value - value == 0)


def _choice(options: tuple[Any, ...]) -> Shape:
    values = [option.value if isinstance(option, Enum) else option for option in options]
    if not values or not all(map(_is_scalar, values)):
        raise UsageError(f"The choices {values!r:.80} are not one or more strings, numbers or booleans.")
    kinds = {_JSON_TYPES[type(value)] for value in values}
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
        return _Refusal("; ".join(_located(each["loc"], each["msg"]) for each in listed()[:_MAX_PROBLEMS]))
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


class Validator:
    """Checks data against a JSON Schema. It never fetches a remote `$ref`."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def fits(self, data: Any) -> bool:
        return not self.problems(data)

    def problems(self, data: Any) -> list[str]:
        """Return what is wrong, one short line each and a bounded number; nothing if the data is valid."""
        try:
            if _plainly_fits(self._schema, data):
                return []
            found = (line for error in self._thorough.iter_errors(data) for line in _explain(error))
            lines = list(dict.fromkeys(islice(found, 20 * _MAX_PROBLEMS)))
        except RecursionError:
            return ["The value is nested too deeply."]
        except Exception as error:
            return [_located((), f"The value could not be checked against the schema: {error}")]
        return lines if len(lines) <= _MAX_PROBLEMS else [*lines[:_MAX_PROBLEMS], "There are more problems."]

    def check_schema(self) -> None:
        """Raise `UsageError` unless the schema is valid and each `$ref` points into it."""
        from jsonschema import SchemaError
        from referencing import Registry, Resource
        from referencing.exceptions import Unresolvable
        from referencing.jsonschema import DRAFT202012

        def follow(resource: Any, resolver: Any) -> None:
            if isinstance(resource.contents, dict) and "$ref" in resource.contents:
                resolver.lookup(resource.contents["$ref"])
            for inner in resource.subresources():
                follow(inner, resolver.in_subresource(inner))

        try:
            self._dialect().check_schema(self._schema)
            root = Resource.from_contents(self._schema, default_specification=DRAFT202012)
            follow(root, Registry().resolver_with_root(root))
        except SchemaError as error:
            raise UsageError(_located(error.absolute_path, error.message)) from None
        except Unresolvable as error:
            raise UsageError(f"the $ref {error.ref!r} does not point into the schema") from None

    def _dialect(self) -> Any:
        from jsonschema.validators import Draft202012Validator, validator_for

        if not isinstance(self._schema.get("$schema", ""), str):
            return Draft202012Validator
        return validator_for(self._schema, default=Draft202012Validator)

    @cached_property
    def _thorough(self) -> Any:
        from referencing import Registry

        # The default registry would download what it lacks.
        return self._dialect()(self._schema, registry=Registry())


def _plainly_fits(schema: Any, data: Any) -> bool:
    """Accept the common case without jsonschema, which is slow to import and to run. False means unsure."""
    if not isinstance(schema, dict) or not schema.keys() <= _PLAIN_KEYWORDS:
        return schema is True
    kind = _JSON_TYPES.get(type(data))
    if kind is None or schema.get("type", kind) not in (kind, "number" if kind == "integer" else kind):
        return False
    if "enum" in schema and not (kind == "string" and data in schema["enum"]):
        return False
    if "anyOf" in schema and not any(_plainly_fits(option, data) for option in schema["anyOf"]):
        return False
    if kind == "array" and "items" in schema:
        return all(_plainly_fits(schema["items"], item) for item in data)
    if kind == "object":
        known, other = schema.get("properties", {}), schema.get("additionalProperties", True)
        return all(name in data for name in schema.get("required", ())) and all(
            _plainly_fits(known.get(name, other), value) for name, value in data.items()
        )
    return True


def _explain(error: Any) -> Iterator[str]:
    path, keyword, data = list(error.absolute_path), error.validator, error.instance
    if keyword == "required":
        yield from (
            _located([*path, name], "is required") for name in error.validator_value if name not in data
        )
    elif keyword == "additionalProperties" and "patternProperties" not in error.schema:
        known = error.schema.get("properties", {})
        problem = f"is unknown; the allowed names are: {', '.join(known) or '(none)'}"
        yield from (_located([*path, name], problem) for name in data if name not in known)
    elif keyword in ("anyOf", "oneOf") and error.context:
        # Of the options, those of the right JSON type are the ones that the model meant.
        wrong = {each.relative_schema_path[0]: each for each in error.context if _is_mismatch(each)}
        meant = [each for each in error.context if each.relative_schema_path[0] not in wrong]
        if not meant:
            expected = " or ".join(dict.fromkeys(map(_expected, wrong.values())))
            yield _located(path, f"expected {expected}, got {_shown(data)}")
            return
        options = [each.relative_schema_path[0] for each in meant]
        closest = min(options, key=options.count)
        yield from (
            line for each in meant if each.relative_schema_path[0] == closest for line in _explain(each)
        )
    elif keyword in ("type", "enum", "const"):
        if keyword != "type" or "enum" not in error.schema:
            yield _located(path, f"expected {_expected(error)}, got {_shown(data)}")
    else:
        limit = (
            f" ({keyword} is {error.validator_value})" if str(keyword).endswith(("Length", "Items")) else ""
        )
        yield _located(path, error.message.replace(repr(data), _shown(data), 1) + limit)


def _is_mismatch(error: Any) -> bool:
    return error.validator in ("type", "enum", "const") and not error.relative_path


def _expected(error: Any) -> str:
    if "enum" in error.schema:
        return "one of " + _clipped(json.dumps(error.schema["enum"], ensure_ascii=False), 300)
    value = error.validator_value
    return (
        _shown(value)
        if error.validator == "const"
        else value
        if isinstance(value, str)
        else " or ".join(value)
    )


def _shown(data: Any) -> str:
    return _clipped(json.dumps(data, ensure_ascii=False, default=repr), 60)


def _clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "..."


def _located(path: Iterable[str | int], problem: str) -> str:
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
    return (f"{_clipped(place, 100)}: " if place else "") + _clipped(problem, 500)
