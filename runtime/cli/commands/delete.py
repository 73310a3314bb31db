"""Deleting sessions, by their ids or by a rule."""

import re
import sys
from typing import Any

import click

from lanework.runtime import Runtime
from lanework.runtime._support.locations import is_url
from lanework.runtime.cli.commands.upkeep import size_on_disk
from lanework.runtime.cli.errors import COMPLETED, FAILED, CommandError
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import as_metadata
from lanework.runtime.cli.stdin_lines import read_line
from lanework.runtime.cli.text import counted, one_line

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _as_seconds(ctx: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([smhdw]?)", text)):
        raise click.BadParameter(f"{text!r:.40} is no length of time. Write it like 90d, 12h, 30m or 45s.")
    return float(found[1]) * _UNITS[found[2] or "s"]


@command()
@click.argument("session_ids", metavar="[SESSION]...", nargs=-1)
@click.option(
    "--idle-for", metavar="TIME", callback=_as_seconds, help="Those unused for this long, such as 90d or 12h."
)
@click.option(
    "--metadata",
    metavar="KEY=VALUE",
    multiple=True,
    callback=as_metadata,
    help="""Those with this item. May be repeated. user=7 is a number, and user='"7"' is text.""",
)
@click.option("--dry-run", is_flag=True, help="List them, and delete nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. Only a terminal is ever asked.")
async def delete(
    call: Invocation,
    session_ids: tuple[str, ...],
    idle_for: float | None,
    metadata: dict[str, Any],
    dry_run: bool,
    yes: bool,
) -> int:
    """Delete sessions for good, and give their space back to the disk. Forks keep what they share.

    Name the sessions, or choose them with --idle-for and --metadata, which pass over those that are running.

    A TIME ends in s, m, h, d or w.
    """
    has_rule = idle_for is not None or bool(metadata)
    if has_rule == bool(session_ids):
        raise click.UsageError("Either name the sessions, or choose them with --idle-for or --metadata.")
    ids = list(dict.fromkeys(session_ids))
    asks = not yes and sys.stdin and sys.stdin.isatty()
    before = size_on_disk(call.db)
    async with call.open() as runtime:
        await _require_stopped(call, runtime, ids)
        if has_rule and (dry_run or asks):
            await runtime.delete_sessions(metadata=metadata, idle_for=idle_for, dry_run=True, each=ids.append)
        if dry_run:
            call.out.say(*map(one_line, ids), f"Would delete {counted(len(ids), 'session')}.")
            return COMPLETED
        if asks and ids:
            call.out.note(
                f"Delete {counted(len(ids), 'session') if has_rule else ', '.join(ids)} for good? [y/N]"
            )
            if (await read_line() or "").strip().lower() not in ("y", "yes"):
                call.out.note("Nothing was deleted.")
                return FAILED
        count = len(ids)
        if not has_rule:
            for session_id in ids:
                await runtime.delete_session(session_id)
        elif ids or not asks:
            count = await runtime.delete_sessions(metadata=metadata, idle_for=idle_for)
        # Even if none matched, since an earlier command may have been killed before it came to this.
        await runtime.vacuum()
    freed = "" if is_url(call.db) else f"; freed {max(0, before - size_on_disk(call.db)):,} bytes"
    call.out.say(f"Deleted {counted(count, 'session')}{freed}.")
    return COMPLETED


async def _require_stopped(call: Invocation, runtime: Runtime, ids: list[str]) -> None:
    for session_id in ids:
        if (await (await call.session(runtime, session_id)).info()).status == "running":
            hint = f"Stop it first with: {call.hint('interrupt', session_id)}"
            raise CommandError(f"The session {session_id!r} is running, so nothing was deleted.", hint)
