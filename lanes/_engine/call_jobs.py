"""One tool call: validate, guard, commit the intent, run, review, commit the result."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import anyio
from attrs import evolve

from lanework.hooks import FinishedCall, RunInfo
from lanework.hooks.host_code import describe_error
from lanework.hooks.pipeline import HookFailed
from lanework.lanes._agents.setup import Setup
from lanework.lanes._engine.call_site import JobCallSite
from lanework.lanes._engine.clearing import clear, clearance_for
from lanework.lanes._engine.document_updates import finish_with_updates
from lanework.lanes._engine.entering import Entrance, probed
from lanework.lanes._engine.jobs import Job
from lanework.lanes._engine.recovering import outcome_of, recover, undo_for
from lanework.lanes._records.journal import CANNOT_ACT
from lanework.lanes._records.state import OpenCall
from lanework.lanes._tools.companions import Done, NotDone
from lanework.lanes._tools.documents import Update
from lanework.lanes._tools.tool_context import ToolContext
from lanework.lanes._tools.tools import Tool
from lanework.lanes._tools.validation import InvalidArguments
from lanework.lanes._tools.waits import Parked
from lanework.lanes._transitions import calls, own_calls, turns
from lanework.lanes._transitions.calls import Clearance
from lanework.lanes._transitions.outcomes import (
    CANCELLED,
    STILL_RUNNING,
    CallOutcome,
    failed,
    left_running,
    refused,
    unknown,
)
from lanework.lanes._transitions.step import Step, Transition
from lanework.providers import Text, ToolResultMessage
from lanework.providers.encoding import checked_json

_OUTLIVED_RUNTIME = (
    "Interrupted, outcome unknown: the runtime closed while this call was running. It could not be "
    "stopped and may still be running, so check before repeating it."
)
_POLL_SECONDS = 0.02
_AT_WORK = ("runnable", "delegating")
_WITHHELD = "The call ran, but its result is withheld because it could not be reviewed."


async def run_call(job: Job) -> Transition | None:
    lane = job.lane
    call, operation = lane.calls.get(job.subject), lane.state.operation
    if call is None:
        return None
    execution = _Execution(job, call)
    try:
        outcome = await execution.perform(call.task_of or (operation.id if operation else ""))
    except anyio.get_cancelled_exc_class():
        await execution.account_for_cancellation()
        raise
    if outcome is None:
        return None
    rules = lane.setup.rules

    def finish(step: Step, call: OpenCall, outcome: CallOutcome = outcome) -> None:
        turns.finish_call(step, call, outcome, rules)

    if execution.updates and not outcome.is_error:
        await finish_with_updates(job, outcome, execution.updates, finish)
        return None
    return job.on_call(finish)


class _Execution:
    # `perform` sets these first.
    _setup: Setup
    _info: RunInfo

    def __init__(self, job: Job, call: OpenCall) -> None:
        self.updates: Sequence[Update] = ()
        self._job = job
        self._call = call
        self._entrance = Entrance(job, job.lane.engine.tool_threads)
        self._unreviewed: CallOutcome | None = None

    async def perform(self, run_id: str) -> CallOutcome | None:
        """Return the call's outcome, or None if it has none yet or the store already gave it one."""
        job, lane, call = self._job, self._job.lane, self._call
        awaited = lane.awaited.get(call.id)
        if call.outer is not None and awaited is None:
            await job.commit_call(own_calls.doze)
            return None
        if awaited is not None and awaited.blocks_a_thread:
            # If every thread were held by a tool that waits for an inner call, none of those could run.
            self._entrance = Entrance(job, anyio.CapacityLimiter(1))
        if call.undoes is not None:
            run_id = call.undoes.run_id
        self._setup = setup = await lane.setup_for(run_id, call.agent)
        self._info = await lane.run_info(run_id)
        try:
            if call.undoes is not None:
                tool = await undo_for(job, setup, self._info, call)
                return tool if isinstance(tool, CallOutcome) else await self._carry_out(tool)
            found = awaited.tool if awaited else setup.tool_named(call.name)
            if found is None:
                return unknown() if call.in_doubt else refused(call, setup.no_such_tool(call.name))
            outcome = await self._carry_out(found)
        except BaseException as error:
            if (parked := Parked.within(error)) is None:
                raise
            await job.commit_call(parked.transition)
            return None
        if outcome is not None and self._unreviewed is not None and setup.pipeline.has("after_tool"):
            return await self._review(setup, outcome, run_id)
        return outcome

    async def _carry_out(self, tool: Tool) -> CallOutcome | None:
        job, call = self._job, self._call
        if call.in_doubt and (settled := await self._settle_doubt(tool)) is not None:
            return settled
        if call.status != "started":
            verdict: Clearance | CallOutcome = clearance_for(tool, call.args)
            if call.undoes is None:
                verdict = await clear(self._setup, tool, call, self._info, job.lane.report)
            if isinstance(verdict, CallOutcome):
                return verdict
            if job.lane.engine.closing:
                return None
            started = await job.commit_call(partial(calls.start, clearance=verdict))
            if started is None:
                return None
            self._call = started
        return await self._run_with_context(tool)

    async def _run_with_context(self, tool: Tool) -> CallOutcome:
        site = JobCallSite(self._job, self._call, self._info.run_id, self._setup, in_thread=not tool.is_async)
        context: ToolContext[Any] = ToolContext(site, self._call, self._info)
        # They are read now, or each of a thousand tasks of the tool would read them all for itself.
        memos = await context._read_memos()
        try:
            outcome = await self._run(tool, context)
        finally:
            context._close()
            site.close()
        if site.inner is not None and site.inner.parked is not None and not outcome.was_cut_short:
            # The tool has swallowed it, as `asyncio.gather(return_exceptions=True)` does.
            raise site.inner.parked
        self._unreviewed = outcome = context._annotate(outcome)
        self.updates = context._updates
        if self._call.has_memos and not outcome.was_cut_short:
            problem = site.inner_calls(memos).problem
            if problem is not None:
                return unknown(_with_own_error(problem, outcome.as_message(self._call)), None)
        return outcome

    async def _settle_doubt(self, tool: Tool) -> CallOutcome | None:
        """Return the outcome of a call that was cut off, or None if it is to run again."""
        call = self._call
        verdict, context = await recover(self._job, self._setup, self._info, tool, call)
        if isinstance(verdict, Done):
            self._unreviewed = context._annotate(outcome_of(verdict.result))
            self.updates = context._updates
            return self._unreviewed
        if isinstance(verdict, NotDone):
            if call.timeouts > 1:
                return failed(f"Timed out after {tool.timeout or 0:g} seconds, twice. It took no effect.")
            return None
        if call.timeouts:
            return unknown(f"Timed out after {tool.timeout or 0:g} seconds. {CANCELLED}", None)
        return None if call.safe and tool.replay == "safe" else unknown()

    async def _run(self, tool: Tool, context: ToolContext[Any]) -> CallOutcome:
        entrance = self._entrance
        role = "tool" if self._call.undoes is None else "undo"
        await self._job.lane.confirm_ownership()
        try:
            function = probed(role, tool.name, tool._bind(self._call.args, context))
            if tool.timeout is None:
                return outcome_of(await entrance.enter(function, is_async=tool.is_async))
            with anyio.move_on_after(tool.timeout) as entrance.timeout:
                return outcome_of(await entrance.enter(function, is_async=tool.is_async))
        except InvalidArguments as error:
            return failed(str(error), "invalid_arguments")
        except Exception as error:
            if not entrance.is_entered and isinstance(error, CANNOT_ACT):
                raise
            return failed(describe_error(error))
        timed_out = f"Timed out after {tool.timeout:g} seconds."
        is_running = entrance.give_up()
        if not entrance.is_entered:
            return failed(f"{timed_out} It never began.")
        if tool.recover is not None and await self._has_stopped_within(tool.timeout or 0):
            raise Parked(partial(calls.put_in_doubt, has_timed_out=True))
        if is_running:
            return evolve(
                left_running(), content=f"{timed_out} {STILL_RUNNING}", cause=None, was_cut_short=True
            )
        return evolve(unknown(f"{timed_out} {CANCELLED}", None), was_cut_short=True)

    async def _has_stopped_within(self, seconds: float) -> bool:
        """While its thread or an inner call runs, an answer that it took no effect could soon be wrong."""

        def is_at_work() -> bool:
            inner = [each for each in self._job.lane.calls.values() if each.outer == self._call.id]
            return self._entrance.is_in_thread or any(each.standing in _AT_WORK for each in inner)

        with anyio.move_on_after(seconds):
            while is_at_work():
                await anyio.sleep(_POLL_SECONDS)
        return not is_at_work()

    async def _review(self, setup: Setup, outcome: CallOutcome, run_id: str) -> CallOutcome:
        call = self._call
        finished = FinishedCall(
            run=await self._job.lane.run_info(run_id),
            id=call.id,
            name=call.name,
            args=checked_json(call.args, "Arguments"),
            content=(Text(outcome.content),) if isinstance(outcome.content, str) else outcome.content,
            details=outcome.details,
            is_error=outcome.is_error,
            usage=outcome.usage,
            terminate=outcome.terminate,
        )
        try:
            finished = await setup.pipeline.after_tool(finished)
        except HookFailed as error:
            self._job.lane.report(error.handler, error.error)
            return _withheld(outcome)
        return evolve(
            outcome,
            content=finished.content,
            details=finished.details,
            is_error=finished.is_error,
            usage=finished.usage,
            terminate=finished.terminate,
            # If a hook has turned success into failure or back, the result no longer says what happened.
            certainty=outcome.certainty if finished.is_error == outcome.is_error else "unknown",
        )

    async def account_for_cancellation(self) -> None:
        """Say exactly how far the call got. On close, one that was running stays open for the next driver."""
        still_running, job = self._entrance.give_up(), self._job
        if self._call.status != "started":
            return
        current = job.lane.calls.get(job.subject)
        if self._unreviewed is not None:
            outcome = _withheld(self._unreviewed)
        elif not self._entrance.is_entered:
            await job.commit_call(lambda step, call: step.update_call(call, status="ready"))
            return
        elif current is not None and current.cancelled:
            outcome = left_running() if still_running else unknown(CANCELLED)
        elif still_running and not self._call.safe:
            outcome = evolve(left_running(), content=_OUTLIVED_RUNTIME)
        else:
            return
        await job.commit_call(lambda step, call: calls.finish(step, call, outcome))


def _with_own_error(problem: str, result: ToolResultMessage) -> str:
    """A tool that fails before it has reached its calls again has a cause that must not be hidden."""
    if not result.is_error or problem in result.text:
        return problem
    return f"{result.text}\n{problem}"


def _withheld(outcome: CallOutcome) -> CallOutcome:
    return evolve(
        outcome, content=_WITHHELD, details=None, is_error=True, cause="accident", certainty="unknown"
    )
