"""Steering and stopping a run from outside. Neither command loads an agent or drives anything."""

from typing import Any

import anyio
import click

from lanework.hooks import Hook
from lanework.runtime import Agent, Lane
from lanework.runtime.cli.agents import load_agents
from lanework.runtime.cli.errors import COMPLETED, FAILED
from lanework.runtime.cli.inputs import text_or_stdin
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import lane_option
from lanework.runtime.cli.waiting import pending_lines


def _import_guards(call: Invocation, arguments: dict[str, Any]) -> None:
    """Text may have to pass an agent's `before_input` hooks. Stopping a run must not depend on its code."""
    if not (call.specs and (arguments.get("text") or arguments.get("then"))):
        return
    loaded = load_agents(call.specs)
    if any(hook.point == "before_input" for agent in loaded.agents for hook in _hooks_behind(agent)):
        call.agents, call.contexts, call.modules = loaded.agents, loaded.contexts, loaded.modules


def _hooks_behind(agent: Agent) -> list[Hook]:
    """Its own, and those of the agents that it may have handed the lane to."""
    others = [each.agent for each in agent.handoffs if isinstance(each.agent, Agent)]
    return [*agent.hooks, *[hook for other in others for hook in _hooks_behind(other)]]


@command(imports=_import_guards)
@click.argument("session_id", metavar="SESSION")
@click.argument("text", callback=text_or_stdin)
@lane_option
@click.option("--request-id", metavar="ID", help="Makes the command safe to repeat.")
async def steer(call: Invocation, session_id: str, text: str, lane_name: str, request_id: str | None) -> None:
    """Add TEXT to the run in SESSION, after its current tool calls. On an idle lane it starts a run.

    If the agent checks its input, give it with --agent FILE.py:NAME. The run still does not go on here.
    """
    async with call.open(auto_drive=False) as runtime:
        lane = await call.lane(runtime, session_id, lane_name)
        await lane.steer(text, request_id=request_id)
        call.out.say("queued")
        await note_what_follows(call, lane)


async def note_what_follows(call: Invocation, lane: Lane) -> None:
    """Say so when stored input or a decision will not take effect by itself."""
    operation = (await lane.lifecycle()).operation
    call.out.note(*pending_lines(call, lane.session_id, await lane.pending()))
    if operation is not None and operation.interrupted:
        hint = call.resume_hint(lane.session_id)
        call.out.note(f"No process is running this session. A worker will take it up, or use: {hint}")


@command(imports=_import_guards)
@click.argument("session_id", metavar="SESSION")
@click.option("--then", metavar="TEXT", help="Start a new run with TEXT in the stopped one's place.")
@lane_option
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=10.0,
    metavar="SECONDS",
    help="How long to wait for the turn to end. [default: 10]",
)
@click.option("--force", is_flag=True, help="Also end a run that a dead process left behind.")
async def interrupt(
    call: Invocation, session_id: str, then: str | None, lane_name: str, timeout: float, force: bool
) -> int:
    """Stop the turn in SESSION. Prints "served" once it has ended, or "refused" and the reason."""
    if then is not None and not then.strip():
        raise click.UsageError("The text of --then is empty.")
    async with call.open(auto_drive=False) as runtime:
        lane = await call.lane(runtime, session_id, lane_name)
        operation = (await lane.lifecycle()).operation
        if operation is None:
            call.out.say("refused: no active turn")
            return FAILED
        if operation.interrupted and not force:
            call.out.say("refused: not running")
            call.out.note(f"End the stored run with --force, or go on with: {call.resume_hint(session_id)}")
            return FAILED
        call.farewell = "Interrupted. The request to stop may already be stored."
        with anyio.move_on_after(timeout) as deadline:
            verdict = await lane.interrupt(operation.id, reason="outside interrupt", then=then)
        if deadline.cancelled_caught:
            call.out.say(f"unconfirmed: the turn has not ended after {timeout:g} s")
            call.out.note("The request is stored, and takes effect when the running process next responds.")
            return FAILED
        if verdict != "aborted":
            call.out.say("refused: no active turn")
            return FAILED
        call.out.say("served")
        await note_what_follows(call, lane)
        return COMPLETED
