from collections import defaultdict

import click

from lanework.providers import to_json
from lanework.runtime.cli.branches import walk
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import json_option
from lanework.runtime.cli.output import Line
from lanework.runtime.cli.text import one_line
from lanework.runtime.cli.transcript import entry_summary


@command()
@click.argument("session_id", metavar="SESSION")
@json_option
async def tree(call: Invocation, session_id: str, as_json: bool) -> None:
    """Draw every entry of SESSION, with its branches, its labels and the tip of each lane."""
    async with call.open() as runtime:
        session = await call.session(runtime, session_id)
        # Tips first: while another process adds entries, each tip is then among those read.
        tips = {lane.name: lane.tip for lane in await session.lanes()}
        labels, entries = await session.labels(), await session.entries()
    if as_json:
        call.out.json({"lanes": tips, "labels": labels, "entries": list(map(to_json, entries))})
        return
    marks = defaultdict[str | None, list[str]](list)
    for entry_id, label in labels.items():
        marks[entry_id].append(f"[{label}]")
    for name, tip in tips.items():
        marks[tip].append(f"<- {name}")
    lines = [Line(one_line(" ".join([session.id, *marks[None]])), "strong")]
    for rails, entry in walk(entries):
        text = one_line(" ".join([entry.id, entry_summary(to_json(entry)), *marks[entry.id]]))
        lines.append(Line(rails + text, "strong" if marks[entry.id] else "plain"))
    call.out.say(*lines)
