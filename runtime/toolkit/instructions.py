"""What a project and its user tell a coding agent: AGENTS.md files, skills and prompt templates."""

import logging
import os
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from lanework.lanes import Resources
from lanework.providers import UsageError
from lanework.runtime.toolkit.changes import bytes_at
from lanework.runtime.toolkit.root import find
from lanework.runtime.toolkit.text import LINE_END, Encoding
from lanework.runtime.toolkit.tree import folders_down_to, repository_of, walk

_NAMES = ("AGENTS.md", "CLAUDE.md")
_FILE_BYTES = 64 * 2**10
# The folders below are looked through before each run, so in a large repository only the upper ones are.
_LEVELS_BELOW = 4
_FOLDERS_BELOW = 2000
_CHARACTERS_BELOW = 32_000

_log = logging.getLogger("lanework.resources")


def instructions_for(root: Path) -> list[str]:
    """Return the sections of the prompt, from the most general to the most particular. It needs a thread."""
    above = [each for each in reversed(root.parents) if not _anyone_can_write(each)]
    sections = []
    for folder in dict.fromkeys([_settings_folder(), *above, root]):
        if (file := _file_in(folder)) and (text := _read(file, root)):
            sections.append(f'<instructions file="{file}">\n{text}\n</instructions>')
    room = _CHARACTERS_BELOW
    for file in _files_below(root):
        if text := _read(file, root):
            room -= len(text)
            if room < 0:
                text = "[Read this file before you work in its folder.]"
            name = file.relative_to(root)
            sections.append(
                f'<instructions file="{name}" only_for="{name.parent}/">\n{text}\n</instructions>'
            )
    return sections


def resources_for(root: Path) -> Resources:
    """The project's skills and templates replace the user's of the same name."""
    settings, home = _settings_folder(), Path(os.path.expanduser("~"))
    top = repository_of(root) or root
    project = folders_down_to(root, top)

    def folders(own: str, *usual: str) -> list[Path]:
        of_user = [*[home / name for name in usual], settings / own]
        of_project = [each / name for each in project for name in (*usual, f".lanework/{own}")]
        of_project = [each for each in of_project if each in of_user or not _leads_out(each, top)]
        return list(filter(os.path.isdir, dict.fromkeys(of_user + of_project)))

    return Resources(
        skills=folders("skills", ".claude/skills", ".agents/skills"),
        templates=folders("prompts", ".claude/commands"),
    )


def _leads_out(folder: Path, top: Path) -> bool:
    """Any text serves as a template, so a cloned repository could link one to a secret of the user's."""
    for file in folder.glob("*.[mM][dD]"):
        if not Path(os.path.realpath(file)).is_relative_to(top):
            _log.warning("Skipped %s: %s leads out of the repository.", folder, file.name)
            return True
    return False


def _settings_folder() -> Path:
    from platformdirs import user_config_path

    return user_config_path("lanework")


def _anyone_can_write(folder: Path) -> bool:
    """A file in /tmp may be a stranger's."""
    return bool(folder.stat().st_mode & stat.S_IWOTH)


def _file_in(folder: Path) -> Path | None:
    return next(filter(os.path.isfile, [folder / name for name in _NAMES]), None)


def _files_below(root: Path) -> Iterator[Path]:
    with find(root, ".") as top:
        for found in islice(walk(root, top, depth=_LEVELS_BELOW, files=False), _FOLDERS_BELOW):
            if file := _file_in(root / found.place.path):
                yield file


def _read(file: Path, root: Path) -> str:
    # A cloned repository could link its AGENTS.md to a secret of the user's, which the provider would then
    # be sent. The user's own files may be links to anywhere.
    project = repository_of(root) or root
    within = project if file.is_relative_to(project) else Path("/")
    try:
        with find(within, str(file)) as place:
            data = bytes_at(place, _FILE_BYTES)
        if (encoding := Encoding.of(data)) is None:
            raise UsageError("It is not a text file.")
    except (OSError, UsageError) as error:
        _log.warning("Skipped %s: %s", file, error)
        return ""
    text = data[:_FILE_BYTES].removeprefix(encoding.mark).decode(encoding.name, "replace")
    if len(data) > _FILE_BYTES:
        text += f"\n[Only the first {_FILE_BYTES:,} bytes of this file are here.]"
    return LINE_END.sub("\n", text).strip()
