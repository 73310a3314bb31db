import time
from pathlib import Path

import anyio
import pytest

from lanework.runtime import open_runtime
from tests.runtime.capped_agent import agent, quotas

pytest.importorskip("temporalio", reason="temporalio is not installed (the extra 'temporal')")

from lanework.runtime.temporal import run_worker


async def test_schedules_fire_and_their_runs_take_turns(db, temporal):
    async with (
        open_runtime(db, agent, quotas=quotas, auto_drive=False, durability="process") as runtime,
        open_runtime(db, durability="process") as sender,
        anyio.create_task_group() as tasks,
    ):
        await tasks.start(lambda **status: run_worker(runtime, temporal.address, interval=0.02, **status))
        for name in "abcd":
            lane = await (await sender.session(name, metadata={"tenant": "acme"})).lane()
            await lane.schedule("job", "Go.", at=time.time() + 0.1)
        while len(await sender.runs(status="completed")) < 4:
            await anyio.sleep(0.02)
        assert (Path("marks").read_text(), await sender.schedules()) == ("<>" * 4, [])
        tasks.cancel_scope.cancel()
