"""Gemini's own API, as Vertex serves it: the same bodies, at another address and with another sign-in."""

import os
import re
from typing import Any

from attrs import evolve

from lanework.providers.adapters.gemini import GeminiModel
from lanework.providers.adapters.google_login import GoogleLogin
from lanework.providers.adapters.transport import Server
from lanework.providers.errors import ModelError, UsageError
from lanework.providers.messages import AssistantMessage
from lanework.providers.model import Exchange, Request
from lanework.providers.vendors import VERTEX_GEMINI

# A location becomes part of a host's name, and the token is sent to that host.
_LOCATION = re.compile(r"[a-z][a-z0-9-]*")
_MULTI_REGIONS = ("us", "eu")
_LOGIN_VARIABLES = ("GOOGLE_CLOUD_PROJECT", "GOOGLE_APPLICATION_CREDENTIALS")


class VertexGeminiModel(GeminiModel):
    """A Gemini model on Vertex, named "vertex/<id>". It also takes all the options of `GeminiModel`.

    Given `api_key`, it uses that express key. Otherwise a project or credentials, given here or in the
    environment, make it sign in with Google credentials, which needs the extra `vertex`. An access token
    from an agent's key callback or `GOOGLE_OAUTH_ACCESS_TOKEN` can stand for those. With no project and no
    credentials, the express key is `GOOGLE_API_KEY`.

    Example:
        agent = Agent(model=VertexGeminiModel("gemini-3.8-flash", project="acme", location="eu"))

    Args:
        id: Google's id of the model, or a resource name such as "projects/1/locations/us/endpoints/2".
        project: By default `GOOGLE_CLOUD_PROJECT`, or else that of the credentials.
        location: By default `GOOGLE_CLOUD_LOCATION`, or else "global". It picks the server, unless `base_url`
            or `GOOGLE_VERTEX_BASE_URL` names one.
        credentials: Credentials of google-auth. By default, the application default credentials.

    Raises:
        UsageError: The id is empty, or an option is wrong.
    """

    _vendor = VERTEX_GEMINI
    _api_version = "v1beta1"
    _asks_for_server_calls = False

    def __init__(
        self,
        id: str,
        *,
        project: str | None = None,
        location: str | None = None,
        credentials: Any = None,
        **options: Any,
    ) -> None:
        if not isinstance(project, str | None):
            raise UsageError(f"project must be the id of a Google Cloud project, not {project!r:.80}.")
        if location is not None and not (isinstance(location, str) and _LOCATION.fullmatch(location)):
            raise UsageError(f'location must be a name such as "global" or "us-east5", not {location!r:.80}.')
        if credentials is not None and not hasattr(credentials, "refresh"):
            raise UsageError(
                f"credentials must come from google-auth, and not be {type(credentials).__name__}."
            )
        if credentials is not None and options.get("api_key"):
            raise UsageError("Give credentials or api_key, not both.")
        super().__init__(id, **options)
        self._project = project
        self._given_location = location
        self._login = GoogleLogin(credentials)

    async def generate(self, request: Request, exchange: Exchange) -> AssistantMessage:
        if not _LOCATION.fullmatch(self._location()):
            raise ModelError("invalid_request", 'GOOGLE_CLOUD_LOCATION must be a name such as "us-east5".')
        if self._signs_in() and not _given_token(exchange):
            options = request.options
            await self._login.renew(min(options.stall_timeout, options.timeout or options.stall_timeout))
        return await super().generate(request, exchange)

    def _signs_in(self) -> bool:
        if self._api_key:
            return False
        return bool(self._project or self._login.credentials or any(map(os.environ.get, _LOGIN_VARIABLES)))

    def _location(self) -> str:
        return self._given_location or os.environ.get("GOOGLE_CLOUD_LOCATION", "").strip() or "global"

    def _key(self, exchange: Exchange) -> str:
        if self._signs_in():
            token = _given_token(exchange) or self._login.credentials.token
            return super()._key(evolve(exchange, api_key=token))
        try:
            return super()._key(exchange)
        except ModelError as error:
            raise ModelError("auth", f"{error} For Google credentials, set GOOGLE_CLOUD_PROJECT.") from None

    def _server(self) -> Server:
        server = super()._server()
        return evolve(server, key_header="") if self._signs_in() else server

    def _headers(self, request: Request) -> dict[str, str]:
        headers = super()._headers(request)
        if payer := getattr(self._login.credentials, "quota_project_id", None):
            headers.setdefault("x-goog-user-project", payer)
        return headers

    def _url(self) -> str:
        url, location = super()._url(), self._location()
        if url != VERTEX_GEMINI.base_url or self._base_url or location == "global":
            return url
        if location in _MULTI_REGIONS:
            return f"https://aiplatform.{location}.rep.googleapis.com"
        return f"https://{location}-aiplatform.googleapis.com"

    def _resource(self) -> str:
        if self.id.startswith("projects/"):
            return self.id
        model = self.id if "/" in self.id else f"publishers/google/models/{self.id}"
        project = self._project
        if self._signs_in():
            project = project or os.environ.get("GOOGLE_CLOUD_PROJECT", "").strip() or self._login.project
            if not project:
                raise ModelError("auth", f"No project for {self.name}. Set GOOGLE_CLOUD_PROJECT or project=.")
        return f"projects/{project}/locations/{self._location()}/{model}" if project else model


def _given_token(exchange: Exchange) -> str:
    return (exchange.api_key or "").strip() or os.environ.get("GOOGLE_OAUTH_ACCESS_TOKEN", "").strip()
