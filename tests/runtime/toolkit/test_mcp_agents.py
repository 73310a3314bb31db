"""Servers that are given to an agent, and whose connections the runtime owns."""

import gc
import os
import signal
import subprocess
import sys
import time

import anyio
import pytest
from attrs import evolve

from lanework.hooks import after_tool
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, RunFailed, UsageError, open_runtime, tool
from lanework.runtime.experiments.fingerprint import fingerprint
from lanework.runtime.toolkit import McpServer
from tests.runtime.toolkit import odd_server
from tests.runtime.toolkit.calls import agent_calling, resume, until
from tests.runtime.toolkit.servers import KEY, SDK_SERVER, exists, odd, quiet
from tests.support import Child, both_loops, die, open_lane, run_until_killed, tool_results

pytestmark = quiet


def own() -> str:
    return "mine"


def watching(tools, *calls):
    """An agent that makes these calls, and the names of the tools that each request offered."""
    offered, script = [], iter(calls)

    def reply(request):
        offered.append([spec.name for spec in request.tools])
        return next(script, "Done.")

    return Agent(model=ScriptedModel(reply), tools=tools), offered


def is_running(pid):
    """An orphan that has died may stay a zombie for a while."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@both_loops
async def test_a_server_starts_when_needed_is_started_again_and_ends_with_the_runtime(tmp_path, log):
    calls = [ToolCall(name) for name in ("odd__pid", "own", "odd__die", "odd__pid")]
    agent, offered = watching([odd(tmp_path, "live", tools=["pid", "die"]), own], *calls)
    async with open_lane(":memory:", agent):
        pass
    assert log.lines == []
    async with open_lane(":memory:", agent) as lane:
        await lane.prompt("Go.")
        first, mine, died, second = await tool_results(lane)
        assert exists(second.text) and not exists(first.text)
    assert mine.text == "mine" and "may or may not have taken effect" in died.text
    assert offered == [["own", "odd__die", "odd__pid"]] * 5
    assert not exists(second.text) and log.lines == ["pid", "die", "pid", "ended"]


@both_loops
async def test_the_next_request_has_the_tools_that_a_call_brought(tmp_path):
    agent, offered = watching([odd(tmp_path, "live")], ToolCall("odd__grow"), ToolCall("odd__grown"))
    async with open_lane(":memory:", agent) as lane:
        await lane.prompt("Go.")
        assert [each.text for each in await tool_results(lane)] == ["grow", "grown"]
    assert "odd__grow" in offered[0] and offered[1] == ["odd__grown"]


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_change_in_the_newer_protocol_is_followed(url, transport):
    where = {"url": url, "headers": KEY} if transport == "http" else {"command": SDK_SERVER}
    calls = ["Hello.", ToolCall("sdk__unlock", {"name": "vault"})]
    agent, offered = watching([McpServer("sdk", **where, start_timeout=90)], *calls)
    async with open_lane(":memory:", agent) as lane:
        with anyio.fail_after(100):
            while not offered or "sdk__vault" not in offered[-1]:
                await lane.prompt("Go.")
    assert "sdk__vault" not in offered[1]


async def test_a_function_gives_each_user_a_server_and_unused_ones_end(tmp_path, log, mock_clock):
    kept = odd(tmp_path, "live", env={"WHO": "kept"})

    def tools(run):
        who = run.metadata["who"]
        return [kept if who == "kept" else odd(tmp_path, "live", env={"WHO": who})]

    async def pid_for(who):
        lane = await (await runtime.session(metadata={"who": who})).lane()
        await lane.prompt("Go.")
        return (await tool_results(lane))[0].text

    mock_clock.rate = 1
    async with open_runtime(":memory:", agent_calling(tools, ToolCall("odd__pid"))) as runtime:
        ann, again, bob, held = [await pid_for(who) for who in ("ann", "ann", "bob", "kept")]
        assert ann == again and len({ann, bob, held}) == 3
        gc.collect()
        mock_clock.jump(1000)
        await until(lambda: not exists(ann) and not exists(bob))
        assert await pid_for("kept") == held
        assert exists(await pid_for("ann"))


async def test_a_server_that_cannot_start_fails_the_run_and_the_next_run_tries_again(tmp_path, caplog):
    script = f'test -e go || {{ echo the token is wrong >&2; exit; }}; exec "$0" {odd_server.__file__} live'
    server = McpServer("odd", command=["sh", "-c", script, sys.executable], cwd=tmp_path)
    async with open_lane(":memory:", agent_calling([server], ToolCall("odd__pid"))) as lane:
        with pytest.raises(RunFailed, match="'odd' could not be started") as failed:
            await lane.prompt("Go.")
        assert failed.value.kind == "tools_unavailable"
        assert "token" in caplog.text and "token" not in str(failed.value)
        (tmp_path / "go").touch()
        await (await lane.continue_run()).result()
        assert exists((await tool_results(lane))[0].text)


async def test_an_optional_server_is_done_without_until_it_starts(tmp_path, caplog, mock_clock):
    program = tmp_path / "server"
    agent, offered = watching([McpServer("odd", command=[program], cwd=tmp_path, optional=True), own])
    mock_clock.rate = 1
    async with open_lane(":memory:", agent) as lane:
        await lane.prompt("Go.")
        await lane.prompt("Go.")
        assert offered == [["own"]] * 2 and caplog.text.count("No such file") == 1
        program.write_text(f"#!/bin/sh\nexec {sys.executable} {odd_server.__file__} live")
        program.chmod(0o700)
        mock_clock.jump(61)
        with anyio.fail_after(30):
            while "odd__pid" not in offered[-1]:
                await lane.prompt("Go.")


async def test_the_runs_failure_names_the_cause(tmp_path, url):
    causes = {
        "no tool 'dye', which approval= names": odd(tmp_path, approval=["dye"]),
        "No such file can be run: absent-program": McpServer("bad", command=["absent-program"]),
        "HTTP 401": McpServer("bad", url=url, start_timeout=90),
    }
    for cause, server in causes.items():
        async with open_lane(":memory:", agent_calling([server])) as lane:
            with pytest.raises(RunFailed, match=cause):
                await lane.prompt("Go.")


async def test_copies_of_the_agent_keep_the_server_and_can_wrap_its_tools(tmp_path):
    agent, offered = watching([odd(tmp_path, "live", tools=["pid"])], ToolCall("odd__pid"))
    agent = agent.replace(tools=[*agent.tools, own])
    agent = agent.map_tools(lambda tools: [*tools, tool(own, name="added")])
    agent = agent.map_tools(lambda tools: [evolve(each, approval=True) for each in tools])
    async with open_lane(":memory:", agent) as lane:
        [request] = (await lane.prompt("Go.")).pending
        await (await lane.approve(request.id, args={})).result()
        assert exists((await tool_results(lane))[0].text)
    assert offered[0] == ["own", "added", "odd__pid"]
    with pytest.raises(UsageError, match="Two servers are named 'odd'"):
        agent.replace(tools=[*agent.tools, odd(tmp_path)])


def test_an_experiment_tells_servers_apart_by_their_options(tmp_path):
    same, again, other = [agent_calling([odd(tmp_path, *args)]) for args in ([], [], ["live"])]
    assert fingerprint(same) == fingerprint(again) != fingerprint(other)


def with_a_child(folder, **options):
    script = 'sleep 60 & one=$!; setsid sleep 60 & echo $one $! $$ > pids; exec "$@"'
    command = ["sh", "-c", script, "sh", *odd(folder, "live", *options.pop("args", ())).command]
    return McpServer("odd", command=command, cwd=folder, **options)


@both_loops
async def test_what_a_server_started_ends_too(tmp_path):
    async with open_lane(":memory:", agent_calling([with_a_child(tmp_path)])) as lane:
        await lane.prompt("Go.")
        pids = (tmp_path / "pids").read_text().split()
        assert all(map(is_running, pids))
    await until(lambda: not any(map(is_running, pids)))


async def die_after_the_call(db, folder, safe):
    server = with_a_child(folder, args=[] if safe else ["stubborn"], replay_safe=safe)
    agent = agent_calling([server], ToolCall("odd__pid"), hooks=[after_tool(lambda call: die())])
    async with open_lane(db, agent) as lane:
        await lane.prompt("Go.")


@pytest.mark.parametrize("safe", [False, True])
async def test_a_killed_host_leaves_no_process_and_repeats_only_a_safe_call(db, tmp_path, log, safe):
    await run_until_killed(die_after_the_call, db, tmp_path, safe)
    [result] = await resume(db, agent_calling([odd(tmp_path, replay_safe=safe)], ToolCall("odd__pid")))
    assert result.text.isdigit() if safe else "outcome unknown" in result.text
    assert log.lines.count("pid") == 1 + safe
    pids = (tmp_path / "pids").read_text().split()
    await until(lambda: not any(map(is_running, pids)))


async def fork_and_die(db, folder):
    async with open_lane(db, agent_calling([with_a_child(folder, args=["stubborn"])])) as lane:
        await lane.prompt("Go.")
        if not (fork := os.fork()):
            time.sleep(120)
            os._exit(0)
        (folder / "fork").symlink_to(str(fork))
        die()


async def test_a_fork_of_the_host_keeps_no_server_alive(db, tmp_path):
    with Child(fork_and_die, db, tmp_path):
        await until((tmp_path / "fork").is_symlink)
        try:
            await until(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())))
        finally:
            os.kill(int(os.readlink(tmp_path / "fork")), signal.SIGKILL)


async def test_a_servers_tools_can_be_deferred_listed_and_called_by_the_host(tmp_path):
    calls = ToolCall("load_tools", {"query": "pid"}), ToolCall("odd__pid")
    agent, offered = watching([odd(tmp_path, "live", tools=["pid", "grow"], deferred=True)], *calls)
    async with open_lane(":memory:", agent) as lane:
        assert [each.name for each in await lane.tools()] == ["odd__grow", "odd__pid", "load_tools"]
        await lane.prompt("Go.")
        assert (await lane.call("odd__pid", {})).text == (await tool_results(lane))[1].text
    assert offered[:2] == [["load_tools"], ["load_tools", "odd__pid"]]
