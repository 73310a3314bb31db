"""Questions from a server of the older protocol, made to look like those of the newer.

A newer server ends a request with its questions, and is sent the answers in another. An older one asks while
its request stays open. A tool that waits for a person holds no task, so that request is kept open here, and
the `request_state` that the tool is given names it.
"""

import logging
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError

_log = logging.getLogger("lanework.mcp")
# Nothing says that a waiting call's run was aborted, so its request is given up after this long.
_KEEP_SECONDS = 3600.0
_STATE_PREFIX = "lanework-open-request-"


class RequestGone(Exception):
    """The request that an answer is for is no longer open, or not in this process."""


def names_open_request(request_state: str | None) -> bool:
    return (request_state or "").startswith(_STATE_PREFIX)


class _Request:
    def __init__(self, session: str) -> None:
        self.state = _STATE_PREFIX + secrets.token_hex(8)
        self.session = session
        self.scope = anyio.CancelScope()
        # The questions that the server waits to have answered, and the answers that it has yet to be sent.
        self.questions: dict[str, Any] = {}
        self.answers: dict[str, Any] = {}
        self.outcome: types.CallToolResult | Exception | None = None
        self._changed = anyio.Event()

    def note_change(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()


class OpenRequests:
    def __init__(self, server_name: str, tasks: TaskGroup) -> None:
        self._server_name = server_name
        self._tasks = tasks
        self._by_state: dict[str, _Request] = {}

    def __bool__(self) -> bool:
        return bool(self._by_state)

    async def begin(
        self, session: str, send: Callable[[], Awaitable[types.CallToolResult]]
    ) -> types.CallToolResult | types.InputRequiredResult:
        request = _Request(session)
        self._by_state[request.state] = request
        self._tasks.start_soon(self._keep, request, send)
        return await self._next(request)

    async def go_on(
        self, state: str, answers: dict[str, Any]
    ) -> types.CallToolResult | types.InputRequiredResult:
        if (request := self._by_state.get(state)) is None:
            raise RequestGone
        for key in answers.keys() & request.questions.keys():
            del request.questions[key]
            request.answers[key] = answers[key]
        request.note_change()
        return await self._next(request)

    async def take_question(self, params: types.ElicitRequestParams) -> types.ElicitResult:
        """The protocol does not say which call a question belongs to, so that has to be worked out."""
        running = [each for each in self._by_state.values() if each.outcome is None and not each.questions]
        if len({each.session for each in running}) != 1:
            _log.warning(
                "The MCP server %r asked a question that belongs to no one session's call. It was dismissed.",
                self._server_name,
            )
            return types.ElicitResult(action="cancel")
        request, key = running[-1], secrets.token_hex(4)
        request.questions[key] = types.ElicitRequest(params=params)
        request.note_change()
        try:
            await request.until(lambda: key in request.answers or request.state not in self._by_state)
        finally:
            request.questions.pop(key, None)
        answer: types.ElicitResult = request.answers.pop(key, types.ElicitResult(action="cancel"))
        return answer

    async def _next(self, request: _Request) -> types.CallToolResult | types.InputRequiredResult:
        request.scope.deadline = float("inf")
        try:
            await request.until(lambda: request.questions or request.outcome is not None)
        except BaseException:
            request.scope.cancel()
            raise
        if request.questions:
            request.scope.deadline = anyio.current_time() + _KEEP_SECONDS
            return types.InputRequiredResult(
                input_requests=dict(request.questions), request_state=request.state
            )
        request.scope.cancel()
        if isinstance(request.outcome, Exception):
            raise request.outcome
        assert request.outcome is not None
        return request.outcome

    async def _keep(self, request: _Request, send: Callable[[], Awaitable[types.CallToolResult]]) -> None:
        try:
            with request.scope:
                try:
                    request.outcome = await send()
                except Exception as error:
                    request.outcome = error
                request.note_change()
                # The call may be parked, and come for the outcome later.
                await anyio.sleep_forever()
        finally:
            del self._by_state[request.state]
            request.questions.clear()
            if request.outcome is None:
                request.outcome = ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")
            request.note_change()
