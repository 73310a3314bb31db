"""The MCP servers that an editor names for a session. They may hold keys, so they are never stored."""

import logging
from collections.abc import Iterable
from typing import Any

from lanework.hooks import RunInfo
from lanework.hooks.host_code import call_host
from lanework.lanes import Agent
from lanework.runtime import Runtime
from lanework.runtime._protocol.messages import Json
from lanework.runtime.acp.peer import as_objects
from lanework.runtime.toolkit import McpServer
from lanework.runtime.toolkit.mcp_options import legal_name

_log = logging.getLogger("lanework")


class EditorServers:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._by_session: dict[str, list[McpServer]] = {}
        self._adapted: set[str] = set()

    def give(self, session_id: str, agent: str, servers: list[McpServer]) -> None:
        """An agent is left as it is until some session has servers."""
        self._by_session[session_id] = servers
        if servers and agent not in self._adapted:
            self._adapted.add(agent)
            self._runtime.set_agent(self._with_servers(self._runtime.agents[agent]))

    def forget(self, session_id: str) -> None:
        self._by_session.pop(session_id, None)

    def _with_servers(self, agent: Agent) -> Agent:
        async def tools(run: RunInfo) -> Iterable[Any]:
            function = getattr(agent.tools, "function", None)
            own = list(agent.tools if function is None else await call_host(function, run))
            taken = [getattr(each, "name", None) for each in own]
            return own + [each for each in self._by_session.get(run.session, []) if each.name not in taken]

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
