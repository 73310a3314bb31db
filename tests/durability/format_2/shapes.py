"""The names in what is stored: each key, event and record, with its fields, defaults and choices.

A record is stored without its defaults, so a changed default changes what old rows mean.
"""

import typing

import attrs

from lanework.lanes import Entry, RunRecord, Schedule
from lanework.lanes._records import entries, keys
from lanework.lanes._records.records import Input
from lanework.lanes._records.state import LaneState, OpenCall
from lanework.lanes._tools.deferred import LOADED
from lanework.lanes.events import EVENT_TYPES
from lanework.providers import Profile
from lanework.runtime.acp.driving.record import RECORD

LIVE_ONLY = {"message_start", "message_update", "output_update", "tool_update", "task_update"}
STORED_EVENTS = {name: kind for name, kind in EVENT_TYPES.items() if name not in LIVE_ONLY}
KEYS = [each for each in vars(keys).values() if isinstance(each, keys.Key | keys.Keys)]
ROWS = [Entry, LaneState, OpenCall, Input, RunRecord, Schedule]
# These are read as plain JSON, or lie inside memos, documents and recordings.
INNER = [keys.InnerCall, keys.PiOrigin, keys.StoredSetup, RECORD.type, Profile]


def choices(hint):
    if typing.get_origin(hint) is typing.Literal:
        return list(typing.get_args(hint))
    return [choice for each in typing.get_args(hint) for choice in choices(each)]


def default_of(field):
    default = field.default.factory() if isinstance(field.default, attrs.Factory) else field.default
    if default is attrs.NOTHING:
        return ""
    return "=" + (type(default).__name__ if attrs.has(type(default)) else repr(default).replace(" ", ""))


def describe(hint, found):
    for each in typing.get_args(hint):
        describe(each, found)
    if not isinstance(hint, type) or hint.__name__ in found:
        return
    if attrs.has(hint):
        defaults = {field.name: default_of(field) for field in attrs.fields(hint)}
    elif typing.is_typeddict(hint):
        defaults = {name: "=" * (name in hint.__optional_keys__) for name in hint.__annotations__}
    else:
        return
    tags = [getattr(hint, name, None) for name in ("type", "role")]
    traits = found[hint.__name__] = [f"tag:{tag}" for tag in tags if isinstance(tag, str)]
    hints = typing.get_type_hints(hint)
    for name, default in defaults.items():
        traits += [name + default, *(f"{name}:{choice}" for choice in choices(hints[name]))]
        describe(hints[name], found)


def current_shapes():
    found = {f"key:{name}": [] for name, _ in KEYS}
    for module in (keys, entries):
        constants = [value for name, value in vars(module).items() if name.isupper() and type(value) is str]
        found |= {f"name:{value}": [] for value in constants}
    found |= {f"document:{each.name}": [] for each in (LOADED, RECORD)}
    for hint in (*ROWS, *INNER, *(key.type for key in KEYS), *STORED_EVENTS.values()):
        describe(hint, found)
    return dict(sorted(found.items()))
