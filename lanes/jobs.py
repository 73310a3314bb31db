"""A job is one piece of a lane's work in one task: a request, a review, a summary or a tool call."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

import anyio

from lanework.lanes.journal import T
from lanework.lanes.records import Failure
from lanework.lanes.requests import Try
from lanework.lanes.state import Call
from lanework.lanes.transitions import turns
from lanework.lanes.transitions.step import Step
from lanework.providers import LaneworkError, ModelError

if TYPE_CHECKING:
    from lanework.lanes.driver import Driver

current_job: ContextVar["Job | None"] = ContextVar("current_job", default=None)


class Stale(LaneworkError):
    """The operation or call that a job worked for is over, so its outcome goes nowhere."""


class Job:
    def __init__(self, driver: "Driver", kind: str, subject: str) -> None:
        """`subject` is the id of the call or the operation that the job works for."""
        self.driver = driver
        self.kind = kind
        self.subject = subject
        self.scope = anyio.CancelScope()
        self.finished = False

    async def commit(self, transition: Callable[[Step], T]) -> T:
        """Apply a transition if the job's subject is still open. Cancellation does not interrupt this."""
        driver = self.driver
        with anyio.CancelScope(shield=True):
            result = await driver.engine.apply(
                driver.session, driver.lane, self._guarded(transition), epoch=driver.epoch
            )
        return result

    def commit_soon(self, transition: Callable[[Step], object]) -> None:
        driver = self.driver
        driver.engine.apply_soon(driver.session, driver.lane, self._guarded(transition), driver.epoch)

    def _guarded(self, transition: Callable[[Step], T]) -> Callable[[Step], T]:
        def apply(step: Step) -> T:
            if self.kind == "call":
                is_open = step.state.call(self.subject) is not None
            else:
                operation = step.state.operation
                is_open = self.kind == "take_up" or (operation is not None and operation.id == self.subject)
            if not is_open:
                raise Stale(f"{self.subject} is over.")
            return transition(step)

        return apply

    async def commit_call(self, transition: Callable[[Step, Call], T]) -> T:
        def apply(step: Step) -> T:
            call = step.state.call(self.subject)
            assert call is not None
            return transition(step, call)

        return await self.commit(apply)

    async def wait_for_retry(self) -> None:
        operation = self.driver.state.operation
        if operation is not None and operation.retries:
            await anyio.sleep(max(0.0, operation.retry_at - time.time()))

    async def retry(self, attempt: Try, error: ModelError) -> bool:
        """Account for a failed try. Return whether another is due; the driver will then start it."""
        spent, operation = attempt.spent(), self.driver.state.operation
        delay = self.driver.setup.agent.retry.delay(operation.retries + 1, error) if operation else None
        if delay is not None:
            await self.commit(
                lambda step: turns.schedule_retry(step, spent, Failure(error.kind, str(error)), delay)
            )
        return delay is not None
