"""One try of one request, with its guards. Turns, summaries and side completions all go through here."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from anyio.lowlevel import checkpoint_if_cancelled
from attrs import evolve

from lanework.hooks import PlannedPayload, PlannedRequest, RunInfo
from lanework.hooks.host_code import call_host, describe_error
from lanework.hooks.pipeline import HookFailed, Pipeline
from lanework.lanes.journal import CANNOT_ACT
from lanework.lanes.setup import OperationFailed, Setup
from lanework.lanes.transitions.turns import Spent
from lanework.providers import (
    AssistantMessage,
    Delta,
    Exchange,
    Message,
    Model,
    ModelError,
    Request,
    Text,
    Thinking,
    ToolCall,
    ToolSpec,
    UsageError,
)
from lanework.providers.encoding import checked_json
from lanework.providers.history import History
from lanework.providers.model import Purpose

if TYPE_CHECKING:
    from lanework.lanes.engine import Engine


class Try:
    def __init__(
        self,
        engine: "Engine",
        setup: Setup,
        run: RunInfo,
        purpose: Purpose,
        guards_above: Sequence[tuple[Pipeline, RunInfo]] = (),
        before_sending: Callable[[], Awaitable[None]] = checkpoint_if_cancelled,
    ) -> None:
        self._guards = [
            (each, whose)
            for each, whose in [(setup.pipeline, run), *guards_above]
            if each.has("before_request")
        ]
        self._before_sending = before_sending
        self._engine = engine
        self._setup = setup
        self._run = run
        self._purpose = purpose
        self._exchange: Exchange | None = None
        self._began = 0.0
        self._first_token: list[float] = []
        self._error: str | None = "cancelled"
        self._forbidden: BaseException | None = None

    def plan(
        self, system_prompt: str, messages: Sequence[Message], tools: tuple[ToolSpec, ...] = ()
    ) -> PlannedRequest:
        return PlannedRequest(
            run=self._run,
            purpose=self._purpose,
            model=self._setup.model.name,
            system_prompt=system_prompt,
            messages=messages,
            tools=tools,
        )

    async def guard(
        self, system_prompt: str, messages: Sequence[Message], tools: tuple[ToolSpec, ...] = ()
    ) -> None:
        for pipeline, run in self._guards:
            if refusal := await pipeline.before_request(
                evolve(self.plan(system_prompt, messages, tools), run=run)
            ):
                raise OperationFailed(refusal.kind, refusal.reason)

    async def send(
        self, history: History, on_delta: Callable[[Delta], None] | None = None, **fields: Any
    ) -> AssistantMessage:
        """Return the reply. Raises `ModelError`, or `OperationFailed` or `HookFailed` if nothing was sent."""
        setup, model = self._setup, self._setup.model
        request: Request = setup.request(
            history.messages(),
            system_prompt=history.system_prompt,
            tools=history.tools,
            purpose=self._purpose,
            **fields,
        )

        # Were this to refer to the try, each turn would leave a cycle for the garbage collector.
        first_token = self._first_token

        def note_delta(delta: Delta) -> None:
            if not first_token:
                first_token.append(time.perf_counter())
            if on_delta is not None:
                on_delta(delta)

        exchange = Exchange(
            on_delta=note_delta,
            api_key=await self._api_key() if setup.agent.api_key else None,
            edit_payload=self._edit_payload if setup.pipeline.has("before_payload") else None,
            clients=self._engine.clients,
            cache=history.cache,
        )
        await self._before_sending()
        self._engine.check_open()
        self._exchange, self._began = exchange, time.perf_counter()
        try:
            reply = await _generate(model, request, exchange)
        except ModelError as error:
            if self._forbidden is not None:
                raise self._forbidden from None
            self._error = error.kind
            raise
        self._error = None
        signed = any(block.opaque for block in reply.content)
        if signed or not reply.model:
            reply = evolve(
                reply, model=reply.model or model.name, prefix=history.prefix() if signed else None
            )
        return reply

    @property
    def was_sent(self) -> bool:
        return self._exchange is not None

    def spent(self, reply: AssistantMessage | None = None) -> Spent:
        assert self._exchange is not None
        return Spent(
            usage=self._exchange.usage,
            purpose=self._purpose,
            model=reply.model if reply else self._setup.model.name,
            duration=round(time.perf_counter() - self._began, 3),
            first_token=round(self._first_token[0] - self._began, 3) if self._first_token else None,
            error=self._error,
        )

    async def _api_key(self) -> str | None:
        assert self._setup.agent.api_key is not None
        try:
            key = await call_host(self._setup.agent.api_key, self._run.context, self._setup.model.name)
        except Exception as error:
            # The message is left out, since it may quote the key.
            raise OperationFailed("auth", f"The api_key callback raised {type(error).__name__}.") from error
        if not isinstance(key, str | None):
            raise OperationFailed(
                "auth", f"The api_key callback returned a {type(key).__name__}, not a string."
            )
        return key

    async def _edit_payload(self, body: dict[str, Any]) -> dict[str, Any]:
        payload = PlannedPayload(
            run=self._run, purpose=self._purpose, model=self._setup.model.name, body=body
        )
        edited = await self._setup.pipeline.before_payload(payload)
        try:
            await self._before_sending()
        except CANNOT_ACT as error:
            # This passes through the model, whose own errors of these types must only fail its request.
            self._forbidden = error
            raise
        return edited


async def _generate(model: Model, request: Request, exchange: Exchange) -> AssistantMessage:
    try:
        reply = _storable(await call_host(model.generate, request, exchange))
    except (ModelError, HookFailed):
        raise
    except Exception as error:
        raise ModelError("unknown", f"{model.name} failed: {describe_error(error)}") from error
    exchange.usage = reply.usage
    if reply.is_fragment:
        raise ModelError("unknown", reply.error or f"{model.name} did not finish its reply.")
    return reply


def _storable(reply: object) -> AssistantMessage:
    """Arguments that cannot be stored fail their own call, and not the whole reply."""
    if not isinstance(reply, AssistantMessage):
        raise TypeError(f"it returned a {type(reply).__name__}, not an AssistantMessage")
    content = list(reply.content)
    for position, block in enumerate(content):
        if isinstance(block, ToolCall):
            try:
                if not isinstance(checked_json(block.args, "The arguments"), dict):
                    raise UsageError(repr(block.args))
            except UsageError as error:
                content[position] = evolve(block, args={}, malformed=str(error))
                reply = evolve(reply, content=content)
    return reply


class PartialReply:
    """The deltas of one try so far."""

    def __init__(self, run_id: str, turn: int, model: str) -> None:
        self.run_id = run_id
        self.turn = turn
        self._model = model
        self._blocks: dict[int, tuple[Delta, list[str]]] = {}

    def add(self, delta: Delta) -> None:
        first, parts = self._blocks.setdefault(delta.index, (delta, []))
        if delta.name and not first.name:
            self._blocks[delta.index] = delta, parts
        parts.append(delta.text)

    def message(self) -> AssistantMessage | None:
        content: list[Text | Thinking | ToolCall] = []
        for first, parts in self._blocks.values():
            parts[:] = ["".join(parts)]
            if first.kind == "tool_call":
                content.append(ToolCall(first.name, malformed=parts[0]))
            else:
                content.append(Text(parts[0]) if first.kind == "text" else Thinking(parts[0]))
        return AssistantMessage(content, model=self._model, stop="aborted") if content else None
