"""A session's tree with one line for each entry, which reads no image and no file."""

from attrs import frozen

from lanework.lanes._records.entries import CustomEntry, Entry, MessageEntry
from lanework.providers import File, Message, ProviderToolCall, Text, ToolCall
from lanework.runtime._store.codec import ENTRY_COLUMNS, decode_entry
from lanework.runtime._store.session_view import NO_LIMIT, SessionView

_LINE_CHARACTERS = 120


@frozen(kw_only=True)
class EntryOutline:
    """An entry's place in the tree, and one line about it. `Session.entry` has the whole.

    Attributes:
        kind: A message's role, or else the entry's type.
        text: The start of its text, or else the names of its calls or files. For a custom entry, its kind.
        source: As `MessageEntry.source`: set on a user's message that no person wrote.
    """

    id: str
    parent_id: str | None
    seq: int
    kind: str
    text: str
    source: str | None = None


def read_outline(view: SessionView, after_seq: int, limit: int | None) -> list[EntryOutline]:
    shared = view.path(view.base(), after_seq=after_seq, blobs=False)[:limit]
    lines = [_outline(entry) for entry in shared]
    sql = f"SELECT {ENTRY_COLUMNS} FROM entries WHERE session = ? AND seq > ? ORDER BY seq LIMIT ?"
    for row in view.db.stream(sql, view.row.key, after_seq, (limit or NO_LIMIT) - len(shared)):
        lines.append(_outline(decode_entry(row)))
    return lines


def _outline(entry: Entry) -> EntryOutline:
    kind, source = entry.type, None
    if isinstance(entry, MessageEntry):
        kind, source = entry.message.role, entry.source
        text = _gist(entry.message)
    elif isinstance(entry, CustomEntry):
        text = entry.kind
    else:
        text = entry.summary
    return EntryOutline(
        id=entry.id,
        parent_id=entry.parent_id,
        seq=entry.seq,
        kind=kind,
        text=text[:_LINE_CHARACTERS],
        source=source,
    )


def _gist(message: Message) -> str:
    names = []
    for block in message.content:
        if isinstance(block, Text) and block.text:
            return block.text
        if isinstance(block, ToolCall | ProviderToolCall):
            names.append(f"{block.name}()")
        elif isinstance(block, File):
            names.append(block.name or block.media_type)
    return ", ".join(names) or " ".join(f"({block.type})" for block in message.content)
