"""The method table over POST, and frames and events as server-sent events."""

import functools
from typing import Any

import anyio
from attrs import evolve

from lanework.providers import UsageError, to_json
from lanework.runtime._protocol import messages
from lanework.runtime._protocol.caller import Caller
from lanework.runtime._protocol.errors import ProtocolError
from lanework.runtime._protocol.methods import door
from lanework.runtime.web.gate import Gate
from lanework.runtime.web.inspector.methods import TABLE as INSPECTOR_METHODS
from lanework.runtime.web.visit import Visit

# The inspector's own methods are added afterwards, so `protocol.info` does not list them.
METHODS = door() | INSPECTOR_METHODS


async def call_methods(gate: Gate, visit: Visit) -> None:
    caller = gate.caller(visit.request)
    await answer_calls(caller, await gate.read_json(visit.request), visit)


async def answer_calls(caller: Caller, message: Any, visit: Visit) -> None:
    """A batch takes effect in the order given, and its waits overlap."""
    batch = messages.unbatch(message)
    replies: list[messages.Json | None] = [None] * len(batch)

    async def handle(position: int, begun: anyio.Event) -> None:
        try:
            request = messages.read_request(batch[position])
        except ProtocolError as error:
            replies[position] = messages.failure(messages.id_of(batch[position]), error)
        else:
            reply = await METHODS.answer(request, evolve(caller, on_begun=begun.set))
            replies[position] = reply if request.wants_reply else None
        begun.set()

    async def work() -> None:
        async with anyio.create_task_group() as tasks:
            for position in range(len(batch)):
                tasks.start_soon(handle, position, begun := anyio.Event())
                await begun.wait()
        if wanted := [reply for reply in replies if reply is not None]:
            await visit.respond_json(wanted if isinstance(message, list) else wanted[0])
        else:
            await visit.respond(b"", None, 204)

    await visit.while_connected(work)


async def stream_frames(gate: Gate, visit: Visit) -> None:
    """Every connection starts with a snapshot, which replaces whatever a returning client had."""
    caller, params = subscriber(gate, visit, "frames.subscribe", "lane", "window")
    check = functools.partial(caller.open, params["session"], writes=False)
    lane = await (await check()).lane(params.get("lane", "main"), create=False)
    window, last = whole_number(params.get("window", "100"), "window"), _last_event_id(visit) or 0

    async def work() -> None:
        number = last
        async with lane.frames(window=window) as frames:
            await visit.open_stream()
            async for frame in frames:
                await visit.send_event(frame, id=(number := number + 1))

    await visit.while_connected(work, recheck=check)


async def stream_events(gate: Gate, visit: Visit) -> None:
    """A stored event's id is its sequence number, so a returning client misses and repeats none."""
    caller, params = subscriber(gate, visit, "events.subscribe", "after")
    check = functools.partial(caller.open, params["session"], writes=False)
    session, after = await check(), _last_event_id(visit)
    if after is None:
        after = (
            whole_number(params["after"], "after") if "after" in params else (await session.info()).last_event
        )

    async def work() -> None:
        async with session.events(after=after) as events:
            await visit.open_stream(id=after)
            async for event in events:
                await visit.send_event(to_json(event), id=event.seq)

    await visit.while_connected(work, recheck=check)


def subscriber(gate: Gate, visit: Visit, method: str, *optional: str) -> tuple[Caller, dict[str, Any]]:
    caller, params = gate.caller(visit.request), dict(visit.request.query_params)
    if "session" not in params or params.keys() - {"session", *optional}:
        raise UsageError(f"The query needs session=, and may also have {' and '.join(optional)}.")
    return evolve(caller, method=method, params=params), params


def _last_event_id(visit: Visit) -> int | None:
    given = visit.request.headers.get("last-event-id")
    return whole_number(given, "Last-Event-ID") if given else None


def whole_number(text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise UsageError(f"{what} must be a whole number, not {text!r:.80}.")
    return int(text)
