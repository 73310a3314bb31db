"""A disk that fails on cue and remembers what it was told, put under SQLite as its default VFS."""

import contextlib
import os
from collections import Counter

import apsw


class Disk(apsw.VFS):
    """`log` has each write, truncate, sync and delete in order. Tests may add notes of their own to it."""

    def __init__(self):
        self.log = []
        self.counts = Counter()
        self._fault = None
        super().__init__("test-disk", "", makedefault=True)

    def fail(self, operation, *, at=1, error=apsw.IOError, lasting=False):
        """Fail the `at`th "read", "write" or "sync" from now, and if `lasting` all that follow it."""
        self._fault = operation, self.counts[operation] + at, error, lasting

    def mend(self):
        self._fault = None

    def attempt(self, operation):
        self.counts[operation] += 1
        if self._fault is not None:
            failing, at, error, lasting = self._fault
            if operation == failing and (
                self.counts[operation] == at or (lasting and self.counts[operation] > at)
            ):
                self.log.append(("fault",))
                raise error(f"the test's {operation} fault")

    def xOpen(self, name, flags):
        return _File(self, name, flags)

    def xDelete(self, name, sync_folder):
        self.log.append(("delete", os.path.basename(name)))
        super().xDelete(name, False)

    def excepthook(self, *error):
        """The faults are meant, so they are not also reported as unraisable."""


class _File(apsw.VFSFile):
    excepthook = Disk.excepthook

    def __init__(self, disk, name, flags):
        super().__init__("unix", name, flags)
        self._disk = disk
        self._name = os.path.basename(name.filename() if isinstance(name, apsw.URIFilename) else name or "")

    def xRead(self, amount, offset):
        self._disk.attempt("read")
        return super().xRead(amount, offset)

    def xWrite(self, data, offset):
        self._disk.attempt("write")
        super().xWrite(data, offset)
        self._disk.log.append(("write", self._name, offset, bytes(data)))

    def xTruncate(self, size):
        super().xTruncate(size)
        self._disk.log.append(("truncate", self._name, size))

    def xSync(self, flags):
        # What a sync makes safe is worked out from the log, so the real disk is spared it.
        self._disk.attempt("sync")
        self._disk.log.append(("sync", self._name))


@contextlib.contextmanager
def mounted_disk():
    usual, disk = apsw.vfs_names()[0], Disk()
    try:
        yield disk
    finally:
        apsw.set_default_vfs(usual)
        disk.unregister()


def after_power_loss(log, survives):
    """Return each file's bytes, had the power gone at the end of `log`.

    `survives()` decides, for each sector that was written and not yet synced, whether it reached the disk.
    """
    files, unsynced = {}, {}
    for kind, name, *details in (item for item in log if item[0] in ("write", "truncate", "sync", "delete")):
        if kind == "delete":
            files.pop(name, None)
            unsynced.pop(name, None)
        elif kind == "sync":
            for change in unsynced.pop(name, ()):
                _apply(files.setdefault(name, bytearray()), *change)
        else:
            unsynced.setdefault(name, []).append(details)
    for name, changes in unsynced.items():
        for change in changes:
            for part in _sectors(*change):
                if survives():
                    _apply(files.setdefault(name, bytearray()), *part)
    return files


def _sectors(offset, data=None):
    if data is None:
        return [(offset,)]
    return [(offset + start, data[start : start + 512]) for start in range(0, len(data), 512)]


def _apply(content, offset, data=None):
    """Write `data` at `offset`, or without any, truncate there."""
    content.extend(bytes(max(0, offset - len(content))))
    content[offset : None if data is None else offset + len(data)] = data or b""
