"""The runtime: one database, the agents that may run on it, and the tasks that run them."""

import math
import os
import time
from collections.abc import Callable, Iterable
from typing import Any, cast, get_args

import anyio

from lanework.lanes._agents.agent import Agent, with_subagents
from lanework.lanes._engine.engine import Engine
from lanework.lanes._engine.jobs import current_job
from lanework.lanes._handles.lane import SettingChanges
from lanework.lanes._records import keys
from lanework.lanes._records.errors import NotFound, SessionNotFound, StorageError
from lanework.lanes._records.limits import (
    checked_count,
    checked_list,
    checked_name,
    checked_seconds,
    checked_text,
)
from lanework.lanes._records.quotas import Quota, QuotaUsage, as_key
from lanework.lanes._records.records import ApprovalPolicy, RunRecord, RunStatus
from lanework.lanes._records.schedules import Schedule
from lanework.lanes._transitions.step import Step, new_id
from lanework.providers import UsageError
from lanework.runtime._core import known_quotas
from lanework.runtime._core.memory_scope import MemoryScope
from lanework.runtime._core.recovery import ResumeReport, resume_all
from lanework.runtime._core.session import Session, lane_opener
from lanework.runtime._core.spending import SessionTest, Spend, read_spend
from lanework.runtime._store import (
    memory_pages,
    quota_books,
    retention,
    runs,
    schedules,
    search,
    sessions,
    shared_values,
)
from lanework.runtime._store.backend import Connection, Writer
from lanework.runtime._store.backup import backup
from lanework.runtime._store.copying import CopyReport, copy_sessions
from lanework.runtime._store.inbox import InboxItem, InboxKind, Place, list_inbox
from lanework.runtime._store.opening import checked_file
from lanework.runtime._store.search import SearchHit
from lanework.runtime._store.session_edit import SessionEdit
from lanework.runtime._store.session_filters import SessionFilter, SessionStatus, WaitsFor
from lanework.runtime._store.sessions import DueSession, SessionInfo
from lanework.runtime._store.store import Store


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
    """An open database, the agents that may run on it, and the tasks that run them.

    Get one from `open_runtime`. Runs belong to the runtime, not to the callers that wait for them. Once it
    has closed, calls raise `RuntimeClosed`, or `StorageError` if a storage fault closed it.
    """

    def __init__(
        self, engine: Engine, store: Store, request_close: Callable[[], None], closed: anyio.Event
    ) -> None:
        self._engine = engine
        self._store = store
        self._indexer = search.Indexer(store)
        self._request_close = request_close
        self._closed = closed

    @property
    def location(self) -> str:
        """The database's path or URL, without any password."""
        return self._store.database.name

    @property
    def quarantined(self) -> bool:
        """Whether a storage fault has stopped this runtime, so that a new one must be opened."""
        return isinstance(self._engine.stopped, StorageError)

    @property
    def agents(self) -> dict[str, Agent]:
        """The agents that may run here, by name."""
        return dict(self._engine.agents)

    def set_agent(self, agent: Agent) -> None:
        """Add an agent and its sub-agents to this runtime, replacing any of the same names.

        A tool that is running finishes, and lanes use the new agent from their next step. Nothing is stored.
        """
        is_first = not self._engine.agents
        self._engine.set_agents(agents_by_name((agent,)))
        if is_first and not (self._engine.quotas or self._engine.closing):
            self._engine.spawn(known_quotas.warn_if_any, self._store)

    async def session(
        self,
        id: str | None = None,
        *,
        create: bool = True,
        metadata: dict[str, Any] | None = None,
        name: str | None = None,
        parent: str | None = None,
        agent: str | None = None,
        settings: SettingChanges | None = None,
        read_only: bool = False,
    ) -> Session:
        """Open a session, creating it if it does not exist.

        With an id, the call is safe to repeat from any process, and after a crash. It resumes nothing.
        The other options apply to a new session, in the commit that makes it. An existing one keeps its own.

        Example:
            session = await runtime.session("ticket-42", metadata={"user": 7})
            lane = await session.lane()

        Args:
            id: A name of the host's choosing, of up to 512 characters. By default a new one is made up.
            create: If false, a session that does not exist raises `SessionNotFound`.
            metadata: JSON by which it can be found, and which its runs see.
            name: Its name for people.
            parent: The id of a session that it stems from, for `SessionInfo.parent`. They share nothing.
            agent: The name of the agent of its lane "main".
            settings: What `Lane.configure` takes, such as `cwd`, for that lane.
            read_only: Refuse every tool that is not marked `read_only`.
        """
        session = new_id("session") if id is None else checked_name(id, "A session's id")
        limits = self._engine.limits
        checked, parent = limits.checked_metadata(metadata), _optional_name(parent, "parent")
        name = limits.checked_value(checked_text(name, "The name"), "The name")
        open_main = lane_opener(self._engine, agent, None, settings) if agent or settings else None

        def create_if_missing(db: Connection) -> None:
            if sessions.exists(db, session):
                return
            sessions.create(db, session, checked)
            if name or parent or read_only or open_main:
                edit = SessionEdit(cast(Writer, db), session, None, limits, may_claim=False)
                edit.put_value(keys.NAME, name)
                edit.put_value(keys.PARENT_SESSION, parent)
                if read_only:
                    edit.put_value(keys.APPROVAL_POLICY, ApprovalPolicy(read_only=True))
                if open_main is not None:
                    open_main(Step(edit, "main"))
                edit.finish((), wake=False)

        # Reading first spares the write lock when the session exists. Another process may create it in
        # between, so the write looks again.
        if not await self._store.query(lambda db: sessions.exists(db, session)):
            if not create:
                raise SessionNotFound(f"There is no session {session!r}.")
            await self._store.change(create_if_missing)
        return Session(self._engine, self._store, session)

    async def sessions(
        self,
        *,
        metadata: dict[str, Any] | None = None,
        status: SessionStatus | None = None,
        waits_for: WaitsFor | None = None,
        named: str | None = None,
        limit: int = 100,
        after: SessionInfo | str | None = None,
    ) -> list[SessionInfo]:
        """List sessions, newest first.

        Args:
            metadata: List only those whose metadata has these items.
            status: List only those that are "running", "interrupted", "waiting" or "idle".
            waits_for: List only those that wait for a "person", "client", "signal", "timer" or "quota".
            named: List only those whose id or name holds this text, in either case. No index helps here.
            limit: The size of the page.
            after: The last session of the page before, or its id. The record works even if that session has
                since been deleted, while the id then raises `SessionNotFound`.
        """
        wanted, limit = self._engine.limits.checked_metadata(metadata), checked_count(limit, "limit")
        if not isinstance(after, SessionInfo | None):
            last = await self.session(after, create=False)
            after = await last.info()
        start = (after.created, after.id) if after else None
        _check_choice(status, SessionStatus, "status")
        _check_choice(waits_for, WaitsFor, "waits_for")
        others = SessionFilter(status=status, waits_for=waits_for, named=checked_text(named, "named") or None)
        return await self._store.browse(lambda db: sessions.list_sessions(db, wanted, others, start, limit))

    async def inbox(
        self,
        *,
        kinds: Iterable[InboxKind] | None = None,
        metadata: dict[str, Any] | None = None,
        limit: int = 100,
        after: InboxItem | str | None = None,
    ) -> list[InboxItem]:
        """List what needs someone in any session: requests, oldest first, and then failures, newest first.

        A failed run is listed until its lane runs again. Timers and signals need nobody, and are not listed.

        Example:
            for item in await runtime.inbox(kinds=["approval"], metadata={"tenant": "acme"}):
                lane = await (await runtime.session(item.session)).lane(item.lane)
                await lane.approve(item.request.id)

        Args:
            kinds: List only these, of "approval", "question", "tool", "outcome" and "failure".
            metadata: List only what is in sessions whose metadata has these items.
            limit: The size of the page.
            after: The last item of the page before, or its `cursor`.
        """
        chosen = get_args(InboxKind) if kinds is None else tuple(checked_list(kinds, "kinds"))
        for kind in chosen:
            _check_choice(str(kind), InboxKind, "A kind")
        if isinstance(after, InboxItem):
            after = after.cursor
        place = Place() if after is None else Place.of(after)
        wanted, limit = self._engine.limits.checked_metadata(metadata), checked_count(limit, "limit")
        return await self._store.browse(lambda db: list_inbox(db, chosen, wanted, place, limit))

    async def spend(
        self,
        *,
        since: float = 0.0,
        until: float | None = None,
        per: str | None = None,
        metadata: dict[str, Any] | None = None,
        timezone: str = "UTC",
        only: SessionTest | None = None,
    ) -> list[Spend]:
        """Add up the sessions' ledgers by day and by a key of their metadata, the earliest day first.

        It reads the ledger of each session that was active in the span, so give `since` in a large database.
        Sessions that were deleted no longer count, and nor does what an imported one had cost elsewhere.

        Example:
            for line in await runtime.spend(since=time.time() - 7 * 86_400, per="tenant"):
                print(line.day, line.key, line.usage.cost)

        Args:
            since: The Unix time from which to count.
            until: The Unix time before which to stop. By default, now.
            per: The key whose values are kept apart. By default each day has one total.
            metadata: Count only sessions whose metadata has these items.
            timezone: The name of the zone whose days these are.
            only: Given a session's id and metadata, this async function returns whether to count it.

        Notes:
            `per` and `metadata` go by each session's metadata as it is now. The sums are made when you ask,
            so turns pay nothing for them, and the time grows with the requests in the span.
        """
        end = checked_seconds(until, "until")
        span = (checked_seconds(since, "since") or 0.0, math.inf if end is None else end)
        wanted = self._engine.limits.checked_metadata(metadata)
        return await read_spend(self._store, span, checked_text(per, "per"), wanted, timezone, only)

    async def runs(
        self,
        *,
        session: str | None = None,
        status: RunStatus | None = None,
        metadata: dict[str, Any] | None = None,
        limit: int = 100,
        after: RunRecord | str | None = None,
        profile: str | None = None,
    ) -> list[RunRecord]:
        """List runs, newest first.

        Args:
            session: List only those of the session with this id.
            status: List only those with this status.
            metadata: List only those that began with an input whose metadata has these items.
            limit: The size of the page.
            after: The last run of the page before, or its id.
            profile: List only those that began with their lane set to this context profile. A lane that was
                set to none counts as "default".
        """
        _check_choice(status, RunStatus, "status")
        filters: dict[str, Any] = {
            "session": _optional_name(session, "session"),
            "status": status,
            "profile": _optional_name(profile, "profile"),
            "metadata": self._engine.limits.checked_metadata(metadata),
            "after": after if isinstance(after, RunRecord) else _optional_name(after, "after"),
            "limit": checked_count(limit, "limit"),
        }
        return await self._store.browse(lambda db: runs.list_runs(db, **filters))

    async def search(
        self,
        text: str,
        *,
        session: str | None = None,
        metadata: dict[str, Any] | None = None,
        limit: int = 20,
        offset: int = 0,
    ) -> list[SearchHit]:
        """Find the entries that hold every word of `text`, newest first.

        The index catches up only when someone searches, so the first search of a large database is slow.

        Args:
            text: Plain words, with no operators. Each matches the start of a word, whatever its case.
            session: Search only the session with this id.
            metadata: Search only sessions whose metadata has these items.
            limit: The size of the page.
            offset: How many hits to skip.

        Notes:
            A search covers messages, calls, results, summaries and custom entries. Latin accents are ignored,
            and a word matches anywhere in Chinese, Japanese, Korean, Thai or Lao text. Punctuation and emoji
            are not indexed, so "C++" searches for "c". Each commit indexes at most 500 entries or 512 KiB, or
            one larger entry, so other commits get through meanwhile.
        """
        if not isinstance(text, str) or not text.strip():
            raise UsageError("Give at least one word to search for.")
        checked_count(offset, "offset", least=0)
        wanted, session = self._engine.limits.checked_metadata(metadata), _optional_name(session, "session")
        page, store = slice(offset, offset + checked_count(limit, "limit")), self._store
        await self._indexer.catch_up()
        return await store.browse(lambda db: search.find(db, text, session, wanted, page))

    async def resume_all(self, *, concurrency: int = 16) -> ResumeReport:
        """Drive every lane that has work and no driver, until each is idle or waiting.

        Call it at start-up, since opening a runtime resumes nothing. It takes up what a crash or a close
        interrupted, applies the deadlines that have passed, and arms the rest, and from then on this runtime
        serves the stored schedules. It is safe to call again and
        again, from several processes. A run that fails does not raise here: `runs` shows how each ended.

        Example:
            report = await runtime.resume_all()
            for work in report.skipped:
                print(work.session, work.lane, work.reason)

        Args:
            concurrency: How many sessions to drive at once.

        Returns:
            The lanes that were resumed, and those that were skipped because another runtime is driving
            them, this one lacks their agent, or their session cannot be read.
        """
        return await resume_all(self._engine, self._store, checked_count(concurrency, "concurrency"))

    async def backlog(self, *, within: float = 0.0) -> list[DueSession]:
        """List the sessions that nobody drives and that have work, or a deadline `within` so many seconds."""
        until = self._engine.now() + (checked_seconds(within, "within") or 0)
        return await self._store.query(lambda db: sessions.backlog(db, until))

    async def schedules(
        self, *, session: str | None = None, limit: int = 100, offset: int = 0
    ) -> list[Schedule]:
        """List the schedules of all sessions or of one, the next that is due first."""
        page = checked_count(limit, "limit"), checked_count(offset, "offset", least=0)
        session = _optional_name(session, "session")
        return await self._store.browse(lambda db: schedules.listed(db, session, *page))

    def memory(self, scope: str) -> MemoryScope:
        """Return the memory of one scope, to read, edit or erase. Nothing is read here.

        Example:
            await runtime.memory("user/7").write("blocks/profile.md", "Prefers email.")
        """
        return MemoryScope(self._store, self._engine.limits, scope)

    async def memory_scopes(self, *, limit: int = 100, after: str | None = None) -> list[str]:
        """List, in order, the scopes that have pages or their history, past the scope `after`."""
        page = _optional_name(after, "after") or "", checked_count(limit, "limit")
        return await self._store.browse(lambda db: memory_pages.scopes(db, *page))

    async def limited_accounts(self) -> dict[str, float]:
        """Return, by name, the accounts that are limited, with the Unix time at which that ends."""
        limited = await self._store.query(lambda db: shared_values.get_all(db, keys.LIMITED_ACCOUNTS))
        return {name: until for name, until in limited.items() if until > self._engine.now()}

    async def quota_usage(self, name: str, key: object = None) -> QuotaUsage:
        """Return how one value of a quota's metadata key stands in the current period.

        It works in any process, once one has been opened with the quota.

        Raises:
            NotFound: There is no quota of that name.
        """
        quota = next((each for each in await self.quotas() if each.name == name), None)
        if quota is None:
            raise NotFound(f"There is no quota named {name!r:.80}.")
        if quota.per is not None and key is None:
            raise UsageError(f"The quota {name!r} counts by {quota.per!r}, so say whose use you want.")
        text = "" if quota.per is None else as_key(key)
        return await self._store.browse(lambda db: quota_books.usage(db, quota, text, time.time()))

    async def quota_usages(self, *, limit: int = 100) -> list[QuotaUsage]:
        """Return, for each quota, the use of up to `limit` keys in the current period, the dearest first."""
        quotas, limit, now = await self.quotas(), checked_count(limit, "limit"), time.time()

        def read(db: Connection) -> list[QuotaUsage]:
            used = [(each, quota_books.keys_in_use(db, each, now, limit)) for each in quotas]
            return [quota_books.usage(db, each, key, now) for each, found in used for key in found]

        return await self._store.browse(read)

    async def quotas(self) -> list[Quota]:
        """Return this runtime's quotas, or if it has none, those that the database was last opened with."""
        return list(self._engine.quotas) or await known_quotas.stored(self._store)

    async def copy_sessions(
        self, target: "Runtime", ids: Iterable[str] | None = None, *, move: bool = False
    ) -> CopyReport:
        """Copy sessions to another runtime's database, where their unfinished runs can go on.

        Sessions that are being driven are skipped, and the report says so. Memory belongs to no session and
        is not copied; see `MemoryScope.write_all`.

        Args:
            target: An open runtime, on either kind of store.
            ids: The sessions to copy. By default, all.
            move: Delete the originals, so that nothing runs twice.

        Raises:
            SessionNotFound: One of `ids` does not exist. Nothing was copied.
        """
        if not isinstance(target, Runtime):
            raise UsageError(f"The target must be an open Runtime, not a {type(target).__name__}.")
        if ids is not None:
            ids = [checked_name(each, "A session's id") for each in checked_list(ids, "ids")]
        return await copy_sessions(self._store, target._store, ids, move=move)

    async def delete_session(self, id: str) -> None:
        """Delete a session, except for the entries that a fork still reaches.

        Its bytes may stay in the database until `vacuum`.

        Raises:
            SessionBusy: A runtime is driving it, this one included. Abort its lanes first.
            SessionNotFound: There is no such session.
        """
        session = checked_name(id, "A session's id")
        await self._store.change(lambda db: sessions.delete(db, session), session=session)
        self._engine.branches.forget(session)

    async def delete_sessions(
        self,
        *,
        metadata: dict[str, Any] | None = None,
        idle_for: float | None = None,
        dry_run: bool = False,
        each: Callable[[str], object] | None = None,
    ) -> int:
        """Delete the sessions that pass every filter that is given, and return how many there were.

        It works in batches, beside other work, and is safe to repeat after a crash. A session that is
        running, or is used while this goes on, stays. Their bytes may stay in the database until `vacuum`.

        Example:
            await runtime.delete_sessions(idle_for=90 * 86_400)

        Args:
            metadata: Only those whose metadata has these items.
            idle_for: Only those with no commit for this many seconds, and no deadline or schedule ahead.
            dry_run: Count them, and delete nothing.
            each: A plain function that is called with the id of each one that counts.

        Raises:
            UsageError: Neither `metadata` nor `idle_for` is given.
        """
        wanted = self._engine.limits.checked_metadata(metadata)
        if isinstance(idle_for, bool) or (checked_seconds(idle_for, "idle_for") is None and not wanted):
            raise UsageError("Say which sessions to delete, with metadata= or with seconds as idle_for=.")
        if not (each is None or callable(each)):
            raise UsageError(f"each must be a function of a session's id, not {each!r:.80}.")
        rule = retention.Rule(metadata=wanted, idle_for=idle_for, now=time.time())
        count = await retention.delete_sessions(self._store, rule, dry_run=dry_run, each=each)
        if count and not dry_run:
            self._engine.branches.forget()
        return count

    async def forget_input_guard(self, agent: str) -> None:
        """Let processes without the agent send it input again, once its `before_input` hook is gone.

        The database remembers that the agent had one, since a process that lacks the hook may be an old one.
        """
        key = keys.GUARDED_AGENTS.of(checked_name(agent, "An agent's name"))
        await self._store.change(lambda db: shared_values.put(db, key, None))

    async def vacuum(self) -> None:
        """Reclaim the space of deleted sessions.

        On SQLite, commits wait while the file is rewritten.
        """
        await self._store.upkeep(lambda database: database.vacuum())

    async def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy one consistent moment of the database to a new SQLite file, while runs go on.

        In the copy, those runs are interrupted. A crash leaves at most a `*.partial` file beside `path`.

        Raises:
            StorageError: The file exists already, or cannot be written.
        """
        target = os.path.abspath(checked_file(path, "A backup", "or else use copy_sessions"))
        await self._store.upkeep(lambda database: backup(database, target))

    async def check(self) -> list[str]:
        """Verify the database on one snapshot, and return a sentence for each thing that is wrong.

        - Store: every row can be read and belongs to a session. A SQLite file passes its own integrity check.
        - Tree: entries are numbered without gaps, and reply counts add up. Parents, tips and fork points
          exist, and a compaction's cut is on its path.
        - Calls: each has one result or is open, and each result has its call on its path, unless they were
          imported. Open calls, approvals, memos and sub-agents match their lane.
        - Inputs: each is queued, delivered once or removed, as its events say. Queue lengths are right.
        - Runs: records agree with lanes and events, and usage equals the ledger. The flags that `resume_all`
          reads are right.
        - Events: they are numbered without gaps.
        - Blobs: each is there, has the bytes of its hash, and is used.
        """
        from lanework.runtime._core.checking import check_database

        return await self._store.upkeep(check_database)

    async def preflight(self, *agents: Agent) -> list[str]:
        """Before a deploy, return a sentence for each piece of unfinished work that new code would break.

        It finds an agent, tool, model or profile that is gone, waiting arguments that no longer fit, a
        changed `replay` rule, and a document that no longer loads. It changes nothing, runs in other
        processes go on meanwhile, and only lanes with unfinished work or a schedule are read.

        Opening a database of an older format migrates it, so across versions of Lanework use
        `lanework check --agent`, which leaves the database as it is.

        Example:
            async with open_runtime("agents.db") as runtime:
                assert await runtime.preflight(new_agent) == []

        Args:
            agents: All the agents of the new code. By default, this runtime's own. A runtime that is opened
                without any cannot take up work or send a schedule's prompt while it looks.
        """
        from lanework.runtime._core.preflight import preflight

        return await preflight(self._engine, self._store, agents_by_name(agents) or self.agents)

    async def close(self) -> None:
        """Close the runtime ahead of the end of its block, and return once it has closed.

        Running tools get their `grace`, and runs are left ready to be resumed. Closing again is harmless.

        Raises:
            UsageError: The caller is one of this runtime's tools or hooks, and would wait for itself.
        """
        job = current_job.get()
        if job is not None and not job.finished and job.lane.engine is self._engine:
            raise UsageError("A tool or hook cannot close its own runtime: closing would wait for it.")
        self._request_close()
        await self._closed.wait()

    async def wait_closed(self) -> None:
        """Return once the runtime has closed, or raise `StorageError` if a fault closed it."""
        await self._closed.wait()
        if self.quarantined:
            self._engine.check_open()


def _optional_name(name: str | None, what: str) -> str | None:
    return None if name is None else checked_name(name, what)


def _check_choice(value: str | None, choices: Any, what: str) -> None:
    if value not in (None, *get_args(choices)):
        raise UsageError(f"{what} must be one of {', '.join(get_args(choices))}, not {value!r:.80}.")
