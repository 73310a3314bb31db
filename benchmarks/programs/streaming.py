"""Event-loop lag and memory while many lanes stream at once, each to a subscriber of its own.

The lanes stream at each of the job's rates in turn. With `bare`, as many tasks pass the same deltas through
plain memory streams, which shows what the event loop alone costs.
"""

import itertools
import math
import time
from collections.abc import Callable

import anyio

from benchmarks.programs.meter import emit, job, memory_mib
from benchmarks.programs.scripted_agent import run_on
from lanework.providers import AssistantMessage, Delta, Exchange, Model, Request
from lanework.runtime import Agent, Runtime, open_runtime

_PROBE_SECONDS = 0.005


class Gate:
    """Opens once every lane has come, and notes when."""

    def __init__(self) -> None:
        self.arrivals = 0
        self.time = self.cpu = 0.0
        self._open = anyio.Event()

    async def pass_through(self) -> int:
        place = self.arrivals = self.arrivals + 1
        if place == JOB["lanes"]:
            self.time, self.cpu = time.perf_counter(), time.process_time()
            self._open.set()
        await self._open.wait()
        return place


class PacedModel(Model):
    """Streams to all lanes at a steady pace, evenly out of step. No run starts or ends meanwhile."""

    name = "paced"

    def __init__(self) -> None:
        self.gates = [Gate() for _ in range(len(DELTAS) + 1)]

    async def generate(self, request: Request, exchange: Exchange) -> AssistantMessage:
        await self.stream(exchange.on_delta)
        return AssistantMessage("word " * sum(DELTAS), model=self.name)

    async def stream(self, on_delta: Callable[[Delta], None]) -> None:
        phase = await self.gates[0].pass_through() / JOB["lanes"]
        for rate, deltas, (start, end) in zip(RATES, DELTAS, itertools.pairwise(self.gates), strict=True):
            for number in range(deltas):
                await anyio.sleep(max(0.0, start.time + (number + phase) / rate - time.perf_counter()))
                on_delta(Delta("text", 0, "word "))
            await end.pass_through()


async def follow(runtime: Runtime, name: str, received: list[int]) -> None:
    session, deltas = await runtime.session(name), 0
    async with session.events() as events:
        await (await session.lane()).submit("Speak.")
        async for event in events:
            deltas += event.type == "message_update"
            if event.type == "run_end":
                break
    received.append(deltas)


async def follow_bare(model: PacedModel, received: list[int]) -> None:
    send, receive = anyio.create_memory_object_stream[Delta](math.inf)
    with send, receive:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(model.stream, send.send_nowait)
            received.append(len([await receive.receive() for _ in range(sum(DELTAS))]))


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
                if JOB["bare"]:
                    tasks.start_soon(follow_bare, model, received)
                else:
                    tasks.start_soon(follow, runtime, f"s{number}", received)
        await anyio.sleep(2 * _PROBE_SECONDS)  # for the probe that is under way
        probing.cancel_scope.cancel()
    if sum(received) != (sent := JOB["lanes"] * sum(DELTAS)):
        raise RuntimeError(f"The subscribers got {sum(received)} of {sent} deltas.")
    for rate, deltas, (start, end) in zip(RATES, DELTAS, itertools.pairwise(model.gates), strict=True):
        steady = sorted(lag for due, lag in lags if due <= end.time and due + lag / 1000 >= start.time) or [0]
        emit(
            rate=rate,
            lag_p50_ms=steady[len(steady) // 2],
            lag_p99_ms=steady[len(steady) * 99 // 100],
            lag_worst_ms=max(lag for _, lag in lags),
            deltas_a_second=JOB["lanes"] * deltas / (end.time - start.time),
            delta_us=(end.cpu - start.cpu) / JOB["lanes"] / deltas * 10**6,
            peak_mib=memory_mib("VmHWM"),
        )


JOB = job()
RATES = JOB["rates"]
DELTAS = [round(JOB["seconds"] * rate) for rate in RATES]
run_on(JOB["loop"], main)
