"""One trial: a program in a new process, on a database file in a new folder."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.contenders import ROOT, BenchError, Environment
from benchmarks.results import Sample

_PATIENCE = 600
# Programs inherit only these, so no key, proxy or tracing endpoint reaches them.
_INHERITED = ("PATH", "HOME", "LANG", "LD_LIBRARY_PATH", "PYTHONPYCACHEPREFIX")
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}


def run_trial(
    environment: Environment,
    program: str,
    job: dict[str, Any],
    scratch: Path,
    *,
    start_from: Path | None = None,
    keep_as: Path | None = None,
) -> list[Sample]:
    """Return the program's samples, with the file's size, and clock times as seconds since the spawn."""
    variables = {name: os.environ[name] for name in _INHERITED if name in os.environ} | _NO_TELEMETRY
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        path = Path(folder, "bench.db")
        if start_from is not None:
            shutil.copy(start_from, path)
            with path.open("rb") as copy:  # or the contender's first fsync would write the whole copy
                os.fsync(copy.fileno())
        command = [*environment.command(program), json.dumps(job | {"path": str(path)})]
        spawned = time.time()
        try:
            done = subprocess.run(
                command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=_PATIENCE
            )
        except subprocess.TimeoutExpired:
            raise BenchError(f"{program} did not finish {job} in {_PATIENCE} seconds.") from None
        samples = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        if done.returncode or not samples:
            raise BenchError(f"{program} failed on {job}:\n{done.stderr.strip()[-4000:]}")
        for sample in samples:
            if "reached_at" in sample:
                sample["seconds"] = sample.pop("reached_at") - spawned
            if "turns" in sample:
                size = _size_when_cut_off(path) if sample.get("capped") else _size(path)
                sample["turn_kb"] = size / sample["turns"] / 1000
        if keep_as is not None:
            if Path(f"{path}-wal").exists():
                raise BenchError(f"{program} did not close its file.")
            path.replace(keep_as)
    return samples


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, Path(f"{path}-wal")) if file.exists())


def _size_when_cut_off(path: Path) -> int:
    """Leave out the log, and the first page of each table and index, which a whole run would spread thin."""
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute(
            "SELECT (page_count - (SELECT count(*) FROM sqlite_master WHERE rootpage)) * page_size"
            " FROM pragma_page_count, pragma_page_size"
        ).fetchone()[0]
