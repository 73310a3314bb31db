"""The ASGI app: its options, its routes and the inspector's files."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from lanework.runtime import Runtime, UsageError
from lanework.runtime._protocol.messages import MAX_BYTES
from lanework.runtime.web import endpoints
from lanework.runtime.web.chat import ag_ui, ai_sdk
from lanework.runtime.web.chat.options import CLIENT_TOOL_TIMEOUT, ChatOptions
from lanework.runtime.web.gate import Authorize, Gate
from lanework.runtime.web.routing import Endpoint, file_sender, route

if TYPE_CHECKING:
    from lanework.runtime.voice import VoiceModel

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def create_app(
    runtime: Runtime | Callable[[Request], Runtime],
    *,
    token: str | None = None,
    authorize: Authorize | None = None,
    read_only: bool = False,
    allowed_hosts: Iterable[str] = LOOPBACK,
    allowed_origins: Iterable[str] = (),
    max_body_bytes: int = MAX_BYTES,
    client_tools: bool | Collection[str] = False,
    client_tool_timeout: float | None = CLIENT_TOOL_TIMEOUT,
    client_context: bool = False,
    voice: "VoiceModel | None" = None,
    voice_options: Mapping[str, Any] | None = None,
) -> ASGIApp:
    """Return an ASGI app with the HTTP API and the inspector, to serve or to mount under any prefix.

    It needs `token`, `authorize` or both. It runs on asyncio or trio, and neither opens nor closes the
    runtime. A client that hangs up leaves its run going.

    Example:
        def own_sessions(request: Request, access: Access) -> bool:
            return access.metadata.get("user") == request.user.identity

        app.mount("/agents", create_app(runtime, authorize=own_sessions, allowed_hosts=["example.com"]))

    Args:
        runtime: An open runtime, or a function that finds it from the request.
        token: What every call must send as "Authorization: Bearer TOKEN".
        authorize: Given Starlette's request and an `Access`, returns True to allow it. It may be async. Any
            other value refuses, and so does raising.
        read_only: Refuse every change. A runtime without agents is served that way in any case.
        allowed_hosts: The names, without ports, under which the app may be reached. By default, loopback.
        allowed_origins: Other sites whose pages may call it, such as "https://app.example.com".
        max_body_bytes: The longest request body.
        client_tools: Offer the model the tools that an AG-UI client declares: all, or those of these names.
        client_tool_timeout: How many seconds a call of such a tool waits for its result. None is for ever.
        client_context: Show the model the `context` that an AG-UI client sends.
        voice: Take voice calls with this model, at the websocket `/voice`.
        voice_options: For `open_voice`, such as `max_duration`.

    Raises:
        UsageError: Neither `token` nor `authorize` is given, or an option is wrong.
    """
    if not (isinstance(runtime, Runtime) or callable(runtime)) or hasattr(runtime, "__aenter__"):
        raise UsageError("Give an open Runtime, or a function of the request that returns one.")
    if token is None and authorize is None:
        raise UsageError("Give token=, authorize= or both. Without either, anyone could use every session.")
    if token is not None and not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
        raise UsageError("The token must be a non-empty string of visible ASCII characters.")
    if not (authorize is None or callable(authorize)):
        raise UsageError("authorize must be a function of the request and an Access.")
    if type(max_body_bytes) is not int or max_body_bytes < 1:
        raise UsageError(f"max_body_bytes must be a whole number above 0, not {max_body_bytes!r:.80}.")
    hosts = _checked(allowed_hosts, r"[\w.-]+|\[?[\da-f.]*(:[\da-f.]*){2,}\]?", 'host, such as "example.com"')
    origins = _checked(allowed_origins, r"[a-z][\w+.-]*://[^/*\s]+", 'origin, such as "https://example.com"')
    gate = Gate(
        runtime=runtime,
        token=token,
        authorize=authorize,
        read_only=read_only,
        allowed_hosts=frozenset(host.strip("[]") for host in hosts),
        allowed_origins=origins,
        max_body_bytes=max_body_bytes,
    )
    chat = ChatOptions(
        client_tools=client_tools, client_tool_timeout=client_tool_timeout, client_context=client_context
    )
    send_file = file_sender("lanework.runtime.web")
    serve_ai_sdk = functools.partial(ai_sdk.serve, chat)
    voice_routes = []
    if voice is not None:
        from lanework.runtime.web.voice import voice_route

        voice_routes.append(voice_route(gate, voice, voice_options or {}))
    app: ASGIApp = Router(
        [
            *voice_routes,
            route(gate, "GET", "/", send_file),
            route(gate, "GET", "/static/{lanework_file}", send_file),
            route(gate, "POST", "/rpc", endpoints.call_methods),
            route(gate, "GET", "/frames", endpoints.stream_frames),
            route(gate, "GET", "/events", endpoints.stream_events),
            route(gate, "POST", "/ag-ui", functools.partial(ag_ui.run_agent, chat)),
            route(gate, "POST", "/ai-sdk", serve_ai_sdk),
            Route("/ai-sdk/{lanework_chat:path}", Endpoint(gate, serve_ai_sdk), methods=["GET", "DELETE"]),
        ]
    )
    if not origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=sorted(origins),
        allow_methods=["GET", "POST", "DELETE"],
        allow_headers=["*"],
        allow_credentials=True,
    )


def _checked(names: Iterable[str], pattern: str, what: str) -> frozenset[str]:
    listed = [names] if isinstance(names, str) else list(names)
    for name in listed:
        if not (isinstance(name, str) and re.fullmatch(pattern, name.lower())):
            raise UsageError(f"{name!r:.80} is not one exact {what}.")
    return frozenset(name.lower() for name in listed)
