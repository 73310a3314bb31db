"""Serving an app with Hypercorn, under trio."""

import logging
import socket
from typing import Any, cast

import hypercorn.trio
import trio
from hypercorn.config import Config
from starlette.types import ASGIApp, Message, Receive, Scope, Send


def listen(host: str, port: int) -> socket.socket:
    """Bind ahead of serving, so that a taken port fails early and port 0 has its number."""
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


async def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until cancelled. It takes the socket over."""
    config = Config()
    config.errorlog = logging.getLogger("lanework.web.server")
    config.include_server_header = False
    config.bind = [f"fd://{listener.detach()}"]
    await hypercorn.trio.serve(cast(Any, _discarding_unread_bodies(app)), config, mode="asgi")


def _discarding_unread_bodies(app: ASGIApp) -> ASGIApp:
    """Hypercorn never ends a response, or frees its socket, while a refused body fills its queue."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def discard() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        async def send_and_discard(message: Message) -> None:
            if message["type"] != "http.response.body" or message.get("more_body"):
                return await send(message)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(discard)
                await send(message)
                nursery.cancel_scope.cancel()

        await app(scope, receive, send_and_discard)

    return wrapped
