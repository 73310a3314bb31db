"""An outside agent's way into a runtime: all that it needs beyond the public API."""

from collections.abc import Callable, Coroutine
from typing import Any, cast

from lanework.lanes import CustomEntry, Document, Lane, events
from lanework.lanes._engine.jobs import current_job
from lanework.lanes._engine.services import Supervisor
from lanework.lanes._records.entries import DOCUMENT_PREFIX
from lanework.providers import Message, UsageError, to_json
from lanework.runtime._core.session import Session


class JobAccess:
    """What the request or the call that runs in this task may know of its lane, and do to it."""

    def __init__(self) -> None:
        job = current_job.get()
        if job is None:
            raise UsageError("This works only inside a run of a lane.")
        self._job = job
        self._engine = job.lane.engine
        operation = job.lane.state.operation
        self.run_id = operation.id if operation else ""

    async def handles(self) -> tuple[Session, Lane]:
        handle = (await self._job.lane.run_info(self.run_id)).handle
        return handle._session, handle._lane

    @property
    def place(self) -> tuple[str, str]:
        """The session's id and the lane's name."""
        return self._job.lane.session, self._job.lane.name

    @property
    def cwd(self) -> str | None:
        return self._job.lane.setup.cwd

    @property
    def is_closing(self) -> bool:
        return self._engine.closing

    @property
    def clients(self) -> dict[Any, Any]:
        """The runtime's `Exchange.clients`."""
        return self._engine.clients

    def ask_for_patience(self, seconds: float) -> None:
        """Have an interrupt wait this long for the job to stop, before it leaves it behind."""
        self._job.patience = seconds

    def spawn(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Start a task that outlives this job. It must not raise, and must end when the runtime closes."""
        cast(Supervisor, self._engine).spawn(function)

    async def messages_after(self, entry_id: str | None) -> list[Message]:
        """Return what the lane's model may see after an entry, or all of it if its context lacks that one."""
        lane = self._job.lane
        branch = await lane.branch()
        seen = zip(branch.entries, branch.project(lane.sight, lane.report), strict=True)
        seq = next((entry.seq for entry in reversed(branch.entries) if entry.id == entry_id), -1)
        return [message for entry, message in seen if message is not None and entry.seq > seq]

    async def store(self, document: Document[Any], value: object) -> None:
        """Commit a document's value, and return once an effect may begin.

        Raises if the run is over or another runtime has taken the session, so only one can go on to act.
        """
        entry = CustomEntry(kind=DOCUMENT_PREFIX + document.name, data=to_json(value))
        await self._job.commit(lambda step: step.append(entry))
        await self._job.lane.confirm_ownership()

    async def has_navigated(self, after: int) -> bool:
        """Whether the lane's tip was moved after the event of this number."""
        session, lane = self.place
        moves = await self._engine.journal.read(
            session, lambda view: view.events(after, kinds=[events.NavigationEnd])
        )
        return any(move.lane == lane for move in moves)
