"""The same scenarios and promises, in a child process that SIGKILL ends.

Half of the kills come exactly at a crash point. The others come a moment after one, which puts them
wherever the process then is: inside the store's writes, too. One trial in four kills the recovery as well.
"""

import itertools
import math
import random
import threading
import time
from collections import Counter

import pytest

from lanework.runtime import open_runtime
from lanework.runtime.testing.life import Life
from lanework.runtime.testing.wrapping import with_crash_points
from tests.durability.scenarios import SCENARIOS
from tests.durability.sweeping import LONG, SEED, TIMEOUT, Subject, case, new_schemas, on_postgres
from tests.support import die, run_until_killed
from tests.support.postgres import until_disconnected

KILLS = math.ceil(1000 / len(SCENARIOS)) if LONG else 3
NAMES = list(SCENARIOS) if LONG else random.Random(SEED).sample(list(SCENARIOS), 4)
if LONG:
    pytestmark = pytest.mark.timeout(0)


class Doomed(Life):
    """Dies `delay` seconds after its `number`th point."""

    def __init__(self, number, delay):
        super().__init__()
        self._number, self._delay, self._passed = number, delay, itertools.count()

    def reach(self, kind):
        if next(self._passed) == self._number:
            if not self._delay:
                die()
            threading.Thread(target=lambda: (time.sleep(self._delay), die())).start()


async def live(subject, db, life):
    await life.run(db, with_crash_points(subject.agents), subject.stages, subject.options, TIMEOUT)
    assert not life.hung


async def live_and_die(name, db, notes, earlier_notes, number, delay):
    subject = Subject(name)
    with notes.open("wb", buffering=0) as subject.world.file:
        for note in earlier_notes:
            subject.world.add(*note)
        await live(subject, db, Doomed(number, delay))
        subject.world.add("finished")
    die()


async def finish(subject, db):
    """Run the script to its end in this process, check the promises, and return the points that it passed."""
    await live(subject, db, life := Life())
    async with open_runtime(db, *subject.agents, **subject.options) as runtime:
        assert await runtime.check() == []
        await subject.promises.at_the_end(runtime)
    return len(life.points)


@pytest.fixture
def databases(store, request, tmp_path):
    if store == "postgres":
        return new_schemas(request.getfixturevalue("postgres"))
    return (tmp_path / f"{number}.db" for number in itertools.count())


@pytest.mark.parametrize(
    ("store", "name"),
    [*(case("sqlite", name) for name in NAMES), *(case("postgres", name) for name in on_postgres(1))],
)
async def test_the_promises_hold_across_real_kills(store, name, databases, tmp_path, tally):
    subject, chance, notes = Subject(name), random.Random(f"{SEED} {name}"), tmp_path / "notes"
    world = subject.world
    points = await finish(subject, next(databases))
    usual, kills = Counter(world.effects()), 0
    while kills < KILLS:
        world.reset()
        db = next(databases)
        for span in (points, 12)[: chance.choice([1, 1, 1, 2])]:
            number, delay = chance.randrange(span), chance.choice([0, chance.uniform(0.0001, 0.003)])
            print(f"Kill {kills + 1}: {delay:.4f} seconds after point {number}")
            await run_until_killed(live_and_die, name, db, notes, world.notes, number, delay)
            if store == "postgres":
                await until_disconnected(db, "sweep")
            world.load(notes)
            # A kill after the runtime has closed proves nothing, so it is not counted.
            kills += world.notes[-1:] != [("finished",)]
            async with open_runtime(db, **subject.options) as runtime:
                assert await runtime.check() == []
                await subject.promises.after_crash(runtime)
        await finish(subject, db)
        assert not Counter(world.effects()) - usual, "an effect was repeated"
    tally(f"real SIGKILLs on {store}", kills)
