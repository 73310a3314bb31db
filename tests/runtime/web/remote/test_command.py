"""`lanework serve --remote` and `lanework devices`."""

import json
import signal
import subprocess
from pathlib import Path

import httpx2
import pytest

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, RunFailed, ToolContext, UsageError, open_runtime, tool
from lanework.runtime.cli.remote_access import refuse_open_shells
from lanework.runtime.toolkit import bash_tool
from lanework.runtime.web.remote.device_app import COOKIE
from tests.runtime.cli.conftest import error_of, lanework, own_folder, spawn, until  # noqa: F401
from tests.runtime.web.remote.publishing import stand_in
from tests.runtime.web.remote.test_tunnel import is_listening

SHOP = ("--agent", f"{Path(__file__).with_name('shop.py')}:agent")
DEVICES = ("--devices", "devices.db")
INFO = {"jsonrpc": "2.0", "id": 1, "method": "protocol.info"}
SHELLS = """
from lanework.providers import ScriptedModel
from lanework.runtime import Agent
from lanework.runtime.toolkit import bash_tool

coder = Agent(name="coder", model=ScriptedModel([]), tools=[bash_tool(".")])
boss = Agent(name="boss", model=ScriptedModel([]), tools=[coder.as_tool("Delegate.")])
"""


def serving(folder, behaviour="works"):
    return "serve", "--port", "0", "--remote", "--cloudflared", stand_in(folder, behaviour), *DEVICES


def said(server, words):
    return next(line for line in server.stderr if words in line)


@pytest.mark.parametrize(("loop", "ending"), [("trio", signal.SIGTERM), ("asyncio", signal.SIGKILL)])
def test_pairing_at_the_terminal_revoking_from_another_and_no_tunnel_left(tmp_path, spawn, loop, ending):  # noqa: F811
    server = spawn(*serving(tmp_path), *SHOP, "--loop", loop, stdin=subprocess.PIPE, bufsize=1)
    inspector, page, _ = [server.stdout.readline().strip() for _ in range(3)]
    assert page == inspector.replace("/#token", "/remote/#token")
    server.stdin.write("\n")
    origin, _, code = server.stdout.readline().strip().partition("/remote/pair#code=")
    with httpx2.Client(base_url=origin, trust_env=False, timeout=30) as phone:
        applied = phone.post("remote/pair", json={"code": code, "name": "Phone"})
        phone.headers["cookie"] = f"{COOKIE}={applied.cookies[COOKIE]}"
        assert applied.json()["number"] not in said(server, '"Phone" asks to pair')
        server.stdin.write("y\n")
        said(server, "not the waiting device's number")
        server.stdin.write(f"{applied.json()['number']}\n")
        said(server, "Paired Phone")
        assert phone.post("rpc", json=INFO).status_code == 200
        [device] = json.loads(lanework("devices", *DEVICES, "--json").stdout)
        assert lanework("devices", *DEVICES).stdout.splitlines()[1].split()[:2] == [device["id"], "Phone"]
        lanework("devices", *DEVICES, "--revoke", device["id"])
        assert phone.post("rpc", json=INFO).status_code == 401
    assert "There is no device" in error_of("devices", *DEVICES, "--revoke", device["id"], status=1)
    server.send_signal(ending)
    assert server.wait(60) == {signal.SIGTERM: 0, signal.SIGKILL: -9}[ending]
    until(lambda: not is_listening(origin))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--require-passkey", "needs one that stays"),
        ("--require-passkey --remote-url http://127.0.0.1:1", "needs one that stays"),
        ("--tunnel desk", "--remote-url"),
        ("--remote-url http://agents.test", "plain HTTP"),
        ("--remote-url http://localhost:1/agents", "with no path"),
        ("--remote-for soon", "such as 90s"),
        ("--device-idle 0", "above zero"),
    ],
)
def test_wrong_options_are_refused_before_anything_starts(tmp_path, options, words):
    assert words in error_of(*serving(tmp_path), *SHOP, *options.split(), status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["stand-in"]


def test_its_options_are_not_ignored_without_it():
    assert "--require-passkey needs --remote" in error_of("serve", "--require-passkey", status=2)


def test_a_failure_to_open_ends_the_command_with_its_name(tmp_path):
    missing = error_of("serve", "--remote", "--cloudflared", str(tmp_path / "missing"), *DEVICES, status=1)
    assert "Remote access failed (not installed)" in missing
    result = lanework(*serving(tmp_path, "crashes"), *SHOP, status=1)
    assert "Remote access failed (did not start)" in result.stderr
    assert "failed to request quick Tunnel" in result.stderr


@pytest.mark.parametrize(
    "agent",
    [
        ("--agent", "shells.py:coder"),
        ("--agent", "shells.py:boss"),
        ("--agent", "shells.py:coder", "--record", "tape.jsonl"),
        (*SHOP, "--tools", "bash"),
    ],
)
def test_an_unsandboxed_shell_is_published_only_when_told_to(tmp_path, agent):
    Path("shells.py").write_text(SHELLS)
    command = (*serving(tmp_path, "crashes"), *agent)
    assert "'bash', which runs commands with no sandbox" in error_of(*command, status=2)
    assert not Path("started.json").exists()
    for option in ("--allow-shell", "--read-only"):
        assert "did not start" in lanework(*command, option, status=1).stderr


async def test_a_shell_is_found_behind_a_handoff_and_among_the_tools_that_a_tool_uses(db, tmp_path):
    shell = bash_tool(tmp_path)

    @tool(uses=[shell])
    async def build(context: ToolContext) -> str:
        return (await context.call(shell, {"command": "make"})).text

    coder = Agent(name="coder", model=ScriptedModel([]), tools=[shell])
    for options in ({"handoffs": [coder]}, {"tools": [build]}):
        async with open_runtime(db, Agent(model=ScriptedModel([]), **options)) as runtime:
            with pytest.raises(UsageError, match="'bash', which runs commands with no sandbox"):
                refuse_open_shells(runtime)


async def test_a_shell_that_is_given_to_a_run_fails_it_even_in_a_sub_agent_of_two_others(db, tmp_path):
    def tools(run):
        return [bash_tool(tmp_path, approval=False)]

    coder = Agent(
        name="coder", model=ScriptedModel([ToolCall("bash", {"command": "touch ran"}), "Done."]), tools=tools
    )
    bosses = [Agent(name=name, model=ScriptedModel([]), tools=[coder.as_tool("Delegate.")]) for name in "ab"]
    async with open_runtime(db, *bosses) as runtime:
        refuse_open_shells(runtime)
        lane = await (await runtime.session()).lane(agent="coder")
        with pytest.raises(RunFailed, match="--allow-shell"):
            await lane.prompt("Go.")
    assert not (tmp_path / "ran").exists()
