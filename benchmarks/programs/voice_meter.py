"""The caller and the stopwatch that the voice contenders share."""

import random
import struct
import time
from collections.abc import Awaitable, Callable

import anyio

from benchmarks.programs.meter import emit, memory_mib

FRAME_SECONDS = 0.02
FRAME_BYTES = 960
TURN_FRAMES = 250
# How far an unpaced caller gets ahead of the echo.
_AHEAD = 50
_UNPACED_FRAMES_AT_ONCE = 10


class VoiceMeter:
    """Each frame carries the time at which it was handed over, and the server adds that of its arrival."""

    def __init__(self, calls: int, frames: int, *, is_paced: bool) -> None:
        self._calls = calls
        self._frames = frames
        self._is_paced = is_paced
        self._up: list[float] = []
        self._down: list[float] = []
        self._heard = self._connected = 0
        self._all_connected = anyio.Event()
        self._all_heard = anyio.Event()
        self._caught_up = anyio.Event()
        self._began = self._cpu = self._early_mib = 0.0

    async def speak(self, send: Callable[[bytes], Awaitable[object]]) -> None:
        """Return once every call has had all its frames back."""
        self._connected += 1
        # Callers do not all finish their turns in the same 20 ms, so each begins at a frame of its own.
        first_frame = random.Random(self._connected).randrange(min(self._frames, TURN_FRAMES))
        offset = (first_frame + self._connected / self._calls) * FRAME_SECONDS
        if self._connected == self._calls:
            self._began, self._cpu = anyio.current_time(), time.process_time()
            self._all_connected.set()
        await self._all_connected.wait()
        at_once = 1 if self._is_paced else _UNPACED_FRAMES_AT_ONCE
        for number in range(0, self._frames, at_once):
            if self._is_paced:
                await anyio.sleep_until(self._began + offset + number * FRAME_SECONDS)
            elif number - self._heard > _AHEAD:
                self._caught_up = anyio.Event()
                await self._caught_up.wait()
            await send(struct.pack("d", time.monotonic()).ljust(FRAME_BYTES * at_once, b"\1"))
        await self._all_heard.wait()

    def hear(self, pcm: bytes) -> None:
        now = time.monotonic()
        # Frames that had to wait are sent together.
        for start in range(0, len(pcm), FRAME_BYTES):
            self._heard += 1
            if self._is_paced:
                self._up.append(struct.unpack_from("d", pcm, 8)[0] - struct.unpack_from("d", pcm, start)[0])
                self._down.append(now - struct.unpack_from("d", pcm, 8)[0])
            elif self._heard == self._frames // 10:
                self._early_mib = memory_mib("VmRSS")
        self._caught_up.set()
        if self._heard == self._calls * self._frames:
            self._report()
            self._all_heard.set()

    def _report(self) -> None:
        if not self._is_paced:
            emit(early_mib=self._early_mib, late_mib=memory_mib("VmRSS"))
            return
        figures = {"call_cpu": (time.process_time() - self._cpu) / (self._heard * FRAME_SECONDS) * 100}
        for way, delays in (("up", sorted(self._up)), ("down", sorted(self._down))):
            figures[f"{way}_p50_ms"] = delays[len(delays) // 2] * 1000
            figures[f"{way}_p99_ms"] = delays[len(delays) * 99 // 100] * 1000
        emit(**figures, peak_mib=memory_mib("VmHWM"))
