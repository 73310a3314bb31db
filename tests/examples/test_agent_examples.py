import re
import runpy
from pathlib import Path
from types import SimpleNamespace

from lanework.runtime.testing import assert_crash_safe
from tests.durability.sweeping import LONG, SEED, TIMEOUT
from tests.support import both_loops

ROOT = Path(__file__).parents[2]


def run(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    return capsys.readouterr().out.splitlines()


def test_the_help_desk_tells_its_story(capsys):
    *story, acme, globex, paid = run(ROOT / "examples/support_agent.py", capsys)
    assert story == [
        "The run is waiting, with billing.",
        "The cart has ['teapot'].",
        "Asked for refund {'order': 'A-17', 'cents': 8900}. The manager allows 60.00.",
        "Sorry about the kettle. 60.00 is on its way back.",
        "The next day: Has the money arrived?",
    ]
    assert re.fullmatch(r"acme: Welcome back. Is it tea again\? \([1-9][\d,]+ tokens today\)", acme)
    assert re.fullmatch(r"globex: Welcome. \([1-9]\d+ tokens today\)", globex)
    assert paid == "Paid out: 60.00 on A-17."


@both_loops
async def test_the_help_desk_is_crash_safe():
    desk = SimpleNamespace(**runpy.run_path(str(ROOT / "examples/support_agent.py")))

    async def check(runtime):
        lane = await desk.open_ticket(runtime, "acme", 1)
        assert (await lane.read(desk.cart)).items == ["teapot"]
        assert await runtime.memory_scopes() == ["acme/ann"]
        assert len(await runtime.memory("acme/ann").history("blocks/taste.md")) == 1
        assert len(await runtime.runs(metadata={"schedule": "check-in"})) == 1
        said = [entry.message.text for entry in await lane.entries() if entry.type == "message"]
        assert "Refund [card]," in said[0] and not any("I guarantee" in text for text in said)

    report = await assert_crash_safe(
        desk.agent,
        desk.STEPS,
        effects=desk.PAYOUTS.copy,
        reset=desk.PAYOUTS.clear,
        check=check,
        runtime_options={"quotas": desk.quotas},
        sample=None if LONG else 5,
        seed=SEED,
        timeout=TIMEOUT,
    )
    assert report.effects == 1 and report.crashes >= 5


def test_the_coding_agent_delegates_and_fixes_the_file(capsys):
    approval, _, finding, usage, *code = run(ROOT / "examples/coding_agent.py", capsys)
    assert approval.startswith("Approving edit")
    assert "total() adds the discount." in finding
    reviewer, whole = map(int, re.findall(r"\d+", usage))
    assert 0 < reviewer < whole
    assert code == ["def total(price, discount):", "    return price - discount"]
