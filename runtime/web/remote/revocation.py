"""Letting in only paired devices, and ending a response whose device is revoked or expires meanwhile."""

import contextlib
from collections.abc import Callable

import anyio
from attrs import frozen
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lanework.runtime import StorageError
from lanework.runtime._protocol import messages
from lanework.runtime._protocol.errors import error_object
from lanework.runtime.web.gate import Refusal
from lanework.runtime.web.remote.devices import Device, Devices
from lanework.runtime.web.visit import Visit

_CHECK_SECONDS = 0.5


def unpaired() -> Refusal:
    return Refusal(401, "unauthorized", "This device is not paired, or has been revoked or has expired.")


@frozen
class WhilePaired:
    """An ASGI app that looks the device up before each piece of a response, and now and then in between."""

    _app: ASGIApp
    _devices: Devices
    _recognise: Callable[[Request], Device]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        # An OSError says that the client has gone.
        with contextlib.suppress(OSError):
            try:
                device = self._recognise(request)
            except (Refusal, StorageError) as error:
                await Visit(request, send).fail(error)
            else:
                await self._serve(device, request, send)

    def _is_paired(self, device: Device) -> bool:
        try:
            return self._devices.get(device.id) is not None
        except StorageError:
            return False

    async def _serve(self, device: Device, request: Request, send: Send) -> None:
        work = anyio.CancelScope()
        is_started = is_streaming = False

        async def send_if_paired(message: Message) -> None:
            nonlocal is_started, is_streaming
            has_more = message.get("more_body", False)
            # A body that comes whole is not held back, since its headers have promised its length.
            if (has_more or not is_started) and not self._is_paired(device):
                work.cancel()
                await anyio.sleep_forever()
            is_started, is_streaming = True, has_more
            await send(message)

        async def watch() -> None:
            await anyio.sleep(_CHECK_SECONDS)
            while self._is_paired(device):
                await anyio.sleep(_CHECK_SECONDS)
            work.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            with work:
                await self._app(request.scope, request.receive, send_if_paired)
            tasks.cancel_scope.cancel()
        if work.cancelled_caught and is_streaming:
            event = b"event: failure\ndata: %s\n\n" % messages.encode(error_object(unpaired()))
            await send({"type": "http.response.body", "body": event, "more_body": False})
        elif work.cancelled_caught and not is_started:
            await Visit(request, send).fail(unpaired())
