"""Ending a call's wait. With an agent the run goes on here; without, the decision is stored."""

import contextlib
import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

import click

from lanework.lanes import Pending
from lanework.runtime import Done, Lane, NotDone, RunResult, Runtime, Submission
from lanework.runtime._support.request_events import RequestEvent
from lanework.runtime.cli.commands.control import note_what_follows
from lanework.runtime.cli.driving import drive, top_lane, top_lanes
from lanework.runtime.cli.errors import COMPLETED, WRONG_USAGE, CommandError
from lanework.runtime.cli.inputs import login_name, text_or_stdin
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.live import printing_events
from lanework.runtime.cli.options import events_option

_Decide = Callable[[Lane, Pending], Awaitable[Submission]]
_REQUEST_ID = re.compile("(question|approval|tool)_[0-9a-f_-]{6,}")


session_argument = click.argument("session_id", metavar="SESSION")
_id_argument = click.argument("request_id", metavar="[ID]", required=False)
by_option = click.option("--by", metavar="NAME", help="Whose name is recorded. [default: your login name]")


def as_arguments(ctx: click.Context, parameter: click.Parameter, text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    try:
        args = json.loads(text_or_stdin(ctx, parameter, text))
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"This is not JSON: {error}.") from None
    if not isinstance(args, dict):
        raise click.BadParameter("""Give all the arguments as one object, such as '{"cents": 500}'.""")
    return args


@command(agent="optional")
@session_argument
@_id_argument
@click.option(
    "--args",
    metavar="JSON",
    callback=as_arguments,
    help="All the arguments to run it with, in place of the model's. With -, from standard input.",
)
@click.option("--always", is_flag=True, help="Also allow this tool for the rest of the session.")
@by_option
@events_option
async def approve(
    call: Invocation,
    session_id: str,
    request_id: str | None,
    args: dict[str, Any] | None,
    always: bool,
    by: str | None,
    as_json: bool,
) -> int:
    """Let the call ID run, by default the only one that waits. With --agent, the run goes on here."""

    async def decide(lane: Lane, request: Pending) -> Submission:
        return await lane.approve(request.id, by=by or login_name(), always=always, args=args)

    return await _decide(call, session_id, "approval", request_id, decide, "approved", as_json)


@command(agent="optional")
@session_argument
@_id_argument
@click.option("--reason", metavar="TEXT", help="What the model is told.")
@by_option
@events_option
async def deny(
    call: Invocation,
    session_id: str,
    request_id: str | None,
    reason: str | None,
    by: str | None,
    as_json: bool,
) -> int:
    """Refuse the call ID, by default the only one that waits. With --agent, the run goes on here."""

    async def decide(lane: Lane, request: Pending) -> Submission:
        return await lane.deny(request.id, reason=reason, by=by or login_name())

    return await _decide(call, session_id, "approval", request_id, decide, "denied", as_json)


@command(agent="optional")
@session_argument
@click.argument("words", metavar="[ID] ANSWER...", nargs=-1, required=True)
@by_option
@events_option
async def answer(
    call: Invocation, session_id: str, words: tuple[str, ...], by: str | None, as_json: bool
) -> int:
    """Answer the question ID, by default the only one that waits. With --agent, the run goes on here.

    For a question that takes several answers, give each as an argument of its own.
    """
    request_id = words[0] if _REQUEST_ID.fullmatch(words[0]) else None
    choices = words[1:] if request_id else words
    if not choices:
        raise click.UsageError("The answer is missing.")

    async def decide(lane: Lane, request: Pending) -> Submission:
        given = list(choices) if request.multiple else " ".join(choices)
        return await lane.answer(request.id, given, by=by or login_name())

    return await _decide(call, session_id, "question", request_id, decide, "answered", as_json)


@command(agent="optional")
@session_argument
@click.argument("words", metavar="[ID] RESULT", nargs=-1, required=True)
@click.option("--error", "is_error", is_flag=True, help="Tell the model that the call failed.")
@by_option
@events_option
async def provide(
    call: Invocation, session_id: str, words: tuple[str, ...], is_error: bool, by: str | None, as_json: bool
) -> int:
    """Give the result of the client tool's call ID, by default the only one that waits.

    RESULT is text, or - for standard input. With --agent, the run goes on here.
    """
    *named, text = words
    if len(named) > 1 or (not named and _REQUEST_ID.fullmatch(text)):
        raise click.UsageError("Give the result as one argument, in quotes.")
    result = text_or_stdin(click.get_current_context(), None, text)

    async def decide(lane: Lane, request: Pending) -> Submission:
        return await lane.provide(request.id, result, is_error=is_error, by=by or login_name())

    return await _decide(call, session_id, "tool", next(iter(named), None), decide, "provided", as_json)


@command(agent="optional")
@session_argument
@_id_argument
@click.option("--done", is_flag=True, help="It took effect.")
@click.option("--not-done", is_flag=True, help="It took no effect, so run it again.")
@click.option("--unknown", is_flag=True, help="Nobody can tell, and the model is told so.")
@click.option("--result", metavar="TEXT", help="With --done, what the tool would have returned.")
@by_option
@events_option
async def settle(
    call: Invocation,
    session_id: str,
    request_id: str | None,
    done: bool,
    not_done: bool,
    unknown: bool,
    result: str | None,
    by: str | None,
    as_json: bool,
) -> int:
    """Say whether the cut-off call ID took effect, by default the only one that waits.

    With --agent, the run goes on here.
    """
    if done + not_done + unknown != 1:
        raise click.UsageError("Give one of --done, --not-done and --unknown.")
    if result is not None and not done:
        raise click.UsageError("Only a call that is --done has a --result.")
    verdict: Done | NotDone | None = NotDone() if not_done else None
    if done:
        verdict = Done() if result is None else Done(text_or_stdin(click.get_current_context(), None, result))

    async def decide(lane: Lane, request: Pending) -> Submission:
        return await lane.settle(request.id, verdict, by=by or login_name())

    return await _decide(call, session_id, "outcome", request_id, decide, "settled", as_json)


async def _decide(
    call: Invocation,
    session_id: str,
    kind: str,
    request_id: str | None,
    decide: _Decide,
    done: str,
    as_json: bool,
) -> int:
    async def start() -> RunResult:
        await call.use_model(lane)
        return await (await decide(lane, request)).result()

    async with call.open() as runtime:
        lane, request = await _find(call, runtime, session_id, kind, request_id)
        if call.agents:
            if (agent := (await lane.state()).agent) not in runtime.agents:
                raise CommandError(
                    f"The run belongs to the agent {agent!r}, which was not given, so nothing was {done}.",
                    "Give that --agent, or none to only store the decision.",
                    status=WRONG_USAGE,
                )
            return await drive(call, runtime, lane, start, as_json=as_json)
        session = await runtime.session(session_id, create=False)
        async with printing_events(call.out, session, []) if as_json else contextlib.nullcontext():
            await decide(lane, request)
        if not as_json:
            call.out.say(f"{done} {request.id}")
        await note_what_follows(call, lane)
        return COMPLETED


async def _find(
    call: Invocation, runtime: Runtime, session_id: str, kind: str, request_id: str | None
) -> tuple[Lane, Pending]:
    session = await call.session(runtime, session_id)
    found = [
        (lane, request)
        for lane in await top_lanes(session)
        for request in await lane.pending()
        if request.kind == kind and request_id in (None, request.id)
    ]
    hint = f"See what it waits for with: {call.hint('show', session_id)}"
    noun = "client call" if kind == "tool" else kind
    if len(found) > 1:
        ids = ", ".join([f"{request.id} ({request.tool})" for _, request in found])
        raise CommandError(f"{len(found)} {noun}s are waiting. Name one: {ids}.", hint, status=WRONG_USAGE)
    if found:
        return found[0]
    # A decision may be repeated, as after a kill, so look among those that are settled.
    after = 0
    while request_id is not None and (page := await session.past_events(after=after, limit=1000)):
        after = page[-1].seq or after
        for event in page:
            if not isinstance(event, RequestEvent):
                continue
            if (event.request.id, event.request.kind) == (request_id, kind):
                return await top_lane(session, event.request.lane), event.request
    # The decision may have been made already, by a command that lacked --agent.
    for lane in await top_lanes(session):
        operation = (await lane.lifecycle()).operation
        if operation is not None and operation.interrupted:
            hint = f"No process is running it. Go on with: {call.resume_hint(session_id)}"
    what = f"{noun} {request_id!r}" if request_id else f"{noun} waiting"
    raise CommandError(f"The session {session_id!r} has no {what}.", hint)
