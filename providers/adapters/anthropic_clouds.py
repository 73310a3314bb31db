"""Claude on Amazon Bedrock and Google Vertex AI, through the anthropic package's clients for them.

Those clients find credentials, sign requests, and move the model's id and the betas to where each cloud
wants them. The body and the events are those of the Messages API.
"""

import base64
import importlib
import json
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from lanework.providers import vendors
from lanework.providers.adapters.anthropic_messages import AnthropicModel
from lanework.providers.adapters.framing import DamagedFrame, Event, Framing
from lanework.providers.adapters.loading import load_in_thread
from lanework.providers.adapters.transport import ServerPool
from lanework.providers.errors import ModelError

if TYPE_CHECKING:
    import httpx2

# The SDK's other headers come from variables that are meant for Anthropic's own server, and may be secret.
_HARMLESS_HEADER = re.compile("accept|content-type|user-agent|anthropic-version|x-stainless-.*")
# The status that Bedrock documents for each exception that can come within a stream.
_BEDROCK_STATUSES = {
    "throttlingException": 429,
    "validationException": 400,
    "modelTimeoutException": 408,
    "serviceUnavailableException": 503,
}


class _CloudPool(ServerPool):
    _client_class: ClassVar[str]
    _how_to_sign_in: ClassVar[str]

    def _cloud_client(self, usual_url: str, **options: Any) -> Any:
        import anthropic

        from lanework.providers.adapters.http_client import TIMEOUT

        client = getattr(anthropic, self._client_class)(
            # The usual URL only stands for the cloud. The client makes the real one of the region.
            base_url=None if self._base_url == usual_url else self._base_url,
            max_retries=0,
            timeout=TIMEOUT,
            http_client=super()._new_client(),
            **options,
        )
        self._host = client.base_url.netloc.decode()
        return client

    async def _close_client(self, client: Any) -> None:
        await client.close()

    async def _post(
        self, client: Any, path: str, body: bytes, key: str, headers: dict[str, str]
    ) -> "httpx2.Response":
        import anthropic
        import httpx2

        names = [name.lower() for name in client.default_headers]
        omitted = {name: anthropic.Omit() for name in names if not _HARMLESS_HEADER.fullmatch(name)}
        options = {"headers": omitted | _with_token(key, headers)}
        try:
            response: httpx2.Response = await client.post(
                path, cast_to=httpx2.Response, stream=True, options=options, body=_fields_in(body)
            )
        except anthropic.APIStatusError as error:
            return error.response
        except (anthropic.APIConnectionError, httpx2.RequestError, OSError) as error:
            raise self._no_answer(error, timed_out=isinstance(error, anthropic.APITimeoutError)) from None
        except Exception as error:  # The clouds' libraries have no common error for bad credentials.
            if _token(key, headers):
                raise
            raise ModelError("auth", f"Cannot sign in. {self._how_to_sign_in} ({error})") from None
        return response


def _fields_in(body: bytes) -> Any:
    fields = json.loads(body)
    # The clouds take a cache marker only on a block, and not on the request as a whole.
    if marker := fields.pop("cache_control", None):
        content = fields["messages"][-1]["content"]
        if isinstance(content, list):
            content[-1].setdefault("cache_control", marker)
    return fields


class _BedrockPool(_CloudPool):
    _client_class = "AsyncAnthropicBedrock"
    _how_to_sign_in = (
        "Set AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
    )

    def _new_client(self) -> Any:
        boto3 = _from_extra("boto3", "bedrock")
        errors = _from_extra("botocore.exceptions", "bedrock")
        try:
            region = _variable("AWS_REGION", "AWS_DEFAULT_REGION") or boto3.Session().region_name
        except errors.BotoCoreError as error:
            raise ModelError("auth", f"Cannot read the AWS configuration: {error}") from None
        if not region:
            raise ModelError("invalid_request", "Bedrock needs a region. Set AWS_REGION.")
        client = self._cloud_client(vendors.BEDROCK.base_url, aws_region=region)
        client.api_key = None  # Each request brings its own token, or else is signed.
        return client

    async def _post(
        self, client: Any, path: str, body: bytes, key: str, headers: dict[str, str]
    ) -> "httpx2.Response":
        if token := _token(key, headers):
            client = client.with_options(api_key=token)
        return await super()._post(client, path, body, key, headers)

    def _framing(self) -> Framing:
        return _BedrockFrames()


class _BedrockFrames:
    """The SDK's own decoder is private, and abandons the generators under it when a frame is damaged."""

    def __init__(self) -> None:
        self._frames = _from_extra("botocore.eventstream", "bedrock").EventStreamBuffer()

    def feed(self, data: bytes) -> Iterator[Event]:
        self._frames.add_data(data)
        try:
            for frame in self._frames:
                yield _event_in(frame.headers, frame.payload)
        except Exception as error:
            raise DamagedFrame from error


def _event_in(headers: dict[str, str], payload: bytes) -> Event:
    if headers.get(":event-type") == "chunk":
        return "", base64.b64decode(json.loads(payload)["bytes"])
    if headers.get(":message-type") not in ("exception", "error"):
        return "", b""
    name = headers.get(":exception-type") or headers.get(":error-code", "")
    message = headers.get(":error-message") or json.loads(payload).get("message")
    error = {"code": _BEDROCK_STATUSES.get(name, 500), "message": f"{name}: {message}"}
    return "error", json.dumps({"error": error}).encode()


class _VertexPool(_CloudPool):
    _client_class = "AsyncAnthropicVertex"
    _how_to_sign_in = (
        "Set GOOGLE_APPLICATION_CREDENTIALS or GOOGLE_OAUTH_ACCESS_TOKEN, "
        "or run `gcloud auth application-default login`."
    )

    def _new_client(self) -> Any:
        project = _variable("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
        region = _variable("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION")
        if not project:
            problem = "Vertex AI needs a project. Set ANTHROPIC_VERTEX_PROJECT_ID or GOOGLE_CLOUD_PROJECT."
            raise ModelError("invalid_request", problem)
        if not region:
            problem = "Vertex AI needs a region. Set CLOUD_ML_REGION or GOOGLE_CLOUD_LOCATION."
            raise ModelError("invalid_request", problem)
        usual_url = vendors.VERTEX_CLAUDE.base_url
        return self._cloud_client(usual_url, project_id=project, region=region)

    async def _post(
        self, client: Any, path: str, body: bytes, key: str, headers: dict[str, str]
    ) -> "httpx2.Response":
        if not _token(key, headers) and client.credentials is None:
            await load_in_thread(lambda: _from_extra("google.auth.transport.requests", "vertex"))
        return await super()._post(client, path, body, key, headers)


def _with_token(key: str, headers: dict[str, str]) -> dict[str, str]:
    return {"authorization": f"Bearer {key}", **headers} if key else headers


def _token(key: str, headers: dict[str, str]) -> str:
    return headers.get("authorization", key).removeprefix("Bearer ")


def _variable(*names: str) -> str:
    return next(filter(None, [os.environ.get(name, "").strip() for name in names]), "")


def _from_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f'In a clone of Lanework: pip install ".[{extra}]"'
        problem = f"Models named {extra}/<id> need an extra ({error}). {advice}"
        raise ModelError("invalid_request", problem) from None


class BedrockClaudeModel(AnthropicModel):
    """Claude on Amazon Bedrock, named "bedrock/<id>". It needs the extra `bedrock`.

    It takes the arguments of `AnthropicModel`, where `api_key` is a Bedrock API key, by default
    `AWS_BEARER_TOKEN_BEDROCK`. Without one, requests are signed with the credentials that boto3 finds.
    The region is `AWS_REGION`, or else that of the AWS profile.

    Example:
        agent = Agent(model=BedrockClaudeModel("us.anthropic.claude-sonnet-4-6"))
    """

    _vendor = vendors.BEDROCK
    _pool_class = _BedrockPool


class VertexClaudeModel(AnthropicModel):
    """Claude on Google Vertex AI, named "vertex/<id>".

    It takes the arguments of `AnthropicModel`, where `api_key` is an OAuth access token, by default
    `GOOGLE_OAUTH_ACCESS_TOKEN`. Without one, it uses Application Default Credentials, which need the extra
    `vertex`. The project is `ANTHROPIC_VERTEX_PROJECT_ID` or `GOOGLE_CLOUD_PROJECT`, and the region is
    `CLOUD_ML_REGION` or `GOOGLE_CLOUD_LOCATION`.

    Example:
        agent = Agent(model=VertexClaudeModel("claude-sonnet-4-5@20250929"))
    """

    _vendor = vendors.VERTEX_CLAUDE
    _pool_class = _VertexPool
