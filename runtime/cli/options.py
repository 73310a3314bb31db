"""The options that work both before and after a command's name, and others that several commands take."""

import json
from collections.abc import Collection
from typing import Any

import click

DEFAULT_DB = "lanework.db"
LOOPS = ("asyncio", "trio")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
events_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON event a line.")
lane_option = click.option(
    "--lane", "lane_name", default="main", metavar="NAME", help="The lane. [default: main]"
)


def as_metadata(ctx: click.Context, parameter: click.Parameter, items: tuple[str, ...]) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for item in items:
        key, equals, text = item.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{item!r:.40} is not KEY=VALUE.")
        if key in metadata:
            raise click.BadParameter(f"{key!r:.40} is given twice, and a session has one value for it.")
        try:
            metadata[key] = json.loads(text)
        except ValueError:
            metadata[key] = text
    return metadata


metadata_option = click.option(
    "--metadata",
    metavar="KEY=VALUE",
    multiple=True,
    callback=as_metadata,
    help="An item of the session's metadata, such as its tenant. May be repeated.",
)


def model_prefixes() -> str:
    from lanework.providers.vendors import ROUTES

    return ", ".join(dict.fromkeys([route.prefix for route in ROUTES]))


class _AgentOption(click.Option):
    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        """The prefixes are looked up only now, so that a command does not wait for their import."""
        record = super().get_help_record(ctx)
        if record is None or self.name != "model":
            return record
        return record[0], f"{record[1]} PROVIDER is one of {model_prefixes()}."


def shared_options(*, show_agent: bool, show_loop: bool, show: Collection[str] = ()) -> list[click.Parameter]:
    """Every command accepts them all, so that one shell alias serves for every command.

    `show` names those that the help lists even without `show_agent` or `show_loop`.
    """
    agent_options = {
        "--agent": ("FILE.py:NAME", "The Agent to run, also as MODULE:NAME. May be repeated."),
        "--model": ("PROVIDER/ID", "Replace the agent's model, or make a plain agent."),
        "--tools": ("NAMES", "Add any of read,write,edit,bash. All but read ask for approval."),
        "--mcp": ("FILE", "Add the MCP servers in this JSON file. Their tools ask for approval."),
        "--cwd": ("FOLDER", "Where the tools work. [default: the agent's folder, or this one]"),
        "--record": ("FILE", "Add every model request and its reply to this file."),
        "--replay": ("FILE", "Take the replies from a recording, and ask no model."),
    }
    return [
        click.Option(
            ["--db"],
            metavar="FILE|URL",
            help=f"A SQLite file or a postgresql:// URL. [default: LANEWORK_DB or {DEFAULT_DB}]",
        ),
        click.Option(
            ["--loop"],
            type=click.Choice(LOOPS),
            metavar="|".join(LOOPS),
            help="The event loop for tools and hooks. [default: the module's `loop`, or trio]",
            hidden=not (show_loop or "--loop" in show),
        ),
        *[
            _AgentOption(
                [name],
                metavar=metavar,
                help=text,
                hidden=not (show_agent or name in show),
                multiple=name == "--agent",
            )
            for name, (metavar, text) in agent_options.items()
        ],
    ]


def take_shared(arguments: dict[str, Any]) -> tuple[tuple[str, ...], dict[str, str]]:
    """Take the shared options out of a command's arguments: each --agent, and the others by name.

    Those after the command's name win over those before.
    """
    before: dict[str, Any] = {}
    context = click.get_current_context()
    while context.parent is not None:
        context = context.parent
        before = {name: value for name, value in context.params.items() if value not in (None, ())} | before
    given = {}
    for name in ("db", "loop", "model", "tools", "mcp", "cwd", "record", "replay"):
        after = arguments.pop(name)
        if (value := before.get(name) if after is None else after) is not None:
            given[name] = value
    if given.get("db") == "":
        raise click.UsageError("--db is empty. Name a file or a postgresql:// URL.")
    if "record" in given and "replay" in given:
        raise click.UsageError("Give --record or --replay, not both.")
    return arguments.pop("agent") or before.get("agent") or (), given
