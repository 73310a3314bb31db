"""The runtime: one database, the agents that may run on it, and the tasks that run them."""

import os
from collections.abc import Callable
from typing import Any, get_args

import anyio
import apsw

from lanework.lanes.agent import Agent, with_subagents
from lanework.lanes.engine import Engine
from lanework.lanes.errors import SessionNotFound, StorageError
from lanework.lanes.jobs import current_job
from lanework.lanes.limits import checked_count, checked_name, checked_path
from lanework.lanes.records import RunRecord, RunStatus
from lanework.lanes.transitions.step import new_id
from lanework.providers import UsageError
from lanework.runtime.recovery import ResumeReport, resume_all
from lanework.runtime.session import Session
from lanework.runtime.store import search, sessions, upkeep
from lanework.runtime.store.search import SearchHit
from lanework.runtime.store.sessions import SessionInfo
from lanework.runtime.store.store import Store


def agents_by_name(agents: tuple[Agent, ...]) -> dict[str, Agent]:
    for agent in agents:
        if not isinstance(agent, Agent):
            raise UsageError(f"Expected an Agent, not {agent!r:.80}.")
    named: dict[str, Agent] = {}
    for agent in (*agents, *(each for top in agents for each in with_subagents(top))):
        if named.setdefault(agent.name, agent) is not agent:
            raise UsageError(f"Two agents are named {agent.name!r}. Give each its own with Agent(name=...).")
    return named


class Runtime:
    """Made by `open_runtime`. Runs belong to it, not to the tasks that wait for them."""

    def __init__(
        self, engine: Engine, store: Store, request_close: Callable[[], None], closed: anyio.Event
    ) -> None:
        self._engine = engine
        self._store = store
        self._request_close = request_close
        self._closed = closed

    @property
    def quarantined(self) -> bool:
        """Whether a storage fault has stopped this runtime. Opening a new one recovers."""
        return isinstance(self._engine.stopped, StorageError)

    @property
    def agents(self) -> dict[str, Agent]:
        return dict(self._engine.agents)

    def set_agent(self, agent: Agent) -> None:
        """Add an agent, or replace the one of that name. Running lanes use it from their next step."""
        self._engine.set_agents(agents_by_name((agent,)))

    async def session(
        self, id: str | None = None, *, create: bool = True, metadata: dict[str, Any] | None = None
    ) -> Session:
        """Open a session, or create it with `metadata`. Without an id, create one under a new id."""
        session = new_id("session") if id is None else checked_name(id, "A session's id")
        checked = self._engine.limits.checked_metadata(metadata)

        def create_if_missing(db: apsw.Connection) -> None:
            if not sessions.exists(db, session):
                sessions.create(db, session, checked)

        if not await self._store.query(lambda db: sessions.exists(db, session)):
            if not create:
                raise SessionNotFound(f"There is no session {session!r}.")
            await self._store.change(create_if_missing)
        return Session(self._engine, self._store, session)

    async def sessions(
        self,
        *,
        metadata: dict[str, Any] | None = None,
        limit: int = 100,
        after: SessionInfo | str | None = None,
    ) -> list[SessionInfo]:
        """List sessions whose metadata has these items, newest first.

        `after` is the last session of the page before, or its id. The record works even once it is deleted.
        """
        wanted, limit = self._engine.limits.checked_metadata(metadata), checked_count(limit, "limit")
        if not isinstance(after, SessionInfo | None):
            after = await (await self.session(after, create=False)).info()
        start = (after.created, after.id) if after else None
        return await self._store.query(
            lambda db: sessions.list_sessions(db, self._store.owners, wanted, start, limit)
        )

    async def runs(
        self,
        *,
        session: str | None = None,
        status: RunStatus | None = None,
        metadata: dict[str, Any] | None = None,
        limit: int = 100,
        after: RunRecord | str | None = None,
    ) -> list[RunRecord]:
        """List runs, newest first. `metadata` is matched against that of the input that began each."""
        if status not in (None, *get_args(RunStatus)):
            raise UsageError(f"status must be one of {', '.join(get_args(RunStatus))}, not {status!r:.80}.")
        filters: dict[str, Any] = {
            "session": _optional_name(session, "session"),
            "status": status,
            "metadata": self._engine.limits.checked_metadata(metadata),
            "after": after if isinstance(after, RunRecord) else _optional_name(after, "after"),
            "limit": checked_count(limit, "limit"),
        }
        return await self._store.query(lambda db: sessions.list_runs(db, self._store.owners, **filters))

    async def search(
        self,
        text: str,
        *,
        session: str | None = None,
        metadata: dict[str, Any] | None = None,
        limit: int = 20,
        offset: int = 0,
    ) -> list[SearchHit]:
        """Find the entries that hold every word of `text`, newest first."""
        if not isinstance(text, str) or not text.strip():
            raise UsageError("Give at least one word to search for.")
        checked_count(offset, "offset", least=0)
        wanted, session = self._engine.limits.checked_metadata(metadata), _optional_name(session, "session")
        page, store = slice(offset, offset + checked_count(limit, "limit")), self._store
        more = await store.query(search.is_behind)
        while more:
            more = await store.change(search.index_some)
        return await store.query(lambda db: search.find(db, store.owners, text, session, wanted, page))

    async def resume_all(self, *, concurrency: int = 16) -> ResumeReport:
        """Drive every unowned lane that has work, `concurrency` sessions at once, until it idles or waits.

        It also arms the deadlines of waiting calls. It may be called again and again.
        """
        return await resume_all(self._engine, self._store, checked_count(concurrency, "concurrency"))

    async def delete_session(self, id: str) -> None:
        """Delete a session that is not running, but for the entries that a fork still reaches."""
        session = checked_name(id, "A session's id")
        await self._store.change(lambda db: sessions.delete(db, self._store.owners, session), session=session)

    async def vacuum(self) -> None:
        """Give the space of deleted sessions back to the disk. Commits wait while the file is rewritten."""
        await self._store.outside_transaction(upkeep.vacuum)

    async def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the database to a new file while runs go on."""
        target = os.path.abspath(checked_path(path, "The backup's file"))
        await self._store.outside_transaction(lambda db: upkeep.backup(db, target))

    async def check(self) -> list[str]:
        """Verify the file and every session's invariants on one snapshot. Return what is wrong."""
        from lanework.runtime.checking import check_store

        return await check_store(self._store)

    async def close(self) -> None:
        """Close ahead of the end of the `async with` block."""
        if (job := current_job.get()) is not None and not job.finished and job.driver.engine is self._engine:
            raise UsageError("A tool or hook cannot close its own runtime: closing would wait for it.")
        self._request_close()
        await self._closed.wait()

    async def wait_closed(self) -> None:
        """Return once the runtime has closed. Raises `StorageError` if a fault closed it."""
        await self._closed.wait()
        if self.quarantined:
            self._engine.check_open()


def _optional_name(name: str | None, what: str) -> str | None:
    return None if name is None else checked_name(name, what)
