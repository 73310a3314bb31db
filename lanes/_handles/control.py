"""The verbs that commit a change and then wait for it to take effect."""

import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Literal

import anyio
from attrs import evolve

from lanework.lanes._engine.engine import Engine
from lanework.lanes._engine.waiters import Topic
from lanework.lanes._handles.input_guard import guarded, guarded_text, require_guard
from lanework.lanes._handles.submissions import operation_result
from lanework.lanes._handles.waiting import is_own_lane, refuse_self_wait, wait_until
from lanework.lanes._queries.results import can_progress
from lanework.lanes._records.entries import Entry
from lanework.lanes._records.errors import LaneBusy, OperationAborted
from lanework.lanes._records.journal import View
from lanework.lanes._records.limits import checked_text
from lanework.lanes._records.records import Input, RunResult
from lanework.lanes._transitions import calls, commands, operations
from lanework.lanes._transitions.step import Step, lane_state, new_id
from lanework.providers import LaneworkError, UserMessage

AbortVerdict = Literal["aborted", "idle", "target_changed"]


async def abort(
    engine: Engine,
    session: str,
    lane: str,
    operation_id: str | None,
    reason: str,
    *,
    abandon: bool,
    then: UserMessage | None = None,
) -> AbortVerdict:
    def stop(step: Step) -> tuple[AbortVerdict, str | None, str | None]:
        if then is not None:
            require_guard(engine, step)
        summary_lane = step.state.summary_lane
        verdict, stopping = commands.abort(step, operation_id, reason, abandon=abandon)
        if then is not None and verdict == "aborted":
            # The next run is for the same user as the stopped one, so it takes over that run's metadata.
            origin = step.record(stopping) if stopping else None
            item = Input(id=new_id("input"), lane=lane, kind="next_run", message=then, source="prompt")
            if origin is not None:
                item = evolve(item, metadata=origin.metadata, unattended=origin.unattended)
            commands.admit(step, item, "next_run", None)
        return verdict, stopping, None if step.state.summary_lane else summary_lane

    await refuse_self_wait(engine, session, lane)
    if then is not None:
        then = await guarded(engine, session, lane, then)
    verdict, stopping, stopping_summary = await engine.apply(session, lane, stop, wake=then is not None)
    if verdict == "aborted":
        await _stopped(engine, session, lane, stopping)
    if stopping_summary:
        await wait(engine, session, stopping_summary)
    return verdict


async def lock(engine: Engine, session: str, lane: str, reason: str) -> None:
    stopping = await engine.apply(session, lane, lambda step: commands.set_lock(step, reason))
    # A tool or hook may lock its own lane. The lock is already in force, and waiting for the lane to stop
    # would mean waiting for the caller itself.
    if not await is_own_lane(engine, session, lane):
        await _stopped(engine, session, lane, stopping)


async def _stopped(engine: Engine, session: str, lane: str, operation_id: str | None) -> None:
    def is_over(view: View) -> bool | None:
        state = lane_state(view, lane)
        if state.operation is not None and state.operation.id == operation_id:
            return None
        return None if state.has_aborted_calls else True

    await wait_until(
        engine, session, lane, is_over, [("changed", lane)], partial(_if_it_changes_silently, lane)
    )


def _if_it_changes_silently(lane: str, view: View) -> list[Topic]:
    """A background task, a sub-agent or a summary can come to rest without any event on this lane."""
    state = lane_state(view, lane)
    if state.summary_lane:
        return [("owner", ""), ("resting", state.summary_lane)]
    if state.tasks.total or state.has_children:
        return [("owner", "")]
    return []


async def resume(engine: Engine, session: str, lane: str, *, wait: bool) -> RunResult | None:
    def take(step: Step) -> str | None:
        for state in calls.working_family(step.edit, lane).values():
            step.edit.claim()
            engine.agent(state.agent)
        return step.state.operation.id if step.state.operation else None

    operation_id = await engine.apply(session, lane, take, wake=True)
    if operation_id is None or not wait:
        return None
    return await operation_result(engine, session, lane, operation_id)


async def wait(engine: Engine, session: str, lane: str) -> None:
    def is_at_rest(view: View) -> bool | None:
        return None if can_progress(view, lane) else True

    await wait_until(
        engine, session, lane, is_at_rest, [("resting", lane)], partial(_if_it_changes_silently, lane)
    )


async def summarise(
    engine: Engine,
    session: str,
    lane: str,
    begin: Callable[[Step, str | None], str],
    instructions: str | None,
) -> Entry | None:
    """Run a compaction or a navigation to its end, and return the summary that it added."""
    if checked_text(instructions, "The instructions") and instructions:
        instructions = await guarded_text(engine, session, lane, instructions)

    def begin_here(step: Step) -> str:
        if instructions:
            require_guard(engine, step)
        operation_id = begin(step, instructions)
        if step.state.operation is not None:
            engine.agent(step.state.agent)
        return operation_id

    operation_id = await engine.apply(session, lane, begin_here)
    result = await operation_result(engine, session, lane, operation_id)
    if result.status == "aborted":
        raise OperationAborted(f"{operation_id} was aborted, and history is unchanged.")

    def read_summary(view: View) -> Entry | None:
        record = view.run(operation_id)
        return view.entry(record.entry_id) if record and record.entry_id else None

    return await engine.journal.read(session, read_summary)


@contextlib.asynccontextmanager
async def exclusive(engine: Engine, session: str, lane: str, *, wait: bool) -> AsyncIterator[None]:
    # Hosts see this prefix in the ids of operations, so it stays although the verb has another name.
    operation_id = new_id("hold")

    def begin(step: Step) -> None:
        engine.agent(step.state.agent)
        operations.begin_exclusive(step, operation_id)

    def is_free(view: View) -> bool | None:
        state = lane_state(view, lane)
        if state.operation is not None:
            return None
        # Background tasks that a crash interrupted keep the lane busy until they have a driver again.
        if state.has_work and not view.live_epoch:
            return None
        return True

    try:
        while True:
            try:
                await engine.apply(session, lane, begin)
                break
            except LaneBusy:
                if not wait:
                    raise
            await wait_until(engine, session, lane, is_free, [("resting", lane), ("owner", "")])
        driver = engine.driver(session, lane)
        if driver is not None:
            with driver.adopt(operation_id):
                yield
                return
        # This is reached only if the block was cancelled, or lost its driver before it could begin. Either
        # the runtime has stopped, or the lane was aborted.
        engine.check_open()
        raise OperationAborted(f"The exclusive block on the lane {lane!r} was aborted.")
    finally:
        with anyio.CancelScope(shield=True), contextlib.suppress(LaneworkError):
            await engine.apply(session, lane, lambda step: operations.end_exclusive(step, operation_id))
