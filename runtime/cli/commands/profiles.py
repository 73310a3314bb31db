"""Rendering a context profile, and comparing the runs of each."""

import statistics
from collections import defaultdict
from typing import Any

import click

from lanework.lanes import RunRecord
from lanework.runtime import Runtime
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import json_option, lane_option, shared_options
from lanework.runtime.cli.tables import table

# By a figure's name in JSON: its heading and its format.
_COLUMNS = {
    "profile": ("PROFILE", "{}"),
    "runs": ("RUNS", "{:,}"),
    "failed": ("FAILED", "{:,}"),
    "aborted": ("ABORTED", "{:,}"),
    "mean_tokens": ("MEAN TOKENS", "{:,.0f}"),
    "mean_cost": ("MEAN COST", "${:,.4f}"),
    "median_seconds": ("MEDIAN SECONDS", "{:,.1f}"),
}


@command(agent="required")
@click.argument("name", required=False)
@click.option("--session", "session_id", metavar="ID", help="With this session's metadata, agent and memory.")
@lane_option
async def render(call: Invocation, name: str | None, session_id: str | None, lane_name: str) -> None:
    """Print the system prompt for the profile NAME, or for the one in effect. No model is asked."""
    if session_id is None:
        call.given["db"] = ":memory:"
    async with call.open(create=True) if session_id is None else call.open_to_look() as runtime:
        if session_id is None:
            lane = await (await runtime.session()).lane(lane_name)
        else:
            lane = await call.lane(runtime, session_id, lane_name)
        call.out.document(await lane.render_prompt(name) + "\n")


@command()
@click.option(
    "--last", type=click.IntRange(1), default=10_000, metavar="N", help="Of the newest N runs. [10000]"
)
@json_option
async def compare(call: Invocation, last: int, as_json: bool) -> None:
    """Sum up the runs that have ended, by the profile that they began with."""
    async with call.open() as runtime:
        by_profile = await _ended_runs(runtime, last)
    figures = [_figures(name, runs) for name, runs in sorted(by_profile.items())]
    if as_json:
        call.out.json(figures)
    elif figures:
        call.out.say(*table([heading for heading, _ in _COLUMNS.values()], [_row(each) for each in figures]))
    else:
        call.out.note("No run has ended.")


profiles = click.Group(
    "profiles",
    [render, compare],
    params=shared_options(show_agent=False, show_loop=False),
    help="Render a context profile, or compare their runs.",
)


async def _ended_runs(runtime: Runtime, last: int) -> dict[str, list[RunRecord]]:
    by_profile = defaultdict(list)
    for run in await runtime.runs(limit=last):
        if run.ended is not None:
            by_profile[run.profile or "default"].append(run)
    return by_profile


def _figures(name: str, runs: list[RunRecord]) -> dict[str, Any]:
    costs = [run.usage.cost for run in runs if run.usage.cost is not None]
    return {
        "profile": name,
        "runs": len(runs),
        "failed": sum(run.status == "failed" for run in runs),
        "aborted": sum(run.status == "aborted" for run in runs),
        "mean_tokens": statistics.fmean([run.usage.total for run in runs]),
        "mean_cost": statistics.fmean(costs) if len(costs) == len(runs) else None,
        "median_seconds": statistics.median([(run.ended or run.started) - run.started for run in runs]),
    }


def _row(figures: dict[str, Any]) -> list[str]:
    return [
        "unknown" if figures[name] is None else form.format(figures[name])
        for name, (_, form) in _COLUMNS.items()
    ]
