"""One tool call: validate, guard, commit the intent, run, review, commit the result."""

import inspect
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import anyio
from attrs import evolve

from lanework.hooks import FinishedCall, RunInfo
from lanework.hooks.host_code import call_anywhere, call_host, describe_error, in_thread
from lanework.hooks.pipeline import HookFailed
from lanework.lanes._agents.setup import Setup
from lanework.lanes._engine.asyncio_cancel import cancelled_once, on_asyncio
from lanework.lanes._engine.call_site import JobCallSite
from lanework.lanes._engine.clearing import clear, clearance_for
from lanework.lanes._engine.document_updates import finish_with_updates
from lanework.lanes._engine.jobs import Job
from lanework.lanes._engine.recovering import not_undone, recovery_of, tool_to_undo, undo_of
from lanework.lanes._records.journal import CANNOT_ACT
from lanework.lanes._records.state import OpenCall, Undoes
from lanework.lanes._tools.companions import Done, NotDone
from lanework.lanes._tools.documents import Update
from lanework.lanes._tools.tool_context import ToolContext
from lanework.lanes._tools.tool_results import as_result
from lanework.lanes._tools.tools import Tool
from lanework.lanes._tools.validation import InvalidArguments
from lanework.lanes._tools.waits import Parked
from lanework.lanes._transitions import calls, own_calls, turns, undo_plan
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
from lanework.providers import Text, UsageError
from lanework.providers.encoding import checked_json

_OUTLIVED_RUNTIME = (
    "Interrupted, outcome unknown: the runtime closed while this call was running. It could not be "
    "stopped and may still be running, so check before repeating it."
)
_THREAD_POLL_SECONDS = 0.02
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
        self._threads = job.lane.engine.tool_threads
        self._gate = threading.Lock()
        self._entered = False
        self._in_thread = False
        self._given_up = False
        self._timeout: anyio.CancelScope | None = None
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
            self._threads = anyio.CapacityLimiter(1)
        if call.undoes is not None:
            run_id = call.undoes.run_id
        self._setup = setup = await lane.setup_for(run_id, call.agent)
        self._info = await lane.run_info(run_id)
        try:
            if call.undoes is not None:
                tool = await self._undo_tool(call.undoes)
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
        site = JobCallSite(job, self._call, self._info.run_id, self._setup, in_thread=not tool.is_async)
        context: ToolContext[Any] = ToolContext(site, self._call, self._info)
        try:
            outcome = await self._run(tool, context)
        finally:
            context._close()
        self._unreviewed = outcome = context._annotate(outcome)
        self.updates = context._updates
        if self._call.has_memos and not outcome.was_cut_short:
            problem = site.inner_calls(await context._read_memos()).problem
            if problem is not None:
                return unknown(problem, None)
        return outcome

    async def _settle_doubt(self, tool: Tool) -> CallOutcome | None:
        """Return the outcome of a call that was cut off, or None if it is to run again."""
        call = self._call
        verdict, context = await self._recover(tool, call)
        if isinstance(verdict, Done):
            self._unreviewed = context._annotate(_outcome_of(verdict.result))
            self.updates = context._updates
            return self._unreviewed
        if isinstance(verdict, NotDone):
            if call.timeouts > 1:
                return failed(f"Timed out after {tool.timeout or 0:g} seconds, twice. It took no effect.")
            return None
        if call.timeouts:
            return unknown(f"Timed out after {tool.timeout or 0:g} seconds. {CANCELLED}", None)
        return None if call.safe and tool.replay == "safe" else unknown()

    async def _recover(self, tool: Tool, call: OpenCall) -> tuple[Done | NotDone | None, ToolContext[Any]]:
        site = JobCallSite(
            self._job, evolve(call, in_doubt=True), self._info.run_id, self._setup, in_thread=False
        )
        context: ToolContext[Any] = ToolContext(site, call, self._info)
        verdict = None
        try:
            if (recover := await recovery_of(tool, call)) is not None:
                with anyio.move_on_after(tool.timeout):
                    verdict = await call_anywhere(partial(recover, context), abandon_on_cancel=True)
            if not isinstance(verdict, Done | NotDone | None):
                raise TypeError(f"it returned a {type(verdict).__name__}, not Done, NotDone or None")
        except Exception as error:
            self._job.lane.report(f"recover function of {tool.name}", error)
            verdict = None
        finally:
            context._close()
        return verdict, context

    async def _undo_tool(self, undoes: Undoes) -> Tool | CallOutcome:
        lane, step = self._job.lane, self._call
        tool = tool_to_undo(self._setup.agent, step)
        if isinstance(tool, CallOutcome):
            return unknown() if step.ran else tool
        result = await lane.engine.journal.read(lane.session, lambda view: undo_plan.result_of(view, undoes))
        if undoes.certainty == "unknown":
            verdict, _ = await self._recover(tool, step)
            if isinstance(verdict, Done):
                result = _outcome_of(verdict.result).as_message(evolve(step, id=undoes.call_id))
            elif step.ran:
                # The undo has begun, so it may itself be why the effect is no longer found.
                return unknown()
            elif verdict is None:
                return not_undone("unknown", "It is unknown whether it took effect.")
            else:
                return not_undone("needless", "")
        return await undo_of(tool, step, result)

    async def _run(self, tool: Tool, context: ToolContext[Any]) -> CallOutcome:
        await self._job.lane.confirm_ownership()
        try:
            function = tool._bind(self._call.args, context)
            if tool.timeout is None:
                return _outcome_of(await self._enter(tool, function))
            with anyio.move_on_after(tool.timeout) as self._timeout:
                return _outcome_of(await self._enter(tool, function))
        except InvalidArguments as error:
            return failed(str(error), "invalid_arguments")
        except Exception as error:
            if not self._entered and isinstance(error, CANNOT_ACT):
                raise
            return failed(describe_error(error))
        timed_out = f"Timed out after {tool.timeout:g} seconds."
        is_running = self._give_up()
        if not self._entered:
            return failed(f"{timed_out} It never began.")
        if tool.recover is not None and await self._has_stopped_within(tool.timeout or 0):
            raise Parked(partial(calls.put_in_doubt, has_timed_out=True))
        if is_running:
            return evolve(
                left_running(), content=f"{timed_out} {STILL_RUNNING}", cause=None, was_cut_short=True
            )
        return evolve(unknown(f"{timed_out} {CANCELLED}", None), was_cut_short=True)

    async def _has_stopped_within(self, seconds: float) -> bool:
        """While its thread runs, an answer that the call took no effect could be wrong a moment later."""
        with anyio.move_on_after(seconds):
            while self._in_thread:
                await anyio.sleep(_THREAD_POLL_SECONDS)
        return not self._in_thread

    async def _enter(self, tool: Tool, function: Callable[[], Any]) -> Any:
        if tool.is_async:
            self._entered = True
            return await call_host(self._on_the_loop, function())
        # The wait for a free thread may outlast the ownership.
        while not (values := await call_host(self._in_a_thread, function)):
            await self._job.lane.confirm_ownership()
        # A plain function may hand back a coroutine, as a decorated async one does.
        return await call_host(self._on_the_loop, values[0])

    def _on_the_loop(self, value: Any) -> Any:
        if not (inspect.iscoroutine(value) and on_asyncio()):
            return value
        return cancelled_once(
            value, lambda: self._job.cancelled or bool(self._timeout and self._timeout.cancel_called)
        )

    async def _in_a_thread(self, function: Callable[[], Any]) -> Any:
        def enter() -> Any:
            with self._gate:
                if self._given_up or not self._job.lane.may_act:
                    return []
                self._entered = self._in_thread = True
            try:
                return in_thread(function)
            finally:
                self._in_thread = False

        return await anyio.to_thread.run_sync(enter, abandon_on_cancel=True, limiter=self._threads)

    def _give_up(self) -> bool:
        """Make sure that a thread does not begin late. Return whether one is still at work."""
        with self._gate:
            self._given_up = True
            return self._in_thread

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
        still_running, job = self._give_up(), self._job
        if self._call.status != "started":
            return
        current = job.lane.calls.get(job.subject)
        if self._unreviewed is not None:
            outcome = _withheld(self._unreviewed)
        elif not self._entered:
            await job.commit_call(lambda step, call: step.update_call(call, status="ready"))
            return
        elif current is not None and current.cancelled:
            outcome = left_running() if still_running else unknown(CANCELLED)
        elif still_running and not self._call.safe:
            outcome = evolve(left_running(), content=_OUTLIVED_RUNTIME)
        else:
            return
        await job.commit_call(lambda step, call: calls.finish(step, call, outcome))


def _outcome_of(value: object) -> CallOutcome:
    try:
        result = as_result(value)
    except UsageError as error:
        return unknown(f"The call ran, but its result is lost. {error}", None)
    return CallOutcome(
        content=result.content, details=result.details, is_error=result.is_error, usage=result.usage
    )


def _withheld(outcome: CallOutcome) -> CallOutcome:
    return evolve(
        outcome, content=_WITHHELD, details=None, is_error=True, cause="accident", certainty="unknown"
    )
