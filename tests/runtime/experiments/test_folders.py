"""Each cell works in its own copy of the experiment's folder."""

import os

import pytest

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, ToolContext, UsageError
from lanework.runtime.experiments import Experiment, run_experiment


def stamp(context: ToolContext) -> None:
    with (context.cwd / "log").open("a") as log:
        log.write("+")


def stamps(answer):
    assert sorted(os.listdir(answer.folder)) == ["log"]
    return len((answer.folder / "log").read_text())


@pytest.fixture
def experiment(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "log").write_text("+")
    (project / ".git").write_text("gitdir: elsewhere")
    os.mkfifo(project / "pipe")
    agent = Agent(model=ScriptedModel([ToolCall("stamp"), "Done."]), tools=[stamp])
    return Experiment(cases=["a", "b"], variants={"one": agent}, scorers=[stamps], folder=project)


async def test_cells_run_again_only_when_the_folder_has_changed(experiment, tmp_path):
    async def outcomes():
        report = await run_experiment(experiment, tmp_path / "e.db")
        return [(cell.scores["stamps"], cell.reused) for cell in report.cells]

    assert await outcomes() == [(2, False)] * 2
    assert await outcomes() == [(2, True)] * 2
    assert (experiment.folder / "log").read_text() == "+"
    (experiment.folder / "log").write_text("+++")
    assert await outcomes() == [(4, False)] * 2


async def test_a_missing_folder_and_a_database_inside_it_are_refused(experiment):
    with pytest.raises(UsageError, match="Keep the database outside"):
        await run_experiment(experiment, experiment.folder / "e.db")
    with pytest.raises(UsageError, match="a folder that exists"):
        experiment.replace(folder=experiment.folder / "none")
