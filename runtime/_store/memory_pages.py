"""The rows of a memory: one for each revision, of which the current ones have an index."""

import time
from collections.abc import Iterator
from typing import Any

from lanework.lanes._records.memory import MemoryPage
from lanework.runtime._store.backend import Connection
from lanework.runtime._store.codec import key_range

_COLUMNS = "path, revision, author, time, text"
_REVISIONS_KEPT = 100


class ScopePages:
    """The `Pages` of one scope. That protocol describes the methods that it has."""

    def __init__(self, db: Connection, scope: str) -> None:
        self._db = db
        self._scope = scope

    def lock(self) -> None:
        self._db.take_turns()

    def text(self, path: str) -> str | None:
        latest = self.history(path, 1)
        return latest[0].text if latest else None

    def sizes(self, folder: str = "") -> dict[str, int]:
        return dict(self._select("path, size", folder))

    def current(self, folder: str = "") -> Iterator[MemoryPage]:
        return map(_page, self._select(_COLUMNS, folder))

    def _select(self, columns: str, folder: str) -> list[Any]:
        within, bounds = (" AND path >= ? AND path < ?", key_range(folder)) if folder else ("", ())
        sql = f"SELECT {columns} FROM memory WHERE scope = ? AND is_current = 1{within} ORDER BY path"
        return self._db.rows(sql, self._scope, *bounds)

    def history(self, path: str, limit: int = _REVISIONS_KEPT) -> list[MemoryPage]:
        """Return the page's revisions, newest first."""
        sql = f"SELECT {_COLUMNS} FROM memory WHERE scope = ? AND path = ? ORDER BY revision DESC LIMIT ?"
        return [_page(row) for row in self._db.rows(sql, self._scope, path, limit)]

    def put(self, path: str, text: str | None, author: str | None) -> None:
        place, latest = (self._scope, path), self.history(path, 1)
        last = latest[0].revision if latest else 0
        self._db.write(
            "UPDATE memory SET is_current = 0 WHERE scope = ? AND path = ? AND revision = ?", *place, last
        )
        self._db.write(
            "INSERT INTO memory (scope, path, revision, is_current, time, author, size, text)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            *(*place, last + 1, int(text is not None), time.time(), author, len((text or "").encode()), text),
        )
        sql = "DELETE FROM memory WHERE scope = ? AND path = ? AND revision <= ?"
        self._db.write(sql, *place, last + 1 - _REVISIONS_KEPT)

    def erase(self, path: str | None) -> int:
        """Remove every revision of a page, of a folder's pages or of all. Return how many pages that were."""
        chosen, values = "FROM memory WHERE scope = ?", [self._scope]
        if path is not None:
            chosen += " AND (path = ? OR (path >= ? AND path < ?))"
            values += [path, *key_range(path + "/")]
        count: int = self._db.rows(f"SELECT count(DISTINCT path) {chosen}", *values)[0][0]
        self._db.write(f"DELETE {chosen}", *values)
        return count


def scopes(db: Connection, after: str, limit: int) -> list[str]:
    sql = "SELECT DISTINCT scope FROM memory WHERE scope > ? ORDER BY scope LIMIT ?"
    return [scope for (scope,) in db.rows(sql, after, limit)]


def _page(row: Any) -> MemoryPage:
    path, revision, author, written, text = row
    return MemoryPage(path=path, revision=revision, author=author, time=written, text=text)
