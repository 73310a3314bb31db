"""The bash tool. It is no sandbox: a command can do whatever the host's user can."""

import contextlib
import math
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import Process

from lanework.lanes import Tool, ToolContext, ToolResult, tool
from lanework.providers import UsageError
from lanework.runtime.toolkit.options import Approval, checked_folder, checked_seconds, checked_strings

_SECRET_PREFIXES = ("ANTHROPIC_", "OPENAI_", "AZURE_OPENAI_")
_SECRET_SUFFIXES = (
    "_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
    "GOOGLE_OAUTH_ACCESS_TOKEN",
    "CLOUDSDK_AUTH_ACCESS_TOKEN",
)
_GRACE_SECONDS = 1.0
_PROGRESS_SECONDS = 0.1
_PROGRESS_BYTES = 2000

# Standard input is a pipe that only the host holds open. If the host dies, even by SIGKILL, the watcher
# reads the end of it and kills the group. The command itself arrives as $2, and is never spliced in.
_SUPERVISOR = """
exec 3<&0 </dev/null
(trap '' HUP INT TERM; read -r _ <&3; kill -KILL 0) >/dev/null &
watcher=$!
(exec "$1" -c "$2" bash 2>&1 3<&-)
status=$?
kill -KILL "$watcher"
wait "$watcher"
exit "$status"
"""


def bash_tool(
    cwd: str | os.PathLike[str],
    *,
    approval: Approval = True,
    timeout: float = 120,
    env: Mapping[str, str] | None = None,
    output_bytes: int = 2**20,
) -> Tool:
    """Return the tool `bash`, which is no sandbox: a command can do whatever this process's user can.

    Each call gets a new shell with no input. A timeout or an abort stops its process group, and so does the
    death of this process. After a crash the command is not run again: the model is told that its outcome
    is unknown.

    Example:
        bash = bash_tool("project", approval=lambda args: args["command"] != "git status", timeout=30)
        agent = Agent(model=model, tools=[bash])

    Args:
        cwd: Where each command starts.
        approval: Whether a command waits for a person, or a function of the arguments that says so.
        timeout: The seconds that a command gets. The model may ask for fewer.
        env: Variables to add to this process's own, from which provider keys are left out.
        output_bytes: How much output is kept: half from its start and half from its end.

    Raises:
        UsageError: `cwd` is not a folder that exists, bash is not on the PATH, or an option is wrong.
    """
    folder, added = checked_folder(cwd, "cwd"), checked_strings(env, "env")
    longest = checked_seconds(timeout, "timeout")
    if not isinstance(output_bytes, int) or output_bytes < 2:
        raise UsageError(f"output_bytes must be a whole number above 1, not {output_bytes!r:.80}.")
    if (program := shutil.which("bash")) is None:
        raise UsageError("The bash tool needs bash, which is not on the PATH.")

    async def bash(context: ToolContext[Any], command: str, timeout: float | None = None) -> ToolResult:
        """Run a command.

        Args:
            command: What to give to `bash -c`.
            timeout: Seconds after which to stop it, if fewer than the limit.
        """
        seconds = min(timeout, longest) if timeout and timeout > 0 else longest
        output = _Output(output_bytes, context.progress)
        try:
            status = await _run([program, command], folder, _without_keys() | added, seconds, output)
        except (OSError, ValueError) as error:
            return ToolResult(f"The command could not start: {error}", is_error=True)
        text = output.text()
        if status != 0:
            if text and not text.endswith("\n"):
                text += "\n"
            if status is None:
                text += f"[Stopped after {seconds:g} seconds: timed out.]"
            else:
                text += f"[Exit status {status}.]"
        return ToolResult(text or "[No output.]", details={"exit_status": status}, is_error=status != 0)

    description = (
        "Run a bash command in the project's root folder and return its output and errors. Each call has a "
        f"new shell, no input and at most {longest:g} seconds. What it leaves in the background is stopped."
    )
    return tool(bash, description=description, approval=approval, label="Bash")


def _without_keys() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not (name.upper().startswith(_SECRET_PREFIXES) or name.upper().endswith(_SECRET_SUFFIXES))
    }


class _Output:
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
                latest = self._head[-_PROGRESS_BYTES:] + self._tail[-_PROGRESS_BYTES:]
                self._report(latest[-_PROGRESS_BYTES:].decode(errors="replace"))
                reported, next_report = self._total, anyio.current_time() + _PROGRESS_SECONDS
            with anyio.CancelScope(deadline=next_report if self._total > reported else math.inf):
                await anyio.wait_readable(pipe)
            with contextlib.suppress(BlockingIOError):
                if not (chunk := os.read(pipe, 2**16)):
                    return
                self._add(chunk)

    def text(self) -> str:
        left_out = self._total - len(self._head) - len(self._tail)
        gap = f"\n[... {left_out:,} bytes of output were not kept ...]\n" if left_out else ""
        return (self._head + gap.encode() + self._tail).decode(errors="replace")

    def _add(self, chunk: bytes) -> None:
        self._total += len(chunk)
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._half]


async def _run(
    arguments: list[str], cwd: Path, env: dict[str, str], seconds: float, output: _Output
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


async def _stop(process: Process, pipe: int, output: _Output) -> None:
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
