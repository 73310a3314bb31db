"""The method table over POST, and frames and events as server-sent events."""

import functools
from typing import Any

import anyio
from attrs import evolve

from lanework.providers import UsageError, to_json
from lanework.runtime.rpc import messages
from lanework.runtime.rpc.caller import Caller
from lanework.runtime.rpc.errors import ProtocolError
from lanework.runtime.rpc.methods import door
from lanework.runtime.web.exchange import Exchange
from lanework.runtime.web.gate import Gate

METHODS = door()


async def call_methods(gate: Gate, exchange: Exchange) -> None:
    """A batch takes effect in the order given, and its waits overlap."""
    caller = gate.caller(exchange.request)
    message = await gate.read_json(exchange.request)
    batch = messages.unbatch(message)
    replies: list[messages.Json | None] = [None] * len(batch)

    async def handle(position: int, begun: anyio.Event) -> None:
        try:
            call = messages.read_call(batch[position])
        except ProtocolError as error:
            replies[position] = messages.failure(messages.id_of(batch[position]), error)
        else:
            reply = await METHODS.answer(call, evolve(caller, on_begun=begun.set))
            replies[position] = reply if call.wants_reply else None
        begun.set()

    async def work() -> None:
        async with anyio.create_task_group() as tasks:
            for position in range(len(batch)):
                tasks.start_soon(handle, position, begun := anyio.Event())
                await begun.wait()
        if wanted := [reply for reply in replies if reply is not None]:
            await exchange.respond_json(wanted if isinstance(message, list) else wanted[0])
        else:
            await exchange.respond(b"", None, 204)

    await exchange.while_connected(work)


async def stream_frames(gate: Gate, exchange: Exchange) -> None:
    """Every connection starts with a snapshot, which replaces whatever a returning client had."""
    caller, params = _subscriber(gate, exchange, "frames.subscribe", "lane", "window")
    check = functools.partial(caller.open, params["session"], writes=False)
    lane = await (await check()).lane(params.get("lane", "main"), create=False)
    window, last = _number(params.get("window", "100"), "window"), _last_event_id(exchange) or 0

    async def work() -> None:
        number = last
        async with lane.frames(window=window) as frames:
            await exchange.open_stream()
            async for frame in frames:
                await exchange.send_event(frame, id=(number := number + 1))

    await exchange.while_connected(work, recheck=check)


async def stream_events(gate: Gate, exchange: Exchange) -> None:
    """A stored event's id is its sequence number, so a returning client misses and repeats none."""
    caller, params = _subscriber(gate, exchange, "events.subscribe", "after")
    check = functools.partial(caller.open, params["session"], writes=False)
    session, after = await check(), _last_event_id(exchange)
    if after is None:
        after = _number(params["after"], "after") if "after" in params else (await session.info()).last_event

    async def work() -> None:
        async with session.events(after=after) as events:
            await exchange.open_stream(id=after)
            async for event in events:
                await exchange.send_event(to_json(event), id=event.seq)

    await exchange.while_connected(work, recheck=check)


def _subscriber(gate: Gate, exchange: Exchange, method: str, *optional: str) -> tuple[Caller, dict[str, Any]]:
    caller, params = gate.caller(exchange.request), dict(exchange.request.query_params)
    if "session" not in params or params.keys() - {"session", *optional}:
        raise UsageError(f"The query needs session=, and may also have {' and '.join(optional)}.")
    return evolve(caller, method=method, params=params), params


def _last_event_id(exchange: Exchange) -> int | None:
    given = exchange.request.headers.get("last-event-id")
    return _number(given, "Last-Event-ID") if given else None


def _number(text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise UsageError(f"{what} must be a whole number, not {text!r:.80}.")
    return int(text)
