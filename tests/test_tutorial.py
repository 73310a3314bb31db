"""The tutorial is followed as it is written: its files are saved, and its commands run on a terminal."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.runtime.cli.conftest import Terminal
from tests.runtime.web.inspector.desk import CHROMIUM, FLAGS, button, click
from tests.support.pages import commands

PAGE = (Path(__file__).parent.parent / "docs" / "tutorial.md").read_text("utf-8")
VARYING = r"call_\w+-\d+_\d+|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|:\d+/#token=\S+"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("TERM", "xterm")
    for name in ("COLUMNS", "LINES", "KILL"):
        monkeypatch.delenv(name, raising=False)


@contextlib.contextmanager
def typed(command):
    """`env` takes a leading `KILL=after` as a shell would, and then becomes the command."""
    terminal = Terminal()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal.device)
    with subprocess.Popen(["env", *shlex.split(command)], **streams) as terminal.child:
        try:
            yield terminal
        finally:
            terminal.child.kill()
            os.close(terminal.keyboard)
            os.close(terminal.device)


def screen_after(command):
    with typed(command) as terminal:
        status = terminal.exit_status()
        assert status in (0, -signal.SIGKILL), terminal.text()
        # It is the reader's shell that prints this word.
        return terminal.text() + "\nKilled" * (status == -signal.SIGKILL)


def screen_while_serving(command):
    with typed(f"{command} --port 0") as terminal:
        terminal.shows("Ctrl-C")
        screen = terminal.text()
        use_the_inspector(screen.splitlines()[0])
        terminal.child.send_signal(signal.SIGINT)
        terminal.exit_status()
        return screen


def use_the_inspector(address):
    if CHROMIUM is None:
        pytest.skip("The last step needs Chromium. The others have passed.")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS).new_page()
        page.goto(address)
        click(page, "Approve")
        page.locator("#sessions").get_by_text("eve", exact=True).click()
        expect(page.locator("#transcript")).to_contain_text("Here you are. Refunded $310.")
        page.locator("#sessions").get_by_text("bob", exact=True).click()
        expect(page.locator("#transcript .card")).to_contain_text("outcome unknown")
        button(page, "Request").last.click()
        expect(page.get_by_text("You are a shop's help desk.")).to_be_visible()


def test_each_command_shows_what_the_page_does():
    for command, shown in commands(PAGE):
        follow = screen_while_serving if command.startswith("lanework serve") else screen_after
        assert re.sub(VARYING, "…", follow(command)) == re.sub(VARYING, "…", shown), command
    paid = [line.partition(":")[0] for line in Path("payments.txt").read_text().splitlines()]
    assert paid == [f"order {number}" for number in range(1, 6)]
