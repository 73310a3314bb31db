"""The rules of one .gitignore, as globs.

The pathspec package does not serve here. It lets `!folder` bring back all that lies in the folder, where git
judges each name by itself.
"""

import contextlib
import re

from attrs import frozen

_TRAILING_SPACES = re.compile(r"(?<![\\ ]) +$")


@frozen
class IgnoreFile:
    """`home` is the absolute path of the folder that the rules apply to, and ends in a slash."""

    home: str
    # The last rule that fits decides, so they are kept last first.
    rules: list[tuple[re.Pattern[str], bool]]

    @classmethod
    def parse(cls, home: str, text: str) -> "IgnoreFile":
        rules = []
        for raw in reversed(text.split("\n")):
            line = _TRAILING_SPACES.sub("", raw.removesuffix("\r"))
            if line.strip("!/") and not line.startswith("#"):
                # Git, too, passes over a line that is no pattern.
                with contextlib.suppress(re.error, ValueError):
                    rules.append((_compiled(line.removeprefix("!")), not line.startswith("!")))
        return cls(home, rules)


def is_ignored(path: str, files: list[IgnoreFile]) -> bool:
    """`path` is absolute, and ends in a slash if it is a folder. `files` are in order from the top down."""
    for file in reversed(files):
        relative = path.removeprefix(file.home)
        for pattern, ignores in file.rules:
            if pattern.match(relative):
                return ignores
    return False


def _compiled(rule: str) -> re.Pattern[str]:
    from wcmatch import glob

    # A slash before the end ties a rule to its folder. A final `**` means what is inside, not the folder too.
    rule = rule.removeprefix("/") if "/" in rule[:-1] else f"**/{rule}"
    if rule.endswith("/**"):
        rule += "/*"
    [expression], _ = glob.translate(rule, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.CASE)
    return re.compile(expression)
