"""The table of commands. Nothing heavy is imported until one of them is called."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

import click

from lanework import runtime
from lanework.runtime.cli.errors import INTERRUPTED, WRONG_USAGE, CommandError
from lanework.runtime.cli.options import shared_options

# A command's name, its "module:function" in `commands`, and its line in the help.
COMMANDS = {
    "run": ("run:run", "Run one prompt to its answer."),
    "resume": ("resume:resume", "Continue interrupted runs and queued input."),
    "chat": ("chat:chat", "Talk to an agent; typing during a run steers it."),
    "code": ("code:code", "Work on this folder's project with the coding agent."),
    "worker": ("worker:worker", "Keep taking up work that no process is driving."),
    "sessions": ("listing:sessions", "List the sessions, newest first."),
    "show": ("show:show", "Print a conversation, and what it waits for."),
    "tree": ("tree:tree", "Draw a session's branches."),
    "search": ("listing:search", "Find the entries that hold some words."),
    "memory": ("memory:memory", "Read, edit, move or erase what agents remember."),
    "profiles": ("profiles:profiles", "Render a context profile, or compare their runs."),
    "schedules": ("schedules:schedules", "List the schedules, the next that is due first."),
    "quotas": ("quotas:quotas", "Show what each tenant or user has used of the quotas."),
    "steer": ("control:steer", "Add a message to a run in any process."),
    "interrupt": ("control:interrupt", "Stop a run in any process."),
    "approve": ("decisions:approve", "Let a waiting tool call run."),
    "deny": ("decisions:deny", "Refuse a waiting tool call."),
    "answer": ("decisions:answer", "Answer a tool's question."),
    "provide": ("decisions:provide", "Give the result of a client tool's call."),
    "settle": ("decisions:settle", "Say whether a call that was cut off took effect."),
    "call": ("effects:call_", "Call one of an agent's tools, with no model."),
    "undo": ("effects:undo", "Take back a run's calls."),
    "import": ("transfer:import_", "Read a Pi session file."),
    "export": ("transfer:export", "Write a session as a Pi file, Markdown or HTML."),
    "compact": ("upkeep:compact", "Summarise the older part of a conversation."),
    "check": ("check:check", "Verify the database, or that a deploy breaks no work."),
    "backup": ("upkeep:backup", "Copy the database while runs go on."),
    "copy": ("copy:copy", "Copy or move sessions to another database."),
    "delete": ("delete:delete", "Delete sessions and give their space back."),
    "experiment": ("experiment:experiment", "Compare variants of an agent over a set of cases."),
    "rpc": ("rpc:rpc", "Speak JSON-RPC on stdio, for hosts in other languages."),
    "acp": ("acp:acp", "Serve an agent to an editor, such as Zed."),
    "serve": ("serve:serve", "Serve the inspector and the HTTP API."),
    "devices": ("devices:devices", "List or revoke the devices paired for remote access."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, name = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(importlib.import_module(f"{__package__}.commands.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _short_endings():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _short_endings():
            return super().invoke(ctx)


@contextlib.contextmanager
def _short_endings() -> Iterator[None]:
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        hint = f"See: {error.ctx.command_path} --help" if error.ctx else None
        raise CommandError(error.format_message(), hint, status=WRONG_USAGE) from None
    except (KeyboardInterrupt, click.Abort):
        raise click.exceptions.Exit(INTERRUPTED) from None


def _print_version(ctx: click.Context, parameter: click.Parameter, wanted: bool) -> None:
    if wanted:
        from importlib.metadata import PackageNotFoundError

        try:
            click.echo(f"lanework {runtime.__version__}")
        except PackageNotFoundError:
            click.echo("lanework (version unknown: not installed as a package)")
        ctx.exit()


@click.group(
    "lanework",
    cls=_LazyGroup,
    params=shared_options(show_agent=True, show_loop=True),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 completed, 1 failed, 2 wrong usage, 3 waiting for a person, 130 interrupted.",
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and exit.",
)
def main(**_shared: Any) -> None:
    """Run LLM agent turns that survive a kill, and look after their sessions.

    The options below work before or after the command's name.
    """
