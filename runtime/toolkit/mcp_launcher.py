"""A script that becomes an MCP server's program, and leaves a watcher behind in its process group.

Standard error is a pipe that only the host reads. When the host closes it, or dies even by SIGKILL, the
watcher ends the group: a server that ignores the end of its input, and whatever it has started.
"""

import os
import select
import signal
import sys
import time

_PATIENCE_SECONDS = 2.0


def _has_exited_in_time(pid: int) -> bool:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return True
        time.sleep(0.02)
    return False


def _watch(server: int) -> None:
    # The host learns of the server's end from these two pipes, so no other process may hold them.
    os.close(0)
    os.close(1)
    # The writing end of a pipe counts as readable once it has no reader.
    select.select([2], [], [])
    if not _has_exited_in_time(server):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.killpg(server, signal.SIGTERM)
        _has_exited_in_time(server)
    os.killpg(server, signal.SIGKILL)


def _launch(command: list[str]) -> None:
    server = os.getpid()
    # The second fork makes the watcher no child of the server, which may wait for all of its children.
    if os.fork() == 0:
        if os.fork() == 0:
            _watch(server)
        os._exit(0)
    os.wait()
    # Python ignores these signals, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"{error.strerror}: {command[0]}")


if __name__ == "__main__":
    _launch(sys.argv[1:])
