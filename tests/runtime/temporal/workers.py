"""Real worker processes with the shop's agent, which share the current folder."""

import os
import subprocess
import sys
from pathlib import Path

import anyio

SHOP = str(Path(__file__).with_name("shop.py"))


async def until(condition):
    """Wait for what another process does."""
    while not condition():
        await anyio.sleep(0.02)


async def send(runtime, session, text="hello", **options):
    lane = await (await runtime.session(session)).lane(**options)
    return await lane.next_run(text)


def shop_effects():
    """Each as its tool, key and process id."""
    # What follows the last newline is still being written.
    lines = Path("effects").read_text().split("\n")[:-1] if Path("effects").exists() else []
    return [(name, key, int(pid)) for name, key, pid in map(str.split, lines)]


class WorkerProcess(subprocess.Popen):
    """`lanework worker` with the shop's agent."""

    def __init__(self, log, *arguments):
        self._log = log
        with log.open("w") as file:
            super().__init__(
                [
                    sys.executable,
                    "-m",
                    "lanework.runtime.cli",
                    "worker",
                    "--agent",
                    SHOP,
                    *map(str, arguments),
                ],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=os.environ | {"PYTHONWARNINGS": "error"},
            )

    @property
    def log(self):
        return self._log.read_text()

    def check(self, condition):
        assert condition or self.poll() is None, self.log
        return condition

    async def says(self, text):
        await until(lambda: self.check(text in self.log))

    async def ended(self):
        await until(lambda: self.poll() is not None)
        return self.returncode

    def trap(self, tool):
        Path(f"trap-{tool}-{self.pid}").touch()

    def caught(self, tool):
        """The key of the call that the trap holds, or None."""
        path = Path(f"caught-{tool}-{self.pid}")
        return path.read_text() if self.check(path.exists()) else None

    def release(self, tool):
        Path(f"caught-{tool}-{self.pid}").unlink()
