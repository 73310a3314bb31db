"""Beginning and ending an undo. Each call to take back is one step, and the steps run one at a time."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from lanework.lanes._records import events, keys
from lanework.lanes._records.entries import MessageEntry
from lanework.lanes._records.records import Outcome, UndoneCall, UndoReport
from lanework.lanes._records.state import OpenCall, Undoing
from lanework.lanes._transitions import undo_marks
from lanework.lanes._transitions.step import Step, new_id
from lanework.providers import UserMessage
from lanework.providers.encoding import dumps

_HEADINGS = {
    "undone": "These earlier calls have been undone:",
    "failed": "Undoing these calls failed, so they may still be in effect:",
    "no_undo": "These calls cannot be undone, and are still in effect:",
    "unknown": "It is unknown whether these calls are in effect:",
}
_MOST_LISTED = 50


def begin(
    step: Step,
    plan: Sequence[OpenCall],
    of_run: str | None,
    *,
    by: str | None = None,
    retry_failed: bool = False,
) -> str | None:
    """Begin to undo those of the calls whose undo was never entered. Return its id, unless there are none."""
    left = [call for call in plan if _is_left(step, call, retry_failed=retry_failed)]
    if not left:
        return None
    operation = Undoing(id=new_id("undo"))
    record: dict[str, Any] = {"parent_id": of_run}
    if whose := of_run or step.state.last_run:
        record["metadata"] = step.record(whose).metadata
    step.begin(operation, **record)
    step.emit(events.UndoStart, of_run=of_run, by=by)
    for number, call in enumerate(left, 1):
        step.open_call(
            evolve(call, id=f"{operation.id}_{number}", position=step.state.next_position, status="behind")
        )
    return operation.id


def _is_left(step: Step, call: OpenCall, *, retry_failed: bool) -> bool:
    assert call.undoes is not None
    key = keys.UNDO_MARKS.of(call.undoes.call_id)
    mark = step.edit.value(key)
    if mark is not None and mark.status == "failed" and retry_failed:
        step.edit.put_value(key, None)
        return True
    return mark is None or mark.begun_by is None


def close(step: Step, status: Outcome) -> None:
    """Tell subscribers and the model what has changed."""
    news = keys.UNDO_NEWS.under(step.operation.id)
    report = undo_marks.as_report(step.edit.values(news).values())
    step.edit.drop_values(news)
    if report != UndoReport():
        step.append(MessageEntry(message=UserMessage(_as_text(report)), source="undo"))
    step.emit(events.UndoEnd, status=status, report=report, of_run=step.record(step.operation.id).parent_id)


def _as_text(report: UndoReport) -> str:
    lines = []
    for status, heading in _HEADINGS.items():
        listed: tuple[UndoneCall, ...] = getattr(report, status)
        if listed:
            lines.append(heading)
        for call in listed[:_MOST_LISTED]:
            why = f": {call.detail:.300}" if status == "failed" else ""
            lines.append(f"- {call.tool} {dumps(call.args):.300}{why}")
        if len(listed) > _MOST_LISTED:
            lines.append(f"- and {len(listed) - _MOST_LISTED:,} more")
    return "\n".join(lines)
