"""Driving a lane until it can do no more, and reporting how its runs ended."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from lanework.lanes import RunRecord, events
from lanework.providers import to_json
from lanework.runtime import Lane, RunFailed, RunResult, Runtime, Session
from lanework.runtime.cli import live
from lanework.runtime.cli.errors import COMPLETED, FAILED, INTERRUPTED, WAITING
from lanework.runtime.cli.invocation import Invocation
from lanework.runtime.cli.output import Line
from lanework.runtime.cli.text import counted, one_line
from lanework.runtime.cli.transcript import healing_line, source_lines
from lanework.runtime.cli.waiting import FOR_PEOPLE, pending_lines


async def drive(
    call: Invocation,
    runtime: Runtime,
    lane: Lane,
    start: Callable[[], Awaitable[RunResult | None]],
    *,
    as_json: bool,
    echo: bool = True,
    began: float | None = None,
) -> int:
    """Call `start`, see out the work that follows from it, print it all and return the exit status.

    If `start` names no run, every run counts that was not over at the time `began`, by default now.
    """
    session, now = await runtime.session(lane.session_id, create=False), time.time()
    was_over = {run.id for run in await runs_since(runtime, lane, began or now) if run.ended is not None}
    call.farewell = f"Interrupted. What was done is kept; go on with: {call.resume_hint(session.id)}"
    run_ids: list[str] = []
    last_event = (await session.info()).last_event
    display: AbstractAsyncContextManager[None] = contextlib.nullcontext()
    if as_json:
        display = live.printing_events(call.out, session, run_ids)
    elif call.out.is_terminal:
        display = live.drawing(call.out, session, lane, echo=echo)
    async with display:
        results, is_past = await _see_out(runtime, lane, await outcome(start()), began or now)
        run_ids += [result.run_id for result in results if result.run_id]
    statuses = []
    for result in results:
        was_drawn = call.out.is_terminal and not is_past and result.run_id not in was_over
        statuses.append(await report(call, runtime, lane, result, answer=not (as_json or was_drawn)))
    if not (as_json or call.out.is_terminal):
        await _note_what_was_not_drawn(call, session, run_ids, last_event)
    return statuses[-1] if statuses else COMPLETED


async def _note_what_was_not_drawn(
    call: Invocation, session: Session, run_ids: list[str], after: int
) -> None:
    """A pipe gets the answer alone, so sources and healed requests are told on standard error."""
    replies, healings = [], []
    while page := await session.past_events(after=after, limit=1000):
        after = page[-1].seq or after
        for event in page:
            if event.run in run_ids and isinstance(event, events.MessageEnd) and event.message:
                replies.append(to_json(event.message))
            elif event.run in run_ids and isinstance(event, events.RequestHealed):
                healings.append(healing_line(event))
    if lines := [*source_lines(replies), *healings]:
        call.out.note(*lines)


async def outcome(result: Awaitable[RunResult | None]) -> RunResult | None:
    try:
        return await result
    except RunFailed as failed:
        return failed.result


async def _see_out(
    runtime: Runtime, lane: Lane, first: RunResult | None, began: float
) -> tuple[list[RunResult], bool]:
    """Return the results of `first`'s run and those after it, and whether that run was over beforehand.

    Leaving sooner would cut off background tasks, and strand the input that this process has taken up.
    """
    own = first.run_id if first else None
    if first and own and own not in [run.id for run in await runs_since(runtime, lane, began)]:
        return [first], True
    await settle(lane)
    ids = [run.id for run in await runs_since(runtime, lane, began)]
    results = [await outcome(lane.submission(id).result()) for id in ids[ids.index(own) if own else 0 :]]
    return [result for result in results if result], False


async def settle(lane: Lane) -> None:
    """Wait until the lane can do no more, but never sit out a timer while a person could be asked."""
    kinds = {request.kind for request in await lane.pending()}
    if "timer" not in kinds or kinds.isdisjoint(FOR_PEOPLE):
        await lane.wait()


async def runs_since(runtime: Runtime, lane: Lane, began: float) -> list[RunRecord]:
    """The lane's runs that were not yet over at the time `began`, oldest first."""
    found: list[RunRecord] = []
    after = None
    while page := await runtime.runs(session=lane.session_id, limit=20, after=after):
        after = page[-1].id
        for run in page:
            if run.lane == lane.name and run.ended is not None and run.ended < began:
                return found[::-1]
            if run.lane == lane.name:
                found.append(run)
    return found[::-1]


async def top_lanes(session: Session) -> list[Lane]:
    """A sub-agent's lane is reached through the lane that it works for."""
    return [await session.lane(info.name) for info in await session.lanes() if info.parent is None]


async def top_lane(session: Session, name: str) -> Lane:
    lane = await session.lane(name, create=False)
    while (parent := (await lane.state()).parent) is not None:
        lane = await session.lane(parent, create=False)
    return lane


async def report(call: Invocation, runtime: Runtime, lane: Lane, result: RunResult, *, answer: bool) -> int:
    """Print how a run ended, with its text if `answer`, and return the exit status for it."""
    out, session = call.out, lane.session_id
    if result.status == "completed":
        if answer and result.text:
            out.document(result.text.removesuffix("\n") + "\n")
        return COMPLETED
    if result.status == "waiting":
        out.note(*pending_lines(call, session, result.pending))
        return WAITING
    if result.failure is not None and result.failure.kind == "tool":
        # It was a call of the host's, so there is no run to try again.
        out.note(Line(result.failure.message, "error"))
        return FAILED
    if result.failure is not None:
        cause = one_line(f"Error: The run failed ({result.failure.kind}): {result.failure.message}")
        retry = call.resume_hint(session, flags=["--retry"], lane=lane.name)
        # A replay would fail in the same way again, so the advice then is to record anew.
        advice = "Record it again with --record." if "replay" in call.given else f"Try it again with: {retry}"
        out.note(Line(cause, "error"), advice)
        return FAILED
    aborted = await runtime.runs(session=session, status="aborted")
    reason = next((f" ({run.reason})" for run in aborted if run.id == result.run_id), "")
    out.note(Line(f"The run was aborted{reason}.", "notice"))
    if result.paused:
        release = call.resume_hint(session, flags=["--paused"], lane=lane.name)
        out.note(f"That paused {counted(result.paused, 'queued input')}; go on with: {release}")
    return INTERRUPTED
