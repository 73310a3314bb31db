"""The SDK's two transports, with what they do not tell: a server's standard error, or its HTTP status."""

import contextlib
import logging
import os
import shutil
from collections import deque
from collections.abc import AsyncIterator
from typing import Any, TextIO

import anyio
import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from lanework.runtime._support.keeper import kept
from lanework.runtime.toolkit.mcp_options import McpOptions

_log = logging.getLogger("lanework.mcp")
_MAX_EVENT_BYTES = 64 * 2**20

# The SDK logs a traceback for each line that is not JSON, such as a banner. Without a handler, Python would
# print those on the host's terminal.
logging.getLogger("mcp.client.stdio").addHandler(logging.NullHandler())


@contextlib.asynccontextmanager
async def over_http(server: McpOptions, last_words: deque[str]) -> AsyncIterator[Any]:
    async def note_status(response: httpx2.Response) -> None:
        last_words.clear()  # The SDK's own errors do not give the status.
        if response.is_error:
            last_words.append(f"HTTP {response.status_code} {response.reason_phrase}")

    async with (
        httpx2.AsyncClient(
            headers=server.headers,
            timeout=httpx2.Timeout(server.start_timeout, read=None),
            event_hooks={"response": [note_status]},
        ) as http,
        streamable_http_client(
            server.url or "",
            http_client=http,
            max_sse_event_size=_MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


@contextlib.asynccontextmanager
async def over_stdio(server: McpOptions, last_words: deque[str]) -> AsyncIterator[Any]:
    program, *args = [os.fspath(part) for part in server.command or ()]
    env, cwd = dict(server.env or {}), None if server.cwd is None else os.fspath(server.cwd)
    # The keeper could tell of this only on standard error, which a run's failure does not quote.
    if not shutil.which(
        os.path.join(cwd or "", program) if os.sep in program else program, path=env.get("PATH")
    ):
        raise FileNotFoundError(f"No such file can be run: {program}")
    keeper, *arguments = kept(program, *args)
    parameters = StdioServerParameters(command=keeper, args=arguments, env=env, cwd=cwd)
    async with _error_log(server.name, last_words) as log, stdio_client(parameters, log) as streams:
        yield streams


@contextlib.asynccontextmanager
async def _error_log(name: str, last_words: deque[str]) -> AsyncIterator[TextIO]:
    """A pipe to the logger, which keeps the server's chatter off the host's terminal."""
    read_end, write_end = os.pipe()
    os.set_blocking(read_end, False)

    def drain() -> None:
        for line in (pipe.read(2**16) or b"").decode(errors="replace").splitlines():
            _log.info("%s: %s", name, line)
            last_words.append(line[:300])

    async def follow(scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                await anyio.wait_readable(read_end)
                drain()

    with open(read_end, "rb", buffering=0) as pipe, open(write_end, "w") as log:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(follow, following := anyio.CancelScope(shield=True))
            try:
                yield log
            finally:
                following.cancel()
                drain()
