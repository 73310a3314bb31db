"""The HTTP side: accept or reject a request, then play the scripted reply."""

import json
import os
import re
import select
import socket
import threading
import time
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

import anyio

from lanework.providers import AnthropicModel, GeminiModel, OpenAIChatModel, OpenAIResponsesModel
from tests.strict_server import anthropic_api, chat_api, gemini_api, responses_api
from tests.strict_server.received import Received, Rejected, require
from tests.strict_server.script import (
    Cut,
    Drop,
    Failure,
    Hold,
    HttpError,
    NoHeaders,
    Pings,
    Raw,
    Silence,
    as_reply,
)

APIS = ("anthropic", "openai", "openai-chat")
KEY = "dummy-key-for-tests"
_WIRES = dict(zip(APIS, (anthropic_api, responses_api, chat_api), strict=True))
_ADAPTERS = dict(zip(APIS, (AnthropicModel, OpenAIResponsesModel, OpenAIChatModel), strict=True))
# Gemini's calls come whole and its model is named in the path, so tests of it ask for "google" by name.
_WIRES["google"], _ADAPTERS["google"] = gemini_api, GeminiModel
_POLL = 0.01


class StrictServer:
    def __init__(self, script=(), *, context_window=None, allow_rejections=False, vendor=None):
        self.requests = []
        self.rejections = []
        self.overflows = []
        self.connections = 0
        self.hung_up = threading.Event()  # a client left while the server kept it waiting
        self.context_window = context_window
        self._script = script if callable(script) else list(script)
        self._allow_rejections = allow_rejections
        self._vendor = vendor
        self._crashes = []
        self._lock = threading.Lock()
        self._sockets = set()

    def __enter__(self):
        self._http = _HttpServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_address[1]}"
        self._thread = threading.Thread(target=self._http.serve_forever, args=(_POLL,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, error_type, error, trace):
        # This wakes the listening thread, which would otherwise sit out its poll.
        with suppress(OSError):
            self._http.socket.shutdown(socket.SHUT_RDWR)
        self._http.shutdown()
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._http.server_close()
        problems = self._crashes + ([] if self._allow_rejections else self.rejections)
        if problems and error is None:
            raise AssertionError("The strict server objected:\n" + "\n".join(problems))
        if problems:
            error.add_note("The strict server objected:\n" + "\n".join(problems))

    def base_url(self, api):
        return self.url if api in ("anthropic", "google") else f"{self.url}/v1"

    def name(self, api, id="test-model"):
        return f"{api}/{id}"

    def model(self, api, id="test-model", **options):
        return _ADAPTERS[api](id, **{"base_url": self.base_url(api), "api_key": KEY, **options})

    def variables(self):
        """Return the variables that point models given by name at this server."""
        return {
            "ANTHROPIC_BASE_URL": self.base_url("anthropic"),
            "ANTHROPIC_API_KEY": KEY,
            "OPENAI_BASE_URL": self.base_url("openai"),
            "OPENAI_API_KEY": KEY,
            "GOOGLE_GEMINI_BASE_URL": self.base_url("google"),
            "GEMINI_API_KEY": KEY,
        }

    def env(self):
        """Return a whole environment for a child process."""
        vendors = ("ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(vendors)}
        return inherited | self.variables() | {"no_proxy": "127.0.0.1"}

    async def received(self, count):
        while len(self.requests) < count:
            await anyio.sleep(_POLL)

    def _answer(self, api, path, raw, headers):
        """Return the request and its reply, which is a `Failure` if the request is refused."""
        received = Received(api, {}, raw, headers, path=path)
        key = headers.get("x-api-key") or headers.get("x-goog-api-key")
        if not (headers.get("authorization", "").removeprefix("Bearer").strip() or key):
            return received, self._reject(api, "no API key", "auth")
        try:
            received.body = json.loads(
                raw.decode(), parse_constant=lambda name: require(False, f"{name} in JSON")
            )
            json.dumps(received.body, ensure_ascii=False).encode()  # refuses lone surrogates
            require("?alt=sse" in path or received.body["stream"] is True, "this server only streams")
            received.call_id = self._vendor.call_id if self._vendor else ""
            _WIRES[api].read(received)
            if self._vendor:
                self._vendor.check(received)
        except Rejected as error:
            return received, self._reject(api, str(error))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return received, self._reject(api, f"malformed request: {type(error).__name__}: {error}")
        if self.context_window and received.tokens > self.context_window:
            self.overflows.append(received)
            return received, Failure("context_overflow")
        with self._lock:
            received.number = len(self.requests)
            self.requests.append(received)
        if callable(self._script):
            return received, self._script(received)
        if received.number >= len(self._script):
            return received, self._reject(api, f"the script has no reply for request {received.number + 1}")
        return received, self._script[received.number]

    def _reject(self, api, reason, kind="invalid_request"):
        self.rejections.append(f"{api}: {reason}")
        return Failure(kind, reason)


class _HttpServer(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 512

    def process_request(self, request, client_address):
        self.owner.connections += 1
        self.owner._sockets.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request):
        self.owner._sockets.discard(request)
        super().shutdown_request(request)

    def handle_error(self, request, client_address):
        self.owner._crashes.append(traceback.format_exc())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format, *args):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        length = int(self.headers["content-length"])
        raw = self.rfile.read(length)
        if len(raw) < length:  # the client was killed while sending
            raise ConnectionAbortedError
        api = next((api for api, wire in _WIRES.items() if re.fullmatch(wire.PATH, self.path)), None)
        if api is None:
            return self.respond(HttpError(404, "Not Found"))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.wire = _WIRES[api]
        self.received, scripted = self.server.owner._answer(api, self.path, raw, headers)
        reply = as_reply(scripted)
        match reply.steps:
            case [HttpError() as response, *_]:
                self.respond(response)
            case [Failure() as failure, *_]:
                self.respond(HttpError(*self.error(failure), failure.headers))
            case [NoHeaders(), *_]:
                self.wait()
            case _:
                self.stream(reply)

    def error(self, failure):
        window = self.server.owner.context_window or 4096
        body = self.received.body
        model = body.get("model") if isinstance(body, dict) else None
        tokens = max(self.received.tokens, window + 1)
        return self.wire.error(failure.kind, failure.message, model=model, window=window, tokens=tokens)

    def respond(self, response):
        is_text = isinstance(response.body, str)
        data = (response.body if is_text else json.dumps(response.body)).encode()
        content_type = "text/html" if is_text else "application/json"
        self.start(
            response.status, {"content-type": content_type, "content-length": len(data), **response.headers}
        )
        self.wfile.write(data)

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def stream(self, reply):
        self.start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in self.wire.events(reply, self.received):
            match event:
                case Cut():
                    break
                case Failure():
                    self.send_event(self.wire.error_event(self.error(event)[1]))
                    break
                case Drop():
                    raise ConnectionAbortedError
                case Silence() | Pings():
                    self.wait(pings=isinstance(event, Pings))
                case Hold():
                    self.wait(until=event.until)
                case _:
                    if reply.pace:
                        time.sleep(reply.pace)
                    self.send_event(event.data if isinstance(event, Raw) else event)
        self.send_chunk(b"")

    def wait(self, *, until=None, pings=False):
        try:
            while not (until and until.is_set()):
                if select.select([self.connection], [], [], _POLL)[0]:
                    raise ConnectionAbortedError
                if pings:
                    self.send_chunk(b": keep-alive\n\n")
                    self.send_event(self.wire.PING)
        except ConnectionError:
            self.server.owner.hung_up.set()
            raise

    def send_event(self, event):
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
        self.send_chunk(f"{name}data: {data}\n\n".encode(errors="backslashreplace"))

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
