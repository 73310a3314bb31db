"""The journal on SQLite: one thread that batches every lane's commits, and one that reads."""

import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Callable, Container
from typing import Any

import anyio
import apsw

from lanework.lanes.errors import RuntimeClosed, SessionNotFound
from lanework.lanes.journal import Commit, Deposed, T, Then
from lanework.providers import LaneworkError
from lanework.runtime.store.database import MEMORY, Location
from lanework.runtime.store.mailbox import Mailbox
from lanework.runtime.store.owners import Owners
from lanework.runtime.store.session_edit import Known, SessionEdit
from lanework.runtime.store.session_view import SessionView
from lanework.runtime.store.worker import Task, Worker

_open_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


class Store:
    def __init__(self, location: Location, db: apsw.Connection, agents: Container[str]) -> None:
        """`agents` names the agents whose lanes this runtime can drive."""
        self.location = location
        self.owners = Owners(location.path)
        self.mailbox = Mailbox()
        self.may_claim = True
        self.on_commit: Callable[[Commit], None] = lambda commit: None
        self.on_fault: Callable[[BaseException], None] = lambda error: None
        self._agents = agents
        self._in_memory = location.path == MEMORY
        # A mock clock jumps ahead whenever the loop is idle, so there the loop must not idle on a thread.
        self._inline = self._in_memory or _clock_is_simulated()
        self._writer = Worker(location, lambda: db, self._finished, mode="IMMEDIATE", poll=self._poll)
        self._writer.db = db
        self._reader = (
            self._writer if self._in_memory else Worker(location, location.connect, self._finished, mode="")
        )
        self._refusal: LaneworkError | None = None
        self._waiting: set[Task] = set()
        # The writer's thread alone uses these, but for `_watched`, to which the loop adds and removes keys.
        self._owned: dict[str, Known] = {}
        self._watched: dict[str, None] = {}
        self._seen: dict[str, tuple[int, int, str | None]] = {}
        self._data_version: object = None
        _open_stores.add(self)

    async def read(self, session: str, function: Callable[[SessionView], T]) -> T:
        return await self.query(lambda db: function(SessionView(db, self.owners, session)))

    async def query(self, function: Callable[[apsw.Connection], T]) -> T:
        """Call `function` on one snapshot of the whole database."""
        result: T = await self._call(self._reader, lambda db, task: function(db))
        return result

    async def edit(
        self,
        session: str,
        function: Callable[[SessionEdit], T],
        *,
        wake: bool = False,
        epoch: int | None = None,
        first: Callable[[apsw.Connection], None] | None = None,
    ) -> T:
        """See `Journal.edit`. `first` runs ahead of it in the same transaction, to create the session."""
        result: T = await self._call(
            self._writer, functools.partial(self._edit, session, function, wake, epoch, first)
        )
        return result

    def edit_soon(
        self,
        session: str,
        function: Callable[[SessionEdit], object],
        *,
        epoch: int | None = None,
        then: Then | None = None,
    ) -> None:
        if self._refusal is None:
            self._submit(
                self._writer, Task(functools.partial(self._edit, session, function, False, epoch, None), then)
            )
        elif then is not None:
            then(self._refusal)

    async def change(self, function: Callable[[apsw.Connection], T], *, session: str | None = None) -> T:
        """Commit a change that is no transition. Those who watch `session` are told to look again."""

        def apply(db: apsw.Connection, task: Task) -> T:
            result = function(db)
            task.news = _outside_change(session, 0) if session else None
            return result

        result: T = await self._call(self._writer, apply)
        return result

    async def flush(self) -> None:
        """Wait for the edits that are queued, if there are any."""
        if self._waiting:
            await self.change(lambda db: None)

    async def outside_transaction(self, function: Callable[[apsw.Connection], None]) -> None:
        """Run upkeep on a connection and a thread of its own, so that commits and reads go on."""

        def run() -> None:
            if self._in_memory:
                with self._writer.lock:
                    assert self._writer.db is not None
                    function(self._writer.db)
            else:
                with contextlib.closing(self.location.connect()) as db:
                    function(db)

        self.check_open()
        try:
            await anyio.to_thread.run_sync(run)
        except apsw.Error as error:
            raise self.location.explain(error) from error

    def probe_commits(self, probe: Callable[[str], None]) -> None:
        self._writer.probe = probe

    def watch(self, session: str) -> None:
        if not self._in_memory and self._refusal is None:
            self._watched[session] = None
            if not self._writer.polling:
                self._writer.polling = True
                self._writer.submit(True)

    def unwatch(self, session: str) -> None:
        self._watched.pop(session, None)
        self._writer.polling = bool(self._watched)

    def check_open(self) -> None:
        if self._refusal is not None:
            raise type(self._refusal)(*self._refusal.args) from self._refusal.__cause__

    def refuse(self, reason: LaneworkError) -> None:
        """Take no more calls. Those already queued still finish."""
        self._refusal = self._refusal or reason
        self._writer.polling = False

    def abandon_callers(self) -> None:
        """Wake whoever still waits, when no outcome can reach them any more."""
        self.refuse(RuntimeClosed("The runtime is closed."))
        while self._waiting:
            task = self._waiting.pop()
            task.error = RuntimeClosed("The runtime closed before this call was confirmed.")
            if task.then is not None:
                task.then(task.error)

    def close(self) -> None:
        """Finish what is queued, then let go of the file and of every session. This blocks."""
        try:
            self._reader.close()
            self._writer.close()
        finally:
            self.owners.release()
            _open_stores.discard(self)

    async def _call(self, worker: Worker, function: Callable[[apsw.Connection, Task], Any]) -> Any:
        self.check_open()
        done = anyio.Event()
        task = Task(function, lambda error: done.set())
        self._submit(worker, task)
        await done.wait()
        if task.error is not None:
            raise task.error
        return task.value

    def _submit(self, worker: Worker, task: Task) -> None:
        self._waiting.add(task)
        if self._inline:
            worker.run([task])
        else:
            worker.submit(task)

    def _finished(self, batch: list[Task], fault: BaseException | None) -> None:
        def deliver() -> None:
            if fault is not None:
                self.on_fault(self.location.explain(fault))
            for task in batch:
                if task.news is not None:
                    self.on_commit(task.news)
                self._waiting.discard(task)
                if task.then is not None:
                    task.then(task.error)

        self.mailbox.post(deliver)

    def _edit(
        self,
        session: str,
        function: Callable[[SessionEdit], T],
        wake: bool,
        epoch: int | None,
        first: Callable[[apsw.Connection], None] | None,
        db: apsw.Connection,
        task: Task,
    ) -> T:
        if first is not None:
            first(db)
        edit = SessionEdit(db, self.owners, session, self._owned.get(session), may_claim=self.may_claim)
        row, before = edit.row, (edit.row.key, edit.row.version)
        if epoch is not None and not (edit.is_mine and row.epoch == epoch):
            raise Deposed(f"The session {session!r} has another owner now.")
        result = function(edit)
        task.news, known = edit.finish(self._agents, wake=wake)
        if known is None:
            self._owned.pop(session, None)
        else:
            self._owned[session] = known
        if (seen := self._seen.get(session)) is not None and seen[:2] == before:
            self._seen[session] = row.key, row.version, row.owner
        return result

    def _poll(self, db: apsw.Connection) -> list[Task]:
        """Look for what other processes did to the watched sessions. Return the edits that this calls for."""
        watched, version = list(self._watched), db.pragma("data_version")
        unchanged, self._data_version = version == self._data_version, version
        seen, self._seen = self._seen, {}
        is_alive = functools.cache(self.owners.is_alive)
        edits, news = [], []
        for session in watched:
            last = now = seen.get(session)
            event_seq = 0
            if now is None or not unchanged:
                sql = "SELECT key, version, owner, event_seq FROM sessions WHERE id = ?"
                rows: list[Any] = db.execute(sql, (session,)).fetchall()
                now, event_seq = (rows[0][:3], rows[0][3]) if rows else ((0, 0, None), 0)
            if now[2] is not None and not is_alive(now[2]):
                now = now[0], now[1], None
            self._seen[session] = now
            if (known := self._owned.get(session)) is not None:
                if (known.key, known.version) != now[:2]:
                    edits.append(Task(functools.partial(self._catch_up, session), None))
            elif now != last:
                news.append(_outside_change(session, event_seq))
        for commit in news:
            self.mailbox.post(functools.partial(self.on_commit, commit))
        return edits

    def _catch_up(self, session: str, db: apsw.Connection, task: Task) -> None:
        try:
            self._edit(session, lambda edit: None, False, None, None, db, task)
        except SessionNotFound:
            del self._owned[session]
            task.news = _outside_change(session, 0)

    def _leave_to_parent(self) -> None:
        """In a forked child: drop the inherited handles without touching what they refer to."""
        self.refuse(RuntimeClosed("This runtime belongs to the parent process. Open a new one after fork."))
        self.owners.forget()
        for worker in {self._reader, self._writer}:
            if worker.db is not None:
                # Left open, they would make SQLite believe that this process holds the parent's locks.
                worker.db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
                worker.db.close(force=True)
            worker.forget()


def _outside_change(session: str, event_seq: int) -> Commit:
    return Commit(
        session=session,
        epoch=None,
        lanes={},
        entries=[],
        event_parts=[],
        time=0.0,
        event_seq=event_seq,
        outside=True,
    )


def _clock_is_simulated() -> bool:
    trio = sys.modules.get("trio")
    return bool(
        trio and trio.lowlevel.in_trio_task() and hasattr(trio.lowlevel.current_clock(), "autojump_threshold")
    )


_held_over_fork: list[Worker] = []


def _before_fork() -> None:
    for worker in [worker for store in list(_open_stores) for worker in {store._reader, store._writer}]:
        worker.lock.acquire()
        _held_over_fork.append(worker)


def _after_fork() -> None:
    while _held_over_fork:
        _held_over_fork.pop().lock.release()


def _in_child() -> None:
    _after_fork()
    for store in list(_open_stores):
        store._leave_to_parent()
    _open_stores.clear()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
