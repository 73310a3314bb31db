"""The manual's code runs, and prints what it says."""

import ast
import re
from pathlib import Path

import pytest

from lanework.providers import ScriptedModel
from lanework.runtime import Agent, open_runtime
from lanework.runtime.transfer import export_session

ROOT = Path(__file__).parent.parent
PAGES = {"README": ROOT / "README.md"} | {page.stem: page for page in sorted(ROOT.glob("docs/*.md"))}


def blocks(page, kind="python"):
    return re.findall(rf"^```{kind}\n(.*?)^```", PAGES[page].read_text("utf-8"), re.DOTALL | re.MULTILINE)


def promised(code):
    return re.findall(r"^ *(?:print|trio\.run)\(.*\)  # (?!or |takes )(.*)", code, re.MULTILINE)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [
        "README",
        "agents",
        "approvals",
        "coding",
        "delegation",
        "documents",
        "effects",
        "events",
        "hooks",
        "many-tools",
        "memory",
        "quotas",
        "resources",
        "schedules",
        "scripting",
        "toolkit",
        "tools",
        "voice",
    ],
)
def test_a_program_prints_what_its_comments_say(page, capsys):
    code = "\n".join(blocks(page))
    exec(compile(code, page, "exec"), {"__name__": "__main__"})
    assert capsys.readouterr().out.splitlines() == promised(code) != []


async def test_the_providers_page_makes_a_model_that_runs():
    exec(compile("\n".join(blocks("providers")), "providers", "exec"), names := {})
    async with open_runtime(":memory:", Agent(model=names["Echo"]())) as runtime:
        result = await (await (await runtime.session()).lane()).prompt("Hello.")
    assert (result.text, result.usage.total) == ("Hello.", 2)


def test_the_replay_page_prints_what_it_shows(capsys):
    exec(compile("\n".join(blocks("replay")), "replay", "exec"), {"__name__": "__main__"})
    shown, printed = "".join(blocks("replay", "text")), capsys.readouterr().out
    assert re.sub(r"entry \w+", "", printed) == re.sub(r"entry \w+", "", shown)


@pytest.mark.parametrize("page", ["compaction", "frames", "import-export", "inspector", "queues", "sessions"])
async def test_fragments_run_on_an_open_lane(page, capsys):
    agent, code = Agent(model=ScriptedModel(lambda request: "Noted. " * 2000)), "\n".join(blocks(page))
    async with open_runtime("agents.db", agent) as runtime:
        session = await runtime.session()
        lane = await session.lane()
        for _ in range(4):
            await lane.prompt("Hello.")
        Path("trip.jsonl").write_text(await export_session(session, format="pi"), "utf-8")
        names = {"agent": agent, "runtime": runtime, "session": session, "lane": lane}
        await eval(compile(code, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    printed = capsys.readouterr().out.splitlines()
    assert printed and [line for line in promised(code) if line not in printed] == []
