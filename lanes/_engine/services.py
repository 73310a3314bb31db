"""What the parts below the engine may ask of it. `Engine` has these members, and describes them."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol

import anyio
from anyio import TaskHandle

from lanework.hooks import RunInfo
from lanework.lanes._agents.agent import Agent
from lanework.lanes._context.branch import Branch
from lanework.lanes._engine.partial_saver import PartialSaver
from lanework.lanes._engine.suspects import Suspects
from lanework.lanes._records.events import Event
from lanework.lanes._records.journal import Journal, T, Then
from lanework.lanes._records.limits import Limits
from lanework.lanes._records.quotas import Quota
from lanework.lanes._tools.sources import Holder
from lanework.lanes._transitions.step import Step, Transition
from lanework.providers import LaneworkError, Model, ModelInfo
from lanework.providers.model import Closable


class Services(Protocol):
    """What a job may use. Nothing here starts or stops other work."""

    journal: Journal
    limits: Limits
    quotas: tuple[Quota, ...]
    agents: dict[str, Agent]
    clients: dict[object, Closable]
    sources: Holder
    tool_threads: anyio.CapacityLimiter
    partials: PartialSaver
    post: Callable[[Callable[[], None]], None]
    now: Callable[[], float]
    closing: bool
    stopped: LaneworkError | None

    def check_open(self) -> None: ...
    def agent(self, name: str) -> Agent: ...
    async def run_info(self, session: str, lane: str, run_id: str | None) -> RunInfo: ...
    async def describe(self, model: Model) -> ModelInfo: ...
    async def branch(self, session: str, lane: str, tip: str | None) -> Branch: ...
    def report(self, session: str, lane: str | None, handler: str, error: BaseException) -> None: ...

    def apply(
        self, session: str, lane: str, transition: Callable[[Step], T], *, epoch: int | None = None
    ) -> Awaitable[T]: ...

    def apply_soon(
        self, session: str, lane: str, transition: Transition, epoch: int, then: Then | None = None
    ) -> None: ...

    def publish_live(
        self, session: str, lane: str, kind: type[Event], run: str | None, fields: dict[str, Any]
    ) -> None: ...


class Supervisor(Services, Protocol):
    """What a driver may use as well: it starts jobs, and says when work cannot go on."""

    suspects: Suspects

    def spawn(self, function: Callable[..., Coroutine[Any, Any, None]], *args: Any) -> TaskHandle[None]: ...
    def give_up(self, session: str, epoch: int, cause: BaseException) -> None: ...
    def quarantine(self, cause: BaseException) -> None: ...
