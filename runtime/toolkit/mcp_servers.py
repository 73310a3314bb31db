"""The two ways to use an MCP server: as one of an agent's tools, or through a block of the host's own."""

import contextlib
import importlib
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import anyio
from attrs import frozen

from lanework.lanes import Tool
from lanework.providers import UsageError
from lanework.runtime.toolkit.mcp_options import McpError, McpOptions

_SDK = "mcp.client.client"


@frozen(eq=False)
class McpServer(McpOptions):
    """An MCP server to start with `command`, or to reach at `url` over streamable HTTP.

    Put it among an agent's tools, and the model gets the server's, each named `SERVER__TOOL`. The runtime
    connects when a run first needs it, connects again if it is lost, and ends it on closing. Equal servers
    share one connection. Changes to its list of tools are followed, and what it asks becomes a question.

    `tools`, `approval`, `read_only`, `replay_safe` and `deferred` are each True for all of the server's
    tools, False for none, or a list of the server's own names for them. What a server claims about its tools
    counts for nothing.

    Example:
        stock = McpServer("stock", command=[sys.executable, "stock.py"], replay_safe=["count"])
        agent = Agent(model=model, tools=[stock])

    Args:
        name: Begins its tools' names. Up to 32 letters, digits and hyphens, with single underscores between.
        command: The program and its arguments, as a list. No shell reads it.
        env: Variables for the program, which inherits only a few, such as `PATH` and `HOME`.
        cwd: Where the program starts.
        url: The address of a server that is already running.
        headers: Sent to `url` with each request.
        tools: The tools to offer to the model.
        approval: Those that wait for a person.
        read_only: Those that may run in a read-only session.
        replay_safe: Those that may run again after a crash.
        deferred: Those that the model is sent only once it has loaded them, as with `tool(deferred=True)`.
        timeout: Seconds for one call, not counting the wait for a person.
        start_timeout: Seconds for connecting and listing the tools.
        optional: If it cannot be started or reached, warn and go on without its tools. Otherwise the run
            fails as "tools_unavailable".

    Raises:
        UsageError: Both or neither of `command` and `url` are given, or an option is wrong.

    Notes:
        In `Agent.tools` it shows as one stand-in, and `Agent.map_tools` reaches its tools. The tools are
        sorted, so only a real change of their list costs the provider's cache. A name that providers would
        refuse is mended and gets a short, stable hash. A tool with an invalid schema is skipped with a
        warning. A binary resource that is a PDF, text, JSON or XML becomes a `File`. An answer that does not
        fit its field is asked for again.

        A server that the program no longer holds is ended after five to ten idle minutes. An `optional` one
        that is down is tried again in the background, at most once a minute. After a timeout, a server that
        answers nothing else and has no other call is started again. If an HTTP server has forgotten the
        session, a new one is made and the refused call is sent again.

        On closing, a stdio server's input is closed. After 2 seconds it gets SIGTERM, and after 1 more
        SIGKILL, as does all that it started, on Linux daemons too. If this process is killed, the first wait
        is skipped. Over HTTP on trio, the `mcp` package causes a harmless `ResourceWarning` about async
        generators.
    """

    async def _open_tools(self, holder: Any) -> Callable[[], Awaitable[tuple[Tool, ...]]]:
        await _import_sdk()
        from lanework.runtime.toolkit.mcp_holding import held_by

        return held_by(holder, self).tools


@contextlib.asynccontextmanager
async def mcp_tools(*servers: McpServer) -> AsyncIterator[list[Tool]]:
    """Connect to MCP servers, and yield their tools, each named `SERVER__TOOL`.

    Use it to have the `Tool` objects in hand. Otherwise give the agent the `McpServer` itself.

    Open the runtime inside this block, so that it closes while the servers are still there. The tools are
    listed once, on entry, and the servers can ask no questions. A server that dies is started or reached
    again at the next call. A call that a crash interrupted is not run again unless the server's
    `replay_safe` covers it.

    Example:
        stock = McpServer("stock", command=[sys.executable, "stock.py"], replay_safe=["count"])
        async with (
            mcp_tools(stock) as tools,
            open_runtime("agents.db", Agent(model=model, tools=tools)) as runtime,
        ):
            lane = await (await runtime.session("stock")).lane()
            await lane.prompt("How many nails are left?")

    Args:
        servers: The servers, as separate arguments.

    Raises:
        McpError: A server cannot be started or reached, or lacks a tool that its options name, or the extra
            `mcp` is not installed.
        UsageError: An argument is no `McpServer`, or two have the same name.
    """
    if not all(isinstance(server, McpServer) for server in servers):
        raise UsageError("mcp_tools takes McpServer objects, as separate arguments.")
    names = [server.name for server in servers]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"Two MCP servers are named {twice[0]!r}.")
    await _import_sdk()
    from lanework.runtime.toolkit.mcp_connection import McpConnection
    from lanework.runtime.toolkit.mcp_toolset import first_tools

    failure: BaseException | None = None
    async with anyio.create_task_group() as tasks:
        connections = [McpConnection(server, tasks.start_soon, is_attentive=False) for server in servers]
        # The block's exception is raised after the task group, which would wrap it in an ExceptionGroup.
        try:
            yield [each for connection in connections for each in await first_tools(connection)]
        except BaseException as error:
            failure = error
        finally:
            for connection in connections:
                connection.close()
    if failure is not None:
        try:
            raise failure
        finally:
            del failure


async def _import_sdk() -> None:
    try:
        # Importing the SDK takes about a second, so a thread does it while the host's other tasks go on.
        # Its classes are there only once that is over.
        if not hasattr(sys.modules.get(_SDK), "Client"):
            await anyio.to_thread.run_sync(importlib.import_module, _SDK)
    except ImportError as error:
        raise McpError(
            f'MCP servers need the mcp extra ({error}). In a clone of Lanework: pip install ".[mcp]"'
        ) from error
