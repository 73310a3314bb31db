"""Typed access to one line's JSON, with errors that name the line and the field."""

import json
from datetime import UTC, datetime
from typing import Any, TypeVar

from attrs import frozen

from lanework.runtime.transfer.json_lines import BadLine

_T = TypeVar("_T")
_NAMES = {str: "a string", bool: "true or false", int: "a whole number", list: "a list", dict: "an object"}
# JavaScript's largest exact integer. It also keeps totals finite.
_MAX_NUMBER = 2**53


def shown(value: Any) -> str:
    """Return a short form of a value from the file that is safe to print."""
    text = json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


@frozen
class Fields:
    """As in Pi, a field that is null counts as absent."""

    line: int
    data: dict[str, Any]
    path: str = ""

    def wrong(self, key: str, expected: str) -> BadLine:
        found = f"not {shown(self.data[key])}" if key in self.data else "but is missing"
        return BadLine(self.line, f"{self.path}{key} must be {expected}, {found}")

    def required(self, key: str, kind: type[_T]) -> _T:
        value = self.data.get(key)
        if type(value) is not kind:
            raise self.wrong(key, _NAMES[kind])
        return value

    def optional(self, key: str, kind: type[_T]) -> _T | None:
        return None if self.data.get(key) is None else self.required(key, kind)

    def object(self, key: str) -> "Fields":
        return Fields(self.line, self.optional(key, dict) or {}, f"{self.path}{key}.")

    def objects(self, key: str) -> list["Fields"]:
        items = self.optional(key, list) or []
        if not all(isinstance(item, dict) for item in items):
            raise self.wrong(key, "a list of objects")
        return [Fields(self.line, item, f"{self.path}{key}[{n}].") for n, item in enumerate(items)]

    def number(self, key: str) -> float | None:
        value = self.data.get(key)
        if value is not None and not (type(value) in (int, float) and abs(value) < _MAX_NUMBER):
            raise self.wrong(key, "a number")
        return None if value is None else float(value)

    def count(self, key: str) -> int:
        value = self.number(key) or 0.0
        if value < 0 or not value.is_integer():
            raise self.wrong(key, "a whole number, 0 or more")
        return int(value)

    def time(self, key: str) -> float | None:
        if (text := self.optional(key, str)) is None:
            return None
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            moment = None
        if moment is None or not 1 < moment.year < 9999:
            raise self.wrong(key, "an ISO 8601 time")
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
