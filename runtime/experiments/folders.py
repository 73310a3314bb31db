"""An experiment's folder, of which each cell gets a copy to work in."""

import hashlib
import os
import shutil
from pathlib import Path

from lanework.providers import UsageError
from lanework.runtime._support.locations import is_url
from lanework.runtime.experiments.cases import digest

# Looking at a project changes these, which is no change to an experiment.
_NOT_COUNTED = (".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")


def as_folder(folder: str | os.PathLike[str] | None) -> Path | None:
    if folder is None:
        return None
    if not isinstance(folder, str | os.PathLike) or not os.path.isdir(os.path.expanduser(folder)):
        raise UsageError(f"folder must be a folder that exists, not {folder!r:.200}.")
    return Path(folder).expanduser().resolve()


def place_for_copies(folder: Path, database: str | os.PathLike[str]) -> Path:
    name = "lanework" if is_url(database) else os.fspath(database)
    place = Path(f"{name}.folders").expanduser().resolve()
    if place.is_relative_to(folder):
        raise UsageError(
            f"The copies of {folder} would be made inside it, in {place}. Keep the database outside."
        )
    return place


def digest_of(folder: Path) -> str:
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders).difference(_NOT_COUNTED))
        for path in [Path(parent, name) for name in sorted(names) if name not in _NOT_COUNTED]:
            files.append([str(path.relative_to(folder)), _content_of(path)])
    return digest(files)


def copy_afresh(folder: Path, copy: Path) -> None:
    """What is there already is from a sweep that was killed before the cell began."""
    try:
        if copy.exists():
            shutil.rmtree(copy)
        shutil.copytree(folder, copy, symlinks=True, ignore=_not_copied)
    except OSError as error:
        raise UsageError(f"{folder} cannot be copied: {error!s:.300}") from None


def _content_of(path: Path) -> str:
    if path.is_symlink():
        return os.readlink(path)
    if not path.is_file():
        return ""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None


def _not_copied(parent: str, names: list[str]) -> list[str]:
    """In a git worktree `.git` is a file, through which a cell would change the original's repository."""
    paths = [Path(parent, name) for name in names]
    special = [path for path in paths if not (path.is_symlink() or path.is_dir() or path.is_file())]
    pointers = [path for path in paths if path.name == ".git" and path.is_file()]
    return [path.name for path in special + pointers]
