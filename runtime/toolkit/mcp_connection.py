"""One MCP server's connection, which is made again when it has been lost."""

import contextlib
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio
from attrs import frozen
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from lanework.lanes import ToolResult
from lanework.runtime.toolkit.mcp_link import Link, Spawn
from lanework.runtime.toolkit.mcp_open_requests import RequestGone, names_open_request
from lanework.runtime.toolkit.mcp_options import McpError, McpOptions
from lanework.runtime.toolkit.mcp_results import as_tool_result

_PROBE_SECONDS = 2.0
UNKNOWN = "The call may or may not have taken effect, so check before repeating it."


@frozen
class Request:
    """A request to call a tool. One that follows the server's questions has `answers` and its `state`."""

    name: str
    args: dict[str, Any]
    session: str
    show: Callable[[Any], None]
    answers: dict[str, Any] | None = None
    state: str | None = None


class McpConnection:
    """Starts to connect at once."""

    def __init__(self, server: McpOptions, spawn: Spawn, *, is_attentive: bool) -> None:
        self.server = server
        self.is_attentive = is_attentive
        self._new_link = partial(Link, server, spawn, is_attentive=is_attentive)
        self._closed = False
        self.link = self._new_link()

    def close(self) -> None:
        self._closed = True
        self.link.drop()

    def connect_again(self) -> None:
        if self.link.ended.is_set() and not self._closed:
            self.link = self._new_link()

    async def listed_tools(self) -> list[types.Tool]:
        link = self.link
        await link.ready.wait()
        if link.client is None:
            await link.ended.wait()
            raise McpError(link.failure()) from link.error
        await link.refresh_tools()
        return link.tools

    async def send(self, request: Request) -> ToolResult | types.InputRequiredResult:
        """Raises `RequestGone` if the server no longer waits for the request's answers."""
        try:
            json.dumps(request.args, ensure_ascii=False).encode()
        except UnicodeEncodeError:  # It would bring down the SDK's writer, and every other call with it.
            return self.failed("was not called: the arguments hold a lone surrogate.")
        for _ in range(2):
            link = await self._live_link()
            if link.dropped or (client := link.client) is None:
                return self.failed("is not available, so the call was not made.")
            link.calls += 1
            try:
                with anyio.move_on_after(self.server.timeout):
                    reply = await self._exchange(link, client, request)
                    return as_tool_result(reply) if isinstance(reply, types.CallToolResult) else reply
                await self._drop_if_hung(link, client)
                return self.failed(f"gave no answer in {self.server.timeout:g} seconds. {UNKNOWN}")
            except SessionNotFoundError:  # It refused the request, so sending it again repeats nothing.
                link.drop()
            except ConnectionClosedError:
                return self.failed(f"was lost before it answered. {UNKNOWN}")
            except MCPError as error:
                if request.state and error.code == types.INVALID_PARAMS and "requestState" in error.message:
                    raise RequestGone from error
                # The tool may have gone or changed, on a server that does not tell of that.
                link.has_stale_tools = True
                return self.failed(f"answered with the error {error.code}: {error.message}")
            except ValueError as error:
                return self.failed(f"gave an answer that is not valid MCP. {UNKNOWN}\n{error!s:.500}")
            finally:
                link.calls -= 1
        return self.failed("keeps forgetting its session, so the call was not made.")

    def failed(self, what: str) -> ToolResult:
        return ToolResult(f"The MCP server {self.server.name!r} {what}", is_error=True)

    async def _exchange(
        self, link: Link, client: Client, request: Request
    ) -> types.CallToolResult | types.InputRequiredResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            request.show({"progress": progress, "total": total, "message": message})

        call = partial(client.call_tool, request.name, request.args, progress_callback=report)
        if not self.is_attentive:
            return await call()
        if link.open_requests is not None:
            if request.state is None:
                return await link.open_requests.begin(request.session, call)
            return await link.open_requests.go_on(request.state, request.answers or {})
        if names_open_request(request.state):
            raise RequestGone
        return await client.session.call_tool(
            request.name,
            request.args,
            progress_callback=report,
            input_responses=request.answers,
            request_state=request.state,
            allow_input_required=True,
        )

    async def _live_link(self) -> Link:
        if (link := self.link).dropped:
            await link.ended.wait()  # The old process may hold a port or a lock that the new one needs.
            self.connect_again()
        await (link := self.link).ready.wait()
        return link

    async def _drop_if_hung(self, link: Link, client: Client) -> None:
        """A slow tool is no reason to lose the server's state, or another call's work."""
        seconds = min(_PROBE_SECONDS, self.server.timeout)
        with anyio.move_on_after(seconds) as probe, contextlib.suppress(MCPError, ValueError):
            await client.list_tools()
        if probe.cancelled_caught and link.calls == 1:
            link.drop()
