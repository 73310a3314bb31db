"""Checking JSON against a schema, with the problems put in terms that a model can act on."""

import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from types import NoneType
from typing import Any

from lanework.providers.errors import LaneworkError, UsageError

Schema = dict[str, Any]
MAX_PROBLEMS = 10
JSON_TYPES: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    NoneType: "null",
    list: "array",
    dict: "object",
}
_PLAIN_KEYWORDS = {"type", "enum", "anyOf", "items", "properties", "required", "additionalProperties"}
_PLAIN_KEYWORDS |= {"description", "title", "default", "format", "$defs"}


class InvalidArguments(LaneworkError):
    """Data from a model does not fit what was asked for. The text is meant for that model."""


class Validator:
    """Checks data against a JSON Schema. It never fetches a remote `$ref`."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def fits(self, data: Any) -> bool:
        return not self.problems(data)

    def problems(self, data: Any) -> list[str]:
        """Return what is wrong, one short line each and a bounded number; nothing if the data is valid."""
        try:
            if plainly_fits(self._schema, data):
                return []
            found = (line for error in self._thorough.iter_errors(data) for line in _explain(error))
            lines = list(dict.fromkeys(islice(found, 20 * MAX_PROBLEMS)))
        except RecursionError:
            return ["The value is nested too deeply."]
        except Exception as error:
            return [at_path((), f"The value could not be checked against the schema: {error}")]
        return lines if len(lines) <= MAX_PROBLEMS else [*lines[:MAX_PROBLEMS], "There are more problems."]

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
            raise UsageError(at_path(error.absolute_path, error.message)) from None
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


def plainly_fits(schema: Any, data: Any) -> bool:
    """Accept the common case without jsonschema, which is slow to import and to run. False means unsure."""
    if not isinstance(schema, dict) or not schema.keys() <= _PLAIN_KEYWORDS:
        return schema is True
    kind = JSON_TYPES.get(type(data)) or (
        "object" if isinstance(data, dict) else "array" if isinstance(data, list) else None
    )
    if kind is None or schema.get("type", kind) not in (kind, "number" if kind == "integer" else kind):
        return False
    if "enum" in schema and not (kind == "string" and data in schema["enum"]):
        return False
    if "anyOf" in schema and not any(plainly_fits(option, data) for option in schema["anyOf"]):
        return False
    if kind == "array" and "items" in schema:
        return all(plainly_fits(schema["items"], item) for item in data)
    if kind == "object":
        known, other = schema.get("properties", {}), schema.get("additionalProperties", True)
        return all(name in data for name in schema.get("required", ())) and all(
            plainly_fits(known.get(name, other), value) for name, value in data.items()
        )
    return True


def _explain(error: Any) -> Iterator[str]:
    path, keyword, data = list(error.absolute_path), error.validator, error.instance
    if keyword == "required":
        yield from (
            at_path([*path, name], "is required") for name in error.validator_value if name not in data
        )
    elif keyword == "additionalProperties" and "patternProperties" not in error.schema:
        known = error.schema.get("properties", {})
        problem = f"is unknown; the allowed names are: {', '.join(known) or '(none)'}"
        yield from (at_path([*path, name], problem) for name in data if name not in known)
    elif keyword in ("anyOf", "oneOf") and error.context:
        # Of the options, those of the right JSON type are the ones that the model meant.
        wrong = {each.relative_schema_path[0]: each for each in error.context if _is_mismatch(each)}
        meant = [each for each in error.context if each.relative_schema_path[0] not in wrong]
        if not meant:
            expected = " or ".join(dict.fromkeys(map(_expected, wrong.values())))
            yield at_path(path, f"expected {expected}, got {as_shown(data)}")
            return
        options = [each.relative_schema_path[0] for each in meant]
        closest = min(options, key=options.count)
        yield from (
            line for each in meant if each.relative_schema_path[0] == closest for line in _explain(each)
        )
    elif keyword in ("type", "enum", "const"):
        if keyword != "type" or "enum" not in error.schema:
            yield at_path(path, f"expected {_expected(error)}, got {as_shown(data)}")
    else:
        limit = (
            f" ({keyword} is {error.validator_value})" if str(keyword).endswith(("Length", "Items")) else ""
        )
        yield at_path(path, error.message.replace(repr(data), as_shown(data), 1) + limit)


def _is_mismatch(error: Any) -> bool:
    return error.validator in ("type", "enum", "const") and not error.relative_path


def _expected(error: Any) -> str:
    if "enum" in error.schema:
        return "one of " + _clipped(json.dumps(error.schema["enum"], ensure_ascii=False), 300)
    value = error.validator_value
    return (
        as_shown(value)
        if error.validator == "const"
        else value
        if isinstance(value, str)
        else " or ".join(value)
    )


def as_shown(data: Any) -> str:
    return _clipped(json.dumps(data, ensure_ascii=False, default=repr), 60)


def _clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "..."


def at_path(path: Iterable[str | int], problem: str) -> str:
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
    return (f"{_clipped(place, 100)}: " if place else "") + _clipped(problem, 500)
