"""The handle through which a host talks to one session. Like a lane's, it owns nothing."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, cast

from attrs import evolve

from lanework.lanes import events as event_types
from lanework.lanes._engine.engine import Engine
from lanework.lanes._handles.inspection import LaneInfo, checked_changes, lane_info
from lanework.lanes._handles.lane import Lane, SettingChanges
from lanework.lanes._handles.subscriptions import subscribe
from lanework.lanes._queries.reading import read_entry
from lanework.lanes._records import keys
from lanework.lanes._records.entries import Entry
from lanework.lanes._records.journal import T
from lanework.lanes._records.limits import checked_count, checked_name, checked_text
from lanework.lanes._records.records import ApprovalPolicy
from lanework.lanes._records.state import LaneState, Settings
from lanework.lanes._transitions import calls, commands, endings, handoffs
from lanework.lanes._transitions.step import Step, lane_state, new_id, position_at
from lanework.lanes.events import AnyEvent, UsageRecorded
from lanework.providers import UsageError
from lanework.runtime._core.event_list import EventList
from lanework.runtime._core.recovery import ResumeReport, resume_session
from lanework.runtime._store import sessions
from lanework.runtime._store.backend import Connection
from lanework.runtime._store.outline import EntryOutline, read_outline
from lanework.runtime._store.session_edit import SessionEdit
from lanework.runtime._store.session_view import SessionView
from lanework.runtime._store.sessions import SessionInfo
from lanework.runtime._store.store import Store

# Values that are keyed by an entry's id, and so go with it into a fork.
_ABOUT_ENTRIES: tuple[keys.Keys[Any], ...] = (keys.LABELS, keys.PI_ORIGINS)


def lane_opener(
    engine: Engine, agent: str | None, at: str | None, settings: SettingChanges | None
) -> Callable[[Step], LaneState]:
    """Check what a new lane is to have, and return the transition that makes it."""
    name = engine.default_agent if agent is None else checked_name(agent, "An agent's name")
    # A runtime without agents only sends and reads, so it cannot tell whether the name is right.
    if engine.agents:
        engine.agent(name)
    if not isinstance(settings, dict | None):
        raise UsageError(f"settings must be a dict of what configure() takes, not {settings!r:.80}.")
    stored = Settings(**checked_changes(engine, name, dict(settings))) if settings else Settings()
    return lambda step: commands.open_lane(step, name, at, stored)


class Session:
    """A tree of entries, with its lanes and events.

    Get one from `Runtime.session`. The handle holds no state, so it is cheap to make, share and drop. A call
    that changes something returns after its commit, and a crash leaves that change whole or not made at all.
    Once the session has been deleted, calls raise `SessionNotFound`.

    Attributes:
        id: The session's id, by which any process on the database can open it.
    """

    def __init__(self, engine: Engine, store: Store, id: str) -> None:
        self.id = id
        self._engine = engine
        self._store = store

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    async def lane(
        self,
        name: str = "main",
        *,
        at: str | None = None,
        agent: str | None = None,
        create: bool = True,
        settings: SettingChanges | None = None,
    ) -> Lane:
        """Open a lane, creating it if it does not exist.

        Repeating the call is safe, after a crash too. It never moves a lane or changes its agent.

        Example:
            main = await session.lane()
            await main.prompt("Plan a trip.")
            ferry = await session.lane("ferry", at=(await main.state()).tip)

        Args:
            name: The lane's name within this session.
            at: The id of the entry that a new lane starts from. By default it starts empty.
            agent: The name of a new lane's agent. By default "default", or else the runtime's first.
            create: If false, a lane that does not exist raises `NotFound`.
            settings: What `Lane.configure` takes, for a new lane, in the commit that makes it. An existing
                lane keeps its own.

        Raises:
            NotFound: The session has no entry `at` to start a new lane from.
            UsageError: The lane was made for another agent and has another now, or it neither stands at `at`
                nor was made there. Or the lane is new, and this runtime has agents but none of that name.
        """
        name = checked_name(name, "A lane's name")
        # Reading first spares the write lock in the usual case, when the lane exists.
        state = await self._read(lambda view: view.lane(name) if create else lane_state(view, name))
        if state is None:
            state = await self._engine.apply(self.id, name, lane_opener(self._engine, agent, at, settings))
        if agent not in (None, state.agent, state.first_agent):
            raise UsageError(
                f"The lane {name!r} belongs to the agent {state.agent!r}. Open another lane for {agent!r}."
            )
        # The lane may have moved on since it was made, and the call that made it must still be repeatable.
        origin = keys.LANE_ORIGINS.of(name)
        if at not in (None, state.tip) and at != await self._read(lambda view: view.value(origin)):
            raise UsageError(
                f"The lane {name!r} exists, and was not made at {at!r:.80}. "
                "Open a lane of another name there, or move this one with navigate()."
            )
        return Lane(self._engine, self.id, name)

    async def lanes(self) -> list[LaneInfo]:
        """Return every lane's agent, tip and settings, the lanes of sub-agents included."""
        states = await self._read(SessionView.lanes)
        return [lane_info(self._engine, name, state) for name, state in states.items()]

    async def info(self) -> SessionInfo:
        """Return the session's name, metadata, status, lanes and usage."""
        return await self._read(sessions.describe)

    async def metadata(self) -> dict[str, Any]:
        """Return the session's metadata, without reading its lanes as `info` does."""
        return await self._read(lambda view: view.metadata)

    async def resume(self) -> ResumeReport:
        """Drive the session until its lanes are idle or waiting, unless another runtime is driving it.

        This is `Runtime.resume_all` for one session, except that it also waits for work that this runtime
        is already driving. A run that fails does not raise here: `Runtime.runs` shows how each ended.
        """
        return await resume_session(self._engine, self._store, self.id)

    def events(self, *, after: int | None = None) -> AbstractAsyncContextManager[AsyncIterator[AnyEvent]]:
        """Follow the session's events for an `async with` block.

        A slow reader never holds up a lane: it may lose live-only events, and catches up on the stored ones.
        The iteration ends when the runtime closes or the session is deleted. Stored events survive a crash,
        so to miss none, keep the last `seq` that you handled and pass it as `after`.

        Example:
            async with session.events() as events:
                await lane.submit("Hello.")
                async for event in events:
                    if event.type == "message_update" and event.delta.kind == "text":
                        print(event.delta.text, end="")
                    elif event.type == "run_end":
                        break

        Args:
            after: Begin with the stored events past this `seq`; 0 gives all. By default, begin from now.
        """
        return subscribe(self._engine, self.id, after)

    async def past_events(self, *, after: int = 0, limit: int | None = None) -> EventList:
        """Return up to `limit` stored events past the one whose `seq` is `after`, oldest first.

        The result is a plain list of `AnyEvent`.
        """
        checked_count(after, "after, an event's seq,", least=0)
        count = None if limit is None else checked_count(limit, "limit")
        return cast(EventList, await self._read(lambda view: view.events(after, count)))

    async def ledger(self) -> list[UsageRecorded]:
        """Return a line for each try of a request, and for each usage that a tool or the host recorded.

        A request that was in flight at a crash has no line, though the provider may bill it.
        """
        lines = await self._read(lambda view: view.events(0, kinds=[UsageRecorded]))
        return cast(list[UsageRecorded], lines)

    async def entries(self, *, after: int = 0, limit: int | None = None) -> list[Entry]:
        """Return the tree in the order that it grew: up to `limit` entries past the `seq` `after`."""
        limit = None if limit is None else checked_count(limit, "limit")
        checked_count(after, "after, an entry's seq,", least=0)
        return await self._read(lambda view: view.tree(after, limit))

    async def outline(self, *, after: int = 0, limit: int | None = None) -> list[EntryOutline]:
        """Like `entries`, but return only each entry's place and one line, and read no image or file."""
        limit = None if limit is None else checked_count(limit, "limit")
        checked_count(after, "after, an entry's seq,", least=0)
        return await self._read(lambda view: read_outline(view, after, limit))

    async def entry(self, entry_id: str) -> Entry:
        """Return one entry, whole, or raise `NotFound`."""
        return await self._read(lambda view: read_entry(view, entry_id))

    async def fork(
        self,
        id: str | None = None,
        *,
        at: str | None = None,
        lane: str | None = None,
        agent: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> "Session":
        """Make a new session that shares this one's history up to an entry.

        No entry is copied, and the fork is made in one commit. Its one lane, "main", has the agent and the
        settings of `lane`. It keeps the labels, and stays read-only if this session is, but it inherits no
        run, queue, usage or approvals. A call whose result came after `at` does not run again: the model is
        told that its outcome is unknown.

        Example:
            fork = await session.fork(metadata={"variant": "by car"})
            await (await fork.lane()).prompt("Go by car instead.")

        Args:
            id: The new session's id. By default a new one is made up.
            at: The id of the last entry to share. By default, the tip of `lane`.
            lane: The lane to fork. By default the only one that is not a sub-agent's, or else "main".
            agent: Gives the new lane to the agent of this name, with no stored settings.
            metadata: Items to lay over this session's metadata.

        Raises:
            NotFound: There is no such lane or entry.
            UsageError: A session has that id already, or this runtime has agents but none named `agent`.
        """
        fork_id = new_id("session") if id is None else checked_name(id, "A session's id")
        extra, store = self._engine.limits.checked_metadata(metadata), self._store
        if agent is not None and checked_name(agent, "An agent's name") and self._engine.agents:
            self._engine.agent(agent)
        if lane is None:
            lane = await self._read(sessions.default_lane)
        checked_name(lane, "A lane's name")

        def create(db: Connection) -> None:
            source = SessionView(db, self.id)
            base = lane_state(source, lane).tip if at is None else read_entry(source, at, blobs=False).id
            sessions.require_unused(db, fork_id)
            sessions.create(db, fork_id, source.metadata | extra, self.id, base)

        def fill(fork: SessionEdit) -> None:
            source, tip = SessionView(fork.db, self.id), fork.base()
            state = lane_state(source, lane) if agent is None else LaneState(agent=agent)
            hidden = handoffs.filtered_up_to(source, tip)
            fork.put_value(keys.FILTERED_HANDOFFS, hidden or None)
            kept = LaneState(agent=state.agent, settings=state.settings, filtered_handoffs=hidden)
            fork.put_lane("main", evolve(kept, **position_at(fork, tip)))
            for digest, setup in source.values(keys.SETUPS).items():
                fork.put_value(keys.SETUPS.of(digest), setup)
            about_entries = [(kind, values) for kind in _ABOUT_ENTRIES if (values := source.values(kind))]
            shared = {entry.id for entry in fork.path(tip, blobs=False)} if about_entries else set()
            for kind, values in about_entries:
                for entry_id in filter(shared.__contains__, values):
                    fork.put_value(kind.of(entry_id), values[entry_id])
            if calls.read_policy(source).read_only:
                commands.set_policy(fork, read_only=True)

        await store.edit(fork_id, fill, first=create)
        return Session(self._engine, store, fork_id)

    async def set_name(self, name: str | None) -> None:
        """Give the session a name for people, or take it away with None."""
        await self._set(keys.NAME, "name", self._checked_text(name, "The name"))

    async def set_metadata(self, metadata: dict[str, Any]) -> None:
        """Replace the session's metadata, which runs see from their next start or resume."""
        await self._replace_metadata(metadata)

    async def _replace_metadata(
        self, metadata: dict[str, Any], check: Callable[[dict[str, Any]], None] | None = None
    ) -> None:
        """`check` is given the old metadata inside the transaction, and may raise to keep it."""
        checked = self._engine.limits.checked_metadata(metadata)

        def apply(edit: SessionEdit) -> None:
            if check is not None:
                check(edit.metadata)
            edit.put_metadata(checked)
            edit.add_event(event_types.ValueUpdate, None, None, {"key": "metadata", "value": checked})

        await self._store.edit(self.id, apply)

    async def set_label(self, entry_id: str, label: str | None) -> None:
        """Bookmark an entry, or remove its label with None.

        Raises:
            NotFound: The session has no such entry.
        """
        # The entry is read only so that an unknown id raises `NotFound`.
        await self._read(lambda view: read_entry(view, entry_id, blobs=False))
        label = self._checked_text(label, "The label")
        await self._set(keys.LABELS.of(entry_id), "label", label, {"entry_id": entry_id, "label": label})

    async def labels(self) -> dict[str, str]:
        """Return the labels, by entry id."""
        return await self._read(lambda view: view.values(keys.LABELS))

    async def signal(self, name: str, value: Any = None, *, request_id: str | None = None) -> int:
        """Wake every call in the session that waits for the signal `name`.

        A tool waits with `ToolContext.wait_for_signal`. If none is waiting, the signal is stored, and the
        next call to ask gets it. Stored signals survive a crash, and are handed out in order of arrival.

        Example:
            await session.signal("paid/inv-7", {"method": "card"}, request_id="webhook-1")

        Args:
            name: The name that the tool waits for.
            value: JSON, which `wait_for_signal` returns to the tool.
            request_id: Makes a repeat harmless: it sends nothing, and returns what the first call did.

        Returns:
            How many calls were woken.

        Raises:
            RequestConflict: The `request_id` was used for another name or value.
            LimitExceeded: The value is too large, or too many signals of this name are unclaimed.
        """
        name = checked_name(name, "A signal's name")
        value = self._engine.limits.checked_value(value, "The signal's value")
        if request_id is not None:
            request_id = checked_name(request_id, "A request_id")

        def apply(edit: SessionEdit) -> int:
            woken = commands.signal(edit, name, value, request_id)
            endings.settle(edit)
            return woken

        return await self._store.edit(self.id, apply, wake=True)

    async def approval_policy(self) -> ApprovalPolicy:
        """Return the session's standing decisions about tools."""
        return await self._read(calls.read_policy)

    async def set_approval_policy(
        self, *, approve_all: bool | None = None, read_only: bool | None = None
    ) -> ApprovalPolicy:
        """Change the session's standing decisions about tools, and return them.

        Args:
            approve_all: Approve later calls without asking. Requests that are already pending stay so, and
                unattended runs still ask. None leaves it as it is.
            read_only: Refuse every tool that is not marked `read_only`, whoever approved the call. None
                leaves it as it is.
        """
        changes = {"approve_all": approve_all, "read_only": read_only}
        if not all(isinstance(value, bool | None) for value in changes.values()):
            raise UsageError("approve_all and read_only must be True or False.")
        changes = {key: value for key, value in changes.items() if value is not None}
        return await self._store.edit(self.id, lambda edit: commands.set_policy(edit, **changes))

    async def forget_approval(self, tool: str) -> ApprovalPolicy:
        """Ask again for a tool that was approved with `always=True`, and return the new policy."""

        def apply(edit: SessionEdit) -> ApprovalPolicy:
            granted = calls.read_policy(edit).always_allow
            return commands.set_policy(edit, always_allow=tuple([name for name in granted if name != tool]))

        return await self._store.edit(self.id, apply)

    def _checked_text(self, text: str | None, what: str) -> str | None:
        checked: str | None = self._engine.limits.checked_value(checked_text(text, what), what)
        return checked

    async def _set(self, key: keys.Key[str], announced_as: str, value: Any, announcement: Any = None) -> None:
        def apply(edit: SessionEdit) -> None:
            edit.put_value(key, value)
            edit.add_event(
                event_types.ValueUpdate, None, None, {"key": announced_as, "value": announcement or value}
            )

        await self._store.edit(self.id, apply)

    async def _read(self, read: Callable[[SessionView], T]) -> T:
        return await self._store.read(self.id, read)
