import click

from lanework.runtime import Runtime, open_runtime
from lanework.runtime._support.locations import is_url
from lanework.runtime.cli.errors import COMPLETED, FAILED, WRONG_USAGE, CommandError
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import json_option
from lanework.runtime.cli.output import Line
from lanework.runtime.cli.text import counted, one_line, shell_word


@command()
@click.argument("target")
@click.argument("session_ids", metavar="[SESSION]...", nargs=-1)
@click.option("--move", is_flag=True, help="Remove each session from this database once TARGET has it.")
@json_option
async def copy(call: Invocation, target: str, session_ids: tuple[str, ...], move: bool, as_json: bool) -> int:
    """Copy sessions, by default all, to the database TARGET: a file or a postgresql:// URL.

    Unfinished runs go on in TARGET. A session that is being driven, or whose id TARGET has for a
    different one, is skipped, and the status is then 1.
    """
    if target in ("", ":memory:"):
        raise CommandError("TARGET must be a file or a postgresql:// URL.", status=WRONG_USAGE)
    call.farewell = "Interrupted. Each session was copied whole or not at all: run it again for the rest."
    async with call.open() as runtime:
        for session_id in session_ids:
            await call.session(runtime, session_id)
        async with open_runtime(target) as destination:
            if destination.location == runtime.location:
                raise CommandError("TARGET is the database itself.", "Name another.", status=WRONG_USAGE)
            report = await runtime.copy_sessions(destination, session_ids or None, move=move)
            shown = destination.location if is_url(target) else target
            unfinished = 0 if move else await _count_unfinished(runtime, set(report.copied))
            has_memory = bool(await runtime.memory_scopes(limit=1))
    if as_json:
        call.out.json({"copied": list(report.copied), "skipped": dict(report.skipped)})
    else:
        call.out.say(f"{'Moved' if move else 'Copied'} {counted(len(report.copied), 'session')} to {shown}.")
        call.out.note(*[one_line(f"Skipped {each}: {reason}.") for each, reason in report.skipped.items()])
    if has_memory:
        pipe = f"{call.hint('memory export')} | lanework memory import - --db {shell_word(shown)}"
        call.out.note(f"Memory belongs to no session, and was not copied. Copy it with: {pipe}")
    if unfinished:
        warning = (
            f"Warning: {counted(unfinished, 'session')} with unfinished runs can now be resumed in both"
            " databases, which would repeat their effects. Go on in only one."
        )
        call.out.note(Line(warning, "notice"))
    return FAILED if report.skipped else COMPLETED


async def _count_unfinished(runtime: Runtime, ids: set[str]) -> int:
    count, after = 0, None
    while page := await runtime.sessions(limit=500, after=after):
        count += sum([info.id in ids and info.status != "idle" for info in page])
        after = page[-1]
    return count
