"""One streamed POST, under our own deadlines."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import anyio
from attrs import frozen

from lanework.providers.adapters.failures import NotConnected, http_failure, root_cause
from lanework.providers.adapters.framing import Framing, ServerSentEvents
from lanework.providers.adapters.loading import load_in_thread
from lanework.providers.adapters.reading import STALL_SLACK, Reading
from lanework.providers.adapters.reply import ReplyReader
from lanework.providers.errors import ModelError
from lanework.providers.model import Delta, RequestOptions

if TYPE_CHECKING:
    import httpx2

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def fits_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


def check_headers(headers: Mapping[str, object]) -> None:
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and isinstance(value, str) and fits_header(value.strip())):
            raise ModelError("invalid_request", f"The header {name!r} must be one line of ASCII text.")


@frozen(kw_only=True)
class Api:
    """What the vendor's own SDK would add to a request. The variables count only for the vendor's servers."""

    headers: tuple[tuple[str, str], ...] = ()
    header_variables: tuple[tuple[str, str], ...] = ()  # a header's name, and the variable with its value
    more_headers_variable: str = ""  # holds lines of "name: value"
    key_header: str = ""  # where other vendors take the key, if not as a bearer token
    follows_redirects: bool = True

    def headers_in_environment(self) -> dict[str, str]:
        headers = {}
        for name, variable in self.header_variables:
            if variable in os.environ:
                headers[name] = os.environ[variable].strip()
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
        self._base_url, _, self._query = server.url.partition("#")[0].partition("?")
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
        report: Callable[[list[Delta]], bool],
    ) -> None:
        """Send `body` and feed `reader` until the stream ends. `report` is that of a `Reading`."""
        client = await self._opened()
        from lanework.providers.adapters.http_client import is_stream

        if self._query:
            path += ("&" if "?" in path else "?") + self._query
        with anyio.move_on_after(options.timeout) as whole, anyio.CancelScope() as stall:
            stall.deadline = anyio.current_time() + options.stall_timeout * (1 + STALL_SLACK)
            response = await self._post(client, path, body, key, headers)
            try:
                if not is_stream(response):
                    raise await self._failure_in(response)
                reading = Reading(
                    host=self._host,
                    framing=self._framing(),
                    reader=reader,
                    report=report,
                    stall=stall,
                    stall_timeout=options.stall_timeout,
                )
                await reading.read(response)
            finally:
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
        from lanework.providers.adapters.http_client import Client

        _parsed_url(self._base_url)  # A URL that cannot be sent is refused here.
        return Client(follow_redirects=self._server.api.follows_redirects)

    async def _post(
        self, client: Any, path: str, body: bytes, key: str, headers: dict[str, str]
    ) -> "httpx2.Response":
        import httpx2

        check_headers(self._headers)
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
            "timeout" if timed_out else "network", f"No answer from {self._host}: {root_cause(error)}"
        )

    def _framing(self) -> Framing:
        return ServerSentEvents()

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
