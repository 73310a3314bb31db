"""Connects the journal's commits to the drivers that act on them and the watchers that wait for them."""

import contextlib
import contextvars
import copy
import logging
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from typing import Any, Protocol, cast

import anyio
from anyio import TaskHandle
from anyio.abc import TaskGroup
from attrs import Factory, define, evolve

from lanework.hooks import RunInfo
from lanework.hooks.host_code import call_host, describe_error
from lanework.lanes._agents.agent import Agent
from lanework.lanes._agents.setup import OperationFailed
from lanework.lanes._context.branch import Branch
from lanework.lanes._context.recent_branches import RecentBranches
from lanework.lanes._engine.deadlines import Deadlines
from lanework.lanes._engine.driven_lane import DrivenLane
from lanework.lanes._engine.driver import Driver
from lanework.lanes._engine.partial_saver import PartialSaver
from lanework.lanes._engine.requests import describe_model
from lanework.lanes._engine.suspects import Suspects
from lanework.lanes._engine.waiters import Topic, Waiter, Waiters
from lanework.lanes._records import events
from lanework.lanes._records.errors import RuntimeClosed, SessionFault, StorageError
from lanework.lanes._records.journal import Commit, Edit, Journal, T, Then, View
from lanework.lanes._records.limits import Limits
from lanework.lanes._records.quotas import Quota
from lanework.lanes._tools.sources import Holder
from lanework.lanes._transitions import calls, endings, operations
from lanework.lanes._transitions.step import Step, Transition, lane_state
from lanework.providers import LaneworkError, Model, ModelInfo, Usage, UsageError
from lanework.providers.model import Closable

_log = logging.getLogger("lanework")

Listener = Callable[[events.AnyEvent], object]


class Watcher(Protocol):
    """Follows a session or a lane as it goes, where a `Waiter` only waits for one thing."""

    def on_commit(self, commit: Commit) -> None: ...
    def on_live(self, event: events.Event, after_seq: int) -> None: ...
    def look_again(self) -> None: ...


@define
class _LiveSession:
    """Exists only while this runtime drives the session, watches it or waits on it."""

    waiters: Waiters
    drivers: dict[str, Driver] = Factory(dict)
    # By the lane that they follow, or under None for the whole session.
    watchers: dict[str | None, set[Watcher]] = Factory(dict)
    epoch: int | None = None
    event_seq: int = 0

    def watchers_of(self, lanes: Iterable[str | None]) -> list[Watcher]:
        return [watcher for lane in lanes for watcher in self.watchers.get(lane, ())]


class Engine:
    def __init__(
        self,
        journal: Journal,
        tasks: TaskGroup,
        post: Callable[[Callable[[], None]], None],
        *,
        agents: dict[str, Agent],
        context: Callable[[RunInfo], Any] | None,
        listeners: Iterable[Listener],
        limits: Limits,
        quotas: tuple[Quota, ...] = (),
    ) -> None:
        """`post` runs a function on the event loop, from any thread."""
        self.journal = journal
        self.post = post
        self.agents = agents
        self.limits = limits
        self.quotas = quotas
        self.clients: dict[object, Closable] = {}
        self.sources = Holder(self.spawn)
        self.tool_threads = anyio.CapacityLimiter(limits.tool_threads)
        self.deadlines = Deadlines(self._expire_quietly, self.spawn)
        self.suspects = Suspects()
        self.partials = PartialSaver(self.spawn)
        self.closing = False
        self.stopped: LaneworkError | None = None
        self.on_stop: Callable[[LaneworkError], None] = lambda reason: None
        # Makes the `RunInfo.handle` for a session and a lane.
        self.handle_for: Callable[[str, str], object] = lambda session, lane: None
        # The runtime sets these too, since they concern all sessions. The first is the clock of schedules.
        self.now: Callable[[], float] = time.time
        self.opened = 0.0
        self.on_schedule: Callable[[float | None], None] = lambda due: None
        self.on_line_change: Callable[[bool], None] = lambda has_joined: None
        self._until_close: set[TaskHandle[None]] = set()
        self._tasks = tasks
        self._variables = contextvars.copy_context()
        self._context = context
        self._listeners = tuple(listeners)
        self._sessions: dict[str, _LiveSession] = {}
        self.branches = RecentBranches()
        self._infos: dict[str, tuple[Model, ModelInfo]] = {}

    def check_open(self) -> None:
        if self.stopped is not None:
            raise copy.copy(self.stopped) from self.stopped.__cause__

    def agent(self, name: str) -> Agent:
        if name not in self.agents:
            known = ", ".join(map(repr, self.agents)) or "none"
            raise UsageError(f"This runtime has no agent named {name!r}. Its agents are: {known}.")
        return self.agents[name]

    @property
    def default_agent(self) -> str:
        """The name of the agent that a new lane gets: "default", or else the runtime's first."""
        if "default" in self.agents:
            return "default"
        return next(iter(self.agents), "default")

    def set_agents(self, agents: dict[str, Agent]) -> None:
        self.agents.update(agents)
        self._ring_all()

    def _ring_all(self) -> None:
        for live in self._sessions.values():
            live.waiters.ring_all()
            for watcher in live.watchers_of(live.watchers):
                watcher.look_again()

    def spawn(self, function: Callable[..., Coroutine[Any, Any, None]], *args: Any) -> TaskHandle[None]:
        """Start a task with the runtime's own context variables, never those of whoever caused it."""
        return self._tasks.create_task(function(*args), name="lanework", context=self._variables.copy())

    def spawn_until_close(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Start a task that is cancelled as soon as the runtime begins to close."""

        async def run() -> None:
            try:
                await function()
            finally:
                self._until_close.discard(handle)

        self._until_close.add(handle := self.spawn(run))

    def _stop_timers(self) -> None:
        self.deadlines.stop()
        for handle in self._until_close:
            handle.cancel()

    def apply(
        self,
        session: str,
        lane: str,
        transition: Callable[[Step], T],
        *,
        wake: bool = False,
        epoch: int | None = None,
    ) -> Awaitable[T]:
        """Commit a transition. One that may `wake` the lane comes after any deadline that has passed."""

        def after_deadlines(step: Step) -> T:
            state = step.edit.lane(lane)
            if state is not None and (state.wake_at is not None or state.has_children):
                calls.expire(step.edit, step.edit.now)
                endings.settle(step.edit)
            return transition(step)

        edit = _settled(lane, after_deadlines if wake else transition)
        return self.journal.edit(session, edit, wake=wake, epoch=epoch)

    def apply_soon(
        self, session: str, lane: str, transition: Transition, epoch: int, then: Then | None = None
    ) -> None:
        self.journal.edit_soon(session, _settled(lane, transition), epoch=epoch, then=then)

    def on_commit(self, commit: Commit) -> None:
        """Take in a commit: first the caches and deadlines, then the drivers, and last whoever waits."""
        if self.stopped is not None:
            return
        session = commit.session
        live = self._live(session) if commit.epoch is not None else self._sessions.get(session)
        for lane, state in commit.lanes.items():
            if (branch := self.branches.get(session, lane)) and branch.tip != state.tip:
                branch.follow(commit.entries)
            if not state.has_work:
                self.branches.recount(session, lane)
            if state.agent in self.agents:
                self.deadlines.set(session, lane, state.wake_at)
        if self.quotas and commit.lanes:
            self._note_line(commit)
        if self._listeners and not commit.owned_elsewhere:
            for event in (*commit.missed, *commit.events):
                self._tell_listeners(event)
        if live is None:
            return
        live.event_seq = commit.mark.event_seq
        self._update_drivers(live, commit)
        live.waiters.on_commit(commit)
        if live.watchers:
            # Without `since`, nothing says which lanes have changed.
            concerned = live.watchers if commit.since is None else (None, *commit.lanes)
            for watcher in live.watchers_of(concerned):
                watcher.on_commit(commit)
        self._drop_if_unused(session)

    def _note_line(self, commit: Commit) -> None:
        if any(state.is_in_line for state in commit.lanes.values()):
            self.on_line_change(True)
        elif any(
            parts[0] in (events.RunEnd, events.RunSuspend, events.VoiceEnd) for parts in commit.event_parts
        ):
            self.on_line_change(False)

    def _update_drivers(self, live: _LiveSession, commit: Commit) -> None:
        if commit.epoch != live.epoch:
            # The session has changed hands, so the store would refuse every commit of the old drivers.
            live.epoch = commit.epoch
            for lane in list(live.drivers):
                self._dismiss(live, lane, commit)
        for lane, state in commit.lanes.items():
            driver = live.drivers.get(lane)
            if driver is None and commit.epoch and state.agent in self.agents and state.has_work:
                driven = DrivenLane(self, commit.session, lane, commit.epoch, state)
                driver = live.drivers[lane] = Driver(self, driven)
            if driver is not None and state.has_work and state.agent in self.agents:
                driver.follow(commit)
                driver.reconcile()
            elif driver is not None:
                self._dismiss(live, lane, commit)

    def _dismiss(self, live: _LiveSession, lane: str, commit: Commit) -> None:
        driver = live.drivers.pop(lane)
        driver.follow(commit)
        driver.halt()
        driver.reconcile()
        if driver.lane.state.has_work:
            # Another runtime goes on with the lane, so the commit that ends its work may never be heard here.
            self.branches.recount(commit.session, lane)

    def driver(self, session: str, lane: str) -> Driver | None:
        live = self._sessions.get(session)
        return live.drivers.get(lane) if live else None

    @contextlib.contextmanager
    def watching(self, session: str, watcher: Watcher, *, lane: str | None = None) -> Iterator[None]:
        self.check_open()
        live = self._live(session)
        live.watchers.setdefault(lane, set()).add(watcher)
        try:
            yield
        finally:
            live.watchers[lane].remove(watcher)
            if not live.watchers[lane]:
                del live.watchers[lane]
            self._drop_if_unused(session)

    @contextlib.contextmanager
    def waiting(self, session: str, waiter: Waiter, topics: Iterable[Topic]) -> Iterator[Waiters]:
        self.check_open()
        waiters = self._live(session).waiters
        waiters.listen(waiter, topics)
        try:
            yield waiters
        finally:
            waiters.remove(waiter)
            self._drop_if_unused(session)

    def _live(self, session: str) -> _LiveSession:
        if session not in self._sessions:
            self._sessions[session] = _LiveSession(Waiters(session, self.journal, self.spawn))
            self.journal.watch(session)
        return self._sessions[session]

    def _drop_if_unused(self, session: str) -> None:
        live = self._sessions[session]
        if not (live.drivers or live.watchers or live.waiters):
            del self._sessions[session]
            self.journal.unwatch(session)

    def publish_live(
        self, session: str, lane: str, kind: type[events.Event], run: str | None, fields: dict[str, Any]
    ) -> None:
        live = self._sessions.get(session)
        if live is not None and (self._listeners or live.watchers):
            event = kind(session=session, lane=lane, run=run, time=time.time(), seq=None, **fields)
            self._tell_listeners(event)
            for followed in (None, lane):
                for watcher in live.watchers.get(followed, ()):
                    watcher.on_live(event, live.event_seq)

    def _tell_listeners(self, event: events.Event) -> None:
        for listener in self._listeners:
            try:
                listener(cast(events.AnyEvent, event))
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                if not isinstance(event, events.HandlerError):
                    name = getattr(listener, "__name__", type(listener).__name__)
                    self.report(event.session, event.lane, f"listener {name}", error)

    def report(self, session: str, lane: str | None, handler: str, error: BaseException) -> None:
        """Record that host code failed, without waiting."""
        _log.warning("The %s failed in session %r", handler, session, exc_info=error)
        fields = {"handler": handler, "error": describe_error(error)}

        def record(edit: Edit) -> None:
            state = edit.lane(lane) if lane else None
            run_id = None
            if state is not None and state.operation is not None:
                run_id = state.operation.id
            edit.add_event(events.HandlerError, lane, run_id, fields)

        self.journal.edit_soon(session, record)

    async def run_info(
        self, session: str, lane: str, run_id: str | None, extra: dict[str, Any] | None = None
    ) -> RunInfo:
        """Read whose run this is, and have the host build its context. `extra` is laid over its metadata."""

        def read(view: View) -> RunInfo:
            metadata = view.metadata
            record = view.run(run_id) if run_id else None
            run_metadata, usage, started = {}, Usage(), time.time()
            if record is not None:
                run_metadata, usage, started = record.metadata, record.usage, record.started
            state = lane_state(view, lane)
            agent = self.agents.get(state.agent)
            cwd = state.settings.cwd or (agent.cwd if agent else None)
            return RunInfo(
                cwd=None if cwd is None else os.fspath(cwd),
                session=session,
                lane=lane,
                run_id=run_id,
                metadata=metadata | run_metadata | (extra or {}),
                session_metadata=metadata,
                usage=usage,
                started=started,
                handle=self.handle_for(session, lane),
            )

        info = await self.journal.read(session, read)
        if self._context is None:
            return info
        try:
            return evolve(info, context=await call_host(self._context, info))
        except Exception as error:
            raise OperationFailed("hook", f"The context function failed: {describe_error(error)}") from error

    async def describe(self, model: Model) -> ModelInfo:
        known = self._infos.get(model.name)
        if known is None or known[0] is not model:
            known = self._infos[model.name] = model, await describe_model(model)
        return known[1]

    async def branch(self, session: str, lane: str, tip: str | None) -> Branch:
        branch = self.branches.get(session, lane)
        if branch is None or branch.tip != tip:
            path = await self.journal.read(session, lambda view: view.context_path(tip))
            branch = Branch(path, tip, self.limits)
        self.branches.keep(session, lane, branch)
        return branch

    async def expire(self, session: str, lane: str, deadline: float) -> None:
        # The loop's clock may have said that the time has come. Under a mock clock, the wall clock disagrees.
        await self.apply(session, lane, lambda step: calls.expire(step.edit, deadline), wake=True)

    async def _expire_quietly(self, session: str, lane: str, deadline: float) -> None:
        with contextlib.suppress(LaneworkError):
            await self.expire(session, lane, deadline)

    def give_up(self, session: str, epoch: int, cause: BaseException) -> None:
        """Stop driving a session whose next step cannot be stored, as if the process had died for it."""
        live = self._sessions.get(session)
        if live is None or live.epoch != epoch or self.stopped is not None:
            return
        _log.error("The session %r cannot go on", session, exc_info=cause)
        fault = cause
        if not isinstance(fault, SessionFault):
            why = f"The session {session!r} cannot go on: its next step could not be stored."
            fault = SessionFault(f"{why} {describe_error(cause)}", permanent=True)
            fault.__cause__ = cause
        live.waiters.ring_all(fault)
        drivers = list(live.drivers.values())
        for driver in drivers:
            driver.halt()
        self.spawn(self._disown, session, epoch, drivers)

    async def _disown(self, session: str, epoch: int, drivers: list[Driver]) -> None:
        # Another runtime may take over as soon as the session is let go, so its tools must have stopped.
        for driver in drivers:
            while driver.jobs:
                await driver.changed()
        try:
            await self.journal.edit(session, lambda edit: edit.disown(), epoch=epoch)
        except StorageError as error:
            self.quarantine(error)
        except LaneworkError:
            pass  # It has another owner or is deleted, or this runtime has closed.

    def quarantine(self, cause: BaseException) -> None:
        """Stop every effect. What is stored stays whole, and a new runtime goes on from it."""
        if self.stopped is None:
            _log.error("The runtime is quarantined", exc_info=cause)
            why = str(cause) if isinstance(cause, StorageError) else describe_error(cause)
            error = StorageError(f"The runtime is quarantined; open a new one to go on. {why}")
            error.permanent = isinstance(cause, StorageError) and cause.permanent
            error.__cause__ = cause
            self.stop(error)

    async def suspend(self, grace: float) -> None:
        """Start nothing more, give running tools `grace` seconds, and leave every lane ready to resume."""
        self.closing = True
        self._stop_timers()
        for driver in self._drivers():
            driver.reconcile()
            # No inner call starts from now on, so a tool that waits for one has to park.
            for awaited in driver.lane.awaited.values():
                awaited.ring()
        with anyio.move_on_after(grace):
            await self._jobs_done()
        for driver in self._drivers():
            driver.halt()
        await self._jobs_done()
        for driver in self._drivers():
            lane = driver.lane
            self.apply_soon(lane.session, lane.name, operations.suspend, lane.epoch)

    async def _jobs_done(self) -> None:
        while busy := [driver for driver in self._drivers() if driver.jobs]:
            for driver in busy:
                while driver.jobs:
                    await driver.changed()

    def _drivers(self) -> list[Driver]:
        return [driver for live in self._sessions.values() for driver in live.drivers.values()]

    def stop(self, reason: LaneworkError | None = None) -> None:
        """Cancel all work and wake all who wait. They raise `reason`."""
        if self.stopped is not None:
            return
        self.closing, self.stopped = True, reason or RuntimeClosed("The runtime is closed.")
        self.on_stop(self.stopped)
        self._stop_timers()
        self.branches.forget()
        self.partials.stop()
        self.sources.stop()
        for driver in self._drivers():
            driver.halt()
        self._ring_all()


def _settled(lane: str, transition: Callable[[Step], T]) -> Callable[[Edit], T]:
    def apply(edit: Edit) -> T:
        result = transition(Step(edit, lane))
        endings.settle(edit)
        return result

    return apply
