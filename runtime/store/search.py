"""Full-text search over entries. The index catches up when someone searches."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import apsw
from attrs import frozen

from lanework.lanes.entries import CustomEntry, Entry, MessageEntry
from lanework.providers import Text, ToolCall
from lanework.runtime.store.codec import ENTRY_COLUMNS, decode_entry
from lanework.runtime.store.owners import Owners
from lanework.runtime.store.session_view import SessionView
from lanework.runtime.store.sessions import has_metadata

_CHUNK = 500
# Scripts that put no spaces between words are indexed a character at a time, and matched as phrases.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@frozen(kw_only=True)
class SearchHit:
    session: str
    entry_id: str
    time: float
    snippet: str


def is_behind(db: apsw.Connection) -> bool:
    return bool(
        db.execute("SELECT 1 FROM entries, search_progress WHERE number > indexed LIMIT 1").fetchall()
    )


def index_some(db: apsw.Connection) -> bool:
    """Index a few entries, so that other commits get through, and return whether there may be more."""
    sql = f"SELECT number, {ENTRY_COLUMNS} FROM entries WHERE number > (SELECT indexed FROM search_progress)"
    rows: list[Any] = db.execute(f"{sql} ORDER BY number LIMIT ?", (_CHUNK,)).fetchall()
    texts = [(row[0], _as_indexed(_text_of(decode_entry(row[1:])))) for row in rows]
    db.executemany("INSERT INTO search (rowid, text) VALUES (?, ?)", texts)
    if rows:
        db.execute("UPDATE search_progress SET indexed = ?", (rows[-1][0],))
    return len(rows) == _CHUNK


def find(
    db: apsw.Connection, owners: Owners, text: str, session: str | None, metadata: dict[str, Any], page: slice
) -> list[SearchHit]:
    """Return the entries that hold every word, newest first. No character has a special meaning."""
    words = text.split()
    query = " ".join('"{}"*'.format(_as_indexed(word).replace('"', '""')) for word in words)
    within = None if session is None else SessionView(db, owners, session)
    sql = f"SELECT {ENTRY_COLUMNS} FROM search JOIN entries ON number = search.rowid WHERE search MATCH ?"
    rows: Iterator[Any] = db.execute(f"{sql} ORDER BY search.rowid DESC", (query,))

    def hits() -> Iterator[SearchHit]:
        for row in rows:
            entry = decode_entry(row)
            for view in [within] if within else _holders(db, owners, row[0]):
                if view.has_entry(entry.id) and has_metadata(view.metadata, metadata):
                    snippet = _snippet(_text_of(entry), words)
                    yield SearchHit(session=view.session, entry_id=entry.id, time=entry.time, snippet=snippet)
                    break

    return list(islice(hits(), page.start, page.stop))


def _holders(db: apsw.Connection, owners: Owners, key: Any) -> Iterator[SessionView]:
    """The session that an entry was added to, then the forks that may share it."""
    for (session,) in db.execute(
        "SELECT id FROM sessions WHERE key = ? AND id IS NOT NULL", (key,)
    ).fetchall():
        yield SessionView(db, owners, str(session))
    for (fork,) in db.execute("SELECT key FROM sessions WHERE base_session = ?", (key,)).fetchall():
        yield from _holders(db, owners, fork)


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
    return _UNSPACED.sub(r" \g<0> ", _UNSTORABLE.sub(" ", text))


def _snippet(text: str, words: list[str]) -> str:
    match = re.search("|".join(map(re.escape, words)), text, re.IGNORECASE)
    start = max(0, match.start() - 60) if match else 0
    shown = " ".join(text[start : start + 200].split())
    return f"{'…' if start else ''}{shown}{'…' if start + 200 < len(text) else ''}"
