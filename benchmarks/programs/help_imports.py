"""Runs `lanework --help`, and names the provider SDKs that it imported."""

import contextlib
import io
import runpy
import sys
import time

from benchmarks.programs.meter import emit

sys.argv = ["lanework", "--help"]
with contextlib.redirect_stdout(io.StringIO()) as screen, contextlib.suppress(SystemExit):
    runpy.run_module("lanework.runtime.cli", run_name="__main__")
if "Usage:" not in screen.getvalue():
    raise RuntimeError(f"That is not the help: {screen.getvalue()!r}")
emit(reached_at=time.time(), sdks=[name for name in ("anthropic", "openai") if name in sys.modules])
