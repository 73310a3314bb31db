"""Posting to Google's servers with httpx2 itself, and signing in to Vertex."""

import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio

from lanework.providers.adapters.failures import http_failure
from lanework.providers.adapters.loading import load_in_thread
from lanework.providers.adapters.transport import ServerPool
from lanework.providers.errors import ModelError

if TYPE_CHECKING:
    import httpx2

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
# As many as the other adapters' SDKs allow. With httpx2's default, the 101st lane would wait.
_MAX_CONNECTIONS = 1000


class GooglePool(ServerPool):
    """The body is already bytes and the events are read as JSON, so an SDK would have nothing left to do."""

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await client.aclose()

    def _new_client(self, key: str, **http_options: Any) -> "httpx2.AsyncClient":
        import httpx2

        return httpx2.AsyncClient(
            base_url=self._base_url,
            headers={"content-type": "application/json"},
            limits=httpx2.Limits(max_connections=_MAX_CONNECTIONS, max_keepalive_connections=100),
            **http_options,
        )

    async def _client_for(self, key: str) -> Any:
        return await self._opened(key)

    def _key_headers(self, client: Any, key: str) -> dict[str, Any]:
        if not key:
            return {}
        if self._server.key_header:
            return {self._server.key_header.lower(): key}
        return {"authorization": f"Bearer {key}"}

    async def _post(self, client: Any, path: str, body: bytes, headers: dict[str, str]) -> "httpx2.Response":
        import httpx2

        try:
            request = client.build_request("POST", path, content=body, headers=headers)
            response: httpx2.Response = await client.send(request, stream=True)
        except (httpx2.RequestError, OSError) as error:
            raise self._no_answer(error, timed_out=isinstance(error, httpx2.TimeoutException)) from None
        if response.is_success:
            return response
        text = b""
        try:
            with suppress(httpx2.RequestError):
                text = await response.aread()
        finally:
            with anyio.CancelScope(shield=True):
                await response.aclose()
        raise http_failure(response.status_code, text.decode(errors="replace"), response.headers)


class GoogleLogin:
    """Google credentials, found on first use and renewed when their token is about to expire.

    It belongs to no event loop, because a model may serve several.
    """

    def __init__(self, credentials: Any) -> None:
        self.credentials = credentials
        self.project: str | None = getattr(credentials, "project_id", None)
        self._renewing = threading.Lock()

    async def renew(self, timeout: float) -> None:
        """Make sure that `credentials` has a valid token."""
        if self.credentials is not None and self.credentials.valid:
            return
        await load_in_thread(_import_google_auth)
        with anyio.move_on_after(timeout):
            limiter = anyio.CapacityLimiter(1)  # The host's thread pool may be full.
            await anyio.to_thread.run_sync(self._renew, abandon_on_cancel=True, limiter=limiter)
            return
        raise ModelError("timeout", f"Google gave no access token in {timeout:g} s.")

    def _renew(self) -> None:
        import google.auth
        from google.auth.credentials import with_scopes_if_required
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.auth.transport.requests import Request

        with self._renewing:
            try:
                if self.credentials is None:
                    self.credentials, self.project = google.auth.default(scopes=_SCOPES)
                self.credentials = with_scopes_if_required(self.credentials, _SCOPES)  # type: ignore[no-untyped-call]
                if not self.credentials.valid:
                    self.credentials.refresh(Request())
            except GoogleAuthError as error:
                kind: Any = "network" if isinstance(error, TransportError) or error.retryable else "auth"
                reason = error.args[0] if error.args else type(error).__name__
                raise ModelError(kind, f"Cannot sign in to Google Cloud: {reason}") from None


def _import_google_auth() -> None:
    try:
        import google.auth.transport.requests  # noqa: F401
    except ImportError:
        raise ModelError("auth", "Google credentials need an extra: pip install 'lanework[vertex]'") from None
