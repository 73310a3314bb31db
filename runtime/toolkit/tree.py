"""Walking a folder as git sees it: without `.git` and what is ignored, and without following links."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import anyio
from attrs import frozen

from lanework.providers import UsageError
from lanework.runtime._support.open_files import is_database_file
from lanework.runtime.toolkit.changes import bytes_at
from lanework.runtime.toolkit.ignoring import IgnoreFile, is_ignored
from lanework.runtime.toolkit.root import Place, find

# Each level holds a descriptor and a frame of the stack.
_DEEPEST = 100
_IGNORE_FILE_BYTES = 2**20


@frozen
class Found:
    """`place` is valid only until the walk takes its next step."""

    place: Place
    is_folder: bool

    @property
    def slash(self) -> str:
        return "/" * self.is_folder


def walk(root: Path, start: Place, *, depth: int = _DEEPEST, files: bool = True) -> Iterator[Found]:
    """Yield what lies under `start`, sorted, each folder before its contents. Call it in a worker thread."""

    def under(place: Place, rules: list[IgnoreFile], depth: int) -> Iterator[Found]:
        anyio.from_thread.check_cancelled()
        here = root / place.path
        prefix = os.path.join(here, "")
        with place.opened_folder() as folder:
            with os.scandir(folder) as entries:
                names = {each.name: each.is_dir(follow_symlinks=False) for each in entries}
            if ".git" in names:
                rules = _rules_in(here, ".git/info/exclude")
            if ".gitignore" in names:
                rules = rules + _rules_in(here, ".gitignore")
            for name, is_folder in sorted(names.items()):
                if name == ".git" or not (files or is_folder):
                    continue
                if is_ignored(prefix + name + "/" * is_folder, rules):
                    continue
                found = Found(Place(folder, place.path / name), is_folder)
                yield found
                if is_folder and depth > 1:
                    # One folder that is closed to us, or has just gone, does not end the search.
                    with contextlib.suppress(OSError):
                        yield from under(found.place, rules, depth - 1)

    return under(start, _rules_above(root, root / start.path), depth)


def may_open(place: Place) -> bool:
    return not is_database_file(place.folder, place.path.name)


def repository_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), None)


def folders_down_to(folder: Path, top: Path) -> list[Path]:
    return [each for each in (*reversed(folder.parents), folder) if each.is_relative_to(top)]


def _rules_above(root: Path, start: Path) -> list[IgnoreFile]:
    top = repository_of(start) or root
    rules = _rules_in(top, ".git/info/exclude")
    for folder in folders_down_to(start, top)[:-1]:
        rules += _rules_in(folder, ".gitignore")
    # Whoever names an ignored folder wants to see what is in it.
    return [] if is_ignored(f"{start}/", rules) else rules


def _rules_in(folder: Path, name: str) -> list[IgnoreFile]:
    try:
        with find(folder, name) as place:
            text = bytes_at(place, _IGNORE_FILE_BYTES).decode("utf-8-sig", "surrogateescape")
    except (OSError, UsageError):
        return []
    return [IgnoreFile.parse(os.path.join(folder, ""), text)]
