"""Records to rows and back."""

import json
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import attrs

from lanework.lanes._records.entries import Entry, MessageEntry
from lanework.lanes._records.journal import EventParts
from lanework.lanes._records.records import REQUEST_KINDS
from lanework.lanes._records.state import OpenCall
from lanework.lanes.events import EVENT_TYPES, EntryAdded, Event, MessageEnd, ToolEnd
from lanework.providers.encoding import converter, dumps
from lanework.runtime._store.backend import Damaged

_T = TypeVar("_T")

# An event whose field repeats an entry, or an entry's message, stores the entry's number there. A result
# that has no entry is stored under its call's id, and its event has that id.
_ENTRY_FIELDS: dict[type[Event], str] = {EntryAdded: "entry", MessageEnd: "message", ToolEnd: "result"}
_DEFAULTS = {
    kind: {field.name: field.default for field in attrs.fields(kind)} for kind in EVENT_TYPES.values()
}
_NO_HEADER: dict[str, Any] = {"session": "", "lane": None, "run": None, "time": 0.0, "seq": None}

ENTRY_COLUMNS = "session, seq, parent_session, parent_seq, time, body"
CALL_COLUMNS = "runnable, id, behind, deadline, awaited, asked"


def load(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, TypeError, RecursionError) as error:
        raise Damaged(f"a row is not JSON: {error}") from error


def decode(text: str, kind: type[_T]) -> _T:
    record: _T = structure(load(text), kind)
    return record


def structure(data: Any, kind: Any) -> Any:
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


def key_range(prefix: str) -> tuple[str, str]:
    """The first key with this prefix, and the first past them all."""
    return prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1)


def decode_entry(row: tuple[Any, ...]) -> Entry:
    """Its images come as references, which `blobs.bring_back` resolves."""
    session, seq, parent_session, parent_seq, time, body = row
    parent_id = None if parent_seq is None else entry_id(parent_session, parent_seq)
    data = load(body)
    if isinstance(data, dict):
        data.update(id=entry_id(session, seq), parent_id=parent_id, seq=seq, time=time)
    entry: Entry = structure(data, Entry)
    return entry


def call_columns(call: OpenCall) -> tuple[int, str, int | None, float | None, str | None, float | None]:
    """The `CALL_COLUMNS`, by which a call is found."""
    wait, awaited = call.wait, None
    if wait is not None and wait.kind in REQUEST_KINDS:
        awaited = f"{wait.kind}:{wait.id}"
    elif wait is not None and wait.kind == "signal":
        awaited = f"signal:{wait.text}"
    behind = call.position if call.status == "behind" else None
    return int(call.is_runnable), call.id, behind, call.deadline, awaited, call.asked


def encode_events(events: list[EventParts], numbers: dict[int, int]) -> str:
    """Each event is [type, fields]. Its lane and run are written only where they change.

    `numbers` has each new entry's number, under the `id()` of the entry and of its message.
    """
    encoded: list[Any] = []
    last_lane = last_run = None
    for kind, lane, run, given in events:
        fields: dict[str, Any] = {}
        entry_field, defaults = _ENTRY_FIELDS.get(kind), _DEFAULTS[kind]
        for name, value in given.items():
            if name == entry_field:
                if value is not None:
                    fields[name] = numbers.get(id(value)) or value.call_id
            elif (default := defaults[name]) is attrs.NOTHING or value != default:
                fields[name] = value
        if lane != last_lane:
            last_lane = fields["lane"] = lane
        if run != last_run:
            last_run = fields["run"] = run
        encoded.append((kind.type, fields) if fields else (kind.type,))
    return dumps(encoded)


def decode_events(
    session: str,
    last_seq: int,
    time: float,
    body: str,
    entry_at: Callable[[int | str], Entry],
    kinds: Collection[type[Event]] | None = None,
) -> list[Event | None]:
    """Return one item for each event. It is None if the type is from a later version, or not in `kinds`."""
    events: list[Event | None] = []
    encoded, header = load(body), _NO_HEADER | {"session": session, "time": time}
    try:
        for seq, (name, *rest) in enumerate(encoded, last_seq - len(encoded) + 1):
            fields: dict[str, Any] = header | (rest[0] if rest else {}) | {"seq": seq}
            header |= {"lane": fields["lane"], "run": fields["run"]}
            kind = EVENT_TYPES.get(name)
            if kind is not None and (kinds is None or kind in kinds):
                events.append(_decode_event(kind, fields, entry_at))
            else:
                events.append(None)
    except (TypeError, ValueError) as error:
        raise Damaged(f"a row does not hold valid events: {error}") from error
    return events


def _decode_event(kind: type[Event], fields: dict[str, Any], entry_at: Callable[[int | str], Entry]) -> Event:
    field = _ENTRY_FIELDS.get(kind)
    if field is None or field not in fields:
        event: Event = structure(fields, kind)
        return event
    entry = entry_at(fields[field])
    fields[field] = entry.message if isinstance(entry, MessageEntry) and field != "entry" else entry
    # Fields from a later version are left out, as the converter would.
    return kind(**{name: value for name, value in fields.items() if name in _DEFAULTS[kind]})
