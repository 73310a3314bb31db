"""Which edits to an experiment's file make its cells run again."""

import os
import runpy
import subprocess
import sys

import pytest

from tests.runtime.experiments.scripts import run

SOURCE = '''
import dataclasses, enum, re, threading
import attrs
from lanework.hooks import Block, before_tool, budget, tool_policy
from lanework.providers import OpenAIChatModel, RequestOptions, ScriptedModel, ToolCall
from lanework.runtime import Agent, tool
from lanework.runtime.experiments import Experiment

RATES = {"eur": 2, **dict.fromkeys({"a", "b", "c"})}
LIMIT = 100
seen, counts, total, lock = [], {}, 0, threading.Lock()

class Unit(enum.Enum):
    CENT = "cent"

@attrs.frozen
class Fee:
    fixed: int = 7

@dataclasses.dataclass
class Till:
    margin: int
    opened: int = 0

    def open(self) -> int:
        """Open the till."""
        self.opened += 1
        return self.margin

def rounded(value):
    return round(value, 1) + Fee().fixed

@tool(replay="safe")
def convert(amount: int, unit: Unit = Unit.CENT) -> float:
    """Convert money."""
    global total
    with lock:
        seen.append(amount)
        counts[amount] = counts.get(amount, 0) + 1
        total += 1
    return rounded(amount * RATES["eur"])

def guard(pattern):
    @before_tool
    def check(call):
        if call.name in {"x", "y", "z"} or pattern.match(call.name) or len(call.args) > LIMIT:
            return Block("No.")
    return check

till = Till(margin=3)
helper = Agent(name="helper", model=OpenAIChatModel("m", base_url="http://127.0.0.1:9/v1", api_key="old"))

def build():
    agent = Agent(
        model=ScriptedModel([[ToolCall("convert", {"amount": 1}), ToolCall("open")], "Done."]),
        tools=[convert, till.open, helper.as_tool("Helps.")],
        hooks=[guard(re.compile("drop")), budget(tokens=9000), tool_policy(deny=["rm"])],
        thinking="low",
        request_options=RequestOptions(max_output_tokens=50),
    )
    return Experiment(cases=["Go."], variants={"v": agent})
'''


async def session_of(source, file):
    file.write_text(source)
    [cell] = (await run(runpy.run_path(str(file))["build"](), ":memory:", max_cost=0)).cells
    return cell.session


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("amount * RATES", "amount + RATES"),
        ("round(value, 1)", "round(value, 2)"),
        ('"eur": 2', '"eur": 3'),
        ("fixed: int = 7", "fixed: int = 8"),
        ("LIMIT = 100", "LIMIT = 101"),
        ("margin=3", "margin=4"),
        ("return self.margin", "return -self.margin"),
        ("Convert money.", "Convert cash."),
        ('"drop"', '"delete"'),
        ('Block("No.")', 'Block("Never.")'),
        ("tokens=9000", "tokens=9001"),
        ('["rm"]', '["mv"]'),
        ('thinking="low"', 'thinking="high"'),
        ("tokens=50", "tokens=51"),
        ('Model("m"', 'Model("n"'),
        ('"Done."', '"Finished."'),
    ],
)
async def test_an_edit_that_can_change_the_outcome_makes_a_new_cell(tmp_path, old, new):
    assert old in SOURCE
    file = tmp_path / "trial.py"
    assert await session_of(SOURCE, file) != await session_of(SOURCE.replace(old, new), file)


WORDED = """
import argparse, collections, string, types
from lanework.providers import ScriptedModel
from lanework.runtime import Agent
from lanework.runtime.experiments import Experiment

wording, asked = HOLDER, collections.deque()

def system_prompt(context):
    asked.append(context)
    return str(wording)

def build():
    agent = Agent(model=ScriptedModel(["Done."]), system_prompt=system_prompt)
    return Experiment(cases=["Go."], variants={"v": agent})
"""


@pytest.mark.parametrize(
    "holder",
    [
        "string.Template('Be brief, $name.')",
        "'Be brief, {}.'.format",
        "{'tone': 'brief'}.get",
        "types.SimpleNamespace(tone='brief')",
        "argparse.Namespace(tone='brief')",
        "types.MappingProxyType({'tone': 'brief'})",
        "collections.ChainMap({'tone': 'brief'})",
        "collections.deque(['brief'])",
    ],
)
async def test_wording_counts_in_the_standard_librarys_holders_too(tmp_path, db, holder):
    (file := tmp_path / "trial.py").write_text(source := WORDED.replace("HOLDER", holder))
    build = runpy.run_path(str(file))["build"]
    [cell] = (await run(build(), db)).cells
    assert (await run(build(), db)).cells[0].reused
    assert await session_of(source, file) == cell.session
    assert await session_of(source.replace("brief", "kind"), file) != cell.session


async def test_comments_moves_and_a_new_key_change_nothing(tmp_path):
    edited = "# A note.\n" + SOURCE.replace('"old"', '"new"').replace(
        "    with lock", "\n    # Why.\n    with lock"
    )
    assert await session_of(SOURCE, tmp_path / "a.py") == await session_of(edited, tmp_path / "b.py")


async def test_what_tools_have_written_is_no_part_of_the_identity(tmp_path, db):
    (file := tmp_path / "trial.py").write_text(SOURCE)
    names = runpy.run_path(str(file))
    assert (await run(names["build"](), db)).cells[0].text == "Done."
    assert (await run(names["build"](), db)).cells[0].reused
    assert (names["seen"], names["till"].opened) == ([1], 1)


async def test_another_process_finds_the_same_cell(tmp_path):
    ending = """
if __name__ == "__main__":
    import functools, trio
    from lanework.runtime.experiments import run_experiment
    print(trio.run(functools.partial(run_experiment, build(), ":memory:", max_cost=0)).cells[0].session)
"""
    here = await session_of(SOURCE + ending, file := tmp_path / "trial.py")
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    assert subprocess.check_output([sys.executable, file], env=environment, text=True).strip() == here
