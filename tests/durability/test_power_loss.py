"""The power goes at each moment of one recorded day, and the host starts over on what the disk kept."""

import random
import shutil

import pytest

from lanework.runtime import open_runtime
from tests.durability.disk import after_power_loss, mounted_disk
from tests.durability.errands import ERRANDS, clerk, recover, run_errands
from tests.durability.sweeping import LONG, SEED

# The chance that a sector which was not synced reached the disk all the same.
CHANCES = {"dropped": 0.0, "torn": 0.9}


async def record_a_day(db, durability):
    with mounted_disk() as disk:
        # The close in between puts a checkpoint and a new write-ahead log into the record.
        for errands in (ERRANDS[:2], ERRANDS[2:]):
            async with open_runtime(db, clerk(disk.log), durability=durability) as runtime:
                await run_errands(runtime, disk.log, errands)
    return disk.log


async def cut_power(folder, db, log, survives):
    folder.mkdir()
    for name, content in after_power_loss(log, survives).items():
        (folder / name).write_bytes(content)
    outcome = await recover(folder / db.name, log)
    shutil.rmtree(folder)
    return outcome


def moments(log):
    """Just after each promise and effect, and just before each sync, when the most is at stake."""
    after = [at + 1 for at, item in enumerate(log) if item[0] in ("acknowledged", "effect")]
    before = [at for at, item in enumerate(log) if item[0] == "sync"]
    return after, before


@pytest.mark.parametrize("unsynced", CHANCES)
async def test_full_durability_loses_nothing_acknowledged_and_repeats_no_effect(
    db, tmp_path, tally, unsynced
):
    log, chance = await record_a_day(db, "full"), random.Random(SEED)
    after, before = moments(log)
    cuts = range(len(log) + 1) if LONG else after if unsynced == "dropped" else chance.sample(before, 16)
    for cut in cuts:
        outcome = await cut_power(
            tmp_path / "cut", db, log[:cut], lambda: chance.random() < CHANCES[unsynced]
        )
        assert outcome == ([], []), f"with the power cut at step {cut} of {len(log)}"
    tally("power cuts", len(cuts))


async def test_process_durability_may_lose_the_last_commits_but_leaves_a_sound_file(db, tmp_path):
    log = await record_a_day(db, "process")
    outcomes = [
        await cut_power(tmp_path / "cut", db, log[:cut], lambda: False) for cut in moments(log)[0][::3]
    ]
    assert any(("input", "charge rent") in lost for lost, _ in outcomes)
    assert any("rent" in repeated for _, repeated in outcomes)


async def test_process_durability_loses_nothing_while_the_system_keeps_its_writes(db, tmp_path):
    log = await record_a_day(db, "process")
    for cut in moments(log)[0][::3]:
        assert await cut_power(tmp_path / "cut", db, log[:cut], lambda: True) == ([], [])
