"""Every scenario, crashed in this process. A seeded sample by default; LANEWORK_SEED picks another.

LANEWORK_LONG=1 pytest -n 2 tests/durability    every point three ways, and over 10,000 crashes a store
LANEWORK_LONG=1 LANEWORK_PAIRS=all pytest ...    also every point of every recovery: over 100,000 crashes

With `-m servers` it runs on PostgreSQL.
"""

import functools
import math
import os

import anyio
import pytest
import trio.testing

from lanework.runtime.testing import assert_crash_safe
from tests.durability.scenarios import SCENARIOS
from tests.durability.sweeping import LONG, QUICK, SEED, TIMEOUT, Subject, case, new_schemas, on_postgres

# Under a mock clock the store runs without threads, so that every change has a commit of its own.
WAYS = {
    "unbatched": lambda main: trio.run(main, clock=trio.testing.MockClock(rate=1)),
    "trio": trio.run,
    "asyncio": functools.partial(anyio.run, backend="asyncio"),
}
if LONG:
    pytestmark = pytest.mark.timeout(0)
    CASES = POSTGRES_CASES = [(name, way) for name in SCENARIOS for way in WAYS]
    # A scenario has over 40 points of its own on average, and pairs make up the rest.
    EXTENT = POSTGRES_EXTENT = {"twice": math.ceil(10_000 / len(CASES)) - 40}
    if os.environ.get("LANEWORK_PAIRS") == "all":
        EXTENT = POSTGRES_EXTENT = {"twice": True}
else:
    CASES = [(name, [*WAYS][(number + SEED) % len(WAYS)]) for number, name in enumerate(SCENARIOS)]
    POSTGRES_CASES = list(zip(on_postgres(2), ["trio", "asyncio"], strict=True))
    EXTENT = {"sample": 4, "twice": 1} if QUICK else {"sample": 7, "twice": 2}
    POSTGRES_EXTENT = {"sample": 3, "twice": 1}


@pytest.fixture(autouse=True)
def patient_interrupts(monkeypatch):
    """On a busy machine an interrupt would leave its tool behind, which changes the words of the result."""
    monkeypatch.setattr("lanework.lanes._engine.driver._INTERRUPT_PATIENCE", TIMEOUT)


def sweep(name, way, **extent):
    async def main():
        subject, tasks = Subject(name), anyio.get_running_tasks()
        seed = SEED * len(WAYS) + [*WAYS].index(way)
        report = await assert_crash_safe(
            subject.agents, subject.stages, seed=seed, **extent, **subject.sweep_options()
        )
        assert len(anyio.get_running_tasks()) == len(tasks)
        return report.crashes

    return WAYS[way](main)


@pytest.mark.parametrize(
    ("store", "name", "way"),
    [*(case("sqlite", *each) for each in CASES), *(case("postgres", *each) for each in POSTGRES_CASES)],
)
def test_the_promises_hold_across_crashes(store, name, way, tally, request):
    extent = EXTENT
    if store == "postgres":
        extent = {**POSTGRES_EXTENT, "database": new_schemas(request.getfixturevalue("postgres")).__next__}
    crashes = sweep(name, way, **extent)
    assert crashes > extent["twice"]
    tally(f"crash points on {store}", crashes)
