"""Calling a tool with no model, and taking calls back."""

import secrets
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import anyio
import click

from lanework.providers import to_json
from lanework.runtime import Lane, UndoReport
from lanework.runtime.cli.commands.decisions import as_arguments, by_option, session_argument
from lanework.runtime.cli.driving import settle
from lanework.runtime.cli.errors import COMPLETED, FAILED, WAITING
from lanework.runtime.cli.inputs import login_name
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import json_option, lane_option, metadata_option
from lanework.runtime.cli.output import Line
from lanework.runtime.cli.text import one_line
from lanework.runtime.cli.transcript import call_text
from lanework.runtime.cli.waiting import pending_lines

_T = TypeVar("_T")
_LOOK_SECONDS = 0.1
_MOST_SHOWN = 200
# For each part of a report: its heading, and that of a dry run.
_HEADINGS = {
    "undone": ("Undone:", "Would be undone:"),
    "failed": ("The undo failed:", "The undo has failed, or would:"),
    "no_undo": ("Still in effect, since there is no undo:", "Would stay in effect, since there is no undo:"),
    "unknown": ("Unknown:", "Unknown:"),
}


@command(agent="required")
@session_argument
@click.argument("name", metavar="TOOL")
@click.argument("args", metavar="[JSON]", required=False, callback=as_arguments)
@metadata_option
@lane_option
@click.option("--request-id", metavar="ID", help="Makes the command safe to repeat.")
@by_option
@json_option
async def call_(
    call: Invocation,
    session_id: str,
    name: str,
    args: dict[str, Any] | None,
    metadata: dict[str, Any],
    lane_name: str,
    request_id: str | None,
    by: str | None,
    as_json: bool,
) -> int:
    """Call the agent's TOOL with the arguments JSON, or - for standard input, and print its result.

    No model is asked or told. Hooks and approvals apply, and the call is stored in SESSION, which is made if
    it is new. The status is 1 if the result is an error, and 3 if the call waits.
    """
    request_id = request_id or f"call-{secrets.token_hex(4)}"
    again = f"For its result, repeat this command with --request-id {request_id}"
    call.farewell = f"Interrupted. The call may be stored. {again}"
    async with call.open(create=True) as runtime:
        lane = await (await call.own_session(runtime, session_id, metadata)).lane(lane_name)
        make = partial(lane.call, name, args, request_id=request_id, by=by or login_name())
        result = await _unless_waiting(call, lane, make)
    if result is None:
        call.out.note(again)
        return WAITING
    if as_json:
        call.out.json(to_json(result))
    elif result.is_error:
        call.out.note(Line(f"{result.name} failed: {result.text}", "error"))
    else:
        call.out.document(result.text.removesuffix("\n") + "\n")
    return FAILED if result.is_error else COMPLETED


@command(agent="required")
@session_argument
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--to", "entry_id", metavar="ENTRY", help="Take back all calls since this entry.")
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
@click.option("--retry-failed", is_flag=True, help="Try the undos that have failed once more.")
@lane_option
@by_option
@json_option
async def undo(
    call: Invocation,
    session_id: str,
    run_id: str | None,
    entry_id: str | None,
    dry_run: bool,
    retry_failed: bool,
    lane_name: str,
    by: str | None,
    as_json: bool,
) -> int:
    """Take back the calls of RUN, by default the last run, newest first. RUN may also be a host's call.

    Each is undone at most once, so the command is safe to repeat. The status is 1 if an undo failed or the
    fate of a call is unknown, and 3 if an undo waits.
    """
    call.farewell = "Interrupted. Repeat this command to go on."
    async with call.open_to_look() if dry_run else call.open() as runtime:
        lane = await call.lane(runtime, session_id, lane_name)
        take_back = partial(
            lane.undo, run_id, to=entry_id, dry_run=dry_run, retry_failed=retry_failed, by=by or login_name()
        )
        report = await (take_back() if dry_run else _unless_waiting(call, lane, take_back))
    if report is None:
        call.out.note("For its report, repeat this command afterwards.")
        return WAITING
    if as_json:
        call.out.json(to_json(report))
    else:
        call.out.say(*list(_report_lines(report, dry_run)) or [Line("Nothing to undo.")])
    return FAILED if (report.failed or report.unknown) and not dry_run else COMPLETED


def _report_lines(report: UndoReport, dry_run: bool) -> Iterator[Line]:
    for status, headings in _HEADINGS.items():
        if calls := getattr(report, status):
            yield Line(headings[dry_run], "strong")
        for each in calls:
            shown = one_line(call_text(each.tool, each.args), _MOST_SHOWN)
            if each.detail and status != "no_undo":
                shown += f": {one_line(each.detail, _MOST_SHOWN)}"
            yield Line(f"  {shown}")


async def _unless_waiting(call: Invocation, lane: Lane, work: Callable[[], Awaitable[_T]]) -> _T | None:
    """Return what `work` does, or else say what the lane has come to wait for. The work stays stored."""
    results: list[_T] = []

    async def watch() -> None:
        before = None
        # It looks twice, since at the first look the work may not have been stored or read back yet.
        while True:
            await anyio.sleep(_LOOK_SECONDS)
            await settle(lane)
            if (pending := await lane.pending()) and pending == before:
                call.out.note(*pending_lines(call, lane.session_id, pending))
                tasks.cancel_scope.cancel()
            before = pending

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch)
        results.append(await work())
        tasks.cancel_scope.cancel()
    return next(iter(results), None)
