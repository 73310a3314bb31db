"""The HTTP client of a pool: which transport carries its requests, and how much of a page it reads.

This module imports httpx2, so it is itself imported only when a client is made.
"""

import math
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any
from urllib.request import getproxies

import anyio
import httpx2

from lanework.providers.adapters.direct_transport import MAX_CONNECTIONS, DirectTransport

TIMEOUT = httpx2.Timeout(None, connect=15.0)
_DOCUMENT_ROOM = 2**20


def new_client(host: str, *, follow_redirects: bool) -> httpx2.AsyncClient:
    """Return a client for requests to `host`. It has the environment's proxies and certificates."""
    context = httpx2.create_ssl_context()
    direct = DirectTransport(context)
    proxies = getproxies()
    exempt = {name.strip().lower() for name in proxies.get("no", "").split(",")}
    route: dict[str, Any] = {}
    if "*" in exempt or not proxies.keys() & {"http", "https", "all"}:
        route["transport"] = direct
    elif host in exempt and ":" not in host:
        route["mounts"] = {f"all://{host}": direct}
    # In any other case httpx2 decides whether a proxy applies, and its own transports carry the request.
    return httpx2.AsyncClient(
        verify=context,
        timeout=TIMEOUT,
        limits=httpx2.Limits(max_connections=MAX_CONNECTIONS, max_keepalive_connections=100),
        headers={"user-agent": "lanework"},
        follow_redirects=follow_redirects,
        event_hooks={"response": [_bound]},
        **route,
    )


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
