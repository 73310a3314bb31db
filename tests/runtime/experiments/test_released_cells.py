"""Cells that version 0.1.0 finished are still found. Every id here was written by that version.

If one of these fails, users would pay for their experiments again. Leave the id as it is, and make
`experiments/built_ins.py` describe the changed object as before.
"""

import functools
import sys

import attrs
import pytest

from lanework.hooks import budget, tool_policy
from lanework.providers import ScriptedModel
from lanework.runtime import experiments, open_runtime, replay, tool, toolkit, transfer
from lanework.runtime.experiments import Case, Experiment, judge
from lanework.runtime.experiments.fingerprint import fingerprint
from lanework.runtime.toolkit import McpServer, file_tools, mcp_tools, question_tool
from tests.runtime.experiments.released_variants import agent, ready_made, with_users_code
from tests.runtime.experiments.scripts import run
from tests.runtime.toolkit import odd_server

READY_MADE = {
    "plain": "cell-b37fd14888cda4838e4a",
    "script": "cell-44905f35c77d14e4b52c",
    "settings": "cell-7203ba199f25d1914910",
    "anthropic": "cell-46b6159df3b44eae0d48",
    "chat": "cell-ee9fc0bdcbdb62a99011",
    "responses": "cell-fb2e4f640b61fcb2c14b",
    "policies": "cell-f4a3ff46d72d90587b09",
    "sub-agents": "cell-211830cbc37bd2a6ed4a",
    "delegates": "cell-55fee5ec9c9959299160",
    "files": "cell-b61c8af5d1b643cb9b7d",
    "reworded": "cell-d8457521f3a598289b4f",
    "bash": "cell-3f8a9c14a177f4f66775",
    "small tools": "cell-bee37d0a8a575cd5f7f6",
    "skills": "cell-d036c13ccdb9290bb89e",
    "recorded": "cell-bc6ef53aded8f102752e",
}
WITH_USERS_CODE = {
    "tool": "cell-5b23c29b4bc6981bd4b3",
    "method": "cell-c241bb64421aeb1d6a10",
    "partial": "cell-7988b181d64ef91e4ca9",
    "nested": "cell-34598b1a0ac90bf7b5e4",
    "hooks": "cell-4d4690438aa02666470f",
    "callbacks": "cell-2e01d6757ca8b3b4fa94",
    "replier": "cell-46fceb13d59eab040f8a",
    "own model": "cell-8fcadd76a695b1b3d41c",
    "subclass": "cell-88cd7119d6b2ad0a8010",
    "output": "cell-025aa754ca2b25a3cf34",
}
# What the defaults of a function add to an id, when a user's tool or hook calls it.
FUNCTIONS = {
    budget: "fa39d9c5a982a31d9a4d",
    tool_policy: "9908fc665b14bfc7b5b2",
    open_runtime: "f276d7661a037b194451",
    tool: "7c123a3eecb17414adb3",
    experiments.contains: "8a9725e4a4f4ed8a6e0a",
    experiments.exact: "8acdd5d634a1855b2c75",
    experiments.read_cases: "4e251763ef69f4af00e6",
    experiments.run_experiment: "6bae8334ad1ad0f0def0",
    experiments.tool_called: "c3871db40bcc0595a78b",
    replay.replay_session: "fcf6d2755fcad08867c7",
    toolkit.bash_tool: "139918f95fb307c5b943",
    toolkit.file_tools: "d49d43b1cd5d2f44dd3b",
    toolkit.question_tool: "dc90d168f2627e254551",
    transfer.export_session: "c7bc05c9461611e1e112",
    transfer.import_pi: "503ad202107d1b189708",
}
CASES = [Case("Go.", "Done")]


@pytest.fixture(autouse=True)
def the_same_bash_on_every_machine(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name, **options: "/bin/bash")


async def cells_of(variants):
    report = await run(Experiment(cases=CASES, variants=variants), ":memory:", max_cost=0)
    return {cell.variant: cell.session for cell in report.cells}


async def test_variants_of_ready_made_parts(tmp_path):
    assert await cells_of(ready_made(tmp_path)) == READY_MADE


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="Each minor version has its own bytecode.")
async def test_variants_with_a_users_code():
    assert await cells_of(with_users_code()) == WITH_USERS_CODE


async def test_the_tools_of_an_mcp_server(tmp_path):
    server = McpServer("odd", command=[sys.executable, "-IS", odd_server.__file__], cwd=tmp_path)
    async with mcp_tools(server) as tools:
        assert await cells_of({"mcp": agent(tools=tools)}) == {"mcp": "cell-156201c78d263b788fa5"}


async def test_a_verdict(db):
    scorers = [judge(ScriptedModel(["PASS"]), "Good.")]
    await run(Experiment(cases=CASES, variants={"plain": agent()}, scorers=scorers), db)
    async with open_runtime(db) as runtime:
        [verdict] = await runtime.sessions(metadata={"scorer": "judge"})
    assert verdict.id == "verdict-49e6e673820c89ebc937"


async def test_new_private_names_and_docstrings_change_nothing(tmp_path, monkeypatch, request):
    for method in (file_tools("/")[0].function, agent().as_tool("Helps.").function):
        owner = type(method.__self__)
        request.addfinalizer(functools.partial(setattr, owner, "__name__", owner.__name__))
        owner.__name__ = "Renamed"
        monkeypatch.setattr(method.__func__, "__doc__", "Other words.")
    assert await cells_of(ready_made(tmp_path)) == READY_MADE


def test_functions_that_a_users_code_may_name():
    assert {function: fingerprint(function) for function in FUNCTIONS} == FUNCTIONS


def test_a_new_option_of_the_tool_decorator_changes_nothing(monkeypatch):
    monkeypatch.setitem(tool.__kwdefaults__, "undo", None)
    assert fingerprint(tool) == FUNCTIONS[tool]


def test_a_models_new_option_counts_only_once_it_is_set(monkeypatch):
    released = fingerprint(ScriptedModel([]))
    constructor = ScriptedModel.__init__

    def with_price(self, script, price=None):
        constructor(self, script)
        self._price = price
        self._cache = {}

    monkeypatch.setattr(ScriptedModel, "__init__", with_price)
    assert fingerprint(ScriptedModel([])) == released
    assert fingerprint(ScriptedModel([], price=2)) != released


def test_a_records_new_field_counts_only_once_it_is_set():
    def record(**fields):
        cls = attrs.make_class("Options", {"size": attrs.field(), **fields})
        cls.__module__ = "lanework.providers"
        return cls

    later = record(seed=attrs.field(default=None), stop=attrs.field(factory=list))
    released = fingerprint(record()(1))
    assert fingerprint(later(1)) == released
    assert released not in (fingerprint(later(1, seed=0)), fingerprint(later(1, stop=["."])))


def test_what_a_user_changes_in_a_ready_made_tool_still_counts():
    ask = question_tool()
    changes = [{}, {"description": "Asks."}, {"parameters": {"type": "object"}}]
    tools = [question_tool(timeout=1), *[attrs.evolve(ask, **change) for change in changes]]
    assert len(set(map(fingerprint, tools))) == 4
