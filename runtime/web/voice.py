"""Voice calls over a websocket: audio as binary messages, and all else as JSON."""

import base64
import contextlib
import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import anyio
from attrs import evolve, frozen
from starlette.requests import Request
from starlette.routing import WebSocketRoute
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from lanework.providers import UsageError, to_json
from lanework.runtime import InputRefused, Lane, LimitExceeded
from lanework.runtime._protocol import messages
from lanework.runtime._protocol.errors import ProtocolError, error_object
from lanework.runtime._support.error_groups import first_error
from lanework.runtime.voice import CallEnded, VoiceCall, VoiceEvent, VoiceModel, open_voice
from lanework.runtime.web import visit
from lanework.runtime.web.gate import Gate

PROTOCOL = "lanework.voice"
# A page cannot set a websocket's headers, and a URL ends up in logs, so its token comes as a subprotocol.
_TOKEN_PREFIX = "lanework.token."
_MOST_MESSAGE_BYTES = 2**20
# How long a client that has stopped reading gets to take the last messages.
_GOODBYE_SECONDS = 5.0
_MOST_WAITING_TEXTS = 8

_Action = Callable[[], Awaitable[None]]


def voice_route(gate: Gate, model: VoiceModel, options: Mapping[str, Any]) -> WebSocketRoute:
    if not isinstance(model, VoiceModel):
        raise UsageError(f"voice must be a VoiceModel, not {model!r:.80}.")
    if unknown := options.keys() - (inspect.signature(open_voice).parameters.keys() - {"lane", "model"}):
        raise UsageError(f"voice_options has {min(unknown)!r:.80}, which is no option of open_voice.")
    return WebSocketRoute("/voice", _Endpoint(gate, model, dict(options)))


@frozen
class _Endpoint:
    gate: Gate
    model: VoiceModel
    options: dict[str, Any]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        socket, request = WebSocket(scope, receive, send), _as_request(scope)
        with contextlib.suppress(WebSocketDisconnect, OSError):
            try:
                self.gate.check_source(request)
            except ProtocolError:
                await socket.close()
                return
            # A page learns nothing from a refused handshake, so any other refusal comes as a message.
            await socket.accept(PROTOCOL if PROTOCOL in scope.get("subprotocols", ()) else None)
            try:
                await self._serve(socket, request)
            except Exception as error:
                if not isinstance(cause := first_error(error), WebSocketDisconnect | OSError):
                    assert isinstance(cause, Exception)
                    await _say_goodbye(socket, {"type": "failure", "error": error_object(cause)}, 1008)

    async def _serve(self, socket: WebSocket, request: Request) -> None:
        caller, params = self.gate.caller(request), dict(request.query_params)
        if "session" not in params or params.keys() - {"session", "lane"}:
            raise UsageError("The query needs session=, and may also have lane=.")
        caller = evolve(caller, method="voice.open", params=params)
        session = await caller.open(params["session"], writes=True, create_with={})
        lane: Lane = await session.lane(params.get("lane", "main"))

        async def recheck() -> None:
            while True:
                await anyio.sleep(visit.KEEP_ALIVE)
                await caller.open(params["session"], writes=True)

        async with open_voice(lane, self.model, **self.options) as call:
            await _send(socket, {"type": "started", "id": call.id, "sample_rate": call.sample_rate})
            await _until_one_ends(
                lambda: _send_events(socket, call), lambda: _take_input(socket, call), recheck
            )
        assert call.end is not None
        await _say_goodbye(socket, _as_json(call.end), 1000)


def _as_request(scope: Scope) -> Request:
    """The gate and the host's `authorize` judge the handshake as the GET request that it is."""
    headers = list(scope["headers"])
    for offered in scope.get("subprotocols", ()):
        if offered.startswith(_TOKEN_PREFIX):
            with contextlib.suppress(ValueError):
                token = base64.urlsafe_b64decode(offered.removeprefix(_TOKEN_PREFIX) + "==")
                headers.insert(0, (b"authorization", b"Bearer " + token))
    scheme = scope.get("scheme", "ws").replace("ws", "http")
    return Request({**scope, "type": "http", "method": "GET", "scheme": scheme, "headers": headers})


async def _until_one_ends(*functions: Callable[[], Awaitable[None]]) -> None:
    async def run(function: Callable[[], Awaitable[None]]) -> None:
        await function()
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        for function in functions:
            tasks.start_soon(run, function)


async def _send_events(socket: WebSocket, call: VoiceCall) -> None:
    stream = None
    async for event in call:
        if event.type == "ended":
            return
        if event.type != "audio" or event.stream != stream:
            await _send(socket, _as_json(event))
        if event.type == "audio":
            stream = event.stream
            await socket.send_bytes(event.pcm)


async def _take_input(socket: WebSocket, call: VoiceCall) -> None:
    """Typed text waits for hooks and a commit, so it takes its turn aside from the audio."""
    later, waiting = anyio.create_memory_object_stream[_Action](_MOST_WAITING_TEXTS)

    async def work_off() -> None:
        with waiting:
            async for action in waiting:
                await _try(socket, action)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(work_off)
        with later:
            while (message := await socket.receive())["type"] != "websocket.disconnect":
                data = message.get("bytes") or message.get("text") or b""
                if len(data) > _MOST_MESSAGE_BYTES:
                    limit = f"{_MOST_MESSAGE_BYTES:,} bytes"
                    raise LimitExceeded(f"A message is longer than the limit of {limit}.")
                await _try(socket, partial(_obey, call, data, later.send))
        # What was typed before the client left is still stored, unless a hook will not answer.
        tasks.cancel_scope.deadline = anyio.current_time() + _GOODBYE_SECONDS
    raise WebSocketDisconnect


async def _try(socket: WebSocket, action: _Action) -> None:
    try:
        await action()
    except CallEnded:
        pass
    except (UsageError, InputRefused, ProtocolError) as error:
        await _send(socket, {"type": "rejected", "error": error_object(error)})


async def _obey(call: VoiceCall, data: bytes | str, put_off: Callable[[_Action], Awaitable[None]]) -> None:
    if isinstance(data, bytes):
        await call.send_audio(data)
        return
    match messages.decode(data.encode()):
        case {"type": "played", "stream": stream, "samples": samples}:
            await call.played(stream, samples)
        case {"type": "text", "text": str(text)}:
            await put_off(partial(call.send_text, text))
        case {"type": "hang_up"}:
            await put_off(call.hang_up)
        case _:
            raise UsageError('A message is audio, or JSON of the type "played", "text" or "hang_up".')


def _as_json(event: VoiceEvent) -> dict[str, Any]:
    fields = {name: getattr(event, name) for name in ("type", "stream", "role", "text", "final", "reason")}
    return fields | {"failure": event.failure and to_json(event.failure)}


async def _send(socket: WebSocket, message: dict[str, Any]) -> None:
    await socket.send_text(messages.encode(message).decode())


async def _say_goodbye(socket: WebSocket, message: dict[str, Any], code: int) -> None:
    # Starlette raises RuntimeError for a socket that its client has closed.
    with anyio.move_on_after(_GOODBYE_SECONDS), contextlib.suppress(RuntimeError):
        await _send(socket, message)
        await socket.close(code)
