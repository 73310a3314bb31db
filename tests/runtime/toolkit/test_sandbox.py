import os
import shutil
import socket

import pytest

from lanework.providers import ToolCall
from lanework.runtime import UsageError
from lanework.runtime.toolkit import Sandbox, background_tools, bash_tool
from tests.runtime.toolkit.calls import agent_calling, call, make_files
from tests.runtime.toolkit.test_shell import STUBBORN
from tests.support import Child, both_loops, open_lane, tool_results

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="The sandbox needs bubblewrap.")


@pytest.fixture
def root(tmp_path, monkeypatch):
    make_files(tmp_path, {"home/.ssh/key": "secret", "home/tools/cc": "tool\n", "home/project/a": "a\n"})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home/project"


async def run(root, command, sandbox=True, **options):
    return await call([bash_tool(root, approval=False, sandbox=sandbox, **options)], "bash", command=command)


@both_loops
async def test_only_the_root_keeps_changes(root):
    result = await run(root, "cat a; echo b > b; echo c > ../c; echo t > /tmp/t; cat /tmp/t; exit 7")
    assert result.text.startswith("a\n") and result.text.endswith("t\n[Exit status 7.]")
    assert (root / "b").read_text() == "b\n"
    assert not (root.parent / "c").exists()
    writable = "for p in / /usr /etc/passwd /proc/sys/kernel/hostname /tmp/t .; do [ -w $p ] && echo $p; done"
    assert (await run(root, writable)).text == ".\n"


async def test_the_home_folder_is_hidden_but_for_what_is_named(root, tmp_path):
    (root / "link").symlink_to("../.ssh/key")
    look = "cat link ../.ssh/key ../tools/cc 2>/dev/null; touch ../tools/new 2>/dev/null; true"
    assert (await run(root, look)).text == "[No output.]"
    assert (await run(root, look, Sandbox(readable=[tmp_path]))).text == "[No output.]"
    assert (await run(root, look, Sandbox(readable=["~/tools"]))).text == "tool\n"
    assert not (root / "../tools/new").exists()
    await run(root, look, Sandbox(writable=["~/tools"]))
    assert (root / "../tools/new").exists()


async def test_other_projects_databases_are_hidden_in_a_folder_that_is_shown(root, tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    make_files(tmp_path / "home/.local/share", {"lanework/projects/other.db": "talk", "uv/python": "tool"})
    look = "cat ../.local/share/lanework/*/* ../.local/share/uv/* 2>/dev/null; true"
    assert (await run(root, look, Sandbox(readable=["~/.local"]))).text == "tool"
    moved = await run(root, "mv ../.local/share ../.local/moved", Sandbox(writable=["~/.local"]))
    assert "busy" in moved.text


async def test_a_database_in_the_root_can_be_neither_read_nor_lost(root):
    (root / "data").mkdir()
    command = "cat data/* 2>/dev/null | wc -c; (mv data moved; echo x > data/s.db; rm -r data) 2>/dev/null"
    agent = agent_calling(
        [bash_tool(root, approval=False, sandbox=True)], ToolCall("bash", {"command": command})
    )
    async with open_lane(root / "data/s.db", agent) as lane:
        await lane.prompt("Go.")
    async with open_lane(root / "data/s.db", agent) as lane:
        assert [result.text for result in await tool_results(lane)] == ["0\n[Exit status 1.]"]


async def test_the_network_is_off_unless_allowed(root):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert "refused" in (await run(root, connect)).text
        assert not (await run(root, connect, Sandbox(network=True))).is_error


async def test_only_plain_and_given_variables_are_there(root, monkeypatch):
    for name in ("OPENAI_API_KEY", "DATABASE_URL"):
        monkeypatch.setenv(name, "dummy-value")
    command = "cat /proc/*/environ | tr '\\0' '\\n' | grep dummy-value | sort -u"
    assert (await run(root, command, env={"GIVEN": "dummy-value"})).text == "GIVEN=dummy-value\n"


async def _run_a_daemon(folder):
    await run(folder, f'setsid bash -c "{STUBBORN} wait" & sleep 60')


async def test_even_a_daemon_dies_with_the_host(tmp_path, alive):
    with Child(_run_a_daemon, tmp_path) as child:
        await alive.started(1)
        await child.kill()
        await alive.gone()


def test_a_sandbox_that_cannot_be_had_is_refused(root, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="would protect nothing"):
        bash_tool("~", sandbox=True)
    with pytest.raises(UsageError, match="paths that exist"):
        Sandbox(readable=["gone"])
    with pytest.raises(UsageError, match="cannot show /"):
        Sandbox(readable=["/"])
    with pytest.raises(UsageError, match="True, False or a Sandbox"):
        bash_tool(root, sandbox="no")
    (tmp_path / "bash").symlink_to(shutil.which("bash"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="apt install bubblewrap"):
        bash_tool(root, sandbox=True)
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'No permissions to create new namespace' >&2; exit 1")
    os.chmod(tmp_path / "bwrap", 0o755)
    with pytest.raises(UsageError, match=r"No permissions to create new namespace.*AppArmor"):
        bash_tool(root, sandbox=True)


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_shell_without_a_sandbox_is_marked(root, sandbox):
    shells = bash_tool(root, sandbox=sandbox), background_tools(root, sandbox=sandbox)[0]
    assert [getattr(each.function, "unsandboxed", False) for each in shells] == [not sandbox] * 2
