"""A job is one piece of a lane's work in one task: a request, a review, a summary or a tool call."""

import time
from collections.abc import Callable
from contextvars import ContextVar

import anyio

from lanework.lanes._engine.driven_lane import DrivenLane
from lanework.lanes._engine.requests import Try
from lanework.lanes._records.journal import T, Then
from lanework.lanes._records.partial_reply import PartialReply
from lanework.lanes._records.records import Failure
from lanework.lanes._records.state import OpenCall
from lanework.lanes._transitions import admission, turns
from lanework.lanes._transitions.step import Step, Transition
from lanework.providers import LaneworkError, ModelError

current_job: ContextVar["Job | None"] = ContextVar("current_job", default=None)


class Stale(LaneworkError):
    """The operation or call that a job worked for is over, so its outcome goes nowhere."""


class Job:
    """What a job's function is given: its lane, and the way to commit.

    The function may `commit` along the way, and returns its last transition for the driver to commit. Each
    of these is refused as `Stale` if the call or operation that the job works for has ended meanwhile, as
    after an abort from another process. So a job need not check that itself.
    """

    def __init__(self, lane: DrivenLane, kind: str, subject: str) -> None:
        """`subject` is the id of the call or the operation that the job works for."""
        self.lane = lane
        self.kind = kind
        self.subject = subject
        self.cancelled = False
        self.finished = False
        self.partial: PartialReply | None = None
        self.on_cancel: Callable[[], None] | None = None
        # How many seconds an interrupt waits for this job to stop, if that is longer than usual.
        self.patience = 0.0

    def cancel(self) -> None:
        self.cancelled = True
        if self.on_cancel is not None:
            self.on_cancel()

    async def commit(self, transition: Callable[[Step], T]) -> T:
        """Apply a transition if the job's subject is still open. Cancellation does not interrupt this."""
        lane = self.lane
        with anyio.CancelScope(shield=True):
            result = await lane.engine.apply(
                lane.session, lane.name, self._guarded(transition), epoch=lane.epoch
            )
        return result

    def commit_soon(self, transition: Transition, then: Then | None = None) -> None:
        lane = self.lane
        lane.engine.apply_soon(lane.session, lane.name, self._guarded(transition), lane.epoch, then)

    def _guarded(self, transition: Callable[[Step], T]) -> Callable[[Step], T]:
        def apply(step: Step) -> T:
            if self.kind == "call":
                is_open = step.call(self.subject) is not None
            else:
                operation = step.state.operation
                is_open = self.kind == "take_up" or (operation is not None and operation.id == self.subject)
            if not is_open:
                raise Stale(f"{self.subject} is over.")
            result = transition(step)
            if step.edit.quotas:
                admission.prepare(step, self.lane.epoch, self.lane.forecast)
            return result

        return apply

    def on_call(self, transition: Callable[[Step, OpenCall], T]) -> Callable[[Step], T]:
        """Give a transition the job's call as it is stored at that moment."""

        def apply(step: Step) -> T:
            call = step.call(self.subject)
            assert call is not None
            return transition(step, call)

        return apply

    async def commit_call(self, transition: Callable[[Step, OpenCall], T]) -> T:
        return await self.commit(self.on_call(transition))

    async def wait_for_retry(self) -> None:
        operation = self.lane.state.operation
        if operation is not None and operation.retries:
            await anyio.sleep(max(0.0, operation.retry_at - time.time()))

    def retry(self, attempt: Try, error: ModelError) -> Transition | None:
        """If another try is due, return the transition that stores that. The driver will then start it."""
        operation, setup = self.lane.state.operation, self.lane.setup
        spent, failure = attempt.spent(), Failure(error.kind, str(error))
        if operation is not None:
            if attempt.has_next_account and operation.accounts_tried < len(setup.agent.accounts):
                return lambda step: turns.switch_account(step, spent, failure)
            delay = setup.agent.retry.delay(operation.retries + 1, error)
            if delay is not None:
                return lambda step: turns.schedule_retry(step, spent, failure, delay)
        model = setup.next_model(error)
        if model is not None:
            return lambda step: turns.fall_back(step, spent, failure, model.name)
        return None
