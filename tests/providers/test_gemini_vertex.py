"""Gemini on Vertex. Every test names its credentials, so that none are ever looked for."""

import json
import sys
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.oauth2.credentials import Credentials

from lanework.providers import Exchange, UsageError, VertexGeminiModel, WebSearch, resolve_model
from tests.providers.adapter_calls import TOOLS, ask, failure
from tests.strict_server import KEY, Failure, StrictServer
from tests.support import both_loops

ID = "gemini-3.8-flash"
MODEL_PATH = f"publishers/google/models/{ID}:streamGenerateContent?alt=sse"


@pytest.fixture(autouse=True)
def no_discovery(monkeypatch, tmp_path):
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))


class TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        status, answer = self.server.answers.pop(0)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def tokens():
    with HTTPServer(("127.0.0.1", 0), TokenHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/token"
        server.answers = [(200, {"access_token": f"access-token-{n}", "expires_in": 3600}) for n in (1, 2)]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def user(tokens, **more):
    return Credentials(
        None, refresh_token="r", client_id="i", client_secret="s", token_uri=tokens.url, **more
    )


async def test_an_express_key_needs_no_project(monkeypatch):
    with StrictServer(["ok"]) as server:
        monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", server.url)
        assert "GOOGLE_CLOUD_PROJECT" in str(await failure(resolve_model(f"vertex/{ID}")))
        monkeypatch.setenv("GOOGLE_API_KEY", KEY)
        reply = await ask(resolve_model(f"vertex/{ID}"), tools=TOOLS, provider_tools=(WebSearch(),))
    request = server.requests[0]
    assert (request.path, request.headers["x-goog-api-key"]) == (f"/v1beta1/{MODEL_PATH}", KEY)
    assert (reply.model, "toolConfig" in request.body) == (f"vertex/{ID}", False)
    assert reply.usage.cost > 0


@both_loops
async def test_a_token_is_kept_until_it_expires_and_stays_out_of_errors(tokens):
    credentials = user(tokens, quota_project_id="payer")
    with StrictServer(["ok", "ok", Failure("invalid_request", "Bad access-token-2")]) as server:
        model = VertexGeminiModel(
            ID, base_url=server.url, project="p", location="eu", credentials=credentials
        )
        await ask(model)
        await ask(model)
        credentials.expiry = datetime(2000, 1, 1)
        error = await failure(model)
    sent = [request.headers["authorization"] for request in server.requests]
    assert sent == ["Bearer access-token-1", "Bearer access-token-1", "Bearer access-token-2"]
    assert server.requests[0].path == f"/v1beta1/projects/p/locations/eu/{MODEL_PATH}"
    assert server.requests[0].headers["x-goog-user-project"] == "payer"
    assert "access-token" not in str(error)


async def test_a_service_accounts_file_gives_the_project_and_outranks_a_key(tokens, monkeypatch, tmp_path):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "own", "client_email": "robot@own.test"}
    file = tmp_path / "account.json"
    file.write_text(json.dumps(account | {"private_key": key.decode(), "token_uri": tokens.url}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    monkeypatch.setenv("GOOGLE_API_KEY", KEY)
    with StrictServer(["ok"]) as server:
        await ask(VertexGeminiModel(ID, base_url=server.url))
    request = server.requests[0]
    assert request.path == f"/v1beta1/projects/own/locations/global/{MODEL_PATH}"
    assert (request.headers["authorization"], request.headers.get("x-goog-api-key")) == (
        "Bearer access-token-1",
        None,
    )


async def test_a_key_callback_or_the_environment_may_give_the_token(tokens, monkeypatch):
    monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", "variable")
    with StrictServer(["ok", "ok"]) as server:
        model = VertexGeminiModel(ID, base_url=server.url, project="p", credentials=user(tokens))
        await ask(model, exchange=Exchange(api_key="callback"))
        await ask(model)
    sent = [request.headers["authorization"] for request in server.requests]
    assert (sent, len(tokens.answers)) == (["Bearer callback", "Bearer variable"], 2)


async def test_failures_to_sign_in_name_their_cause(tokens, monkeypatch):
    async def problem(**options):
        error = await failure(VertexGeminiModel(ID, base_url=tokens.url, credentials=user(tokens), **options))
        assert error.kind == "auth"
        return str(error)

    assert "No project" in await problem()
    tokens.answers = [(400, {"error": "invalid_grant"})]
    assert "invalid_grant" in await problem(project="p")
    monkeypatch.setitem(sys.modules, "google.auth.transport.requests", None)
    assert ".[vertex]" in await problem(project="p")


@pytest.mark.parametrize(
    ("location", "host"),
    [
        (None, "aiplatform.googleapis.com"),
        ("eu", "aiplatform.eu.rep.googleapis.com"),
        ("europe-west4", "europe-west4-aiplatform.googleapis.com"),
    ],
)
def test_the_location_picks_the_host(location, host):
    assert VertexGeminiModel(ID, location=location, api_key=KEY)._url() == f"https://{host}"


@pytest.mark.parametrize("option", [{"location": "a.test/"}, {"project": 1}, {"credentials": "file.json"}])
def test_a_bad_option_is_named(option):
    with pytest.raises(UsageError, match=next(iter(option))):
        VertexGeminiModel(ID, **option)
