"""Opening a runtime, and closing it in good order however its block ends."""

import contextlib
import inspect
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

import anyio
from anyio.abc import TaskGroup

from lanework.hooks import RunInfo
from lanework.lanes._agents.agent import Agent
from lanework.lanes._engine.engine import Engine, Listener
from lanework.lanes._handles.input_guard import is_guarded
from lanework.lanes._handles.lane import Lane
from lanework.lanes._records import keys
from lanework.lanes._records.limits import Limits, checked_list, checked_seconds
from lanework.lanes._records.quotas import Quota
from lanework.providers import LaneworkError, UsageError
from lanework.runtime._core import known_quotas
from lanework.runtime._core.run_handle import RunHandle
from lanework.runtime._core.runtime import Runtime, agents_by_name
from lanework.runtime._core.schedule_timer import ScheduleTimer, schedule_clock
from lanework.runtime._core.session import Session
from lanework.runtime._core.usher import Usher
from lanework.runtime._store import shared_values
from lanework.runtime._store.backend import Connection, Database, Durability
from lanework.runtime._store.opening import database_at
from lanework.runtime._store.store import Store

_log = logging.getLogger("lanework")
_log.addHandler(logging.NullHandler())


@contextlib.asynccontextmanager
async def open_runtime(
    path: str | os.PathLike[str],
    *agents: Agent,
    durability: Durability = "full",
    context: Callable[[RunInfo], Any] | None = None,
    grace: float = 5.0,
    listeners: Iterable[Listener] = (),
    limits: Limits | None = None,
    busy_timeout: float = 60.0,
    auto_drive: bool = True,
    create: bool = True,
    quotas: Iterable[Quota] | None = None,
) -> AsyncIterator[Runtime]:
    """Open a database, and run agents on it for the length of a block.

    Opening resumes nothing: call `Runtime.resume_all` to take up what a crash or a close left unfinished.
    However the block ends, the runtime starts nothing new, gives running tools `grace` seconds, and leaves
    every run ready to be resumed. An exception in the block comes out as itself. Several runtimes may share
    a database, and each session is driven by one of them at a time.

    Example:
        async with open_runtime("agents.db", agent) as runtime:
            await runtime.resume_all()
            session = await runtime.session("ticket-42")
            lane = await session.lane()
            print((await lane.prompt("Hello.")).text)

    Args:
        path: A SQLite file on a local disk, ":memory:" or a postgresql:// URL. An older format is migrated.
        agents: The agents that may run here. Their sub-agents are added too. Without any, the runtime only
            reads and sends.
        durability: "full" survives power loss; "process" survives a kill and skips the fsync.
        context: Builds the host's object from a `RunInfo`, at each start or resume of a run. It may be
            async. Tools and hooks get the object, and it is never stored.
        grace: Seconds that running tools get to finish when the runtime closes.
        listeners: Quick plain functions, called on the loop with each event. Of several runtimes on one
            database, the session's owner hears an event, or else the runtime that committed it.
        limits: Replaces the default `Limits`.
        busy_timeout: Seconds to wait for a database that is locked, or a server that has gone.
        auto_drive: If false, input, decisions and deadlines are stored but start nothing in this runtime,
            which drives only what it is told to resume.
        create: If false, a database that does not exist raises `StorageError`.
        quotas: Caps on what each tenant or user may spend and run at once. Give every process that runs
            agents the same ones: one that lacks some logs a warning. An empty list ends them all.

    Raises:
        StorageError: The database cannot be opened. Its `permanent` says whether trying again is useless.
        UsageError: An option is wrong, or two agents have the same name.
    """
    named, listeners = agents_by_name(agents), tuple(checked_list(listeners, "listeners"))
    for agent in named.values():
        if missing := [each.target for each in agent.handoffs if each.target not in named]:
            raise UsageError(f"The agent {agent.name!r} hands off to {missing[0]!r}, which was not given.")
    for what, seconds in (("grace", grace), ("busy_timeout", busy_timeout)):
        # `checked_seconds` lets None through, but these two need a number, so None is passed as text.
        checked_seconds("None" if seconds is None else seconds, what)
    if not (context is None or callable(context)):
        raise UsageError("context must be a function of the run.")
    if not all(callable(each) and not inspect.iscoroutinefunction(each) for each in listeners):
        raise UsageError("listeners must be plain (not async) functions.")
    if not isinstance(limits, Limits | None):
        raise UsageError(f"limits must be a Limits, not {type(limits).__name__}.")

    own_limits = limits or Limits()
    own_quotas = () if quotas is None else known_quotas.checked(quotas)
    # What the processes that lack these agents have to know of them.
    notes: dict[keys.Key[Any], object] = {
        keys.GUARDED_AGENTS.of(name): True for name, agent in named.items() if is_guarded(agent)
    }

    def open_database() -> Database:
        database = database_at(path, durability=durability, busy_timeout=busy_timeout)
        database.open(create=create)
        return database

    def make_store(database: Database) -> Store:
        return Store(database, named, own_limits, auto_drive=auto_drive, quotas=own_quotas)

    def make_engine(store: Store, tasks: TaskGroup) -> Engine:
        engine = Engine(
            store,
            tasks,
            store.mailbox.post,
            agents=named,
            context=context,
            listeners=listeners,
            limits=own_limits,
            quotas=own_quotas,
        )
        engine.handle_for = lambda session, lane: RunHandle(
            Session(engine, store, session), Lane(engine, session, lane)
        )
        engine.now = schedule_clock()
        engine.opened = engine.now()
        engine.on_schedule = ScheduleTimer(engine, store).expect
        engine.on_line_change = Usher(engine, store).on_line_change
        return engine

    close_requested, ready = anyio.Event(), anyio.Event()
    opened: list[Runtime] = []
    failure: BaseException | None = None
    try:
        async with anyio.create_task_group() as host:
            # A task group would wrap the block's exception in an ExceptionGroup. It is caught here and
            # raised again below, so that the host's `except` clauses see it as itself.
            try:
                host.start_soon(
                    _serve, open_database, make_store, make_engine, grace, close_requested, opened, ready
                )
                await ready.wait()
                if notes:
                    await _store_notes(opened[0]._store, notes)
                if quotas is not None:
                    await known_quotas.replace(opened[0]._store, own_quotas)
                elif named:
                    await known_quotas.warn_if_any(opened[0]._store)
                yield opened.pop()
            except BaseException as error:
                failure = error
            finally:
                close_requested.set()
    except BaseExceptionGroup as group:
        failure = group
        while isinstance(failure, BaseExceptionGroup) and len(failure.exceptions) == 1:
            failure = failure.exceptions[0]
    if failure is not None:
        try:
            raise failure
        finally:
            # The traceback holds this frame, so keeping the name would make a reference cycle.
            del failure


async def _store_notes(store: Store, notes: dict[keys.Key[Any], object]) -> None:
    def write(db: Connection) -> None:
        for key in sorted(notes):
            shared_values.put(db, key, notes[key])

    # Reading first spares the write lock at every start but the first.
    if await store.query(lambda db: any(shared_values.get(db, key) != notes[key] for key in notes)):
        await store.change(write)


async def _serve(
    open_database: Callable[[], Database],
    make_store: Callable[[Database], Store],
    make_engine: Callable[[Store, TaskGroup], Engine],
    grace: float,
    close_requested: anyio.Event,
    opened: list[Runtime],
    ready: anyio.Event,
) -> None:
    """Own every task of the runtime. Cancelling the host does not reach them: they are told to close."""
    closed = anyio.Event()
    # The host's own work may use up anyio's shared thread limit, so opening and closing have their own.
    own_thread = anyio.CapacityLimiter(1)
    with anyio.CancelScope(shield=True):
        store = make_store(await anyio.to_thread.run_sync(open_database, limiter=own_thread))
        try:
            async with anyio.create_task_group() as delivery:
                delivery.start_soon(_deliver, store)
                async with anyio.create_task_group() as tasks:
                    engine = make_engine(store, tasks)

                    def on_stop(reason: LaneworkError) -> None:
                        store.refuse(reason)
                        close_requested.set()

                    store.on_commit = engine.on_commit
                    store.on_fault = engine.quarantine
                    engine.on_stop = on_stop
                    try:
                        opened.append(Runtime(engine, store, close_requested.set, closed))
                        ready.set()
                        await close_requested.wait()
                        store.may_claim = False
                        store.database.expect_close()
                        await engine.suspend(grace)
                        with contextlib.suppress(LaneworkError):
                            await store.flush()
                    finally:
                        engine.stop()
                await _close_clients(engine)
                # At the interpreter's exit no thread can start, and the store is closed on the loop below.
                with contextlib.suppress(RuntimeError):
                    await anyio.to_thread.run_sync(store.close, limiter=own_thread)
                # The cancellation goes through the mailbox, so that all that is ahead of it is delivered.
                store.mailbox.post(delivery.cancel_scope.cancel)
        finally:
            store.close()
            store.mailbox.close()
            closed.set()


async def _deliver(store: Store) -> None:
    try:
        await store.mailbox.deliver()
    finally:
        store.abandon_callers()


async def _close_clients(engine: Engine) -> None:
    for client in engine.clients.values():
        try:
            await client.close()
        except Exception:
            _log.warning("A model's connection did not close cleanly", exc_info=True)
