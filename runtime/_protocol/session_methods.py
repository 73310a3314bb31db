"""The `session.*` and `runtime.*` methods. None takes a path, so backups are not among them."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypedDict, TypeVar, Unpack

from lanework.lanes import LaneInfo, RunRecord
from lanework.runtime import InboxItem, ResumeReport, Schedule, SearchHit, Session, SessionInfo, Spend
from lanework.runtime._protocol.caller import Caller, new_session_id
from lanework.runtime._protocol.errors import ProtocolError
from lanework.runtime._protocol.lane_methods import SettingChanges, allowed_settings, without_secrets
from lanework.runtime._protocol.quota_methods import binding_quotas, require_same_payer
from lanework.runtime._protocol.table import Table

_Row = TypeVar("_Row", SessionInfo, RunRecord, SearchHit, InboxItem, Schedule)
Metadata = dict[str, Any]

TABLE = Table()


class NewSession(TypedDict, total=False):
    name: str | None
    parent: str | None
    agent: str | None
    settings: SettingChanges | None
    read_only: bool


@TABLE.method("session.open")
async def open_session(
    caller: Caller,
    session: str | None = None,
    create: bool = True,
    metadata: Metadata | None = None,
    **options: Unpack[NewSession],
) -> SessionInfo:
    """Open a session, or create it with `metadata` and the other options. Without an id, it gets one."""
    allowed_settings(caller, options.get("settings"))
    id = new_session_id() if session is None else session
    create_with = (metadata or {}) if create else None
    opened = await caller.open(id, writes=False, create_with=create_with, **options)
    return await opened.info()


@TABLE.method("session.lanes")
async def lanes(session: Session) -> list[LaneInfo]:
    """Every lane's agent, tip and settings."""
    return [without_secrets(info) for info in await session.lanes()]


@TABLE.method("session.fork")
async def fork(
    caller: Caller,
    session: Session,
    id: str | None = None,
    at: str | None = None,
    lane: str | None = None,
    agent: str | None = None,
    metadata: Metadata | None = None,
) -> SessionInfo:
    """Make the session `id`, which shares this one's history up to `at`, by default the tip of `lane`."""
    id = new_session_id() if id is None else id
    before = await session.metadata()
    await caller.require(id, before | (metadata or {}), writes=True)
    require_same_payer(await binding_quotas(caller), before, before | (metadata or {}))
    return await (await session.fork(id, at=at, lane=lane, agent=agent, metadata=metadata)).info()


@TABLE.method("session.set_metadata", writes=True)
async def set_metadata(caller: Caller, session: Session, metadata: Metadata) -> None:
    """Replace the session's metadata. Runs see it from their next start or resume."""
    await caller.require(session.id, metadata, writes=True)
    quotas = await binding_quotas(caller)
    await session._replace_metadata(metadata, lambda before: require_same_payer(quotas, before, metadata))


@TABLE.method("session.delete", writes=True)
async def delete(caller: Caller, session: Session) -> None:
    """Delete a session that is not running, but for the entries that a fork still reaches."""
    await caller.runtime.delete_session(session.id)


TABLE.forward(Session.info)
TABLE.forward(Session.metadata)
TABLE.forward(Session.resume, writes=True, waits=True)
TABLE.forward(Session.past_events)
TABLE.forward(Session.ledger)
TABLE.forward(Session.entries)
TABLE.forward(Session.outline)
TABLE.forward(Session.entry)
TABLE.forward(Session.set_name, writes=True)
TABLE.forward(Session.set_label, writes=True)
TABLE.forward(Session.labels)
TABLE.forward(Session.signal, writes=True)
TABLE.forward(Session.approval_policy)
TABLE.forward(Session.set_approval_policy, writes=True)
TABLE.forward(Session.forget_approval, writes=True)


@TABLE.method("runtime.sessions")
async def sessions(
    caller: Caller,
    metadata: Metadata | None = None,
    status: Literal["running", "interrupted", "waiting", "idle"] | None = None,
    waits_for: Literal["person", "client", "signal", "timer", "quota"] | None = None,
    named: str | None = None,
    limit: int = 100,
    after: str | None = None,
) -> list[SessionInfo]:
    """List the sessions that match all that is given, newest first. `after` is the last id of a page."""
    if after is not None:
        await caller.open(after, writes=False)

    async def page(size: int, seen: int, last: SessionInfo | None) -> list[SessionInfo]:
        return await caller.runtime.sessions(
            metadata=metadata,
            status=status,
            waits_for=waits_for,
            named=named,
            limit=size,
            after=last or after,
        )

    return await _visible(caller, page, limit)


@TABLE.method("runtime.inbox")
async def inbox(
    caller: Caller,
    kinds: list[Literal["approval", "question", "tool", "outcome", "failure"]] | None = None,
    metadata: Metadata | None = None,
    limit: int = 100,
    after: str | None = None,
) -> list[InboxItem]:
    """List what needs someone: requests, oldest first, and then failures. `after` is an item's `cursor`."""

    async def page(size: int, seen: int, last: InboxItem | None) -> list[InboxItem]:
        return await caller.runtime.inbox(kinds=kinds, metadata=metadata, limit=size, after=last or after)

    return await _visible(caller, page, limit)


@TABLE.method("runtime.spend", waits=True)
async def spend(
    caller: Caller,
    since: float = 0.0,
    until: float | None = None,
    per: str | None = None,
    metadata: Metadata | None = None,
    timezone: str = "UTC",
) -> list[Spend]:
    """Add up the sessions' ledgers by day, and by the metadata key `per`."""
    return await caller.runtime.spend(
        since=since, until=until, per=per, metadata=metadata, timezone=timezone, only=caller.sees
    )


@TABLE.method("runtime.runs")
async def runs(
    caller: Caller,
    session: str | None = None,
    status: Literal["running", "waiting", "completed", "aborted", "failed"] | None = None,
    metadata: Metadata | None = None,
    limit: int = 100,
    after: str | None = None,
    profile: str | None = None,
) -> list[RunRecord]:
    """List runs, newest first. `metadata` is matched against that of the input that began each."""
    if session is not None:
        await caller.open(session, writes=False)

    async def page(size: int, seen: int, last: RunRecord | None) -> list[RunRecord]:
        return await caller.runtime.runs(
            session=session,
            status=status,
            metadata=metadata,
            limit=size,
            after=last or after,
            profile=profile,
        )

    return await _visible(caller, page, limit)


@TABLE.method("runtime.limited_accounts")
async def limited_accounts(caller: Caller) -> dict[str, float]:
    """By name, the accounts that are limited, with the Unix time at which that ends."""
    if caller.guard is not None:
        raise ProtocolError("forbidden", f"{caller.method} is about every session. Use session.past_events.")
    return await caller.runtime.limited_accounts()


@TABLE.method("runtime.search")
async def search(
    caller: Caller,
    text: str,
    session: str | None = None,
    metadata: Metadata | None = None,
    limit: int = 20,
    offset: int = 0,
) -> list[SearchHit]:
    """Find the entries that hold every word of `text`, newest first."""
    if session is not None:
        await caller.open(session, writes=False)

    async def page(size: int, seen: int, last: SearchHit | None) -> list[SearchHit]:
        return await caller.runtime.search(text, session=session, metadata=metadata, limit=size, offset=seen)

    # The offset counts what the caller may see, so that it gives away nothing about the rest.
    return (await _visible(caller, page, limit and offset + limit))[offset:]


@TABLE.method("runtime.schedules")
async def schedules(
    caller: Caller, session: str | None = None, limit: int = 100, offset: int = 0
) -> list[Schedule]:
    """List the schedules of all sessions or of one, the next that is due first."""
    if session is not None:
        await caller.open(session, writes=False)
    if caller.guard is None:
        return await caller.runtime.schedules(session=session, limit=limit, offset=offset)

    async def page(size: int, seen: int, last: Schedule | None) -> list[Schedule]:
        return await caller.runtime.schedules(session=session, limit=size, offset=seen)

    return (await _visible(caller, page, limit and offset + limit))[offset:]


@TABLE.method("runtime.resume_all", writes=True, waits=True)
async def resume_all(caller: Caller, concurrency: int = 16) -> ResumeReport:
    """Drive every unowned lane that has work until it idles or waits."""
    await _require_every_session(caller, instead="lane.resume")
    return await caller.runtime.resume_all(concurrency=min(concurrency, 1000))


@TABLE.method("runtime.preflight", waits=True)
async def preflight(caller: Caller) -> list[str]:
    """List the unfinished work that the agents, as they are now defined, would break."""
    await _require_every_session(caller, instead="lane.pending")
    return await caller.runtime.preflight()


@TABLE.method("runtime.delete_sessions", writes=True, waits=True)
async def delete_sessions(
    caller: Caller, metadata: Metadata | None = None, idle_for: float | None = None, dry_run: bool = False
) -> int:
    """Delete the sessions that have this metadata and have been idle for so many seconds, and count them."""
    await _require_every_session(caller, instead="session.delete")
    return await caller.runtime.delete_sessions(metadata=metadata, idle_for=idle_for, dry_run=dry_run)


async def _require_every_session(caller: Caller, *, instead: str) -> None:
    if caller.guard is not None:
        raise ProtocolError("forbidden", f"{caller.method} reaches every session. Use {instead}.")
    await caller.require("", {}, writes=True)


async def _visible(
    caller: Caller, page: Callable[[int, int, _Row | None], Awaitable[list[_Row]]], limit: int
) -> list[_Row]:
    """Read on until there are `limit` rows that the caller may see, so a short list is the last."""
    if caller.guard is None or not limit:
        return await page(limit, 0, None)
    size, seen, verdicts = max(limit, 200), 0, dict[str, bool]()
    found: list[_Row] = []
    last: _Row | None = None
    while True:
        rows = await page(size, seen, last)
        for row in rows:
            id, metadata = (row.id, row.metadata) if isinstance(row, SessionInfo) else (row.session, None)
            if id not in verdicts:
                verdicts[id] = await caller.sees(id, metadata)
            if verdicts[id]:
                found.append(row)
            if len(found) == limit:
                return found
        if len(rows) < size:
            return found
        seen, last = seen + size, rows[-1]
