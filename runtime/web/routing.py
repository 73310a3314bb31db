"""Making a route of a handler, and serving the files of a page."""

import contextlib
import functools
from collections.abc import Awaitable, Callable
from importlib import resources

from attrs import frozen
from starlette.requests import ClientDisconnect, Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from lanework.runtime.web.gate import Gate, Refusal
from lanework.runtime.web.visit import Visit

Handler = Callable[[Gate, Visit], Awaitable[None]]

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def route(gate: Gate, method: str, path: str, handle: Handler) -> Route:
    return Route(path, Endpoint(gate, handle), methods=[method])


@frozen
class Endpoint:
    """An ASGI app that checks where a request comes from, and answers with whatever its handler raises."""

    gate: Gate
    handle: Handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await answer(self.gate, Visit(Request(scope, receive), send), self._check_and_handle)

    async def _check_and_handle(self, gate: Gate, visit: Visit) -> None:
        gate.check_source(visit.request)
        await self.handle(gate, visit)


async def answer(gate: Gate, visit: Visit, handle: Handler) -> None:
    """Run a handler, and end the response with whatever it raises."""
    with contextlib.suppress(ClientDisconnect, OSError):
        try:
            await handle(gate, visit)
        except ClientDisconnect:
            raise
        except Exception as error:
            await visit.fail(error)
        await visit.finish()


def file_sender(package: str, default: str = "index.html") -> Handler:
    """Send a file of the package's folder `static`: the path's `lanework_file`, or else the default.

    A page's files hold no data, so they need no token.
    """

    async def send_file(gate: Gate, visit: Visit) -> None:
        name = visit.request.path_params.get("lanework_file", default)
        if name not in static_files(package):
            raise Refusal(404, "not_found", "There is no such file.")
        await visit.respond(static_files(package)[name], _MEDIA_TYPES[name.rpartition(".")[2]])

    return send_file


@functools.cache
def static_files(package: str) -> dict[str, bytes]:
    found = (resources.files(package) / "static").iterdir()
    return {file.name: file.read_bytes() for file in found if file.name.rpartition(".")[2] in _MEDIA_TYPES}
