"""The memory that sessions keep once they are idle, or waiting for an approval."""

import gc

import anyio

from benchmarks.programs.meter import emit, job, memory_mib
from benchmarks.programs.scripted_agent import converse, run_on, scripted_agent
from lanework.runtime import open_runtime

_AT_ONCE = 50


async def main() -> None:
    prompt, status = {"idle": ("0", "completed"), "waiting": ("1", "waiting")}[JOB["state"]]
    numbers = iter(range(JOB["sessions"]))
    async with open_runtime(JOB["path"], scripted_agent(approval=True), durability="process") as runtime:

        async def open_sessions() -> None:
            for number in numbers:
                await converse(runtime, f"s{number}", prompt, expect=status)

        await converse(runtime, "loads the lazy imports", prompt, expect=status)
        gc.collect()
        before = memory_mib("VmRSS")
        async with anyio.create_task_group() as tasks:
            for _ in range(_AT_ONCE):
                tasks.start_soon(open_sessions)
        gc.collect()
        emit(added_mib=memory_mib("VmRSS") - before)


JOB = job()
run_on(JOB["loop"], main)
