"""What callers read about a lane, each from one snapshot of the store."""

from typing import Any

from lanework.lanes.entries import Entry, MessageEntry
from lanework.lanes.errors import NotFound
from lanework.lanes.journal import View
from lanework.lanes.records import Lifecycle, OperationInfo, Task
from lanework.lanes.state import Call, LaneState, Run
from lanework.lanes.transitions.calls import child_lane, is_stalled
from lanework.lanes.transitions.step import lane_state
from lanework.providers import AssistantMessage, ToolResultMessage
from lanework.providers.encoding import converter

_PAGE = 200


def read_operation(view: View, state: LaneState) -> OperationInfo | None:
    operation = state.operation
    if operation is None:
        return None
    waiting = isinstance(operation, Run) and operation.suspended == "waiting"
    return OperationInfo(
        id=operation.id,
        kind=operation.type,
        aborting=bool(operation.aborting),
        waiting=waiting,
        interrupted=not waiting and view.live_epoch is None,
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


def read_entry(view: View, entry_id: str) -> Entry:
    if not view.has_entry(entry_id):
        raise NotFound(f"The session {view.session!r} has no entry {entry_id!r}.")
    return view.entry(entry_id)


def read_entries(view: View, lane: str, limit: int | None, before: str | None) -> list[Entry]:
    tip = lane_state(view, lane).tip if before is None else read_entry(view, before).parent_id
    return view.path(tip, limit=limit)


def read_tasks(view: View, lane: str) -> list[Task]:
    ended = [
        converter.structure(task, Task) for task in view.values("task/").values() if task["lane"] == lane
    ]
    return ended + [_open_task(view, lane, call) for call in lane_state(view, lane).calls if call.task_of]


def _open_task(view: View, lane: str, call: Call) -> Task:
    waiting = (
        is_stalled(view, lane_state(view, child)) if (child := child_lane(call)) else call.wait is not None
    )
    return Task(
        id=call.id,
        lane=lane,
        tool=call.name,
        run_id=call.task_of or "",
        status="cancelling" if call.cancelled else "waiting" if waiting else "running",
    )


def find_tool_result(view: View, lane: str, call_id: str) -> ToolResultMessage | None:
    if (of_task := view.value(f"result/{call_id}")) is not None:
        return converter.structure(of_task, ToolResultMessage)
    tip = lane_state(view, lane).tip
    while page := view.path(tip, limit=_PAGE):
        for entry in reversed(page):
            message = entry.message if isinstance(entry, MessageEntry) else None
            if isinstance(message, ToolResultMessage) and message.call_id == call_id:
                return message
        tip = page[0].parent_id
    return None


def read_request(view: View, entry_id: str) -> tuple[AssistantMessage, dict[str, Any], list[Entry]]:
    """Return a reply, the system prompt and tools that it was asked with, and the context before it."""
    entry = read_entry(view, entry_id)
    if (
        not isinstance(entry, MessageEntry)
        or not isinstance(entry.message, AssistantMessage)
        or not entry.message.model
    ):
        raise NotFound(f"The entry {entry_id!r} is not a reply, so no request led to it.")
    setup = view.value(f"setup/{entry.setup}") or {"system_prompt": "", "tools": []}
    path = view.context_path(entry.parent_id)
    return entry.message, setup, path[: len(path) - entry.unseen]
