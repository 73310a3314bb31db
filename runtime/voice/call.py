"""A voice call, as its host holds it."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any, Literal

import anyio

from lanework.lanes import Lane, RunFailed, RunResult
from lanework.providers import Image, UsageError, UserMessage
from lanework.runtime._core.voice_access import Seat
from lanework.runtime._support.arguments import checked_count, checked_seconds
from lanework.runtime.voice.audio_queues import SAMPLE_BYTES, CallEnded, VoiceEvent
from lanework.runtime.voice.model import VoiceModel
from lanework.runtime.voice.operating import Operator, Options
from lanework.runtime.voice.prompter import TYPED

_BUFFERS = bytes, bytearray, memoryview


class VoiceCall:
    """A call in progress, from `open_voice`. One task iterates over it for its `VoiceEvent`s.

    The iteration stops after the event "ended". From then on, sending raises `CallEnded`.

    Attributes:
        id: The id of the lane's operation, for `Lane.abort`, `Lane.undo` and `export_wav`.
        sample_rate: That of the audio in both directions.

    Notes:
        Turns are stored in the order spoken. One waits 30 seconds for a late transcript ahead of it, or 5 if
        it has a tool call. The speech is then stored as not transcribed, and its words follow if they come.
    """

    def __init__(
        self, lane: Lane, seat: Seat, model: VoiceModel, operator: Operator, sample_rate: int
    ) -> None:
        self.id = seat.id
        self.sample_rate = sample_rate
        self._lane = lane
        self._metadata = seat.metadata
        self._abilities = model.abilities
        self._operator = operator

    def __aiter__(self) -> "VoiceCall":
        return self

    async def __anext__(self) -> VoiceEvent:
        event = await self._operator.speaker.take()
        if event is None:
            raise StopAsyncIteration
        if event.pcm:
            self._operator.conversation.handed_out(event)
        return event

    @property
    def end(self) -> VoiceEvent | None:
        """The event "ended", once the call is over and that is stored."""
        return self._operator.speaker.end

    async def send_audio(self, pcm: bytes | bytearray | memoryview) -> None:
        """Send the caller's audio: mono, 16-bit little-endian PCM at `sample_rate`, in pieces of any length.

        Keep sending through silence, since that is how the provider tells that a turn is over. It waits only
        while 10 seconds of audio are still unsent.

        Raises:
            UsageError: It is not bytes, or their number is odd.
        """
        if not isinstance(pcm, _BUFFERS):
            raise UsageError(f"Audio must be bytes of 16-bit PCM, not {type(pcm).__name__}.")
        pcm = bytes(pcm)
        if len(pcm) % SAMPLE_BYTES:
            raise UsageError(f"16-bit PCM has an even number of bytes, and this has {len(pcm):,}.")
        self._require_open()
        operator = self._operator
        if operator.conversation.audible and not self._abilities.listens_while_speaking:
            pcm = b""
        if operator.recorder is not None:
            operator.recorder.add_speech(pcm)
        await operator.microphone.put(pcm)

    async def send_text(self, content: str | list[str | Image] | UserMessage) -> None:
        """Send what the caller typed. It interrupts a reply as speech does, and is committed on return.

        Raises:
            InputRefused: A `before_input` hook did not let it in.
            UsageError: It is empty, or has content that the model cannot take. Nothing was stored.
        """
        self._require_open()
        await self._lane.append_message(content, metadata=self._metadata | TYPED)

    async def append_context(self, content: str | list[str | Image] | UserMessage) -> None:
        """Tell the model something without asking for a reply. Otherwise it is like `send_text`."""
        self._require_open()
        await self._lane.append_message(content, metadata=self._metadata)

    async def played(self, stream: str, samples: int) -> None:
        """Report that so many samples of a reply, counted from its start, have come out of the speaker.

        When the caller interrupts, the reply is cut at the last report, for the model and in the history.
        Report about ten times a second. A caller that never reports is taken to hear all that it is given.

        Args:
            stream: The `stream` of the reply's "audio" events. One that is over is ignored.

        Notes:
            A reply is stored once it has been played or cut. It is stored at once if it has a tool call or
            its connection is lost. If the caller then cuts it, a note follows that says how much was heard.
        """
        if not isinstance(stream, str):
            raise UsageError(f"stream must be that of an audio event, not {stream!r:.80}.")
        self._operator.conversation.played(stream, checked_count(samples, "samples", least=0))

    async def hang_up(self) -> None:
        """End the call, and return once that is stored. Leaving the block does the same."""
        self._operator.stop("hang_up")
        await self._operator.over.wait()

    def _require_open(self) -> None:
        if (ending := self._operator.ending) is not None:
            raise CallEnded(f"The call has ended ({ending.reason}).")


@contextlib.asynccontextmanager
async def open_voice(
    lane: Lane,
    model: VoiceModel,
    *,
    sample_rate: int | None = None,
    output: Literal["audio", "text"] = "audio",
    max_duration: float | None = None,
    close_timeout: float = 15.0,
    record: bool = False,
    metadata: dict[str, Any] | None = None,
) -> AsyncIterator[VoiceCall]:
    """Hold a voice call on a lane, for as long as the block lasts.

    The call starts from the lane's conversation and has its agent's instructions, tools and hooks. What is
    said becomes ordinary entries. A lost connection is made again, and after a crash a new call goes on
    from what is stored, with no tool call repeated.

    Example:
        async with open_voice(lane, OpenAIRealtimeModel("gpt-realtime-2.1")) as call:
            await call.send_text("Book a table for two.")
            async for event in call:
                if event.type == "audio":
                    speaker.write(event.pcm)

    Args:
        sample_rate: Of the audio in both directions. By default the model's usual one.
        output: With "text", replies come as transcripts alone.
        max_duration: The seconds after which the call ends, with the reason "max_duration".
        close_timeout: How many seconds the end waits for the provider's last reports and for running tools.
        record: Store the audio of both sides, for `export_wav`.
        metadata: JSON about the call, as for `Lane.prompt`.

    Raises:
        UsageError: The model cannot do what an option asks, or the agent has a hook that a call cannot keep.
        LaneBusy: The lane has an operation.
        LaneLocked: The lane is locked.
        SessionBusy: Another runtime is driving the session.
        RunFailed: No connection could be made, or a quota or a hook refused the call.
    """
    if not isinstance(lane, Lane) or not isinstance(model, VoiceModel):
        raise UsageError("open_voice takes a Lane of the async API, and a VoiceModel.")
    options = _checked(model, sample_rate, output, max_duration, close_timeout, record)
    seat, can = Seat(lane, model.name, metadata), model.abilities
    operator = Operator(seat, model, options)
    await operator.requests.make_ready(lane, records=options.record)
    takes = ("text", "image") if can.takes_images else ("text",)
    await seat.take(takes if can.takes_context else (), delegates=can.delegates)
    seat.spawn(operator.run)
    call = VoiceCall(lane, seat, model, operator, options.sample_rate)
    try:
        await operator.begun.wait()
        if not operator.has_connected and call.end is not None and call.end.failure is not None:
            raise RunFailed(RunResult(status="failed", run_id=call.id, failure=call.end.failure))
        yield call
    finally:
        with anyio.CancelScope(shield=True):
            await call.hang_up()


def _checked(
    model: VoiceModel,
    sample_rate: int | None,
    output: str,
    max_duration: float | None,
    close_timeout: float,
    record: bool,
) -> Options:
    rates = model.abilities.sample_rates
    if sample_rate is not None and (type(sample_rate) is not int or sample_rate not in rates):
        allowed = " or ".join(map(str, rates))
        raise UsageError(f"{model.name} takes a sample rate of {allowed}, not {sample_rate!r:.80}.")
    if output not in ("audio", "text"):
        raise UsageError(f'output must be "audio" or "text", not {output!r:.80}.')
    if output == "text" and not model.abilities.answers_in_text:
        raise UsageError(f"{model.name} cannot answer without audio.")
    if checked_seconds(close_timeout, "close_timeout") is None:
        raise UsageError("close_timeout must be a number of seconds, not None.")
    return Options(
        sample_rate=sample_rate or rates[0],
        text_only=output == "text",
        max_duration=checked_seconds(max_duration, "max_duration"),
        close_timeout=close_timeout,
        record=bool(record),
    )
