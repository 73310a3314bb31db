"""What an MCP server lists, as tools."""

import hashlib
import logging
import re
from typing import Any

import anyio
from mcp import types

from lanework.lanes import Tool, ToolContext, ToolResult, tool
from lanework.providers import UsageError
from lanework.runtime.toolkit.mcp_calls import call_tool
from lanework.runtime.toolkit.mcp_connection import McpConnection
from lanework.runtime.toolkit.mcp_options import CHOICES, McpError, chooses

_log = logging.getLogger("lanework.mcp")
_MAX_NAME = 64


async def first_tools(connection: McpConnection) -> list[Tool]:
    """Wait for the server to start. If that fails and it is optional, it has no tools."""
    try:
        listed = await connection.listed_tools()
        check_names(connection, listed)
    except McpError:
        if not connection.server.optional:
            raise
        return []
    return await as_tools(connection, listed)


def check_names(connection: McpConnection, listed: list[types.Tool]) -> None:
    """A misspelt name in `approval` would leave the real tool unguarded."""
    server, names = connection.server, {each.name for each in listed}
    for option in CHOICES:
        choice = getattr(server, option)
        if not isinstance(choice, bool) and (unknown := sorted(set(choice) - names)):
            problem = (
                f"The MCP server {server.name!r} has no tool {unknown[0]!r}, which {option}= names. "
                f"Its tools are: {', '.join(sorted(names)) or 'none'}."
            )
            if server.optional:
                _log.warning("%s", problem)
            raise McpError(problem)


async def as_tools(connection: McpConnection, listed: list[types.Tool]) -> list[Tool]:
    """Checking a schema takes milliseconds, so hundreds would hold up every other lane's stream."""
    return await anyio.to_thread.run_sync(_as_tools, connection, listed, abandon_on_cancel=True)


def _as_tools(connection: McpConnection, listed: list[types.Tool]) -> list[Tool]:
    server, by_name = connection.server, {each.name: each for each in reversed(listed)}
    tools = []
    # Sorted, because a server's order may differ after a restart, and a request must not.
    for name in sorted(name for name in by_name if chooses(server.tools, name)):
        try:
            tools.append(_as_tool(connection, by_name[name]))
        except UsageError as error:
            _log.warning("Skipped a tool of the MCP server %r. %s", server.name, error)
    return tools


def _as_tool(connection: McpConnection, listed: types.Tool) -> Tool:
    server, name = connection.server, listed.name

    # The first parameter has an odd name because some servers' tools have an argument named `context`.
    async def call(_lanework_context: ToolContext[Any], /, **args: Any) -> ToolResult:
        return await call_tool(connection, name, args, _lanework_context)

    return tool(
        call,
        name=_legal_name(server.name, name),
        description=listed.description or listed.title or "",
        parameters={"type": "object", "properties": {}, **listed.input_schema},
        replay="safe" if chooses(server.replay_safe, name) else "unsafe",
        approval=chooses(server.approval, name),
        read_only=chooses(server.read_only, name),
        deferred=chooses(server.deferred, name),
        label=f"{server.name}: {listed.title or name}",
    )


def _legal_name(server: str, name: str) -> str:
    """It depends on no other tool, so a stored call or approval never comes to mean another one."""
    whole = f"{server}__{name}"
    legal = re.sub(r"[^A-Za-z0-9_-]", "_", whole)
    if legal == whole and len(whole) <= _MAX_NAME:
        return whole
    return f"{legal[: _MAX_NAME - 9]}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"
