"""Keeps one lane's running jobs in line with its stored state.

After every commit and every job's end, `reconcile` cancels the jobs that the state no longer calls for
and starts those that it does. Jobs decide nothing: each does one thing and commits a transition.
"""

import contextlib
import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import anyio

from lanework.hooks.host_code import describe_error
from lanework.hooks.pipeline import HookFailed
from lanework.lanes._agents.setup import OperationFailed
from lanework.lanes._engine.call_jobs import run_call
from lanework.lanes._engine.driven_lane import DrivenLane
from lanework.lanes._engine.jobs import Job, Stale, current_job
from lanework.lanes._engine.reserving import caps_spending
from lanework.lanes._engine.services import Supervisor
from lanework.lanes._engine.summary_jobs import compact, navigate
from lanework.lanes._engine.suspects import MOST_TRIES_GIVEN_BACK, TURN_SECONDS
from lanework.lanes._engine.turn_jobs import request_reply, review_turn
from lanework.lanes._records.errors import RuntimeClosed, SessionFault, SessionNotFound, StorageError
from lanework.lanes._records.journal import Commit, Deposed
from lanework.lanes._records.records import Failure
from lanework.lanes._records.state import next_step
from lanework.lanes._transitions import calls, endings, operations
from lanework.lanes._transitions.outcomes import OUTCOME_UNKNOWN, failed, unknown
from lanework.lanes._transitions.step import Step, Transition

_log = logging.getLogger("lanework")
# How long an interrupt lets tools clean up before it leaves them behind, in seconds.
_INTERRUPT_PATIENCE = 0.2

_Work = Callable[[Job], Awaitable[Transition | None]]


class Driver:
    def __init__(self, engine: Supervisor, lane: DrivenLane) -> None:
        self.engine = engine
        self.lane = lane
        # A call's job is kept under the call's id.
        self.jobs: dict[str, Job] = {}
        self._halted = False
        # A round may have thousands of calls, so `reconcile` looks only at those that have news.
        self._calls_to_check: dict[str, None] = {}
        self._operation_jobs: set[Job] = set()
        self._changed: anyio.Event | None = None

    def follow(self, commit: Commit) -> None:
        """Take in what a commit changed of this lane."""
        self.lane.follow(commit)
        for call_id in commit.calls.get(self.lane.name, ()):
            self._calls_to_check[call_id] = None

    def reconcile(self) -> None:
        """Cancel the jobs that the state no longer calls for, and start those that it does."""
        if self._changed is not None:
            self._changed.set()
            self._changed = None
        if self._halted:
            return
        state, closing = self.lane.state, self.engine.closing
        for job in self._operation_jobs:
            if not (job.finished or job.cancelled or self._wants(job)):
                job.cancel()
        if state.driver != self.lane.epoch:
            # Nothing may run until a commit has dealt with whatever an earlier driver left started.
            if not closing:
                self._ensure("take_up", "take_up", "", partial(_take_up, self))
            return
        to_check, self._calls_to_check = self._calls_to_check, {}
        for call_id in to_check:
            self._reconcile_call(call_id)
        step, operation = next_step(state), state.operation
        if operation is not None and step == "stop":
            self._ensure(f"stop {operation.id}", step, operation.id, partial(_stop, self))
        elif operation is not None and step is not None and step in _OPERATION_JOBS and not closing:
            self._ensure(operation.id, step, operation.id, _OPERATION_JOBS[step])

    def _reconcile_call(self, call_id: str) -> None:
        call, job = self.lane.calls.get(call_id), self.jobs.get(call_id)
        if job is not None:
            if (call is None or call.cancelled) and not (job.finished or job.cancelled):
                job.cancel()
        # A committed start is honoured even on close, or its outcome would be needlessly unknown.
        elif call is not None and (
            call.status == "started" or (call.is_runnable and not self.engine.closing)
        ):
            self._ensure(call_id, "call", call_id, run_call, cancelled=call.cancelled is not None)

    def halt(self) -> None:
        """Cancel every job and start no more."""
        self._halted = True
        for job in self.jobs.values():
            job.cancel()

    async def changed(self) -> None:
        """Wait for a commit or a job's end."""
        self._changed = self._changed or anyio.Event()
        await self._changed.wait()

    @contextlib.contextmanager
    def adopt(self, operation_id: str) -> Iterator[None]:
        """Treat the caller's own block as the job of an external operation."""
        job = self.jobs[operation_id] = Job(self.lane, "exclusive", operation_id)
        self._operation_jobs.add(job)
        token = current_job.set(job)
        try:
            with anyio.CancelScope() as scope:
                job.on_cancel = scope.cancel
                self.reconcile()
                yield
        finally:
            current_job.reset(token)
            self._forget(operation_id, job)

    def _wants(self, job: Job) -> bool:
        if job.kind == "take_up":
            return not self.engine.closing
        operation = self.lane.state.operation
        if operation is None or operation.id != job.subject:
            return False
        return job.kind == "stop" or not (operation.aborting or self.engine.closing)

    def _ensure(self, key: str, kind: str, subject: str, work: _Work, *, cancelled: bool = False) -> None:
        if key not in self.jobs:
            job = self.jobs[key] = Job(self.lane, kind, subject)
            if kind != "call":
                self._operation_jobs.add(job)
            job.on_cancel = self.engine.spawn(self._run, key, job, work).cancel
            if cancelled:
                job.cancel()

    async def _run(self, key: str, job: Job, work: _Work) -> None:
        current_job.set(job)
        try:
            last = await work(job)
        except Exception as error:
            self._failed(key, job, error)
        except BaseException:
            if not job.cancelled:
                self.halt()
            self._forget(key, job)
            raise
        else:
            if last is None:
                self._forget(key, job)
            else:
                # The job keeps its place until this commit, so that its work is not started again.
                job.commit_soon(
                    last, lambda error: self._failed(key, job, error) if error else self._forget(key, job)
                )
        finally:
            job.finished, job.on_cancel = True, None

    def _failed(self, key: str, job: Job, error: BaseException, *, again: bool = False) -> None:
        """Deal with a job's error. With `again`, the error came from storing an earlier one."""

        def then(error: BaseException | None) -> None:
            self._failed(key, job, error, again=True) if error else self._forget(key, job)

        if isinstance(error, Deposed | SessionNotFound | RuntimeClosed):
            self.halt()
        elif isinstance(error, Stale):
            # `state` may lag behind the store, and would start the job again. An edit brings it up to date.
            self.engine.apply_soon(
                self.lane.session, self.lane.name, lambda step: None, self.lane.epoch, then
            )
            return
        elif isinstance(error, StorageError) and not isinstance(error, SessionFault):
            # The job's outcome is not stored, so going on could repeat its effect.
            self.engine.quarantine(error)
        elif again or job.kind in ("take_up", "stop") or isinstance(error, SessionFault):
            # This outcome cannot be stored either, but the store is sound, so only this session stops.
            self.halt()
            self.engine.give_up(self.lane.session, self.lane.epoch, error)
        else:
            job.commit_soon(self._failure(job, error), then)
            return
        self._forget(key, job)

    def _forget(self, key: str, job: Job) -> None:
        job.finished = True
        if self.jobs.get(key) is job:
            del self.jobs[key]
            self.lane.progress.pop(key, None)
        if job.kind == "call":
            self._calls_to_check[key] = None
        else:
            self._operation_jobs.discard(job)
        self.reconcile()

    def _failure(self, job: Job, error: BaseException) -> Transition:
        if isinstance(error, HookFailed):
            self.lane.report(error.handler, error.error)
            failure = Failure("hook", str(error))
        elif isinstance(error, OperationFailed):
            failure = error.failure
        else:
            _log.error(
                "Unexpected error on lane %r of session %r", self.lane.name, self.lane.session, exc_info=error
            )
            failure = Failure("unknown", describe_error(error))

        def fail(step: Step) -> None:
            call = step.call(job.subject)
            # Without its context a run can start none of its calls, so none is left running here.
            if call is None or (isinstance(error, OperationFailed) and not (call.task_of or call.cancelled)):
                endings.fail(step, failure)
            else:
                outcome = failed(f"Not run. {failure.message}")
                if call.status == "started" or call.in_doubt:
                    outcome = unknown(f"{OUTCOME_UNKNOWN} {failure.message}")
                calls.finish(step, call, outcome)

        return fail


async def _take_up(driver: Driver, job: Job) -> None:
    """Begin to drive the lane. After a crash, do so in turn with the other lanes that may have caused it."""
    lane = driver.lane
    replays = {name: tool.replay for name, tool in lane.setup.tools.items() if tool.recover is None}
    deaths = lane.state.crashes + (lane.state.driver is not None)
    tries_left = driver.engine.limits.crash_tries - deaths

    def take_up(step: Step) -> None:
        operations.take_up(step, lane.epoch, replays)

    operation = lane.state.operation
    if (
        caps_spending(driver.engine)
        and deaths == 0
        and operation is not None
        and next_step(lane.state) == "request"
    ):
        # The request's own job meets any failure again, and reports it.
        with contextlib.suppress(Exception):
            lane.foresee(*await lane.next_request(operation.id))
    if deaths == 0 or tries_left <= 0:
        await job.commit(take_up)
        return
    suspects, is_last_try = driver.engine.suspects, tries_left == 1
    given_back = lane.state.tries_given_back
    may_give_back = given_back < MOST_TRIES_GIVEN_BACK

    def take_up_without_counting(step: Step) -> None:
        take_up(step)
        operations.give_back_last_try(step)

    async with suspects.turn(alone=is_last_try):
        if not is_last_try:
            await job.commit(take_up)
            # Progress does not end this turn: a model may call the tool that kills again and again.
            await anyio.sleep(TURN_SECONDS)
            return
        if suspects.some_run_out_of_turn and may_give_back:
            await job.commit(take_up_without_counting)
        else:
            await job.commit(take_up)
            await _until_progress_or_others_wait(driver, TURN_SECONDS * 2**given_back)
            if lane.state.crashes and may_give_back:
                await job.commit(operations.give_back_last_try)
    with suspects.running_out_of_turn():
        while lane.state.tries_given_back:
            await driver.changed()


async def _until_progress_or_others_wait(driver: Driver, turn_seconds: float) -> None:
    while True:
        with anyio.move_on_after(turn_seconds):
            while driver.lane.state.crashes:
                await driver.changed()
            return
        if driver.engine.suspects.are_waiting:
            return


async def _stop(driver: Driver, job: Job) -> None:
    """End an aborted operation once its jobs and sub-agents have stopped."""
    lane = driver.lane

    def stopping() -> Iterator[str]:
        return (key for key, other in driver.jobs.items() if other is not job and other.cancelled)

    with anyio.CancelScope() as patience:
        while lane.state.has_aborted_calls or any(stopping()):
            operation = lane.state.operation
            if operation is not None and operation.abandon and patience.deadline == math.inf:
                asked = [driver.jobs[key].patience for key in stopping()]
                patience.deadline = anyio.current_time() + max([_INTERRUPT_PATIENCE, *asked])
            await driver.changed()
    left_behind = list(stopping())
    await job.commit(endings.finish_abort)
    for key in left_behind:
        if key not in lane.calls:
            driver.jobs.pop(key, None)


_OPERATION_JOBS: dict[str, _Work] = {
    "request": request_reply,
    "review": review_turn,
    "compact": compact,
    "navigate": navigate,
}
