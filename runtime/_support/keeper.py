"""A program that runs another, and sees that none of its processes outlives the host.

It ends them all when the program exits, when it gets SIGTERM itself, or when the host dies, even of SIGKILL.
A process group would not do, since servers and coding agents start commands in sessions of their own. On
Linux all of those are found, because orphans are handed to this process. Elsewhere the group is all there is.

This file imports nothing of Lanework, so that it starts at once.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 1.0
_LOOK_SECONDS = 0.1


def kept(*command: str) -> list[str]:
    """Return the arguments that run `command` under a keeper, which this very process has to start."""
    return [sys.executable, "-I", "-S", __file__, str(os.getpid()), *command]


def main(host: int, command: list[str]) -> int:
    over, statuses = threading.Event(), [1]
    signal.signal(signal.SIGTERM, lambda *_: over.set())
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = subprocess.Popen(command, start_new_session=True)
    except OSError as error:
        sys.stderr.write(f"{command[0]} cannot be run: {error.strerror}\n")
        return 127
    # The host learns of the program's end from these two pipes, so no other process may hold them.
    os.close(0)
    os.close(1)

    def reap() -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid == child.pid:
                    statuses.append(os.waitstatus_to_exitcode(status))
                    over.set()

    (reaper := threading.Thread(target=reap, daemon=True)).start()
    # A pipe could not tell of the host's death, since a child that the host has forked would hold it open.
    while os.getppid() == host and not over.is_set():
        reaper.join(_LOOK_SECONDS)
    _signal_all(child.pid, signal.SIGTERM)
    reaper.join(_GRACE_SECONDS)
    # A process may fork while the others are killed, so this is repeated until none is left.
    deadline = time.monotonic() + _GRACE_SECONDS
    while time.monotonic() < deadline:
        _signal_all(child.pid, signal.SIGKILL)
        reaper.join(0.05)
        if not reaper.is_alive():
            break
    return statuses[-1] if statuses[-1] >= 0 else 128 - statuses[-1]


def _signal_all(group: int, number: int) -> None:
    for pid in [*_descendants(), -group]:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
