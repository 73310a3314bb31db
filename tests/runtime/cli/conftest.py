import contextlib
import json
import os
import pty
import select
import shlex
import subprocess
import sys
import termios
import time
from pathlib import Path

import pyte
import pytest
from click.testing import CliRunner

from lanework.runtime.cli import main

DESK = str(Path(__file__).with_name("desk.py"))
AGENT = ("--agent", f"{DESK}:agent")
COMMAND = (sys.executable, "-m", "lanework.runtime.cli")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)


def lanework(*arguments, status=0, input=None):
    """Run a command in this process, and check its exit status."""
    result = CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def read(*arguments):
    return json.loads(lanework(*arguments, "--json").stdout)


def error_of(*arguments, status, input=None):
    """Run a command that must be refused in one or two lines, and return them."""
    result = lanework(*arguments, status=status, input=input)
    lines = [line for line in result.stderr.splitlines() if line != "loading the desk"]
    assert result.stdout == ""
    assert 1 <= len(lines) <= 2
    assert lines[0].startswith("Error: ")
    return "\n".join(lines)


def offered(text, name):
    """The arguments of each `lanework NAME` command in `text`, as a shell would split them."""
    lines = [
        line[line.index(f"lanework {name}") :] for line in text.splitlines() if f"lanework {name}" in line
    ]
    return [shlex.split(line)[1:] for line in lines]


def effects():
    return Path("effects").read_text().splitlines() if Path("effects").exists() else []


def until(condition):
    """Wait for what another process does."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(params=["trio", "asyncio"])
def loop(request):
    """The option for each event loop in turn."""
    return "--loop", request.param


@pytest.fixture
def spawn():
    """Start a command as a child process. Any that is left at the end is killed."""
    with contextlib.ExitStack() as stack:

        def start(*arguments, **options):
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            environment = os.environ | {"PYTHONWARNINGS": "error"}
            child = subprocess.Popen([*COMMAND, *arguments], text=True, env=environment, **pipes | options)
            stack.enter_context(child)
            stack.callback(child.kill)
            return child

        yield start


class _Scrolling(pyte.Screen):
    """pyte's own `HistoryScreen` is several times slower."""

    def __init__(self, columns, lines):
        super().__init__(columns, lines)
        self.gone = []

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.gone.append(self.buffer[0])
        super().index()


class Terminal:
    def __init__(self):
        self.keyboard, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (60, 100))
        self.settings = termios.tcgetattr(self.device)
        self.screen = _Scrolling(100, 60)
        self._stream = pyte.ByteStream(self.screen)
        self._rows = {}

    def text(self):
        while select.select([self.keyboard], [], [], 0)[0]:
            self._stream.feed(os.read(self.keyboard, 65536))
        # Reading the whole screen at every look would cost more than the program under test does.
        while self.screen.dirty:
            number = self.screen.dirty.pop()
            self._rows[number] = self._text_of(self.screen.buffer[number])
        return "\n".join(self._rows[number] for number in range(self.screen.lines)).rstrip()

    def _text_of(self, row):
        return "".join(row[at].data for at in range(max(row, default=-1) + 1)).rstrip()

    def until(self, condition, failure="Waited in vain"):
        """Keep reading meanwhile, since a program blocks on a terminal that nobody reads."""
        try:
            until(lambda: self.text() is not None and condition())
        except AssertionError:
            pytest.fail(f"{failure}:\n{self.text()}")

    def shows(self, text):
        self.until(lambda: text in self.text(), f"{text!r} is not on the screen")

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def enter(self, line, shown):
        self.type(line + "\r")
        self.shows(shown)

    def cell(self, text):
        """The last place on the screen where `text` begins, with its colour and weight."""
        rows = self.text().split("\n")
        row = max(number for number, each in enumerate(rows) if text in each)
        return self.screen.buffer[row][rows[row].index(text)]

    def scrolled_text(self):
        """The screen, after all that has scrolled off its top."""
        shown = self.text()
        return "\n".join([*map(self._text_of, self.screen.gone), shown])

    def exit_status(self):
        self.until(lambda: self.child.poll() is not None)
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
