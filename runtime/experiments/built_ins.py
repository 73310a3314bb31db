"""How Lanework's own objects count in a fingerprint, so that an upgrade loses no finished cell.

A new field of a record, or a new option of a model, counts only once a user sets it. For that, a model must
keep the option under its parameter's name, with or without a leading underscore. The tables hold what 0.1
put into ids. When a change alters a released id, `test_released_cells.py` fails, and the old form goes here.
"""

import dis
import inspect
from types import FunctionType
from typing import Any

import attrs

from lanework.lanes import Agent, Tool, tool


class Digest(str):
    """Stands for a value whose digest is already known."""


# The digests of the ready-made tools' schemas, and their descriptions, by the name of the function.
_SCHEMAS = {
    "_read_result": "a8a2cb5119ecb267c450",
    "ask_user": "720f0a3dc5fe9c42a143",
    "bash": "bc320d5601cb0c4bf318",
    "edit": "806657136111a7d55a05",
    "load_skill": "0e26b3bfeb159af412c2",
    "read": "dd1b678d0064b2ba2c3b",
    "run": "822cb3a5c960d320a984",
    "write": "9f836943198967cb00ce",
}
_DESCRIPTIONS = {
    "_read_result": "Read part of an earlier tool result that was cut, without running that tool again.",
    "ask_user": "Ask the user a question and wait for the answer. Use it when you cannot go on without one.",
    "edit": "Replace a piece of text in a file. The file keeps its line ends and encoding.",
    "load_skill": "Load a skill's instructions, or one of its further files.",
    "read": "Read a text file or an image, or list a folder. A long file comes a page at a time.",
    "write": "Make a text file and its folders, or replace all of a file's text. To change a part, use edit.",
}
# A user's code may name these functions, and then their defaults count. Options added later must not.
_KEYWORDS = {
    "bash_tool": "approval timeout env output_bytes",
    "open_runtime": "durability context grace listeners limits busy_timeout auto_drive create",
    "tool": "name description parameters replay approval approval_timeout timeout read_only sequential "
    "background label repair",
}
_RELEASED_WITHOUT_DEFAULTS = ("bash_tool", "file_tools")
# The attributes of models and of errors that count even when they are at their defaults.
_ATTRIBUTES = (
    "id name _base_url _api_key _context_window _images _extra_body _version _adaptive _chosen_dialect "
    "_function _turns _summary _model _tape _retry _file _info kind retryable retry_after context_window"
)
# The fields of records that count even when they are empty.
_COUNTED_WHEN_EMPTY = {"Agent.projectors", "Case.metadata", "RequestOptions.headers"}
# A private class may be renamed, so it is known by one of its members.
_CLASS_BY_MEMBER = {"root": "_Files", "_delegates_to": "_Delegate", "listed_tools": "Connection"}


def is_lanework(module: str | None) -> bool:
    return (module or "").partition(".")[0] == "lanework"


def class_name(thing: object) -> str:
    if is_lanework(type(thing).__module__):
        for member, name in _CLASS_BY_MEMBER.items():
            if hasattr(thing, member):
                return name
    return type(thing).__name__


def defaults(function: FunctionType) -> tuple[Any, ...] | None:
    is_ours = is_lanework(function.__globals__.get("__name__"))
    return None if is_ours and function.__qualname__ in _RELEASED_WITHOUT_DEFAULTS else function.__defaults__


def shell_options(shell: Any) -> list[Any]:
    """The released `bash` held each of these by itself, and had no sandbox."""
    options = [shell.added, shell.folder, shell.longest, shell.output_bytes, shell.program]
    return options if shell.sandbox is None else [*options, shell.sandbox]


def keyword_defaults(function: FunctionType) -> dict[str, Any] | None:
    defaults, released = function.__kwdefaults__, _KEYWORDS.get(function.__qualname__)
    if defaults and released and is_lanework(function.__globals__.get("__name__")):
        return {name: defaults[name] for name in released.split()}
    return defaults


def attribute_options(thing: object) -> dict[str, Any]:
    """Return a model's or an error's attributes, without the rest of what our constructors put there."""
    held = dict(vars(thing))
    for cls in type(thing).__mro__:
        constructor = vars(cls).get("__init__")
        if constructor is None or not is_lanework(cls.__module__):
            continue
        assigned = {step.argval for step in dis.get_instructions(constructor) if step.opname == "STORE_ATTR"}
        for name in assigned.intersection(held).difference(_ATTRIBUTES.split()):
            parameter = inspect.signature(constructor).parameters.get(name.lstrip("_"))
            if parameter is None or held[name] == parameter.default:
                del held[name]
    return held


def record_options(record: Any) -> dict[str, Any]:
    """Return the public fields of a library's attrs record, ours included, that are not at their defaults."""
    cls = type(record)
    held = {}
    for field in attrs.fields(cls):
        value = getattr(record, field.name, None)
        if field.init and not field.name.startswith("_") and not _is_default(cls, field, value):
            held[field.name] = value
    if isinstance(record, Agent):
        # Which key pays for a request is no change to an experiment.
        held.pop("accounts", None)
    if isinstance(record, Tool):
        held |= _released_wording(record)
        # The released file tools had neither, and they change nothing that a model does.
        for name in ("recover", "undo"):
            function = getattr(held.get(name), "function", held.get(name))
            if is_lanework(getattr(function, "__module__", None)):
                del held[name]
    return held


def _is_default(cls: type, field: Any, value: object) -> bool:
    factory = getattr(field.default, "factory", None)
    if factory is None or field.default.takes_self or not is_lanework(cls.__module__):
        return value is field.default
    return f"{cls.__name__}.{field.name}" not in _COUNTED_WHEN_EMPTY and value == factory()


def _released_wording(given: Tool) -> dict[str, str]:
    """Return a ready-made tool's schema and description as released, unless the user has replaced them."""
    name = getattr(given.function, "__name__", "")
    if name not in _SCHEMAS or not is_lanework(getattr(given.function, "__module__", None)):
        return {}
    as_written = tool(given.function, name=given.name)
    wording: dict[str, str] = {}
    if given.parameters == as_written.parameters:
        wording["parameters"] = Digest(_SCHEMAS[name])
    if given.description == as_written.description and name in _DESCRIPTIONS:
        wording["description"] = _DESCRIPTIONS[name]
    return wording
