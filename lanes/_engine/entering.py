"""Entering a tool's function, on the loop or in a thread, and knowing how far it has got."""

import inspect
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import anyio

from lanework.hooks.host_code import call_host, in_thread
from lanework.lanes._engine.asyncio_cancel import cancelled_once, on_asyncio
from lanework.lanes._engine.jobs import Job

Function = Callable[[], Any]
# The crash sweep's way to every function of a tool, since an inner call's tool may belong to no agent. It is
# given "tool", "recover" or "undo", the tool's name and the function, and returns the one to call.
probe: ContextVar[Callable[[str, str, Function], Function] | None] = ContextVar("probe", default=None)


def probed(role: str, name: str, function: Function) -> Function:
    wrap = probe.get()
    return function if wrap is None else wrap(role, name, function)


class Entrance:
    """One job's way into its tool's function."""

    def __init__(self, job: Job, threads: anyio.CapacityLimiter) -> None:
        self.is_entered = False
        self.is_in_thread = False
        self.timeout: anyio.CancelScope | None = None
        self._job = job
        self._threads = threads
        self._gate = threading.Lock()
        self._given_up = False

    async def enter(self, function: Function, *, is_async: bool) -> Any:
        if is_async:
            self.is_entered = True
            return await call_host(self._on_the_loop, function())
        # The wait for a free thread may outlast the ownership.
        while not (values := await call_host(self._in_a_thread, function)):
            await self._job.lane.confirm_ownership()
        # A plain function may hand back a coroutine, as a decorated async one does.
        return await call_host(self._on_the_loop, values[0])

    def give_up(self) -> bool:
        """Make sure that a thread does not begin late. Return whether one is still at work."""
        with self._gate:
            self._given_up = True
            return self.is_in_thread

    def _on_the_loop(self, value: Any) -> Any:
        if not (inspect.iscoroutine(value) and on_asyncio()):
            return value
        return cancelled_once(
            value, lambda: self._job.cancelled or bool(self.timeout and self.timeout.cancel_called)
        )

    async def _in_a_thread(self, function: Function) -> Any:
        def enter() -> Any:
            with self._gate:
                if self._given_up or not self._job.lane.may_act:
                    return []
                self.is_entered = self.is_in_thread = True
            try:
                return in_thread(function)
            finally:
                self.is_in_thread = False

        return await anyio.to_thread.run_sync(enter, abandon_on_cancel=True, limiter=self._threads)
