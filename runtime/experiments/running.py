"""Running an experiment: a runtime for each variant, and a bounded number of cells at a time."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any, Literal

import anyio

from lanework.hooks import before_request
from lanework.providers import UsageError
from lanework.runtime import Agent, Runtime, open_runtime
from lanework.runtime.experiments.definition import Experiment
from lanework.runtime.experiments.dialogues import user_agent
from lanework.runtime.experiments.fingerprint import fingerprint
from lanework.runtime.experiments.folders import place_for_copies
from lanework.runtime.experiments.forks import disarmed
from lanework.runtime.experiments.planning import PlannedCell, plan_cells, stored_sessions
from lanework.runtime.experiments.replays import scratch_database
from lanework.runtime.experiments.report import Report
from lanework.runtime.experiments.results import Cell, summarise
from lanework.runtime.experiments.scorers import Judge
from lanework.runtime.experiments.spending import Meter
from lanework.runtime.experiments.sweep import AGENT_NAME, Sweep
from lanework.runtime.replay import recording, replaying

_Path = str | os.PathLike[str]
# Closing waits this long for tools, and also for the requests that the cost cap holds back.
_GRACE = 2.0


async def run_experiment(
    experiment: Experiment,
    path: _Path,
    *,
    concurrency: int = 8,
    max_cost: float | None = None,
    warm_cache: bool = False,
    retry_failed: bool = False,
    cell_timeout: float | None = None,
    record: _Path | None = None,
    replay: _Path | None = None,
    durability: Literal["full", "process"] = "full",
    progress: Callable[[int, int], object] | None = None,
) -> Report:
    """Run the cells that the database at `path` has not finished, score them all, and report.

    Each cell is a stored session. After a crash, or a stop at `max_cost`, call this again: finished cells
    are reused and interrupted ones go on. A cell that fails raises nothing, and shows in the report.

    Example:
        report = await run_experiment(experiment, "experiments.db", max_cost=5.00)
        print(report.to_table())

    Args:
        experiment: What to run.
        path: The database's path or URL. It also holds the sessions that cases fork.
        concurrency: How many cells run at a time.
        max_cost: US dollars for these cells, their judges and users, earlier sweeps included. Requests that
            are under way are finished. An unknown price stops the sweep too.
        warm_cache: For each variant and fork point, send one request before the others.
        retry_failed: Continue the cells and verdicts that failed in an earlier sweep.
        cell_timeout: Seconds after which a cell is aborted. Each turn of a dialogue has so long.
        record: A file to add every request to, the judges' included.
        replay: A recording to answer from. All cells run, in a database that is then thrown away.
        durability: As for `open_runtime`.
        progress: Called with the number of cells done and their total.

    Raises:
        UsageError: An option is wrong, or both `record` and `replay` are given.
        InvalidRecording: The file for `record` or `replay` cannot be used.
        StorageError: The database failed.
    """
    _check(experiment, concurrency, max_cost, cell_timeout)
    if record is not None and replay is not None:
        raise UsageError("An experiment is either recorded or replayed, not both.")
    is_new_recording = record is not None and not os.path.exists(os.path.expanduser(record))

    def taped(agents: Sequence[Agent]) -> Sequence[Agent]:
        if record is not None:
            return recording(agents, record)
        return agents if replay is None else replaying(agents, replay)

    async with AsyncExitStack() as stack:
        if replay is not None:
            path, durability = await stack.enter_async_context(scratch_database(experiment, path)), "process"
        copies = experiment.folder and place_for_copies(experiment.folder, path)
        async with open_runtime(path, durability=durability) as reader:
            plans = await plan_cells(reader, experiment)
            stored = await stored_sessions(reader, experiment, {plan.session for plan in plans})
        sweep = Sweep(
            experiment=experiment,
            meter=Meter(max_cost, [info.usage for info in stored.values()]),
            stored=stored,
            warm_cache=warm_cache,
            retry_failed=retry_failed,
            cell_timeout=cell_timeout,
            copies=copies,
        )

        async def open_for(agents: Sequence[Agent]) -> Runtime:
            """Variants may have sub-agents of the same name, so they cannot share a runtime."""
            named = [
                agents[0].replace(name=AGENT_NAME),
                *[each for each in agents if each.name != AGENT_NAME],
            ]
            options: dict[str, Any] = {"context": experiment.context, "listeners": [sweep.on_event]}
            runtime = await stack.enter_async_context(
                open_runtime(path, *taped(named), durability=durability, grace=_GRACE, **options)
            )
            if max_cost is not None:
                cap = before_request(sweep.meter.cost_cap)
                _change_agents(runtime, lambda agent: agent.replace(hooks=[cap, *agent.hooks]))
            return runtime

        points = {plan.session: plan.fork for plan in plans if plan.fork is not None}
        for variant, disarm in dict.fromkeys((plan.variant, plan.disarmed) for plan in plans):
            runtime = sweep.runtimes[variant, disarm] = await open_for(experiment.variants[variant])
            if disarm:
                _change_agents(runtime, lambda agent: disarmed(agent, points))
        for name, scorer in experiment.scorers.items():
            if isinstance(scorer, Judge):
                sweep.judges[name] = await open_for([scorer.agent]), fingerprint(scorer.agent)
        helpers = [each for each, _ in sweep.judges.values()]
        if experiment.user_model is not None:
            sweep.user = await open_for([user_agent(experiment.user_model)])
            helpers.append(sweep.user)
        cells = await _finish_all(sweep, plans, concurrency, progress or (lambda done, total: None))
        async with anyio.create_task_group() as closing:
            for runtime in [*sweep.runtimes.values(), *helpers]:
                closing.start_soon(runtime.close)
    notes = _notes(sweep, cells)
    if is_new_recording and stored:
        notes.append("The recording lacks what earlier sweeps had done. For a whole one, use a new database.")
    if replay is not None:
        notes.append("Replayed: tokens and cost are the recording's, and latency is not the model's.")
    baseline = experiment.baseline or next(iter(experiment.variants))
    return Report(
        name=experiment.name,
        baseline=baseline,
        scorers=tuple(experiment.scorers),
        model_judged=tuple(sweep.judges),
        variants=summarise(cells, list(experiment.scorers), baseline),
        cells=tuple(cells),
        notes=tuple(notes),
    )


def _check(experiment: object, concurrency: int, max_cost: float | None, cell_timeout: float | None) -> None:
    if not isinstance(experiment, Experiment):
        raise UsageError(f"Expected an Experiment, not {experiment!r:.80}.")
    if type(concurrency) is not int or concurrency < 1:
        raise UsageError(f"concurrency must be a whole number of 1 or more, not {concurrency!r:.80}.")
    for name, value in (("max_cost", max_cost), ("cell_timeout", cell_timeout)):
        if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
            raise UsageError(f"{name} must be a number of 0 or more, not {value!r:.80}.")


def _change_agents(runtime: Runtime, change: Callable[[Agent], Agent]) -> None:
    """Setting an agent puts its own sub-agents back, so go on until every one is the changed one."""
    wanted = [change(agent) for agent in runtime.agents.values()]
    while stale := [agent for agent in wanted if runtime.agents[agent.name] is not agent]:
        runtime.set_agent(stale[0])


async def _finish_all(
    sweep: Sweep, plans: list[PlannedCell], concurrency: int, progress: Callable[[int, int], object]
) -> list[Cell]:
    done: dict[str, Cell] = {}
    left = iter(plans)

    async def work() -> None:
        for plan in left:
            done[plan.session] = await sweep.finish(plan)
            progress(len(done), len(plans))

    progress(0, len(plans))
    try:
        async with anyio.create_task_group() as workers:
            for _ in range(min(concurrency, len(plans))):
                workers.start_soon(work)
    except ExceptionGroup as group:
        # A storage fault reaches every worker, and one report of it is enough.
        raise group.exceptions[0] from None
    return [done[plan.session] for plan in plans]


def _notes(sweep: Sweep, cells: list[Cell]) -> list[str]:
    notes = []
    if unscored := sum(cell.status == "skipped" or None in cell.scores.values() for cell in cells):
        reason = sweep.meter.stop_reason or "Some cells did not finish."
        notes.append(f"Incomplete. {reason} Cells without a score: {unscored:,} of {len(cells):,}.")
    problems: dict[str, str] = {}
    for cell in cells:
        if cell.status in ("failed", "waiting"):
            problems.setdefault(
                f"{cell.failure!r} in the variant {cell.variant!r}", f"{cell.error} ({cell.session})"
            )
        for name, error in cell.scorer_errors.items():
            problems.setdefault(f"error of the scorer {name!r}", f"{error} ({cell.session})")
    notes += [f"First {what}: {message}" for what, message in problems.items()]
    if sweep.refused_tools:
        names = ", ".join(sorted(sweep.refused_tools))
        notes.append(f"Forked cells called unsafe tools, which were not run and gave an error: {names}.")
    return notes
