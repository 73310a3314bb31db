"""The outside agent's process, as a byte stream."""

import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Mapping

import anyio
from anyio.abc import ByteStream, Process
from attrs import field, frozen

from lanework.providers import ModelError, Price
from lanework.runtime._protocol.messages import MAX_BYTES
from lanework.runtime._support.keeper import kept

_EXIT_SECONDS = 1.0
_LOG_BYTES = 1000


@frozen
class Launch:
    """An agent, and how to start it. A variable whose value is None is taken out of its environment."""

    name: str
    price: Price | None
    command: tuple[str, ...]
    env: Mapping[str, str | None] = field(repr=False)
    cwd: str = "."


class AgentProcess(ByteStream):
    def __init__(self, process: Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._line_bytes = 0
        self._log = b""
        self._log_ended = anyio.Event()

    async def receive(self, max_bytes: int = 65536) -> bytes:
        data = await self._stdout.receive(min(max_bytes, 65536))
        self._line_bytes = 0 if b"\n" in data else self._line_bytes + len(data)
        if self._line_bytes > MAX_BYTES:
            raise ModelError("reply_limit", f"printed a line of more than {MAX_BYTES:,} bytes.")
        return data

    async def send(self, item: bytes) -> None:
        await self._stdin.send(item)

    async def send_eof(self) -> None:
        with contextlib.suppress(OSError, anyio.BrokenResourceError):
            await self._stdin.aclose()

    async def aclose(self) -> None:
        """Give the agent a moment to save its session and leave by itself."""
        with anyio.move_on_after(_EXIT_SECONDS):
            await self.send_eof()
            await self._process.wait()

    async def keep_log(self) -> None:
        """Read its standard error, which would otherwise fill up and block it, and keep the end."""
        async for data in self._stderr:
            self._log = (self._log + data)[-_LOG_BYTES:]
        self._log_ended.set()

    @property
    def last_words(self) -> str:
        return " ".join(self._log.decode(errors="replace").split())

    async def exit_status(self) -> int | None:
        with anyio.move_on_after(3 * _EXIT_SECONDS):
            await self._log_ended.wait()
            await self._process.wait()
        return self._process.returncode


@contextlib.asynccontextmanager
async def open_agent_process(launch: Launch) -> AsyncIterator[AgentProcess]:
    """When the block is left, or this process dies, the agent is ended with all that it has started."""
    env = {name: value for name, value in {**os.environ, **launch.env}.items() if value is not None}
    if not os.path.isdir(launch.cwd):
        raise ModelError("invalid_request", f"cannot start: there is no folder {launch.cwd}.")
    program = shutil.which(launch.command[0], path=env.get("PATH"))
    if program is None:
        raise ModelError("model_not_found", f"is not installed: there is no program {launch.command[0]!r}.")
    command = kept(os.path.abspath(program), *launch.command[1:])
    # In a session of its own, it does not get the Ctrl-C that is meant for the host.
    process = await anyio.open_process(command, cwd=launch.cwd, env=env, start_new_session=True)
    try:
        yield AgentProcess(process)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        with anyio.move_on_after(5 * _EXIT_SECONDS, shield=True):
            await process.aclose()
