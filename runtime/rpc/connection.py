"""A two-way connection to one host: its requests, its subscriptions, and the server's calls to it."""

import functools
import itertools
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any, Unpack

import anyio
from anyio.abc import ByteStream, TaskGroup, TaskStatus
from attrs import Factory, define, frozen

from lanework.lanes import NotFound
from lanework.providers import to_json
from lanework.runtime import Lane, Runtime, Session
from lanework.runtime._protocol import messages
from lanework.runtime._protocol.caller import Caller
from lanework.runtime._protocol.errors import ProtocolError, error_object
from lanework.runtime._protocol.lines import Line, LineReader, LineWriter
from lanework.runtime._protocol.messages import Id, Json, RpcRequest, failure, notification
from lanework.runtime._protocol.methods import door
from lanework.runtime._protocol.table import Table
from lanework.runtime.rpc.host_agents import AgentDefinition, HostAgents
from lanework.runtime.rpc.host_calls import HostCalls, UnreadableAnswer

_BACKLOG = 2**20

_Source = AbstractAsyncContextManager[AsyncIterator[Any]]


@define(eq=False)
class _Request:
    """`begun` lets the session's next request go ahead. `replied` lets a subscription start to send."""

    connection: "HostConnection"
    message: RpcRequest
    replied: anyio.Event
    begun: anyio.Event = Factory(anyio.Event)
    scope: anyio.CancelScope = Factory(anyio.CancelScope)


class HostConnection:
    """Requests run side by side, but those that name the same session take effect in the order sent."""

    def __init__(
        self, runtime: Runtime, stream: ByteStream, *, max_line_bytes: int = messages.MAX_BYTES
    ) -> None:
        self._runtime = runtime
        self._max_line_bytes = max_line_bytes
        self._reader = LineReader(stream, max_line_bytes)
        self._writer = LineWriter(stream)
        self._over = anyio.Event()
        self._host = HostCalls(self._writer.send, self._over.set)
        self.agents = HostAgents(runtime, self._host)
        self._requests: set[_Request] = set()
        self._latest: dict[str | None, _Request] = {}
        self._unanswered = 0
        self._input_ended = False
        self._subscriptions: dict[int, anyio.CancelScope] = {}
        self._subscription_ids = itertools.count(1)
        self._tasks: TaskGroup

    def stop(self) -> None:
        self._over.set()

    async def serve(self) -> None:
        """Serve until the input has ended and all is answered, or the host is needed and gone.

        The runtime is closed on the way out, which suspends its runs and fails the requests that wait.
        """
        async with anyio.create_task_group() as writing:
            writing.start_soon(self._write)
            async with anyio.create_task_group() as self._tasks, anyio.create_task_group() as reading:
                reading.start_soon(self._read)
                await self._over.wait()
                # Reading goes on while the runtime closes, since the host's tools may still send their
                # results within the grace period.
                await self._runtime.close()
                reading.cancel_scope.cancel()
            await self._writer.drained()
            writing.cancel_scope.cancel()

    async def _write(self) -> None:
        await self._writer.run()
        self._host.hang_up()
        self.stop()

    async def _read(self) -> None:
        async for line in self._reader:
            self._take(line)
        self._input_ended = True
        self._host.hang_up()
        if not self._unanswered:
            self.stop()

    def _take(self, line: Line) -> None:
        try:
            if line.size > self._max_line_bytes:
                problem = f"The line has {line.size:,} bytes; the limit is {self._max_line_bytes:,}."
                raise ProtocolError("limit_exceeded", problem)
            message = messages.decode(line.data)
            batch = messages.unbatch(message)
        except ProtocolError as error:
            id = line.guess_id()
            was_answer = self._host.settle(id, UnreadableAnswer(str(error)))
            self._writer.send(failure(None if was_answer or error.name == "parse_error" else id, error))
            return
        replied = anyio.Event()
        replies: list[Json] = []
        requests: list[tuple[_Request, list[_Request]]] = []
        for each in batch:
            if isinstance(each, dict) and "method" not in each and self._is_answer(each):
                continue
            try:
                requests.append(self._line_up(_Request(self, messages.read_request(each), replied)))
            except ProtocolError as error:
                replies.append(failure(messages.id_of(each), error))
        self._unanswered += 1
        self._tasks.start_soon(self._reply, requests, replies, isinstance(message, list), replied)

    def _is_answer(self, message: Json) -> bool:
        """A late answer, to a call that was cancelled, is dropped without a word."""
        return (
            self._host.settle(messages.id_of(message), message) or "result" in message or "error" in message
        )

    def _line_up(self, request: _Request) -> tuple[_Request, list[_Request]]:
        """Return the request with those that it must follow. `agent.define`, under None, precedes all."""
        session = self._session_of(request.message)
        ahead = [self._latest[key] for key in {None, session} if key in self._latest]
        if session is not None or request.message.method == "agent.define":
            self._latest[session] = request
        self._requests.add(request)
        return request, ahead

    @staticmethod
    def _session_of(message: RpcRequest) -> str | None:
        session = message.params.get("session") if isinstance(message.params, dict) else None
        return session if isinstance(session, str) else None

    async def _reply(
        self,
        requests: list[tuple[_Request, list[_Request]]],
        replies: list[Json],
        as_batch: bool,
        replied: anyio.Event,
    ) -> None:
        async with anyio.create_task_group() as handlers:
            for request, ahead in requests:
                handlers.start_soon(self._handle, request, ahead, replies)
        if replies:
            self._writer.send(replies if as_batch else replies[0])
        replied.set()
        self._unanswered -= 1
        if self._input_ended and not self._unanswered:
            self.stop()

    async def _handle(self, request: _Request, ahead: list[_Request], replies: list[Json]) -> None:
        message = request.message
        reply = failure(message.id, ProtocolError("cancelled", "The wait was cancelled. Any run goes on."))
        for earlier in ahead:
            await earlier.begun.wait()
        caller = Caller(runtime=self._runtime, is_host=True, on_begun=functools.partial(self._begin, request))
        with request.scope:
            reply = await METHODS.answer(message, caller, request)
        self._begin(request)
        self._requests.discard(request)
        if message.wants_reply:
            replies.append(reply)

    def _begin(self, request: _Request) -> None:
        request.begun.set()
        if self._latest.get(key := self._session_of(request.message)) is request:
            del self._latest[key]

    async def cancel(self, id: Id) -> bool:
        found = [
            each
            for each in self._requests
            if each.message.id == id and each.message.method != "request.cancel"
        ]
        for request in found:
            # The request is first allowed to take effect, and only its wait for the outcome is cancelled. So
            # the host is never in doubt whether its input was taken.
            await request.begun.wait()
            request.scope.cancel()
        return bool(found)

    async def subscribe(self, request: _Request, kind: str, source: _Source) -> "Subscription":
        id = next(self._subscription_ids)
        await self._tasks.start(self._relay, id, kind, source, request.replied)
        return Subscription(id)

    def unsubscribe(self, id: int) -> bool:
        if (scope := self._subscriptions.pop(id, None)) is not None:
            scope.cancel()
        return scope is not None

    async def _relay(
        self, id: int, kind: str, source: _Source, replied: anyio.Event, *, task_status: TaskStatus[None]
    ) -> None:
        ending: Json = {"subscription": id}
        async with source as items:
            with anyio.CancelScope() as self._subscriptions[id]:
                task_status.started()
                await replied.wait()
                try:
                    async for item in items:
                        if id not in self._subscriptions:
                            break
                        self._writer.send(notification(kind, {"subscription": id, kind: to_json(item)}))
                        await self._writer.drained(below=_BACKLOG)
                except Exception as error:
                    ending["error"] = error_object(error)
        if self.unsubscribe(id):
            self._writer.send(notification("subscription.end", ending))


@frozen
class Subscription:
    subscription: int


@frozen
class DefinedAgent:
    name: str
    model: str
    tools: list[str]


OWN = Table(_Request)


@OWN.method("agent.define")
async def define_agent(request: _Request, **definition: Unpack[AgentDefinition]) -> DefinedAgent:
    """Define an agent, or add to the one that the server was started with. It replaces an earlier definition.

    With `policy` the host is asked `tool.check` before every call, and with `keys` `key.get` before every
    request. `check_input` and `check_answers` likewise add `input.check` and `answer.check`. It has
    `answer_timeout` seconds for each, 60 by default.
    """
    agent = request.connection.agents.define(definition)
    return DefinedAgent(agent.name, agent.model.name, [each.name for each in agent.tools])


@OWN.method("tool.progress")
async def report_progress(request: _Request, call_id: str, progress: Any) -> None:
    """Show text or JSON about a running `tool.call` to live subscribers."""
    if (context := request.connection.agents.running.get(call_id)) is None:
        raise NotFound(f"No call {call_id!r:.80} is running.")
    context.progress(progress)


@OWN.method("events.subscribe")
async def subscribe_to_events(request: _Request, session: Session, after: int | None = None) -> Subscription:
    """Send `event` notifications: from now on, or for all past the sequence number `after`."""
    return await request.connection.subscribe(request, "event", session.events(after=after))


@OWN.method("frames.subscribe")
async def subscribe_to_frames(
    request: _Request, lane: Lane, window: int = 100, interval: float = 0.03
) -> Subscription:
    """Send `frame` notifications: a snapshot with the last `window` entries, then updates."""
    return await request.connection.subscribe(request, "frame", lane.frames(window=window, interval=interval))


@OWN.method("subscription.cancel")
async def cancel_subscription(request: _Request, subscription: int) -> bool:
    """End a subscription, and return whether there was one."""
    return request.connection.unsubscribe(subscription)


@OWN.method("request.cancel")
async def cancel_request(request: _Request, id: str | float) -> bool:
    """Stop waiting for a request, and return whether it was open. A run goes on; `lane.abort` stops that."""
    return await request.connection.cancel(id)


METHODS = door(OWN)
