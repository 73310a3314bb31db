"""Changes to a memory. Each is applied to the page as it is in its own commit, so no writer undoes another's.

Each checks all that it must before it writes, and raises `UsageError` with words that a model can act on.
"""

import string
from collections.abc import Mapping

from lanework.lanes._records.errors import LimitExceeded
from lanework.lanes._records.limits import Limits
from lanework.lanes._records.memory import BLOCKS, MemoryPage, Pages
from lanework.providers import UsageError
from lanework.providers.encoding import without_surrogates

ROOT = "/memories"
_MOST_BLOCKS = 16
_MOST_PAGES = 5000
_LONGEST_PATH = 255
_MOST_WORDS = 32


def checked_path(path: object, *, may_be_root: bool = False) -> str:
    """Return the path as it is stored: without `ROOT`, and with no part that could lead anywhere else."""
    if not isinstance(path, str):
        raise UsageError(f"A memory's path must be a string, not {path!r:.80}.")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/"):
        if parts[:1] != [ROOT[1:]]:
            raise UsageError(f"The path {path!r:.100} is not under {ROOT}.")
        parts = parts[1:]
    if ".." in parts or "\\" in path or not path.isprintable() or len(path) > _LONGEST_PATH:
        raise UsageError(
            f'A path has at most {_LONGEST_PATH} printable characters, and no ".." or backslash: '
            f"{path!r:.100}."
        )
    if not (parts or may_be_root):
        raise UsageError("Name a page, not the whole memory.")
    return "/".join(parts)


def write(pages: Pages, texts: Mapping[str, str], author: str | None, limits: Limits) -> None:
    """Write some pages, by path: all of them or none."""
    # PostgreSQL stores neither a NUL nor a lone surrogate.
    texts = {path: without_surrogates(text).replace("\0", "\ufffd") for path, text in texts.items()}
    _check_room(pages.sizes(), {path: len(text.encode()) for path, text in texts.items()}, limits)
    for path, text in texts.items():
        if text != pages.text(path):
            pages.put(path, text, author)


def _check_room(sizes: dict[str, int], written: dict[str, int], limits: Limits) -> None:
    for path, size in written.items():
        if path.startswith(BLOCKS) and size > limits.memory_block_bytes:
            raise LimitExceeded(
                f"The block {path} is full: it would have {size:,} bytes, and may have "
                f"{limits.memory_block_bytes:,}. Shorten it, or move the details to a page outside {BLOCKS}."
            )
        if not path.startswith(BLOCKS) and size > limits.memory_page_bytes:
            raise LimitExceeded(
                f"The page {path} would have {size:,} bytes, and may have {limits.memory_page_bytes:,}. "
                "Split it."
            )
    after = sizes | written
    if new := written.keys() - sizes.keys():
        folders = {BLOCKS.rstrip("/")}.union(*map(_folders_above, after))
        for path in sorted(new):
            if path in folders or any(folder in after for folder in _folders_above(path)):
                raise UsageError(f"The path {path} is a folder, or lies under a page.")
    if sum(path.startswith(BLOCKS) for path in after) > _MOST_BLOCKS:
        raise LimitExceeded(
            f"There may be {_MOST_BLOCKS} blocks. Merge some, or use a page outside {BLOCKS}."
        )
    # What makes a memory smaller is let through, in case its limit has been lowered.
    total = sum(after.values())
    if len(after) > _MOST_PAGES or total > max(limits.memory_scope_bytes, sum(sizes.values())):
        raise LimitExceeded(
            f"The memory is full, at {_MOST_PAGES:,} pages or {limits.memory_scope_bytes:,} bytes. "
            "Delete or shorten some pages."
        )


def _folders_above(path: str) -> list[str]:
    return [path[:position] for position, character in enumerate(path) if character == "/"]


def existing(pages: Pages, path: str) -> str:
    if (text := pages.text(path)) is None:
        raise UsageError(f"There is no page {path}.")
    return text


def create(pages: Pages, path: str, text: str, author: str | None, limits: Limits) -> None:
    if pages.text(path) is not None:
        raise UsageError(
            f"The page {path} exists already. View it, and change it with str_replace or insert."
        )
    write(pages, {path: text}, author, limits)


def replace(pages: Pages, path: str, old: str, new: str, author: str | None, limits: Limits) -> None:
    text = existing(pages, path)
    if (count := text.count(old) if old else 0) != 1:
        advice = "Give more of the text around it." if count else "It may have changed: view it again."
        raise UsageError(f"old_str is in {path} {count} times, and must be there once. {advice}")
    write(pages, {path: text.replace(old, new)}, author, limits)


def insert(pages: Pages, path: str, after_line: int, new: str, author: str | None, limits: Limits) -> None:
    lines = lines_of(existing(pages, path))
    if not 0 <= after_line <= len(lines):
        raise UsageError(f"insert_line must be from 0 to {len(lines)}.")
    lines.insert(after_line, new.removesuffix("\n"))
    write(pages, {path: "\n".join(lines) + "\n"}, author, limits)


def lines_of(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def delete(pages: Pages, path: str, author: str | None) -> None:
    for each in _page_or_folder(pages, path):
        pages.put(each, None, author)


def rename(pages: Pages, path: str, new_path: str, author: str | None, limits: Limits) -> None:
    sizes = pages.sizes()
    moves = {each: new_path + each[len(path) :] for each in _page_or_folder(pages, path)}
    if taken := sorted(sizes.keys() & moves.values()):
        raise UsageError(f"The page {taken[0]} exists already.")
    staying = {each: size for each, size in sizes.items() if each not in moves}
    _check_room(staying, {checked_path(new): sizes[old] for old, new in moves.items()}, limits)
    for old, new in moves.items():
        pages.put(new, pages.text(old), author)
        pages.put(old, None, author)


def _page_or_folder(pages: Pages, path: str) -> list[str]:
    found = [path] if pages.text(path) is not None else list(pages.sizes(path + "/"))
    if not found:
        raise UsageError(f"There is no page or folder {path}.")
    return found


def words_of(text: object) -> set[str]:
    """A model often asks a whole question, so the marks around a word are no part of it."""
    words = text.casefold().split() if isinstance(text, str) else []
    if not 0 < len(words) <= _MOST_WORDS:
        raise UsageError(f"Give from 1 to {_MOST_WORDS} words to search for.")
    return {word.strip(string.punctuation) or word for word in words}


def search(pages: Pages, words: set[str]) -> list[MemoryPage]:
    """Return the pages that have any of the words, those with the most of them first.

    A scope is small enough to be read whole, and so no index holds words that an erasure would have to reach.
    """
    ranked = []
    for page in pages.current():
        body = f"{page.path}\n{page.text}".casefold()
        if found := [count for word in words if (count := body.count(word))]:
            ranked.append((-len(found), -sum(found), page.path, page))
    return [page for *_, page in sorted(ranked)]
