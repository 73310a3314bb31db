"""Waiting until the store says that something is so, whichever process makes it so."""

import time
from collections.abc import Callable
from typing import TypeVar

import anyio

from lanework.lanes import events
from lanework.lanes.engine import Engine
from lanework.lanes.jobs import current_job
from lanework.lanes.journal import Commit, View
from lanework.lanes.state import LaneState
from lanework.lanes.transitions import calls, endings
from lanework.lanes.transitions.step import Step, lane_state
from lanework.providers import UsageError

_T = TypeVar("_T")

# The events after which a wait may be over. A turn's own events are left out, to spare a read each.
_NEWS = frozenset(
    {
        events.RunEnd,
        events.RunSuspend,
        events.QueueUpdate,
        events.CompactionEnd,
        events.NavigationEnd,
        events.TaskEnd,
        events.ValueUpdate,
    }
)


class Bell:
    """A watcher that only notes that there is news."""

    wants_live = False

    def __init__(self) -> None:
        self._rung = False
        self._event: anyio.Event | None = None

    def ring(self) -> None:
        self._rung = True
        if self._event is not None:
            self._event.set()

    async def wait(self) -> None:
        if not self._rung:
            self._event = anyio.Event()
            await self._event.wait()
        self._rung, self._event = False, None

    def on_commit(self, commit: Commit) -> None:
        if (
            commit.outside
            or commit.epoch is None
            or not _NEWS.isdisjoint([parts[0] for parts in commit.event_parts])
            or any(state.driver is None for state in commit.lanes.values())
        ):
            self.ring()

    def on_live(self, event: events.Event, after_seq: int) -> None:
        pass

    def look_again(self) -> None:
        self.ring()


async def is_own_lane(engine: Engine, session: str, lane: str) -> bool:
    """Whether the caller is a tool or hook that the lane is itself waiting for."""
    job = current_job.get()
    if job is None or job.finished or job.driver.engine is not engine or job.driver.session != session:
        return False
    own = job.driver.lane
    return own == lane or bool(
        job.driver.state.parent and lane in await engine.journal.read(session, _ancestors(own))
    )


async def refuse_self_wait(engine: Engine, session: str, lane: str) -> None:
    if await is_own_lane(engine, session, lane):
        raise UsageError(
            f"A tool or hook cannot wait on its own lane ({lane!r}): that would never end. "
            "Queue input without waiting for it, or use ToolContext.terminate()."
        )


def _ancestors(lane: str) -> Callable[[View], list[str]]:
    def read(view: View) -> list[str]:
        lanes = [lane]
        while (parent := lane_state(view, lanes[-1]).parent) is not None:
            lanes.append(parent.lane)
        return lanes

    return read


def require_agents(engine: Engine, view: View, lane: str) -> None:
    """Refuse to leave work that nobody is there to do. A runtime without agents only ever sends and reads."""
    for state in calls.family(view, lane).values() if engine.agents else ():
        if state.agent not in engine.agents and state.has_work and view.live_epoch is None:
            engine.agent(state.agent)


async def wait_until(engine: Engine, session: str, lane: str, check: Callable[[View], _T | None]) -> _T:
    """Return the first value of `check` that is not None. If the owner dies, take the session up."""

    def look(view: View) -> tuple[_T | None, dict[str, LaneState], bool]:
        value, lanes = check(view), calls.family(view, lane)
        orphaned = value is None and view.live_epoch is None
        return value, view.lanes() if orphaned else lanes, orphaned

    bell = Bell()
    with engine.watching(session, bell):
        while True:
            value, lanes, orphaned = await engine.journal.read(session, look)
            if not engine.closing and await _meet_deadlines(engine, session, lanes):
                continue
            if value is not None:
                return value
            await refuse_self_wait(engine, session, lane)
            if orphaned and not engine.closing:
                await _take_over(engine, session, lane, lanes)
            await bell.wait()
            engine.check_open()


async def _meet_deadlines(engine: Engine, session: str, lanes: dict[str, LaneState]) -> bool:
    """Arm the deadlines to come, and apply those that passed while nobody was up. Return whether any had."""
    passed = False
    for name, state in lanes.items():
        if (deadline := state.wake_at) is not None and deadline <= time.time():
            await engine.expire(session, name, deadline)
            passed = True
        elif deadline is not None and state.agent in engine.agents:
            engine.deadlines.set(session, name, deadline)
    return passed


async def _take_over(engine: Engine, session: str, lane: str, lanes: dict[str, LaneState]) -> None:
    def settle_all(step: Step) -> None:
        # An abort that a dead owner left half done needs no agent to finish.
        for name, state in step.edit.lanes().items():
            if state.is_stopping:
                step.on(name).update()
        endings.settle(step.edit)
        if not step.edit.changed_lanes:
            require_agents(engine, step.edit, lane)

    if any(state.has_work and (engine.agents or state.is_stopping) for state in lanes.values()):
        await engine.apply(session, lane, settle_all, wake=True)
