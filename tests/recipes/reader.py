"""Following a recipe as its reader would: saving its files, typing its commands and comparing the output."""

import contextlib
import io
import re
import runpy
import shlex
from pathlib import Path

from click.testing import CliRunner

from lanework.runtime.cli import main
from tests.support.pages import commands

RECIPES = Path(__file__).parents[2] / "docs" / "recipes"


class Recipe:
    """Saves a page's files in the current folder, and keeps the commands that are still to be typed."""

    def __init__(self, name):
        self.text = (RECIPES / f"{name}.md").read_text("utf-8")
        self.commands = list(commands(self.text))

    def type_next(self):
        """Run the next command, compare its output with the page's, and return its status and output."""
        command, shown = self.commands.pop(0)
        status, output = run(command)
        assert_shows(shown, output)
        return status, output


def run(command):
    """Run `python FILE` or `lanework ...` in this process, which saves starting one."""
    program, *arguments = shlex.split(command)
    if program == "lanework":
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        return result.exit_code, result.output
    assert program == "python"
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(*arguments, run_name="__main__")
    return 0, output.getvalue()


def assert_shows(shown, output):
    """On a page, three dots stand for any text."""
    pattern = ".*".join(re.escape(part) for part in shown.strip().split("..."))
    assert re.fullmatch(pattern, output.strip(), re.DOTALL), (
        f"The page shows:\n{shown}\nIt printed:\n{output}"
    )


def edit(file, old, new):
    code = Path(file).read_text("utf-8")
    assert code.count(old) == 1
    Path(file).write_text(code.replace(old, new), "utf-8")
