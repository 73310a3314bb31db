"""One try of one request, with its guards. Turns, summaries and side completions all go through here."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from anyio.lowlevel import checkpoint_if_cancelled
from attrs import evolve

from lanework.hooks import PlannedPayload, PlannedRequest, RunInfo
from lanework.hooks.host_code import call_host, describe_error
from lanework.hooks.pipeline import Pipeline
from lanework.lanes._agents.accounts import key_of
from lanework.lanes._agents.setup import OperationFailed, Setup
from lanework.lanes._engine.account_choice import Choice, choose
from lanework.lanes._engine.reply_guard import ReplyGuard
from lanework.lanes._engine.reserving import Reserve, need_of
from lanework.lanes._engine.services import Services
from lanework.lanes._records.journal import CANNOT_ACT
from lanework.lanes._records.state import Reservation
from lanework.lanes._transitions.turns import Spent
from lanework.providers import (
    AssistantMessage,
    Delta,
    Exchange,
    Message,
    Model,
    ModelError,
    ModelInfo,
    Request,
    ToolSpec,
    UsageError,
)
from lanework.providers.history import History
from lanework.providers.model import Purpose
from lanework.providers.model_checks import checked_info, checked_string


class Try:
    def __init__(
        self,
        engine: Services,
        setup: Setup,
        run: RunInfo,
        purpose: Purpose,
        guards_above: Sequence[tuple[Pipeline, RunInfo]] = (),
        before_sending: Callable[[], Awaitable[None]] = checkpoint_if_cancelled,
        reserve: Reserve | None = None,
    ) -> None:
        self._guards = [
            (each, whose)
            for each, whose in [(setup.pipeline, run), *guards_above]
            if each.has("before_request")
        ]
        self._before_sending = before_sending
        self._reserve = reserve
        self._choice: Choice | None = None
        self.reservation: Reservation | None = None
        self._engine = engine
        self._setup = setup
        self._run = run
        self._purpose = purpose
        # These say what was sent, and whether the window cut the reply short.
        self.request: Request | None = None
        self.filled_window = False
        self._reply_guard: ReplyGuard | None = None
        self._model_name = ""
        self._began = 0.0
        self._error: str | None = "cancelled"
        self._was_not_sent = False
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
        """Return the reply. `fields` are the request's, apart from those that `history` gives.

        Raises `ModelError`, or `OperationFailed` or `HookFailed` if nothing was sent.
        """
        setup, model = self._setup, self._setup.model
        if self._reserve is not None:
            options, info = fields["options"], await self._engine.describe(model)
            need = need_of(
                info, history, options, fields["thinking"], fields.get("output_schema"), setup.fast
            )
            self.reservation = await self._reserve(need)
            limit = min(need.most_output, self.reservation.output_tokens)
            fields["options"] = evolve(options, max_output_tokens=limit)
        request = self.request = Request(
            messages=history.messages(),
            system_prompt=history.system_prompt,
            tools=history.tools,
            purpose=self._purpose,
            fast=setup.fast,
            **fields,
        )
        name = self._model_name = _name_of(model)
        reply_guard = ReplyGuard(name, self._engine.limits.reply_bytes, on_delta, self._engine.post)
        exchange = Exchange(
            on_delta=reply_guard.on_delta,
            api_key=await self._api_key() if setup.agent.api_key or setup.agent.accounts else None,
            edit_payload=self._edit_payload if setup.pipeline.has("before_payload") else None,
            clients=self._engine.clients,
            cache=history.cache,
        )
        await self._before_sending()
        self._engine.check_open()
        self._reply_guard, self._began = reply_guard, time.perf_counter()
        try:
            reply = await reply_guard.generate(model, request, exchange)
        except ModelError as error:
            if self._forbidden is not None:
                raise self._forbidden from None
            self._error, self._was_not_sent = error.kind, exchange.was_not_sent is True
            self._choice = self._choice and self._choice.after(error, self._engine.now())
            raise
        self._error, self.filled_window = None, exchange.window_is_full is True
        if any(block.opaque for block in reply.content):
            reply = evolve(reply, prefix=history.prefix())
        return reply

    @property
    def was_sent(self) -> bool:
        return self._reply_guard is not None

    @property
    def has_next_account(self) -> bool:
        """Whether the try's account was limited, and another can take over."""
        return self._choice is not None and self._choice.has_next

    def spent(self, reply: AssistantMessage | None = None) -> Spent:
        assert self._reply_guard is not None
        first_token = self._reply_guard.first_token
        return Spent(
            usage=self._reply_guard.usage,
            purpose=self._purpose,
            model=reply.model if reply else self._model_name,
            duration=round(time.perf_counter() - self._began, 3),
            first_token=None if first_token is None else round(first_token - self._began, 3),
            error=self._error,
            account=None if self._choice is None else self._choice.use,
            was_not_sent=self._was_not_sent,
            reservation=None if self.reservation is None else self.reservation.id,
        )

    async def _api_key(self) -> str | None:
        if accounts := self._setup.agent.accounts:
            self._choice = await choose(self._engine, accounts, self._model_name, self._run)
        if self._choice is not None:
            try:
                return await key_of(self._choice.account, self._run.context)
            except UsageError as error:
                raise OperationFailed("auth", str(error)) from error
        if self._setup.agent.api_key is None:
            return None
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
        self._was_not_sent = True
        edited = await self._setup.pipeline.before_payload(payload)
        try:
            await self._before_sending()
        except CANNOT_ACT as error:
            # This passes through the model, whose own errors of these types must only fail its request.
            self._forbidden = error
            raise
        self._was_not_sent = False
        return edited


async def describe_model(model: Model) -> ModelInfo:
    """Ask a model about itself. Raises `OperationFailed`, whatever the model raises or hands back."""
    name = _name_of(model)
    try:
        return checked_info(await call_host(model.describe))
    except Exception as error:
        raise OperationFailed("unknown", f"{name} failed in describe(): {describe_error(error)}") from error


def _name_of(model: Model) -> str:
    try:
        return checked_string(model.name, f"The name of a {type(model).__name__}")
    except UsageError as error:
        raise OperationFailed("unknown", str(error)) from None
