"""A voice model for tests, which needs no network and no real speech."""

import contextlib
import itertools
import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence

import anyio
from attrs import evolve

from lanework.providers import (
    AssistantMessage,
    Message,
    ModelError,
    Price,
    ToolCall,
    ToolResultMessage,
    Usage,
    UsageError,
    UserMessage,
)
from lanework.runtime.voice import reports
from lanework.runtime.voice.audio_queues import SAMPLE_BYTES
from lanework.runtime.voice.model import Abilities, VoiceConnection, VoiceModel, VoiceSetup

_Step = str | ToolCall | Sequence[str | ToolCall] | ModelError

_START, _END = b"\xff\x01\xff\x02", b"\xff\x03\xff\x04"
_SPEECH = re.compile(re.escape(_START) + b"(.*?)" + re.escape(_END), re.DOTALL)
_CHARACTERS_A_SECOND = 20


class ScriptedVoice(VoiceModel):
    """A voice model that gives the replies of a script, and understands the audio that `speech` makes.

    A connection takes the script up after the replies that are already in the conversation, so it goes on
    rightly after a crash. A reply's audio is a hum, a twentieth of a second for each character. Once the
    script has run out, the model stays silent.

    Example:
        model = ScriptedVoice([ToolCall("book", {"seats": 2}), "You are booked."])
        async with open_voice(lane, model) as call:
            await call.send_audio(ScriptedVoice.speech("A table for two, please."))

    Args:
        script: Each reply as text, a `ToolCall` or a list of those. A `ModelError` drops the connection
            once, where the next reply would have come.
        usage: What each reply costs.
        price: What a cost quota reserves by.
        abilities: What it claims that it can do.

    Attributes:
        setups: What each connection began with.
        told: All that it was given in mid-call: messages, and the results of its calls.
    """

    def __init__(
        self,
        script: Iterable[_Step] = (),
        *,
        name: str = "scripted/voice",
        usage: Usage = Usage(),  # noqa: B008 (it is frozen)
        price: Price | None = None,
        abilities: Abilities = Abilities(sample_rates=(24_000, 16_000, 8000, 48_000)),  # noqa: B008
    ) -> None:
        self.name = name
        self.abilities = abilities
        self.setups: list[VoiceSetup] = []
        self.told: list[Message] = []
        self._usage = usage
        self._price = price
        self._replies: list[AssistantMessage] = []
        self._errors: dict[int, list[ModelError]] = {}
        self._numbers = itertools.count(1)
        for step in script:
            if isinstance(step, ModelError):
                self._errors.setdefault(len(self._replies), []).append(step)
            elif isinstance(step, str | ToolCall | list | tuple):
                self._replies.append(AssistantMessage(step))
            else:
                raise UsageError(f"A script has text, ToolCalls and ModelErrors, not {step!r:.80}.")

    @staticmethod
    def speech(text: str) -> bytes:
        """Return audio that a `ScriptedVoice` hears as one turn of these words."""
        words = text.encode()
        return _START + words + b" " * (len(words) % SAMPLE_BYTES) + _END

    async def highest_price(self) -> Price | None:
        """Return the `price` that it was given."""
        return self._price

    @contextlib.asynccontextmanager
    async def connect(self, setup: VoiceSetup) -> AsyncIterator[VoiceConnection]:
        """Open a connection, and note its setup."""
        self.setups.append(setup)
        connection = _Connection(self, setup)
        with connection.outbox, connection.inbox:
            yield connection


class _Connection(VoiceConnection):
    def __init__(self, model: ScriptedVoice, setup: VoiceSetup) -> None:
        self._model = model
        self._setup = setup
        self._turn = sum(isinstance(message, AssistantMessage) for message in setup.messages)
        self._heard = b""
        self.outbox, self.inbox = anyio.create_memory_object_stream[reports.Report | ModelError](float("inf"))

    async def listen(self, report: Callable[[reports.Report], None]) -> None:
        async for each in self.inbox:
            if isinstance(each, ModelError):
                raise each
            report(each)

    async def send_audio(self, pcm: bytes) -> None:
        *spoken, rest = _SPEECH.split(self._heard + pcm)
        self._heard = rest[rest.find(_START) :] if _START in rest else rest[-len(_START) :]
        for words in spoken[1::2]:
            speech_id = f"speech_{next(self._model._numbers)}"
            self.outbox.send_nowait(reports.SpeechStarted(speech_id))
            self.outbox.send_nowait(reports.SpeechEnded(speech_id))
            self.outbox.send_nowait(reports.Transcript(speech_id, words.decode().strip(), final=True))
            if self._setup.auto_reply or self._model.abilities.manages_floor:
                await self.ask(None)

    async def ask(self, max_output_tokens: int | None) -> None:
        model, send = self._model, self.outbox.send_nowait
        if errors := model._errors.get(self._turn):
            send(errors.pop(0))
            return
        reply = model._replies[self._turn] if self._turn < len(model._replies) else AssistantMessage(())
        reply_id = f"reply_{next(model._numbers)}"
        self._turn += 1
        send(reports.ReplyStarted(reply_id))
        for word in re.findall(r"\s*\S+", reply.text):
            send(reports.ReplyText(reply_id, word))
            if not self._setup.text_only:
                samples = len(word) * self._setup.sample_rate // _CHARACTERS_A_SECOND
                send(reports.Audio(reply_id, (b"\x00\x04" * 60 + b"\x00\xfc" * 60) * (samples // 120)))
        calls = [
            evolve(call, id=call.id or f"scripted_{self._turn}_{index}")
            for index, call in enumerate(reply.tool_calls)
        ]
        send(reports.ReplyEnded(reply_id, calls=tuple(calls), usage=model._usage))

    async def add(self, message: UserMessage | AssistantMessage, *, aloud: bool) -> None:
        self._model.told.append(message)
        if aloud and self._model.abilities.manages_floor:
            await self.ask(None)

    async def answer(self, result: ToolResultMessage) -> None:
        self._model.told.append(result)
        if self._model.abilities.manages_floor:
            await self.ask(None)

    async def finish(self) -> None:
        self.outbox.close()

    # Each reply is made at once, and the script does not depend on what the model remembers.

    async def cancel(self) -> None:
        pass

    async def truncate(self, reply_id: str, samples: int) -> None:
        pass

    async def remove(self, speech_id: str) -> None:
        pass
