"""What the adapters share: keys, the request body, accounting, and keeping keys out of errors."""

import json
import os
import re
from abc import abstractmethod
from collections.abc import Hashable
from typing import Any, ClassVar, cast

from attrs import evolve

from lanework.providers.adapters.address import is_http_url, server_url
from lanework.providers.adapters.blame import refused_part
from lanework.providers.adapters.body import EncodedHistory, Json, Part, assemble
from lanework.providers.adapters.extra_body import with_extra_body
from lanework.providers.adapters.failures import NotConnected, ServerError, without_secrets
from lanework.providers.adapters.levels import Levels
from lanework.providers.adapters.prices import Listing, cost_of_reply, find_listing
from lanework.providers.adapters.reply import ReplyReader
from lanework.providers.adapters.think_tags import ThinkTags
from lanework.providers.adapters.transport import Api, Server, ServerPool, check_headers, fits_header
from lanework.providers.encoding import checked_json, dumps
from lanework.providers.errors import ModelError, UsageError
from lanework.providers.messages import AssistantMessage, Usage
from lanework.providers.model import Delta, Exchange, Model, ModelInfo, Request
from lanework.providers.price import Price
from lanework.providers.profiles import Profile
from lanework.providers.vendors import is_makers_server, profile_in_effect, vendor_at

_SECRET_HEADER = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)
_ASK_FOR_JSON = "Give your final answer as JSON alone, valid for this JSON Schema:"

# Anthropic documents up to some 700 for its instructions on tools, which is the most that is known.
_MOST_ADDED_TOKENS = 1000


class HttpModel(Model):
    """A model behind a streaming HTTP API. Subclasses encode requests and read events."""

    _vendor: ClassVar[Profile]  # the row that applies when no other is given
    _api: ClassVar[Api]
    _pool_class: ClassVar[type[ServerPool]] = ServerPool
    _path: ClassVar[str]
    _history_field: ClassVar[str]

    def __init__(
        self,
        id: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        context_window: int | None = None,
        images: bool = True,
        extra_body: dict[str, Any] | None = None,
        profile: Profile | None = None,
        price: Price | None = None,
    ) -> None:
        if not isinstance(id, str) or not id.strip():
            raise UsageError(f"{type(self).__name__} needs a model id, not {id!r}.")
        if base_url is not None and not is_http_url(base_url):
            raise UsageError("base_url must be a URL that starts with http:// or https://.")
        if api_key is not None and not isinstance(api_key, str):
            raise UsageError(f"api_key must be a string, not a {type(api_key).__name__}.")
        if context_window is not None and (type(context_window) is not int or context_window < 1):
            raise UsageError(f"context_window must be a positive number of tokens, not {context_window!r}.")
        if not isinstance(extra_body, dict | None) or {"model", "stream", self._history_field} & set(
            extra_body or ()
        ):
            raise UsageError(f"extra_body must be a dict without model, stream or {self._history_field}.")
        if not isinstance(profile, Profile | None):
            raise UsageError(f"profile must be a Profile, not {profile!r:.80}.")
        if not isinstance(price, Price | None):
            raise UsageError(f"price must be a Price, such as Price(input=1, output=5), not {price!r:.80}.")
        self.id = id
        self.profile = profile
        self.name = f"{self._address().prefix or self._vendor.prefix}/{id}"
        self._price = price
        self._base_url = base_url
        self._api_key = api_key
        self._context_window = context_window
        self._images = images
        self._extra_body: Json = checked_json(extra_body or {}, "extra_body")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    @abstractmethod
    def _levels(self) -> Levels:
        """Return the thinking levels that the model takes."""

    @abstractmethod
    def _fields(self, request: Request) -> Json:
        """Return the body without the conversation. Fields that are None are not sent."""

    @abstractmethod
    def _encode(self, part: Part, variant: Hashable) -> list[Json]:
        """Return the wire form of a message or a round of results. It depends on nothing else."""

    @abstractmethod
    def _reader(self, fields: Json) -> ReplyReader:
        """Return a reader for the reply to a request with these fields."""

    def _variant(self, fields: Json, request: Request) -> Hashable:
        """Return whatever, beside a message itself, decides how it is encoded."""
        return None

    def _address(self) -> Profile:
        """Return the row that says where the server is and which key it gets."""
        if self.profile and (self.profile.prefix or self.profile.base_url):
            return self.profile
        return self._vendor

    def _guessed_rules(self) -> Profile:
        """Return the row whose rules apply when no profile is given. Its address and key are not used."""
        return vendor_at(self._url()) or self._vendor

    def _profile(self) -> Profile:
        """Return the profile in effect."""
        return profile_in_effect(self.profile or self._guessed_rules(), self._address(), self.id)

    def _request_path(self) -> str:
        """Return the path below the base URL. It may have a query."""
        return self._path

    def _server(self) -> Server:
        """Return all that a pool of connections depends on. Models with equal servers share one."""
        address = self._address()
        is_api_vendor = address.key_variables == self._vendor.key_variables
        return Server(self._api, self._url(), key_header=address.key_header, is_api_vendor=is_api_vendor)

    def _headers(self, request: Request) -> dict[str, str]:
        return {name.lower(): value.strip() for name, value in request.options.headers.items()}

    async def describe(self) -> ModelInfo:
        listing = await self._listing()
        window = self._context_window or listing.context_window
        return ModelInfo(
            self.name,
            context_window=window,
            images=self._images,
            thinking_levels=self._levels(),
            profile=self._profile(),
            price=self._price or listing.price,
            fast_price=self._price or listing.fast_price,
            added_tokens=_MOST_ADDED_TOKENS,
        )

    async def generate(self, request: Request, exchange: Exchange) -> AssistantMessage:
        key = self._key(exchange)
        if not is_http_url(self._url()):
            variables = self._address().url_variables
            source = next(filter(os.environ.get, variables), variables[0] if variables else "base_url")
            raise ModelError("invalid_request", f"{source} must start with http:// or https://.")
        check_headers(request.options.headers)
        if request.output_schema is not None and await self._may_ignore_schema():
            note = f"{_ASK_FOR_JSON}\n{dumps(request.output_schema)}"
            request = evolve(request, system_prompt=f"{request.system_prompt}\n\n{note}".lstrip())
        fields = {"model": self.id, "stream": True, **self._fields(request)}
        fields = with_extra_body(fields, self._extra_body, request.purpose)
        fields = {name: value for name, value in fields.items() if value is not None}
        body = await self._body(fields, request, exchange)
        try:
            return await self._send(body, key, self._reader(fields), request, exchange)
        except ModelError as error:
            exchange.was_not_sent = isinstance(error, NotConnected)
            if isinstance(error, ServerError):
                is_listed = (await self._listing()).found is not None
                error.refused = refused_part(
                    error, request, fields, body_bytes=len(body), is_listed=is_listed
                )
            headers = request.options.headers.items()
            secrets = [word for name, text in headers if _SECRET_HEADER.search(name) for word in text.split()]
            failure = without_secrets(error, [key, *secrets])
        # Raised out here, so that no chained exception holds what the server said.
        raise failure

    async def _may_ignore_schema(self) -> bool:
        """llama.cpp, for one, enforces a schema on Chat Completions and silently drops it on other APIs."""
        if self._vendor.protocol == "chat" or self.profile or is_makers_server(self._url()):
            return False
        return (await self._listing()).found is None

    def _url(self) -> str:
        return server_url(self._base_url, self._address())

    async def _listing(self) -> Listing:
        return await find_listing(self._address().price_list, self.id, self._url())

    def _key(self, exchange: Exchange) -> str:
        """Return the key, which is empty if there is none and the server needs none."""
        address = self._address()
        variables = address.key_variables
        for key in (exchange.api_key, self._api_key, *map(os.environ.get, variables)):
            if key and key.strip():
                if not fits_header(key.strip()):
                    raise ModelError("auth", f"The API key for {self.name} is not one line of ASCII text.")
                return key.strip()
        if not address.needs_key:
            return ""
        advice = f"Set {variables[0]} or pass api_key=." if variables else "Pass api_key=."
        if address.base_url and self._url() != address.base_url:
            advice += " If the server needs none, any value will do."
        raise ModelError("auth", f"No API key for {self.name}. {advice}")

    def _chunks(self, fields: Json, request: Request, exchange: Exchange) -> list[bytes]:
        variant = self._variant(fields, request)
        history: EncodedHistory = exchange.cache.setdefault((type(self), variant), EncodedHistory())
        return history.update(request.messages, lambda part: self._encode(part, variant))

    async def _body(self, fields: Json, request: Request, exchange: Exchange) -> bytes:
        body = assemble(fields, self._history_field, self._chunks(fields, request, exchange))
        if exchange.edit_payload is None:
            return body
        edited = await exchange.edit_payload(json.loads(body))
        try:
            return dumps(edited).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise ModelError("invalid_request", f"The edited request body is not JSON: {error}") from None

    async def _send(
        self, body: bytes, key: str, reader: ReplyReader, request: Request, exchange: Exchange
    ) -> AssistantMessage:
        listing = await self._listing()
        profile = self._profile()
        tags = ThinkTags(enabled=profile.think_tags and not is_makers_server(self._url()))

        def report(deltas: list[Delta]) -> bool:
            deltas = tags.sort(deltas)
            for delta in deltas:
                exchange.on_delta(delta)
            return bool(deltas)

        server = self._server()
        pool = exchange.clients.get((self._pool_class, server))
        if pool is None:
            pool = exchange.clients[self._pool_class, server] = self._pool_class(server)
        try:
            await cast(ServerPool, pool).stream(
                self._request_path(),
                body,
                key=key,
                headers=self._headers(request),
                options=request.options,
                reader=reader,
                report=report,
            )
        finally:
            # A try that fails or is aborted costs money too.
            if reader.usage is not None:
                cost = cost_of_reply(reader.usage, reader, self._price, listing, dict(profile.tool_prices))
                exchange.usage = evolve(reader.usage, cost=cost)
        if reader.usage is None and reader.stop is not None:
            exchange.usage = Usage(cost=None)
        reply = reader.message(self.name, exchange.usage)
        reply, last_deltas = tags.finish(reply)
        for delta in last_deltas:
            exchange.on_delta(delta)
        window = self._context_window or listing.context_window
        is_full = reply.stop == "length" and window is not None and reply.usage.total >= window * 0.99
        # Some servers never refuse a long request: they fill the window and stop at once.
        if is_full and not reply.content:
            raise ModelError("context_overflow", f"The request fills the window of {window} tokens.")
        exchange.window_is_full = is_full or reader.window_is_full
        return reply
