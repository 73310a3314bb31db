"""The one way in which a command starts a chat. Its parts are in `chat/`."""

import sys
from collections.abc import Callable
from typing import Any

from lanework.runtime import Lane, Runtime
from lanework.runtime.cli.chat.piped import chat_line_by_line
from lanework.runtime.cli.chat.seat import Seat
from lanework.runtime.cli.chat.talk import Talk
from lanework.runtime.cli.errors import COMPLETED
from lanework.runtime.cli.invocation import Invocation


async def converse(
    call: Invocation,
    runtime: Runtime,
    lane: Lane,
    *,
    again: Callable[[Lane], str],
    metadata: dict[str, Any] | None = None,
    first: str | None = None,
) -> int:
    """Talk on `lane` until the person leaves, on a terminal or line by line, and return the exit status.

    Args:
        again: Gives the command line that comes back to a lane. The person may move to another session.
        metadata: What the sessions of this conversation have in common, such as their project. `/new` gives
            it to a new session, and `/sessions` and the input history look only at those that have it.
        first: A message to begin with, as if it had been typed.
    """
    session = await runtime.session(lane.session_id, create=False)
    talk = Talk(Seat(call, runtime, session, lane, again, metadata))
    talk.seat.renew_farewell()
    if not (sys.stdin and sys.stdin.isatty() and call.out.is_terminal):
        return await chat_line_by_line(talk, first)

    # Drawing takes a while to import, and a pipe has no use for it.
    from lanework.runtime.cli.chat.on_terminal import chat_on_terminal

    await chat_on_terminal(talk, first)
    call.out.note(call.farewell)
    return COMPLETED
