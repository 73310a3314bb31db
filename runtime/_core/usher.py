"""One task that starts the runs which wait in line under a quota, as turns come free."""

import contextlib

import anyio

from lanework.lanes._engine.bell import Bell
from lanework.lanes._engine.engine import Engine
from lanework.lanes._transitions import admission
from lanework.providers import LaneworkError
from lanework.runtime._store import quota_books
from lanework.runtime._store.store import Store

# A turn that this runtime frees is seen at once. One that another frees, or loses by dying, has to be looked
# for.
_LOOK_SECONDS = 0.1
_SHORTEST_PAUSE = 0.005


class Usher:
    def __init__(self, engine: Engine, store: Store) -> None:
        self._engine = engine
        self._store = store
        self._bell = Bell()
        self._is_running = False
        self._has_joined = False

    def on_line_change(self, has_joined: bool) -> None:
        """A run has joined a line, or else one has ended and may have freed a turn."""
        self._has_joined = self._has_joined or has_joined
        self._bell.ring()
        if has_joined and not (self._is_running or self._engine.closing):
            self._is_running = True
            self._engine.spawn_until_close(self._run)

    async def _run(self) -> None:
        has_line = True
        while has_line or self._has_joined:
            with anyio.move_on_after(_LOOK_SECONDS):
                await self._bell.wait()
            self._has_joined = False
            with contextlib.suppress(LaneworkError):
                in_turn, has_line = await self._store.query(
                    lambda db: (quota_books.in_turn(db), quota_books.has_line(db))
                )
                for _, session in in_turn:
                    with contextlib.suppress(LaneworkError):
                        await self._store.edit(session, admission.call_up, wake=True)
            await anyio.sleep(_SHORTEST_PAUSE)
        self._is_running = False
