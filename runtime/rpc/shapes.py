"""The protocol's types as JSON Schema, and JSON that was checked against that schema as those types."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, NotRequired, Union, get_args, get_origin, get_type_hints, is_typeddict

import attrs
import cattrs
from attrs import frozen

from lanework.lanes import Event, events
from lanework.providers import UsageError

Schema = dict[str, Any]

_SCALARS: dict[Any, Schema] = {
    str: {"type": "string"},
    bool: {"type": "boolean"},
    # Every whole number in the protocol is a count, and must be exact in JavaScript too.
    int: {"type": "integer", "minimum": 0, "maximum": 2**53 - 1},
    # The bounds keep out whole numbers that are too long to be a float.
    float: {"type": "number", "minimum": -1e300, "maximum": 1e300},
    NoneType: {"type": "null"},
}


@frozen
class Member:
    """A method's parameter or a record's field."""

    annotation: Any
    required: bool
    default: Any = None


def members_of(record: Any) -> dict[str, Member]:
    hints = get_type_hints(record)
    if is_typeddict(record):
        marked = get_type_hints(record, include_extras=True)
        return {
            name: Member(hint, record.__total__ and get_origin(marked[name]) is not NotRequired)
            for name, hint in hints.items()
        }
    return {
        field.name: Member(hints[field.name], field.default is attrs.NOTHING, field.default)
        for field in attrs.fields(record)
        if "internal" not in field.metadata
    }


def _tag(record: Any) -> dict[str, str]:
    """The member by which `to_json` tells a record from the others of its union."""
    return {key: value for key in ("type", "role") if isinstance(value := getattr(record, key, None), str)}


class Definitions:
    """Collects the named records of one schema document.

    A record that is first met while `reading` may come without the fields that have a default.
    Records that are only ever written always have them all.
    """

    def __init__(self) -> None:
        self.named: dict[str, Schema] = {}
        self.reading = True
        self._records: dict[str, Any] = {}

    def of(self, annotation: Any) -> Schema:
        origin, args = get_origin(annotation), get_args(annotation)
        if annotation is Any:
            return {}
        if annotation is Event:
            kinds = events.EVENT_TYPES.values()
            self.named.setdefault("Event", {"anyOf": [self._record(kind) for kind in kinds]})
            return {"$ref": "#/$defs/Event"}
        if _is_union(annotation):
            return {"anyOf": [self.of(member) for member in args]}
        if origin is Literal:
            return {"enum": list(args)}
        if origin in (list, tuple, Sequence):
            return {"type": "array", "items": self.of(args[0])}
        if origin in (dict, Mapping):
            return {"type": "object", "additionalProperties": self.of(args[1])}
        if annotation in _SCALARS:
            return dict(_SCALARS[annotation])
        if attrs.has(annotation) or is_typeddict(annotation):
            return self._record(annotation)
        raise TypeError(f"{annotation!r} cannot cross the wire.")

    def object(self, members: Mapping[str, Member], tag: Mapping[str, str] = {}) -> Schema:
        properties: Schema = {key: {"const": value} for key, value in tag.items()}
        for name, member in members.items():
            properties[name] = self.of(member.annotation)
            if not member.required and type(member.default) in (str, bool, int, float):
                properties[name]["default"] = member.default
        required = [*tag, *(name for name, member in members.items() if member.required)]
        return {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        }

    def _record(self, record: Any) -> Schema:
        name = record.__name__
        if self._records.setdefault(name, record) is not record:
            raise TypeError(f"Two of the protocol's types are named {name}.")
        if name not in self.named:
            members = members_of(record)
            if attrs.has(record) and not self.reading:
                members = {key: attrs.evolve(member, required=True) for key, member in members.items()}
            schema = self.named[name] = self.object(members, _tag(record))
            if record.__doc__:
                schema["description"] = inspect.cleandoc(record.__doc__)
        return {"$ref": f"#/$defs/{name}"}


def _is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType)


def _read_union(data: Any, union: Any) -> Any:
    """The schema has accepted the data, so its JSON type and its tag are enough to pick the member."""
    for member in get_args(union):
        if isinstance(data, list) and get_origin(member) in (list, tuple, Sequence):
            return [_converter.structure(item, get_args(member)[0]) for item in data]
        if isinstance(data, dict) and attrs.has(member) and _tag(member).items() <= data.items():
            return _converter.structure(data, member)
    return int(data) if isinstance(data, float) and float not in get_args(union) else data


_converter = cattrs.Converter(detailed_validation=False)
_converter.register_structure_hook_func(_is_union, _read_union)


class Reader:
    """Reads JSON as an object with the given members, or else as one type. Raises `UsageError`."""

    def __init__(self, shape: Any, what: str) -> None:
        self._shape = shape
        self._what = what

    def read(self, data: Any) -> Any:
        if (error := next(self._validator.iter_errors(data), None)) is not None:
            raise UsageError(_explain(error, self._what))
        if isinstance(self._shape, dict):
            return {name: _converter.structure(data[name], self._shape[name].annotation) for name in data}
        return _converter.structure(data, self._shape)

    @functools.cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator

        definitions, shape = Definitions(), self._shape
        schema = definitions.object(shape) if isinstance(shape, dict) else definitions.of(shape)
        return Draft202012Validator({**schema, "$defs": definitions.named})


def _explain(error: Any, what: str) -> str:
    """Name the place and the rule. The value is never quoted: it may be huge, or a key."""
    while error.context:
        # The option that was meant is the one that has the value's JSON type and tag.
        wrong = {
            each.relative_schema_path[0]
            for each in error.context
            if each.validator == "const" or (each.validator == "type" and not each.relative_path)
        }
        if not (meant := [each for each in error.context if each.relative_schema_path[0] not in wrong]):
            break
        error = meant[0]
    steps = [f"[{step}]" if isinstance(step, int) else f".{step:.80}" for step in error.absolute_path]
    place, rule = what + "".join(steps), error.validator_value
    match error.validator:
        case "required":
            return f"{place} lacks {next(name for name in rule if name not in error.instance)!r}."
        case "additionalProperties":
            known = error.schema["properties"]
            unknown = next(name for name in error.instance if name not in known)
            return f"{place} has the unknown name {unknown!r:.80}. It takes: {', '.join(known) or 'nothing'}."
        case "minimum" | "maximum":
            return f"{place} is past its {error.validator} of {rule}."
        case _:
            return f"{place} must be {_expected(error.schema)}."


def _expected(schema: Schema) -> str:
    if "anyOf" in schema:
        return " or ".join(map(_expected, schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return " or ".join(f'"{value}"' for value in schema.get("enum") or [schema["const"]])
    kind: str = schema.get("type") or schema["$ref"].rpartition("/")[2]
    return kind if kind == "null" else f"{'an' if kind[0] in 'aeiouAEIOU' else 'a'} {kind}"
