import json
from pathlib import Path

import pytest

from tests.runtime.cli.conftest import error_of, lanework, own_folder  # noqa: F401

EXAMPLE = str(Path(__file__).parents[3] / "examples" / "experiment.py")
TRIAL = """
from lanework.providers import ModelError, ScriptedModel, ToolCall
from lanework.runtime import Agent, tool
from lanework.runtime.experiments import Experiment

print("loading the desk")
pay = tool(lambda: "paid", name="pay", approval=True)
waits = Experiment(cases=["a"], variants={"v": Agent(model=ScriptedModel([ToolCall("pay")]), tools=[pay])})
fails = Experiment(cases="cases.csv", variants={"v": Agent(model=ScriptedModel([ModelError("quota")]))})
"""


@pytest.fixture
def trial():
    Path("trial.py").write_text(TRIAL)
    Path("cases.csv").write_text("prompt\na\n")


def test_the_example_gives_every_form_of_report():
    arguments = "experiment", EXAMPLE, "--repeats", "1", "--html", "r.html", "--csv", "r.csv"
    assert "atlas    0.875  0.529 to 0.978      8      +0.375" in lanework(*arguments).stdout
    cells = json.loads(lanework(*arguments, "--json").stdout)["cells"]
    assert [cell["reused"] for cell in cells] == [True] * 16
    assert "Brasília" in Path("r.html").read_text()
    assert len(Path("r.csv").read_text("utf-8-sig").splitlines()) == 17
    assert "Paris." in lanework("show", cells[0]["session"]).stdout


def test_the_exit_status_tells_waiting_from_failing(trial):
    assert "waiting 1" in lanework("experiment", "trial.py:waits", status=3).stdout
    assert "quota 1" in lanework("experiment", "trial.py:fails", status=1).stdout
    assert "--retry-failed" in lanework("experiment", "trial.py:fails", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trial.py"], "one of: waits, fails"),
        (["cases.csv"], "holds cases, not an experiment"),
        (["trial.py:fails", "--csv", "cases.csv"], "not an earlier report"),
        (["trial.py:fails", "--html", "lost/r.html"], "no folder lost"),
        (["trial.py:fails", "--max-cost", "nan"], "max_cost must be a number"),
    ],
)
def test_wrong_usage_is_refused_before_anything_runs(trial, arguments, message):
    assert message in error_of("experiment", *arguments, status=2)
    assert not Path("lanework.db").exists()


def test_a_bad_case_file_is_refused_before_anything_runs(trial):
    Path("cases.csv").write_text("id,prompt\n1,a\n2,b,c\n")
    assert "cases.csv, line 3" in error_of("experiment", "trial.py:waits", status=2)
    assert not Path("lanework.db").exists()
