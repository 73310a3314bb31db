"""One streamed POST through an official SDK's client, under our own deadlines."""

import importlib
import json
import math
import re
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import anyio
from attrs import frozen

from lanework.providers.adapters.failures import NotConnected, http_failure
from lanework.providers.adapters.loading import load_in_thread
from lanework.providers.adapters.reply import ReplyReader
from lanework.providers.errors import ModelError
from lanework.providers.model import RequestOptions

if TYPE_CHECKING:
    import httpx2

_CONNECT_TIMEOUT = 15.0
# After a whole reply, how long to wait for the end of the body so that the connection can be reused.
_LINGER = 0.25
# Moving a deadline is dear, so it goes this much of the timeout further, and most deltas leave it alone.
_STALL_SLACK = 0.001
# An SDK's other headers come from its own vendor's variables, such as OPENAI_ORG_ID, and may be secret.
_HARMLESS_HEADER = re.compile("accept|content-type|user-agent|anthropic-version|x-stainless-.*")


@frozen(kw_only=True)
class Sdk:
    module: str
    client_class: str
    key_header: str = ""  # empty for a bearer token


@frozen
class Server:
    """Where requests go. Unless it `is_sdk_vendor`, it gets nothing that the SDK finds in the environment."""

    sdk: Sdk
    url: str
    key_header: str = ""
    is_sdk_vendor: bool = True


class ServerPool:
    """One pool of connections to one server, shared by every key.

    For another client or way of signing in, override `_new_client` and `_client_for`, and `_post` if that
    client is not called as OpenAI's and Anthropic's are. For another framing, override `_events`.
    """

    def __init__(self, server: Server) -> None:
        self._server = server
        self._sdk = server.sdk
        # The SDKs join a path to the end of the base URL, even if that is a query.
        self._base_url, _, self._query = server.url.partition("?")
        self._host = urlsplit(server.url).netloc.rpartition("@")[2]
        self._opening = anyio.Lock()
        self._client: Any = None

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await client.close()

    async def stream(
        self,
        path: str,
        body: bytes,
        *,
        key: str,
        headers: dict[str, str],
        options: RequestOptions,
        reader: ReplyReader,
        after_event: Callable[[], None],
    ) -> None:
        """Send `body` and feed `reader` until the stream ends."""
        # The SDKs look in the environment for a key if they are given none.
        client = await self._client_for(key or "none")
        headers = self._key_headers(client, key) | headers
        if self._query:
            path += ("&" if "?" in path else "?") + self._query
        from lanework.providers.adapters.bounded_body import body_of

        with anyio.move_on_after(options.timeout) as whole, anyio.CancelScope() as stall:

            def on_event(name: str, data: str) -> None:
                progress = reader.progress
                _feed(reader, name, data)
                received.make_room_for(reader.deltas)
                after_event()
                if reader.progress != progress:
                    due = anyio.current_time() + options.stall_timeout
                    if stall.deadline < due:
                        stall.deadline = due + options.stall_timeout * _STALL_SLACK

            stall.deadline = anyio.current_time() + options.stall_timeout
            response = await self._post(client, path, body, headers)
            received = body_of(response)
            try:
                await self._read(response, reader, on_event)
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
        if reader.stop is None and whole.cancelled_caught:
            raise ModelError("timeout", f"The reply took longer than the timeout of {options.timeout:g} s.")
        if reader.stop is None and stall.cancelled_caught:
            silence = f"{options.stall_timeout:g} s"
            raise ModelError("timeout", f"{self._host} sent no content for {silence} (the stall_timeout).")

    def _key_headers(self, client: Any, key: str) -> dict[str, Any]:
        """Return the headers that take the place of the SDK's own, for another vendor's server."""
        if self._server.is_sdk_vendor and not self._server.key_header:
            return {}
        headers = self._omitted_headers(client, "authorization")
        key_header = self._server.key_header or self._sdk.key_header
        if key and key_header:
            headers[key_header.lower()] = key
        elif key:
            headers["authorization"] = f"Bearer {key}"
        return headers

    def _omitted_headers(self, client: Any, *more: str) -> dict[str, Any]:
        omit = importlib.import_module(self._sdk.module).Omit()
        names = [name.lower() for name in (*more, *client.default_headers)]
        return {name: omit for name in names if not _HARMLESS_HEADER.fullmatch(name)}

    async def _opened(self, key: str) -> Any:
        if self._client is None:
            async with self._opening:
                if self._client is None:
                    self._client = await load_in_thread(lambda: self._make_client(key))
        return self._client

    async def _client_for(self, key: str) -> Any:
        if (await self._opened(key)).api_key != key:
            # A copy shares the pool, and requests under way keep the copy that they began with.
            self._client = self._client.with_options(api_key=key)
        return self._client

    def _make_client(self, key: str) -> Any:
        import httpx2

        from lanework.providers.adapters.bounded_body import bound

        timeout = httpx2.Timeout(None, connect=_CONNECT_TIMEOUT)
        try:
            return self._new_client(key, timeout=timeout, event_hooks={"response": [bound]})
        except (ValueError, OSError, ImportError, httpx2.InvalidURL) as error:  # proxy or TLS settings
            raise ModelError("invalid_request", f"Cannot set up a client for {self._host}: {error}") from None

    def _new_client(self, key: str, **http_options: Any) -> Any:
        """Make the client, in a thread. Its HTTP client must be given `http_options`."""
        sdk = importlib.import_module(self._sdk.module)
        return getattr(sdk, self._sdk.client_class)(
            api_key=key,
            base_url=self._base_url,
            max_retries=0,
            timeout=http_options["timeout"],
            http_client=sdk.DefaultAsyncHttpxClient(**http_options),
        )

    def _body_arguments(self, body: bytes) -> dict[str, Any]:
        return {"content": body}

    async def _post(self, client: Any, path: str, body: bytes, headers: dict[str, str]) -> "httpx2.Response":
        import httpx2

        sdk = importlib.import_module(self._sdk.module)
        arguments = self._body_arguments(body)
        try:
            response: httpx2.Response = await client.post(
                path, cast_to=httpx2.Response, stream=True, options={"headers": headers}, **arguments
            )
        except sdk.APIStatusError as error:
            text = ""
            with suppress(httpx2.ResponseNotRead):
                text = error.response.text
            raise http_failure(error.status_code, text, error.response.headers) from None
        except (sdk.APIConnectionError, httpx2.RequestError, OSError) as error:
            raise self._no_answer(error, timed_out=isinstance(error, sdk.APITimeoutError)) from None
        return response

    def _no_answer(self, error: Exception, *, timed_out: bool) -> ModelError:
        import httpx2

        # The SDKs raise errors of their own from those of the HTTP client.
        unconnected = httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout
        is_unsent = isinstance(error, unconnected) or isinstance(error.__cause__, unconnected)
        failure = NotConnected if is_unsent else ModelError
        return failure(
            "timeout" if timed_out else "network", f"No answer from {self._host}: {_root_cause(error)}"
        )

    def _events(self, response: "httpx2.Response") -> AsyncIterator[Any]:
        """Return the stream's events, each with its name as `event` and its JSON text as `data`."""
        import httpx2

        from lanework.providers.adapters.bounded_body import MOST_ROOM

        response.headers["content-type"] = "text/event-stream"  # some servers label their streams loosely
        # The body's room is counted before decompression, so an event needs a bound of its own.
        return aiter(httpx2.EventSource(response, max_event_size=MOST_ROOM))

    async def _read(
        self, response: "httpx2.Response", reader: ReplyReader, on_event: Callable[[str, str], None]
    ) -> None:
        # The SDKs' own streams raise from the middle of a chain of async generators and abandon the
        # rest, which trio reports as a ResourceWarning. This chain always unwinds from the socket up.
        from lanework.providers.adapters.bounded_body import body_of, is_document, unwind

        if is_document(response):
            text = b""
            with suppress(Exception):
                text = await response.aread()
            error = http_failure(response.status_code, text.decode(errors="replace"), response.headers)
            if error.kind == "unknown":
                error.args = (f"{self._host} did not answer with a stream (check the base URL). {error}",)
            raise error
        events = self._events(response)
        try:
            while not reader.finished:
                try:
                    event = await anext(events)
                except Exception as error:
                    if reader.stop is not None:
                        return
                    if isinstance(error, ModelError):
                        raise
                    if body_of(response).overflowed:
                        problem = f"{self._host} sent over 16 MiB that added nothing to its reply."
                        raise ModelError("reply_limit", problem) from None
                    if isinstance(error, StopAsyncIteration):
                        return
                    cause = _root_cause(error)
                    raise ModelError("network", f"The connection to {self._host} broke: {cause}") from None
                on_event(event.event, event.data)
        finally:
            await unwind(events, _LINGER if reader.finished else -math.inf)


def _feed(reader: ReplyReader, name: str, data: str) -> None:
    if data.strip() == "[DONE]":
        reader.finished = True
    elif data.strip():
        try:
            # Some servers give the type only as the event's name.
            reader.read({"type": name, **json.loads(data)})
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
            raise ModelError("network", f"The server sent an event that cannot be read: {data}") from None


def _root_cause(error: BaseException) -> str:
    reason = type(error).__name__
    cause: BaseException | None = error
    for _ in range(10):
        if cause is None:
            break
        reason = str(cause) or reason
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__
    return reason
