"""Running `cloudflared`, and reading from its log how far it has got."""

import contextlib
import os
import re
import shutil
import subprocess
from collections import deque
from collections.abc import AsyncIterator

import anyio
from anyio.abc import Process

from lanework.runtime.web.remote.failures import RemoteFailed
from lanework.runtime.web.remote.settings import Settings

# A quick tunnel's address stands alone in a box. The log has other addresses too: those of Cloudflare's
# terms, of this listener and, in an error, of the service that hands out the names.
_ADDRESS = re.compile(r"\|\s+(https?://[^\s|]+)\s+\|")
_CONNECTED = "Registered tunnel connection"
_GRACE_SECONDS = 2
_LONGEST_LINE = 2**16

# A tunnel that outlived this process would publish whichever program took the port next. So its standard
# input is a pipe that only this process holds open, and a watcher kills it when that closes, even by SIGKILL.
_WATCHED = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-'


class Tunnel:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._last_lines: deque[str] = deque(maxlen=2)
        self._log_ended = anyio.Event()
        self.address = ""
        self.has_address = anyio.Event()
        self.connected = anyio.Event()

    @property
    def last_words(self) -> str:
        return f"It last said: {' / '.join(self._last_lines)}" if self._last_lines else "It said nothing."

    async def ending(self) -> str:
        """Wait until the program ends, and say how it did."""
        status = await self._process.wait()
        with anyio.move_on_after(_GRACE_SECONDS):
            await self._log_ended.wait()
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return f"cloudflared {how}. {self.last_words}"

    async def read_log(self) -> None:
        """It reads to the end, since a full pipe would stop the tunnel."""
        assert self._process.stdout is not None
        rest = b""
        async for chunk in self._process.stdout:
            *lines, rest = (rest[-_LONGEST_LINE:] + chunk).split(b"\n")
            for line in lines:
                self._read_line(line)
        self._read_line(rest)
        self._log_ended.set()

    def _read_line(self, data: bytes) -> None:
        if not (line := data.decode(errors="replace").strip()):
            return
        self._last_lines.append(line[:300])
        if not self.address and (found := _ADDRESS.search(line)):
            self.address = found[1]
            self.has_address.set()
        if _CONNECTED in line:
            self.connected.set()


def find_program(settings: Settings) -> str:
    if (program := shutil.which(settings.program)) is None:
        advice = "Install it, name it with --cloudflared, or use your own proxy with --remote-url."
        raise RemoteFailed("not_installed", f"there is no program {settings.program!r:.200}. {advice}")
    return program


def _command(settings: Settings, port: int) -> list[str]:
    start = [find_program(settings), "tunnel", "--no-autoupdate"]
    target = ["--url", f"http://127.0.0.1:{port}"]
    if settings.token_file is not None:
        # The token stays in its file, since any user can read a program's arguments.
        return [*start, "run", *target, "--token-file", str(settings.token_file)]
    if settings.tunnel_name is not None:
        return [*start, "run", *target, settings.tunnel_name]
    return [*start, *target]


@contextlib.asynccontextmanager
async def run_tunnel(settings: Settings, port: int) -> AsyncIterator[Tunnel]:
    command = ["/bin/sh", "-c", _WATCHED, "sh", *_command(settings, port)]
    environment = {name: value for name, value in os.environ.items() if name != "LANEWORK_TOKEN"}
    watched_end, held_end = os.pipe()
    with open(watched_end, "rb") as watched, open(held_end, "wb") as held:
        try:
            with anyio.CancelScope(shield=True):
                process = await anyio.open_process(
                    command, stdin=watched, stderr=subprocess.STDOUT, env=environment, start_new_session=True
                )
        except OSError as error:
            raise RemoteFailed("did_not_start", f"cloudflared cannot be run: {error}") from None
        try:
            tunnel = Tunnel(process)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(tunnel.read_log)
                yield tunnel
                tasks.cancel_scope.cancel()
        finally:
            with anyio.move_on_after(_GRACE_SECONDS, shield=True), contextlib.suppress(ProcessLookupError):
                process.terminate()
                await process.wait()
            held.close()
            with anyio.move_on_after(_GRACE_SECONDS, shield=True):
                await process.aclose()
