"""Running a program so that none of its processes outlives the call, or the host."""

import contextlib
import math
import os
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

import anyio
from anyio.abc import Process

_GRACE_SECONDS = 1.0
_PROGRESS_SECONDS = 0.1
_PROGRESS_BYTES = 2000

# Standard input is a pipe that only the host holds open. If the host dies, even by SIGKILL, the watcher
# reads the end of it and kills the group. The program arrives as arguments, never spliced in.
_SUPERVISOR = """
exec 3<&0 </dev/null
(trap '' HUP INT TERM; read -r _ <&3; kill -KILL 0) >/dev/null &
watcher=$!
(exec "$@" 2>&1 3<&-)
status=$?
kill -KILL "$watcher"
wait "$watcher"
exit "$status"
"""


class Output:
    """The start and the end of what a command printed."""

    def __init__(self, limit: int, report: Callable[[str], None]) -> None:
        self._half = limit // 2
        self._report = report
        self._head, self._tail = bytearray(), bytearray()
        self._total = 0

    async def collect(self, pipe: int) -> None:
        """Read until every process has closed the pipe."""
        reported, next_report = self._total, -math.inf
        while True:
            if self._total > reported and anyio.current_time() >= next_report:
                self._report(self.latest(_PROGRESS_BYTES))
                reported, next_report = self._total, anyio.current_time() + _PROGRESS_SECONDS
            with anyio.CancelScope(deadline=next_report if self._total > reported else math.inf):
                await anyio.wait_readable(pipe)
            with contextlib.suppress(BlockingIOError):
                if not (chunk := os.read(pipe, 2**16)):
                    return
                self.add(chunk)

    def text(self) -> str:
        left_out = self._total - len(self._head) - len(self._tail)
        gap = f"\n[... {left_out:,} bytes of output were not kept ...]\n" if left_out else ""
        return (self._head + gap.encode() + self._tail).decode(errors="replace")

    def latest(self, size: int) -> str:
        return (self._head[-size:] + self._tail[-size:])[-size:].decode(errors="replace")

    def add(self, chunk: bytes) -> None:
        self._total += len(chunk)
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._half]


async def run_process(
    arguments: list[str], cwd: Path, env: dict[str, str], seconds: float, output: Output
) -> int | None:
    """Return the exit status, or None if the time ran out."""
    # With anyio's own pipes, asyncio would not report the exit while a background job holds them open.
    with contextlib.ExitStack() as ours:
        with contextlib.ExitStack() as theirs, anyio.CancelScope(shield=True):
            pipe, stdout = _pipe(ours, theirs)
            stdin, _ = _pipe(theirs, ours)
            os.set_blocking(pipe, False)
            process = await anyio.open_process(
                ["/bin/sh", "-c", _SUPERVISOR, "sh", *arguments],
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.DEVNULL,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(output.collect, pipe)
                with anyio.move_on_after(seconds):
                    await process.wait()
                tasks.cancel_scope.cancel()
            return process.returncode
        finally:
            with anyio.CancelScope(shield=True):
                await _stop(process, pipe, output)


def _pipe(reader: contextlib.ExitStack, writer: contextlib.ExitStack) -> tuple[int, int]:
    read_end, write_end = os.pipe()
    reader.callback(os.close, read_end)
    writer.callback(os.close, write_end)
    return read_end, write_end


async def _stop(process: Process, pipe: int, output: Output) -> None:
    """SIGTERM first lets programs remove their lock files. The pipe closes when the last one has gone."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        await anyio.to_thread.run_sync(_signal_session, process.pid, number, limiter=anyio.CapacityLimiter(1))
        with anyio.move_on_after(_GRACE_SECONDS):
            await output.collect(pipe)
    with anyio.move_on_after(_GRACE_SECONDS):
        await process.aclose()


def _signal_session(leader: int, number: int) -> None:
    """Signal the command's group and, where /proc shows them, those that `timeout` or `set -m` made."""
    groups = {leader}
    with contextlib.suppress(OSError):
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if os.getsid(pid) == leader:
                    groups.add(os.getpgid(pid))
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
