"""The machine that the figures come from, and how much of it other programs were using."""

import os
import platform
import re
import time
from pathlib import Path


def describe(folder: Path) -> str:
    model = re.search(r"model name\s*:\s*(.+)", cpus := Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines()]
    file_system = max(each for each in mounts if folder.resolve().is_relative_to(each[0]))[1]
    return (
        f"{len(os.sched_getaffinity(0))} {'virtual ' if ' hypervisor' in cpus else ''}cores of "
        f"{model[1] if model else platform.machine()}, {memory:.0f} GiB of memory, "
        f"Linux {platform.release().partition('-')[0]}, {file_system}"
    )


class OtherLoad:
    """Counts the CPU time that went to anything but this process and its children."""

    def __init__(self) -> None:
        self._began, self._before = time.monotonic(), _foreign_seconds()

    def cores(self) -> float:
        return max(0.0, _foreign_seconds() - self._before) / (time.monotonic() - self._began)


def _foreign_seconds() -> float:
    user, nice, system, _, _, _, _, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + stolen) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])
