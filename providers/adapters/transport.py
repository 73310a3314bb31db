"""One streamed POST, under our own deadlines and bounds."""

import json
import math
import os
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import anyio
import jiter
from attrs import frozen

from lanework.providers.adapters.failures import NotConnected, http_failure
from lanework.providers.adapters.framing import Event, Framing, ServerSentEvents
from lanework.providers.adapters.loading import load_in_thread
from lanework.providers.adapters.pace import LONGEST_PAUSE, Pace
from lanework.providers.adapters.reply import ReplyReader
from lanework.providers.errors import ModelError
from lanework.providers.model import RequestOptions

if TYPE_CHECKING:
    import httpx2

# After a whole reply, how long to wait for the end of the body so that the connection can be reused.
_LINGER = 0.25
# Moving a deadline is dear, so it goes this much of the timeout further, and most reads leave it alone.
_STALL_SLACK = 0.005

# The engine limits a reply by its deltas. But an endless line, or endless events with no content, fill
# memory without making one. So a body starts with some room, each byte uses it up, and only deltas earn more.
_FIRST_ROOM = 16 * 2**20
_MOST_ROOM = 128 * 2**20
# A delta comes wrapped in an event, and some APIs send its text again, escaped, in several closing events.
_ROOM_PER_DELTA = 4096
_ROOM_PER_CHARACTER = 48


@frozen(kw_only=True)
class Api:
    """What the vendor's own SDK would add to a request. The variables count only for the vendor's servers."""

    headers: tuple[tuple[str, str], ...] = ()
    header_variables: tuple[tuple[str, str], ...] = ()  # a header's name, and the variable with its value
    more_headers_variable: str = ""  # holds lines of "name: value"
    key_header: str = ""  # where other vendors take the key, if not as a bearer token
    follows_redirects: bool = True

    def headers_in_environment(self) -> dict[str, str]:
        headers = {name: os.environ[source] for name, source in self.header_variables if source in os.environ}
        for line in os.environ.get(self.more_headers_variable, "").split("\n"):
            name, colon, value = line.partition(":")
            if colon:
                headers[name.strip().lower()] = value.strip()
        return headers


@frozen
class Server:
    """Where requests go. Unless it `is_api_vendor`, it gets no headers from the environment."""

    api: Api
    url: str
    key_header: str = ""
    is_api_vendor: bool = True


class ServerPool:
    """One pool of connections to one server, shared by every key.

    To post through an SDK, override `_new_client` and `_post`. For another framing, override `_framing`.
    """

    def __init__(self, server: Server) -> None:
        self._server = server
        self._base_url, _, self._query = server.url.partition("?")
        self._host = urlsplit(server.url).netloc.rpartition("@")[2]
        self._opening = anyio.Lock()
        self._client: Any = None
        self._key_header = server.key_header.lower()
        self._headers = {"content-type": "application/json", **dict(server.api.headers)}
        if not server.is_api_vendor:
            self._key_header = self._key_header or server.api.key_header
        elif not server.key_header:
            self._headers |= server.api.headers_in_environment()

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await self._close_client(client)

    async def _close_client(self, client: Any) -> None:
        await client.aclose()

    async def stream(
        self,
        path: str,
        body: bytes,
        *,
        key: str,
        headers: dict[str, str],
        options: RequestOptions,
        reader: ReplyReader,
        after_read: Callable[[], None],
    ) -> None:
        """Send `body` and feed `reader` until the stream ends. `after_read` must take the reader's deltas."""
        client = await self._opened()
        if self._query:
            path += ("&" if "?" in path else "?") + self._query
        with anyio.move_on_after(options.timeout) as whole, anyio.CancelScope() as stall:

            def on_progress(now: float) -> None:
                due = now + LONGEST_PAUSE + options.stall_timeout
                if stall.deadline < due:
                    stall.deadline = due + options.stall_timeout * _STALL_SLACK

            stall.deadline = anyio.current_time() + options.stall_timeout * (1 + _STALL_SLACK)
            response = await self._post(client, path, body, key, headers)
            try:
                await self._read(response, reader, after_read, on_progress)
            finally:
                if not response.is_closed:
                    with anyio.CancelScope(shield=True):
                        await response.aclose()
        if reader.stop is None and whole.cancelled_caught:
            raise ModelError("timeout", f"The reply took longer than the timeout of {options.timeout:g} s.")
        if reader.stop is None and stall.cancelled_caught:
            silence = f"{options.stall_timeout:g} s"
            raise ModelError("timeout", f"{self._host} sent no content for {silence} (the stall_timeout).")

    async def _opened(self) -> Any:
        if self._client is None:
            async with self._opening:
                if self._client is None:
                    self._client = await load_in_thread(self._make_client)
        return self._client

    def _make_client(self) -> Any:
        import httpx2

        try:
            return self._new_client()
        except (ValueError, OSError, ImportError, httpx2.InvalidURL) as error:  # proxy or TLS settings
            raise ModelError("invalid_request", f"Cannot set up a client for {self._host}: {error}") from None

    def _new_client(self) -> Any:
        """Make the client, in a thread."""
        from lanework.providers.adapters.http_client import new_client

        host = _parsed_url(self._base_url).host
        return new_client(host, follow_redirects=self._server.api.follows_redirects)

    async def _post(
        self, client: Any, path: str, body: bytes, key: str, headers: dict[str, str]
    ) -> "httpx2.Response":
        import httpx2

        headers = self._with_key(key) | self._headers | headers
        url = _parsed_url(self._base_url.rstrip("/") + path)
        try:
            request = client.build_request("POST", url, content=body, headers=headers)
            response: httpx2.Response = await client.send(request, stream=True)
        except (httpx2.RequestError, OSError) as error:
            raise self._no_answer(error, timed_out=isinstance(error, httpx2.TimeoutException)) from None
        return response

    def _with_key(self, key: str) -> dict[str, str]:
        if not key:
            return {}
        return {self._key_header: key} if self._key_header else {"authorization": f"Bearer {key}"}

    def _no_answer(self, error: Exception, *, timed_out: bool) -> ModelError:
        import httpx2

        # An SDK raises errors of its own from those of the HTTP client.
        unconnected = httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout
        is_unsent = isinstance(error, unconnected) or isinstance(error.__cause__, unconnected)
        failure = NotConnected if is_unsent else ModelError
        return failure(
            "timeout" if timed_out else "network", f"No answer from {self._host}: {_root_cause(error)}"
        )

    def _framing(self) -> Framing:
        return ServerSentEvents()

    async def _read(
        self,
        response: "httpx2.Response",
        reader: ReplyReader,
        after_read: Callable[[], None],
        on_progress: Callable[[float], None],
    ) -> None:
        from lanework.providers.adapters.http_client import is_stream, unwind

        if not is_stream(response):
            raise await self._failure_in(response)
        chunks, framing, room = response.aiter_bytes(), self._framing(), _FIRST_ROOM
        pace = response.extensions.get("pace") or Pace()  # Through a proxy, nothing heeds it.
        try:
            while not reader.finished and (data := await self._next(chunks, reader, room)):
                progress = reader.progress
                try:
                    self._feed(reader, framing, data)
                finally:
                    deltas = reader.deltas
                    after_read()
                room -= len(data)
                now = anyio.current_time()
                if reader.progress != progress:
                    on_progress(now)
                if deltas:
                    earned = sum([_ROOM_PER_DELTA + _ROOM_PER_CHARACTER * len(each.text) for each in deltas])
                    room = min(room + earned, _MOST_ROOM)
                    if reader.stop is None and not reader.finished:
                        pace.note(now, deltas=len(deltas), size=len(data))
        finally:
            await unwind(chunks, _LINGER if reader.finished else -math.inf)

    async def _next(self, chunks: AsyncIterator[bytes], reader: ReplyReader, room: int) -> bytes:
        """Return more of the body, or nothing at its end. Once the reply is whole, a failure only ends it."""
        if room < 0 and reader.stop is None:
            raise ModelError("reply_limit", f"{self._host} sent over 16 MiB that added nothing to its reply.")
        if room < 0:
            return b""
        try:
            return await anext(chunks, b"")
        except Exception as error:
            self._broke(reader, error)
            return b""

    def _feed(self, reader: ReplyReader, framing: Framing, data: bytes) -> None:
        events = iter(framing.feed(data))
        while not reader.finished:
            try:
                event = next(events)
            except StopIteration:
                return
            except Exception as error:
                self._broke(reader, error)
                reader.finished = True
            else:
                _read_event(reader, event)

    def _broke(self, reader: ReplyReader, error: Exception) -> None:
        if reader.stop is None:
            cause = _root_cause(error)
            raise ModelError("network", f"The connection to {self._host} broke: {cause}") from None

    async def _failure_in(self, response: "httpx2.Response") -> ModelError:
        text = ""
        with suppress(Exception):
            await response.aread()
            text = response.text
        error = http_failure(response.status_code, text, response.headers)
        if response.is_success and error.kind == "unknown":
            error.args = (f"{self._host} did not answer with a stream (check the base URL). {error}",)
        return error


@lru_cache
def _parsed_url(url: str) -> "httpx2.URL":
    import httpx2

    return httpx2.URL(url)


def _read_event(reader: ReplyReader, event: Event) -> None:
    name, data = event
    data = data.strip()
    if data == b"[DONE]":
        reader.finished = True
    elif data:
        try:
            fields = _parsed_json(data)
            fields.setdefault("type", name)  # Some servers give the type only as the event's name.
            reader.read(fields)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
            text = data.decode(errors="replace")
            raise ModelError("network", f"The server sent an event that cannot be read: {text}") from None


def _parsed_json(data: bytes) -> Any:
    try:
        return jiter.from_json(data, cache_mode="keys")
    except ValueError:
        # jiter is several times faster, but refuses the half of a character that a delta may end in.
        return json.loads(data.decode(errors="replace"))


def _root_cause(error: BaseException) -> str:
    reason = type(error).__name__
    cause: BaseException | None = error
    for _ in range(10):
        if cause is None:
            break
        reason = str(cause) or reason
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__
    return reason
