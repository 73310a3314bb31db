import time

import click

from lanework.providers import to_json
from lanework.runtime import Schedule
from lanework.runtime.cli.errors import WRONG_USAGE, CommandError
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import json_option
from lanework.runtime.cli.tables import table
from lanework.runtime.cli.waiting import local_time

_PROMPT_SHOWN = 50
_OVERDUE_SECONDS = 60


@command()
@click.argument("session_id", metavar="[SESSION]", required=False)
@click.option("--remove", metavar="NAME", help="Remove this schedule of SESSION.")
@click.option("--lane", default="main", metavar="NAME", help="The lane to remove it from. [default: main]")
@click.option("--limit", type=click.IntRange(1), default=100, metavar="N", help="At most this many. [100]")
@json_option
async def schedules(
    call: Invocation, session_id: str | None, remove: str | None, lane: str, limit: int, as_json: bool
) -> None:
    """List the schedules of SESSION or of all sessions, the next that is due first."""
    if remove is not None:
        if session_id is None:
            raise click.UsageError("--remove needs a SESSION.")
        await _remove(call, session_id, lane, remove)
        return
    async with call.open() as runtime:
        if session_id is not None:
            await call.session(runtime, session_id)
        found = await runtime.schedules(session=session_id, limit=limit + 1)
    if as_json:
        call.out.json([to_json(each) for each in found[:limit]])
    elif not found:
        call.out.note("No schedules.")
    else:
        headings = ["NEXT", "SESSION", "LANE", "NAME", "WHEN", "MISSED", "PROMPT"]
        call.out.say(*table(headings, [_row(each) for each in found[:limit]]))
        if len(found) > limit:
            call.out.note("There are more; raise --limit to see them.")
        if found[0].due < time.time() - _OVERDUE_SECONDS:
            call.out.note("Some are overdue. They are sent while a worker with their agent is up.")


async def _remove(call: Invocation, session_id: str, lane: str, name: str) -> None:
    async with call.open() as runtime:
        if not await (await call.lane(runtime, session_id, lane)).unschedule(name):
            hint = f"List them with: {call.hint('schedules', session_id)}"
            raise CommandError(f"The lane {lane!r} has no schedule {name!r}.", hint, status=WRONG_USAGE)
    call.out.note("Removed.")


def _row(schedule: Schedule) -> list[str]:
    when = "once"
    if schedule.every is not None:
        when = f"every {schedule.every:,.10g} s"
    elif schedule.cron is not None:
        when = f"{schedule.cron} ({schedule.timezone})"
    prompt = schedule.prompt
    if len(prompt) > _PROMPT_SHOWN:
        prompt = prompt[: _PROMPT_SHOWN - 3] + "..."
    place = [schedule.session, schedule.lane, schedule.name]
    return [local_time(schedule.due), *place, when, schedule.missed, prompt]
