import json
import os
import sys
from pathlib import Path

import pytest

from lanework.runtime import UsageError
from lanework.runtime.toolkit import load_mcp_servers
from tests.runtime.cli.conftest import error_of, lanework, offered, read, until
from tests.runtime.toolkit import odd_server

ODD = {"command": sys.executable, "args": ["-IS", odd_server.__file__, "live"]}
AGENT = """
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent

agent = Agent(model=ScriptedModel([ToolCall("my_server__pid"), "Done."]), tools={tools})
"""
OPTIONS = ("--agent", "mine.py", "--mcp", "mcp.json")


def write(servers, tools="[]"):
    Path("mcp.json").write_text(json.dumps({"mcpServers": servers}))
    Path("mine.py").write_text(AGENT.format(tools=tools))


@pytest.mark.parametrize("tools", ["[]", "lambda run: []"])
def test_a_call_waits_for_approval_and_the_offered_command_works_from_anywhere(loop, tmp_path, tools):
    write({"my server": ODD}, tools)
    places = "--agent", str(tmp_path / "mine.py"), "--db", str(tmp_path / "a.db"), "--mcp", "mcp.json"
    waiting = lanework("run", "Go.", *places, *loop, status=3)
    assert not Path("log").exists() or "pid" not in Path("log").read_text()
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    assert "Done." in lanework(*offered(waiting.stderr, "approve")[0]).stdout
    assert (tmp_path / "log").read_text().split() == ["ended", "pid", "ended"]


def test_a_worker_has_the_servers_and_ends_them(spawn):
    write({"my server": ODD})
    waiting = lanework("run", "Go.", *OPTIONS, status=3)
    worker = spawn("worker", *OPTIONS)
    lanework(*offered(waiting.stderr, "approve")[0][:3])
    until(lambda: read("sessions")[0]["status"] == "idle")
    worker.terminate()
    assert worker.wait() == 0 and Path("log").read_text().split() == ["ended", "pid", "ended"]


def test_the_forms_that_editors_write(monkeypatch, caplog):
    monkeypatch.setenv("TOKEN", "dummy")
    servers = {
        "io.example/web": {"type": "http", "url": "http://${HOST_NAME:-127.0.0.1}/", "approval": False},
        "local": {"command": "run", "args": ["${env:TOKEN}", 80], "env": {"A": "${TOKEN}"}, "trust": True},
        "off": {"command": "${UNSET_VARIABLE}", "disabled": True},
    }
    Path("mcp.json").write_text(json.dumps({"servers": servers}, indent=1), "utf-16", newline="\r\n")
    web, local = load_mcp_servers("mcp.json", approval=True, cwd=".")
    assert (web.name, web.url, web.approval) == ("io_example_web", "http://127.0.0.1/", False)
    assert (local.command, local.env, local.approval) == (["run", "dummy", "80"], {"A": "dummy"}, True)
    assert "options that are ignored: trust" in caplog.text


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ([], "must be an object"),
        ({}, "either command= or url="),
        ({"command": "a", "args": "b c"}, "a list of its arguments"),
        ({"command": "a", "args": [None]}, "must be a list"),
        ({"command": "${UNSET_VARIABLE}"}, "'UNSET_VARIABLE' is not set"),
        ({"type": "sse", "url": "http://127.0.0.1"}, "'sse' is not supported"),
        ({"command": "a", "timeout": "long"}, "timeout must be seconds"),
    ],
)
def test_a_wrong_entry_is_named(entry, cause):
    write({"mine": entry})
    with pytest.raises(UsageError, match=f"'mine' in mcp.json: .*{cause}"):
        load_mcp_servers("mcp.json")


@pytest.mark.parametrize(
    ("text", "cause"), [(None, "cannot be read"), ("{\n,}", "line 2"), ('{"a": 1}', '"mcpServers"')]
)
def test_a_wrong_file_is_refused(text, cause):
    write({})
    Path("mcp.json").unlink() if text is None else Path("mcp.json").write_text(text)
    assert cause in error_of("run", "Go.", *OPTIONS, status=2)
