"""Every scenario, crashed again and again on one database until it gets to its end.

The sweep crashes a run once or twice. Here each life dies within its first few points, so nearly every step
is taken by a process that is recovering from the one before. The promises are checked after each crash.

LANEWORK_LONG=1 pytest -n 2 tests/durability/test_crash_chains.py    over 100,000 crashes
"""

import math
import random
from collections import Counter

import pytest

from lanework.runtime import Limits, open_runtime
from lanework.runtime.testing.life import Life
from lanework.runtime.testing.wrapping import with_crash_points
from tests.durability.scenarios import SCENARIOS
from tests.durability.sweeping import LONG, SEED, TIMEOUT, Subject
from tests.durability.test_crash_sweep import WAYS

MOST_POINTS_A_LIFE = 12
MOST_CRASHES_A_CHAIN = 25
if LONG:
    pytestmark = pytest.mark.timeout(0)
    CASES = [(name, way) for way in WAYS for name in SCENARIOS]
    CRASHES = math.ceil(100_000 / len(CASES))
else:
    CASES = [(name, [*WAYS][(number + SEED + 1) % len(WAYS)]) for number, name in enumerate(SCENARIOS)]
    CRASHES = 1


class ShortLife(Life):
    """Dies at the point with this number, whatever its name."""

    def __init__(self, points):
        super().__init__()
        self._last = points

    def reach(self, kind):
        with self._state:
            if len(self.points) + 1 == self._last:
                self.crash_at = f"{kind} #{self._counts[kind] + 1}"
            super().reach(kind)


async def run_chain(subject, agents, database, lengths):
    """Return the effects, and the points at which the lives died."""
    # A run that dies this often would otherwise rightly be given up.
    options = subject.options | {"limits": Limits(crash_tries=1000)}
    subject.world.reset()
    deaths = []
    for length in (*lengths, None):
        life = ShortLife(length)
        await life.run(database, agents, subject.stages, options, TIMEOUT)
        assert not life.hung, f"it hung after {deaths}"
        deaths += life.points[-1:] if life.dead else []
        effects = Counter(map(repr, subject.world.effects()))
        try:
            async with open_runtime(database, *(() if life.dead else subject.agents), **options) as runtime:
                assert await runtime.check() == []
                await (subject.promises.after_crash if life.dead else subject.promises.at_the_end)(runtime)
        except AssertionError as error:
            error.add_note(f"The crashes: {deaths}")
            raise
        if not life.dead:
            break
    for path in database.parent.glob(f"{database.name}*"):
        if path.is_file():
            path.unlink()
    return effects, deaths


@pytest.mark.parametrize(("name", "way"), CASES)
def test_the_promises_hold_across_crash_after_crash(name, way, tmp_path, tally):
    async def main():
        subject, chance, crashes = Subject(name), random.Random(f"{SEED} {name} {way}"), 0
        agents, database = with_crash_points(subject.agents), tmp_path / "chain.db"
        usual, _ = await run_chain(subject, agents, database, ())
        while crashes < CRASHES:
            most = MOST_CRASHES_A_CHAIN if LONG else 6
            lengths = [chance.randint(1, MOST_POINTS_A_LIFE) for _ in range(most)]
            effects, deaths = await run_chain(subject, agents, database, lengths)
            repeated = [effect for effect, count in (effects - usual).items() if effects[effect] > 1]
            assert not repeated, f"after {deaths}"
            crashes += len(deaths)
        return crashes

    tally("crashes in chains", WAYS[way](main))
