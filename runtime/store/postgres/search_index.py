"""The search index as a set of words for each entry, split as SQLite's index splits them.

PostgreSQL's own parser would treat paths and addresses as single words, and drops positions in a long text.
So the index only narrows the search, and the order of words is confirmed on the text itself.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lanework.runtime.store.backend import Connection
from lanework.runtime.store.codec import ENTRY_COLUMNS

_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")
_TOKEN = re.compile(r"[^\W_]+")
_INDEXED_LENGTH = 24
# A tsvector holds under 1 MiB. An entry with more words gets this mark, and is a candidate for every search.
_MOST_BYTES = 900_000
_TOO_MANY = "*"


class WordIndex:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def missing(self, limit: int) -> list[Any]:
        return self._db.rows(
            f"SELECT number, {ENTRY_COLUMNS} FROM entries WHERE words IS NULL ORDER BY number LIMIT ?", limit
        )

    def add(self, texts: Sequence[tuple[int, str]]) -> None:
        for number, text in texts:
            words = " ".join({token[:_INDEXED_LENGTH] for token in _tokens(text)})
            self._db.write(
                "UPDATE entries SET words = array_to_tsvector(string_to_array(?, ' ')) WHERE number = ?",
                words if len(words.encode()) < _MOST_BYTES else _TOO_MANY,
                number,
            )

    def remove(self, numbers: Iterable[int]) -> None:
        pass

    def candidates(self, words: Sequence[str], sessions: Sequence[int] | None) -> Iterator[Any]:
        tokens = list(dict.fromkeys(token[:_INDEXED_LENGTH] for word in words for token in _tokens(word)))
        if not tokens:
            return iter(())
        every_token = " & ".join(f"'{token}':*" for token in tokens[:100])
        return self._db.stream(
            f"SELECT number, {ENTRY_COLUMNS} FROM entries WHERE words @@ ?1::tsquery"
            " AND (?2::bigint[] IS NULL OR session = ANY(?2::bigint[])) ORDER BY number DESC",
            f"({every_token}) | '{_TOO_MANY}'",
            sessions,
        )

    def confirms(self, text: str, words: Sequence[str]) -> bool:
        spaced = " " + " ".join(_tokens(text))
        return all(" " + " ".join(_tokens(word)) in spaced for word in words)


def _tokens(text: str) -> list[str]:
    plain = _ACCENTS.sub("", unicodedata.normalize("NFD", text.lower().replace("\u03c2", "\u03c3")))
    return _TOKEN.findall(unicodedata.normalize("NFC", plain))
