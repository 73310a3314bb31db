"""The sweep: find a script's crash points, try each, and compare the effects with an undisturbed run's."""

import functools
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any

from lanework.lanes import Agent, Done
from lanework.providers import UsageError
from lanework.runtime import Runtime
from lanework.runtime._support.arguments import checked_count, checked_seconds
from lanework.runtime.testing.life import Database, Stage
from lanework.runtime.testing.report import SweepReport
from lanework.runtime.testing.trial import Effects, Inspection, TrialResult, Trials
from lanework.runtime.testing.wrapping import with_crash_points

Script = str | Stage | Sequence[str | Stage]


async def crash_sweep(
    agent: Agent | Sequence[Agent],
    script: Script,
    *,
    effects: Effects,
    reset: Callable[[], object],
    twice: bool | int = False,
    sample: int | None = None,
    seed: int = 0,
    only: str | Sequence[str] | None = None,
    check: Inspection | None = None,
    after_crash: Inspection | None = None,
    database: Callable[[], Database | Awaitable[Database]] | None = None,
    runtime_options: Mapping[str, Any] | None = None,
    timeout: float = 10.0,
) -> SweepReport:
    """Crash before and after each commit, request, tool call and undo in turn, and run the script again.

    Each crash gets a fresh database, and its effects are compared with those of a run without one. An
    effect that is added or repeated is a problem. One that is lost is a problem only if a `recover` function
    said that it had happened. The tools really run, many times, so point them at fakes and use a scripted or
    replayed model. Crashes are simulated in this process.

    Example:
        report = await crash_sweep(agent, "Send the invoice.", effects=outbox.copy, reset=outbox.clear)
        assert report.ok, report

    Args:
        agent: The agent, or a list of them.
        script: A prompt, or an async function of the runtime that gives each input a `request_id`.
            A list of those runs in order, each in a runtime of its own.
        effects: Returns a list with one item for each effect since the last reset.
        reset: Undoes the effects. It is called before each trial.
        twice: Also crash at each point of each recovery, or at this many of them.
        sample: Try only this many of the script's points.
        seed: Chooses the points for `sample` and `twice`.
        only: Try just this point, or this pair of points, as a report names them, such as
            "after tool send_email #1" or "before undo refund #1".
        check: Given a runtime when the script has finished. What it raises is reported.
        after_crash: The same between a crash and the recovery, with a runtime that has no agents.
        database: Returns a new, empty database for each trial: a path, or a PostgreSQL URL with a new
            `schema=`. By default, a temporary file.
        runtime_options: For `open_runtime`. `durability` is "process" unless it is given here.
        timeout: Real seconds after which one run of the script counts as stuck.

    Raises:
        UsageError: An option is wrong, the script fails even without a crash, two runs without one differ
            in their effects, or the script never reaches `only`.
    """
    if not all(map(callable, [effects, reset, check or print, after_crash or print, database or print])):
        raise UsageError("effects, reset, check, after_crash and database must be functions.")
    if twice not in (False, True):
        checked_count(twice, "twice")
    if sample is not None:
        checked_count(sample, "sample")
    checked_seconds(timeout, "timeout")
    agents: list[Any] = list(agent) if isinstance(agent, list | tuple) else [agent]
    trials = Trials(
        agents=agents,
        wrapped_agents=with_crash_points(agents),
        stages=stages_of(script),
        effects=effects,
        reset=reset,
        check=check,
        after_crash=after_crash,
        database=database,
        options={"durability": "process", **(runtime_options or {})},
        timeout=timeout,
    )
    expected, points = await _rehearse(trials)
    problems: dict[str, list[tuple[str, ...]]] = {}
    tried = 0

    async def attempt(crash: tuple[str, ...]) -> list[str]:
        """Return the points of the recovery, unless this crash is enough to break something."""
        nonlocal tried
        if (outcome := await trials.run(crash)) is None:
            return []
        tried += 1
        found = [*_surplus(expected, outcome), *_shortfall(expected, outcome), *outcome.problems]
        for problem in found:
            problems.setdefault(problem, []).append(crash)
        return [] if found else outcome.lives[-1].points

    if only is not None:
        await attempt((only,) if isinstance(only, str) else tuple(only))
        if not tried:
            raise UsageError(f"The script did not reach {only!r}. Its points are: {', '.join(points)}.")
    else:
        chance = random.Random(seed)
        firsts = points
        if sample is not None and sample < len(points):
            firsts = sorted(chance.sample(points, sample), key=points.index)
        # Runs differ in their number of commits, so a spare stands in for a point that is not reached.
        spares = [point for point in reversed(points) if point not in firsts]
        pairs: list[tuple[str, str]] = []
        for first in [*firsts, *spares]:
            if tried < len(firsts):
                pairs += [(first, second) for second in await attempt((first,))]
        wanted = tried + (len(pairs) if twice is True else twice)
        if twice is not True:
            chance.shuffle(pairs)
        for pair in pairs:
            if tried < wanted:
                await attempt(pair)
    return SweepReport(crashes=tried, effects=expected.total(), problems=problems)


async def assert_crash_safe(agent: Agent | Sequence[Agent], script: Script, **options: Any) -> SweepReport:
    """Run `crash_sweep`, and raise its report as an `AssertionError` if it found a problem.

    It takes the same arguments, and returns the report if all is well.

    Example:
        await assert_crash_safe(agent, "Send the invoice.", effects=outbox.copy, reset=outbox.clear)
    """
    __tracebackhide__ = True
    report = await crash_sweep(agent, script, **options)
    if not report.ok:
        raise AssertionError(str(report))
    return report


def stages_of(script: Script) -> list[Stage]:
    steps: list[Any] = list(script) if isinstance(script, list | tuple) else [script]
    if not steps or not all(isinstance(step, str) or callable(step) for step in steps):
        raise UsageError(
            f"A script is a prompt, an async function of the runtime or a list of those, not {script!r:.80}."
        )
    return [
        functools.partial(_prompt, step, f"prompt-{number}") if isinstance(step, str) else step
        for number, step in enumerate(steps, 1)
    ]


async def _prompt(text: str, request_id: str, runtime: Runtime) -> None:
    lane = await (await runtime.session("sweep")).lane()
    result = await lane.prompt(text, request_id=request_id)
    if result.status == "waiting":
        waits = ", ".join(f"{each.tool} ({each.kind})" for each in result.pending)
        raise UsageError(
            f"The run stopped to wait for {waits}, so the sweep would miss the rest of it. "
            "Give a function as the script, and let it approve, answer or wait."
        )


async def _rehearse(trials: Trials) -> tuple[Counter[str], list[str]]:
    """Run twice without a crash. Return the effects, and every point that either run passed."""
    effects: list[Counter[str]] = []
    points: list[str] = []
    for _ in range(2):
        outcome = await trials.run(())
        assert outcome is not None
        if outcome.problems or outcome.effects is None:
            raise UsageError(f"Even without a crash: {outcome.problems[0]}")
        effects.append(outcome.effects)
        points += outcome.lives[0].points
    if difference := (effects[1] - effects[0]) + (effects[0] - effects[1]):
        raise UsageError(
            f"Two runs without a crash differ in the effect {next(iter(difference)):.200}. "
            "Make reset= undo everything, and keep ids and times out of what effects= returns."
        )
    return effects[0], list(dict.fromkeys(points))


def _surplus(expected: Counter[str], outcome: TrialResult) -> Iterator[str]:
    """A crash may cost an effect, or lead to another in its place. It must not add one."""
    if (effects := outcome.effects) is None:
        return
    cause = _cause_of_surplus(outcome)
    for effect, count in (effects - expected).items():
        if effects[effect] > 1:
            usual = expected[effect]
            yield f"The effect {effect:.200} happened {usual + count} times instead of {usual}.\n{cause}"
        elif effects.total() > expected.total():
            yield f"The effect {effect:.200} happened on top of the usual ones.\n{cause}"


def _cause_of_surplus(outcome: TrialResult) -> str:
    causes = []
    if tools := outcome.repeated_tools(on_advice=True):
        causes.append(
            f"The recover function of {' and '.join(tools)} said NotDone, so the call ran again. "
            "It must say that only if the call surely took no effect."
        )
    if tools := outcome.repeated_tools(on_advice=False):
        causes.append(
            f"The recovery ran a call of {' and '.join(tools)} again. Make it idempotent "
            '(ToolContext.call_id can be the key), or take away replay="safe".'
        )
    if not causes and any(life.verdicts for life in outcome.lives):
        causes.append("A recover function ran. It must only read, and its answer must be true.")
    return "\n".join(causes) or (
        "No call ran twice, so it comes from a hook, from the script (has each input a request_id?) "
        'or from a new call that the model made after "outcome unknown".'
    )


def _shortfall(expected: Counter[str], outcome: TrialResult) -> Iterator[str]:
    """If every call's outcome is known, only a false `Done` can have cost an effect."""
    effects, tools = outcome.effects, sorted(set(outcome.verdicts(Done).values()))
    if effects is None or not tools or outcome.has_unknown_outcome or effects.total() >= expected.total():
        return
    for effect in expected - effects:
        yield (
            f"The effect {effect:.200} was lost.\nThe recover function of {' and '.join(tools)} said Done. "
            "It must say that only if the whole call took effect."
        )
