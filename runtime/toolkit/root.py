"""Reading and replacing files that lie inside one folder."""

import contextlib
import errno
import fcntl
import hashlib
import os
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import anyio
from attrs import frozen

from lanework.lanes import ToolResult
from lanework.providers import UsageError
from lanework.runtime._support.open_files import is_database_file

_LOCK_SECONDS = 30
_fallback_lock = threading.Lock()


@frozen
class Place:
    """A name in an open folder. Nothing here follows a link. `path` is relative to the root."""

    folder: int
    path: Path
    # How many of the folders that lead here were made on the way.
    new_folders: int = 0

    def open(self) -> BinaryIO:
        self._status()
        # Should a FIFO have taken its place since, opening it must not wait for a writer.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        return open(os.open(self.path.name, flags, dir_fd=self.folder), "rb")

    def is_folder(self) -> bool:
        return stat.S_ISDIR(os.lstat(self.path.name or ".", dir_fd=self.folder).st_mode)

    def opened_folder(self) -> contextlib.AbstractContextManager[int]:
        return _opened_folder(self.path.name or ".", self.folder)

    def names(self) -> list[str]:
        with self.opened_folder() as folder, os.scandir(folder) as entries:
            return sorted(each.name + "/" * each.is_dir(follow_symlinks=False) for each in entries)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep out other writers to this folder, of any process, until the folder is closed."""
        with contextlib.nullcontext() if self._lock_folder() else _fallback_lock:
            yield

    def replace(self, data: bytes) -> None:
        """Under the lock, put the data there in one step, so that a crash leaves the old file or the new."""
        name, folder = self.path.name, self.folder
        try:
            old = self._status()
        except FileNotFoundError:
            old = None
        # Renaming over a file needs no right to write to it, so that is checked here.
        if old is not None and not (old.st_mode & 0o222 and os.access(name, os.W_OK, dir_fd=folder)):
            raise UsageError("It is read-only.")
        # The temporary file has the same name each time, so that the next write clears one that a crash left.
        draft = f".lanework-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.tmp"
        self._discard(draft)
        try:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, 0o600 if old else 0o666, dir_fd=folder), "wb") as file:
                file.write(data)
                file.flush()
                if old is not None:
                    for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                        with contextlib.suppress(OSError):
                            os.fchown(file.fileno(), *owner)
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
                os.fsync(file.fileno())
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            self._discard(draft)
            raise
        with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
            os.fsync(folder)

    def remove(self) -> None:
        os.unlink(self.path.name, dir_fd=self.folder)

    def _status(self) -> os.stat_result:
        status = os.lstat(self.path.name or ".", dir_fd=self.folder)
        if not stat.S_ISREG(status.st_mode):
            raise UsageError(
                "It is a folder." if stat.S_ISDIR(status.st_mode) else "It is not a regular file."
            )
        return status

    def _discard(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self.folder)

    def _lock_folder(self) -> bool:
        deadline = time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            try:
                fcntl.flock(self.folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            except BlockingIOError:
                anyio.from_thread.check_cancelled()
                time.sleep(0.005)
            except OSError:  # NFS locks no folders.
                return False
        raise TimeoutError(errno.ETIMEDOUT, "Another program keeps its folder locked")


def inside(root: Path, path: str, *, is_new_file: bool = False) -> Path:
    """Return where a model's path leads, relative to the root, or refuse it."""
    if not path or "\0" in path:
        raise UsageError("That is not a path.")
    if is_new_file and path.endswith("/"):
        raise UsageError("It names a folder, not a file.")
    real = Path(os.path.realpath(root / (os.path.expanduser(path) if path.startswith("~/") else path)))
    if not real.is_relative_to(root):
        raise UsageError(f"It lies outside {root}, the only folder that this tool can reach.")
    return real.relative_to(root)


@contextlib.contextmanager
def find(root: Path, path: str, *, create_folders: bool = False) -> Iterator[Place]:
    """Resolve links, refuse what lies outside, and then walk down without following any.

    So a link that appears after the check fails the walk instead of leading out.
    """
    relative = inside(root, path, is_new_file=create_folders)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(_opened_folder(str(root), None))
        new_folders = 0
        for part in relative.parts[:-1]:
            if create_folders:
                _refuse_database_file(folder, part)
                with contextlib.suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
                    new_folders += 1
            folder = stack.enter_context(_opened_folder(part, folder))
        _refuse_database_file(folder, relative.name)
        yield Place(folder, relative, new_folders)


async def act_at(
    root: Path, path: str, verb: str, action: Callable[[Place], ToolResult], *, changes: bool = False
) -> ToolResult:
    """Find the place and act on it in a thread. What goes wrong becomes an error result."""

    def act() -> ToolResult:
        with find(root, path, create_folders=verb == "write") as place:
            return action(place)

    try:
        # An abort abandons a read, but waits for a change, so that no file changes after it has returned.
        return await anyio.to_thread.run_sync(act, abandon_on_cancel=not changes)
    except (OSError, UsageError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else error
        return ToolResult(f"Cannot {verb} {path!r:.300}. {cause}", is_error=True)


def remove_empty_folders(root: Path, folders: Iterable[Path]) -> None:
    """Stop at the first that has something in it."""
    with contextlib.suppress(OSError, UsageError):
        for each in folders:
            with find(root, str(each)) as place:
                os.rmdir(place.path.name, dir_fd=place.folder)


def _refuse_database_file(folder: int, name: str) -> None:
    """The database has every session in it, and a change to any of its files would lose them."""
    if is_database_file(folder, name):
        raise UsageError("It belongs to the runtime's own database, which this tool does not touch.")


@contextlib.contextmanager
def _opened_folder(name: str, parent: int | None) -> Iterator[int]:
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield folder
    finally:
        os.close(folder)
