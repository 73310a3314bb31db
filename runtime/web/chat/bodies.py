"""Reading the members of a client's JSON, with errors that say which one is wrong."""

from typing import Any

from lanework.providers import UsageError

_NOUNS = {str: "a string", list: "an array", dict: "an object", bool: "true or false"}


def member(data: Any, name: str, kind: type, what: str) -> Any:
    if not isinstance(data, dict) or not isinstance(data.get(name), kind):
        raise UsageError(f"{what} must be an object whose {name!r} is {_NOUNS[kind]}.")
    return data[name]


def optional_member(data: dict[str, Any], name: str, kind: type, what: str) -> Any:
    if data.get(name) is None:
        return None
    return member(data, name, kind, what)
