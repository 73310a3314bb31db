"""Measures workers on PostgreSQL, with and without Temporal: takeover, dispatch and throughput.

Run it with `python -m benchmarks.scaling`. It starts its own servers on loopback, as the tests do, and
real `lanework worker` processes with their default settings. Every commit is synced to disk.
"""

import argparse
import contextlib
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest
import trio

from benchmarks import machine
from lanework.runtime import Lane, Runtime, open_runtime
from tests.runtime.temporal.workers import WorkerProcess, send, shop_effects, until
from tests.support.postgres import PostgresServer
from tests.support.temporal import TemporalServer


class Fleet:
    """Workers on a schema of their own, and a runtime that only sends."""

    def __init__(self, sender: Runtime, options: list[str], stack: contextlib.ExitStack) -> None:
        self.sender = sender
        self.workers: list[WorkerProcess] = []
        self._options = options
        self._stack = stack
        self._names = 0

    def new_name(self) -> str:
        self._names += 1
        return f"n{self._names}"

    async def grow_to(self, size: int) -> None:
        while len(self.workers) < size:
            worker = self._stack.enter_context(WorkerProcess(Path(f"{self.new_name()}.log"), *self._options))
            self._stack.callback(worker.kill)
            self.workers.append(worker)
        for worker in self.workers:
            await worker.says("Worker started")


@contextlib.asynccontextmanager
async def open_fleet(url: str, options: list[str]) -> AsyncIterator[Fleet]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.ExitStack() as stack:
        async with open_runtime(url) as sender:
            yield Fleet(sender, ["--db", url, *options], stack)


async def throughput(fleet: Fleet, sessions: int) -> float:
    """Runs a second, from the first input to the last run's end. A run is three requests and two tools."""
    lanes = [await (await fleet.sender.session(fleet.new_name())).lane() for _ in range(sessions)]
    before, began = len(shop_effects()), time.time()

    async def submit(lane: Lane) -> None:
        await lane.submit("key")

    async with trio.open_nursery() as senders:
        for lane in lanes:
            senders.start_soon(submit, lane)
    while len(shop_effects()) < before + 2 * sessions:
        await trio.sleep(0.25)
    for lane in lanes:
        await lane.wait()
    runs = await fleet.sender.runs(limit=sessions)
    if {run.status for run in runs} != {"completed"}:
        raise RuntimeError("Not every run completed.")
    return sessions / (max(run.ended for run in runs) - began)


async def latency(fleet: Fleet) -> float:
    """Seconds from an input to its answer, on idle workers."""
    lane = await (await fleet.sender.session(fleet.new_name())).lane()
    began = time.monotonic()
    await lane.prompt("key")
    return time.monotonic() - began


async def takeover(fleet: Fleet, fault: signal.Signals) -> float:
    """Seconds from the fault until another worker has started the victim's safe tool again."""
    await fleet.grow_to(3)
    for worker in fleet.workers:
        worker.trap("look")
    submission = await send(fleet.sender, fleet.new_name(), "key")

    async def catching_one_of(workers: list[WorkerProcess]) -> WorkerProcess:
        await until(lambda: any(worker.caught("look") for worker in workers))
        return next(worker for worker in workers if worker.caught("look"))

    victim = await catching_one_of(fleet.workers)
    others = [worker for worker in fleet.workers if worker is not victim]
    victim.send_signal(fault)
    began = time.monotonic()
    heir = await catching_one_of(others)
    seconds = time.monotonic() - began
    heir.release("look")
    victim.release("look")
    await submission.result()
    if fault == signal.SIGSTOP:
        victim.send_signal(signal.SIGCONT)
    else:
        fleet.workers.remove(victim)
    return seconds


async def measure(url: str, options: list[str], sessions: int, repeats: int) -> dict[str, str]:
    figures = {}
    async with open_fleet(url, options) as fleet:
        for size in (1, 3):
            await fleet.grow_to(size)
            await throughput(fleet, 10 * size)  # warms the workers up
            figures[f"Runs a second, {size} worker{'s' * (size > 1)}"] = (
                f"{await throughput(fleet, sessions):.0f}"
            )
        figures["Input to answer, idle"] = _spread([await latency(fleet) for _ in range(15)])
        for name, fault in (("SIGSTOP", signal.SIGSTOP), ("SIGKILL", signal.SIGKILL)):
            figures[f"Takeover after {name}"] = _spread(
                [await takeover(fleet, fault) for _ in range(repeats)]
            )
    return figures


def _spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


@contextlib.contextmanager
def _servers() -> Iterator[tuple[PostgresServer, TemporalServer]]:
    try:
        postgres, temporal = PostgresServer(fsync="on", shared_buffers="128MB"), TemporalServer()
    except pytest.skip.Exception as missing:
        sys.exit(f"Error: {missing.msg}.")
    with postgres, temporal:
        yield postgres, temporal


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--sessions", type=int, default=200, help="for throughput (default: 200)")
    parser.add_argument("--repeats", type=int, default=3, help="of each takeover (default: 3)")
    arguments = parser.parse_args()
    if min(arguments.sessions, arguments.repeats) < 1:
        parser.error("--sessions and --repeats must be 1 or more")
    load = machine.OtherLoad()
    with _servers() as (postgres, temporal):
        plain, through_temporal = (
            trio.run(measure, postgres.fresh_url(), options, arguments.sessions, arguments.repeats)
            for options in ([], ["--temporal", temporal.address])
        )
    print("| | Plain workers | With Temporal |\n|---|---|---|")
    for name in plain:
        print(f"| {name} | {plain[name]} | {through_temporal[name]} |")
    hardware = machine.describe(Path(tempfile.gettempdir()))
    print(f"\nTimes are medians, with their range. Servers and workers shared {hardware}.")
    print(f"Other programs used {load.cores():.2f} cores meanwhile.")


if __name__ == "__main__":
    main()
