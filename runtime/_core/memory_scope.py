"""The host's way to a memory."""

from collections.abc import Callable, Mapping

from lanework.lanes._records.errors import RequestConflict
from lanework.lanes._records.journal import T
from lanework.lanes._records.limits import Limits, checked_count, checked_name
from lanework.lanes._records.memory import MemoryPage
from lanework.lanes._transitions import memory
from lanework.lanes._transitions.memory import checked_path
from lanework.providers import UsageError
from lanework.runtime._store.backend import Connection
from lanework.runtime._store.memory_pages import ScopePages
from lanework.runtime._store.store import Store


class MemoryScope:
    """The pages of one scope, such as a user's. Get it from `Runtime.memory`.

    A path is such as "blocks/profile.md" or "orders/2026.md". The pages in `blocks/` are always in the
    model's context, and a change to one reaches a running lane with its next request. A wrong path raises
    `UsageError`.

    Attributes:
        scope: Its name, as a `Memory` gives it.
    """

    def __init__(self, store: Store, limits: Limits, scope: str) -> None:
        self.scope = checked_name(scope, "A memory's scope")
        self._store = store
        self._limits = limits

    def __repr__(self) -> str:
        return f"MemoryScope({self.scope!r})"

    async def read(self, path: str) -> str | None:
        """Return a page's text, or None if there is no such page."""
        path = checked_path(path)
        return await self._read(lambda pages: pages.text(path))

    async def write(self, path: str, text: str, *, by: str = "host", revision: int | None = None) -> int:
        """Make a page or replace its text, and return its revision.

        Args:
            path: The page's path.
            text: All of its text.
            by: Who wrote it, which is kept as the revision's `author`.
            revision: Write only if this is still the page's revision, where 0 means that there is no page.

        Raises:
            RequestConflict: The page has been changed since `revision`.
            LimitExceeded: The page or the memory would be past its size in `Limits`.
        """
        path, author = checked_path(path), checked_name(by, "An author")
        texts = {path: _checked_text(text)}
        if revision is not None:
            checked_count(revision, "revision", least=0)

        def write(pages: ScopePages) -> int:
            latest = pages.history(path, 1)
            expected = {page.revision for page in latest}
            if not latest or latest[0].text is None:
                expected.add(0)
            if revision is not None and revision not in expected:
                raise RequestConflict(f"The page {path} has been changed since revision {revision}.")
            memory.write(pages, texts, author, self._limits)
            return pages.history(path, 1)[0].revision

        return await self._change(write)

    async def write_all(self, texts: Mapping[str, str], *, by: str = "host") -> None:
        """Write several pages, given by path, in one commit: all of them or none. Other pages stay.

        Example:
            pages = await runtime.memory("user/7").pages()
            await runtime.memory("user/8").write_all({page.path: page.text for page in pages})
        """
        if not isinstance(texts, Mapping):
            raise UsageError(f"Give a dict of paths and texts, not a {type(texts).__name__}.")
        checked = {checked_path(path): _checked_text(text) for path, text in texts.items()}
        if len(checked) < len(texts):
            raise UsageError("Two of the paths name the same page.")
        author = checked_name(by, "An author")
        await self._change(lambda pages: memory.write(pages, checked, author, self._limits))

    async def search(self, text: str, *, limit: int = 20) -> list[MemoryPage]:
        """Return the pages that hold any of up to 32 words, whatever their case, the best match first."""
        words, limit = memory.words_of(text), checked_count(limit, "limit")
        return (await self._read(lambda pages: memory.search(pages, words)))[:limit]

    async def pages(self) -> list[MemoryPage]:
        """Return every page and block with its text, by path."""
        return await self._read(lambda pages: list(pages.current()))

    async def history(self, path: str) -> list[MemoryPage]:
        """Return a page's last 100 revisions, oldest first."""
        path = checked_path(path)
        return (await self._read(lambda pages: pages.history(path)))[::-1]

    async def delete(self, path: str, *, by: str = "host") -> bool:
        """Delete a page or a folder, keeping its history. Return whether there was one."""
        path, author = checked_path(path), checked_name(by, "An author")

        def delete(pages: ScopePages) -> bool:
            if pages.text(path) is None and not pages.sizes(path + "/"):
                return False
            memory.delete(pages, path, author)
            return True

        return await self._change(delete)

    async def erase(self, path: str | None = None) -> int:
        """Remove a page, a folder or by default the whole scope, with its history. Return how many pages.

        The bytes may stay in the database until `Runtime.vacuum`. Sessions keep what they were shown.
        """
        checked = None if path is None else checked_path(path)
        return await self._change(lambda pages: pages.erase(checked))

    async def _read(self, read: Callable[[ScopePages], T]) -> T:
        return await self._store.browse(lambda db: read(ScopePages(db, self.scope)))

    async def _change(self, change: Callable[[ScopePages], T]) -> T:
        def apply(db: Connection) -> T:
            pages = ScopePages(db, self.scope)
            pages.lock()
            return change(pages)

        return await self._store.change(apply)


def _checked_text(text: object) -> str:
    if not isinstance(text, str):
        raise UsageError(f"A page's text must be a string, not {type(text).__name__}.")
    return text
