"""Signing in to Vertex."""

import threading
from typing import Any

import anyio

from lanework.providers.adapters.loading import load_in_thread
from lanework.providers.errors import ModelError

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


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
        problem = 'Google credentials need an extra. In a clone of Lanework: pip install ".[vertex]"'
        raise ModelError("auth", problem) from None
