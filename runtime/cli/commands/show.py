import click

from lanework.providers import to_json
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.live import snapshot
from lanework.runtime.cli.options import json_option
from lanework.runtime.cli.output import Line
from lanework.runtime.cli.own_calls import OwnCalls
from lanework.runtime.cli.tables import cost
from lanework.runtime.cli.text import one_line
from lanework.runtime.cli.transcript import Narrator, ending_line, entry_lines, handoff_lines
from lanework.runtime.cli.waiting import pending_lines


@command()
@click.argument("session_id", metavar="SESSION")
@click.option("--lane", "lane_name", metavar="NAME", help="The lane. [default: main, or else the first]")
@click.option("--last", type=click.IntRange(1), metavar="N", help="Only the last N entries.")
@click.option("--full", is_flag=True, help="Include thinking and documents, and cut nothing short.")
@json_option
async def show(
    call: Invocation, session_id: str, lane_name: str | None, last: int | None, full: bool, as_json: bool
) -> None:
    """Print the conversation of SESSION, what is under way, and what it waits for."""
    async with call.open() as runtime:
        session = await call.session(runtime, session_id)
        info = await session.info()
        if lane_name is None and info.lanes:
            lane_name = "main" if "main" in info.lanes else info.lanes[0]
        lane = None if lane_name is None else await session.lane(lane_name, create=False)
        entries = [to_json(entry) for entry in await lane.entries(limit=last)] if lane else []
        pending = await lane.pending() if lane else []
        queued = (await lane.lifecycle()).queued if lane else ()
        now, own = Narrator(), OwnCalls(full=full)
        if lane is not None:
            await own.read(
                runtime, session, lane.name, since=entries[0]["time"] if last and entries else None
            )
            now.fold(await snapshot(lane, 1))
    run = now.view.get("run")
    if as_json:
        described = {"lane": lane_name, "run": run, "entries": entries, "calls": list(own.calls.values())}
        described |= {"agent": now.view.get("agent"), "documents": now.view.get("documents", {})}
        waiting = {"pending": list(map(to_json, pending)), "queued": list(map(to_json, queued))}
        call.out.json(to_json(info) | described | waiting)
        return
    facts = [
        info.id,
        info.name or "",
        info.status,
        f"{info.usage.total:,} tokens",
        f"cost {cost(info.usage)}",
    ]
    if len(info.lanes) > 1:
        facts.append(f"lane {lane_name} (of {', '.join(info.lanes)})")
    lines = [Line(one_line(", ".join(filter(None, facts))), "faint")]
    speaker = None
    for entry in entries:
        lines += handoff_lines(speaker, entry) + entry_lines(entry, full=full, below=own.lines_below)
        speaker = entry.get("agent") or speaker
    if by_host := list(own.lines_below(None)):
        lines += [Line("[Calls that the host made]", "notice"), *by_host]
    lines += now.live(100_000, 100_000)
    if run and (ending := ending_line(run)):
        lines.append(ending)
    if info.status == "interrupted":
        lines.append(Line(f"No process is running this. Go on with: {call.resume_hint(info.id)}", "notice"))
    call.out.say(*lines, *pending_lines(call, info.id, pending))
