"""Full-text search over entries. The index catches up when someone searches."""

import functools
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from attrs import frozen

from lanework.lanes.entries import CustomEntry, Entry, MessageEntry
from lanework.providers import Text, ToolCall
from lanework.runtime.store.backend import Connection
from lanework.runtime.store.codec import decode_entry, entry_id
from lanework.runtime.store.session_view import SessionView
from lanework.runtime.store.sessions import has_metadata

_CHUNK = 500
# Scripts that put no spaces between words are indexed a character at a time, and matched as phrases.
_UNSPACED = "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_UNSTORABLE = "[\0\ud800-\udfff]"


@frozen(kw_only=True)
class SearchHit:
    """An entry that a search found, with some of its text."""

    session: str
    entry_id: str
    time: float
    snippet: str


def is_behind(db: Connection) -> bool:
    return bool(db.search.missing(1))


def index_some(db: Connection) -> bool:
    """Index a few entries, so that other commits get through, and return whether there may be more."""
    rows = db.search.missing(_CHUNK)
    db.search.add([(row[0], _as_indexed(_text_of(decode_entry(row[1:])))) for row in rows])
    return len(rows) == _CHUNK


def find(
    db: Connection, text: str, session: str | None, metadata: dict[str, Any], page: slice
) -> list[SearchHit]:
    """Return the entries that hold every word, newest first. No character has a special meaning."""
    words, index = text.split(), db.search
    wanted = [_as_indexed(word) for word in words]
    within = None if session is None else SessionView(db, session)

    @functools.cache
    def holders(key: int) -> list[SessionView]:
        views = [within] if within else _holders(db, key)
        return [view for view in views if not metadata or has_metadata(view.metadata, metadata)]

    def hits() -> Iterator[SearchHit]:
        for row in index.candidates(wanted, _ancestry(db, within.row.key) if within else None):
            key, seq = row[1:3]
            for view in holders(key):
                if view.row.key == key or view.has_entry(entry_id(key, seq)):
                    text = _text_of(entry := decode_entry(row[1:]))
                    if index.confirms(_as_indexed(text), wanted):
                        snippet = _snippet(text, words)
                        yield SearchHit(
                            session=view.session, entry_id=entry.id, time=entry.time, snippet=snippet
                        )
                    break

    return list(islice(hits(), page.start, page.stop))


def _ancestry(db: Connection, key: int) -> list[int]:
    """The keys of the sessions whose entries this one may share, and its own."""
    keys = [key]
    while (rows := db.rows("SELECT base_session FROM sessions WHERE key = ?", keys[-1])) and rows[0][
        0
    ] not in (None, *keys):
        keys.append(rows[0][0])
    return keys


def _holders(db: Connection, key: int) -> Iterator[SessionView]:
    """The session that an entry was added to, then the forks that may share it."""
    for (session,) in db.rows("SELECT id FROM sessions WHERE key = ? AND id IS NOT NULL", key):
        yield SessionView(db, session)
    for (fork,) in db.rows("SELECT key FROM sessions WHERE base_session = ? ORDER BY created", key):
        yield from _holders(db, fork)


def _text_of(entry: Entry) -> str:
    if isinstance(entry, CustomEntry):
        return " ".join(_strings_in(entry.data))
    if not isinstance(entry, MessageEntry):
        return entry.summary
    parts = []
    for block in entry.message.content:
        if isinstance(block, Text):
            parts.append(block.text)
        elif isinstance(block, ToolCall):
            parts += [block.name, *_strings_in(block.args)]
    return " ".join(parts)


def _strings_in(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _strings_in(item)
    elif data is not None:
        yield str(data)


def _as_indexed(text: str) -> str:
    return re.sub(_UNSPACED, r" \g<0> ", re.sub(_UNSTORABLE, " ", text))


def _snippet(text: str, words: list[str]) -> str:
    match = re.search("|".join(map(re.escape, words)), text, re.IGNORECASE)
    start = max(0, match.start() - 60) if match else 0
    shown = " ".join(text[start : start + 200].split())
    return f"{'…' if start else ''}{shown}{'…' if start + 200 < len(text) else ''}"
