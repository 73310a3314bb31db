"""Crash your own agent at every step, and learn where it repeats an effect."""

from lanework.runtime.testing.life import crash_point
from lanework.runtime.testing.report import SweepReport
from lanework.runtime.testing.sweep import assert_crash_safe, crash_sweep

__all__ = ["SweepReport", "assert_crash_safe", "crash_point", "crash_sweep"]
