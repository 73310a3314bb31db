"""One request's way to the runtime. Every session that it reaches, it reaches through here."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from attrs import Factory, define, frozen

from lanework.runtime import Runtime, Session, SessionNotFound
from lanework.runtime._protocol.errors import ProtocolError


@frozen(kw_only=True)
class Access:
    """What a caller wants of one session, for the `authorize` function of `create_app` to judge.

    A call that brings metadata is asked about once more, with what the session or the run would then have.

    Attributes:
        session: The session's id.
        metadata: The session's own, and empty if there is no such session.
        writes: Whether the call may change this session.
        method: The call's method, such as "lane.prompt".
        params: The call's parameters, as the client sent them.
    """

    session: str
    metadata: dict[str, Any]
    writes: bool
    method: str
    params: dict[str, Any]


Guard = Callable[[Access], Awaitable[bool]]


def new_session_id() -> str:
    """The door names a new session itself, so that the guard is asked before it exists."""
    return f"session_{secrets.token_hex(8)}"


@define(kw_only=True)
class Caller:
    runtime: Runtime
    guard: Guard | None = None
    read_only: bool = False
    # The peer is the program that started this process, and not a client on the network.
    is_host: bool = False
    method: str = ""
    params: dict[str, Any] = Factory(dict)
    # Called once the request has taken effect, or has begun to wait: the next may then go ahead.
    on_begun: Callable[[], None] = lambda: None

    async def require(self, session: str, metadata: dict[str, Any], *, writes: bool) -> None:
        if writes and self.read_only:
            raise ProtocolError("read_only", f"This server is read-only, so it refuses {self.method}.")
        if not await self._allows(session, metadata, writes):
            # The message is the same whether or not the session exists, so that it does not reveal which ids
            # are in use.
            raise ProtocolError("forbidden", f"You may not use {self.method} on the session {session!r:.80}.")

    def require_host(self, what: str) -> None:
        if not self.is_host:
            raise ProtocolError("forbidden", f"Only the program that runs this server may {what}.")

    async def open(
        self,
        id: str,
        *,
        writes: bool,
        create_with: dict[str, Any] | None = None,
        overlay: dict[str, Any] | None = None,
        **options: Any,
    ) -> Session:
        """Return a session, made with the metadata `create_with` and the `options` if need be.

        `overlay` is an input's metadata.
        """
        try:
            session = await self.runtime.session(id, create=False)
        except SessionNotFound:
            await self.require(id, create_with or {}, writes=writes or create_with is not None)
            if create_with is None:
                raise
            if overlay:
                await self.require(id, create_with | overlay, writes=True)
            session = await self.runtime.session(id, metadata=create_with, **options)
        # This is checked even after creating the session, since somebody else may have created it first, with
        # other metadata.
        metadata = await session.metadata() if self.guard else {}
        await self.require(id, metadata, writes=writes)
        if overlay:
            await self.require(id, metadata | overlay, writes=writes)
        return session

    async def sees(self, session: str, metadata: dict[str, Any] | None = None) -> bool:
        if self.guard is not None and metadata is None:
            try:
                metadata = await (await self.runtime.session(session, create=False)).metadata()
            except SessionNotFound:
                return False
        return await self._allows(session, metadata or {}, False)

    async def _allows(self, session: str, metadata: dict[str, Any], writes: bool) -> bool:
        return self.guard is None or await self.guard(
            Access(session=session, metadata=metadata, writes=writes, method=self.method, params=self.params)
        )
