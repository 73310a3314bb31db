"""Records to rows and back."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from lanework.lanes.entries import Entry, MessageEntry
from lanework.lanes.events import EVENT_TYPES, EntryAdded, Event, MessageEnd, ToolEnd
from lanework.providers.encoding import compact_converter, converter, dumps
from lanework.runtime.store.database import Damaged

_T = TypeVar("_T")

# An event whose field repeats an entry, or an entry's message, stores the entry's number there.
_ENTRY_FIELDS: dict[type[Event], str] = {EntryAdded: "entry", MessageEnd: "message", ToolEnd: "result"}
_NO_HEADER: dict[str, Any] = {"session": "", "lane": None, "run": None, "time": 0.0, "seq": None}

ENTRY_COLUMNS = "session, seq, parent_session, parent_seq, time, body"


def encode(record: object) -> str:
    return dumps(compact_converter.unstructure(record))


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


def encode_events(events: list[Event], entries: list[Entry]) -> str:
    """Each event is [type, fields]. Its lane and run are written only where they change."""
    numbers = {id(entry): entry.seq for entry in entries}
    numbers.update({id(entry.message): entry.seq for entry in entries if isinstance(entry, MessageEntry)})
    encoded, lane, run = [], None, None
    fields: dict[str, Any]
    for event in events:
        name = _ENTRY_FIELDS.get(type(event))
        if name is not None and (value := getattr(event, name)) is not None:
            fields = {name: numbers[id(value)]}
        else:
            fields = compact_converter.unstructure(event)
            for key in ("type", *_NO_HEADER):
                del fields[key]
        if event.lane != lane:
            lane = fields["lane"] = event.lane
        if event.run != run:
            run = fields["run"] = event.run
        encoded.append([event.type, fields] if fields else [event.type])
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
            value = entry.message if isinstance(entry, MessageEntry) and field != "entry" else entry
            events.append(kind(**fields | {field: value}))
        else:
            events.append(_structure(fields, kind))
    return events
