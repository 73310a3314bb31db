"""The chat protocols as responses, for a route of the host's own."""

import functools
from collections.abc import Collection
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from lanework.providers import UsageError
from lanework.runtime import Runtime
from lanework.runtime._protocol.caller import Access
from lanework.runtime._protocol.messages import MAX_BYTES
from lanework.runtime.web.chat import ag_ui, ai_sdk
from lanework.runtime.web.chat.options import CLIENT_TOOL_TIMEOUT, ChatOptions
from lanework.runtime.web.gate import Gate
from lanework.runtime.web.routing import Handler, answer
from lanework.runtime.web.visit import Visit


def ai_sdk_response(
    request: Request,
    runtime: Runtime,
    *,
    owner: dict[str, Any],
    metadata: dict[str, Any] | None = None,
    agent: str | None = None,
    by: str | None = None,
) -> Response:
    """Answer a request of the AI SDK's `useChat` from your own Starlette or FastAPI route.

    Your route signs the user in, and takes POST, GET and DELETE for its path and all below it. The chat's id
    is the session's. A client that hangs up leaves its run going, and can reconnect to any process.

    Example:
        @app.api_route("/api/chat{rest:path}", methods=["GET", "POST", "DELETE"])
        async def chat(request: Request, user: Annotated[str, Depends(current_user)]) -> Response:
            return ai_sdk_response(request, request.state.runtime, owner={"user": user})

    Args:
        request: The route's request. You may have read its body.
        runtime: An open runtime.
        owner: The metadata that a new session gets. One that lacks any of these items is refused with 403.
            With `{}`, the caller may use every session.
        metadata: That of the run which this request starts.
        agent: The name of a new chat's agent.
        by: Who is recorded as having decided an approval or answered a question.

    Raises:
        UsageError: An argument is wrong. What is wrong with the request is answered with a 4xx status.
    """
    options = ChatOptions(owner=owner, metadata=metadata, agent=agent, by=by)
    return _ChatResponse(request, runtime, options.owner, functools.partial(ai_sdk.serve, options))


def ag_ui_response(
    request: Request,
    runtime: Runtime,
    *,
    owner: dict[str, Any],
    metadata: dict[str, Any] | None = None,
    agent: str | None = None,
    by: str | None = None,
    client_tools: bool | Collection[str] = False,
    client_tool_timeout: float | None = CLIENT_TOOL_TIMEOUT,
    client_context: bool = False,
) -> Response:
    """Answer an AG-UI run from your own Starlette or FastAPI route, which takes POST.

    The thread's id is the session's. The options that begin with `client_` are those of `create_app`, and the
    rest are those of `ai_sdk_response`.

    Example:
        @app.post("/api/agent")
        async def run(request: Request, user: Annotated[str, Depends(current_user)]) -> Response:
            return ag_ui_response(request, request.state.runtime, owner={"user": user}, client_tools=True)

    Raises:
        UsageError: An argument is wrong. What is wrong with the request is answered with a 4xx status.
    """
    options = ChatOptions(
        owner=owner,
        metadata=metadata,
        agent=agent,
        by=by,
        client_tools=client_tools,
        client_tool_timeout=client_tool_timeout,
        client_context=client_context,
    )
    return _ChatResponse(request, runtime, options.owner, functools.partial(ag_ui.run_agent, options))


class _ChatResponse(Response):
    """The work is done when this is sent, since the status depends on it."""

    def __init__(self, request: Request, runtime: Runtime, owner: dict[str, Any], handle: Handler) -> None:
        if not isinstance(request, Request) or not isinstance(runtime, Runtime):
            raise UsageError("Give the route's Request, and then an open Runtime.")
        super().__init__()
        # What is left here are the headers that the host adds, such as cookies.
        self.raw_headers.clear()
        self._request = request
        self._handle = handle

        def is_owner(request: Request, access: Access) -> bool:
            return all(access.metadata.get(key) == value for key, value in owner.items())

        # The host's own middleware sees to Host and Origin, so the gate is never asked about them.
        self._gate = Gate(
            runtime=runtime,
            token=None,
            authorize=is_owner,
            read_only=False,
            allowed_hosts=frozenset(),
            allowed_origins=frozenset(),
            max_body_bytes=MAX_BYTES,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *self.raw_headers]
            await send(message)

        await answer(self._gate, Visit(self._request, send_with_headers), self._handle)
        if self.background is not None:
            await self.background()
