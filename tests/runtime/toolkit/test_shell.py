import pytest

from lanework.providers import Profile, ToolCall, vendors
from lanework.runtime import UsageError, open_runtime
from lanework.runtime.toolkit import bash_tool
from tests.runtime.toolkit.calls import agent_calling, call, resume, until
from tests.support import Child, both_loops, next_event, open_lane, tool_results

# Each of these holds the FIFO open, and says so once it is there.
CHILD = "(echo child; exec sleep 60) >alive 2>&1 &"
STUBBORN = "(trap '' TERM; echo stubborn; exec sleep 60) >alive 2>&1 &"
OWN_GROUP = "set -m; (echo group; exec sleep 60) >alive 2>&1 & set +m;"


def running(folder, command):
    return agent_calling([bash_tool(folder, approval=False)], ToolCall("bash", {"command": command}))


async def bash(folder, command, args=None, **options):
    return await call([bash_tool(folder, approval=False, **options)], "bash", command=command, **args or {})


@both_loops
async def test_output_errors_and_status(tmp_path):
    result = await bash(tmp_path, "pwd; echo \"it's\" '$1' >&2; cat; wait; printf 'a\\377'; exit 3")
    assert result.text == f"{tmp_path}\nit's $1\na\ufffd\n[Exit status 3.]"
    assert (result.is_error, result.details) == (True, {"exit_status": 3})
    result = await bash(tmp_path, "[[ 1 ]]")
    assert (result.text, result.is_error) == ("[No output.]", False)
    assert (await bash(tmp_path, "kill -KILL $$")).text == "[Exit status 137.]"
    assert "could not start" in (await bash(tmp_path, "echo \0")).text


async def test_provider_keys_are_not_passed_on(tmp_path, monkeypatch):
    for name in ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_ADMIN_KEY", "GROQ_API_KEY", "ORDINARY"]:
        monkeypatch.setenv(name, "dummy-value")
    result = await bash(tmp_path, "env | grep dummy-value | sort", env={"MAPS_API_KEY": "dummy-value"})
    assert result.text == "MAPS_API_KEY=dummy-value\nORDINARY=dummy-value\n"


async def test_no_vendors_key_variable_is_passed_on(tmp_path, monkeypatch):
    profiles = [each for each in vars(vendors).values() if isinstance(each, Profile)]
    names = [name for profile in profiles for name in profile.key_variables]
    assert "CLOUDSDK_AUTH_ACCESS_TOKEN" in names
    for name in ["ORDINARY", *names]:
        monkeypatch.setenv(name, "dummy-value")
    assert (await bash(tmp_path, "env | grep dummy-value")).text == "ORDINARY=dummy-value\n"


async def test_output_is_bounded(tmp_path):
    result = await bash(tmp_path, "echo first; head -c 5000000 /dev/zero; echo final", output_bytes=12)
    assert result.text == "first\n\n[... 5,000,000 bytes of output were not kept ...]\nfinal\n"


@both_loops
async def test_a_timeout_ends_the_command(tmp_path):
    assert (await bash(tmp_path, "sleep 200", {"timeout": 0.01})).text.endswith("seconds: timed out.]")


async def test_a_timeout_stops_even_a_flood_and_the_model_cannot_extend_it(tmp_path, alive, mock_clock):
    mock_clock.rate = 1
    tools = [bash_tool(tmp_path, approval=False, timeout=500, output_bytes=8)]
    agent = agent_calling(tools, ToolCall("bash", {"command": "exec 4>alive; yes", "timeout": 9999}))
    events = []
    async with open_lane(":memory:", agent, listeners=[events.append]) as lane:
        await lane.submit("Go.")
        await until(lambda: any(event.type == "tool_update" for event in events))
        mock_clock.jump(500)
        await lane.wait()
        [result] = await tool_results(lane)
    assert result.text.startswith("y\ny\n") and result.text.endswith("after 500 seconds: timed out.]")
    assert (result.is_error, result.details) == (True, {"exit_status": None})
    await alive.gone()


@both_loops
async def test_a_background_job_neither_holds_up_the_call_nor_outlives_it(tmp_path, alive):
    assert (await bash(tmp_path, "exec 4>alive; sleep 200 & echo done")).text == "done\n"
    await alive.gone()


@both_loops
@pytest.mark.parametrize("how", ["abort", "close"])
async def test_stopping_ends_every_process_and_lets_them_clean_up(tmp_path, alive, how):
    command = f"trap ': >cleaned; exit' TERM; {CHILD} {STUBBORN} {OWN_GROUP} wait"
    async with open_lane(":memory:", running(tmp_path, command), grace=0) as lane:
        await lane.submit("Go.")
        await alive.started(3)
        if how == "abort":
            assert await lane.abort() == "aborted"
            await alive.gone()
    assert (tmp_path / "cleaned").exists()
    await alive.gone()


async def test_output_shows_while_the_command_runs(tmp_path):
    agent = running(tmp_path, "echo one; sleep 0.02; echo two; sleep 60")
    async with open_runtime(":memory:", agent, grace=0) as runtime:
        session = await runtime.session("s")
        async with session.events() as events:
            await (await session.lane()).submit("Go.")
            assert (await next_event(events, "tool_update", progress="one\ntwo\n")).name == "bash"


async def test_a_command_waits_for_approval_by_default(tmp_path):
    agent = agent_calling([bash_tool(tmp_path)], ToolCall("bash", {"command": "touch ran"}))
    async with open_lane(":memory:", agent) as lane:
        assert (await lane.prompt("Go.")).status == "waiting"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("options", [{"timeout": 0}, {"env": {"A": 1}}, {"output_bytes": 0}])
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        bash_tool(tmp_path, **options)


async def run_command(db, folder, command):
    async with open_lane(db, running(folder, command)) as lane:
        await lane.prompt("Go.")


async def test_a_killed_host_takes_the_command_with_it_and_does_not_repeat_it(db, tmp_path, alive):
    command = f"echo ran >>log; {CHILD} {STUBBORN} wait"
    with Child(run_command, db, tmp_path, command) as child:
        await alive.started(2)
        await child.kill()
    await alive.gone()
    [result] = await resume(db, running(tmp_path, command))
    assert "outcome unknown" in result.text and (tmp_path / "log").read_text() == "ran\n"
