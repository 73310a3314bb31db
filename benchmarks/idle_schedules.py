"""What idle schedules cost: python -m benchmarks.idle_schedules [COUNT]

It gives each of so many sessions one schedule. A new process then opens the database, calls `resume_all` and
rests, and the same is done with a single schedule to compare. It needs Linux, for its count of reads.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyio

from lanework.providers import ScriptedModel
from lanework.runtime import Agent, open_runtime

agent = Agent(model=ScriptedModel(["Done."]))

_REST_SECONDS = 35
_WRITERS = 200


async def fill(path: Path, count: int) -> None:
    numbers = iter(range(count))
    async with open_runtime(path, durability="process") as runtime:

        async def write() -> None:
            for number in numbers:
                lane = await (await runtime.session(f"s{number}")).lane()
                await lane.schedule("follow-up", "Ask how it went.", every=86_400 + number)

        async with anyio.create_task_group() as tasks:
            for _ in range(_WRITERS):
                tasks.start_soon(write)


def _own_figure(file: str, name: str) -> int:
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name))


async def rest(path: str) -> None:
    async with open_runtime(path, agent) as runtime:
        began = time.perf_counter()
        await runtime.resume_all()
        resumed = time.perf_counter() - began
        cpu, reads = time.process_time(), _own_figure("io", "syscr")
        await anyio.sleep(_REST_SECONDS)
        cpu, reads = time.process_time() - cpu, _own_figure("io", "syscr") - reads
        print(f"  resume_all {resumed * 1000:.0f} ms, memory {_own_figure('status', 'VmRSS') / 1024:.1f} MiB")
        print(f"  in {_REST_SECONDS} s of rest: {cpu * 1000:.1f} ms of CPU, {reads} reads of any file")
        began = time.process_time()
        for _ in range(100):
            await runtime.backlog()
        print(f"  a worker's look at the backlog: {(time.process_time() - began) * 10:.2f} ms of CPU")


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for size in (1, count):
            path = Path(folder, f"{size}.db")
            anyio.run(fill, path, size)
            print(f"{size:,} schedules", flush=True)
            subprocess.run([sys.executable, "-m", "benchmarks.idle_schedules", "--rest", path], check=True)
            command = ["resume", "--db", str(path), "--agent", "benchmarks.idle_schedules:agent"]
            began = time.perf_counter()
            subprocess.run([sys.executable, "-m", "lanework.runtime.cli", *command], check=True)
            print(f"  lanework resume: {time.perf_counter() - began:.2f} s", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--rest"]:
        anyio.run(rest, sys.argv[2])
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
