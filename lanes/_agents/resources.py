"""What a host offers beside tools: skills, prompt templates and its own `/name` commands."""

import inspect
import logging
import os
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Protocol, Unpack

import anyio
from attrs import frozen

from lanework.lanes._agents.front_matter import one_line, split_front_matter, text_field
from lanework.lanes._agents.placeholders import Placeholders
from lanework.lanes._agents.skills import (
    NAME,
    NAME_RULE,
    ResourceProblem,
    Skill,
    find_skills,
    list_folder,
    read_text,
    skill_listing,
    skill_tool,
)
from lanework.lanes._records.errors import NotFound
from lanework.lanes._records.messages import InputOptions
from lanework.lanes._records.records import RunResult
from lanework.lanes._tools.tools import Tool
from lanework.providers import UsageError

_Folder = str | os.PathLike[str]
_Templates = _Folder | Mapping[str, str]
# Its first argument is the `Lane`, a class that this layer cannot name.
_HostCommand = Callable[[Any, str], str | Awaitable[str | None] | None]
_Kind = Literal["host", "template", "skill"]

_log = logging.getLogger("lanework.resources")
_COMMAND = re.compile(rf"/({NAME.pattern})(?:\s(.*))?", re.DOTALL)


class _Submission(Protocol):
    """All that a `Submission` offers."""

    id: str

    async def result(self, *, until_taken: bool = True) -> RunResult: ...


class _Lane(Protocol):
    """What a template or a skill needs of a `Lane`."""

    async def submit(
        self, content: str, /, *, when_busy: Literal["steer"], **options: Unpack[InputOptions]
    ) -> _Submission: ...


@frozen
class CommandInfo:
    """Something that `/name` runs.

    Attributes:
        name: The command's name, without the slash.
        kind: "host" for a function of the host's, "template" or "skill". More may be added.
    """

    name: str
    description: str
    kind: _Kind


@frozen(kw_only=True)
class Dispatched:
    """What came of a command.

    Attributes:
        kind: "host", "template" or "skill".
        text: What a host command returned.
        submission: The receipt for the input that a template or a skill sent, or None for a host command.
    """

    name: str
    kind: _Kind
    text: str = ""
    submission: _Submission | None = None


@frozen
class _Template:
    description: str
    body: Placeholders
    path: Path | None


class Resources:
    """Skills, prompt templates and host commands, read once when this is made.

    Give it to `Agent(resources=)`, and run the commands with `Lane.dispatch`. A file that cannot be used is
    skipped and logged. To pick up changed files, make a new one.

    Example:
        resources = Resources(templates={"ship": "Release version $1."})
        runtime.set_agent(agent.replace(resources=resources))
        await lane.dispatch("/ship 2.0")

    Args:
        skills: Folders that hold a SKILL.md, or folders of those. A later folder's skill replaces an
            earlier one of the same name.
        templates: A folder of .md files, a mapping of names to texts, or a list of both; later ones win.
        commands: Functions of the lane and the argument text, by name. A plain `def` runs in a thread.

    Attributes:
        commands: Everything that `/name` runs, sorted by name.
        problems: The files and folders that were skipped, each with its `path` and a `message`.
        system_prompt: The list of skills that is added to the agent's system prompt.
        tools: The tool that loads a skill, if the model is offered any.

    Raises:
        UsageError: An argument is wrong, such as a command's name or a template given as text.

    Notes:
        Files may be UTF-8, or UTF-16 or UTF-32 with a byte order mark. In front matter, unknown fields are
        ignored. A value that is not valid YAML, or that YAML would take for a list or a mapping, is read as
        it was typed. A host command's description is the first paragraph of its docstring, and an exception
        from it reaches the caller of `dispatch`. The model can still load a skill whose name another command
        has taken.

        A `$` in an argument is never expanded. In a template that has `$ARGUMENTS`, a `$@` or `${1:-x}`
        between backticks is the shell's, and stays.

        `$5` is judged by the first of these rules that fits, and the other digits alike:

        - It is a price if it reads like one, as in "$5 per", "$5 each", "$5/month" or "$5-10", and the
          template has `$ARGUMENTS` or `$@`, or lacks `$4`.
        - It is a price, with a warning, if the template has `$ARGUMENTS` or `$@`, and neither `$3` nor `$4`.
        - It is the argument, with a warning if the template lacks `$4`.
    """

    def __init__(
        self,
        *,
        skills: _Folder | Iterable[_Folder] = (),
        templates: _Templates | Iterable[_Templates] = (),
        commands: Mapping[str, _HostCommand] | None = None,
    ) -> None:
        problems: list[ResourceProblem] = []
        self._host = _checked_commands({} if commands is None else commands)
        self._skills: dict[str, Skill] = {}
        self._templates: dict[str, _Template] = {}
        for folder in _as_list(skills):
            self._skills |= find_skills(_as_folder(folder, "skills"), problems)
        for source in _as_list(templates):
            self._templates |= _find_templates(source, problems)
        self._commands = self._list_commands(problems)
        offered = {name: skill for name, skill in sorted(self._skills.items()) if skill.for_model}
        self.system_prompt: str = skill_listing(offered) if offered else ""
        self.tools: tuple[Tool, ...] = (skill_tool(offered),) if offered else ()
        self.commands: tuple[CommandInfo, ...] = tuple(self._commands.values())
        self.problems: tuple[ResourceProblem, ...] = tuple(problems)
        for problem in problems:
            _log.warning("Skipped %s", problem)
        for name, template in self._templates.items():
            for doubt in dict.fromkeys(template.body.doubts):
                _log.warning("In the template /%s, %s", name, doubt)

    def _listing(self, names: Collection[str]) -> str:
        """Return `system_prompt` with only these skills."""
        chosen = {
            name: skill for name, skill in sorted(self._skills.items()) if skill.for_model and name in names
        }
        return skill_listing(chosen) if chosen else ""

    async def dispatch(self, lane: _Lane, text: str, **options: Unpack[InputOptions]) -> Dispatched | None:
        """Run `/name arguments` on a lane, or return None for any other text.

        `options` go with the input that a template or a skill submits.

        Raises:
            NotFound: There is no command of that name.
        """
        if not isinstance(text, str):
            raise UsageError(f"A command must be a string, not {type(text).__name__}.")
        if (match := _COMMAND.fullmatch(text)) is None:
            return None
        name, arguments = match[1], (match[2] or "").strip()
        if name not in self._commands:
            known = ", ".join(f"/{each}" for each in self._commands) or "none"
            raise NotFound(f"There is no command /{name}. The commands are: {known}.")
        kind = self._commands[name].kind
        if kind == "host":
            return Dispatched(name=name, kind=kind, text=await _run(self._host[name], lane, arguments))
        if kind == "template":
            prompt = self._templates[name].body.fill(arguments)
        else:
            instructions = await anyio.to_thread.run_sync(self._skills[name].instructions)
            prompt = f"{instructions}\n\n{arguments or 'Follow this skill.'}"
        submission = await lane.submit(prompt, when_busy="steer", **options)
        return Dispatched(name=name, kind=kind, submission=submission)

    def _list_commands(self, problems: list[ResourceProblem]) -> dict[str, CommandInfo]:
        """On a clash of names, a host command wins over a template, and a template over a skill."""
        listed = {name: CommandInfo(name, _summary(run), "host") for name, run in self._host.items()}
        others = [
            (CommandInfo(name, each.description, "template"), each.path)
            for name, each in self._templates.items()
        ] + [
            (CommandInfo(name, each.description, "skill"), each.folder) for name, each in self._skills.items()
        ]
        for info, path in others:
            if (first := listed.setdefault(info.name, info)) is not info:
                clash = f"/{info.name} is already a {first.kind} command, so it cannot run this {info.kind}."
                if path is None:
                    raise UsageError(clash)
                problems.append(ResourceProblem(path, clash))
        return dict(sorted(listed.items()))


async def _run(command: _HostCommand, lane: _Lane, arguments: str) -> str:
    if inspect.iscoroutinefunction(command):
        result: Any = command(lane, arguments)
    else:
        # The result is put in a list, because trio refuses a thread's function that returns a coroutine,
        # as a lambda around an async function does.
        [result] = await anyio.to_thread.run_sync(lambda: [command(lane, arguments)])
    if inspect.isawaitable(result):
        result = await result
    return "" if result is None else str(result)


def _summary(command: Any) -> str:
    """The first paragraph of the docstring. A partial has its function's."""
    return one_line((inspect.getdoc(getattr(command, "func", command)) or "").split("\n\n")[0])


def _as_list(sources: Any) -> list[Any]:
    if isinstance(sources, set | frozenset):
        raise UsageError("Give folders in a list, not a set: their order decides which one wins.")
    if sources is None:
        return []
    several = isinstance(sources, Iterable) and not isinstance(sources, str | bytes | Mapping)
    return list(sources) if several else [sources]


def _as_folder(folder: object, option: str) -> Path:
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or "\0" in os.fspath(folder):
        raise UsageError(f"{option}= takes the paths of folders, not {folder!r:.80}.")
    return Path(os.path.abspath(os.path.expanduser(folder)))


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise UsageError(f"A command's name must be {NAME_RULE}, without the slash, not {name!r:.80}.")
    return name


def _checked_commands(commands: Mapping[str, _HostCommand]) -> dict[str, _HostCommand]:
    if not isinstance(commands, Mapping) or not all(map(callable, commands.values())):
        raise UsageError("commands= must map names to functions of the lane and the argument text.")
    return {_checked_name(name): command for name, command in commands.items()}


def _find_templates(source: Any, problems: list[ResourceProblem]) -> dict[str, _Template]:
    templates = {}
    if isinstance(source, Mapping):
        for name, text in source.items():
            try:
                templates[_checked_name(name)] = _parse_template(text, None)
            except UsageError as error:
                raise UsageError(f"Template {name!r:.80}: {error}") from None
        return templates
    for path in list_folder(_as_folder(source, "templates"), problems):
        if path.suffix.lower() == ".md":
            try:
                templates[_checked_name(path.stem)] = _parse_template(read_text(path), path)
            except UsageError as error:
                problems.append(ResourceProblem(path, str(error)))
    return templates


def _parse_template(text: object, path: Path | None) -> _Template:
    if not isinstance(text, str):
        raise UsageError(f"It must be a string, not {type(text).__name__}.")
    fields, body = split_front_matter(text)
    if not body:
        raise UsageError("It has no text.")
    description = text_field(fields, "description") or one_line(body.splitlines()[0])[:80]
    return _Template(description, Placeholders(body), path)
