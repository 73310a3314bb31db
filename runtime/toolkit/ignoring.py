"""The rules of one .gitignore, as globs.

The pathspec package does not serve here. It lets `!folder` bring back all that lies in the folder, where git
judges each name by itself.
"""

import contextlib
import re
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from attrs import frozen

_TRAILING_SPACES = re.compile(r"(?<![\\ ]) +$")


class _Rule(NamedTuple):
    ignores: bool
    # A slash before the end ties a rule to its folder. Any other is about a name alone, at any depth.
    is_tied: bool
    expression: str


@frozen
class IgnoreFile:
    """`home` is the absolute path of the folder that the rules apply to, and ends in a slash."""

    home: str
    # Neighbours that have the same verdict are tried at once: one pattern for names, and one for paths.
    # The last rule that fits decides, so they are kept last first.
    groups: list[tuple[bool, re.Pattern[str], re.Pattern[str]]]

    @classmethod
    def parse(cls, home: str, text: str) -> "IgnoreFile":
        groups = []
        for ignores, neighbours in groupby(_rules_in(text), attrgetter("ignores")):
            rules = list(neighbours)
            names = _any_of([each for each in rules if not each.is_tied])
            paths = _any_of([each for each in rules if each.is_tied])
            groups.append((ignores, names, paths))
        return cls(home, groups[::-1])


def is_ignored(path: str, files: list[IgnoreFile]) -> bool:
    """`path` is absolute, and ends in a slash if it is a folder. `files` are in order from the top down."""
    name = path[path.rfind("/", 0, -1) + 1 :]
    for file in reversed(files):
        for ignores, names, paths in file.groups:
            if names.match(name) or paths.match(path.removeprefix(file.home)):
                return ignores
    return False


def _rules_in(text: str) -> Iterator[_Rule]:
    for raw in text.split("\n"):
        line = _TRAILING_SPACES.sub("", raw.removesuffix("\r"))
        if line.strip("!/") and not line.startswith("#"):
            rule = line.removeprefix("!")
            # Git, too, passes over a line that is no pattern.
            with contextlib.suppress(re.error, ValueError):
                yield _Rule(rule == line, "/" in rule[:-1], _compiled(rule).pattern)


def _any_of(rules: list[_Rule]) -> re.Pattern[str]:
    return re.compile("|".join([each.expression for each in rules]) or "(?!)")


def _compiled(rule: str) -> re.Pattern[str]:
    from wcmatch import glob

    # A final `**` means what is inside, not the folder too.
    if rule.endswith("/**"):
        rule += "/*"
    [expression], _ = glob.translate(rule.removeprefix("/"), flags=glob.GLOBSTAR | glob.DOTGLOB | glob.CASE)
    return re.compile(expression)
