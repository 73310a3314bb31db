"""Waiting until the store says that something is so, whichever process makes it so."""

import copy
import functools
import time
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from attrs import frozen

from lanework.lanes._engine.engine import Engine
from lanework.lanes._engine.jobs import current_job
from lanework.lanes._engine.waiters import Topic, Waiter
from lanework.lanes._records.journal import Mark, View
from lanework.lanes._records.state import LaneState
from lanework.lanes._transitions import calls
from lanework.lanes._transitions.step import Step, lane_state
from lanework.providers import UsageError

_T = TypeVar("_T")


async def is_own_lane(engine: Engine, session: str, lane: str) -> bool:
    """Whether the caller is a tool or hook that the lane is itself waiting for."""
    job = current_job.get()
    if job is None or job.finished:
        return False
    if job.lane.engine is not engine or job.lane.session != session:
        return False
    own = job.lane.name
    if own == lane or job.lane.state.parent is None:
        return own == lane
    return lane in await engine.journal.read(session, lambda view: calls.lineage(view, own))


async def refuse_self_wait(engine: Engine, session: str, lane: str) -> None:
    if await is_own_lane(engine, session, lane):
        raise UsageError(
            f"A tool or hook cannot wait on its own lane ({lane!r}): that would never end. "
            "Queue input without waiting for it, or use ToolContext.terminate()."
        )


def require_agents(engine: Engine, view: View, lane: str) -> None:
    """Refuse to leave work that nobody is there to do. A runtime without agents only ever sends and reads."""
    if engine.agents and view.live_epoch is None:
        for state in calls.working_family(view, lane).values():
            engine.agent(state.agent)


@frozen
class _Look(Generic[_T]):
    """What one read showed a waiter."""

    value: _T | None
    mark: Mark
    topics: Iterable[Topic]
    # The lanes whose deadlines the waiter has to see to.
    family: dict[str, LaneState]
    needs_takeover: bool


async def wait_until(
    engine: Engine,
    session: str,
    lane: str,
    check: Callable[[View], _T | None],
    topics: Iterable[Topic],
    more_topics: Callable[[View], Iterable[Topic]] = lambda view: (),
) -> _T:
    """Return the first value of `check` that is not None. If the owner dies, take the session up.

    It is checked again only after news on the `topics`, or on those that `more_topics` finds in the store.
    """

    def look(view: View, *, for_deadlines: bool) -> _Look[_T]:
        value = check(view)
        # A deadline that passed a moment ago must not leave the caller with the answer "waiting".
        if for_deadlines or (value is not None and _may_be_overdue(view, lane)):
            family = calls.family(view, lane)
        else:
            family = {}
        if value is not None:
            return _Look(value, view.mark, (), family, False)
        return _Look(None, view.mark, more_topics(view), family, _needs_takeover(engine, view, lane))

    waiter = Waiter()
    with engine.waiting(session, waiter, [*topics, ("undriven", lane)]) as waiters:
        while True:
            read = functools.partial(look, for_deadlines=not waiter.knows_deadlines)
            waiter.knows_deadlines = True
            seen = await engine.journal.read(session, read)
            if not engine.closing and await _meet_deadlines(engine, session, seen.family):
                waiter.knows_deadlines = False
                continue
            if seen.value is not None:
                return seen.value
            waiters.listen(waiter, seen.topics, seen.mark)
            await refuse_self_wait(engine, session, lane)
            if seen.needs_takeover and not (engine.closing or waiter.fault):
                await engine.apply(session, lane, functools.partial(_take_over, engine), wake=True)
            await waiter.wait()
            engine.check_open()
            if waiter.fault is not None:
                raise copy.copy(waiter.fault) from waiter.fault.__cause__


def _may_be_overdue(view: View, lane: str) -> bool:
    state = lane_state(view, lane)
    if state.wake_at is None and not state.has_children:
        return False
    return bool(view.lanes_due(time.time(), limit=1))


async def _meet_deadlines(engine: Engine, session: str, lanes: dict[str, LaneState]) -> bool:
    """Arm the deadlines to come, and apply those that passed while nobody was up. Return whether any had."""
    for name, state in lanes.items():
        if state.is_in_line:
            engine.on_line_change(True)
        if state.wake_at is None:
            continue
        if state.wake_at <= time.time():
            await engine.expire(session, name, time.time())
            return True
        if state.agent in engine.agents:
            engine.deadlines.set(session, name, state.wake_at)
    return False


def _needs_takeover(engine: Engine, view: View, lane: str) -> bool:
    if view.live_epoch is not None:
        return False
    if engine.agents:
        return bool(view.working_lanes(limit=1))
    # An abort that a dead owner left half done needs no agent to finish.
    return any(state.is_stopping for state in calls.working_family(view, lane).values())


def _take_over(engine: Engine, step: Step) -> None:
    """The commit itself claims the session. This ends what was stopping, and checks that it can go on."""
    for name, state in calls.working_family(step.edit, step.lane).items():
        if state.is_stopping:
            step.on(name).touch()
    if not step.edit.changed_lanes:
        require_agents(engine, step.edit, step.lane)
