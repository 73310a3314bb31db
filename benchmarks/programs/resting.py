"""The memory that sessions keep at rest: half of them idle, and half waiting for an approval."""

import gc
from collections.abc import Iterable

import anyio

from benchmarks.programs.meter import emit, job, memory_mib
from benchmarks.programs.scripted_agent import converse, run_on, scripted_agent
from lanework.runtime import open_runtime

_AT_ONCE = 50
_STATES = ("0", "completed"), ("1", "waiting")


async def main() -> None:
    numbers = iter(range(JOB["sessions"]))
    async with open_runtime(JOB["path"], scripted_agent(approval=True), durability="process") as runtime:

        async def open_sessions(numbers: Iterable[int]) -> None:
            for number in numbers:
                prompt, status = _STATES[number % 2]
                await converse(runtime, f"s{number}", prompt, expect=status)

        await open_sessions([-1, -2])  # loads the lazy imports
        gc.collect()
        before = memory_mib("VmRSS")
        async with anyio.create_task_group() as tasks:
            for _ in range(_AT_ONCE):
                tasks.start_soon(open_sessions, numbers)
        gc.collect()
        emit(added_mib=memory_mib("VmRSS") - before)


JOB = job()
run_on(JOB["loop"], main)
