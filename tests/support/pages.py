"""Reading a page of the manual that its reader follows step by step."""

import re
from pathlib import Path


def commands(page):
    """Yield each command of the console blocks, with the output that the page shows for it.

    On the way, each Python block is saved in the current folder, under the name that its first line gives.
    """
    for kind, block in re.findall(r"^```(python|console)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if kind == "python":
            Path(re.match(r"# (\w+\.py)\n", block)[1]).write_text(block, "utf-8")
            continue
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, shown = step.rstrip().partition("\n")
            yield command, shown
