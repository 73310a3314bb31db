"""The connection to one editor, and the methods that it may call."""

import contextlib
import functools
import os
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import anyio
from anyio.abc import ByteStream, TaskGroup

from lanework.providers import LaneworkError, UsageError
from lanework.runtime import Lane, NotFound, Runtime, Session, SessionNotFound
from lanework.runtime._protocol.errors import ProtocolError, error_object
from lanework.runtime._protocol.lines import Line
from lanework.runtime._protocol.messages import Id, Json, RpcRequest
from lanework.runtime.acp import peer
from lanework.runtime.acp.content import from_acp
from lanework.runtime.acp.peer import AcpError, Answer, Peer, as_object
from lanework.runtime.acp.serving.editor_servers import EditorServers, read_servers
from lanework.runtime.acp.serving.session import EditorSession
from lanework.runtime.acp.serving.settings import config_options, set_config_option
from lanework.runtime.toolkit import McpServer

_PAGE = 50
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "delete": {}},
}
_OPENING = ("session/new", "session/load", "session/resume")


class EditorConnection:
    """`on_lane` is awaited with each lane that is opened, before the editor hears of it."""

    def __init__(
        self, runtime: Runtime, stream: ByteStream, on_lane: Callable[[Lane], Awaitable[None]]
    ) -> None:
        self._runtime = runtime
        self._on_lane = on_lane
        self._peer = Peer(stream)
        self._servers = EditorServers(runtime)
        self._sessions: dict[str, EditorSession] = {}
        self._prompts: dict[Id, anyio.CancelScope] = {}
        self._has_forms = False
        self._over = anyio.Event()
        self._tasks: TaskGroup
        self._requests: TaskGroup
        self._methods: dict[str, Callable[[Json], Awaitable[Json]]] = {
            "initialize": self._initialize,
            "session/new": self._new,
            "session/load": functools.partial(self._load, replay=True),
            "session/resume": functools.partial(self._load, replay=False),
            "session/list": self._list,
            "session/close": self._close,
            "session/delete": self._delete,
            "session/set_config_option": self._set_option,
        }

    def stop(self) -> None:
        self._over.set()

    async def serve(self) -> None:
        """Serve until the input ends. The runtime is closed on the way out, which suspends its runs."""
        async with anyio.create_task_group() as writing:
            writing.start_soon(self._write)
            async with anyio.create_task_group() as self._tasks, anyio.create_task_group() as reading:
                reading.start_soon(self._read)
                await self._over.wait()
                reading.cancel_scope.cancel()
                await self._runtime.close()
            await self._peer.drained(below=1)
            writing.cancel_scope.cancel()

    async def _write(self) -> None:
        await self._peer.write()
        self.stop()

    async def _read(self) -> None:
        # Short requests are still answered when the input has ended. A prompt is not waited for.
        async with anyio.create_task_group() as self._requests:
            await self._peer.read(self._on_request, self._on_junk)
        self.stop()

    def _on_junk(self, line: Line, error: ProtocolError) -> None:
        self._peer.respond(None if error.name == "parse_error" else line.guess_id(), _as_acp(error))

    def _on_request(self, request: RpcRequest) -> None:
        """Prompts and cancellations are noted here, in the order sent, since tasks start in any order."""
        params = as_object(request.params)
        opened = self._sessions.get(str(params.get("sessionId")))
        if request.method == "session/cancel" and opened is not None:
            opened.cancel()
        elif request.method == "$/cancel_request" and isinstance(id := params.get("requestId"), str | int):
            self._prompts.get(id, anyio.CancelScope()).cancel()
        if not request.wants_reply:
            return
        if request.method != "session/prompt":
            self._requests.start_soon(self._answer, request, self._methods.get(request.method, _unknown))
            return
        scope = self._prompts[request.id] = anyio.CancelScope()
        if opened is not None:
            opened.prompts.add(scope)
        self._tasks.start_soon(self._answer, request, functools.partial(self._prompt, request.id, scope))

    async def _answer(self, request: RpcRequest, method: Callable[[Json], Awaitable[Json]]) -> None:
        params = as_object(request.params)
        answer: Answer
        try:
            answer = await method(params)
        except Exception as error:
            answer = _as_acp(error)
        self._peer.respond(request.id, answer)
        if request.method in _OPENING and isinstance(answer, dict):
            # An editor drops the updates of a session whose id it has not yet been given.
            with contextlib.suppress(LaneworkError):
                await self._opened(params | answer).offer_commands()

    async def _initialize(self, params: Json) -> Json:
        forms = as_object(as_object(params.get("clientCapabilities")).get("elicitation")).get("form")
        self._has_forms = forms is not None
        return {
            "protocolVersion": peer.VERSION,
            "agentCapabilities": _CAPABILITIES,
            "agentInfo": peer.about_us(),
            "authMethods": [],
        }

    async def _new(self, params: Json) -> Json:
        cwd = _folder_in(params)
        servers = read_servers(params.get("mcpServers"), cwd)
        session = await self._runtime.session(metadata={"cwd": cwd}, settings={"cwd": cwd})
        return {"sessionId": session.id} | await self._open(session, cwd, servers, replay=False)

    async def _load(self, params: Json, *, replay: bool) -> Json:
        cwd = _folder_in(params)
        servers = read_servers(params.get("mcpServers"), cwd)
        session = await self._runtime.session(_session_in(params), create=False)
        return await self._open(session, cwd, servers, replay=replay)

    async def _open(self, session: Session, cwd: str, servers: list[McpServer], *, replay: bool) -> Json:
        lane = await session.lane()
        state, info = await lane.state(), await session.info()
        if state.agent not in self._runtime.agents:
            raise UsageError(
                f"The session {session.id} is of the agent {state.agent!r}, which is not served here."
            )
        if state.overrides.get("cwd") != cwd:
            if info.status != "idle" and os.path.realpath(state.cwd or cwd) != os.path.realpath(cwd):
                raise UsageError(
                    f"The session {session.id} has unfinished work in {state.cwd}. Open it there."
                )
            await lane.configure(cwd=cwd)
            await session.set_metadata(info.metadata | {"cwd": cwd})
        if (earlier := self._sessions.get(session.id)) is not None:
            if earlier.prompts:
                raise UsageError(f"The session {session.id} is in the middle of a prompt.")
            earlier.close()
        await self._on_lane(lane)
        self._servers.give(lane, servers)
        opened = EditorSession(self._runtime, session, lane, self._peer, cwd, has_forms=self._has_forms)
        await self._tasks.start(functools.partial(opened.follow, replay=replay))
        self._sessions[session.id] = opened
        return {"configOptions": await config_options(session, lane)}

    async def _prompt(self, request_id: Id, scope: anyio.CancelScope, params: Json) -> Json:
        opened = None
        try:
            opened = self._opened(params)
            if not isinstance(params.get("prompt"), list):
                raise UsageError("prompt must be a list of content blocks.")
            return await opened.prompt([from_acp(as_object(block)) for block in params["prompt"]], scope)
        finally:
            self._prompts.pop(request_id, None)
            if opened is not None:
                opened.prompts.discard(scope)

    async def _list(self, params: Json) -> Json:
        cwd = params.get("cwd")
        wanted = {"cwd": os.path.normpath(cwd)} if isinstance(cwd, str) else None
        page = await self._runtime.sessions(metadata=wanted, limit=_PAGE, after=params.get("cursor"))
        sessions = [
            {
                "sessionId": info.id,
                "cwd": info.metadata["cwd"],
                "title": info.name,
                "updatedAt": datetime.fromtimestamp(info.updated, UTC).isoformat(),
            }
            for info in page
            if isinstance(info.metadata.get("cwd"), str)
        ]
        return {"sessions": sessions, "nextCursor": page[-1].id if len(page) == _PAGE else None}

    async def _close(self, params: Json) -> Json:
        if (opened := self._sessions.pop(_session_in(params), None)) is not None:
            opened.cancel()
            await opened.stop_run()
            opened.close()
            self._servers.forget(opened.lane)
        return {}

    async def _delete(self, params: Json) -> Json:
        await self._close(params)
        with contextlib.suppress(SessionNotFound):
            await self._runtime.delete_session(_session_in(params))
        return {}

    async def _set_option(self, params: Json) -> Json:
        opened = self._opened(params)
        await set_config_option(opened.session, opened.lane, params.get("configId"), params.get("value"))
        return {"configOptions": await config_options(opened.session, opened.lane)}

    def _opened(self, params: Json) -> EditorSession:
        if (id := _session_in(params)) not in self._sessions:
            raise NotFound(f"The session {id!r:.80} is not open. Call session/new or session/load first.")
        return self._sessions[id]


async def _unknown(params: Json) -> Json:
    raise ProtocolError("method_not_found", "There is no such method.")


def _session_in(params: Json) -> str:
    if not isinstance(id := params.get("sessionId"), str):
        raise UsageError("sessionId must be a string.")
    return id


def _folder_in(params: Json) -> str:
    cwd = params.get("cwd")
    if not (isinstance(cwd, str) and os.path.isabs(cwd) and os.path.isdir(cwd)):
        raise UsageError(f"cwd must be the absolute path of a folder that exists, not {cwd!r:.200}.")
    return os.path.normpath(cwd)


def _as_acp(error: Exception) -> AcpError:
    """JSON-RPC's own codes stay. Ours become ACP's, and `data` still says which it was."""
    ours = error_object(error)
    code = ours["code"]
    if isinstance(error, NotFound):
        code = peer.NOT_FOUND
    elif code > 0:
        code = peer.INTERNAL_ERROR
    ours["data"].pop("result", None)
    return AcpError(code, ours["message"], ours["data"])
