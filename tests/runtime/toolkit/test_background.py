from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent
from lanework.runtime.toolkit import background_tools
from tests.runtime.toolkit.calls import call
from tests.runtime.toolkit.test_shell import CHILD
from tests.support import Child, both_loops, open_lane, tool_results


def starting(folder, command, *later):
    script = [ToolCall("bash_background", {"command": command}), "Started.", *later]
    return Agent(model=ScriptedModel(script), tools=background_tools(folder, approval=False))


@both_loops
async def test_the_model_goes_on_and_hears_of_the_outcome(tmp_path):
    agent = starting(tmp_path, "until test -e go; do sleep 0.01; done; echo built; exit 2", "It failed.")
    async with open_lane(":memory:", agent) as lane:
        assert (await lane.prompt("Build.")).text == "Started."
        (tmp_path / "go").touch()
        await lane.wait()
        outcome, answer = (await lane.context_messages())[-2:]
    assert "built\n[Exit status 2.]" in outcome.text
    assert answer.text == "It failed."


@both_loops
async def test_the_model_reads_a_servers_output_and_stops_it(tmp_path, alive):
    def reply(request):
        last = request.messages[-1].text
        if last == "Serve.":
            return ToolCall("bash_background", {"command": f"echo listening; {CHILD} wait"})
        if last.startswith("bash_"):
            return ToolCall(last.split()[0], {"task_id": last.split()[1]})
        return "Done."

    agent = Agent(model=ScriptedModel(reply), tools=background_tools(tmp_path, approval=False))
    async with open_lane(":memory:", agent) as lane:
        await lane.prompt("Serve.")
        await alive.started(1)
        [task] = await lane.tasks()
        await lane.prompt(f"bash_output {task.id}")
        await lane.prompt(f"bash_stop {task.id}")
        await alive.gone()
        await lane.wait()
        assert [each.text for each in await tool_results(lane)][1:] == [
            "listening\n[It is still running.]",
            "Stopped.",
        ]
        assert [each.status for each in await lane.tasks()] == ["completed"]


async def test_an_unknown_task_is_an_error(tmp_path):
    result = await call(background_tools(tmp_path), "bash_stop", task_id="other")
    assert result.is_error and "No command is running" in result.text


SERVER = f"echo once >> starts; until test -e go; do sleep 0.01; done; {CHILD} wait"


async def _serve(db, folder):
    async with open_lane(db, starting(folder, SERVER)) as lane:
        await lane.prompt("Serve.")
        (folder / "go").touch()
        await lane.wait()


async def test_a_command_dies_with_the_host_and_is_not_started_again(db, tmp_path, alive):
    with Child(_serve, db, tmp_path) as child:
        await alive.started(1)
        await child.kill()
        await alive.gone()
    async with open_lane(db, starting(tmp_path, SERVER, "I will look.")) as lane:
        await lane.wait()
        assert "unknown" in (await lane.context_messages())[-2].text
    assert (tmp_path / "starts").read_text() == "once\n"
