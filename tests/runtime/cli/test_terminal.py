"""`run` and `chat` on a pseudo-terminal, read through a terminal emulator."""

import json
import termios
from pathlib import Path

import pytest

from lanework.runtime.blocking import open_runtime
from tests.runtime.cli.conftest import AGENT, effects, lanework, read
from tests.runtime.cli.test_content import HEALED, RESEARCHER, SOURCES

ODD_SHOWN = r"[bold]a[/oops] \x1b]0;title\x07\x1b[2J\x9b31m\r\u202eb \ud83d"


def test_run_streams_and_takes_back_the_text_of_a_failed_try(on_terminal):
    terminal = on_terminal("run", "stumble", "--session", "s", *AGENT)
    terminal.shows("void words")
    Path("gate").touch()
    assert terminal.exit_status() == 0
    _, notice, answer = terminal.text().splitlines()
    assert notice.endswith("(overloaded): Too busy.]")
    assert answer == "Got: stumble"


def test_run_shows_tool_activity_and_keeps_text_as_text(on_terminal):
    terminal = on_terminal("run", "call gate && noisy", *AGENT)
    terminal.shows("gate running at the gate")
    Path("gate").touch()
    assert terminal.exit_status() == 0
    shown = terminal.text()
    for expected in ("[Session session_", "* gate()", "  gate: passed", f"  noisy: {ODD_SHOWN}"):
        assert expected in shown
    assert ODD_SHOWN in shown.splitlines()
    assert "running" not in shown
    assert terminal.screen.title == ""


def test_run_shows_sources_and_what_a_healed_request_went_without(on_terminal):
    Path("researcher.py").write_text(
        f"import sys; sys.path.append({str(Path(__file__).parents[3])!r})\n{RESEARCHER}"
    )
    terminal = on_terminal("run", "Read.", "--session", "s", "--agent", "researcher.py")
    assert terminal.exit_status() == 0
    shown = terminal.text() + "\n"
    assert (f"You have 30 days.\n{SOURCES}" in shown, shown.count(HEALED)) == (True, 1)


def shell(script):
    """A prompt that has a tool run `script` in a child process."""
    Path("script").write_text(script)
    return "call shell " + json.dumps({"command": "sh script"})


def once(name):
    return f"for try in $(seq 3000); do [ -e {name} ] && break; sleep 0.02; done"


@pytest.mark.parametrize("command", ["run", "chat"])
def test_what_a_child_process_prints_goes_above_the_live_lines_as_text(on_terminal, command):
    prompt = shell(rf"{once('go')}; echo out; printf '\033]0;title\007\n' >/dev/stderr; printf unended")
    if command == "run":
        terminal = on_terminal("run", prompt, *AGENT)
    else:
        terminal = on_terminal("chat", *AGENT)
        terminal.shows("\n>")
        terminal.type(prompt + "\r")
    terminal.shows("… shell running")
    Path("go").touch()
    terminal.shows("Got: 0")
    terminal.type("\x04")
    assert terminal.exit_status() == 0
    lines = terminal.text().splitlines()
    printed = ["out", r"\x1b]0;title\x07", "unended"]
    assert [line for line in lines if line in printed] == printed
    assert "running" not in terminal.text()
    assert terminal.screen.title == ""


def test_a_child_process_that_outlives_the_command_can_still_print(on_terminal):
    terminal = on_terminal("run", shell(f"({once('go')}; echo late) &"), *AGENT)
    assert terminal.exit_status() == 0
    Path("go").touch()
    terminal.shows("Got: 0\nlate")


def is_idle():
    return read("sessions")[0]["status"] == "idle"


def statuses():
    with open_runtime("lanework.db") as runtime:
        return [run.status for run in reversed(runtime.runs())]


def test_ctrl_c_clears_the_line_and_stops_only_what_came_before_it(on_terminal):
    terminal = on_terminal("chat", *AGENT)
    terminal.shows("\n>")
    terminal.type("stumble\rhalf a li")
    terminal.shows("void words\n> half a li")
    terminal.type("\x03next\r")
    terminal.shows("Got: next\n>")
    terminal.until(lambda: statuses() == ["aborted", "completed"])
    terminal.type("\x1b[A\x1b[Ane\r")
    terminal.shows("Got: half a line\n>")


def test_chat(on_terminal, loop):
    lanework("run", "earlier", "--session", "s", *AGENT)
    terminal = on_terminal("chat", "--session", "s", *AGENT, *loop)
    terminal.shows("Got: earlier\n>")

    terminal.type("call gate\r")
    terminal.shows("at the gate")
    terminal.type("turn left\rhalf a li")
    terminal.shows("[queued] turn left\n> half a li")
    Path("gate").touch()
    terminal.shows("  gate: passed\n> turn left\nGot: turn left\n> half a li")

    # A reply is on the screen while it streams, before its run has ended.
    terminal.until(is_idle)
    terminal.type('\x03call gate {"name": "shut"}\r')
    terminal.until(lambda: "entered shut" in effects())
    terminal.type("\x03")
    terminal.shows("The run was aborted (Ctrl-C).")

    terminal.type('call pay {"to": "ann"}\r')
    terminal.shows('Waiting for approval: pay(to="ann")\nAllow it?')
    terminal.type("y\r")
    terminal.shows("Got: paid ann\n>")
    terminal.type("call ask\r")
    terminal.shows("  2. dark blue\n  3. -1\nAnswer:")
    terminal.type("2\r")
    terminal.shows("Got: chose dark blue\n>")
    terminal.type("odd\r")
    terminal.shows(ODD_SHOWN)

    terminal.until(is_idle)
    terminal.type("\x04")
    assert terminal.exit_status() == 0
    assert "Go on with: lanework chat --session s --agent" in terminal.text()
    assert termios.tcgetattr(terminal.device) == terminal.settings
    assert terminal.screen.title == ""
    assert statuses().count("aborted") == 1 and is_idle()


def test_delete_asks_first(on_terminal):
    lanework("run", "hi", "--session", "s", *AGENT)
    terminal = on_terminal("delete", "s", "--loop", "asyncio")
    terminal.shows("Delete s for good?")
    terminal.type("\r")
    assert terminal.exit_status() == 1
    assert len(read("sessions")) == 1
