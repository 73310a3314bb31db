"""What outlives a session: the pages of a memory, and what the store has to keep for them."""

from collections.abc import Iterator
from typing import Protocol

from attrs import frozen

# The pages in this folder are always in the model's context.
BLOCKS = "blocks/"


@frozen(kw_only=True)
class MemoryPage:
    """One revision of a page or a block.

    Attributes:
        revision: Counts the page's changes from 1.
        author: The agent, session and run as "agent:session:run", or what the host gave.
        time: A Unix time.
        text: None if this revision deleted the page.
    """

    path: str
    revision: int
    author: str | None
    time: float
    text: str | None


class Pages(Protocol):
    """The pages of one scope, inside one transaction."""

    def lock(self) -> None:
        """Keep other writers out until this transaction ends. Call it before reading to decide."""

    def text(self, path: str) -> str | None: ...
    def sizes(self, folder: str = "") -> dict[str, int]:
        """Return, by path and in order, the bytes of each page under a folder that ends with a slash."""

    def current(self, folder: str = "") -> Iterator[MemoryPage]: ...
    def put(self, path: str, text: str | None, author: str | None) -> None:
        """Add a revision. None deletes the page."""
