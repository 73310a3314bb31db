from collections import defaultdict

import click
from attrs import evolve

from lanework.lanes import Entry
from lanework.providers import to_json
from lanework.runtime._support.documents import holds_state
from lanework.runtime.cli.branches import walk
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import json_option
from lanework.runtime.cli.output import Line
from lanework.runtime.cli.text import one_line
from lanework.runtime.cli.transcript import entry_summary, handoff_lines


@command()
@click.argument("session_id", metavar="SESSION")
@json_option
async def tree(call: Invocation, session_id: str, as_json: bool) -> None:
    """Draw the entries of SESSION, with its branches, handoffs, labels and the tip of each lane."""
    async with call.open() as runtime:
        session = await call.session(runtime, session_id)
        # Tips first: while another process adds entries, each tip is then among those read.
        tips = {lane.name: lane.tip for lane in await session.lanes()}
        labels, entries = await session.labels(), await session.entries()
    if as_json:
        call.out.json({"lanes": tips, "labels": labels, "entries": list(map(to_json, entries))})
        return
    entries, shown_as = _without_state(entries)
    marks = defaultdict[str | None, list[str]](list)
    speakers: dict[str | None, str | None] = {}
    for entry in entries:
        speaker, agent = speakers.get(entry.parent_id), getattr(entry, "agent", None)
        marks[entry.id] += [line.text for line in handoff_lines(speaker, {"agent": agent})]
        speakers[entry.id] = agent or speaker
    for entry_id, label in labels.items():
        marks[shown_as.get(entry_id, entry_id)].append(f"[{label}]")
    for name, tip in tips.items():
        marks[shown_as.get(tip, tip)].append(f"<- {name}")
    lines = [Line(one_line(" ".join([session.id, *marks[None]])), "strong")]
    for rails, entry in walk(entries):
        text = one_line(" ".join([entry.id, entry_summary(to_json(entry)), *marks[entry.id]]))
        lines.append(Line(rails + text, "strong" if marks[entry.id] else "plain"))
    call.out.say(*lines)


def _without_state(entries: list[Entry]) -> tuple[list[Entry], dict[str | None, str | None]]:
    """Return the other entries, and for each that is left out, the one above that stands for it."""
    kept = []
    shown_as: dict[str | None, str | None] = {}
    for entry in entries:
        parent = shown_as.get(entry.parent_id, entry.parent_id)
        if holds_state(entry):
            shown_as[entry.id] = parent
        else:
            kept.append(evolve(entry, parent_id=parent))
    return kept, shown_as
