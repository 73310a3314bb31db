"""The Realtime API: the model, and what is sent to it."""

import contextlib
import hashlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any

import anyio

from lanework.providers import AssistantMessage, Image, Message, Price, Text, ToolResultMessage, UserMessage
from lanework.providers.encoding import dumps
from lanework.runtime.voice.model import Abilities, VoiceConnection, VoiceModel, VoiceSetup
from lanework.runtime.voice.openai.realtime_events import ASK, CANCEL, EventReader
from lanework.runtime.voice.openai.realtime_usage import Prices
from lanework.runtime.voice.openai.websocket import MISSHAPEN, Json, Server, Socket, unreadable
from lanework.runtime.voice.reports import Report

_MOST_OUTPUT_TOKENS = 4096
_LAST_TRANSCRIPT_SECONDS = 3.0


class OpenAIRealtimeModel(VoiceModel):
    """A model of OpenAI's Realtime API, such as "gpt-realtime-2.1". It calls the agent's tools itself.

    Args:
        id: The model's id.
        base_url: By default `OPENAI_BASE_URL`, or else OpenAI's own.
        api_key: By default `OPENAI_API_KEY`.
        voice: Such as "marin". By default the server chooses.
        transcription_model: What writes the caller's words down.
        turn_detection: The API's settings for telling when the caller has finished. By default "server_vad".
        price: For text tokens, in place of the price list's.
        audio_price: For audio tokens. By default, as `price`.
        headers: Are sent with each connection.
    """

    abilities = Abilities(takes_images=True)

    def __init__(
        self,
        id: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        voice: str | None = None,
        transcription_model: str = "gpt-realtime-whisper",
        turn_detection: Mapping[str, Any] | None = None,
        price: Price | None = None,
        audio_price: Price | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._server = Server(id, base_url, api_key, headers)
        self.name = f"openai/{id}"
        self._id = id
        self._voice = voice
        self._transcription_model = transcription_model
        self._turn_detection = {"type": "server_vad", **(turn_detection or {})}
        self._given_prices = price or audio_price, audio_price or price

    async def _prices(self) -> Prices:
        listings = await self._server.listing(self._id), await self._server.listing(self._transcription_model)
        return Prices(*self._given_prices, *listings, f"openai/{self._transcription_model}")

    async def highest_price(self) -> Price | None:
        """Return the price of audio tokens or of text tokens, whichever is higher."""
        return (await self._prices()).highest()

    @contextlib.asynccontextmanager
    async def connect(self, setup: VoiceSetup) -> AsyncIterator[VoiceConnection]:
        """Open a session, and put the conversation into it."""
        prices, session = await self._prices(), self._session(setup)
        if setup.edit_payload is not None:
            session = await setup.edit_payload(session)
        async with self._server.connect("/realtime", {"model": self._id}, setup.api_key) as socket:
            await socket.send("session.update", session=session)
            await socket.expect("session.updated")
            yield _Connection(socket, setup, prices)

    def _session(self, setup: VoiceSetup) -> Json:
        pcm = {"type": "audio/pcm", "rate": setup.sample_rate}
        detection = self._turn_detection | {"create_response": setup.auto_reply, "interrupt_response": True}
        transcription = {"model": self._transcription_model}
        return {
            "type": "realtime",
            "instructions": setup.system_prompt,
            "output_modalities": ["text" if setup.text_only else "audio"],
            "audio": {
                "input": {"format": pcm, "turn_detection": detection, "transcription": transcription},
                "output": {"format": pcm} | ({"voice": self._voice} if self._voice else {}),
            },
            "tools": [
                {"type": "function", "name": t.name, "description": t.description, "parameters": t.parameters}
                for t in setup.tools
            ],
        }


class _Connection(VoiceConnection):
    def __init__(self, socket: Socket, setup: VoiceSetup, prices: Prices) -> None:
        self._socket = socket
        self._reader = EventReader(socket, prices, setup.sample_rate)
        self._listening = anyio.CancelScope()
        self._is_finishing = False
        # The server echoes each item, so the history is sent only once its events are being read.
        self._history = [item for message in setup.messages for item in _items(message)]
        self._has_history = anyio.Event()

    async def listen(self, report: Callable[[Report], None]) -> None:
        with self._listening:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._send_history)
                while True:
                    event = await self._socket.receive()
                    try:
                        reports = list(self._reader.read(event))
                    except MISSHAPEN as error:
                        raise unreadable(error) from None
                    for each in reports:
                        report(each)
                    if self._reader.has_cuts:
                        tasks.start_soon(self._send_cuts)
                    if self._is_finishing:
                        self._stop_when_all_is_in()

    async def _send_history(self) -> None:
        for item in self._history:
            await self._socket.send("conversation.item.create", item=item)
        self._history = []
        self._has_history.set()

    async def _send(self, kind: str, **fields: Any) -> None:
        await self._has_history.wait()
        await self._socket.send(kind, **fields)

    async def send_audio(self, pcm: bytes) -> None:
        if self._history:
            await self._has_history.wait()
        await self._socket.send_audio("input_audio_buffer.append", pcm)

    async def add(self, message: UserMessage | AssistantMessage, *, aloud: bool) -> None:
        for item in _items(message):
            await self._send("conversation.item.create", item=item)

    async def answer(self, result: ToolResultMessage) -> None:
        await self._send("conversation.item.create", item=_output(result, result.call_id))

    async def ask(self, max_output_tokens: int | None) -> None:
        fields: Json = {"event_id": ASK}
        if max_output_tokens is not None:
            fields["response"] = {"max_output_tokens": min(max_output_tokens, _MOST_OUTPUT_TOKENS)}
        self._reader.is_asking = True
        await self._send("response.create", **fields)

    async def cancel(self) -> None:
        await self._send("response.cancel", event_id=CANCEL)

    async def truncate(self, reply_id: str, samples: int) -> None:
        self._reader.cut(reply_id, samples)
        await self._send_cuts()

    async def _send_cuts(self) -> None:
        for item_id, milliseconds in self._reader.take_cuts():
            await self._send(
                "conversation.item.truncate", item_id=item_id, content_index=0, audio_end_ms=milliseconds
            )

    async def remove(self, speech_id: str) -> None:
        await self._send("conversation.item.delete", item_id=speech_id)

    async def finish(self) -> None:
        self._is_finishing = True
        self._stop_when_all_is_in()

    def _stop_when_all_is_in(self) -> None:
        """A reply's usage comes with its end, and the caller's last words may come later still."""
        if self._reader.awaits_reply:
            return
        if not self._reader.untranscribed:
            self._listening.cancel()
        else:
            last_moment = anyio.current_time() + _LAST_TRANSCRIPT_SECONDS
            self._listening.deadline = min(self._listening.deadline, last_moment)


def _items(message: Message) -> Iterator[Json]:
    if isinstance(message, ToolResultMessage):
        yield _output(message, _short_id(message.call_id))
        return
    parts: list[Json] = []
    for block in message.content:
        if isinstance(block, Text):
            parts.append(
                {"type": "input_text" if message.role == "user" else "output_text", "text": block.text}
            )
        elif isinstance(block, Image):
            parts.append({"type": "input_image", "image_url": f"data:{block.media_type};base64,{block.data}"})
    if parts:
        yield {"type": "message", "role": message.role, "content": parts}
    for call in message.tool_calls if isinstance(message, AssistantMessage) else ():
        arguments = dumps(call.args)
        yield {
            "type": "function_call",
            "call_id": _short_id(call.id),
            "name": call.name,
            "arguments": arguments,
        }


def _output(result: ToolResultMessage, call_id: str) -> Json:
    """The API has no flag for an error."""
    text = f"Error: {result.text}" if result.is_error else result.text
    return {"type": "function_call_output", "call_id": call_id, "output": text}


def _short_id(call_id: str) -> str:
    """An imported history may have ids of any length."""
    return "call_" + hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:24]
