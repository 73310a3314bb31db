"""The database that a replay runs in."""

import contextlib
import os
import tempfile
from collections.abc import AsyncIterator

from lanework.runtime import open_runtime
from lanework.runtime.experiments.definition import Experiment
from lanework.runtime.experiments.planning import stored_sessions


@contextlib.asynccontextmanager
async def scratch_database(experiment: Experiment, path: str | os.PathLike[str]) -> AsyncIterator[str]:
    """One without the experiment's cells, so that all of them run and no result replaces a real one.

    The cells keep their ids, by which a recording tells apart the replies to requests that are alike.
    """
    sources = {case.session for case in experiment.cases} - {None}
    with tempfile.TemporaryDirectory(prefix="lanework-replay-") as folder:
        scratch = os.path.join(folder, "replay.db")
        if sources:
            async with open_runtime(path) as runtime:
                await runtime.backup(scratch)
            async with open_runtime(scratch, durability="process") as runtime:
                for session in await stored_sessions(runtime, experiment):
                    if session not in sources:
                        await runtime.delete_session(session)
        yield scratch
