"""Expected errors: one or two lines on standard error, and the right exit status."""

import os
from pathlib import Path

import apsw
import pytest

from lanework.runtime.cli.group import COMMANDS
from tests.runtime.cli.conftest import AGENT, DESK, error_of, lanework
from tests.strict_server import APIS, StrictServer

IMPORTS = "from lanework.runtime import Agent\nfrom lanework.providers import ScriptedModel\n"


def test_version():
    assert lanework("--version").stdout.startswith("lanework ")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name):
    assert f"  {name} " in lanework("--help").stdout
    assert lanework(name, "--help").stdout.startswith(f"Usage: lanework {name} ")


def test_the_help_of_code_lists_the_shared_options_that_it_takes():
    listed = {line.split()[0] for line in lanework("code", "--help").stdout.splitlines() if line.strip()}
    assert {"--loop", "--mcp", "--record", "--replay"} <= listed
    assert not {"--agent", "--tools"} & listed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "hi"], "needs an agent"),
        (["run", "hi", "--model", "gpt-5"], "'gpt-5' is not a model name"),
        (["run", "hi", "--model", "nobody/x", *AGENT], "'nobody/x' is not a model name"),
        (["run", " \n", *AGENT], "prompt is empty"),
        (["run", *AGENT], "prompt is empty"),
        (["run", "hi", "--agent", "absent.py:agent"], "no file absent.py"),
        (["run", "hi", "--agent", "absent_module:agent"], "No module named 'absent_module'"),
        (["run", "hi", "--agent", f"{DESK}:agnet"], "Its agents are: helper, agent, stranger."),
        (["run", "hi", "--agent", f"{DESK}:ODD"], "is a str, not an Agent"),
        (["run", "hi", "--tools", "read,rm", *AGENT], "not 'rm'"),
        (["run", "hi", "--cwd", "absent", *AGENT], "no folder absent"),
        (["run", "hi", "--image", DESK, *AGENT], "is not a PNG"),
        (["run", "hi", "--nope"], "--nope"),
        (["--nope"], "--nope"),
        (["nope"], "No such command"),
        (["show"], "SESSION"),
        (["sessions", "--db", ""], "--db is empty"),
        (["resume", "--retry"], "need a SESSION"),
    ],
)
def test_wrong_usage_creates_nothing(arguments, cause):
    assert cause in error_of(*arguments, status=2)
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("agent = 1 / 0", "ZeroDivisionError: division by zero (broken.py, line 3)"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("raise ValueError('\\x1b[2J\\n\\ud800')", "ValueError: \\x1b[2J \\ud800"),
        ("def f(): 'F.'\nagent = Agent(model=ScriptedModel([]), tools=[f, f])", "Two tools are named 'f'"),
    ],
)
def test_an_agent_that_does_not_import(source, cause):
    Path("broken.py").write_text(IMPORTS + source)
    assert cause in error_of("run", "hi", "--agent", "broken.py:agent", status=2)


def test_standard_input_that_is_not_text():
    assert "not UTF-8" in error_of("run", *AGENT, input=b"ab\xff", status=2)


@pytest.mark.parametrize("api", APIS)
def test_a_missing_key(api, monkeypatch):
    with StrictServer([]) as server:
        for name, value in server.variables().items():
            if name.endswith("_URL"):
                monkeypatch.setenv(name, value)
        assert "_API_KEY" in error_of("run", "hi", "--model", server.name(api), status=1)
    assert server.requests == []


@pytest.mark.parametrize(
    "arguments",
    [
        "sessions",
        "show s",
        "tree s",
        "search word",
        "export s",
        "resume",
        "steer s text",
        "interrupt s",
        "approve s",
        "deny s",
        "answer s yes",
        "backup copy.db",
        "delete s",
    ],
)
def test_only_commands_that_start_work_create_a_database(arguments):
    assert "no database at lanework.db" in error_of(*arguments.split(), status=1)
    assert os.listdir() == []


@pytest.mark.parametrize("command", [["sessions"], ["run", "hi", *AGENT]])
def test_files_that_are_not_ours_are_refused_and_left_alone(command):
    lanework("run", "hi", "--db", "newer.db", *AGENT)
    Path("text.db").write_text("some notes\n" * 100)
    for name, sql in [("newer.db", "PRAGMA user_version = 999"), ("foreign.db", "CREATE TABLE t (x)")]:
        db = apsw.Connection(name)
        db.execute(sql)
        db.close()
    for name, cause in [
        ("text.db", "not a SQLite"),
        ("foreign.db", "another program"),
        ("newer.db", "newer"),
    ]:
        before = Path(name).read_bytes()
        assert cause in error_of(*command, "--db", name, status=1)
        assert Path(name).read_bytes() == before


def test_a_folder_that_cannot_take_the_database():
    assert "does not exist" in error_of("run", "hi", "--db", "absent/a.db", *AGENT, status=1)
    assert "is a folder" in error_of("run", "hi", "--db", ".", *AGENT, status=1)
    assert "cannot be created" in error_of("run", "hi", "--db", "x" * 300, *AGENT, status=1)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_an_unwritable_folder():
    os.mkdir("shut", 0o500)
    assert "Permission denied" in error_of("run", "hi", "--db", "shut/a.db", *AGENT, status=1)


def test_unknown_sessions_lanes_and_reused_request_ids():
    lanework("run", "hi", "--session", "s", "--request-id", "r", *AGENT)
    for command in ("show t", "tree t", "export t", "resume t", "steer t text", "approve t", "delete s t"):
        assert "no session 't'" in error_of(*command.split(), status=1)
    assert "'other'" in error_of("steer", "s", "text", "--lane", "other", status=1)
    assert "already used" in error_of("run", "bye", "--session", "s", "--request-id", "r", *AGENT, status=1)
    assert "no agent named" in error_of(
        "run", "hi", "--session", "s", "--agent", f"{DESK}:stranger", status=2
    )
    assert lanework("show", "s").stdout.splitlines()[1:] == ["> hi", "Got: hi"]
