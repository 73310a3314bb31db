import pytest

from lanework.providers import RequestOptions, ScriptedModel
from lanework.runtime import Agent, RunFailed, UsageError, tool
from lanework.runtime.replay import InvalidRecording, recording, replaying
from tests.support import open_lane

MODEL = ScriptedModel(["Paris."], name="maker/large")


async def ask(agent, prompt="The capital?"):
    async with open_lane(":memory:", agent) as lane:
        return (await lane.prompt(prompt)).text


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"system_prompt": "Be brief.", "thinking": "low", "fast": True},
        {"request_options": RequestOptions(max_output_tokens=50)},
    ],
)
async def test_a_recording_without_tools_needs_no_agent(tmp_path, options):
    await ask(recording(Agent(model=MODEL, **options), tape := tmp_path / "tape"))
    assert await ask(replaying(None, tape)) == "Paris."
    with pytest.raises(RunFailed, match='now "The river'):
        await ask(replaying(None, tape), "The river?")


async def test_one_with_tools_or_with_no_request_says_so(tmp_path):
    agent = recording(Agent(model=MODEL, tools=[tool(lambda: "", name="atlas")]), tape := tmp_path / "tape")
    with pytest.raises(InvalidRecording, match="holds no request"):
        replaying(None, tape)
    await ask(agent)
    with pytest.raises(UsageError, match=r"recorded with tools \(atlas\)"):
        replaying(None, tape)
