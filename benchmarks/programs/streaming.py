"""Event-loop lag and memory while many lanes stream at once, each to a subscriber of its own."""

import time

import anyio

from benchmarks.programs.meter import emit, job, memory_mib
from benchmarks.programs.scripted_agent import run_on
from lanework.providers import AssistantMessage, Delta, Exchange, Model, Request
from lanework.runtime import Agent, Runtime, open_runtime

_PROBE_SECONDS = 0.005


class PacedModel(Model):
    """Waits until every lane has asked, then streams to all at a steady pace, evenly out of step."""

    name = "paced"

    def __init__(self) -> None:
        self.began = self.ended = 0.0
        self._asked = 0
        self._all_asked = anyio.Event()

    async def generate(self, request: Request, exchange: Exchange) -> AssistantMessage:
        self._asked += 1
        phase = self._asked / JOB["lanes"]
        if self._asked == JOB["lanes"]:
            self.began = time.perf_counter()
            self._all_asked.set()
        await self._all_asked.wait()
        for number in range(JOB["deltas"]):
            await anyio.sleep(max(0.0, self.began + (number + phase) / JOB["rate"] - time.perf_counter()))
            exchange.on_delta(Delta("text", 0, "word "))
        self.ended = self.ended or time.perf_counter()
        return AssistantMessage("word " * JOB["deltas"], model=self.name)


async def follow(runtime: Runtime, name: str, received: list[int]) -> None:
    session, deltas = await runtime.session(name), 0
    async with session.events() as events:
        await (await session.lane()).submit("Speak.")
        async for event in events:
            deltas += event.type == "message_update"
            if event.type == "run_end":
                break
    received.append(deltas)


async def probe(lags: list[tuple[float, float]]) -> None:
    while True:
        due = time.perf_counter() + _PROBE_SECONDS
        await anyio.sleep(_PROBE_SECONDS)
        lags.append((due, max(0.0, time.perf_counter() - due) * 1000))


async def main() -> None:
    model, received, lags = PacedModel(), [], []
    async with (
        open_runtime(JOB["path"], Agent(model=model), durability=JOB["durability"]) as runtime,
        anyio.create_task_group() as probing,
    ):
        probing.start_soon(probe, lags)
        async with anyio.create_task_group() as tasks:
            for number in range(JOB["lanes"]):
                tasks.start_soon(follow, runtime, f"s{number}", received)
        probing.cancel_scope.cancel()
    if sum(received) != (sent := JOB["lanes"] * JOB["deltas"]):
        raise RuntimeError(f"The subscribers got {sum(received)} of {sent} deltas.")
    steady = sorted(lag for due, lag in lags if due <= model.ended and due + lag / 1000 >= model.began)
    emit(
        lag_p50_ms=steady[len(steady) // 2],
        lag_p99_ms=steady[len(steady) * 99 // 100],
        lag_worst_ms=max(lag for _, lag in lags),
        deltas_a_second=sent / (model.ended - model.began),
        peak_mib=memory_mib("VmHWM"),
    )


JOB = job()
run_on(JOB["loop"], main)
