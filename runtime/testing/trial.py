"""One trial: a fresh database, a life for each crash, and a last life that must finish the script."""

import contextlib
import os
import tempfile
import traceback
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from attrs import Factory, define, frozen

from lanework.hooks.host_code import call_host, describe_error
from lanework.lanes import Agent, Done, NotDone, events
from lanework.providers import UsageError
from lanework.runtime import Runtime, open_runtime
from lanework.runtime._support.error_groups import first_error
from lanework.runtime.testing.life import Database, Life, Stage

Inspection = Callable[[Runtime], object]
Effects = Callable[[], Iterable[object] | Awaitable[Iterable[object]]]


@define
class TrialResult:
    lives: list[Life] = Factory(list)
    # Effects are counted by their `repr`, since a dict cannot be hashed. This is None if the script did not
    # finish.
    effects: Counter[str] | None = None
    problems: list[str] = Factory(list)
    # Whether some call ended without anybody knowing what became of it, which may have cost an effect.
    has_unknown_outcome: bool = False

    def repeated_tools(self, *, on_advice: bool) -> list[str]:
        """The tools of the calls that were entered twice, because `recover` said so or else because safe."""
        entered = Counter(call for life in self.lives for call in life.calls.items())
        advised = self.verdicts(NotDone)
        twice = [call for call, count in entered.items() if count > 1]
        return sorted({name for call_id, name in twice if (call_id in advised) == on_advice})

    def verdicts(self, kind: type) -> dict[str, str]:
        """The calls of which `recover` gave such an answer, each with its tool's name."""
        given = [each for life in self.lives for each in life.verdicts]
        return {call_id: name for call_id, name, verdict in given if isinstance(verdict, kind)}


@frozen(kw_only=True)
class Trials:
    agents: Sequence[Agent]
    wrapped_agents: Sequence[Agent]
    stages: Sequence[Stage]
    effects: Effects
    reset: Callable[[], object]
    check: Inspection | None
    after_crash: Inspection | None
    database: Callable[[], Database | Awaitable[Database]] | None
    options: Mapping[str, Any]
    timeout: float

    async def run(self, crashes: Sequence[str]) -> TrialResult | None:
        """Return None if a point was not reached, as when two commits came to share a transaction.

        Without crashes, errors of the script and the checks are raised: the sweep itself is set up wrongly.
        """
        await call_host(self.reset)
        outcome = TrialResult()
        async with self._new_database() as database:
            for point in (*crashes, None):
                outcome.lives.append(life := Life(point))
                try:
                    await life.run(database, self.wrapped_agents, self.stages, self.options, self.timeout)
                    if life.hung:
                        outcome.problems.append(f"The script did not finish within {self.timeout:g} seconds.")
                    elif point is not None and not life.dead:
                        return None
                    else:
                        await self._inspect(database, outcome, crashed=life.dead)
                except Exception as error:
                    if not crashes:
                        raise
                    outcome.problems.append(_describe(error))
                if outcome.problems:
                    break
        return outcome

    async def _inspect(self, database: Database, outcome: TrialResult, *, crashed: bool) -> None:
        """After a crash the runtime has no agents, so that looking resumes nothing."""
        agents, inspect = ((), self.after_crash) if crashed else (self.agents, self.check)
        if not crashed:
            outcome.effects = _counted(await call_host(self.effects))
        async with open_runtime(database, *agents, **self.options) as runtime:
            outcome.problems += [f"The database is damaged. {problem}" for problem in await runtime.check()]
            if not (crashed or outcome.problems) and outcome.verdicts(Done):
                outcome.has_unknown_outcome = await _has_unknown_outcome(runtime)
            if inspect is not None and not outcome.problems:
                await call_host(inspect, runtime)

    @contextlib.asynccontextmanager
    async def _new_database(self) -> AsyncIterator[Database]:
        if self.database is None:
            with tempfile.TemporaryDirectory(prefix="lanework-sweep-") as folder:
                yield os.path.join(folder, "sweep.db")
            return
        database = await call_host(self.database)
        async with open_runtime(database, **self.options) as runtime:
            if database == ":memory:" or await runtime.sessions(limit=1):
                raise UsageError("database= must return a new, empty database that outlives its runtime.")
        yield database


async def _has_unknown_outcome(runtime: Runtime) -> bool:
    for info in await runtime.sessions(limit=2**31):
        for event in await (await runtime.session(info.id)).past_events():
            if isinstance(event, events.ToolEnd | events.TaskEnd) and event.certainty != "known":
                return True
    return False


def _counted(effects: Any) -> Counter[str]:
    if isinstance(effects, str | bytes | Mapping) or not isinstance(effects, Iterable):
        raise UsageError(f"effects= must return a list with one item for each effect, not {effects!r:.80}.")
    return Counter(map(repr, effects))


def _describe(error: BaseException) -> str:
    error = first_error(error)
    frames = list(traceback.walk_tb(error.__traceback__))
    # The host's own last line says more than the place in the library that raised.
    own = [each for each in frames if not each[0].f_globals.get("__name__", "").startswith("lanework.")]
    frame, line = (own or frames)[-1]
    return f"{frame.f_code.co_name} raised {describe_error(error)}\nAt {frame.f_code.co_filename}:{line}"
