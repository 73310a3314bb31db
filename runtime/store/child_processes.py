"""Keeps open stores safe across `os.fork`: none is caught mid-transaction, and the child uses none."""

import os
import threading
import weakref
from collections.abc import Collection
from typing import Protocol


class _Store(Protocol):
    @property
    def locks(self) -> Collection[threading.Lock]: ...
    def leave_to_parent(self) -> None: ...


open_stores: "weakref.WeakSet[_Store]" = weakref.WeakSet()
_held: list[threading.Lock] = []


def _before_fork() -> None:
    for lock in [lock for store in list(open_stores) for lock in store.locks]:
        lock.acquire()
        _held.append(lock)


def _after_fork() -> None:
    while _held:
        _held.pop().release()


def _in_child() -> None:
    _after_fork()
    for store in list(open_stores):
        store.leave_to_parent()
    open_stores.clear()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
