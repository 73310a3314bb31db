"""`lanework code` in a scratch repository, with a model that a loopback server plays."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime.cli.conftest import error_of, lanework, offered
from tests.runtime.toolkit import odd_server
from tests.runtime.toolkit.calls import make_files
from tests.strict_server import Call, StrictServer

BROKEN = "def total(price, discount):\n    return price + discount\n"
FIX = Call("edit", {"path": "prices.py", "old_text": "+ discount", "new_text": "- discount"})


@pytest.fixture(autouse=True)
def project(own_folder, tmp_path, monkeypatch):
    files = {
        "prices.py": BROKEN,
        "test_prices.py": "from prices import total\n\nassert total(10, 3) == 7, 'wrong total'\n",
        "AGENTS.md": "Prices are in cents.",
    }
    make_files(tmp_path / "shop", files)
    monkeypatch.chdir(tmp_path / "shop")
    subprocess.run(["git", "init", "--quiet"], check=True)
    for name in ("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))


@pytest.fixture
def serve(monkeypatch):
    """Start a server with a script, and return it with the option that names its model."""
    with contextlib.ExitStack() as stack:

        def start(script):
            server = stack.enter_context(StrictServer(script))
            for name, value in server.env().items():
                monkeypatch.setenv(name, value)
            return server, ("--model", server.name("anthropic"))

        yield start


def test_each_project_continues_its_own_last_session_with_its_model(serve, tmp_path):
    server, model = serve(lambda request: "Noted.")
    assert "needs a model" in error_of("code", status=2)
    assert "no session yet" in error_of("code", "-c", *model, status=1)
    lanework("code", *model, "First", "one.")
    lanework("code", "Second one.")
    lanework("code")
    (tmp_path / "other").mkdir()
    lanework("code", *model, "--cwd", "../other", "Elsewhere.")
    assert "Noted." in lanework("code", "--continue", input="And then?\n").stdout
    sent = str(server.requests[-1].body)
    assert "Second one." in sent and "Prices are in cents." in sent
    assert "First one." not in sent and "Elsewhere." not in sent
    assert len(list((tmp_path / "home").rglob("*.db"))) == 2
    assert not list(Path().rglob("*.db*"))


def test_the_commands_that_it_offers_work_from_anywhere(serve, tmp_path, monkeypatch):
    _, model = serve([FIX, "Fixed."])
    waiting = lanework("code", *model, "Fix it.", status=3).stderr
    monkeypatch.chdir(tmp_path)
    lanework(*offered(waiting, "approve")[0])
    assert "Fixed." in lanework(*offered(waiting, "code")[0]).stdout
    assert "- discount" in (tmp_path / "shop/prices.py").read_text()


def test_a_session_is_not_taken_to_another_project(serve, tmp_path):
    _, model = serve(["Noted."])
    shared = ("code", *model, "--db", str(tmp_path / "all.db"), "--session", "s")
    lanework(*shared, "Hello.")
    assert "not one of the project" in error_of(*shared, "--cwd", str(tmp_path), status=2)


@pytest.mark.skipif(not shutil.which("bwrap"), reason="The sandbox needs bubblewrap.")
def test_a_session_that_began_in_a_sandbox_goes_on_in_it(serve, tmp_path):
    server, model = serve([Call("bash", {"command": "touch ../out; echo $HOME; cat ../tool"}), "Done."])
    (tmp_path / "tool").write_text("shown")
    lanework("code", *model, "--sandbox", "--readable", "../tool", "Go.", status=3)
    lanework("code", "-c", input="y\n")
    assert server.requests[-1].results == ["/tmp\nshown"]
    assert not (tmp_path / "out").exists()


def test_the_command_that_comes_back_keeps_the_servers(serve, tmp_path):
    server, model = serve([Call("odd__pid", {}), "Done."])
    odd = {"command": sys.executable, "args": ["-IS", odd_server.__file__], "tools": ["pid"]}
    make_files(tmp_path / "home", {"mcp.json": json.dumps({"mcpServers": {"odd": odd}})})
    waiting = lanework("code", *model, "--cwd=~/../shop", "--mcp=~/mcp.json", "Go.", status=3).stderr
    lanework(*offered(waiting, "code")[0], input="y\n")
    assert server.requests[-1].results[0].isdigit()


def test_a_command_in_the_background_is_shown_as_one(serve, on_terminal):
    commands = [Call("bash_background", {"command": each}) for each in ("sleep 60", "echo '> no'; seq 9")]
    _, model = serve([[FIX, commands[0]], "Serving.", commands[1], "Building.", "Built."])
    terminal = on_terminal("code", *model, "Serve it.")
    terminal.shows("Allow it?")
    terminal.enter("y", "Waiting for approval: bash_background")
    terminal.enter("a", "Serving.\n… Background running\n>\ncontext")
    terminal.enter("/undo", "A background task has not ended. Wait for it, or stop it with Ctrl-C.")
    terminal.type("\x03")
    terminal.shows("(bash_background) cancelled:")
    terminal.enter("/undo", "have been undone")
    assert Path("prices.py").read_text() == BROKEN
    terminal.enter("Build it.", "(bash_background) completed:\n  > no\n  1\n  2\n  3\n  … 6 more lines")
    assert "> Background" not in terminal.text()


def test_it_fixes_a_failing_test_behind_a_diff_is_killed_goes_on_and_undoes(serve, on_terminal, tmp_path):
    run_test = f"{shlex.quote(sys.executable)} -B test_prices.py"
    script = [
        Call("bash", {"command": run_test}),
        Call("grep", {"pattern": "def total", "context": 1}),
        FIX,
        Call("bash", {"command": f"echo once >> ../starts; {run_test}; sleep 60"}),
        Call("bash", {"command": f"{run_test} && echo passed"}),
        "The discount was added. The test passes now.",
    ]
    server, model = serve(script)
    terminal = on_terminal("code", *model, "Make the tests pass.")
    terminal.shows("Allow it?")
    terminal.enter("a", "+    return price - discount")
    assert "-    return price + discount" in terminal.text()
    assert Path("prices.py").read_text() == BROKEN
    terminal.type("y\r")
    terminal.until((tmp_path / "starts").exists)
    terminal.child.kill()
    assert terminal.exit_status() == -signal.SIGKILL

    on_terminal("code", "--continue").shows("The test passes now.")
    failing, found, edited, cut_off, passing = [request.results[-1] for request in server.requests[1:]]
    assert "AssertionError: wrong total" in failing
    assert found == "prices.py:1:def total(price, discount):\nprices.py-2-    return price + discount"
    assert edited == "Edited prices.py at line 2."
    assert "outcome unknown" in cut_off and (tmp_path / "starts").read_text() == "once\n"
    assert passing == "passed\n"

    terminal.type("/undo\r")
    terminal.until(lambda: Path("prices.py").read_text() == BROKEN)
    terminal.type("/quit\r")
    assert terminal.exit_status() == 0
    assert sorted(os.listdir()) == [".git", "AGENTS.md", "prices.py", "test_prices.py"]
