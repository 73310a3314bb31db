"""What the two protocols share: the server's address, the key, and a websocket of JSON events."""

import base64
import contextlib
import functools
import json
import os
import ssl
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any

import anyio

from lanework.providers import ModelError, UsageError
from lanework.providers.adapters.address import is_http_url, server_url
from lanework.providers.adapters.failures import http_failure, stream_failure, without_secrets
from lanework.providers.adapters.loading import load_in_thread
from lanework.providers.adapters.prices import Listing, find_listing
from lanework.providers.encoding import dumps
from lanework.providers.vendors import OPENAI
from lanework.runtime._support.error_groups import first_error

if TYPE_CHECKING:
    from lanework.runtime.voice.openai.session import Session

Json = dict[str, Any]
# What reading an event of the wrong shape raises.
MISSHAPEN = ValueError, LookupError, TypeError, AttributeError, RecursionError


class Server:
    def __init__(
        self, model_id: str, base_url: str | None, api_key: str | None, headers: Mapping[str, str] | None
    ) -> None:
        if not isinstance(model_id, str) or not model_id.strip():
            raise UsageError(f"A model's id must be a string that is not empty, not {model_id!r:.80}.")
        if base_url is not None:
            base_url = str(base_url).replace("ws", "http", 1) if str(base_url).startswith("ws") else base_url
            if not is_http_url(base_url):
                raise UsageError(f"base_url must be an http, https, ws or wss URL, not {base_url!r:.80}.")
        self._base_url = base_url
        self._api_key = api_key
        self._headers = dict(headers or {})

    @property
    def url(self) -> str:
        return server_url(self._base_url, OPENAI)

    async def listing(self, model_id: str) -> Listing:
        return await find_listing("openai", model_id, self.url)

    @contextlib.asynccontextmanager
    async def connect(self, path: str, query: dict[str, str], key: str | None) -> AsyncIterator["Socket"]:
        """Whatever goes wrong with the connection, also inside the block, is raised as a `ModelError`."""
        context = await load_in_thread(_load)
        import httpx2
        from httpx2.websockets import AsyncWebSocketClient

        from lanework.runtime.voice.openai.session import Session

        key = (key or self._api_key or os.environ.get("OPENAI_API_KEY", "")).strip()
        if not key or not (key.isascii() and key.isprintable()):
            raise ModelError("auth", "There is no usable key. Give api_key=, or set OPENAI_API_KEY.")
        if not is_http_url(self.url):
            raise ModelError("invalid_request", "OPENAI_BASE_URL is not an http or https URL.")
        base = httpx2.URL(self.url)
        url = base.copy_with(scheme=base.scheme.replace("http", "ws"), path=base.path.rstrip("/") + path)
        try:
            async with httpx2.AsyncClient(verify=context, timeout=None) as client:
                sockets = AsyncWebSocketClient(client, session_class=Session)
                headers = {"authorization": f"Bearer {key}", **self._headers}
                async with sockets.connect(str(url.copy_merge_params(query)), headers=headers) as session:
                    yield Socket(session, key)
        except Exception as error:
            raise _as_failure(first_error(error), key) from None


@functools.cache
def _load() -> ssl.SSLContext:
    """Importing and reading certificates would hold up other calls' audio, so it is done once, aside."""
    import httpx2

    import lanework.runtime.voice.openai.session  # noqa: F401

    return httpx2.create_ssl_context()


def _as_failure(error: BaseException, key: str) -> BaseException:
    import httpcore2
    import httpx2
    from httpx2 import websockets
    from wsproto.utilities import ProtocolError

    broken = (
        websockets.HTTPXWSException,
        httpx2.TransportError,
        httpcore2.NetworkError,
        ProtocolError,
        OSError,
    )
    if isinstance(error, websockets.WebSocketUpgradeError):
        status = error.response.status_code
        error = http_failure(status, "The server refused the websocket.", error.response.headers)
    elif isinstance(error, websockets.WebSocketDisconnect):
        error = ModelError(
            "network", f"The server closed the connection ({error.code}). {error.reason}".strip()
        )
    elif isinstance(error, (*broken, anyio.ClosedResourceError, anyio.BrokenResourceError)):
        error = ModelError("network", f"The connection failed: {str(error) or type(error).__name__}")
    return without_secrets(error, [key]) if isinstance(error, ModelError) else error


class Socket:
    def __init__(self, session: "Session", key: str) -> None:
        self._session = session
        self._key = key

    async def send(self, kind: str, **fields: Any) -> None:
        await self._session.write_text(dumps({"type": kind, **fields}))

    async def send_audio(self, kind: str, pcm: bytes) -> None:
        await self._session.write_text(f'{{"type":"{kind}","audio":"{base64.b64encode(pcm).decode()}"}}')

    async def receive(self) -> Json:
        text = await self._session.read_text()
        try:
            event: Json = json.loads(text)
            event["type"] = str(event["type"])
        except MISSHAPEN as error:
            raise unreadable(error) from None
        return event

    async def expect(self, kind: str) -> None:
        """Wait for the server to take the session's settings."""
        while (event := await self.receive())["type"] != kind:
            if event["type"] == "error":
                raise self.failure(event)

    def failure(self, event: Any) -> ModelError:
        return without_secrets(stream_failure(event), [self._key])


def unreadable(error: Exception) -> ModelError:
    """An event of the wrong shape costs the connection, since what it should have said is unknown."""
    return ModelError("network", f"The server sent an event that cannot be read: {error!r:.200}")


def listed_cost(listing: Listing, **counts: float) -> float | None:
    if listing.found is None:
        return None
    from genai_prices import Usage

    provider, model = listing.found
    try:
        return float(model.calc_price(Usage(**counts), provider).total_price)
    except ValueError:
        return None
