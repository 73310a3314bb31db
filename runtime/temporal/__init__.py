"""A worker whose sessions are handed out by Temporal. It needs the extra `temporal`."""

import importlib.util

if not importlib.util.find_spec("temporalio"):
    raise ModuleNotFoundError(
        'A Temporal worker needs its SDK. In a clone of Lanework: pip install ".[temporal]"',
        name="temporalio",
    )

from lanework.runtime.temporal.worker import run_worker

__all__ = ["run_worker"]
