"""Records to rows and back."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from lanework.lanes.entries import Entry, MessageEntry
from lanework.lanes.events import EVENT_TYPES, EntryAdded, Event, MessageEnd, ToolEnd
from lanework.lanes.journal import EventParts
from lanework.providers.encoding import converter, dumps
from lanework.runtime.store.backend import Damaged

_T = TypeVar("_T")

# An event whose field repeats an entry, or an entry's message, stores the entry's number there.
_ENTRY_FIELDS: dict[type[Event], str] = {EntryAdded: "entry", MessageEnd: "message", ToolEnd: "result"}
_DEFAULTS = {
    kind: {field.name: field.default for field in attrs.fields(kind)} for kind in EVENT_TYPES.values()
}
_NO_HEADER: dict[str, Any] = {"session": "", "lane": None, "run": None, "time": 0.0, "seq": None}

ENTRY_COLUMNS = "session, seq, parent_session, parent_seq, time, body"


def load(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, TypeError) as error:
        raise Damaged(f"a row is not JSON: {error}") from error


def decode(text: str, kind: type[_T]) -> _T:
    record: _T = _structure(load(text), kind)
    return record


def _structure(data: Any, kind: Any) -> Any:
    try:
        return converter.structure(data, kind)
    except Exception as error:
        raise Damaged(f"a row does not hold a valid {getattr(kind, '__name__', 'entry')}") from error


def entry_id(session: int, seq: int) -> str:
    return f"{session:x}-{seq}"


def parse_entry_id(text: object) -> tuple[int, int] | None:
    try:
        session, seq = str(text).split("-")
        key = int(session, 16), int(seq)
    except ValueError:
        return None
    return key if entry_id(*key) == text and max(key) < 2**63 else None


def decode_entry(row: tuple[Any, ...]) -> Entry:
    session, seq, parent_session, parent_seq, time, body = row
    parent_id = None if parent_seq is None else entry_id(parent_session, parent_seq)
    data = load(body)
    if isinstance(data, dict):
        data.update(id=entry_id(session, seq), parent_id=parent_id, seq=seq, time=time)
    entry: Entry = _structure(data, Entry)
    return entry


def encode_events(events: list[EventParts], entries: list[Entry]) -> str:
    """Each event is [type, fields]. Its lane and run are written only where they change."""
    numbers = {}
    for entry in entries:
        numbers[id(entry)] = numbers[id(getattr(entry, "message", entry))] = entry.seq
    encoded: list[Any] = []
    last_lane = last_run = None
    for kind, lane, run, given in events:
        fields: dict[str, Any] = {}
        for name, value in given.items():
            if name == _ENTRY_FIELDS.get(kind):
                if value is not None:
                    fields[name] = numbers[id(value)]
            elif (default := _DEFAULTS[kind][name]) is attrs.NOTHING or value != default:
                fields[name] = value
        if lane != last_lane:
            last_lane = fields["lane"] = lane
        if run != last_run:
            last_run = fields["run"] = run
        encoded.append((kind.type, fields) if fields else (kind.type,))
    return dumps(encoded)


def decode_events(
    session: str, last_seq: int, time: float, body: str, entry_at: Callable[[int], Entry]
) -> list[Event]:
    events: list[Event] = []
    encoded, header = load(body), _NO_HEADER | {"session": session, "time": time}
    for seq, (name, *rest) in enumerate(encoded, last_seq - len(encoded) + 1):
        if (kind := EVENT_TYPES.get(name)) is None:
            raise Damaged(f"an event has the unknown type {name!r}")
        fields: dict[str, Any] = header | {"seq": seq} | (rest[0] if rest else {})
        header |= {"lane": fields["lane"], "run": fields["run"]}
        if (field := _ENTRY_FIELDS.get(kind)) and field in fields:
            entry = entry_at(fields[field])
            fields[field] = entry.message if isinstance(entry, MessageEntry) and field != "entry" else entry
            events.append(kind(**fields))
        else:
            events.append(_structure(fields, kind))
    return events
