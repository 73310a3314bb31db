"""The search index as an FTS5 table. Entries are indexed in the order of their numbers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lanework.runtime.store.backend import Connection
from lanework.runtime.store.codec import ENTRY_COLUMNS


class FtsIndex:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def missing(self, limit: int) -> list[Any]:
        return self._db.rows(
            f"SELECT number, {ENTRY_COLUMNS} FROM entries"
            " WHERE number > (SELECT indexed FROM search_progress) ORDER BY number LIMIT ?",
            limit,
        )

    def add(self, texts: Sequence[tuple[int, str]]) -> None:
        for number, text in texts:
            self._db.write("INSERT INTO search (rowid, text) VALUES (?, ?)", number, text)
        if texts:
            self._db.write("UPDATE search_progress SET indexed = ?", texts[-1][0])

    def remove(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._db.write("DELETE FROM search WHERE rowid = ?", number)
        # SQLite reuses the highest numbers once they are free.
        self._db.write(
            "UPDATE search_progress"
            " SET indexed = min(indexed, (SELECT coalesce(max(number), 0) FROM entries))"
        )

    def candidates(self, words: Sequence[str], sessions: Sequence[int] | None) -> Iterator[Any]:
        among = "" if sessions is None else f"AND +session IN ({', '.join(map(str, sessions))})"
        return self._db.stream(
            f"SELECT number, {ENTRY_COLUMNS} FROM search JOIN entries ON number = search.rowid"
            f" WHERE search MATCH ? {among} ORDER BY search.rowid DESC",
            " ".join('"{}"*'.format(word.replace('"', '""')) for word in words),
        )

    def confirms(self, text: str, words: Sequence[str]) -> bool:
        return True
