"""One tool call: validate, guard, commit the intent, run, review, commit the result."""

import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

import anyio
from attrs import evolve

from lanework.hooks import FinishedCall
from lanework.hooks.host_code import call_host, describe_error, in_thread
from lanework.hooks.pipeline import HookFailed
from lanework.lanes._agents.setup import Setup
from lanework.lanes._engine.asyncio_cancel import cancelled_once, on_asyncio
from lanework.lanes._engine.call_site import JobCallSite
from lanework.lanes._engine.clearing import clear
from lanework.lanes._engine.document_updates import finish_with_updates
from lanework.lanes._engine.jobs import Job
from lanework.lanes._records.journal import CANNOT_ACT
from lanework.lanes._records.state import OpenCall
from lanework.lanes._tools.documents import Update
from lanework.lanes._tools.tool_context import ToolContext
from lanework.lanes._tools.tool_results import as_result
from lanework.lanes._tools.tools import Tool
from lanework.lanes._tools.validation import InvalidArguments
from lanework.lanes._tools.waits import Parked
from lanework.lanes._transitions import calls, turns
from lanework.lanes._transitions.calls import CallOutcome, failed, refused
from lanework.lanes._transitions.step import Step, Transition
from lanework.providers import Text, UsageError
from lanework.providers.encoding import checked_json

_OUTLIVED_RUNTIME = (
    "Interrupted, outcome unknown: the runtime closed while this call was running. It could not be "
    "stopped and may still be running, so check before repeating it."
)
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
    def __init__(self, job: Job, call: OpenCall) -> None:
        self.updates: Sequence[Update] = ()
        self._job = job
        self._call = call
        self._gate = threading.Lock()
        self._entered = False
        self._in_thread = False
        self._given_up = False
        self._timeout: anyio.CancelScope | None = None
        self._unreviewed: CallOutcome | None = None

    async def perform(self, run_id: str) -> CallOutcome | None:
        """Return the call's outcome, or None if it has none yet or the store already gave it one."""
        job, lane = self._job, self._job.lane
        setup = await lane.setup_for(run_id, self._call.agent)
        tool = setup.tools.get(self._call.name)
        if tool is None:
            known = ", ".join(setup.tools) or "none"
            return refused(
                self._call, f"There is no tool named {self._call.name!r:.100}. The tools are: {known}."
            )
        run = await lane.run_info(run_id)
        if self._call.status != "started":
            verdict = await clear(setup, tool, self._call, run, lane.report)
            if isinstance(verdict, CallOutcome):
                return verdict
            if lane.engine.closing:
                return None
            started = await job.commit_call(lambda step, call: calls.start(step, call, verdict))
            if started is None:
                return None
            self._call = started
        context: ToolContext[Any] = ToolContext(
            JobCallSite(job, self._call, run.run_id, setup), self._call, run
        )
        try:
            outcome = await self._run(tool, context)
        except BaseException as error:
            if (parked := Parked.within(error)) is None:
                raise
            await job.commit_call(parked.transition)
            return None
        finally:
            context._close()
        self._unreviewed = outcome = context._annotate(outcome)
        self.updates = context._updates
        if setup.pipeline.has("after_tool"):
            return await self._review(setup, outcome, run_id)
        return outcome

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
        if self._give_up():
            fate = calls.STILL_RUNNING
        else:
            fate = calls.CANCELLED if self._entered else "It never began."
        return failed(f"Timed out after {tool.timeout:g} seconds. {fate}")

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

        limiter = self._job.lane.engine.tool_threads
        return await anyio.to_thread.run_sync(enter, abandon_on_cancel=True, limiter=limiter)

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
            outcome = calls.left_running() if still_running else failed(calls.CANCELLED, "accident")
        elif still_running and not self._call.safe:
            outcome = failed(_OUTLIVED_RUNTIME, "accident")
        else:
            return
        await job.commit_call(lambda step, call: calls.finish(step, call, outcome))


def _outcome_of(value: object) -> CallOutcome:
    try:
        result = as_result(value)
    except UsageError as error:
        return failed(f"The call ran, but its result is lost. {error}")
    return CallOutcome(
        content=result.content, details=result.details, is_error=result.is_error, usage=result.usage
    )


def _withheld(outcome: CallOutcome) -> CallOutcome:
    return evolve(outcome, content=_WITHHELD, details=None, is_error=True, cause="accident")
