"""Pages that use the real npm clients, in one Node process for all tests."""

import json
import shutil
import subprocess
from pathlib import Path

import anyio
import pytest

from tests.runtime.web.serving import TOKEN
from tests.support.servers import unavailable

FOLDER = Path(__file__).parents[2] / "node"


class Node:
    def __init__(self, process):
        self._process = process

    async def ask(self, command, **params):
        def exchange():
            print(json.dumps({"command": command, **params}), file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())

        answer = await anyio.to_thread.run_sync(exchange)
        assert "error" not in answer, answer["error"]
        return answer["result"]

    async def use_chat(self, client, *, version=7, path="ai-sdk", **options):
        api = f"{client.base_url.join(path)}"
        return await self._open("useChat", version=version, api=api, **options)

    async def ag_ui(self, client, *, path="ag-ui", **options):
        return await self._open("agUi", url=f"{client.base_url.join(path)}", **options)

    async def _open(self, kind, **options):
        defaults = {"id": "t", "headers": {"authorization": f"Bearer {TOKEN}"}}
        return Page(self, await self.ask("open", kind=kind, **defaults | options))


class Page:
    """`do` calls a method of the client, and returns what the page holds once it is at rest."""

    def __init__(self, node, number):
        self._node = node
        self._number = number

    async def begin(self, method, *args):
        await self._node.ask("begin", page=self._number, method=method, args=args)

    async def until(self, text):
        return await self._node.ask("until", page=self._number, text=text)

    async def settle(self):
        return await self._node.ask("settle", page=self._number)

    async def do(self, method, *args):
        await self.begin(method, *args)
        return await self.settle()


@pytest.fixture(scope="session")
def node():
    if shutil.which("node") is None or not (FOLDER / "node_modules").is_dir():
        unavailable("the chat clients are missing: npm install --prefix tests/node")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(["node", FOLDER / "clients.mjs"], **pipes) as process:
        yield Node(process)
