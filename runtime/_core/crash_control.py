"""The crash sweep's way into a runtime: all that it needs beyond the public API."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from lanework.lanes import Agent
from lanework.lanes._engine.entering import Function, probe
from lanework.lanes._engine.jobs import current_job
from lanework.runtime._core.runtime import Runtime, agents_by_name


class CrashControl:
    """Lets a sweep watch one runtime's commits, and stop it as a kill would."""

    def __init__(self, runtime: Runtime) -> None:
        self._engine = runtime._engine
        self._store = runtime._store

    def around_commits(self, probe: Callable[[str], None]) -> None:
        """Call `probe` with "before" and "after" around each commit, on the writer's thread."""
        self._store.probe_commits(probe)

    def post(self, function: Callable[[], None]) -> None:
        """Run a function on the runtime's event loop. Any thread may call this."""
        self._engine.post(function)

    def kill(self, cause: Exception) -> None:
        """Refuse every further commit and effect."""
        self._engine.quarantine(cause)

    @property
    def is_stopped(self) -> bool:
        return self._engine.stopped is not None


@contextlib.contextmanager
def probing_tools(wrap: Callable[[str, str, Function], Function]) -> Iterator[None]:
    """Have the runtimes that are opened in the block call what `wrap` makes of each function of a tool.

    It is given "tool", "recover" or "undo", the tool's name, and the function with its arguments bound.
    """
    token = probe.set(wrap)
    try:
        yield
    finally:
        probe.reset(token)


def current_call_id() -> str | None:
    """Return the id of the call whose tool is running in this task or thread."""
    job = current_job.get()
    return None if job is None else job.subject


def with_their_subagents(agents: Sequence[Agent]) -> list[Agent]:
    """Return every agent that a runtime opened with these would have."""
    return list(agents_by_name(tuple(agents)).values())
