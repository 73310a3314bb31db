"""Turning the Realtime API's events into reports."""

import base64
import json
from collections.abc import Iterator

from attrs import Factory, define

from lanework.providers import ModelError, ToolCall, UsageError
from lanework.providers.encoding import checked_json, without_surrogates
from lanework.runtime.voice import reports
from lanework.runtime.voice.audio_queues import SAMPLE_BYTES
from lanework.runtime.voice.openai.realtime_usage import Prices
from lanework.runtime.voice.openai.websocket import Json, Socket

# The ids of the client's events, by which an error says what it is about.
ASK, CANCEL = "lanework_ask", "lanework_cancel"
_REPLIES_KEPT = 100


@define
class _Reply:
    """One response may speak in several items, which are played one after another."""

    samples: dict[str, int] = Factory(dict)
    speaking_item: str | None = None
    is_done: bool = False
    cut_at: int | None = None
    truncated: set[str] = Factory(set)


class EventReader:
    def __init__(self, socket: Socket, prices: Prices, sample_rate: int) -> None:
        self._socket = socket
        self._prices = prices
        self._sample_rate = sample_rate
        self._replies: dict[str, _Reply] = {}
        self._cuts: list[tuple[str, int]] = []
        self.is_asking = False
        self.untranscribed: set[str] = set()

    @property
    def awaits_reply(self) -> bool:
        return self.is_asking or not all(reply.is_done for reply in self._replies.values())

    @property
    def has_cuts(self) -> bool:
        return bool(self._cuts)

    def read(self, event: Json) -> Iterator[reports.Report]:
        match event["type"]:
            case "response.output_audio.delta":
                pcm, reply_id = base64.b64decode(event["delta"]), event["response_id"]
                if (reply := self._replies.get(reply_id)) is not None:
                    item = event["item_id"]
                    reply.samples[item] = reply.samples.get(item, 0) + len(pcm) // SAMPLE_BYTES
                    yield reports.Audio(reply_id, pcm)
            case "response.output_audio_transcript.delta" | "response.output_text.delta":
                if (reply := self._replies.get(event["response_id"])) is not None:
                    gap = "" if reply.speaking_item in (None, event["item_id"]) else " "
                    reply.speaking_item = event["item_id"]
                    yield reports.ReplyText(event["response_id"], gap + event["delta"])
            case "input_audio_buffer.speech_started":
                yield reports.SpeechStarted(event["item_id"])
            case "input_audio_buffer.speech_stopped" | "input_audio_buffer.committed":
                if event["item_id"] not in self.untranscribed:
                    self.untranscribed.add(event["item_id"])
                    yield reports.SpeechEnded(event["item_id"])
            case "conversation.item.input_audio_transcription.delta":
                yield reports.Transcript(event["item_id"], "" + (event.get("delta") or ""))
            case "conversation.item.input_audio_transcription.completed":
                self.untranscribed.discard(event["item_id"])
                yield reports.Transcript(event["item_id"], "" + event["transcript"], final=True)
                if event.get("usage"):
                    yield self._prices.of_transcript(event["usage"])
            case "conversation.item.input_audio_transcription.failed":
                self.untranscribed.discard(event["item_id"])
                yield reports.Transcript(event["item_id"], None)
            case "response.created":
                self.is_asking = False
                self._replies.setdefault(event["response"]["id"], _Reply())
                if len(self._replies) > _REPLIES_KEPT:
                    del self._replies[next(iter(self._replies))]
                yield reports.ReplyStarted(event["response"]["id"])
            case "response.done":
                yield from self._read_end(event["response"])
            case "error":
                yield from self._read_error(event)

    def _read_end(self, response: Json) -> Iterator[reports.Report]:
        reply = self._replies.get(response["id"])
        if reply is None or reply.is_done:
            return
        reply.is_done = True
        self._plan_cuts(reply)
        items, calls, error = response.get("output") or [], [], None
        if response["status"] == "completed":
            # The event that ends a call's arguments also comes for one that was cut off, so it is not used.
            calls = [_call(item) for item in items if item["type"] == "function_call"]
            parts = [
                part for item in items if item["type"] == "message" for part in item.get("content") or ()
            ]
            if text := " ".join(filter(None, [part.get("transcript") or part.get("text") for part in parts])):
                yield reports.ReplyText(response["id"], text, whole=True)
        elif response["status"] == "failed":
            error = self._socket.failure(response.get("status_details"))
        usage = self._prices.of_reply(response.get("usage") or {})
        yield reports.ReplyEnded(response["id"], calls=tuple(calls), usage=usage, error=error)

    def _read_error(self, event: Json) -> Iterator[reports.Report]:
        code, about = event["error"].get("code"), event["error"].get("event_id")
        if code == "session_expired":
            raise ModelError("network", "The session has reached the provider's time limit.")
        if code == "conversation_already_has_active_response":
            # The server began a reply by itself just as one was asked for.
            self.is_asking = False
            yield reports.Problem(ModelError("overloaded", code, retry_after=0.0), no_reply=True)
        elif about == ASK:
            self.is_asking = False
            yield reports.Problem(self._socket.failure(event), no_reply=True)
        elif about != CANCEL and code != "response_cancel_not_active":
            yield reports.Problem(self._socket.failure(event))

    def cut(self, reply_id: str, samples: int) -> None:
        if (reply := self._replies.get(reply_id)) is not None:
            reply.cut_at = samples
            self._plan_cuts(reply)

    def _plan_cuts(self, reply: _Reply) -> None:
        """Audio can trail a cut, so this is done again at the reply's end."""
        if (left := reply.cut_at) is None:
            return
        for number, (item, samples) in enumerate(reply.samples.items(), 1):
            may_grow = number == len(reply.samples) and not reply.is_done
            if (left < samples or may_grow) and item not in reply.truncated:
                reply.truncated.add(item)
                self._cuts.append((item, min(left, samples) * 1000 // self._sample_rate))
            left = max(0, left - samples)

    def take_cuts(self) -> list[tuple[str, int]]:
        cuts, self._cuts = self._cuts, []
        return cuts


def _call(item: Json) -> ToolCall:
    name, text, call_id = (without_surrogates(item[key] or "") for key in ("name", "arguments", "call_id"))
    try:
        args = checked_json(json.loads(text or "{}"), "The arguments")
    except (ValueError, RecursionError, UsageError):
        args = None
    return (
        ToolCall(name, args, id=call_id)
        if isinstance(args, dict)
        else ToolCall(name, id=call_id, malformed=text)
    )
