"""Import's and export's way into the store: a whole session read, or written, in one transaction."""

from collections.abc import Mapping
from typing import Any, Protocol

from attrs import evolve, frozen

from lanework.lanes import Agent, BranchSummaryEntry, CompactionEntry, CustomEntry, Entry
from lanework.lanes._context.sight import Sight
from lanework.lanes._records import keys
from lanework.lanes._records.entries import documents_with
from lanework.lanes._records.limits import checked_name
from lanework.lanes._records.state import LaneState
from lanework.lanes._transitions.step import Step, lane_state, position_at
from lanework.providers import Message, Usage
from lanework.runtime._core.runtime import Runtime
from lanework.runtime._core.session import Session
from lanework.runtime._store import sessions
from lanework.runtime._store.backend import Connection
from lanework.runtime._store.session_edit import SessionEdit
from lanework.runtime._store.session_view import SessionView
from lanework.runtime._store.sessions import SessionInfo


@frozen(kw_only=True)
class Snapshot:
    """A session as one transaction saw it. `header` and `origins` are what an import left.

    `agent` is the lane's, if this runtime has it.
    """

    info: SessionInfo
    entries: list[Entry]
    tip: str | None
    agent: Agent | None
    labels: dict[str, str]
    header: dict[str, Any]
    origins: dict[str, Any]

    def projections(self) -> dict[str, Message | None]:
        """Return what the agent's projectors make of each custom entry, by the entry's id."""
        if self.agent is None:
            return {}
        # As in `context_messages`, a projector that raises is reported only when a request is made.
        return {
            entry.id: Sight(self.agent.projectors).message(entry, lambda handler, error: None)
            for entry in self.entries
            if isinstance(entry, CustomEntry)
        }


async def read_snapshot(session: Session, lane: str, *, whole_tree: bool) -> Snapshot:
    """Read the lane's branch, or with `whole_tree` every entry of the session."""

    def read(view: SessionView) -> Snapshot:
        # A new session has no lane until one is opened, and an export must not write.
        is_new = lane == "main" and not view.lanes()
        state = None if is_new else lane_state(view, lane)
        tip = state.tip if state else None
        return Snapshot(
            info=sessions.describe(view),
            entries=view.tree(0, None) if whole_tree else view.path(tip),
            tip=tip,
            agent=session._engine.agents.get(state.agent) if state else None,
            labels=view.values(keys.LABELS),
            header=view.value(keys.PI_HEADER) or {},
            origins=view.values(keys.PI_ORIGINS) if whole_tree else {},
        )

    return await session._read(read)


class ForeignEntry(Protocol):
    """An entry under its file's ids. `replies` counts those on the branch that ends with it."""

    @property
    def entry(self) -> Entry: ...
    @property
    def patch(self) -> Any: ...
    @property
    def replies(self) -> int: ...


class ForeignTree(Protocol):
    """A session as a file holds it. `nodes` are by id, each after its parent."""

    header: dict[str, Any]
    tip: str | None
    name: str | None
    labels: dict[str, str | None]
    usage: Usage

    @property
    def nodes(self) -> Mapping[str, ForeignEntry]: ...


def agent_for_import(runtime: Runtime, name: str | None) -> str:
    """Return the name of the agent that an imported lane belongs to. Raises `UsageError`."""
    engine = runtime._engine
    if name is None:
        return engine.default_agent
    name = checked_name(name, "An agent's name")
    return engine.agent(name).name if engine.agents else name


async def store_tree(runtime: Runtime, session: str, tree: ForeignTree, agent: str, requests: int) -> None:
    """Store all of `tree` as a new session, or none of it. Raises `UsageError` if the id is in use."""

    def create(db: Connection) -> None:
        sessions.require_unused(db, session)
        sessions.create(db, session, {})

    await runtime._store.edit(session, lambda edit: _fill(edit, tree, agent, requests), first=create)


def _fill(edit: SessionEdit, tree: ForeignTree, agent: str, requests: int) -> None:
    ids: dict[str, str] = {}
    documents: dict[str | None, Mapping[str, str]] = {None: {}}
    for old_id, node in tree.nodes.items():
        entry = evolve(with_references(node.entry, ids), id="", parent_id=None, seq=0, time=0.0)
        parent = ids.get(node.entry.parent_id or "")
        ids[old_id] = new_id = edit.next_entry_id()
        documents[new_id] = documents_with(documents[parent], entry, new_id)
        edit.add_entry(
            entry, parent_id=parent, replies=node.replies, documents=documents[new_id], time=node.entry.time
        )
        edit.put_value(keys.PI_ORIGINS.of(ids[old_id]), keys.PiOrigin(id=old_id, patch=node.patch))
    for old_id, label in tree.labels.items():
        edit.put_value(keys.LABELS.of(ids[old_id]), label)
    edit.put_value(keys.NAME, tree.name)
    edit.put_value(keys.PI_HEADER, tree.header)
    position = position_at(edit, ids[tree.tip] if tree.tip else None)
    edit.put_lane("main", LaneState(agent=agent, requests=requests, **position))
    Step(edit, "main").spend(tree.usage, purpose="import")


def with_references(entry: Entry, ids: Mapping[str, str]) -> Entry:
    """Return the entry with what its summary refers to under other ids."""
    if isinstance(entry, CompactionEntry):
        return evolve(entry, first_kept_id=ids.get(entry.first_kept_id or ""))
    if isinstance(entry, BranchSummaryEntry):
        return evolve(entry, from_id=ids.get(entry.from_id or ""))
    return entry
