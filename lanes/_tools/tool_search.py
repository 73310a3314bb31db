"""Finding, among many tools, those that fit a few words."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import apsw

from lanework.lanes._tools.tools import Tool
from lanework.providers.encoding import without_surrogates

_MOST_WORDS = 50
_LOWER_THEN_UPPER = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_WORD = re.compile(r"[^\W_]+")


def words_in(text: str) -> list[str]:
    """`getUser`, `get_user` and `get-user` each have two."""
    return _WORD.findall(_LOWER_THEN_UPPER.sub(" ", without_surrogates(text)).lower())


def commonest_words(tools: Sequence[Tool], count: int) -> list[str]:
    found = Counter(word for each in tools for word in dict.fromkeys(words_in(each.name)))
    return [word for word, _ in found.most_common(count)]


def ranked(tools: Sequence[Tool], query: str, count: int) -> list[Tool]:
    """Return the best matches by BM25. A word counts most in a name, and least among the parameters."""
    words = list(dict.fromkeys(words_in(query)))[:_MOST_WORDS]
    if not words:
        return []
    rows = [
        (number, *[" ".join(words_in(text)) for text in _texts_of(each)]) for number, each in enumerate(tools)
    ]
    # The index is made for this one search, in memory, and has nothing to do with the store.
    with contextlib.closing(apsw.Connection(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE tools USING fts5(name, about, parameters, tokenize='porter')")
        with db:
            db.executemany("INSERT INTO tools (rowid, name, about, parameters) VALUES (?, ?, ?, ?)", rows)
        best: Any = db.execute(
            "SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, 5, 1, 0.5), rowid LIMIT ?",
            (" OR ".join([f'"{word}"' for word in words]), count),
        )
        return [tools[number] for (number,) in best]


def _texts_of(tool: Tool) -> Iterator[str]:
    yield tool.name
    yield tool.description
    described = []
    for name, schema in tool.parameters.get("properties", {}).items():
        described += [name, schema.get("description", "") if isinstance(schema, dict) else ""]
    yield " ".join(described)
