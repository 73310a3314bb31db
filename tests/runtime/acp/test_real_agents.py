"""Pi and the Gemini CLI, from npm, against a model server on loopback."""

import subprocess
import sys

import pytest

from lanework.runtime.experiments import Case, Experiment, run_experiment
from lanework.runtime.toolkit import coding_agent
from tests.runtime.acp import real
from tests.strict_server import Call, StrictServer
from tests.support import open_lane, tool_results

pytestmark = pytest.mark.servers


def run_the_last_word(request):
    """The model runs what follows "Run: " in the agent's shell, and then says that it has."""
    if request.items[-1].kind == "result":
        return "I ran it."
    shell = "run_shell_command" if "run_shell_command" in request.tools else "bash"
    return Call(shell, {"command": request.prompts[-1].rpartition("Run: ")[2]})


async def test_pi_goes_on_in_its_own_session_after_a_restart(db, tmp_path):
    with StrictServer(run_the_last_word) as server:
        for word in ("one", "two"):
            async with open_lane(db, real.pi(server, tmp_path / "home", cwd=tmp_path)) as lane:
                assert (await lane.prompt(f"Run: echo {word}")).text == "I ran it."
                results = await tool_results(lane)
    assert [(each.name, each.text) for each in results] == [("execute", "one\n"), ("execute", "two\n")]
    assert server.requests[-1].prompts == ["Run: echo one", "Run: echo two"]


async def test_gemini_makes_a_call_once_that_is_approved_after_a_restart(db, tmp_path):
    call = Call("run_shell_command", {"command": "echo once >> effects"})
    with StrictServer([call, call, "I ran it."]) as server:
        async with open_lane(db, real.gemini(server, tmp_path / "home", cwd=tmp_path)) as lane:
            [request] = (await lane.prompt("Note it.")).pending
        async with open_lane(db, real.gemini(server, tmp_path / "home", cwd=tmp_path)) as lane:
            assert (await (await lane.approve(request.id)).result()).text == "I ran it."
    assert (tmp_path / "effects").read_text() == "once\n"
    assert server.requests[-1].prompts.count("Note it.") == 1


async def test_one_experiment_compares_our_coding_agent_with_two_outside_ones(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "add.py").write_text(broken := "assert 2 - 2 == 4\n")

    def passes(answer):
        return (
            subprocess.run(
                [sys.executable, "-S", "add.py"], cwd=answer.folder, capture_output=True
            ).returncode
            == 0
        )

    with StrictServer(run_the_last_word) as server:
        experiment = Experiment(
            folder=project,
            cases=[
                Case("Run: sed -i s/-/+/ add.py", id="right"),
                Case("Run: sed -i s/4/5/ add.py", id="wrong"),
            ],
            variants={
                "ours": coding_agent(project, server.model("openai-chat")),
                "pi": real.pi(server, tmp_path / "home"),
                "gemini": real.gemini(server, tmp_path / "home"),
            },
            scorers=[passes],
            approve_all=True,
        )
        report = await run_experiment(experiment, tmp_path / "experiment.db", concurrency=2)
        asked = len(server.requests)
        again = await run_experiment(experiment, tmp_path / "experiment.db")
    assert {(cell.variant, cell.case): (cell.error, cell.scores["passes"]) for cell in report.cells} == {
        (variant, case): (None, case == "right")
        for variant in experiment.variants
        for case in ("right", "wrong")
    }
    assert (project / "add.py").read_text() == broken
    assert report.variants["gemini"].usage.total > 0
    # Gemini asks for permission, and the experiment's standing approval has answered.
    assert report.cells[2].messages[1].tool_calls[0].args["asks"] is True
    assert [cell.scores for cell in again.cells] == [cell.scores for cell in report.cells]
    assert len(server.requests) == asked
