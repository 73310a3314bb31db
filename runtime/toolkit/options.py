"""The options that several tools share."""

import math
import os
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from lanework.lanes import ToolContext
from lanework.providers import UsageError

Approval = bool | Callable[[dict[str, Any]], bool | Awaitable[bool]]
Folder = str | os.PathLike[str]


def checked_folder(folder: Folder, option: str) -> Path:
    """Resolve it now, so that a later `chdir` or a changed link does not move the tool."""
    if not isinstance(folder, str | os.PathLike) or not os.path.isdir(os.path.expanduser(folder)):
        raise UsageError(f"{option} must be a folder that exists, not {folder!r:.200}.")
    return Path(folder).expanduser().resolve()


def checked_root(folder: Folder | None, option: str) -> Path | None:
    """None stands for the folder of the lane on which the tool is called."""
    return None if folder is None else checked_folder(folder, option)


def folder_of(root: Path | None, context: ToolContext[Any]) -> Path:
    return root or context.cwd.resolve()


def checked_seconds(seconds: float, option: str) -> float:
    if isinstance(seconds, bool) or not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise UsageError(f"{option} must be seconds above 0, not {seconds!r:.80}.")
    return seconds


def checked_strings(pairs: Mapping[str, str] | None, option: str) -> dict[str, str]:
    """The error names no value, since these are often secrets."""
    pairs = {} if pairs is None else pairs
    if not isinstance(pairs, Mapping) or not all(isinstance(each, str) for each in (*pairs, *pairs.values())):
        raise UsageError(f"{option} must map strings to strings.")
    return dict(pairs)
