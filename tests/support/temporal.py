"""A real, private Temporal development server on loopback, and the fixtures that hand it out.

    temporal             the server that all tests share: do not stop it
    restartable_temporal a server of the test's own, which forgets every workflow when it is stopped

A test that uses one of them gets the marker `servers`. Without the `temporal` program or temporalio it is
skipped, or fails if LANEWORK_REQUIRE_SERVERS=1. Starting and stopping block.
"""

import asyncio
import importlib.util
import os
import shutil
import subprocess
import time
from pathlib import Path

import anyio
import pytest

from tests.support.servers import PrivateServer, free_port, unavailable

OTHER_NAMESPACE = "other"
_SETTINGS = [
    "frontend.enableServerVersionCheck=false",
    # On one node, more partitions only pass tasks to each other.
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
]


def find_program():
    folders = filter(None, [os.environ.get("LANEWORK_SERVERS_BIN"), *os.get_exec_path()])
    found = shutil.which("temporal", path=os.pathsep.join(folders))
    return found and Path(found).absolute()


class TemporalServer(PrivateServer):
    """`with TemporalServer() as server:` starts one, with the namespaces "default" and OTHER_NAMESPACE."""

    def __init__(self):
        self._program = find_program()
        if self._program is None:
            unavailable(
                "Temporal's CLI is not installed (put it on PATH, or name it in LANEWORK_SERVERS_BIN)"
            )
        if importlib.util.find_spec("temporalio") is None:
            unavailable("temporalio is not installed (the extra 'temporal')")
        self._process = None
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"

    def start(self):
        """Start the server unless it is running, and return once it says that it serves."""
        if self._process is not None:
            return
        options = f"--headless --ip 127.0.0.1 --port {self.port} --namespace {OTHER_NAMESPACE}"
        settings = [f"--dynamic-config-value={setting}" for setting in _SETTINGS]
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [self._program, "server", "start-dev", *options.split(), *settings],
                cwd=self._folder,
                env={"HOME": str(self._folder), "GOGC": "400"},  # less collecting, for a little memory
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        while "Server:" not in self.log:
            assert self._process.poll() is None, f"Temporal did not start:\n{self.log}"
            time.sleep(0.02)

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    _create, _kill = start, stop

    async def ask(self, function, *, namespace="default"):
        """Return `await function(client)`, from a test on either event loop."""
        from temporalio.client import Client

        async def main():
            return await function(await Client.connect(self.address, namespace=namespace))

        return await anyio.to_thread.run_sync(lambda: asyncio.run(main()), abandon_on_cancel=True)


@pytest.fixture(scope="session")
def temporal():
    with TemporalServer() as server:
        yield server


@pytest.fixture
def restartable_temporal():
    with TemporalServer() as server:
        yield server


def pytest_itemcollected(item):
    if {"temporal", "restartable_temporal"} & set(getattr(item, "fixturenames", ())):
        item.add_marker(pytest.mark.servers)
