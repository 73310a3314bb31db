"""The MCP servers that an editor names for a session. They may hold keys, so they are never stored."""

import logging
from collections.abc import Iterable
from typing import Any

from lanework.hooks import RunInfo
from lanework.hooks.host_code import call_host
from lanework.lanes import Agent, Lane
from lanework.runtime import Runtime
from lanework.runtime._protocol.messages import Json
from lanework.runtime.acp.peer import as_objects
from lanework.runtime.toolkit import McpServer
from lanework.runtime.toolkit.mcp_options import legal_name

_log = logging.getLogger("lanework")


class EditorServers:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._by_lane: dict[tuple[str, str], list[McpServer]] = {}
        self._adapted: set[Agent] = set()

    def give(self, lane: Lane, servers: list[McpServer]) -> None:
        """They serve whichever agent has the lane. Agents are changed only once a lane has servers."""
        self._by_lane[lane.session_id, lane.name] = servers
        # Setting an agent also sets those that it hands off to, as they were, so this looks again each time.
        while servers and (
            plain := [each for each in self._runtime.agents.values() if each not in self._adapted]
        ):
            adapted = self._with_servers(plain[0])
            self._adapted.add(adapted)
            self._runtime.set_agent(adapted)

    def forget(self, lane: Lane) -> None:
        self._by_lane.pop((lane.session_id, lane.name), None)

    def _with_servers(self, agent: Agent) -> Agent:
        async def tools(run: RunInfo) -> Iterable[Any]:
            function = getattr(agent.tools, "function", None)
            own = list(agent.tools if function is None else await call_host(function, run))
            taken = [getattr(each, "name", None) for each in own]
            given = self._by_lane.get((run.session, run.lane), [])
            return own + [each for each in given if each.name not in taken]

        return agent.replace(tools=tools)


def read_servers(given: object, cwd: str) -> list[McpServer]:
    """Their tools wait for approval, and one that cannot be reached only warns. Raises `UsageError`."""
    servers: dict[str, McpServer] = {}
    for entry in as_objects(given):
        name, kind = legal_name(str(entry.get("name"))), entry.get("type", "stdio")
        how: Json
        if kind == "stdio":
            arguments = entry["args"] if isinstance(entry.get("args"), list) else []
            how = {"command": [entry.get("command"), *arguments], "env": _pairs(entry.get("env")), "cwd": cwd}
        elif kind == "http":
            how = {"url": entry.get("url"), "headers": _pairs(entry.get("headers"))}
        else:
            _log.warning("The editor's MCP server %r is left out: its type is %r", name, kind)
            continue
        servers[name] = McpServer(name, approval=True, optional=True, **how)
    return list(servers.values())


def _pairs(given: object) -> Json:
    return {str(pair.get("name")): pair.get("value") for pair in as_objects(given)}
