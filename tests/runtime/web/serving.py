"""Real servers on loopback: Hypercorn under trio, and uvicorn under asyncio."""

import contextlib
import json
import math

import anyio
import httpx2
import sniffio
import uvicorn

from lanework.runtime import open_runtime
from lanework.runtime.web import create_app, server
from tests.runtime.rpc.host import result_of

TOKEN = "test-token"


@contextlib.asynccontextmanager
async def serving(app):
    """Yield the server's address."""
    with server.listen("127.0.0.1", 0) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with anyio.create_task_group() as tasks:
            if sniffio.current_async_library() == "trio":
                tasks.start_soon(server.serve, app, listener)
                yield address
                tasks.cancel_scope.cancel()
            else:
                running = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
                tasks.start_soon(running.serve, [listener])
                yield address
                running.should_exit = True


class Client(httpx2.AsyncClient):
    def __init__(self, address, headers=None):
        headers = {"authorization": f"Bearer {TOKEN}"} if headers is None else headers
        super().__init__(base_url=address, headers=headers, trust_env=False, verify=False, timeout=30)

    async def call(self, method, **params):
        response = await self.post(
            "rpc", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        )
        return result_of(method, response.json())

    @contextlib.asynccontextmanager
    async def events(self, path, *, body=None, **options):
        async with self.stream("GET" if body is None else "POST", path, json=body, **options) as response:
            assert response.status_code == 200, await response.aread()
            assert response.headers["content-type"] == "text/event-stream"
            # A task reads, since only cancelling it closes the client's nested generators.
            read, lines = anyio.create_memory_object_stream(math.inf)

            async def pump():
                with read:
                    async for line in response.aiter_lines():
                        read.send_nowait(line)

            with lines:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(pump)
                    yield EventStream(lines)
                    tasks.cancel_scope.cancel()


class EventStream:
    """Reads as a browser's EventSource does, and like it remembers the last id."""

    def __init__(self, lines):
        self._lines = lines
        self.last_id = self.name = None

    def __aiter__(self):
        return self

    async def __anext__(self):
        fields = {}
        async for line in self._lines:
            if line:
                fields.update([line.partition(": ")[::2]])
                continue
            self.last_id, self.name = fields.get("id", self.last_id), fields.get("event")
            if "data" in fields:
                return json.loads(fields["data"])
        raise StopAsyncIteration


@contextlib.asynccontextmanager
async def open_door(db, *agents, **options):
    """Yield a runtime, and a client of its app."""
    async with (
        open_runtime(db, *agents, durability="process", grace=0) as runtime,
        serving(create_app(runtime, **{"token": TOKEN} | options)) as address,
        Client(address) as client,
    ):
        yield runtime, client
