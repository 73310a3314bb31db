"""Tool turns on Lanework."""

import anyio

from benchmarks.programs.meter import Meter
from benchmarks.programs.scripted_agent import converse, run_on, scripted_agent
from lanework.runtime import open_runtime


async def main() -> None:
    agent = scripted_agent(meter.reply, meter.work)
    async with open_runtime(meter.path, agent, durability=meter.job["durability"]) as runtime:
        synchronous = await runtime._store.change(lambda db: db.raw.pragma("synchronous"))
        meter.start(lambda: synchronous)
        async with anyio.create_task_group() as tasks:
            for session in meter.sessions:
                tasks.start_soon(converse, runtime, session, meter.prompt)
        meter.stop()


meter = Meter()
run_on(meter.job["loop"], main)
