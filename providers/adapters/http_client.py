"""The HTTP client of a pool: which transport carries its requests, and how much of a page it reads.

This module imports httpx2, so it is itself imported only when a client is made.
"""

import math
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from types import FunctionType

import anyio
import httpcore2
import httpx2

from lanework.providers.adapters.connection import keep_alive
from lanework.providers.adapters.direct_transport import MAX_CONNECTIONS, MAX_IDLE, DirectTransport

TIMEOUT = httpx2.Timeout(None, connect=15.0)
_DOCUMENT_ROOM = 2**20


class Client(httpx2.AsyncClient):
    """It has the environment's proxies and certificates. Where no proxy applies, it connects directly."""

    def __init__(self, *, follow_redirects: bool) -> None:
        context = httpx2.create_ssl_context()
        super().__init__(
            verify=context,
            timeout=TIMEOUT,
            limits=httpx2.Limits(max_connections=MAX_CONNECTIONS, max_keepalive_connections=MAX_IDLE),
            headers={"user-agent": "lanework"},
            follow_redirects=follow_redirects,
            event_hooks={"response": [_bound, _keep_alive]},
        )
        self._direct = DirectTransport(context)

    def _transport_for_url(self, url: httpx2.URL) -> httpx2.AsyncBaseTransport:
        # A client that is given a transport ignores the environment's proxies, so the choice is made here.
        # Should httpx2 stop calling this private method, requests would only cost more.
        usual = super()._transport_for_url(url)
        if usual is self._transport and not _is_httpx2_patched():
            return self._direct
        return usual

    async def aclose(self) -> None:
        await self._direct.aclose()
        await super().aclose()


def _is_httpx2_patched() -> bool:
    """Tracers and test mocks replace one of these methods, at any time, and must see every request."""
    for carrier in (httpx2.AsyncHTTPTransport, httpcore2.AsyncConnectionPool):
        method = vars(carrier).get("handle_async_request")
        # A wrapper copies the name of the function, but not that of its code.
        own_name = f"{carrier.__name__}.handle_async_request"
        if type(method) is not FunctionType or method.__code__.co_qualname != own_name:
            return True
    return False


async def _keep_alive(response: httpx2.Response) -> None:
    """Only the responses of httpx2's own transports have this extension."""
    stream = response.extensions.get("network_stream")
    if stream and (raw := stream.get_extra_info("socket")):
        keep_alive(raw)


class _BoundedBody(httpx2.AsyncByteStream):
    """Ends early if the body is longer than any error or page that is worth reading."""

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        room = _DOCUMENT_ROOM
        chunks = aiter(self._stream)
        async for chunk in chunks:
            room -= len(chunk)
            yield chunk
            if room < 0:
                await unwind(chunks, -math.inf)
                return

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _bound(response: httpx2.Response) -> None:
    """This hook runs before the body of an error or a redirect is read, which is done whole."""
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    if not is_stream(response):
        response.stream = _BoundedBody(response.stream)


def is_stream(response: httpx2.Response) -> bool:
    """Some servers label their streams loosely, so any success is one, unless it is a page or JSON."""
    return response.is_success and not re.search("json|html", response.headers.get("content-type", ""))


async def unwind(items: AsyncIterator[object], patience: float) -> None:
    """Finish a chain of async generators from the socket up, by cancelling its read after `patience`.

    Closing the top of httpx2's chain abandons the rest, which trio reports as a ResourceWarning.
    """
    with anyio.move_on_after(patience), suppress(Exception):
        async for _ in items:
            pass
