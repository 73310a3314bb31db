"""Starting `outside_agent.py`, and reading what it has heard and done."""

import json
import os
import sys
from pathlib import Path

import anyio
import pytest

from lanework.runtime import RunFailed
from lanework.runtime.acp import AcpAgent

SCRIPT = Path(__file__).with_name("outside_agent.py")


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.01)


async def failure_of(awaitable):
    with pytest.raises(RunFailed) as caught:
        await awaitable
    return caught.value.result.failure


class Outside:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def agent(self, mode="", *, name="outside", **options):
        command = [sys.executable, "-I", "-S", SCRIPT, self.folder, mode]
        return AcpAgent(command, name=name, **{"cwd": self.folder, **options})

    def lines(self, file):
        path = self.folder / file
        return path.read_text().splitlines() if path.exists() else []

    def heard(self, method):
        messages = map(json.loads, self.lines("heard.jsonl"))
        return [message["params"] for message in messages if message.get("method") == method]

    @property
    def prompts(self):
        prompts = [params["prompt"] for params in self.heard("session/prompt")]
        return ["".join(block.get("text", f"<{block['type']}>") for block in prompt) for prompt in prompts]

    @property
    def effects(self):
        return self.lines("effects")

    @property
    def living(self):
        return [pid for pid in self.lines("pids") if os.path.exists(f"/proc/{pid}")]

    def go(self):
        (self.folder / "go").touch()
