"""Claude on Bedrock and Vertex: the real clients, dummy credentials and a loopback server."""

import base64
import json
import struct
import sys
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from lanework.providers import CodeExecution, Exchange, RequestOptions, WebSearch, resolve_model
from tests.providers.adapter_calls import ask, failure
from tests.providers.claude_events import reply
from tests.providers.recorded import event_stream
from tests.support import both_loops

BEDROCK = "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0"
VERTEX = "vertex/claude-sonnet-4-5@20250929"


def frame(payload, **headers):
    head = b""
    for name, value in headers.items():
        name = ":" + name.replace("_", "-")
        head += bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
    body = json.dumps(payload).encode()
    data = struct.pack(">II", 16 + len(head) + len(body), len(head))
    data += struct.pack(">I", zlib.crc32(data)) + head + body
    return data + struct.pack(">I", zlib.crc32(data))


def chunks(events):
    payloads = [{"bytes": base64.b64encode(json.dumps(event).encode()).decode()} for event in events]
    return b"".join(frame(payload, message_type="event", event_type="chunk") for payload in payloads)


class Cloud(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        status = self.server.status
        if self.path == "/token":
            kind, data = "application/json", b'{"access_token": "minted-token", "expires_in": 3600}'
        else:
            seen = SimpleNamespace(path=self.path, headers=self.headers, raw=raw, body=json.loads(raw))
            self.server.requests.append(seen)
            kind, data = "text/event-stream", event_stream(reply("Hello.")).encode()
            if self.path.startswith("/model/"):
                kind, data = "application/vnd.amazon.eventstream", self.server.frames
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def cloud(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Cloud) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.status, server.frames = [], 200, chunks(reply("Hello."))
        variables = {
            "ANTHROPIC_BEDROCK_BASE_URL": server.url,
            "AWS_REGION": "us-west-2",
            "AWS_BEARER_TOKEN_BEDROCK": "dummy-bedrock-token",
            "ANTHROPIC_VERTEX_BASE_URL": server.url + "/v1",
            "ANTHROPIC_VERTEX_PROJECT_ID": "shop",
            "CLOUD_ML_REGION": "us-east5",
            "GOOGLE_OAUTH_ACCESS_TOKEN": "dummy-google-token",
            "ANTHROPIC_API_KEY": "not-for-the-clouds",
            "ANTHROPIC_CUSTOM_HEADERS": "X-Gateway-Key: not-for-the-clouds",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@both_loops
async def test_bedrock_takes_a_bearer_token_and_its_own_form_of_the_body(cloud):
    options = RequestOptions(headers={"anthropic-beta": "context-1m-2025-08-07"})
    answer = await ask(resolve_model(BEDROCK), options=options, fast=True, provider_tools=(WebSearch(),))
    assert (answer.text, answer.model, answer.usage.output) == ("Hello.", BEDROCK, 5)
    assert answer.usage.cost > 0
    [seen] = cloud.requests
    assert seen.path == "/model/us.anthropic.claude-sonnet-4-5-20250929-v1:0/invoke-with-response-stream"
    assert seen.headers.get_all("authorization") == ["Bearer dummy-bedrock-token"]
    assert "not-for-the-clouds" not in str(seen.headers)
    assert set(seen.body) == {"anthropic_version", "anthropic_beta", "max_tokens", "messages"}
    assert seen.body["anthropic_beta"] == ["context-1m-2025-08-07"]
    assert seen.body["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}


@both_loops
async def test_bedrock_signs_with_aws_keys(cloud, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "DUMMYID")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    assert (await ask(resolve_model(BEDROCK))).text == "Hello."
    [seen] = cloud.requests
    said = dict(part.split("=") for part in seen.headers["authorization"].replace(",", "").split()[1:])
    signed = {name: seen.headers[name] for name in said["SignedHeaders"].split(";")}
    request = AWSRequest("POST", cloud.url + seen.path, signed, seen.raw)
    request.context["timestamp"] = seen.headers["x-amz-date"]
    signer = SigV4Auth(Credentials("DUMMYID", "dummy-secret"), "bedrock", "us-west-2")
    to_sign = signer.string_to_sign(request, signer.canonical_request(request))
    assert said["Signature"] == signer.signature(to_sign, request)


@pytest.mark.parametrize(
    ("tail", "kind"),
    [
        (
            frame({"message": "Slow"}, message_type="exception", exception_type="throttlingException"),
            "rate_limit",
        ),
        (frame({"message": "Oops"}, message_type="exception", exception_type="novelException"), "overloaded"),
        (chunks([{"type": "ping"}])[:-4] + b"junk", "network"),
        (b"", "network"),
    ],
    ids=["throttled", "broken", "damaged", "cut"],
)
async def test_a_bedrock_stream_that_breaks_off_is_worth_another_try(cloud, tail, kind):
    cloud.frames = chunks(reply("Hello.")[:3]) + tail
    error = await failure(resolve_model(BEDROCK))
    assert (error.kind, error.retryable) == (kind, True)


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "Input is too long for requested model.", "context_overflow"),
        (400, "The provided model identifier is invalid.", "model_not_found"),
        (403, "The token dummy-bedrock-token is invalid.", "auth"),
    ],
)
async def test_bedrock_refusals_have_their_kinds(cloud, status, message, kind):
    cloud.status, cloud.frames = status, json.dumps({"message": message}).encode()
    error = await failure(resolve_model(BEDROCK))
    assert error.kind == kind
    assert "dummy-bedrock-token" not in str(error)


@both_loops
async def test_vertex_takes_an_access_token_and_has_only_web_search(cloud):
    tools = (WebSearch(), CodeExecution())
    answer = await ask(resolve_model(VERTEX), provider_tools=tools, exchange=Exchange(api_key="per-run"))
    assert (answer.text, answer.model) == ("Hello.", VERTEX)
    assert answer.usage.cost > 0
    [seen] = cloud.requests
    place = "/v1/projects/shop/locations/us-east5/publishers/anthropic/models/"
    assert seen.path == place + "claude-sonnet-4-5@20250929:streamRawPredict"
    assert seen.headers.get_all("authorization") == ["Bearer per-run"]
    assert "not-for-the-clouds" not in str(seen.headers)
    assert set(seen.body) == {"anthropic_version", "stream", "max_tokens", "messages", "tools"}
    assert [tool["name"] for tool in seen.body["tools"]] == ["web_search"]


@both_loops
async def test_vertex_signs_in_as_a_service_account(cloud, monkeypatch, tmp_path):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "shop", "client_email": "robot@shop.invalid"}
    account |= {"private_key": key.decode(), "token_uri": cloud.url + "/token"}
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.delenv("GOOGLE_OAUTH_ACCESS_TOKEN")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    assert (await ask(resolve_model(VERTEX))).text == "Hello."
    assert cloud.requests[0].headers["authorization"] == "Bearer minted-token"


@pytest.mark.parametrize(
    ("name", "variable"),
    [(BEDROCK, "AWS_REGION"), (VERTEX, "ANTHROPIC_VERTEX_PROJECT_ID"), (VERTEX, "CLOUD_ML_REGION")],
)
async def test_a_missing_variable_is_named(cloud, monkeypatch, name, variable):
    monkeypatch.delenv(variable)
    error = await failure(resolve_model(name))
    assert variable in str(error)
    assert (error.retryable, error.refused, cloud.requests) == (False, None, [])


async def test_credentials_that_cannot_be_used_fail_as_auth(cloud, monkeypatch, tmp_path):
    monkeypatch.delenv("GOOGLE_OAUTH_ACCESS_TOKEN")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "gone.json"))
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")  # The SDK keeps the keys that it found for a region.
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "DUMMYID")
    for name, missing in [(VERTEX, "gone.json"), (BEDROCK, "AWS_SECRET_ACCESS_KEY")]:
        error = await failure(resolve_model(name))
        assert error.kind == "auth"
        assert missing in str(error)


@pytest.mark.parametrize(("name", "module"), [(BEDROCK, "boto3"), (VERTEX, "google.auth.transport.requests")])
async def test_a_missing_extra_is_named(cloud, monkeypatch, name, module):
    monkeypatch.delenv("GOOGLE_OAUTH_ACCESS_TOKEN")
    monkeypatch.setitem(sys.modules, module, None)
    assert f".[{name.partition('/')[0]}]" in str(await failure(resolve_model(name)))
