"""One life of a connection to an MCP server. The SDK's scopes live in its own task, where they fail alone."""

import contextlib
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

import anyio
from mcp import Client, types
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from lanework.runtime._support.error_groups import first_error
from lanework.runtime.toolkit.mcp_open_requests import OpenRequests
from lanework.runtime.toolkit.mcp_options import McpError, McpOptions
from lanework.runtime.toolkit.mcp_transports import over_http, over_stdio

_log = logging.getLogger("lanework.mcp")
_LISTEN_AGAIN_SECONDS = 30.0

Spawn = Callable[[Callable[[], Coroutine[Any, Any, None]]], object]


class Link:
    """Starts to connect at once. Once it is `ready`, it has a `client` or has failed.

    One that `is_attentive` takes the server's questions, and listens for changes to its tools.
    """

    def __init__(self, server: McpOptions, spawn: Spawn, *, is_attentive: bool) -> None:
        self.client: Client | None = None
        self.tools: list[types.Tool] = []
        self.has_stale_tools = False
        # Only for a server that asks in the middle of a request.
        self.open_requests: OpenRequests | None = None
        self.error: BaseException | None = None
        self.calls = 0
        self.dropped = False
        self.ready, self.ended = anyio.Event(), anyio.Event()
        self._server = server
        self._has_hung_up = False
        self._is_attentive = is_attentive
        self._listing = anyio.Lock(fast_acquire=True)
        self._last_words: deque[str] = deque(maxlen=5)
        # Shielded, so that a cancelled host's runtime still has its servers while it closes.
        self._scope = anyio.CancelScope(shield=True)
        spawn(self._live)

    def drop(self) -> None:
        self.dropped = True
        self._scope.cancel()

    def failure(self) -> str:
        """The lines after the first are the HTTP status, or the end of the server's standard error."""
        how = "reached" if self._server.url else "started"
        cause = "It ended" if self.error is None else str(self.error) or type(self.error).__name__
        heading = f"The MCP server {self._server.name!r} could not be {how}: {cause.rstrip('.')}."
        return "\n  ".join([heading, *self._last_words])

    async def refresh_tools(self) -> None:
        """List the tools again if they may have changed. If that fails, the last list stays."""
        async with self._listing:
            if not self.has_stale_tools or self.dropped or self.client is None:
                return
            self.has_stale_tools = False
            try:
                with anyio.fail_after(self._server.start_timeout):
                    self.tools = await _list_tools(self.client)
            except (MCPError, McpError, ValueError, TimeoutError) as error:
                _log.warning("The MCP server %r did not list its tools again: %r", self._server.name, error)
            except anyio.get_cancelled_exc_class():
                self.has_stale_tools = True
                raise

    async def _live(self) -> None:
        try:
            with self._scope:
                await self._serve()
        except Exception as error:
            cause = first_error(error)
            self.error = self.error or cause.__cause__ or cause
        finally:
            if self.error is not None or (self._has_hung_up and self.client is None):
                _log.warning("%s", self.failure())
            self.dropped = True
            self.ready.set()
            self.ended.set()

    async def _serve(self) -> None:
        async def take_question(_: object, params: types.ElicitRequestParams) -> Any:
            if self.open_requests is None:
                return types.ElicitResult(action="cancel")
            return await self.open_requests.take_question(params)

        callback: Any = take_question if self._is_attentive else None
        client = Client(
            self._transport(), cache=None, validate_tool_results=False, elicitation_callback=callback
        )
        async with client, anyio.create_task_group() as tasks:
            offers = client.server_capabilities.tools
            if self._is_attentive and client.protocol_version not in MODERN_PROTOCOL_VERSIONS:
                self.open_requests = OpenRequests(self._server.name, tasks)
            elif self._is_attentive and offers is not None and offers.list_changed:
                tasks.start_soon(self._listen, client)
            self.tools = await _list_tools(client)
            self.client = client
            self.ready.set()
            await anyio.sleep_forever()

    async def _listen(self, client: Client) -> None:
        """In the newer protocol, a server tells of changes only while it is asked to."""
        while True:
            with contextlib.suppress(MCPError, SubscriptionLost):
                async with client.listen(tools_list_changed=True) as changes:
                    # A change from before this moment has gone untold.
                    self.has_stale_tools = True
                    async for _ in changes:
                        pass  # The relay has noted it.
            await anyio.sleep(_LISTEN_AGAIN_SECONDS)

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """The SDK's transport, with its incoming messages relayed so that their end is seen at once."""
        send, receive = anyio.create_memory_object_stream[Any]()

        async def relay(incoming: Any) -> None:
            with send, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in incoming:
                    self._look_at(message)
                    await send.send(message)
            self._has_hung_up = not self.dropped
            if self._has_hung_up and self.client is not None:
                _log.warning("The MCP server %r has ended. The next call starts it again.", self._server.name)
            self.drop()

        async def limit_the_start() -> None:
            with anyio.move_on_after(seconds := self._server.start_timeout):
                return await self.ready.wait()
            self.error = TimeoutError(f"It was not ready within the start_timeout of {seconds:g} seconds")
            self.drop()

        transport = (over_http if self._server.url else over_stdio)(self._server, self._last_words)
        with send, receive:
            async with transport as (incoming, outgoing), anyio.create_task_group() as tasks:
                tasks.start_soon(relay, incoming)
                tasks.start_soon(limit_the_start)
                yield receive, outgoing
                tasks.cancel_scope.cancel()

    def _look_at(self, incoming: Any) -> None:
        match getattr(incoming, "message", None):
            case types.JSONRPCResponse(result={"tools": list(tools)}):
                for each in tools:
                    _complete_schema(each)
            case types.JSONRPCNotification(method="notifications/tools/list_changed"):
                # The SDK's handlers run in tasks of their own, so a result that follows could overtake them.
                self.has_stale_tools = True


def _complete_schema(listed: object) -> None:
    """Add `"type": "object"` to a tool's schema that lacks it, as one with a union at its root often does.

    The protocol demands it, and for one such tool the SDK would refuse the server's whole list.
    """
    match listed:
        case {"inputSchema": {"type": [*kinds]} as schema} if "object" in kinds:
            schema["type"] = "object"
        case {"inputSchema": dict(schema)}:
            schema.setdefault("type", "object")


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursors: list[str | None] = [None]
    while client.server_capabilities.tools is not None:
        page = await client.list_tools(cursor=cursors[-1])
        tools += page.tools
        if not page.next_cursor:
            break
        if page.next_cursor in cursors:
            raise McpError("Its list of tools goes round in a circle")
        cursors.append(page.next_cursor)
    return tools
