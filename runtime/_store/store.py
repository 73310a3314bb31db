"""The journal: one thread that batches every lane's commits, and two that read."""

import copy
import functools
import sys
import threading
from collections.abc import Callable, Collection
from typing import Any

import anyio

from lanework.lanes._records.errors import RuntimeClosed, SessionFault, SessionNotFound
from lanework.lanes._records.journal import Commit, Deposed, Mark, T, Then
from lanework.lanes._records.limits import Limits
from lanework.lanes._records.quotas import Quota
from lanework.providers import LaneworkError
from lanework.runtime._store.backend import Connection, Damaged, Database, Probe, StoreTask
from lanework.runtime._store.child_processes import open_stores
from lanework.runtime._store.mailbox import Mailbox
from lanework.runtime._store.session_edit import Owned, SessionEdit
from lanework.runtime._store.session_view import SessionView
from lanework.runtime._store.watching import Head, Watch
from lanework.runtime._store.worker import Worker


class Store:
    def __init__(
        self,
        database: Database,
        agents: Collection[str],
        limits: Limits,
        *,
        auto_drive: bool,
        quotas: tuple[Quota, ...] = (),
    ) -> None:
        """`agents` names the agents whose lanes this runtime can drive."""
        self.database = database
        self.mailbox = Mailbox()
        self.may_claim = True
        self.on_commit: Callable[[Commit], None] = lambda commit: None
        self.on_fault: Callable[[BaseException], None] = lambda error: None
        self._agents = agents
        self._limits = limits
        self._quotas = quotas
        self._auto_drive = auto_drive
        self._db = database.writer
        # A mock clock jumps ahead whenever the loop is idle, so there the loop must not idle on a thread.
        self._inline = not self.database.is_shared or clock_is_simulated()
        self._writer = Worker(database, self._db, self._finished, poll=self._poll)
        self._reader = self._browser = self._writer
        if self.database.is_shared:
            self._reader = Worker(database, database.new_reader(), self._finished)
            self._browser = Worker(database, database.new_reader(), self._finished)
        self._refusal: LaneworkError | None = None
        self._waiting: set[StoreTask] = set()
        # Changed only under the writer's lock.
        self._owned: dict[str, Owned] = {}
        self._watch = Watch(self._db, database.poll_seconds)
        open_stores.add(self)
        database.listen(self._writer.poll_soon)
        if database.idle_poll_seconds is not None:
            self._writer.wake()

    async def read(self, session: str, function: Callable[[SessionView], T]) -> T:
        def read(db: Connection, task: StoreTask) -> T:
            try:
                return function(SessionView(db, session))
            except Damaged as error:
                raise self._unreadable(session, error) from error

        result: T = await self._call(self._reader, read)
        return result

    async def query(self, function: Callable[[Connection], T]) -> T:
        """Call `function` on one snapshot of the whole database."""
        result: T = await self._call(self._reader, lambda db, task: function(db))
        return result

    async def browse(self, function: Callable[[Connection], T]) -> T:
        """Like `query`, for listing and searching. However long they take, no run waits for them."""
        result: T = await self._call(self._browser, lambda db, task: function(db))
        return result

    async def edit(
        self,
        session: str,
        function: Callable[[SessionEdit], T],
        *,
        wake: bool = False,
        epoch: int | None = None,
        first: Callable[[Connection], None] | None = None,
    ) -> T:
        """See `Journal.edit`. `first` runs ahead of it in the same transaction, to create the session."""
        result: T = await self._call(
            self._writer, functools.partial(self._edit, session, function, wake, epoch, first), session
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
            edit = functools.partial(self._edit, session, function, False, epoch, None)
            self._submit(self._writer, StoreTask(edit, then, session))
        elif then is not None:
            then(self._refusal)

    def surely_owns(self, session: str, epoch: int) -> bool:
        owned = self._owned.get(session)
        return (
            owned is not None
            and self._db.is_surely_alive()
            and (owned.epoch, owned.tenure) == (epoch, self._db.tenure)
        )

    async def change(self, function: Callable[[Connection], T], *, session: str | None = None) -> T:
        """Commit a change that is no transition. Those who watch `session` are told to look again."""
        result: T = await self._call(
            self._writer, functools.partial(self._change, function, session), session
        )
        return result

    async def change_as_guest(self, function: Callable[[Connection], T], *, session: str) -> T:
        """Like `change`, for another runtime, which may be on another event loop."""
        self.check_open()
        task = StoreTask(functools.partial(self._change, function, session), None, session)
        await anyio.to_thread.run_sync(self._writer.run, [task])
        if task.error is not None:
            raise task.error
        result: T = task.value
        return result

    async def flush(self) -> None:
        """Wait for the edits that are queued, if there are any."""
        if self._waiting:
            await self.change(lambda db: None)

    async def upkeep(self, function: Callable[[Database], T]) -> T:
        """Run long work on a thread of its own. Its failure does not quarantine the runtime."""
        self.check_open()
        try:
            return await anyio.to_thread.run_sync(function, self.database)
        except LaneworkError:
            raise
        except Exception as error:
            failure = self.database.explain(error)
        raise failure

    def probe_commits(self, probe: Probe) -> None:
        self._writer.probe = probe

    def watch(self, session: str) -> None:
        if self.database.is_shared and self._refusal is None:
            self._watch.sessions[session] = None
            if not self._writer.watching:
                self._writer.watching = True
                self._writer.wake()

    def unwatch(self, session: str) -> None:
        self._watch.sessions.pop(session, None)
        self._writer.watching = bool(self._watch.sessions)

    def check_open(self) -> None:
        if self._refusal is not None:
            raise copy.copy(self._refusal) from self._refusal.__cause__

    def refuse(self, reason: LaneworkError) -> None:
        """Take no more calls. Those already queued still finish."""
        self._refusal = self._refusal or reason
        self._writer.watching = False

    def abandon_callers(self) -> None:
        """Wake whoever still waits, when no outcome can reach them any more."""
        self.refuse(RuntimeClosed("The runtime is closed."))
        while self._waiting:
            task = self._waiting.pop()
            task.error = RuntimeClosed("The runtime closed before this call was confirmed.")
            if task.then is not None:
                task.then(task.error)

    def close(self) -> None:
        """Finish what is queued, then let go of the database and of every session. This blocks."""
        try:
            self._browser.close()
            self._reader.close()
        finally:
            self._writer.close()
            open_stores.discard(self)

    @property
    def locks(self) -> set[threading.Lock]:
        return {self._browser.db.lock, self._reader.db.lock, self._db.lock}

    def leave_to_parent(self) -> None:
        self.refuse(RuntimeClosed("This runtime belongs to the parent process. Open a new one after fork."))
        for worker in {self._browser, self._reader, self._writer}:
            worker.leave_to_parent()

    async def _call(
        self, worker: Worker, function: Callable[[Connection, StoreTask], Any], session: str | None = None
    ) -> Any:
        self.check_open()
        done = anyio.Event()
        task = StoreTask(function, lambda error: done.set(), session)
        self._submit(worker, task)
        await done.wait()
        if task.error is not None:
            raise task.error
        return task.value

    def _submit(self, worker: Worker, task: StoreTask) -> None:
        self._waiting.add(task)
        if self._inline:
            worker.run([task])
        else:
            worker.submit(task)

    def _finished(self, batch: list[StoreTask], fault: BaseException | None) -> None:
        def deliver() -> None:
            if fault is not None:
                self.on_fault(self.database.explain(fault))
            for task in batch:
                if task.news is not None:
                    self.on_commit(task.news)
                self._waiting.discard(task)
                if task.then is not None:
                    task.then(task.error)

        self.mailbox.post(deliver)

    def _change(
        self, function: Callable[[Connection], T], session: str | None, db: Connection, task: StoreTask
    ) -> T:
        if session is None:
            return function(db)
        self._watch.forget(session)
        if row := db.session_row(session):
            self._db.announce(row[0])
        try:
            result = function(db)
        except Damaged as error:
            raise self._unreadable(session, error) from error
        # This news carries no epoch, which the engine would take to mean that it has lost the session.
        # So it is sent only for a session that this runtime does not own.
        if session not in self._owned:
            task.news = Commit(session=session, mark=Head.of(db.session_row(session)).mark)
        return result

    def _edit(
        self,
        session: str,
        function: Callable[[SessionEdit], T],
        wake: bool,
        epoch: int | None,
        first: Callable[[Connection], None] | None,
        db: Connection,
        task: StoreTask,
    ) -> T:
        owned = self._owned.get(session)
        try:
            if first is not None:
                first(db)
            edit = SessionEdit(
                self._db, session, owned, self._limits, may_claim=self.may_claim, quotas=self._quotas
            )
            row, before = edit.row, edit.mark
            if epoch is not None and not (edit.is_mine and row.epoch == epoch):
                raise Deposed(f"The session {session!r} has another owner now.")
            result = function(edit)
            task.news, now_owned = edit.finish(self._agents, wake=wake and self._auto_drive)
        except Damaged as error:
            raise self._unreadable(session, error) from error
        task.undo = functools.partial(self._restore, session, owned)
        self._remember(session, now_owned)
        self._watch.follow(session, before, Head(edit.mark, row.owner))
        return result

    def _unreadable(self, session: str, error: Damaged) -> SessionFault:
        return SessionFault(
            f"The session {session!r} in {self.database.name} cannot be read: {error}. It is corrupt, or was "
            "written by a later version of Lanework. Other sessions are not affected.",
            permanent=True,
        )

    def _restore(self, session: str, owned: Owned | None) -> None:
        """Take back an edit that was rolled back."""
        if owned is not None:
            # The edit has put its rows among the remembered ones, and the database no longer has them.
            owned.remembered.clear()
        self._watch.forget(session)
        self._remember(session, owned)

    def _remember(self, session: str, owned: Owned | None) -> None:
        if owned is None:
            self._owned.pop(session, None)
        else:
            self._owned[session] = owned

    def _poll(self) -> list[StoreTask]:
        """Report what other runtimes did to the watched sessions. Return the edits that this calls for."""
        edits = []
        for session, head in self._watch.look().items():
            if (owned := self._owned.get(session)) is None:
                self.mailbox.post(functools.partial(self.on_commit, Commit(session=session, mark=head.mark)))
            elif owned.mark != head.mark:
                edit = StoreTask(functools.partial(self._catch_up, session), None, session)
                # Should the edit fail, the next look must find the change again.
                self._watch.forget(session)
                edits.append(edit)
        return edits

    def _catch_up(self, session: str, db: Connection, task: StoreTask) -> None:
        try:
            # If this runtime was taken for dead and nobody has the session now, it claims it anew.
            self._edit(session, lambda edit: None, True, None, None, db, task)
        except SessionNotFound:
            task.undo = functools.partial(self._restore, session, self._owned.pop(session, None))
            task.news = Commit(session=session, mark=Mark())


def clock_is_simulated() -> bool:
    trio = sys.modules.get("trio")
    return bool(
        trio and trio.lowlevel.in_trio_task() and hasattr(trio.lowlevel.current_clock(), "autojump_threshold")
    )
