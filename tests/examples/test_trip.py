"""The trip example, under real kills and under the sweep."""

import runpy
import subprocess
import sys
from pathlib import Path

from lanework.runtime.testing import assert_crash_safe

TRIP = Path(__file__).parents[2] / "examples" / "trip.py"
STEPS = ["flight booked", "hotel booked", "payment refused", "hotel cancelled", "flight cancelled"]


def test_a_trip_that_is_killed_in_every_step_is_settled_and_undone():
    done = subprocess.run([sys.executable, "-W", "error", TRIP], capture_output=True, text=True)
    assert (done.returncode, done.stderr, done.stdout.count("SIGKILL")) == (0, "", 5)
    lines = [line.strip().partition(": ") for line in done.stdout.splitlines()]
    assert [what for who, _, what in lines if who == "the service"] == STEPS
    found = [what for who, _, what in lines if who.startswith("recover")]
    assert found == ["flight booked", "nothing", "payment refused", "hotel cancelled", "nothing"]
    assert "undone: book_hotel, book_flight" in done.stdout


async def test_the_trip_has_each_effect_once_at_other_points_too(tmp_path):
    example = runpy.run_path(str(TRIP))
    service = example["Service"](tmp_path)

    async def script(runtime):
        lane = await (await runtime.session("s")).lane()
        await lane.undo((await lane.prompt("Go.", request_id="one")).run_id)

    def effects():
        return [what for _, what in service.orders()]

    def check(runtime):
        assert effects() == STEPS

    await assert_crash_safe(
        example["agent"],
        script,
        effects=effects,
        reset=lambda: (tmp_path / "orders.jsonl").unlink(missing_ok=True),
        check=check,
        sample=6,
        runtime_options={"context": lambda run: service},
    )
