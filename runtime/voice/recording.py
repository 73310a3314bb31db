"""Keeping a call's audio in large pieces, and writing those out as a WAV file.

A piece has the bytes of its stretches one after another, and a list that says where each belongs: its
channel, its first sample in the call and its length. A negative length silences what was never played.
"""

import array
import os
import tempfile
import wave
from typing import IO, Any

import anyio

from lanework.lanes import Lane, NotFound
from lanework.providers import File, UsageError
from lanework.providers.encoding import base64_bytes
from lanework.runtime._core.voice_access import Seat, read_audio
from lanework.runtime.voice.audio_queues import SAMPLE_BYTES

_CALLER, _MODEL = 0, 1
_PIECE_BYTES = 2**20
# Audio that is later than this follows a pause. Less is the network's jitter.
_PAUSE_SECONDS = 0.5
_FRAME_BYTES = 2 * SAMPLE_BYTES


class Recorder:
    def __init__(self, seat: Seat, sample_rate: int) -> None:
        self._seat = seat
        self._sample_rate = sample_rate
        self._began: float | None = None
        self._ends = [0, 0]
        # Where each recent reply begins.
        self._starts: dict[str, int] = {}
        self._audio = bytearray()
        self._stretches: list[list[int]] = []
        self._saved = 0

    def add_speech(self, pcm: bytes) -> None:
        self._add(_CALLER, pcm)

    def add_reply(self, reply_id: str, position: int, pcm: bytes) -> None:
        start = self._add(_MODEL, pcm)
        self._starts[reply_id] = start - position
        if len(self._starts) > 100:
            del self._starts[next(iter(self._starts))]

    def cut(self, reply_id: str, position: int) -> None:
        if reply_id in self._starts and (start := self._starts[reply_id] + position) < self._ends[_MODEL]:
            self._stretches.append([_MODEL, start, start - self._ends[_MODEL]])
            self._ends[_MODEL] = start

    def _add(self, channel: int, pcm: bytes) -> int:
        if self._began is None:
            self._began = anyio.current_time()
        now, start = int((anyio.current_time() - self._began) * self._sample_rate), self._ends[channel]
        if now - start > _PAUSE_SECONDS * self._sample_rate:
            start = now
        samples, last = len(pcm) // SAMPLE_BYTES, self._stretches[-1] if self._stretches else None
        if last is not None and last[0] == channel and last[2] > 0 and last[1] + last[2] == start:
            last[2] += samples
        elif samples:
            self._stretches.append([channel, start, samples])
        self._ends[channel] = start + samples
        self._audio += pcm
        if len(self._audio) >= _PIECE_BYTES:
            self._seat.ring()
        return start

    async def save(self, *, everything: bool = False) -> None:
        if len(self._audio) >= _PIECE_BYTES or (everything and (self._stretches or not self._saved)):
            layout = {"rate": self._sample_rate, "stretches": self._stretches, "end": max(self._ends)}
            audio, self._audio, self._stretches = bytes(self._audio), bytearray(), []
            self._saved += 1
            await self._seat.store_audio(self._saved - 1, audio, layout)


async def export_wav(lane: Lane, call_id: str, path: str | os.PathLike[str]) -> None:
    """Write a recorded call as a stereo WAV file, with the caller on the left and the model on the right.

    What the caller interrupted before it was played is left out. Of a call that is still going, or whose
    process was killed, the file has all but the last megabyte.

    Args:
        lane: Any lane of the call's session.
        call_id: `VoiceCall.id`, which is also the id of its `RunRecord`.

    Raises:
        NotFound: The session has no recording of that call.
        UsageError: The file cannot be written.
    """
    number, layout = 0, None
    with tempfile.TemporaryFile() as frames:
        while (piece := await read_audio(lane, str(call_id), number)) is not None:
            [file], layout, number = piece.content, piece.details, number + 1
            assert isinstance(file, File)
            await anyio.to_thread.run_sync(_lay_out, frames, base64_bytes(file.data), layout["stretches"])
        if layout is None:
            raise NotFound(f"The session has no recording of {call_id!r:.80}. Open a call with record=True.")
        try:
            await anyio.to_thread.run_sync(_write, frames, layout, path)
        except OSError as error:
            raise UsageError(f"{os.fspath(path)}: {error.strerror or error}") from None


def _lay_out(frames: IO[bytes], audio: bytes, stretches: list[list[int]]) -> None:
    taken = 0
    for channel, start, length in stretches:
        size = abs(length) * SAMPLE_BYTES
        mono = audio[taken : taken + size] if length > 0 else bytes(size)
        taken += max(length, 0) * SAMPLE_BYTES
        frames.seek(start * _FRAME_BYTES)
        both = array.array("h", frames.read(2 * size).ljust(2 * size, b"\0"))
        both[channel::2] = array.array("h", mono)
        frames.seek(start * _FRAME_BYTES)
        frames.write(both.tobytes())


def _write(frames: IO[bytes], layout: dict[str, Any], path: str | os.PathLike[str]) -> None:
    frames.truncate(layout["end"] * _FRAME_BYTES)
    frames.seek(0)
    with open(path, "wb") as file, wave.open(file, "wb") as output:
        output.setparams((2, SAMPLE_BYTES, layout["rate"], layout["end"], "NONE", ""))
        while chunk := frames.read(_PIECE_BYTES):
            output.writeframesraw(chunk)
