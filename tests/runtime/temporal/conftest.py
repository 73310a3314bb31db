import contextlib
import sys

import pytest

from tests.runtime.temporal.workers import WorkerProcess


@pytest.fixture(autouse=True)
def own_folder_and_configuration(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "temporal.toml").touch()
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))


@pytest.fixture
def start_worker(tmp_path):
    workers = []
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            workers.append(stack.enter_context(WorkerProcess(tmp_path / f"{len(workers)}.log", *arguments)))
            stack.callback(workers[-1].kill)
            return workers[-1]

        yield start
    for worker in workers:
        print(f"--- worker {worker.pid}", worker.log[-3000:], sep="\n")
        assert "Traceback" not in worker.log
