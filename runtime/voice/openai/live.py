"""The Live API, whose model holds the floor by itself and hands all work to the client."""

import base64
import contextlib
import itertools
import math
from collections.abc import AsyncIterator, Callable, Iterator, Mapping

import anyio
from attrs import define

from lanework.providers import (
    AssistantMessage,
    Message,
    ModelError,
    ToolResultMessage,
    Usage,
    UsageError,
    UserMessage,
)
from lanework.providers.encoding import head_of, is_number
from lanework.runtime.voice import reports
from lanework.runtime.voice.model import Abilities, VoiceConnection, VoiceModel, VoiceSetup
from lanework.runtime.voice.openai.websocket import MISSHAPEN, Json, Server, Socket, listed_cost, unreadable

# An append takes 500 tokens, and no token is shorter than a byte.
_APPEND_BYTES = 500
# The API has no turns, so one ends at a pause this long, or when the other side has the floor.
_PAUSE_SECONDS = 1.5
# A delegation can come before the last words of the request that it is for.
_DELEGATION_SECONDS = 0.5
_TICK_SECONDS = 0.1
_BILLED_AT_ONCE = 10


class OpenAILiveModel(VoiceModel):
    """A model of OpenAI's Live API, such as "gpt-live-1.2". It talks, and the lane's agent does the work.

    Args:
        id: The model's id.
        base_url: By default `OPENAI_BASE_URL`, or else OpenAI's own.
        api_key: By default `OPENAI_API_KEY`.
        voice: Such as "marin". By default the server chooses.
        instructions: How to talk and when to delegate. By default, the agent's system prompt.
        price_per_minute: In US dollars, in place of the price list's.
        headers: Are sent with each connection.
    """

    abilities = Abilities(
        manages_floor=True,
        calls_tools=False,
        delegates=True,
        uses_playout=False,
        answers_in_text=False,
        sample_rates=(24_000, 16_000),
        # The server takes 8,192 tokens, and an estimate may be low.
        history_tokens=5000,
        history_messages=128,
    )

    def __init__(
        self,
        id: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        voice: str | None = None,
        instructions: str | None = None,
        price_per_minute: float | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        if price_per_minute is not None and not (is_number(price_per_minute) and price_per_minute >= 0):
            raise UsageError(f"price_per_minute must be dollars, 0 or more, not {price_per_minute!r:.80}.")
        self._server = Server(id, base_url, api_key, headers)
        self.name = f"openai/{id}"
        self._id = id
        self._voice = voice
        self._instructions = instructions
        self._price_per_minute = price_per_minute

    async def highest_price(self) -> float | None:
        """Return dollars a second."""
        if self._price_per_minute is not None:
            return self._price_per_minute / 60
        hourly = listed_cost(await self._server.listing(self._id), audio_seconds=3600)
        return None if hourly is None else hourly / 3600

    @contextlib.asynccontextmanager
    async def connect(self, setup: VoiceSetup) -> AsyncIterator[VoiceConnection]:
        """Start a session with the conversation so far."""
        audio: Json = {"format": {"type": "audio/pcm", "rate": setup.sample_rate}}
        session: Json = {
            "model": self._id,
            "instructions": self._instructions or setup.system_prompt,
            "audio": audio | ({"output": {"voice": self._voice}} if self._voice else {}),
            "delegation": {"type": "client"},
            "input": [_item(message) for message in setup.messages if message.text],
        }
        if setup.edit_payload is not None:
            session = await setup.edit_payload(session)
        rate = await self.highest_price()
        async with self._server.connect("/live/sessions", {}, setup.api_key) as socket:
            await socket.send("session.start", session=session)
            await socket.expect("session.started")
            yield _Connection(socket, rate)


def _item(message: Message) -> Json:
    if isinstance(message, AssistantMessage):
        return {"role": "assistant", "content": [{"type": "output_text", "text": message.text}]}
    text = message.text
    if isinstance(message, ToolResultMessage):
        text = f"Result of {message.name}: {text}"
    return {"role": "user", "content": [{"type": "input_text", "text": text}]}


@define
class _Utterance:
    id: str
    start_ms: int
    end_ms: int
    text: str = ""
    over_at: float = 0.0


class _Connection(VoiceConnection):
    def __init__(self, socket: Socket, rate: float | None) -> None:
        self._socket = socket
        self._rate = rate
        self._numbers = itertools.count(1)
        self._open: dict[str, _Utterance] = {}
        # By its id, when each delegation is passed on.
        self._delegations: dict[str, float] = {}
        self._seconds = self._billed = 0
        self._is_closed = False

    async def listen(self, report: Callable[[reports.Report], None]) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._keep_time, report)
                while not self._is_closed:
                    event = await self._socket.receive()
                    try:
                        found = list(self._read(event))
                    except MISSHAPEN as error:
                        raise unreadable(error) from None
                    for each in found:
                        report(each)
                tasks.cancel_scope.cancel()
        finally:
            # The caller may have been told that the work has begun, so a loss must not drop it.
            for each in [*self._due(math.inf), *self._bill(1)]:
                report(each)

    async def _keep_time(self, report: Callable[[reports.Report], None]) -> None:
        while True:
            await anyio.sleep(_TICK_SECONDS)
            for each in list(self._due(anyio.current_time())):
                report(each)

    def _read(self, event: Json) -> Iterator[reports.Report]:
        match event["type"]:
            case "session.output_audio.delta":
                yield reports.Audio("live", base64.b64decode(event["delta"]))
            case "session.input_transcript.delta":
                yield from self._read_words("user", "assistant", event)
            case "session.output_transcript.delta":
                yield from self._read_words("assistant", "user", event)
            case "session.delegation.created" if event["delegation"]["target"] == "client":
                self._delegations["" + event["delegation"]["id"]] = anyio.current_time() + _DELEGATION_SECONDS
            case "session.usage.updated":
                self._seconds = max(self._seconds, math.ceil(event["usage"]["seconds"]))
                yield from self._bill(_BILLED_AT_ONCE)
            case "session.closed":
                self._seconds = max(self._seconds, math.ceil(event["usage"]["seconds"]))
                if event["reason"] == "content":
                    raise ModelError("refusal", "The provider ended the session for its content.")
                if event["reason"] != "close_requested":
                    raise ModelError("network", f"The provider ended the session: {event['reason']!s:.80}")
                self._is_closed = True
            case "error":
                yield reports.Problem(self._socket.failure(event))

    def _read_words(self, role: str, other_role: str, event: Json) -> Iterator[reports.Report]:
        start, end, words = int(event["start_ms"]), int(event["end_ms"]), "" + event["delta"]
        own, other = self._open.get(role), self._open.get(other_role)
        has_yielded = own and other and own.end_ms <= other.start_ms and other.end_ms <= start
        if own is not None and (has_yielded or start - own.end_ms > _PAUSE_SECONDS * 1000):
            yield self._close(role)
        if (own := self._open.get(role)) is None:
            own = self._open[role] = _Utterance(f"{role}_{next(self._numbers)}", start, end)
            if role == "assistant":
                yield reports.ReplyStarted(own.id)
        own.text, own.end_ms, own.over_at = own.text + words, end, anyio.current_time() + _PAUSE_SECONDS
        if role == "assistant":
            yield reports.ReplyText(own.id, words)
        else:
            ahead_of = other.id if other is not None and own.start_ms < other.start_ms else None
            yield reports.Transcript(own.id, words, ahead_of=ahead_of)

    def _due(self, now: float) -> Iterator[reports.Report]:
        for role in [role for role, each in self._open.items() if each.over_at <= now]:
            yield self._close(role)
        for delegation in [each for each, due in self._delegations.items() if due <= now]:
            del self._delegations[delegation]
            yield from self._close_all()
            yield reports.ReplyStarted(delegation)
            yield reports.ReplyEnded(delegation, calls=(reports.delegation(delegation),))

    def _close(self, role: str) -> reports.Report:
        utterance = self._open.pop(role)
        if role == "assistant":
            return reports.ReplyEnded(utterance.id)
        return reports.Transcript(utterance.id, utterance.text.strip(), final=True)

    def _close_all(self) -> list[reports.Report]:
        return [self._close(role) for role in list(self._open)]

    def _bill(self, least: int) -> Iterator[reports.Spent]:
        """The server's figure is a running total."""
        if (seconds := self._seconds - self._billed) >= least:
            self._billed = self._seconds
            yield reports.Spent(
                Usage(seconds=seconds, cost=None if self._rate is None else seconds * self._rate)
            )

    async def send_audio(self, pcm: bytes) -> None:
        await self._socket.send_audio("session.input_audio.append", pcm)

    async def add(self, message: UserMessage | AssistantMessage, *, aloud: bool) -> None:
        if aloud:
            # Commentary is what the model should say, and this is what it should respond to.
            await self._append("thinking", f"A new message: {message.text}", None)
            await self._append("instructions", "Respond to the new message now.", None)
        else:
            await self._append("thinking", message.text, None)

    async def answer(self, result: ToolResultMessage) -> None:
        await self._append("commentary", result.text, result.call_id)

    async def _append(self, kind: str, text: str, delegation: str | None) -> None:
        while text:
            piece = head_of(text[:_APPEND_BYTES], _APPEND_BYTES)
            if piece != text and " " in piece[1:]:
                piece = piece[: piece.rindex(" ")]
            await self._socket.send(f"session.{kind}.append", content=piece, delegation_id=delegation)
            text = text[len(piece) :]

    async def finish(self) -> None:
        await self._socket.send("session.close")
