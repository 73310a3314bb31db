from typing import Any

import click

from lanework.runtime import Lane
from lanework.runtime.cli.conversation import converse
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import lane_option, metadata_option


@command(agent="required")
@click.option("--session", "session_id", metavar="ID", help="The session to open or create. [default: new]")
@metadata_option
@lane_option
async def chat(call: Invocation, session_id: str | None, metadata: dict[str, Any], lane_name: str) -> int:
    """Talk to an agent. Typing during a run steers it, Ctrl-C aborts the run, and Ctrl-D leaves.

    Piped, each line is a message or an answer, and is sent when the one before it has been dealt with.
    """
    async with call.open(create=True) as runtime:
        session = await call.own_session(runtime, session_id, metadata)
        lane = await session.lane(lane_name)
        await call.use_model(lane)

        def again(lane: Lane) -> str:
            return call.hint("chat", lane=lane.name, drives=True, flags=("--session", lane.session_id))

        return await converse(call, runtime, lane, again=again, metadata=metadata or None)
