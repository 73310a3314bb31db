"""A loopback server for OpenAI's Realtime and Live protocols, which a test plays by hand.

Every event in either direction must fit the SDK's own type for it, with no unknown field. The server also
keeps each protocol's rules of order and size. A client that breaks one fails the test.
"""

import base64
import contextlib
import functools
import itertools
import json
import threading
import typing
from urllib.parse import parse_qs, urlsplit

import anyio
import pydantic
from openai.types import live, realtime
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

KEY = "sk-dummy-voice-key"
SECOND = 48_000
USAGE = {
    "input_tokens": 1000,
    "output_tokens": 300,
    "input_token_details": {
        "text_tokens": 400,
        "audio_tokens": 600,
        "cached_tokens": 300,
        "cached_tokens_details": {"text_tokens": 100, "audio_tokens": 200},
    },
    "output_token_details": {"text_tokens": 100, "audio_tokens": 200},
}
_numbers = itertools.count(1)


@functools.cache
def _types_in(union):
    members = typing.get_args(typing.get_args(union)[0])
    return {typing.get_args(each.model_fields["type"].annotation)[0]: each for each in members}


def _check(union, event):
    def unknown(value):
        if isinstance(value, pydantic.BaseModel):
            yield from value.model_extra or ()
            value = [getattr(value, name) for name in value.model_fields_set]
        for each in value if isinstance(value, list) else ():
            yield from unknown(each)

    fields = list(unknown(_types_in(union)[event["type"]].model_validate(event)))
    assert not fields, f"unknown fields {fields}"


async def until(condition):
    """Wait for another thread or process, which has no way to wake this loop."""
    with anyio.fail_after(30):
        while not (value := condition()):
            await anyio.sleep(0.003)
    return value


class Peer:
    """One connection. `received` has the client's events other than audio."""

    def __init__(self, socket, violations):
        self._socket = socket
        self._violations = violations
        self._lock = threading.RLock()
        self._taken = set()
        self.received = []
        self.audio = bytearray()
        self.session = None
        self.is_deaf = False
        self.is_closed = False

    def serve(self):
        with contextlib.suppress(ConnectionClosed):
            for text in self._socket:
                event = json.loads(text)
                with self._lock:
                    try:
                        _check(self.client_events, event)
                        if not self.is_deaf:
                            self.obey(event)
                    except (AssertionError, pydantic.ValidationError, KeyError) as error:
                        self._violations.append(f"{text[:300]}: {error}")
                        self.error("invalid_value", str(error))
                    if "audio" in event:
                        self.audio += base64.b64decode(event["audio"], validate=True)
                    else:
                        self.received.append(event)
        self.is_closed = True

    def send(self, kind, **fields):
        event = {"type": kind, **fields}
        if kind != "session.output_audio.delta":
            event["event_id"] = f"event_{next(_numbers)}"
        _check(self.server_events, event)
        self.send_raw(json.dumps(event))

    def send_raw(self, text):
        with contextlib.suppress(ConnectionClosed):
            self._socket.send(text)

    def error(self, code, message, **fields):
        self.send(
            "error", error={"type": "invalid_request_error", "code": code, "message": message, **fields}
        )

    def drop(self, code=1011):
        threading.Thread(target=self._socket.close, args=(code,)).start()

    def of(self, kind):
        return [event for event in self.received if event["type"] == kind]

    async def expect(self, kind):
        """Return the next event of this type that has not been returned before."""
        event = await until(
            lambda: next((each for each in self.of(kind) if id(each) not in self._taken), None)
        )
        self._taken.add(id(event))
        return event


class RealtimePeer(Peer):
    client_events, server_events = realtime.RealtimeClientEvent, realtime.RealtimeServerEvent

    def __init__(self, socket, violations):
        super().__init__(socket, violations)
        self.items = {}
        self.active = None
        # It begins a response of its own just ahead of the next that is asked for.
        self.gets_in_first = False
        self._lengths = {}
        self.send("session.created", session={"type": "realtime"})

    def obey(self, event):
        kind, item = event["type"], event.get("item")
        assert self.session or kind == "session.update", "the session has no settings yet"
        if kind == "session.update":
            assert len(event["session"]["output_modalities"]) == 1
            self.session = event["session"]
            self.send("session.updated", session=self.session)
        elif kind == "input_audio_buffer.append":
            assert len(base64.b64decode(event["audio"])) % 2 == 0, "half a sample"
        elif kind == "conversation.item.create":
            if item["type"] == "function_call_output":
                known = [
                    each["type"] for each in self.items.values() if each.get("call_id") == item["call_id"]
                ]
                assert known == ["function_call"], "the call is unknown, or has been answered"
            assert len(item.get("call_id", "")) <= 32
            self._add(item)
        elif kind == "conversation.item.delete":
            del self.items[event["item_id"]]
        elif kind == "conversation.item.truncate":
            assert event["audio_end_ms"] * 48 <= self._lengths[event["item_id"]], "past the audio's end"
        elif kind == "response.create" and (self.active or self.gets_in_first):
            if self.gets_in_first:
                self.gets_in_first = False
                self.begin()
            self.error("conversation_already_has_active_response", "Busy.", event_id=event.get("event_id"))
        elif kind == "response.create":
            assert 1 <= event.get("response", {}).get("max_output_tokens", 1) <= 4096
            self.begin()
        elif kind == "response.cancel" and self.active:
            self.end(status="cancelled")
        elif kind == "response.cancel":
            self.error("response_cancel_not_active", "Nothing to cancel.", event_id=event.get("event_id"))

    def _add(self, item):
        item_id = f"item_{next(_numbers)}"
        self.items[item_id] = item
        self.send("conversation.item.added", item={**item, "id": item_id})
        return item_id

    @property
    def conversation(self):
        """What the client has put in, as pairs of a role or a type, and the text."""
        items = [event["item"] for event in self.of("conversation.item.create")]
        return [
            (item["role"], " ".join(part.get("text", "<image>") for part in item["content"]))
            if item["type"] == "message"
            else (item["type"], item.get("output") or item["name"])
            for item in items
        ]

    def hear(self, text=None):
        """The caller speaks a turn. Without `text`, its transcript is left to `transcribe`."""
        with self._lock:
            item = f"item_{next(_numbers)}"
            self.items[item] = {"type": "message"}
            self.send("input_audio_buffer.speech_started", item_id=item, audio_start_ms=0)
            if self.active:
                self.end(status="cancelled")
            self.send("input_audio_buffer.speech_stopped", item_id=item, audio_end_ms=900)
            self.send("input_audio_buffer.committed", item_id=item)
            if self.session["audio"]["input"]["turn_detection"]["create_response"]:
                self.begin()
            if text is not None:
                self.transcribe(item, text)
        return item

    def transcribe(self, item, text):
        kind, place = "conversation.item.input_audio_transcription", {"item_id": item, "content_index": 0}
        self.send(f"{kind}.delta", delta=text[:3], **place)
        self.send(f"{kind}.completed", transcript=text, usage={"type": "duration", "seconds": 2}, **place)

    def begin(self):
        assert not self.active
        self.active = {"id": f"resp_{next(_numbers)}", "output": []}
        self.send("response.created", response={"id": self.active["id"], "status": "in_progress"})

    def say(self, text, seconds=1.0):
        """Add a message to the active response, and return its item's id."""
        is_text = self.session["output_modalities"] == ["text"]
        part = (
            {"type": "output_text", "text": text} if is_text else {"type": "output_audio", "transcript": text}
        )
        item = {"type": "message", "role": "assistant", "content": [part]}
        item_id = self._add(item)
        self.active["output"].append(item)
        place = {"response_id": self.active["id"], "item_id": item_id, "output_index": 0, "content_index": 0}
        self.send(f"response.output_{'text' if is_text else 'audio_transcript'}.delta", delta=text, **place)
        if not is_text:
            self._lengths[item_id] = size = int(seconds * SECOND)
            self.send("response.output_audio.delta", delta=base64.b64encode(b"\1" * size).decode(), **place)
        return item_id

    def call(self, name, arguments, call_id=None):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call = {"name": name, "arguments": text, "call_id": call_id or f"call_{next(_numbers)}"}
        self.active["output"].append(item := {"type": "function_call", **call})
        place = {"response_id": self.active["id"], "item_id": self._add(item), "output_index": 0}
        self.send("response.function_call_arguments.done", **call, **place)

    def end(self, status="completed", **fields):
        with self._lock:
            response, self.active = {**self.active, "status": status, "usage": USAGE, **fields}, None
            self.send("response.done", response=response)
        return response

    async def asked(self):
        """Wait until a response is active, whoever began it."""
        await until(lambda: self.active)
        with self._lock:
            return self

    async def reply(self, text=None, *calls, seconds=1.0):
        await self.asked()
        item = self.say(text, seconds) if text else None
        for call in calls:
            self.call(*call)
        self.end()
        return item


class LivePeer(Peer):
    client_events, server_events = live.ClientEvent, live.ServerEvent

    def __init__(self, socket, violations):
        super().__init__(socket, violations)
        self.seconds = 0
        self._delegations = {None}

    def _resource(self):
        return {"id": "live_1", "model": self.session["model"], "status": "active", "expires_at": 0}

    def obey(self, event):
        kind = event["type"]
        assert (self.session is None) == (kind == "session.start"), "session.start comes first, and once"
        if kind == "session.start":
            parts = [item["content"] for item in event["session"]["input"]]
            assert len(parts) <= 128 and all(len(each) == 1 for each in parts), "too many messages or parts"
            assert sum(len(each[0]["text"].encode()) / 3 + 4 for each in parts) <= 8192, "too many tokens"
            self.session = event["session"]
            self.send("session.started", session=self._resource())
        elif kind == "session.close":
            self.close("close_requested")
        elif "content" in event:
            assert 0 < len(event["content"].encode()) <= 500, "it may be over 500 tokens"
            assert event["delegation_id"] in self._delegations

    @property
    def history(self):
        return [(item["role"], item["content"][0]["text"]) for item in self.session["input"]]

    def words(self, side, text, start, end):
        self.send(f"session.{side}_transcript.delta", delta=text, start_ms=start, end_ms=end)

    def sound(self, pcm):
        self.send("session.output_audio.delta", delta=base64.b64encode(pcm).decode())

    def delegate(self):
        self._delegations.add(id := f"delegation_{next(_numbers)}")
        described = {"id": id, "target": "client", "type": "delegation"}
        self.send("session.delegation.created", delegation=described, offset_ms=0)
        return id

    def used(self, seconds):
        self.seconds = seconds
        self.send("session.usage.updated", usage={"seconds": seconds})

    def close(self, reason):
        self.send("session.closed", reason=reason, usage={"seconds": self.seconds}, session=self._resource())


class VoiceServer:
    def __enter__(self):
        self._server = serve(self._serve, "127.0.0.1", 0, process_request=self._admit, close_timeout=0.2)
        self.url = f"http://127.0.0.1:{self._server.socket.getsockname()[1]}/v1"
        self._thread = threading.Thread(target=self._server.serve_forever)
        self._thread.start()
        self.reset()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._thread.join()

    def reset(self):
        self.peers, self.violations, self.refusals, self._handed_out = [], [], [], 0

    def _admit(self, socket, request):
        url = urlsplit(request.path)
        if self.refusals:
            return socket.respond(self.refusals.pop(0), "No.")
        if request.headers.get("authorization") != f"Bearer {KEY}":
            return socket.respond(401, "Wrong key.")
        if (url.path, list(parse_qs(url.query))) not in [
            ("/v1/realtime", ["model"]),
            ("/v1/live/sessions", []),
        ]:
            return socket.respond(404, "No such path.")

    def _serve(self, socket):
        peer = (RealtimePeer if "realtime" in socket.request.path else LivePeer)(socket, self.violations)
        self.peers.append(peer)
        peer.serve()

    async def peer(self):
        """Return the next connection, once it has its settings."""
        await until(lambda: len(self.peers) > self._handed_out and self.peers[self._handed_out].session)
        self._handed_out += 1
        return self.peers[self._handed_out - 1]
