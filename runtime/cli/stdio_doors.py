"""What the commands share that speak a protocol on standard input and output."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Protocol

import anyio

from lanework.runtime import LaneworkError, Runtime
from lanework.runtime.rpc.stdio import Stdio


class Door(Protocol):
    async def serve(self) -> None: ...
    def stop(self) -> None: ...


async def serve_until_unheard(door: Door, stdio: Stdio, runtime: Runtime) -> None:
    """Also stop if the other side dies or the runtime does. Raises the fault that closed the runtime."""

    async def stop_after(ending: Callable[[], Awaitable[None]]) -> None:
        with contextlib.suppress(LaneworkError):
            await ending()
        door.stop()

    async with anyio.create_task_group() as watchers:
        watchers.start_soon(stop_after, stdio.wait_unread)
        watchers.start_soon(stop_after, runtime.wait_closed)
        await door.serve()
        watchers.cancel_scope.cancel()
    await runtime.wait_closed()
