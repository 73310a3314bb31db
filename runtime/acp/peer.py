"""One end of an ACP connection. Both ends send requests, and each numbers its own."""

import itertools
from collections.abc import Callable
from importlib import metadata
from typing import Any

import anyio
from anyio.abc import ByteStream
from anyio.lowlevel import checkpoint

from lanework.providers import LaneworkError
from lanework.providers.encoding import clean_json
from lanework.runtime._protocol import messages
from lanework.runtime._protocol.errors import ProtocolError
from lanework.runtime._protocol.lines import Line, LineReader, LineWriter
from lanework.runtime._protocol.messages import Id, Json, RpcRequest

VERSION = 1
AUTH_REQUIRED = -32000
NOT_FOUND = -32002
NO_SUCH_METHOD = -32601
INTERNAL_ERROR = -32603
_BACKLOG = 2**20


class AcpError(LaneworkError):
    """A JSON-RPC error, from the other end or for it."""

    def __init__(self, code: Any, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


Answer = Json | AcpError


def about_us() -> Json:
    try:
        return {"name": "lanework", "version": metadata.version("lanework")}
    except metadata.PackageNotFoundError:
        return {"name": "lanework", "version": "unknown"}


def as_object(value: Any) -> Json:
    """The protocol wants a reader to take an optional field of the wrong shape as absent."""
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


class Peer:
    """Sending never waits, and what arrives is handed on in order, so an answer follows its updates."""

    def __init__(self, stream: ByteStream) -> None:
        self._reader = LineReader(stream, messages.MAX_BYTES)
        self._writer = LineWriter(stream)
        self._ids = itertools.count()
        self._open: dict[Id, Callable[[Answer], None]] = {}

    async def write(self) -> None:
        """Write until nobody reads any more."""
        await self._writer.run()

    async def drained(self, below: int = _BACKLOG) -> None:
        await self._writer.drained(below)

    async def read(
        self, on_request: Callable[[RpcRequest], None], on_junk: Callable[[Line, ProtocolError], None]
    ) -> None:
        """Hand on each request and notification, until the input ends."""
        async for line in self._reader:
            try:
                message = _decode(line)
                if isinstance(message, dict) and "method" not in message and self._settle(message):
                    continue
                request = messages.read_request(message)
            except ProtocolError as error:
                on_junk(line, error)
            else:
                on_request(request)
            finally:
                # One read may hold thousands of lines, and other lanes must get their turn meanwhile.
                await checkpoint()

    def notify(self, method: str, params: Json) -> None:
        self._writer.send(messages.notification(method, params))

    def request(self, method: str, params: Json, then: Callable[[Answer], None]) -> int:
        id = next(self._ids)
        self._open[id] = then
        self._writer.send({"id": id} | messages.notification(method, params))
        return id

    async def ask(self, method: str, params: Json) -> Json:
        """Return the result, or raise `AcpError`. A caller that is cancelled takes its request back."""
        answers: list[Answer] = []
        answered = anyio.Event()

        def take(answer: Answer) -> None:
            answers.append(answer)
            answered.set()

        id = self.request(method, params, take)
        try:
            await answered.wait()
        finally:
            if self._open.pop(id, None):
                self.notify("$/cancel_request", {"requestId": id})
        if isinstance(answers[0], AcpError):
            raise answers[0]
        return answers[0]

    def respond(self, id: Id, answer: Answer) -> None:
        if not isinstance(answer, AcpError):
            self._writer.send(messages.success(id, answer))
            return
        error = {"code": answer.code, "message": str(answer)}
        if answer.data is not None:
            error["data"] = answer.data
        self._writer.send({"jsonrpc": "2.0", "id": id, "error": error})

    def _settle(self, message: Json) -> bool:
        """Return whether it is an answer. A late one, to a request that was taken back, is dropped."""
        if "result" not in message and "error" not in message:
            return False
        then = self._open.pop(messages.id_of(message), None)
        if then is not None and message.get("error") is not None:
            error = as_object(message["error"])
            then(AcpError(error.get("code"), str(error.get("message", message["error"])), error.get("data")))
        elif then is not None:
            then(as_object(message.get("result")))
        return True


def _decode(line: Line) -> Any:
    if line.size > messages.MAX_BYTES:
        problem = f"The line has {line.size:,} bytes; the limit is {messages.MAX_BYTES:,}."
        raise ProtocolError("limit_exceeded", problem)
    return clean_json(messages.decode(line.data))
