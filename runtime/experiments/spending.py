"""The cost cap."""

import contextlib
from collections.abc import Iterable, Iterator

import anyio

from lanework.hooks import PlannedRequest
from lanework.providers import Usage


class Meter:
    """Adds up what is spent, and holds every request back once the cap is reached or cannot be kept."""

    def __init__(self, cap: float | None, earlier: Iterable[Usage]) -> None:
        self.cap = cap
        self._spent = 0.0
        self._unpriced: str | None = None
        self._waiters: dict[str, anyio.CancelScope] = {}
        for usage in earlier:
            self.add(usage)

    def add(self, usage: Usage, model: str | None = None) -> None:
        if usage.cost is not None:
            self._spent += usage.cost
        elif usage.total:
            self._unpriced = self._unpriced or model or "an earlier request"

    @property
    def stop_reason(self) -> str | None:
        if self.cap is None:
            return None
        if self._unpriced is not None:
            return f"The price of {self._unpriced} is unknown, so the cost cap cannot be kept."
        if self._spent >= self.cap:
            return f"The cost cap of ${self.cap:g} was reached, with ${self._spent:.4f} spent."
        return None

    @contextlib.contextmanager
    def until_held(self, session: str) -> Iterator[None]:
        """Leave the block if a request of the session is held back."""
        with anyio.CancelScope() as self._waiters[session]:
            try:
                yield
            finally:
                del self._waiters[session]

    async def cost_cap(self, request: PlannedRequest) -> None:
        """A refusal would fail the run, or a sub-agent's. A held run is suspended on close, and can go on."""
        if self.stop_reason is not None:
            if waiter := self._waiters.get(request.run.session):
                waiter.cancel()
            await anyio.sleep_forever()
