"""The drafts of JSON Schema, as jsonschema implements them, with our patterns and exact multiples.

jsonschema is slow to import, so this module is imported on first use.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import attrs
from jsonschema import FormatChecker, ValidationError, validators
from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]
from referencing.jsonschema import specification_with

from lanework.lanes._tools.numbers import is_multiple
from lanework.lanes._tools.patterns import matcher

_Schema = dict[str, Any]
_NEWEST = validators.Draft202012Validator
# These keywords once had another form, by which a schema that names no draft shows its age.
_OLDER_FORMS = {
    "items": validators.Draft201909Validator,
    "exclusiveMinimum": validators.Draft4Validator,
    "exclusiveMaximum": validators.Draft4Validator,
}
_FORMATS = FormatChecker(formats=())


@_FORMATS.checks("regex", raises=ValueError)
def _is_pattern(value: object) -> bool:
    if isinstance(value, str):
        matcher(value, from_python=False)
    return True


def validator_of(schema: _Schema, *, from_python: bool) -> Any:
    draft = _NEWEST if from_python else _named_draft(schema) or draft_and_fault(schema)[0]
    # The default registry would download what it lacks. This one has only the drafts' own schemas.
    return _extended(draft, from_python)(schema, registry=REGISTRY)


def draft_and_fault(schema: _Schema) -> tuple[Any, Any]:
    """Return the schema's draft, and the first error in the schema itself or None. It takes milliseconds."""
    if draft := _named_draft(schema):
        return draft, _fault_under(draft, schema)
    fault = _fault_under(_NEWEST, schema)
    if fault is not None and fault.path:
        older = _OLDER_FORMS.get(fault.path[-1])
        if older is not None and _fault_under(older, schema) is None:
            return older, None
    return _NEWEST, fault


def follow_references(schema: _Schema, draft: Any) -> None:
    """Raise `Unresolvable` for a `$ref` that points at nothing."""

    def follow(resource: Any, resolver: Any) -> None:
        if isinstance(resource.contents.get("$ref"), str):
            resolver.lookup(resource.contents["$ref"])
        for inner in resource.subresources():
            if isinstance(inner.contents, dict):
                follow(inner, resolver.in_subresource(inner))

    root = specification_with(draft.META_SCHEMA["$schema"]).create_resource(schema)
    follow(root, REGISTRY.resolver_with_root(root))


def _named_draft(schema: _Schema) -> Any:
    if isinstance(address := schema.get("$schema"), str):
        # The older drafts' addresses have http and the newer ones' https, and people mix them up.
        for scheme in ("http", "https"):
            named = {"$schema": f"{scheme}://{address.partition('://')[2]}"}
            if draft := validators.validator_for(named, default=None):  # type: ignore[arg-type]
                return draft
    return None


def _fault_under(draft: Any, schema: _Schema) -> Any:
    return next(draft(draft.META_SCHEMA, format_checker=_FORMATS).iter_errors(schema), None)


@cache
def _extended(draft: Any, from_python: bool) -> Any:
    matching = partial(matcher, from_python=from_python)

    def pattern(validator: Any, wanted: str, data: Any, schema: _Schema) -> Iterator[Exception]:
        if isinstance(data, str) and not matching(wanted)(data):
            yield ValidationError(f"{data!r} does not match {wanted!r}")

    def pattern_properties(validator: Any, patterns: _Schema, data: Any, schema: _Schema) -> Iterator[Any]:
        if isinstance(data, dict):
            for wanted, inner in patterns.items():
                for name in filter(matching(wanted), data):
                    yield from validator.descend(data[name], inner, path=name, schema_path=wanted)

    def other_properties(keyword: str, validator: Any, rule: Any, data: Any, schema: _Schema) -> Any:
        # jsonschema would match the patterns again with `re`, so it is given the names that they cover.
        if isinstance(data, dict) and "patternProperties" in schema:
            schema = dict(schema)
            patterns = schema.pop("patternProperties")
            covered = {name: True for wanted in patterns for name in filter(matching(wanted), data)}
            schema["properties"] = covered | schema.get("properties", {})
        return draft.VALIDATORS[keyword](validator, rule, data, schema)

    keywords = {"multipleOf": _multiple_of, "pattern": pattern, "patternProperties": pattern_properties}
    for keyword in draft.VALIDATORS.keys() & {"additionalProperties", "unevaluatedProperties"}:
        keywords[keyword] = partial(other_properties, keyword)
    extend: Any = validators.extend
    extended = extend(draft, keywords)
    plain_evolve = extended.evolve

    def evolve(self: Any, **changes: Any) -> Any:
        # On entering a part that has a `$schema`, as `"$ref": "#"` may, jsonschema returns to its own class.
        moved = plain_evolve(self, **changes)
        if type(moved) is extended:
            return moved
        state = {each.alias: getattr(moved, each.name) for each in attrs.fields(type(moved)) if each.init}
        return _extended(moved.__class__, from_python)(**state)

    extended.evolve = evolve
    return extended


def _multiple_of(validator: Any, step: Any, data: Any, schema: _Schema) -> Iterator[Exception]:
    """jsonschema divides floats, and so finds that 19.99 is no multiple of 0.01."""
    if validator.is_type(data, "number") and not is_multiple(data, step):
        yield ValidationError(f"{data!r} is not a multiple of {step}")
