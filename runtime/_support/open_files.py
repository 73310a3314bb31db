"""The database files that this process has open, and our descriptors of them.

Closing any descriptor of a file drops all POSIX locks that the process has on it, SQLite's among them.
So a descriptor that a connection no longer needs is kept for the next one, and is closed only when no
connection at all is left.
"""

import glob
import os
import threading

_SIDE_FILES = ("-wal", "-shm", "-journal")
OWNER_INFIX = "-owner-"

_lock = threading.Lock()
_databases: dict[str, "OpenFiles"] = {}


class OpenFiles:
    """The files of one database. All connections to it in this process share this object."""

    def __init__(self, database: str) -> None:
        self.database = database
        self.connections = 0
        self._spare: list[int] = []

    @staticmethod
    def join(database: str) -> "OpenFiles":
        with _lock:
            files = _databases.setdefault(database, OpenFiles(database))
            files.connections += 1
        return files

    def descriptor(self, suffix: str = "") -> int:
        """Return a descriptor for the caller alone, which it hands back to `leave`."""
        status = os.stat(self.database + suffix)
        with _lock:
            for descriptor in self._spare:
                if os.path.samestat(os.fstat(descriptor), status):
                    self._spare.remove(descriptor)
                    return descriptor
        return os.open(self.database + suffix, os.O_RDWR)

    def leave(self, descriptors: list[int]) -> None:
        with _lock:
            self._spare += descriptors
            self.connections -= 1
            for files in list(_databases.values()):
                # While the -shm exists, the host may have a connection of its own, which needs its locks.
                if not files.connections and not os.path.exists(files.database + "-shm"):
                    files.close()

    def close(self) -> None:
        del _databases[self.database]
        while self._spare:
            os.close(self._spare.pop())


def is_database_file(folder: int, name: str) -> bool:
    """Whether `name`, in the open `folder`, is or would be a file of a database that is open here.

    No file is opened to tell. A symbolic link is not followed.
    """
    return any(_is_named_for(each, folder, name) or _is_link_to(each, folder, name) for each in _open())


def database_files() -> list[str]:
    """Return the paths of the files that the databases open here have at this moment."""
    paths = [each + end for each in _open() for end in ("", *_SIDE_FILES)]
    paths += [path for each in _open() for path in _owner_files(each)]
    return [path for path in paths if os.path.exists(path)]


def _open() -> list[str]:
    return [files.database for files in _databases.copy().values() if files.connections]


def _owner_files(database: str) -> list[str]:
    return glob.glob(glob.escape(database + OWNER_INFIX) + "*")


def _is_named_for(database: str, folder: int, name: str) -> bool:
    """A side file need not exist yet: SQLite would take a new one for its own."""
    home, stem = os.path.split(database)
    # Some file systems ignore case.
    name, stem = name.casefold(), stem.casefold()
    if not name.startswith(stem + OWNER_INFIX) and name not in [stem + end for end in _SIDE_FILES]:
        return False
    return _is_same_file(home, os.fstat(folder))


def _is_link_to(database: str, folder: int, name: str) -> bool:
    try:
        status = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return False
    paths = [database + end for end in ("", *_SIDE_FILES)]
    if status.st_nlink > 1:
        paths += _owner_files(database)
    return any(_is_same_file(path, status) for path in paths)


def _is_same_file(path: str, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(path), status)
    except OSError:
        return False


def close_inherited() -> None:
    """In a forked child, close the spare descriptors, which share their locks with the parent's."""
    for files in list(_databases.values()):
        files.close()
