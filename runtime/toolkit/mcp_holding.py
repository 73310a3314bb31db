"""The MCP servers that a runtime holds for its agents.

A function may make an `McpServer` for each run, with a user's token or a session's folder. So servers are
told apart by their options, and one that the host has let go of is ended once it has been idle for a while.
"""

import os
import weakref
from collections.abc import Hashable, Mapping
from typing import Any, Protocol

import anyio
from attrs import asdict
from mcp import types

from lanework.lanes import Tool
from lanework.runtime.toolkit.mcp_connection import McpConnection
from lanework.runtime.toolkit.mcp_link import Spawn
from lanework.runtime.toolkit.mcp_options import McpError, McpOptions
from lanework.runtime.toolkit.mcp_toolset import as_tools, check_names

_IDLE_SECONDS = 300.0
_TRY_AGAIN_SECONDS = 60.0


class _Holder(Protocol):
    """The runtime's side. It stops all that is `held` when it closes."""

    spawn: Spawn
    held: dict[Hashable, Any]
    is_stopped: bool


def held_by(holder: _Holder, server: McpOptions) -> "HeldServer":
    if holder.is_stopped:
        raise McpError("The runtime is closed.")
    options = asdict(server, recurse=False)
    key = tuple(map(_hashable, options.values()))
    if key not in holder.held:
        holder.held[key] = HeldServer(holder, key, McpOptions(**options))
    held: HeldServer = holder.held[key]
    held.note_use(server)
    return held


def _hashable(value: object) -> Hashable:
    if isinstance(value, Mapping):
        return frozenset(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return tuple(map(os.fspath, value))
    return value


def _for_anyone(failure: str, server: McpOptions) -> str:
    """A run's failure may reach a model or a browser, and a server's standard error may hold a secret."""
    heading, *last_words = failure.split("\n  ")
    if last_words and server.url is None:
        return f"{heading} The logger lanework.mcp has the end of its standard error."
    return " ".join([heading, *last_words])


class HeldServer:
    def __init__(self, holder: _Holder, key: Hashable, server: McpOptions) -> None:
        self._connection = McpConnection(server, holder.spawn, is_attentive=True)
        self._holder = holder
        self._key = key
        self._users: weakref.WeakSet[McpOptions] = weakref.WeakSet()
        self._used_at = 0.0
        self._stopped = anyio.Event()
        self._taking = anyio.Lock(fast_acquire=True)
        self._listed: list[types.Tool] | None = None
        self._tools: tuple[Tool, ...] = ()
        self._failed_at: float | None = None
        holder.spawn(self._stop_when_unused)

    def note_use(self, server: McpOptions) -> None:
        self._users.add(server)
        self._used_at = anyio.current_time()

    def stop(self) -> None:
        self._stopped.set()
        self._connection.close()
        self._holder.held.pop(self._key, None)

    async def tools(self) -> tuple[Tool, ...]:
        """Return the tools as last listed. They stay while a server is lost, since a call brings it back."""
        connection, is_optional = self._connection, self._connection.server.optional
        if self._listed is None and self._failed_at is not None:
            if not is_optional:
                connection.connect_again()
            elif anyio.current_time() > self._failed_at + _TRY_AGAIN_SECONDS:
                self._failed_at = anyio.current_time()
                connection.connect_again()
        may_go_without = self._listed is not None or (is_optional and self._failed_at is not None)
        link = connection.link
        if may_go_without and (link.client is None or link.dropped):
            return self._tools
        try:
            await self._take(await connection.listed_tools())
        except McpError as error:
            self._failed_at = anyio.current_time()
            link.drop()
            if not is_optional:
                raise McpError(_for_anyone(str(error), connection.server)) from error
        return self._tools

    async def _take(self, listed: list[types.Tool]) -> None:
        async with self._taking:
            if self._listed is None:
                check_names(self._connection, listed)
            if listed is not self._listed and listed != self._listed:
                self._tools = tuple(await as_tools(self._connection, listed))
            self._listed = listed

    async def _stop_when_unused(self) -> None:
        while not self._stopped.is_set():
            with anyio.move_on_after(_IDLE_SECONDS):
                await self._stopped.wait()
            is_in_use = self._users or self._connection.link.open_requests
            if not is_in_use and anyio.current_time() >= self._used_at + _IDLE_SECONDS:
                self.stop()
