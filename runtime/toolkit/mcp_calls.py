"""A call of an MCP tool, in which the server may ask a person questions.

Such a call is a series of requests. The tool runs again from its first line after each answer, so a request
that ended in questions is a memo, and none is sent twice.
"""

from functools import partial
from typing import Any

import anyio
from attrs import evolve
from mcp import types

from lanework.lanes import ToolContext, ToolResult
from lanework.runtime.toolkit.mcp_connection import UNKNOWN, McpConnection, Request
from lanework.runtime.toolkit.mcp_forms import fill_in
from lanework.runtime.toolkit.mcp_open_requests import RequestGone
from lanework.runtime.toolkit.mcp_options import chooses

_MOST_REQUESTS = 20
_POLL_SECONDS = 0.25


class _Finished(Exception):
    """Carries a result out of a memo, so that a call without questions costs no further commit."""

    def __init__(self, result: ToolResult) -> None:
        self.result = result


async def call_tool(
    connection: McpConnection, name: str, args: dict[str, Any], context: ToolContext[Any]
) -> ToolResult:
    server = connection.server
    request = first = Request(name, args, context.run.session, context.progress)
    answered: list[tuple[Any, types.ElicitResult]] = []
    reusable: list[tuple[Any, types.ElicitResult]] = []

    async def answer(params: types.ElicitRequestParams) -> types.ElicitResult:
        question = params.model_dump(exclude={"meta"})
        if reusable and reusable[0][0] == question:
            return reusable.pop(0)[1]
        reusable.clear()
        answered.append((question, await fill_in(context, server.name, params)))
        return answered[-1][1]

    for number in range(_MOST_REQUESTS):
        try:
            stored: Any = await context.memo(f"mcp {number}", partial(_send, connection, request))
        except _Finished as finished:
            return finished.result
        if stored is None:
            if not chooses(server.replay_safe, name):
                return connection.failed(f"no longer waited for the answer when it came. {UNKNOWN}")
            request, reusable[:] = first, answered
            continue
        needed, answers = types.InputRequiredResult.model_validate(stored), {}
        for key, asked in (needed.input_requests or {}).items():
            if not isinstance(asked, types.ElicitRequest):
                return connection.failed(f"needs {asked.method}, which is not supported. {UNKNOWN}")
            answers[key] = await answer(asked.params)
        request = evolve(first, answers=answers or None, state=needed.request_state)
    return connection.failed(f"had not finished after {_MOST_REQUESTS} rounds of questions. {UNKNOWN}")


async def _send(connection: McpConnection, request: Request) -> dict[str, Any] | None:
    """Return the server's questions, or None if it has forgotten the call."""
    if request.state and not request.answers:
        await anyio.sleep(_POLL_SECONDS)
    try:
        reply = await connection.send(request)
    except RequestGone:
        return None
    if isinstance(reply, ToolResult):
        raise _Finished(reply)
    return reply.model_dump(mode="json", by_alias=True, exclude_none=True)
