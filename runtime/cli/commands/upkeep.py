import os

import anyio
import click

from lanework.runtime import LaneBusy, SessionBusy
from lanework.runtime._store.backup import backup_as_it_is
from lanework.runtime._support.locations import NoDatabase, is_url
from lanework.runtime.cli.errors import WRONG_USAGE, CommandError
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import lane_option


@command(agent="required")
@click.argument("session_id", metavar="SESSION")
@click.option("--instructions", metavar="TEXT", help="What the summary should take care to keep.")
@lane_option
async def compact(call: Invocation, session_id: str, instructions: str | None, lane_name: str) -> None:
    """Have the model summarise the older part of SESSION. No entry is deleted."""
    async with call.open() as runtime:
        lane = await call.lane(runtime, session_id, lane_name)
        await call.use_model(lane)
        call.farewell = f"Interrupted. Finish the summary with: {call.resume_hint(session_id)}"
        before = await lane.stats()
        try:
            entry = await lane.compact(instructions=instructions)
        except (LaneBusy, SessionBusy):
            hint = f"Look at it with: {call.hint('show', session_id, lane=lane_name)}"
            raise CommandError(f"The session {session_id!r} has an unfinished run.", hint) from None
        after = await lane.stats()
    if entry is None:
        call.out.say("Nothing was compacted: the conversation is too short, or a hook declined.")
    else:
        call.out.say(f"Compacted from about {before.context_tokens:,} tokens to {after.context_tokens:,}.")


@command()
@click.argument("target", metavar="FILE")
async def backup(call: Invocation, target: str) -> None:
    """Copy the database to the new SQLite file FILE. Runs in other processes go on meanwhile."""
    if is_url(target):
        raise CommandError("A backup is a file.", "To fill a server, use: lanework copy", status=WRONG_USAGE)
    try:
        await anyio.to_thread.run_sync(backup_as_it_is, call.database, target)
    except NoDatabase:
        raise CommandError(
            f"There is no database at {call.db}.",
            "Name one with --db or LANEWORK_DB, or start one with: lanework run",
        ) from None
    call.out.say(f"Backed up {call.db} to {target} ({size_on_disk(target):,} bytes).")


def size_on_disk(database: str) -> int:
    paths = [os.path.realpath(os.path.expanduser(database)) + suffix for suffix in ("", "-wal")]
    return sum([os.path.getsize(path) for path in paths if os.path.exists(path)])
