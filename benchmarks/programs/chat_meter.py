"""The user, the server and the stopwatch that the chat contenders share."""

import json
import resource
import subprocess
import sys
import time
from array import array
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from benchmarks.programs.meter import emit, job, memory_mib
from benchmarks.programs.replies import MARK, MODELS, PACE_SECONDS, PROMPTS, WORDS

SYSTEM_PROMPT = "You answer questions about orders. " * 40
PROMPT = "Where is it?"
API_KEY = "dummy"

Hear = Callable[[str], None]
# Sends PROMPT in the session of that name, and hands on each piece of the answer as it arrives.
Chat = Callable[[str, Hear], Awaitable[None]]

_AFTER_THE_MARK = "".join(WORDS).removeprefix(MARK)


async def lookup(key: str) -> str:
    """Look an order up."""
    return key.ljust(200, "x")


class ChatMeter:
    """Times a job of `sessions` conversations at once, each of `prompts` prompts, in one `protocol`."""

    def __init__(self, *, keeps_history: bool = True) -> None:
        self.job = {"prompts": PROMPTS, "pace": PACE_SECONDS} | job()
        self.protocol: str = self.job["protocol"]
        self.model = MODELS[self.protocol]
        self._keeps_history = keeps_history
        # By an answer's mark: which prompt of its session it answers, and when each word was heard.
        self._heard: dict[str, tuple[int, array[float]]] = {}
        # Each session needs a socket on both sides, and a peer may open files for each too.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        command = [sys.executable, "-m", "benchmarks.programs.loopback", str(self.job["pace"])]
        self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.url = f"http://127.0.0.1:{int(self._server.stdout.readline())}"
        if self.protocol != "anthropic":
            self.url += "/v1"

    async def measure(self, chat: Chat) -> None:
        try:
            await chat("warm-up", lambda text: None)
            began, cpu_before = time.perf_counter(), time.process_time()
            async with anyio.create_task_group() as tasks:
                for number in range(self.job["sessions"]):
                    tasks.start_soon(self._converse, chat, f"s{number}")
            seconds, cpu = time.perf_counter() - began, time.process_time() - cpu_before
            peak = memory_mib("VmHWM")
        finally:
            server = json.loads(self._server.communicate()[0])
        emit(
            request_ms=cpu * 1000 / (2 * len(self._heard)),
            peak_mib=peak,
            wall_seconds=seconds,
            **self._delays(server["answers"]),
            server_cores=server["cpu_seconds"] / seconds,
        )

    async def _converse(self, chat: Chat, session: str) -> None:
        for number in range(1, self.job["prompts"] + 1):
            text, times = await _listen(chat, session)
            mark, rest = text[: len(MARK)], text[len(MARK) :]
            if rest != _AFTER_THE_MARK or mark in self._heard:
                raise RuntimeError(f"{session} heard the wrong text: {text!r}")
            self._heard[mark] = number, times

    def _delays(self, answers: dict[str, Any]) -> dict[str, float]:
        """How long words took from the server's send to the listener, by the clock that they share."""
        if len(answers) != len(self._heard) + 1:
            raise RuntimeError(
                f"The server sent {len(answers) - 1} answers, and {len(self._heard)} were heard."
            )
        first, later = [], []
        for mark, (number, times) in self._heard.items():
            if self._keeps_history and (results := answers[mark]["results"]) != number:
                raise RuntimeError(f"The history of prompt {number} held {results} tool results.")
            delays = [(heard - sent) * 1000 for heard, sent in zip(times, answers[mark]["sent"], strict=True)]
            first.append(delays[0])
            later += delays[1:]
        first.sort()
        later.sort()
        return {
            "first_p50_ms": first[len(first) // 2],
            "first_worst_ms": first[-1],
            "later_p50_ms": later[len(later) // 2],
            "later_p99_ms": later[len(later) * 99 // 100],
            "later_worst_ms": later[-1],
        }


async def _listen(chat: Chat, session: str) -> "tuple[str, array[float]]":
    pieces: list[str] = []
    times = array("d")

    def hear(text: str) -> None:
        pieces.append(text)
        # Several words may come as one piece.
        times.extend([time.monotonic()] * text.count(" "))

    await chat(session, hear)
    return "".join(pieces), times
