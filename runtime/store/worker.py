"""A thread with one connection, which runs whatever has queued up as one transaction."""

import queue
import threading
import time
from collections.abc import Callable
from typing import Any

import apsw

from lanework.lanes.journal import Then
from lanework.runtime.store.database import FAULTS, Location, close_quietly, transaction

_POLL_SECONDS = 0.04
_MAX_BATCH = 512


class Task:
    """A function of the connection, and later its outcome."""

    __slots__ = ("error", "function", "news", "then", "value")

    def __init__(self, function: Callable[[apsw.Connection, "Task"], Any], then: Then | None) -> None:
        self.function = function
        self.then = then
        self.value: Any = None
        self.error: BaseException | None = None
        # What to tell the engine once the transaction has committed.
        self.news: Any = None


class Worker:
    def __init__(
        self,
        location: Location,
        connect: Callable[[], apsw.Connection],
        finished: Callable[[list[Task], BaseException | None], None],
        *,
        mode: str,
        poll: Callable[[apsw.Connection], list[Task]] | None = None,
    ) -> None:
        """`finished` gets each batch, with the fault that ended it if one did. `mode` is that of BEGIN."""
        self.lock = threading.Lock()
        self.polling = False
        # For crash tests: called with "before" and "after" around each commit. If it raises, that is a fault.
        self.probe: Callable[[str], None] | None = None
        self.db: apsw.Connection | None = None
        self._location = location
        self._connect = connect
        self._finished = finished
        self._mode = mode
        self._poll = poll
        self._queue: queue.SimpleQueue[Task | bool] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._fault: BaseException | None = None

    def submit(self, task: Task | bool) -> None:
        """Queue a task. True only wakes the thread."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="lanework store", daemon=True)
            self._thread.start()
        self._queue.put(task)

    def run(self, batch: list[Task]) -> None:
        """Run a batch on the calling thread."""
        with self.lock:
            self._run(batch)

    def close(self) -> None:
        """Finish what is queued and close the connection. This blocks."""
        if self._thread is not None:
            self._queue.put(False)
            self._thread.join()
        with self.lock:
            if self.db is not None:
                db, self.db = self.db, None
                close_quietly(db)

    def forget(self) -> None:
        """After a fork, the thread and the connection are the parent's."""
        self.db = self._thread = None

    def _serve(self) -> None:
        next_poll = 0.0
        while True:
            items: list[Task | bool] = []
            try:
                items.append(
                    self._queue.get(timeout=max(0.0, next_poll - time.monotonic()) if self.polling else None)
                )
                while len(items) < _MAX_BATCH:
                    items.append(self._queue.get_nowait())
            except queue.Empty:
                pass
            with self.lock:
                batch = [item for item in items if isinstance(item, Task)]
                if batch:
                    self._run(batch)
                if self.polling and time.monotonic() >= next_poll:
                    self._look_around()
                    next_poll = time.monotonic() + _POLL_SECONDS
            if any(item is False for item in items):
                return
            del items, batch

    def _look_around(self) -> None:
        if self._poll is None or self.db is None or self._fault is not None:
            return
        try:
            if batch := self._poll(self.db):
                self._run(batch)
        except (apsw.BusyError, OSError):
            pass
        except Exception as error:
            self._fault = error
            self._finished([], error)

    def _run(self, batch: list[Task]) -> None:
        failure = self._fault
        if failure is None:
            try:
                db = self.db = self.db or self._connect()
                with transaction(db, self._mode):
                    for task in batch:
                        self._run_task(db, task, alone=len(batch) == 1)
                    if self.probe is not None:
                        self.probe("before")
                if self.probe is not None:
                    self.probe("after")
            except Exception as error:
                failure = error
                # A lock that never came changed nothing, so only this batch fails.
                if not isinstance(error, apsw.BusyError):
                    self._fault = error
        if failure is not None:
            for task in batch:
                task.error, task.news = self._location.explain(failure), None
        self._finished(batch, self._fault)

    def _run_task(self, db: apsw.Connection, task: Task, *, alone: bool) -> None:
        """A task that raises is undone, and the rest of its batch goes on."""
        shares_writes = self._mode == "IMMEDIATE" and not alone
        if shares_writes:
            db.execute("SAVEPOINT task")
        try:
            task.value = task.function(db, task)
        except FAULTS:
            raise
        except Exception as error:
            task.error = self._location.explain(error) if type(error).__module__ == "apsw" else error
            task.news = None
            db.execute("ROLLBACK TO task" if shares_writes else "ROLLBACK; BEGIN")
        if shares_writes:
            db.execute("RELEASE task")
