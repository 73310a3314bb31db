import click

from lanework.providers import to_json
from lanework.runtime import SessionInfo
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import json_option
from lanework.runtime.cli.tables import cost, table
from lanework.runtime.cli.waiting import local_time

_PAGE = 500
_STATUSES = ("running", "interrupted", "waiting", "idle", "unreadable")


@command()
@click.option("--status", type=click.Choice(_STATUSES), help="Only such sessions.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="At most this many. [default: all]")
@json_option
async def sessions(call: Invocation, status: str | None, limit: int | None, as_json: bool) -> None:
    """List the sessions, newest first."""
    found: list[SessionInfo] = []
    async with call.open() as runtime:
        after = None
        while len(found) != limit and (page := await runtime.sessions(limit=_PAGE, after=after)):
            after = page[-1].id
            found += [info for info in page if status in (None, info.status)]
            found = found[:limit]
    if as_json:
        call.out.json([to_json(info) for info in found])
    elif not found:
        call.out.note("No sessions.")
    else:
        rows = [_session_row(info) for info in found]
        call.out.say(*table(["SESSION", "STATUS", "UPDATED", "TOKENS", "COST", "NAME"], rows))


@command()
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@click.option("--session", "session_id", metavar="ID", help="Search this session only.")
@click.option("--limit", type=click.IntRange(1), default=20, metavar="N", help="At most this many. [20]")
@json_option
async def search(
    call: Invocation, words: tuple[str, ...], session_id: str | None, limit: int, as_json: bool
) -> None:
    """Find the entries that hold every word of TEXT, newest first."""
    async with call.open() as runtime:
        hits = await runtime.search(" ".join(words), session=session_id, limit=limit + 1)
    if as_json:
        call.out.json([to_json(hit) for hit in hits[:limit]])
    elif not hits:
        call.out.note("No matches.")
    else:
        rows = [[hit.session, hit.entry_id, local_time(hit.time), hit.snippet] for hit in hits[:limit]]
        call.out.say(*table(["SESSION", "ENTRY", "TIME", "TEXT"], rows))
        if len(hits) > limit:
            call.out.note("There are more matches; raise --limit to see them.")


def _session_row(info: SessionInfo) -> list[str]:
    tokens = f"{info.usage.total:,}"
    return [info.id, info.status, local_time(info.updated), tokens, cost(info.usage), info.name or ""]
