"""Crash your own agent at every step, and learn where it repeats an effect.

A sweep first runs the script undisturbed, to learn its effects and its crash points: the moments before and
after each commit, request, tool call and undo. It then makes one `trial` for each point, on a fresh database.
The script runs until that point, dies, and runs again in a new runtime. A crash must never add an effect, and
it may cost one only if a call is left with its outcome unknown.

No process is killed. A `Life` stands for one, and once it is dead its commits are refused and no tool,
request or hook of its agents begins (`wrapping`). The recovery that follows is the engine's real one.
"""

from lanework.runtime.testing.life import crash_point
from lanework.runtime.testing.report import SweepReport
from lanework.runtime.testing.sweep import assert_crash_safe, crash_sweep

__all__ = ["SweepReport", "assert_crash_safe", "crash_point", "crash_sweep"]
