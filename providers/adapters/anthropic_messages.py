"""The Anthropic Messages API."""

import json
from collections.abc import Hashable
from typing import Any

from attrs import evolve

from lanework.providers import vendors
from lanework.providers.adapters import anthropic_options
from lanework.providers.adapters.anthropic_encoder import encode
from lanework.providers.adapters.anthropic_reader import MessagesReader
from lanework.providers.adapters.anthropic_replay import Replay, head_of
from lanework.providers.adapters.anthropic_server_tools import definition
from lanework.providers.adapters.base import HttpModel
from lanework.providers.adapters.body import Json, Part, assemble
from lanework.providers.adapters.levels import Levels, claude_levels, claude_version, nearest_level
from lanework.providers.adapters.loading import load_in_thread
from lanework.providers.adapters.notices import warn_once
from lanework.providers.adapters.reply import ReplyReader
from lanework.providers.adapters.transport import Api
from lanework.providers.encoding import dumps
from lanework.providers.errors import ModelError
from lanework.providers.loaded_tools import LateTools
from lanework.providers.memory_tool import MEMORY_TOOL
from lanework.providers.messages import AssistantMessage, ProviderToolCall, ToolResultMessage
from lanework.providers.model import Exchange, ModelInfo, Request
from lanework.providers.price import Price
from lanework.providers.profiles import Profile
from lanework.providers.schema_subset import schema_subset

_CACHE_MARKER = {"type": "ephemeral"}
_FAST_MODE_BETA = "fast-mode-2026-02-01"
_MIN_BUDGET = 1024
_BUDGETS = {"minimal": _MIN_BUDGET, "low": 2048, "medium": 8192, "high": 16384}
# A request whose history holds calls has to define some tool.
_STAND_IN_TOOL = {"name": "no_tools", "description": "Never call this.", "input_schema": {"type": "object"}}
# The server words its prompt otherwise once any tool is deferred, so one is deferred from the first request.
_DEFERRED_STAND_IN = _STAND_IN_TOOL | {"name": "no_deferred_tool", "defer_loading": True}


class _Body(bytes):
    """A request's body, with what the reader of its reply must know of it."""

    prefix: str
    open_uses: list[Json]


class AnthropicModel(HttpModel):
    """A model on the Anthropic Messages API, named "anthropic/<id>".

    Nothing is sent, and no key is needed, until the first request.

    Example:
        agent = Agent(model=AnthropicModel("claude-sonnet-4-6", extra_body={"service_tier": "auto"}))

    Args:
        id: The provider's id of the model, without a prefix. It does not have to be a known one.
        base_url: By default `ANTHROPIC_BASE_URL`, or else Anthropic's own server.
        api_key: By default `ANTHROPIC_API_KEY` or `ANTHROPIC_AUTH_TOKEN`. An agent's key callback
            outranks it.
        context_window: The window in tokens. By default it is looked up, and may be unknown.
        images: False for a model that takes no images, which then gets a note in place of each.
        extra_body: Fields to add to each request, other than `model`, `stream` and `messages`. A value of
            None removes a field.
        profile: The vendor's address and rules, for a server that has its own.
        price: Used in place of the price list's.
        adaptive_thinking: Whether thinking is set by effort, and not by a budget of tokens. By default the
            id decides.

    Raises:
        UsageError: The id is empty, or an option is wrong.

    Notes:
        Models before Claude 4.6 think on a budget of 1,024 ("minimal") to 16,384 tokens ("high"), which is
        cut down to leave 1,024 tokens of the output limit for the answer. Signed thinking goes back only
        while the model, tools, system prompt and earlier messages are sent as they were. That is judged after
        `extra_body` and `before_payload`, so a hook that makes the same change every time keeps it.

        From 4.1, `top_p` gives way to `temperature`. A `temperature` above 1 is left out. While the model
        thinks, so are any `temperature` and a `top_p` below 0.95. In native output, constraints such as
        `minimum` become descriptions, and are still validated.

        A provider tool's use whose result comes in a later reply shows as two `ProviderToolCall`s. One that
        is still open when a person speaks is not sent again. Code runs in the same container until the server
        has lost it.
    """

    _vendor = vendors.ANTHROPIC
    _path = "/v1/messages"
    _history_field = "messages"
    _api = Api(
        headers=(("accept", "application/json"), ("anthropic-version", "2026-10-21")),
        more_headers_variable="ANTHROPIC_CUSTOM_HEADERS",
        key_header="x-api-key",
    )

    def __init__(
        self,
        id: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        context_window: int | None = None,
        images: bool = True,
        extra_body: dict[str, Any] | None = None,
        adaptive_thinking: bool | None = None,
        profile: Profile | None = None,
        price: Price | None = None,
    ) -> None:
        super().__init__(
            id,
            base_url=base_url,
            api_key=api_key,
            context_window=context_window,
            images=images,
            extra_body=extra_body,
            profile=profile,
            price=price,
        )
        self._version = claude_version(id) or (0, 0)
        self._adaptive = self._version >= (4, 6) if adaptive_thinking is None else adaptive_thinking

    async def describe(self) -> ModelInfo:
        info = await super().describe()
        # Other models that are served on this API may drop a document without a word, so they get its text.
        # An ARN names one of Bedrock's inference profiles.
        is_claude = "claude" in self.id.lower() or self.id.startswith("arn:")
        return evolve(
            info,
            files=info.profile.files if is_claude and not self._is_before(3, 5) else (),
            native_output=info.profile.native_output and not self._is_before(4, 1),
        )

    async def generate(self, request: Request, exchange: Exchange) -> AssistantMessage:
        if request.fast and "speed" in self._profile().refused_fields:
            request = evolve(request, fast=False)
        if request.output_schema is not None:
            subset = schema_subset(request.output_schema, self._profile())
            schema = await load_in_thread(lambda: anthropic_options.enforceable(subset))
            request = evolve(request, output_schema=schema)
        try:
            return await super().generate(request, exchange)
        except ModelError as error:
            # Nothing says for how long a container is kept. Its id is stored as reasoning is, in `opaque`.
            if error.kind == "invalid_request" and "container" in str(error).lower():
                error.refused = "reasoning"
            raise

    def _is_before(self, major: int, minor: int) -> bool:
        """Whether the id names an older version. One that names none is given the benefit of the doubt."""
        return (0, 0) < self._version < (major, minor)

    def _levels(self) -> Levels:
        return claude_levels(self.id, adaptive=self._adaptive)

    def _fields(self, request: Request) -> Json:
        max_tokens = request.options.max_output_tokens or (32_000 if self._version >= (3, 7) else 8192)
        fields: Json = {"max_tokens": max_tokens, **self._thinking(request, max_tokens)}
        thinking = self._kind_of_thinking(fields)
        fields |= self._tools(request, thinking)
        fields |= anthropic_options.sampling(request.options, self._version, thinking)
        if request.output_schema is not None:
            output_format = {"type": "json_schema", "schema": request.output_schema}
            fields.setdefault("output_config", {})["format"] = output_format
        # One marker ends the part that sessions share. The other moves with the conversation.
        if request.system_prompt.strip():
            fields["system"] = [
                {"type": "text", "text": request.system_prompt, "cache_control": _CACHE_MARKER}
            ]
        elif request.tools:
            at_the_start = [tool for tool in fields["tools"] if not tool.get("defer_loading")]
            at_the_start[-1]["cache_control"] = _CACHE_MARKER
        if request.purpose != "summary":  # never sent twice, so not worth the price of a cache write
            fields["cache_control"] = _CACHE_MARKER
        if request.fast:
            fields["speed"] = "fast"
        return fields

    def _thinking(self, request: Request, max_tokens: int) -> Json:
        level = nearest_level(request.thinking, self._levels())
        if level is None:
            return {}
        if level == "off":
            return {"thinking": {"type": "disabled"}}
        if self._adaptive:
            return {
                "thinking": {"type": "adaptive", "display": "summarized"},
                "output_config": {"effort": level},
            }
        budget = min(_BUDGETS[level], max_tokens - _MIN_BUDGET)  # leaves room for an answer
        return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget >= _MIN_BUDGET else {}

    def _kind_of_thinking(self, fields: Json) -> str:
        thinking = self._extra_body.get("thinking", fields.get("thinking"))
        return str(thinking.get("type")) if isinstance(thinking, dict) else "disabled"

    def _tools(self, request: Request, thinking: str) -> Json:
        # Otherwise the server holds long arguments back, which looks like a stall.
        eager = {"eager_input_streaming": True} if self._version >= (4, 0) else {}
        tools, late = self._provider_tools(request), LateTools.of(request).names
        for spec in request.tools:
            if (spec.name, spec.description) == (
                MEMORY_TOOL.name,
                MEMORY_TOOL.description,
            ) and self._version >= (4, 0):
                tools.append({"type": "memory_20250818", "name": spec.name})
                continue
            wire = {"name": spec.name, "description": spec.description, "input_schema": spec.parameters}
            deferring = {"defer_loading": True} if spec.name in late else {}
            tools.append({**wire, **eager, **deferring})
        if request.late_tools:
            tools.append(_DEFERRED_STAND_IN)
        if not tools:
            has_calls = any(isinstance(message, ToolResultMessage) for message in request.messages)
            return {"tools": [_STAND_IN_TOOL], "tool_choice": {"type": "none"}} if has_calls else {}
        # Thinking on a budget rules out a forced call. Adaptive thinking does not, before version 5.1.
        can_force = thinking != "enabled" and (self._version < (5, 1) or "haiku" in self.id)
        choice = anthropic_options.tool_choice(request.options.tool_choice, tools, can_force=can_force)
        runs_code = any(tool.get("type", "").startswith("code_execution") for tool in tools)
        return {
            "tools": tools,
            "tool_choice": choice,
            "container": _container(request) if runs_code else None,
        }

    def _provider_tools(self, request: Request) -> list[Json]:
        keeps_state = self._version >= (4, 5) and "haiku-4" not in self.id
        tools = []
        for tool in request.provider_tools:
            if tool.type not in self._profile().server_tools or self._is_before(3, 5):
                warn_once(f"{self.name} has no {tool.type} tool, so it is left out.")
            elif any(own.name == tool.type for own in request.tools):
                warn_once(f"{self.name}'s {tool.type} is left out, since the agent has a tool of that name.")
            else:
                tools.append(definition(tool, "20260120" if keeps_state else "20250825"))
        return tools

    def _headers(self, request: Request) -> dict[str, str]:
        headers = super()._headers(request)
        if request.fast:
            headers["anthropic-beta"] = ",".join(
                filter(None, [headers.get("anthropic-beta"), _FAST_MODE_BETA])
            )
        return headers

    def _variant(self, fields: Json, request: Request) -> Hashable:
        return LateTools.of(request)

    def _encode(self, part: Part, variant: Hashable) -> list[Json]:
        return encode(part, variant if isinstance(variant, LateTools) else LateTools())

    async def _body(self, fields: Json, request: Request, exchange: Exchange) -> bytes:
        if exchange.edit_payload is None:
            return _checked_body(fields, self._chunks(fields, request, exchange), request, exchange.cache)
        edited = await super()._body(fields, request, exchange)
        try:
            fields = json.loads(edited)
            chunks = [dumps(message).encode() for message in fields.pop("messages")]
            return _checked_body(fields, chunks, request, {})
        except (LookupError, TypeError, AttributeError):
            return edited  # A hook made something else of it, which only its server can judge.

    def _reader(self, fields: Json) -> ReplyReader:
        return MessagesReader()

    async def _send(
        self, body: bytes, key: str, reader: ReplyReader, request: Request, exchange: Exchange
    ) -> AssistantMessage:
        if isinstance(body, _Body) and isinstance(reader, MessagesReader):
            reader.follow(body.prefix, body.open_uses)
        return await super()._send(body, key, reader, request, exchange)


def _checked_body(fields: Json, chunks: list[bytes], request: Request, cache: dict[object, Any]) -> bytes:
    head = head_of(fields)
    replay = cache.get(Replay)
    if replay is None or replay.head != head or replay.source is not chunks:
        replay = cache[Replay] = Replay(head, chunks, fields.get("tools"))
    replay.catch_up(request)
    body = _Body(assemble(fields, "messages", replay.chunks))
    body.prefix, body.open_uses = replay.prefix, list(replay.open_uses.values())
    return body


def _container(request: Request) -> str | None:
    """Return the id of the sandbox that the model used last, so that it finds its files again."""
    for message in reversed(request.messages):
        for block in message.content:
            if isinstance(block, ProviderToolCall) and block.opaque and "container" in block.opaque:
                return str(block.opaque["container"])
    return None
