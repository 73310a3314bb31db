"""One task that sleeps until the next schedule of the whole database is due. It remembers only that time."""

import contextlib
import math
import time
from collections.abc import Callable
from operator import length_hint

import anyio

from lanework.lanes._engine.engine import Engine
from lanework.lanes._records.errors import SessionFault, SessionNotFound
from lanework.lanes._transitions import endings
from lanework.lanes._transitions.schedules import send_due
from lanework.providers import LaneworkError
from lanework.runtime._store import schedules
from lanework.runtime._store.session_edit import SessionEdit
from lanework.runtime._store.store import Store, clock_is_simulated

# A time that is served this late counts as missed, even if a process was up.
_LATE_SECONDS = 60.0
_START_SECONDS = 0.25
# The loop's clock stands still while a machine is suspended, so the wall clock is looked at now and then.
_LONGEST_SLEEP = 30.0
_PAUSE_AFTER_FAULT = 1.0
_SESSIONS_AT_ONCE = 50


def schedule_clock() -> Callable[[], float]:
    """Return the wall clock, which under trio's mock clock also jumps as that does."""
    if not clock_is_simulated():
        return time.time
    began = anyio.current_time()
    return lambda: time.time() + anyio.current_time() - began


async def send_what_is_due(engine: Engine, store: Store, session: str, *, wake: bool) -> None:
    now = engine.now()

    def send(edit: SessionEdit) -> None:
        send_due(edit, now, max(engine.opened - _START_SECONDS, now - _LATE_SECONDS), engine.agents)
        endings.settle(edit)

    await store.edit(session, send, wake=wake)


class ScheduleTimer:
    def __init__(self, engine: Engine, store: Store) -> None:
        self._engine = engine
        self._store = store
        self._due = math.inf
        self._sleep: anyio.CancelScope | None = None

    def expect(self, due: float | None) -> None:
        """Wake no later than this. A runtime without agents only sends and reads, so it serves none."""
        if due is None or due >= self._due or not self._engine.agents or self._engine.closing:
            return
        self._due = due
        if self._sleep is None:
            self._sleep = anyio.CancelScope()
            self._engine.spawn_until_close(self._run)
        self._sleep.cancel()

    async def _run(self) -> None:
        while self._due < math.inf:
            if (seconds := self._due - self._engine.now()) > 0:
                with anyio.CancelScope() as self._sleep:
                    await anyio.sleep(min(seconds, _LONGEST_SLEEP))
                continue
            self._due = math.inf
            try:
                await self._serve(self._engine.now())
            except LaneworkError:
                self.expect(self._engine.now() + _PAUSE_AFTER_FAULT)
        self._sleep = None

    async def _serve(self, now: float) -> None:
        remaining = iter(await self._store.query(lambda db: schedules.due(db, now)))

        async def work() -> None:
            for _, session in remaining:
                try:
                    with contextlib.suppress(SessionNotFound, SessionFault):
                        await send_what_is_due(self._engine, self._store, session, wake=True)
                except LaneworkError:
                    self.expect(now + _PAUSE_AFTER_FAULT)

        async with anyio.create_task_group() as workers:
            for _ in range(min(_SESSIONS_AT_ONCE, length_hint(remaining))):
                workers.start_soon(work)
        self.expect(await self._store.query(lambda db: schedules.next_due(db, now)))
