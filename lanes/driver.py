"""Keeps one lane's running jobs in line with its stored state.

After every commit and every job's end, `reconcile` cancels the jobs that the state no longer calls for
and starts those that it does. Jobs decide nothing: each does one thing and commits a transition.
"""

import contextlib
import hashlib
import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any

import anyio
from anyio.lowlevel import checkpoint_if_cancelled
from attrs import evolve

from lanework.hooks import RunInfo
from lanework.hooks.host_code import describe_error
from lanework.hooks.pipeline import HookFailed, Pipeline
from lanework.lanes import events
from lanework.lanes.branch import Branch
from lanework.lanes.call_jobs import run_call
from lanework.lanes.compaction import Room, choose_cut
from lanework.lanes.entries import Entry
from lanework.lanes.errors import RuntimeClosed, SessionNotFound, StorageError
from lanework.lanes.jobs import Job, Stale, Transition, current_job
from lanework.lanes.journal import Deposed, View
from lanework.lanes.records import Failure
from lanework.lanes.requests import Try
from lanework.lanes.setup import OperationFailed, Setup
from lanework.lanes.state import LaneState, next_step, runnable_calls
from lanework.lanes.summary_jobs import compact, navigate
from lanework.lanes.transitions import calls, endings, operations
from lanework.lanes.transitions.step import Step, lane_state
from lanework.lanes.turn_jobs import request_reply, review_turn
from lanework.providers import ModelInfo
from lanework.providers.history import History
from lanework.providers.model import Purpose

if TYPE_CHECKING:
    from lanework.lanes.engine import Engine

_log = logging.getLogger("lanework")
# How long an interrupt lets tools clean up before it leaves them behind, in seconds.
_INTERRUPT_PATIENCE = 0.2

_Work = Callable[[Job], Awaitable[Transition | None]]


class Driver:
    def __init__(self, engine: "Engine", session: str, lane: str, epoch: int, state: LaneState) -> None:
        self.engine = engine
        self.session = session
        self.lane = lane
        self.epoch = epoch
        self.state = state
        self.jobs: dict[str, Job] = {}
        self.progress: dict[str, Any] = {}
        self.cache_key = hashlib.sha256(f"{session}\0{lane}".encode()).hexdigest()[:32]
        self._halted = False
        self._changed: anyio.Event | None = None
        self._setup: Setup | None = None
        self._branch: Branch | None = None
        self._runs: dict[str, RunInfo] = {}
        self._building_run = anyio.Lock(fast_acquire=True)
        self._system_prompt: tuple[Setup, str, str] | None = None

    def reconcile(self) -> None:
        if self._changed is not None:
            self._changed.set()
            self._changed = None
        if self._halted:
            return
        state, closing = self.state, self.engine.closing
        if running := [job for job in self.jobs.values() if not (job.finished or job.cancelled)]:
            wanted = {call.id for call in state.calls if not call.cancelled}
            for job in running:
                if not self._wants(job, wanted):
                    job.cancel()
        if state.driver != self.epoch:
            if not closing:
                self._ensure("take_up", "take_up", "", _take_up)
            return
        for call in runnable_calls(state):
            # A committed start is honoured even on close, or its outcome would be needlessly unknown.
            if call.status == "started" or not closing:
                self._ensure(call.id, "call", call.id, run_call, cancelled=call.cancelled is not None)
        step, operation = next_step(state), state.operation
        if operation is not None and step == "stop":
            self._ensure(f"stop {operation.id}", step, operation.id, _stop)
        elif operation is not None and step is not None and step in _OPERATION_JOBS and not closing:
            self._ensure(operation.id, step, operation.id, _OPERATION_JOBS[step])

    def halt(self) -> None:
        """Cancel every job and start no more."""
        self._halted = True
        for job in self.jobs.values():
            job.cancel()

    async def changed(self) -> None:
        """Wait for a commit or a job's end."""
        self._changed = self._changed or anyio.Event()
        await self._changed.wait()

    @property
    def may_act(self) -> bool:
        return self.engine.stopped is None and self.engine.journal.surely_owns(self.session, self.epoch)

    async def confirm_ownership(self) -> None:
        """Called just before each effect. It waits out a lost connection, and raises if deposed meanwhile."""
        while not self.may_act:
            self.engine.check_open()
            await self.engine.journal.edit(self.session, lambda edit: None, epoch=self.epoch)
        await checkpoint_if_cancelled()

    @contextlib.contextmanager
    def adopt(self, operation_id: str) -> Iterator[None]:
        """Treat the caller's own block as the job of an external operation."""
        job = self.jobs[operation_id] = Job(self, "hold", operation_id)
        token = current_job.set(job)
        try:
            with anyio.CancelScope() as scope:
                job.on_cancel = scope.cancel
                self.reconcile()
                yield
        finally:
            current_job.reset(token)
            self._forget(operation_id, job)

    def _wants(self, job: Job, wanted_calls: set[str]) -> bool:
        if job.kind == "call":
            return job.subject in wanted_calls
        if job.kind == "take_up":
            return True
        operation = self.state.operation
        if operation is None or operation.id != job.subject:
            return False
        return job.kind == "stop" or not (operation.aborting or self.engine.closing)

    def _ensure(self, key: str, kind: str, subject: str, work: _Work, *, cancelled: bool = False) -> None:
        if key not in self.jobs:
            job = self.jobs[key] = Job(self, kind, subject)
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
        def then(error: BaseException | None) -> None:
            self._failed(key, job, error, again=True) if error else self._forget(key, job)

        if isinstance(error, Deposed | SessionNotFound | RuntimeClosed):
            self.halt()
        elif isinstance(error, Stale):
            # `state` may lag behind the store, and would start the job again. An edit brings it up to date.
            self.engine.apply_soon(self.session, self.lane, lambda step: None, self.epoch, then)
            return
        elif again or isinstance(error, StorageError) or job.kind in ("take_up", "stop"):
            # The job's outcome is not stored, so going on could repeat its effect.
            self.engine.quarantine(error)
        else:
            job.commit_soon(self._failure(job, error), then)
            return
        self._forget(key, job)

    def _forget(self, key: str, job: Job) -> None:
        job.finished = True
        if self.jobs.get(key) is job:
            del self.jobs[key]
            self.progress.pop(key, None)
        self.reconcile()

    def _failure(self, job: Job, error: BaseException) -> Transition:
        if isinstance(error, HookFailed):
            self.report(error.handler, error.error)
            failure = Failure("hook", str(error))
        elif isinstance(error, OperationFailed):
            failure = error.failure
        else:
            _log.error("Unexpected error on lane %r of session %r", self.lane, self.session, exc_info=error)
            failure = Failure("unknown", describe_error(error))

        def fail(step: Step) -> None:
            call = step.state.call(job.subject)
            # Without its context a run can start none of its calls, so none is left running here.
            if call is None or (isinstance(error, OperationFailed) and not (call.task_of or call.cancelled)):
                endings.fail(step, failure)
            else:
                fate = calls.OUTCOME_UNKNOWN if call.status == "started" else "Not run."
                calls.finish(step, call, calls.failed(f"{fate} {failure.message}"))

        return fail

    @property
    def setup(self) -> Setup:
        state, setup = self.state, self._setup
        wanted = (
            self.engine.agents[state.agent],
            state.settings,
            state.operation.fallback if state.operation else 0,
        )
        if setup is None or (setup.agent, setup.overrides, setup.fallback) != wanted:
            setup = self._setup = Setup(*wanted)
        return setup

    async def run_info(self, run_id: str) -> RunInfo:
        """Return whose run this is. The host's context is built once each time that it is taken up."""
        if run_id not in self._runs:
            async with self._building_run:
                if run_id not in self._runs:
                    in_use = {call.task_of for call in self.state.calls}
                    operation = self.state.operation
                    in_use.add(operation.id if operation else None)
                    self._runs = {key: info for key, info in self._runs.items() if key in in_use}
                    self._runs[run_id] = await self.engine.run_info(self.session, self.lane, run_id)
        info, operation = self._runs[run_id], self.state.operation
        if operation is not None and operation.id == run_id and operation.usage is not info.usage:
            info = self._runs[run_id] = evolve(info, usage=operation.usage)
        return info

    async def new_try(self, setup: Setup, run_id: str, purpose: Purpose) -> Try:
        """A sub-agent's requests also pass the `before_request` hooks above it, so that budgets hold."""
        run = await self.run_info(run_id)

        def guards_above(view: View) -> list[tuple[Pipeline, RunInfo]]:
            state, guards = self.state, []
            while (parent := state.parent) is not None:
                state, record = lane_state(view, parent.lane), view.run(parent.run_id)
                if record is not None and (agent := self.engine.agents.get(state.agent)):
                    current = (
                        state.operation if state.operation and state.operation.id == record.id else record
                    )
                    above = evolve(
                        run, lane=parent.lane, run_id=record.id, usage=current.usage, started=record.started
                    )
                    guards.append((agent._pipeline, above))
            return guards

        above = await self.engine.journal.read(self.session, guards_above) if self.state.parent else []
        return Try(self.engine, setup, run, purpose, above, self.confirm_ownership)

    async def branch(self) -> Branch:
        while self._branch is None or self._branch.tip != self.state.tip:
            self._branch = await self.engine.branch(self.session, self.lane, self.state.tip)
        return self._branch

    def follow(self, entries: list[Entry]) -> None:
        if self._branch is not None:
            self._branch.follow(entries)

    async def next_request(self, run_id: str) -> tuple[Setup, ModelInfo, Branch, History, str]:
        """Return all that the next request is made from, before hooks; last, the system prompt."""
        setup, run = self.setup, await self.run_info(run_id)
        info = await self.engine.describe(setup.model)
        if self._system_prompt is None or self._system_prompt[:2] != (setup, run_id):
            self._system_prompt = setup, run_id, await setup.system_prompt(run.context)
        system_prompt, branch = self._system_prompt[2], await self.branch()
        branch.project(setup.agent.projectors, self.report)
        return setup, info, branch, branch.history(info, system_prompt, setup.specs), system_prompt

    def cut(self, branch: Branch, room: Room) -> int | None:
        messages = branch.project(self.setup.agent.projectors, self.report)
        return choose_cut(branch.entries, messages, room, self.engine.limits.result_bytes)

    def publish(self, kind: type[events.Event], run: str | None, **fields: Any) -> None:
        self.engine.publish_live(self.session, self.lane, kind, run, fields)

    def report(self, handler: str, error: BaseException) -> None:
        self.engine.report(self.session, self.lane, handler, error)


async def _take_up(job: Job) -> None:
    driver = job.driver
    safe = {name for name, tool in driver.setup.tools.items() if tool.replay == "safe"}
    await job.commit(
        lambda step: operations.take_up(step, driver.epoch, safe, driver.engine.limits.crash_tries)
    )


async def _stop(job: Job) -> None:
    """End an aborted operation once its jobs and sub-agents have stopped."""
    driver = job.driver

    def stopping() -> list[str]:
        return [key for key, other in driver.jobs.items() if other is not job and other.cancelled]

    with anyio.CancelScope() as patience:
        while stopping() or any(call.cancelled == "abort" for call in driver.state.calls):
            operation = driver.state.operation
            if operation is not None and operation.abandon and patience.deadline == math.inf:
                patience.deadline = anyio.current_time() + _INTERRUPT_PATIENCE
            await driver.changed()
    left_behind = stopping()
    await job.commit(endings.finish_abort)
    for key in left_behind:
        if driver.state.call(key) is None:
            driver.jobs.pop(key, None)


_OPERATION_JOBS: dict[str, _Work] = {
    "request": request_reply,
    "review": review_turn,
    "compact": compact,
    "navigate": navigate,
}
