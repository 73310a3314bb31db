"""What a tool or a hook may do to its own session."""

from typing import Any, TypeVar, Unpack

from lanework.lanes._handles.lane import Lane
from lanework.lanes._records.entries import CustomEntry, Entry
from lanework.lanes._records.messages import Content, InputOptions
from lanework.lanes._records.records import Task
from lanework.lanes._records.schedules import Schedule
from lanework.lanes._tools.documents import Document
from lanework.runtime._core.session import Session
from lanework.runtime._store.sessions import SessionInfo

_T = TypeVar("_T")


class RunHandle:
    """The verbs of a `Session` and a `Lane` that a tool or a hook can use on its own, as `run.handle`.

    None of them waits for the lane, so none can deadlock. Each is a commit of its own, apart from the call's
    result: if the tool or hook runs again after a crash, so does the verb.

    Example:
        @after_turn
        async def name_the_session(turn: FinishedTurn) -> None:
            [first, *_] = await turn.run.handle.entries()
            await turn.run.handle.set_name(first.message.text[:40])
    """

    def __init__(self, session: Session, lane: Lane) -> None:
        self._session = session
        self._lane = lane

    def __repr__(self) -> str:
        return f"RunHandle({self._session.id!r}, {self._lane.name!r})"

    async def entries(self, *, limit: int | None = None, before: str | None = None) -> list[Entry]:
        """Return the lane's branch, as `Lane.entries` does."""
        return await self._lane.entries(limit=limit, before=before)

    async def read(self, document: Document[_T]) -> _T:
        """Return a document's value, as `Lane.read` does."""
        return await self._lane.read(document)

    async def info(self) -> SessionInfo:
        """Return the session's name, metadata and usage, as `Session.info` does."""
        return await self._session.info()

    async def set_name(self, name: str | None) -> None:
        """Name the session, as `Session.set_name` does."""
        await self._session.set_name(name)

    async def set_label(self, entry_id: str, label: str | None) -> None:
        """Bookmark an entry, as `Session.set_label` does."""
        await self._session.set_label(entry_id, label)

    async def append_custom(self, kind: str, data: Any = None) -> CustomEntry:
        """Add the host's own JSON to the branch, as `Lane.append_custom` does."""
        return await self._lane.append_custom(kind, data)

    async def follow_up(self, content: Content, **options: Unpack[InputOptions]) -> None:
        """Queue input for the end of this run, as `Lane.follow_up` does. Give it a `request_id`."""
        await self._lane.follow_up(content, **options)

    async def tasks(self) -> list[Task]:
        """Return the lane's background calls, as `Lane.tasks` does."""
        return await self._lane.tasks()

    async def cancel_task(self, task_id: str) -> str:
        """Ask a background call to stop, as `Lane.cancel_task` does."""
        return await self._lane.cancel_task(task_id)

    async def schedule(self, name: str, prompt: str, **options: Any) -> Schedule:
        """Have a prompt sent to the lane later, as `Lane.schedule` does."""
        return await self._lane.schedule(name, prompt, **options)

    async def unschedule(self, name: str) -> bool:
        """Remove a schedule, as `Lane.unschedule` does."""
        return await self._lane.unschedule(name)
