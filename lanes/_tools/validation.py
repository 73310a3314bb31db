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
# `plainly_fits` checks the first of these keywords itself, and the second constrain nothing.
_PLAIN_KEYWORDS = {"type", "enum", "anyOf", "items", "properties", "required", "additionalProperties"}
_PLAIN_KEYWORDS |= {"description", "title", "default", "format", "$defs"}


class InvalidArguments(LaneworkError):
    """Data from a model does not fit what was asked for. The text is meant for that model."""


class Validator:
    """Checks data against a JSON Schema. It never fetches a remote `$ref`.

    `from_python` says that the schema was made from annotations, so its patterns are Python's.
    """

    def __init__(self, schema: Schema, *, from_python: bool = True) -> None:
        self._schema = schema
        self._from_python = from_python

    def fits(self, data: Any) -> bool:
        return not self.problems(data)

    def problems(self, data: Any) -> list[str]:
        """Return what is wrong, one short line each and a bounded number; nothing if the data is valid."""
        try:
            if plainly_fits(self._schema, data):
                return []
            found = (line for error in self.errors(data) for line in _explain(error))
            # Several errors can give the same line, so more are read than will be shown.
            lines = list(dict.fromkeys(islice(found, 20 * MAX_PROBLEMS)))
        except RecursionError:
            return ["The value is nested too deeply."]
        except Exception as error:
            return [at_path((), f"The value could not be checked against the schema: {error}")]
        if len(lines) > MAX_PROBLEMS:
            return [*lines[:MAX_PROBLEMS], "There are more problems."]
        return lines

    def errors(self, data: Any) -> Iterable[Any]:
        """Return jsonschema's own errors for the data."""
        errors: Iterable[Any] = self._thorough.iter_errors(data)
        return errors

    def check_schema(self) -> None:
        """Raise `UsageError` unless the schema is valid and each `$ref` points into it."""
        from referencing.exceptions import Unresolvable

        from lanework.lanes._tools import dialects

        draft, fault = dialects.draft_and_fault(self._schema)
        if fault is not None:
            raise UsageError(at_path(fault.absolute_path, fault.message))
        try:
            dialects.follow_references(self._schema, draft)
        except Unresolvable as error:
            raise UsageError(f"the $ref {error.ref!r} does not point into the schema") from None

    @cached_property
    def _thorough(self) -> Any:
        from lanework.lanes._tools import dialects

        return dialects.validator_of(self._schema, from_python=self._from_python)


def plainly_fits(schema: Any, data: Any) -> bool:
    """Accept the common case without jsonschema, which is slow to import and to run. False means unsure."""
    if not isinstance(schema, dict) or not schema.keys() <= _PLAIN_KEYWORDS:
        return schema is True
    kind = json_type(data)
    expected = schema.get("type", kind)
    if kind is None or (expected != kind and (expected, kind) != ("number", "integer")):
        return False
    # Only strings are looked up here, because Python takes True for 1 and JSON Schema does not.
    if "enum" in schema and not (kind == "string" and data in schema["enum"]):
        return False
    if "anyOf" in schema and not any(plainly_fits(option, data) for option in schema["anyOf"]):
        return False
    if kind == "array" and "items" in schema:
        return all(plainly_fits(schema["items"], item) for item in data)
    if kind == "object":
        if not all(name in data for name in schema.get("required", ())):
            return False
        known, other = schema.get("properties", {}), schema.get("additionalProperties", True)
        return all(plainly_fits(known.get(name, other), value) for name, value in data.items())
    return True


def json_type(data: Any) -> str | None:
    if isinstance(data, dict):
        return "object"
    if isinstance(data, list):
        return "array"
    return JSON_TYPES.get(type(data))


def _explain(error: Any) -> Iterator[str]:
    """Put one error of jsonschema as lines that name the place, and that quote little of the data."""
    path, keyword, data = list(error.absolute_path), error.validator, error.instance
    # In draft 3, `required` is a flag on the property, and the error already has its path.
    if keyword == "required" and isinstance(error.validator_value, list):
        for name in error.validator_value:
            if name not in data:
                yield at_path([*path, name], "is required")
    elif keyword == "additionalProperties" and "patternProperties" in error.schema:
        patterns = ", ".join(error.schema["patternProperties"])
        yield at_path(path, f"{error.message}; other names must match one of: {patterns}")
    elif keyword == "additionalProperties":
        known = error.schema.get("properties", {})
        problem = f"is unknown; the allowed names are: {', '.join(known) or '(none)'}"
        for name in data:
            if name not in known:
                yield at_path([*path, name], problem)
    elif keyword in ("anyOf", "oneOf") and error.context:
        yield from _explain_union(error)
    elif keyword == "type" and "enum" in error.schema:
        return  # The same value also fails `enum`, and that error lists the choices.
    elif keyword in ("type", "enum", "const"):
        yield at_path(path, f"expected {_expected(error)}, got {as_shown(data)}")
    else:
        problem = error.message.replace(repr(data), as_shown(data), 1)
        if str(keyword).endswith(("Length", "Items")):
            # jsonschema says "is too long" without saying how long it may be.
            problem += f" ({keyword} is {error.validator_value})"
        yield at_path(path, problem)


def _explain_union(error: Any) -> Iterator[str]:
    """Explain only the option that the model meant: of those with the right JSON type, the closest."""
    options = errors_by_option(error)
    mismatches = {
        option: each
        for option, errors in options.items()
        for each in errors
        if each.validator in ("type", "enum", "const") and not each.relative_path
    }
    candidates = [errors for option, errors in options.items() if option not in mismatches]
    if not candidates:
        expected = " or ".join(dict.fromkeys(map(_expected, mismatches.values())))
        yield at_path(error.absolute_path, f"expected {expected}, got {as_shown(error.instance)}")
        return
    for each in min(candidates, key=len):
        yield from _explain(each)


def errors_by_option(error: Any) -> dict[int | None, list[Any]]:
    """Return why each option of a union failed. Any other error has no options."""
    options: dict[int | None, list[Any]] = {}
    for each in error.context:
        # The error of an option that is plain `false` has no path.
        options.setdefault(next(iter(each.relative_schema_path), None), []).append(each)
    return options


def _expected(error: Any) -> str:
    if "enum" in error.schema:
        return "one of " + _clipped(json.dumps(error.schema["enum"], ensure_ascii=False), 300)
    value = error.validator_value
    if error.validator == "const":
        return as_shown(value)
    if isinstance(value, str):
        return value
    return " or ".join(value)


def as_shown(data: Any) -> str:
    """Return the data as an error quotes it: as JSON, and cut short."""
    return _clipped(json.dumps(data, ensure_ascii=False, default=repr), 60)


def _clipped(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return text[:limit] + "..."


def at_path(path: Iterable[str | int], problem: str) -> str:
    """Return the problem with its place in front, as in `lines[1].sku: is required`."""
    place = ""
    for step in path:
        if isinstance(step, int):
            place += f"[{step}]"
        else:
            place += f".{step}"
    place = place.removeprefix(".")
    if not place:
        return _clipped(problem, 500)
    return f"{_clipped(place, 100)}: {_clipped(problem, 500)}"
