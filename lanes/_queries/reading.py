"""What callers read about a lane, each from one snapshot of the store."""

from typing import Any, Literal

from lanework.lanes._records import keys
from lanework.lanes._records.entries import CustomEntry, Entry, MessageEntry
from lanework.lanes._records.errors import NotFound
from lanework.lanes._records.journal import View
from lanework.lanes._records.records import Lifecycle, OperationInfo, Task
from lanework.lanes._records.state import LaneState, OpenCall, Run
from lanework.lanes._transitions.step import lane_state, open_calls
from lanework.providers import AssistantMessage, ToolResultMessage

_PAGE = 200


def is_undriven(view: View, state: LaneState) -> bool:
    """Whether the session has no owner, or its owner has not taken up what an earlier one left in the lane.

    An owner that lacks the lane's agent never takes it up, however long it drives the session's other lanes.
    """
    if state.is_in_line:
        return False
    if view.live_epoch is None:
        return True
    if isinstance(state.operation, Run) and state.operation.suspended == "close":
        return True
    return state.has_work and state.driver not in (None, view.live_epoch)


def read_operation(view: View, state: LaneState) -> OperationInfo | None:
    operation = state.operation
    if operation is None:
        return None
    waiting = operation.suspended == "waiting" if isinstance(operation, Run) else state.is_waiting
    return OperationInfo(
        id=operation.id,
        kind=operation.type,
        aborting=bool(operation.aborting),
        waiting=waiting,
        interrupted=not waiting and is_undriven(view, state),
    )


def read_lifecycle(view: View, lane: str) -> Lifecycle:
    state = lane_state(view, lane)
    queued = tuple(view.queue(lane)) if state.queued else ()
    return Lifecycle(
        revision=state.revision,
        operation=read_operation(view, state),
        paused=sum(item.status == "paused" for item in queued),
        queued=queued,
        lock=state.lock,
    )


def read_entry(view: View, entry_id: str, *, blobs: bool = True) -> Entry:
    if not view.has_entry(entry_id):
        raise NotFound(f"The session {view.session!r} has no entry {entry_id!r}.")
    return view.entry(entry_id, blobs=blobs)


def read_entries(view: View, lane: str, limit: int | None, before: str | None) -> list[Entry]:
    tip = lane_state(view, lane).tip if before is None else read_entry(view, before, blobs=False).parent_id
    return view.path(tip, limit=limit)


def read_document(view: View, lane: str, name: str) -> tuple[str | None, list[Any]]:
    """Return the id of the entry that holds a document, and its JSON in a list that is empty if none does."""
    entry_id = lane_state(view, lane).documents.get(name)
    if entry_id is None:
        return None, []
    entry = view.entry(entry_id)
    assert isinstance(entry, CustomEntry)
    return entry_id, [entry.data]


def read_documents(view: View, lane: str) -> dict[str, Any]:
    return {name: read_document(view, lane, name)[1][0] for name in lane_state(view, lane).documents}


def read_tasks(view: View, lane: str) -> list[Task]:
    ended = [task for task in view.values(keys.ENDED_TASKS).values() if task.lane == lane]
    return ended + [
        _open_task(lane, call) for call in open_calls(view, lane) if call.task_of and not call.outer
    ]


def _open_task(lane: str, call: OpenCall) -> Task:
    status: Literal["running", "waiting", "cancelling"] = "running"
    if call.cancelled:
        status = "cancelling"
    elif call.standing in ("parked", "stalled"):
        status = "waiting"
    return Task(
        id=call.id,
        lane=lane,
        tool=call.name,
        run_id=call.task_of or "",
        status=status,
    )


def find_tool_result(view: View, lane: str, call_id: str) -> ToolResultMessage | None:
    if (of_task := view.value(keys.TASK_RESULTS.of(call_id))) is not None:
        return of_task
    tip = lane_state(view, lane).tip
    while page := view.path(tip, limit=_PAGE, blobs=False):
        for entry in reversed(page):
            if (result := _result_in(entry)) is not None and result.call_id == call_id:
                return _result_in(view.entry(entry.id))
        tip = page[0].parent_id
    return None


def _result_in(entry: Entry) -> ToolResultMessage | None:
    if isinstance(entry, MessageEntry) and isinstance(entry.message, ToolResultMessage):
        return entry.message
    return None


def read_setup(view: View, digest: str | None) -> keys.StoredSetup:
    """An imported reply, or a lane that has made no request yet, has an empty one."""
    stored = None if digest is None else view.value(keys.SETUPS.of(digest))
    return stored or keys.StoredSetup(system_prompt="", tools=[])


def read_request(view: View, entry_id: str) -> tuple[AssistantMessage, keys.StoredSetup, list[Entry]]:
    """Return a reply, the system prompt and tools that it was asked with, and the context before it."""
    entry = read_entry(view, entry_id)
    if (
        not isinstance(entry, MessageEntry)
        or not isinstance(entry.message, AssistantMessage)
        or not entry.message.model
    ):
        raise NotFound(f"The entry {entry_id!r} is not a reply, so no request led to it.")
    setup = read_setup(view, entry.setup)
    path = view.context_path(entry.parent_id)
    return entry.message, setup, path[: len(path) - entry.unseen]
