"""One HTTP request and its response: JSON, or server-sent events for as long as the client is there."""

from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Send

from lanework.runtime._protocol import messages
from lanework.runtime._protocol.errors import error_object
from lanework.runtime.web.gate import Refusal

KEEP_ALIVE = 15.0

HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_STATUSES = {
    **dict.fromkeys(["forbidden", "read_only"], 403),
    **dict.fromkeys(["not_found", "session_not_found"], 404),
    **dict.fromkeys(["lane_busy", "lane_locked", "session_busy", "request_conflict", "target_changed"], 409),
    **dict.fromkeys(["internal_error", "other"], 500),
    **dict.fromkeys(["storage_error", "runtime_closed"], 503),
}


class Visit:
    """A client's request, and the means to answer it once.

    A task writes each stream. With an async generator, the clean-up after a client that has left could fall
    to the garbage collector.
    """

    def __init__(self, request: Request, send: Send) -> None:
        self.request = request
        self._send = send
        self._sending = anyio.Lock()
        self.streaming = False
        self.fails_as_text = False
        self._stream_open = anyio.Event()

    async def respond(
        self, body: bytes, media_type: str | None, status: int = 200, *, headers: dict[str, str] | None = None
    ) -> None:
        headers = HEADERS | (headers or {})
        if status == 401:
            headers["www-authenticate"] = "Bearer"
        if status >= 400 and self.request.scope["http_version"] == "1.1":
            # The request's body may be unread. Servers then drop the connection, so it must not be reused.
            headers["connection"] = "close"
        await Response(body, status, headers, media_type)(
            self.request.scope, self.request.receive, self._send
        )

    async def respond_json(self, message: Any, status: int = 200) -> None:
        await self.respond(messages.encode(message), "application/json", status)

    async def fail(self, error: Exception) -> None:
        if self.streaming:
            await self.send_event(error_object(error), name="failure")
            return
        reply = messages.failure(None, error)
        usual = _STATUSES.get(reply["error"]["data"]["type"], 400)
        status = error.status if isinstance(error, Refusal) else usual
        if self.fails_as_text:
            await self.respond(reply["error"]["message"].encode(errors="replace"), "text/plain", status)
        else:
            await self.respond_json(reply, status)

    async def while_connected(
        self, work: Callable[[], Awaitable[None]], *, recheck: Callable[[], Awaitable[object]] | None = None
    ) -> None:
        """Run `work` until it ends or the client leaves. A stream also ends when `recheck` raises."""
        failures: list[Exception] = []

        async def first_to_end(function: Callable[[], Awaitable[None]]) -> None:
            try:
                await function()
            except Exception as error:
                failures.append(error)
            tasks.cancel_scope.cancel()

        async def watch_client() -> None:
            while (await self.request.receive())["type"] != "http.disconnect":
                pass

        async def keep_alive() -> None:
            await self._stream_open.wait()
            while True:
                await anyio.sleep(KEEP_ALIVE)
                if recheck is not None:
                    await recheck()
                await self._write(b":\n\n")

        async with anyio.create_task_group() as tasks:
            for function in (work, watch_client, keep_alive):
                tasks.start_soon(first_to_end, function)
        if failures:
            raise failures[0]

    async def open_stream(self, *, id: int | None = None, headers: dict[str, str] | None = None) -> None:
        headers = HEADERS | {"content-type": "text/event-stream", "x-accel-buffering": "no"} | (headers or {})
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": 200, "headers": raw})
        self.streaming = True
        self._stream_open.set()
        await self._write(b":\n\n" if id is None else b"id: %d\n\n" % id)

    async def send_event(self, data: Any, *, id: int | None = None, name: str | None = None) -> None:
        fields = [("event", name), ("id", id), ("data", messages.encode(data).decode())]
        lines = [f"{field}: {value}\n" for field, value in fields if value is not None]
        await self._write(f"{''.join(lines)}\n".encode())

    async def send_text(self, line: str) -> None:
        await self._write(f"data: {line}\n\n".encode())

    async def finish(self) -> None:
        if self.streaming:
            await self._send({"type": "http.response.body", "body": b"", "more_body": False})

    async def _write(self, data: bytes) -> None:
        async with self._sending:
            try:
                await self._send({"type": "http.response.body", "body": data, "more_body": True})
            except OSError:
                raise ClientDisconnect from None
