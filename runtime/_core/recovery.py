"""Taking up the work that nobody is driving."""

import math
import time

import anyio
from attrs import frozen

from lanework.lanes._engine.engine import Engine
from lanework.lanes._engine.waiters import Topic
from lanework.lanes._handles.waiting import wait_until
from lanework.lanes._records.errors import SessionFault, SessionNotFound
from lanework.lanes._records.journal import View
from lanework.lanes._transitions import admission, calls, endings
from lanework.lanes._transitions.schedules import is_for_time_after
from lanework.lanes._transitions.step import lane_state
from lanework.runtime._core.schedule_timer import send_what_is_due
from lanework.runtime._store import quota_books, schedules, sessions
from lanework.runtime._store.backend import Connection, Damaged
from lanework.runtime._store.session_edit import SessionEdit
from lanework.runtime._store.session_view import SessionView
from lanework.runtime._store.store import Store


@frozen
class FoundWork:
    """A lane that had work when a runtime looked for some.

    Attributes:
        lane: The lane's name, or "" if the session cannot be read and was skipped as a whole.
        reason: Why it was skipped, as text for people. None if it was resumed.
        missing_agent: The name of the lane's agent, if it was skipped because this runtime lacks that.
    """

    session: str
    lane: str
    reason: str | None = None
    missing_agent: str | None = None


@frozen(kw_only=True)
class ResumeReport:
    """The lanes that a resume took up or skipped.

    Attributes:
        resumed: The lanes that were driven, however their runs ended.
        skipped: The lanes that have work which this runtime could not take, each with its `reason`.
        next_deadline: The Unix time at which a waiting call or a schedule next needs a driver, or None.
    """

    resumed: tuple[FoundWork, ...]
    skipped: tuple[FoundWork, ...]
    next_deadline: float | None


async def resume_all(engine: Engine, store: Store, concurrency: int) -> ResumeReport:
    now = engine.now()
    has_lines = any(quota.concurrent for quota in engine.quotas)
    in_line = await store.query(quota_books.in_line) if has_lines else []
    listed = await store.query(lambda db: sessions.unfinished(db, now))
    found = await _resume_each(engine, store, listed, concurrency)
    if has_lines:
        waiting = {session for session, _ in in_line}
        found += await _see_out_the_line(engine, store, {*listed, *waiting}, concurrency)
        # The usher may have seen a short run through between two looks.
        accounted_for = {(work.session, work.lane) for work in found}
        accounted_for.update(await store.query(quota_books.in_line))
        found += [FoundWork(*place) for place in in_line if place not in accounted_for]
    next_due = await store.query(lambda db: schedules.next_due(db, now))
    engine.on_schedule(next_due)
    return _report(list(dict.fromkeys(found)), await store.query(sessions.next_deadline), next_due)


async def _see_out_the_line(
    engine: Engine, store: Store, listed: set[str], concurrency: int
) -> list[FoundWork]:
    """Drive these sessions' runs that wait for a turn, for as long as their own ends keep freeing turns."""
    began = engine.now()

    def moving(db: Connection) -> list[str]:
        # The usher may have started a run before this has seen its turn come.
        candidates = [*[session for _, session in quota_books.in_turn(db)], *quota_books.driven_here(db)]
        return [each for each in dict.fromkeys(candidates) if each in listed and has_older_work(db, each)]

    def has_older_work(db: Connection, session: str) -> bool:
        view = SessionView(db, session)
        try:
            busy = [state for state in view.lanes().values() if state.has_work or state.is_in_line]
            return not all(is_for_time_after(view, state, began) for state in busy)
        except Damaged:
            return False

    found: list[FoundWork] = []
    in_vain: list[str] = []
    while (chosen := await store.query(moving)) and chosen != in_vain:
        more = await _resume_each(engine, store, chosen, concurrency, joins=True)
        in_vain = chosen if all(work.reason for work in more) else []
        found += more
    # Any turns that are still wanted are with other work. The rest start by themselves when that is over.
    engine.on_line_change(True)
    return found


async def _resume_each(
    engine: Engine, store: Store, listed: list[str], concurrency: int, *, joins: bool = False
) -> list[FoundWork]:
    # The workers share this one iterator, so each session is taken by exactly one of them.
    remaining = iter(listed)
    found: list[FoundWork] = []
    failures: list[Exception] = []

    async def work() -> None:
        for session in remaining:
            try:
                found.extend(await _resume(engine, store, session, joins=joins))
            except SessionNotFound:
                pass  # It was deleted after it was listed.
            except SessionFault as error:
                found.append(FoundWork(session, "", str(error).rstrip(".")))
            except Exception as error:
                # Raising here would cancel the other workers, and reach the caller as an ExceptionGroup.
                failures.append(error)
                return

    async with anyio.create_task_group() as workers:
        for _ in range(concurrency):
            workers.start_soon(work)
    if failures:
        raise failures[0]
    return found


async def resume_session(engine: Engine, store: Store, session: str) -> ResumeReport:
    found = await _resume(engine, store, session, joins=True, until_idle=True)

    def next_times(view: View) -> list[float | None]:
        deadlines = [state.wake_at for state in view.lanes_due(math.inf, limit=1).values()]
        return [*deadlines, *[schedule.due for schedule in view.schedules()[:1]]]

    return _report(found, *await store.read(session, next_times))


def _report(found: list[FoundWork], *next_times: float | None) -> ResumeReport:
    return ResumeReport(
        next_deadline=min(filter(None, next_times), default=None),
        resumed=tuple([work for work in found if work.reason is None]),
        skipped=tuple([work for work in found if work.reason is not None]),
    )


async def _resume(
    engine: Engine, store: Store, session: str, *, joins: bool, until_idle: bool = False
) -> list[FoundWork]:
    """With `joins`, work that this runtime is already driving counts as resumed, and is waited for.

    With `until_idle`, so are the runs that schedules begin meanwhile, since a worker counts on that to limit
    how many sessions it drives.
    """
    await _add_work_that_has_come(engine, store, session)
    began = engine.now()

    def survey(view: SessionView) -> tuple[list[FoundWork], dict[str, float | None]]:
        """Return the lanes that have work now, and the deadlines of the others that can run here."""
        found: list[FoundWork] = []
        deadlines: dict[str, float | None] = {}
        now, with_work = time.time(), view.working_lanes() | view.lanes_due(math.inf)
        for name in sorted({each.lane for each in view.schedules(until=began)} - with_work.keys()):
            if (agent := lane_state(view, name).agent) not in engine.agents:
                found.append(_for_lack_of(agent, session, name))
        for name, state in sorted(with_work.items()):
            known = state.agent in engine.agents
            is_due = (state.wake_at or math.inf) <= now
            if not (state.has_work or is_due):
                if known:
                    deadlines[name] = state.wake_at
            elif view.live_epoch is not None:
                if view.row.owner != view.db.me:
                    found.append(FoundWork(session, name, "another runtime is driving it"))
                elif joins and known:
                    found.append(FoundWork(session, name))
            elif known:
                found.append(FoundWork(session, name))
            else:
                found.append(_for_lack_of(state.agent, session, name))
        return found, deadlines

    def take(edit: SessionEdit) -> tuple[list[FoundWork], int | None]:
        # Another runtime may have claimed the session since the first look, so this looks again.
        found, _ = survey(edit)
        can_resume = any(work.reason is None for work in found)
        if can_resume:
            calls.expire(edit, edit.now)
        endings.settle(edit)
        epoch = edit.claim() if can_resume else None
        return found, epoch

    # Looking first spares the write lock when this is called again and again with nothing to do.
    found, deadlines = await store.read(session, survey)
    for lane, deadline in deadlines.items():
        engine.deadlines.set(session, lane, deadline)
    if any(work.reason is None for work in found):
        found, epoch = await store.edit(session, take)

        # A runtime lets a session go when no lane of it has work left, which is the moment to return. With
        # runs that outlast their schedule's interval, that moment never comes.
        def is_over(view: View) -> bool | None:
            if view.live_epoch != epoch:
                return True
            if until_idle or not view.schedules():
                return None
            return all(is_for_time_after(view, each, began) for each in view.working_lanes().values()) or None

        def scheduled_lanes(view: View) -> list[Topic]:
            return [("changed", each.lane) for each in view.schedules() if not until_idle]

        if epoch is not None:
            lane = next(work.lane for work in found if work.reason is None)
            await wait_until(engine, session, lane, is_over, [("owner", "")], scheduled_lanes)
    return found


def _for_lack_of(agent: str, session: str, lane: str) -> FoundWork:
    return FoundWork(session, lane, f"this runtime has no agent named {agent!r}", agent)


async def _add_work_that_has_come(engine: Engine, store: Store, session: str) -> None:
    if not engine.agents:
        return
    now = engine.now()
    due, in_turn = await store.read(
        session, lambda view: (view.schedules(until=now), view.quota_books.lanes_in_turn())
    )
    if due:
        await send_what_is_due(engine, store, session, wake=False)
        # While this runtime drives the session, it is the one that has to serve the next time.
        engine.on_schedule(await store.query(lambda db: schedules.next_due(db, now)))
    if in_turn:
        await store.edit(session, admission.call_up)
