"""The slash commands. A new one is a function and a row of `_COMMANDS`."""

import re
from collections.abc import Awaitable, Callable

from attrs import frozen

from lanework.hooks.host_code import describe_error
from lanework.lanes import NotFound
from lanework.providers import to_json
from lanework.runtime import LaneworkError
from lanework.runtime.cli.chat import moving, settings, undoing
from lanework.runtime.cli.chat.diffs import diff_lines
from lanework.runtime.cli.chat.seat import Choice, Seat
from lanework.runtime.cli.text import counted, one_line
from lanework.runtime.cli.transcript import entry_lines

# A command's name has no second slash, so a path such as /etc/hosts is an ordinary message.
COMMAND = re.compile(r"/([\w:-]+)(?:\s+(.*))?", re.DOTALL)

_KEYS = """\
Typing during a run steers it, and Ctrl-C aborts it. Alt-Enter starts a new line.
@ completes a file's name. Up and Ctrl-R bring back earlier input, and Ctrl-G opens your editor."""


class Leave(Exception):
    """The person wants to end the chat."""


@frozen
class _Command:
    """`choices` lists what its argument may be. With `yields`, an agent's own command of that name wins."""

    about: str
    run: Callable[[Seat, str], Awaitable[None]]
    choices: Callable[[Seat], Awaitable[list[Choice]]] | None = None
    yields: bool = True


async def run_command(seat: Seat, text: str) -> None:
    name, *rest = text[1:].split(maxsplit=1)
    name = "quit" if name == "exit" else name
    built_in, own = await _available(seat)
    if name in built_in:
        await built_in[name].run(seat, "".join(rest))
        return
    if name not in own:
        raise NotFound(f"There is no command /{name}. /help lists them.")
    try:
        done = await seat.lane.dispatch(text)
    except LaneworkError:
        raise
    except Exception as error:  # The host's own command, which fails alone.
        raise LaneworkError(f"/{name} failed: {describe_error(error)}") from error
    if done and done.text:
        seat.say(done.text)


async def is_slow(seat: Seat, text: str) -> bool:
    """Whether the command may wait for a model, a tool or the host's code."""
    name = text[1:].split()[0]
    return name in ("compact", "undo") or name in (await _available(seat))[1]


async def command_choices(seat: Seat) -> list[Choice]:
    built_in, own = await _available(seat)
    abouts = {name: command.about for name, command in built_in.items()} | own
    return [Choice(f"/{name}", one_line(about, 100)) for name, about in abouts.items()]


async def argument_choices(seat: Seat, name: str) -> list[Choice]:
    command = (await _available(seat))[0].get(name)
    return await command.choices(seat) if command and command.choices else []


async def _available(seat: Seat) -> tuple[dict[str, _Command], dict[str, str]]:
    """The chat's commands, and the descriptions of the agent's, with no name among both."""
    has_agent = (await seat.lane.state()).agent in seat.runtime.agents
    own = {info.name: info.description for info in await seat.lane.commands()} if has_agent else {}
    built_in = {name: each for name, each in _COMMANDS.items() if not (each.yields and name in own)}
    return built_in, {name: about for name, about in own.items() if name not in built_in}


async def _help(seat: Seat, argument: str) -> None:
    seat.call.out.say(*[f"{each.text:<10} {each.about}" for each in await command_choices(seat)], _KEYS)


async def _compact(seat: Seat, instructions: str) -> None:
    if await seat.lane.compact(instructions=instructions or None) is None:
        seat.say("Nothing was compacted: the conversation is too short, or a hook declined.")


async def _resume(seat: Seat, argument: str) -> None:
    if not await seat.lane.resume_queue():
        await seat.lane.continue_run()


async def _drop(seat: Seat, argument: str) -> None:
    seat.say(f"Dropped {counted(len(await seat.lane.clear_queue()), 'message')}.")


async def _quit(seat: Seat, argument: str) -> None:
    raise Leave


async def show_results(seat: Seat) -> None:
    """Print the results of the last round of calls, whole."""
    from lanework.runtime.toolkit import result_diff

    results = []
    for entry in map(to_json, reversed(await seat.lane.entries(limit=100))):
        role = entry.get("message", {}).get("role")
        if role == "tool_result":
            results.append(entry)
        elif role == "assistant" and results:
            break
    for entry in reversed(results):
        diff = result_diff(entry["message"])
        seat.call.out.say(*entry_lines(entry, full=True), *diff_lines(diff.text if diff else ""))
    if not results:
        seat.say("No tool has given a result lately.")


_COMMANDS = {
    "help": _Command("List the commands.", _help, yields=False),
    "model": _Command("List the models, or change to one.", settings.model, settings.model_choices),
    "thinking": _Command(
        "Show or set how hard the model thinks.", settings.thinking, settings.thinking_choices
    ),
    "cost": _Command("Show what this session has spent, and how full the context is.", settings.spending),
    "new": _Command("Start a new session. Any text after it is its name.", moving.new),
    "name": _Command("Name this session.", moving.rename),
    "sessions": _Command("List the recent sessions, or go to one.", moving.sessions, moving.session_choices),
    "tree": _Command("Show this session's branches, or go to a message.", moving.tree, moving.tree_choices),
    "undo": _Command("Take back the last run's changes, and then those of the one before.", undoing.undo),
    "compact": _Command(
        "Summarise the older conversation. Any text after it guides the summary.", _compact, yields=False
    ),
    "resume": _Command(
        "Send the paused messages, or go on from a run that failed or was aborted.", _resume, yields=False
    ),
    "drop": _Command("Take back the messages that are queued or paused.", _drop, yields=False),
    "quit": _Command(
        "Leave. An unfinished run goes on when the session is next opened.", _quit, yields=False
    ),
}
