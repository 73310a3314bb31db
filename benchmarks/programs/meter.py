"""The script and the stopwatch that every Python contender shares. It imports next to nothing."""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

RESULT_BYTES = 200
WINDOW = 50


def job() -> dict[str, Any]:
    return json.loads(sys.argv[1])


def emit(**figures: Any) -> None:
    print(json.dumps(figures), flush=True)


def memory_mib(kind: str) -> float:
    """`kind` is VmRSS for now or VmHWM for the peak. The peak in getrusage would include the parent's."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(kind)) / 1024


def next_key(text: str) -> str | None:
    """The script, which reads only the last message: the prompt "3" leads to the calls 2, 1 and 0."""
    left = int(text.rstrip("."))
    return str(left - 1) if left else None


def result_for(key: str) -> str:
    return key.ljust(RESULT_BYTES, ".")


class Meter:
    """Times a job of `sessions` conversations at once, with `turns` tool turns in each."""

    def __init__(self) -> None:
        self.job = job()
        self.path: str = self.job["path"]
        self.sessions = [f"s{number}" for number in range(self.job["sessions"])]
        self.prompt = str(self.job["turns"])
        self._calls: list[float] = []
        self._began = 0.0
        self._synchronous: Callable[[], int]

    def start(self, synchronous: Callable[[], int]) -> None:
        """`synchronous` reads that pragma from the contender's own connection."""
        self._synchronous = synchronous
        self._began = time.perf_counter()

    def reply(self, last_text: str, messages: int) -> str | None:
        """The model: return the key to call the tool with, or None to answer."""
        if self.job.get("reopen"):
            self._leave(reached_at=time.time(), messages=messages, synchronous=self._synchronous())
        return next_key(last_text)

    def work(self, key: str) -> str:
        """The tool. Past the cap, it ends the process once every session could have had a whole turn."""
        calls, width = self._calls, len(self.sessions)
        calls.append(now := time.perf_counter())
        rounds, rest = divmod(len(calls), width)
        cap = self.job.get("cap")
        if cap is not None and now - self._began > cap and not rest and 1 < rounds < self.job["turns"]:
            # The first round pays for starting the sessions, which a whole run would spread over more turns.
            steady = (now - calls[width - 1]) / (len(calls) - width)
            self._leave(**self._figures(min(steady, (now - self._began) / len(calls))), capped=True)
        return result_for(key)

    def stop(self) -> None:
        seconds, calls = time.perf_counter() - self._began, self._calls
        if len(calls) != (expected := len(self.sessions) * self.job["turns"]):
            raise RuntimeError(f"The tool ran {len(calls)} times instead of {expected}.")
        figures = self._figures(seconds / len(calls))
        if len(self.sessions) == 1 and len(calls) > 2 * WINDOW:
            figures["slowdown"] = (calls[-1] - calls[-1 - WINDOW]) / (
                calls[2 * WINDOW - 1] - calls[WINDOW - 1]
            )
        emit(**figures)

    def _figures(self, seconds_a_turn: float) -> dict[str, Any]:
        return {
            "turns": len(self._calls),
            "turn_ms": seconds_a_turn * 1000,
            "peak_mib": memory_mib("VmHWM"),
            "synchronous": self._synchronous(),
        }

    def _leave(self, **figures: Any) -> None:
        emit(**figures)
        os._exit(0)
