"""`run` and `chat` on a pseudo-terminal, read through a terminal emulator."""

import os
import pty
import select
import termios
from pathlib import Path

import pyte
import pytest

from tests.runtime.cli.conftest import AGENT, effects, lanework, read, until

ODD_SHOWN = r"[bold]a[/oops] \x1b]0;title\x07\x1b[2J\x9b31m\r\u202eb \ud83d"


class Terminal:
    def __init__(self):
        self.keyboard, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (60, 100))
        self.screen = pyte.Screen(100, 60)
        self._stream = pyte.ByteStream(self.screen)

    def text(self):
        while select.select([self.keyboard], [], [], 0)[0]:
            self._stream.feed(os.read(self.keyboard, 65536))
        return "\n".join(row.rstrip() for row in self.screen.display).rstrip()

    def shows(self, text):
        try:
            until(lambda: text in self.text())
        except AssertionError:
            pytest.fail(f"{text!r} is not on the screen:\n{self.text()}")

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def exit_status(self):
        until(lambda: self.text() is not None and self.child.poll() is not None)
        return self.child.returncode


@pytest.fixture
def on_terminal(spawn, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.delenv("LINES", raising=False)
    terminal = Terminal()

    def start(*arguments):
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal.device)
        terminal.child = spawn(*arguments, **streams)
        return terminal

    yield start
    os.close(terminal.keyboard)
    os.close(terminal.device)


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


def test_chat(on_terminal):
    lanework("run", "earlier", "--session", "s", *AGENT)
    terminal = on_terminal("chat", "--session", "s", *AGENT)
    settings = termios.tcgetattr(terminal.device)
    terminal.shows("Got: earlier\n>")

    terminal.type("call gate\r")
    terminal.shows("at the gate")
    terminal.type("turn left\rhalf a li")
    terminal.shows("[queued] turn left\n> half a li")
    Path("gate").touch()
    terminal.shows("  gate: passed\n> turn left\nGot: turn left\n> half a li")

    terminal.type('\x03call gate {"name": "shut"}\r')
    until(lambda: "entered shut" in effects())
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

    terminal.type("\x04")
    assert terminal.exit_status() == 0
    assert "Go on with: lanework chat --session s --agent" in terminal.text()
    assert termios.tcgetattr(terminal.device) == settings
    assert terminal.screen.title == ""
    assert read("sessions")[0]["status"] == "idle"


def test_delete_asks_first(on_terminal):
    lanework("run", "hi", "--session", "s", *AGENT)
    terminal = on_terminal("delete", "s")
    terminal.shows("Delete s for good?")
    terminal.type("\r")
    assert terminal.exit_status() == 1
    assert len(read("sessions")) == 1
