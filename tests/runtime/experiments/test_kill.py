from collections import Counter

import pytest

from lanework.providers import ScriptedModel
from lanework.runtime import Agent, open_runtime
from lanework.runtime.experiments import Case, Experiment, exact
from tests.durability.sweeping import LONG
from tests.runtime.experiments.scripts import run, scores
from tests.support import Child, Effects, die, run_in_child, run_until_killed

# Each case runs on two variants, so this is also half the cells.
CASES, CONCURRENCY = 500 if LONG else 100, 32


def sweep(effects):
    def reply(request):
        modulus, number = int(request.system_prompt), int(request.messages[0].text)
        effects.add(f"{modulus} {number}")
        return str(number % modulus)

    agent = Agent(model=ScriptedModel(reply))
    return Experiment(
        cases=[Case(str(number), str(number % 2), id=str(number)) for number in range(CASES)],
        variants={modulus: agent.replace(system_prompt=modulus) for modulus in ("3", "4")},
        scorers=[exact()],
    )


async def first_life(db, effects):
    await run(
        sweep(effects), db, concurrency=CONCURRENCY, progress=lambda done, total: done == CASES and die()
    )


async def to_the_end(db, effects):
    return await run(sweep(effects), db, concurrency=CONCURRENCY)


@pytest.mark.timeout(300)
async def test_a_sweep_killed_half_way_repeats_no_finished_request(db, effects, tmp_path):
    with Child(to_the_end, ":memory:", Effects(tmp_path / "other.txt")) as control:
        await run_until_killed(first_life, db, effects)
        before = effects.lines
        async with open_runtime(db) as runtime:
            sessions = await runtime.sessions(limit=1000)
        finished = {
            f"{info.metadata['variant']} {info.metadata['case']}" for info in sessions if info.usage.output
        }
        assert CASES <= len(finished) <= len(before) <= CASES + CONCURRENCY

        resumed = await run_in_child(to_the_end, db, effects)
        after = Counter(effects.lines[len(before) :])
        assert finished.isdisjoint(after)
        assert len(finished) + len(after) == len(finished) + after.total() == 2 * CASES

        unbroken = await control.result()

    assert scores(resumed, "exact") == scores(unbroken, "exact")
    for name, summary in resumed.variants.items():
        expected = unbroken.variants[name]
        assert (summary.scores, summary.differences) == (expected.scores, expected.differences)
        assert summary.usage == expected.usage
    assert resumed.variants["4"].scores["exact"].mean == 0.5
