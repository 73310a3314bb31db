"""What the text before the cursor could become: a command, a command's argument, or a file after `@`."""

import heapq
import re
import time
from itertools import islice
from pathlib import Path

import anyio
from attrs import frozen

from lanework.runtime.cli.chat.commands import argument_choices, command_choices
from lanework.runtime.cli.chat.seat import Choice, Seat
from lanework.runtime.cli.text import one_line
from lanework.runtime.toolkit.root import find
from lanework.runtime.toolkit.tree import walk

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]*)|([^\s"]*))\Z')
_COMMAND = re.compile(r"/([\w:-]*)(?: +(.*))?")
_OFFERED = 200
_FILES = 50_000
_FRESH_SECONDS = 5


@frozen
class Offer:
    """`choices` would each replace the last `length` characters."""

    length: int = 0
    choices: tuple[Choice, ...] = ()


class Suggester:
    """Lists are read once and then filtered, so that a key costs no query and no walk through the folder."""

    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._kept: tuple[str, list[Choice]] | None = None
        self._kept_until = 0.0

    def forget(self) -> None:
        self._kept = None

    async def offer(self, before: str) -> Offer:
        if mention := _MENTION.search(before[-1000:]):
            typed = mention[1] or mention[2] or ""
            files = await anyio.to_thread.run_sync(_best_files, await self._list("@"), typed)
            return Offer(len(mention[0]), tuple(files))
        if not (command := _COMMAND.fullmatch(before)):
            return Offer()
        if command[2] is None:
            named = [each for each in await self._list("/") if each.text.startswith(before)]
            return Offer(len(before), tuple([Choice(f"{each.text} ", each.about) for each in named]))
        words = command[2].lower().split()
        choices = await self._list(command[1])
        fitting = [
            each for each in choices if all(word in f"{each.text} {each.about}".lower() for word in words)
        ]
        return Offer(len(command[2]), tuple(fitting[:_OFFERED]))

    async def _list(self, what: str) -> list[Choice]:
        if self._kept is None or self._kept[0] != what or time.monotonic() > self._kept_until:
            if what == "@":
                folder = Path((await self._seat.lane.state()).cwd or ".").resolve()
                choices = await anyio.to_thread.run_sync(_files, folder, abandon_on_cancel=True)
            elif what == "/":
                choices = await command_choices(self._seat)
            else:
                choices = await argument_choices(self._seat, what)
            self._kept, self._kept_until = (what, choices), time.monotonic() + _FRESH_SECONDS
        return self._kept[1]


def _files(folder: Path) -> list[Choice]:
    """What git would list. A name with a control character or a quote could not be typed back."""
    with find(folder, ".") as top:
        paths = [f"{each.place.path}{each.slash}" for each in islice(walk(folder, top), _FILES)]
    return [Choice(path) for path in paths if path == one_line(path) and '"' not in path]


def _best_files(files: list[Choice], typed: str) -> list[Choice]:
    """Those whose path has the typed letters in order. The closer they stand together, the better."""
    typed = typed.lower().removeprefix("./")
    # Each letter takes the first of its kind that follows, so that a path is read once, without going back.
    scattered = re.compile("".join([f"[^{re.escape(letter)}]*+{re.escape(letter)}" for letter in typed]))

    def rank(file: Choice) -> tuple[bool, bool, bool, int, str]:
        path = file.text.lower()
        name = path.rstrip("/").rpartition("/")[2]
        return not name.startswith(typed), not path.startswith(typed), typed not in path, len(path), path

    found = [file for file in files if scattered.match(file.text.lower())]
    found = [file for file in found if not (typed.endswith("/") and file.text.lower() == typed)]
    best = [file.text for file in heapq.nsmallest(_OFFERED, found, key=rank)]
    return [Choice(_mention(path)) for path in best]


def _mention(path: str) -> str:
    """A folder is left open, so that the menu goes on with what is in it."""
    quote = '"' * (" " in path)
    return f"@{quote}{path}" if path.endswith("/") else f"@{quote}{path}{quote} "
