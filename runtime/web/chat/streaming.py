"""Sending one run's events to a chat client, and ending the stream in its protocol's way on an error."""

from collections.abc import Awaitable, Callable, Iterable

from starlette.requests import ClientDisconnect

from lanework.runtime._protocol.errors import error_object
from lanework.runtime._protocol.messages import Json
from lanework.runtime.web.chat.thread import Thread
from lanework.runtime.web.visit import Visit

Send = Callable[[Iterable[Json]], Awaitable[None]]


async def stream(
    visit: Visit,
    thread: Thread,
    work: Callable[[Send], Awaitable[None]],
    failure: Callable[[str, str], Json],
    headers: dict[str, str] | None = None,
) -> None:
    """Run `work` while the client is there. `failure` makes an event of an error's message and type."""

    async def send(events: Iterable[Json]) -> None:
        for event in events:
            await visit.send_event(event)

    await visit.open_stream(headers=headers)
    try:
        await visit.while_connected(lambda: work(send), recheck=thread.recheck)
    except ClientDisconnect:
        raise
    except Exception as error:
        problem = error_object(error)
        await visit.send_event(failure(problem["message"], problem["data"]["type"]))
