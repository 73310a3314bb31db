"""What is remembered of each call that an undo has covered, so that none is undone twice."""

from collections.abc import Iterable

from lanework.lanes._records import keys
from lanework.lanes._records.records import UndoneCall, UndoReport, UndoStatus
from lanework.lanes._records.state import OpenCall
from lanework.lanes._transitions.outcomes import CallOutcome
from lanework.lanes._transitions.step import Step

_MOST_DETAIL = 2000


def claim(step: Step, call: OpenCall) -> bool:
    """Note, with the step's intent, that the undo is entered. Two lanes may be undoing the same history."""
    assert call.undoes is not None
    key = keys.UNDO_MARKS.of(call.undoes.call_id)
    mark = step.edit.value(key)
    if mark is not None and mark.begun_by not in (None, call.id):
        return False
    step.edit.put_value(
        key, keys.UndoMark(status="unknown", detail="Its undo is under way.", begun_by=call.id)
    )
    return True


def note(step: Step, call: OpenCall, outcome: CallOutcome) -> None:
    """Store how a step has ended."""
    assert call.undoes is not None
    key = keys.UNDO_MARKS.of(call.undoes.call_id)
    before = step.edit.value(key)
    if before is not None and before.begun_by not in (None, call.id):
        return
    mark = keys.UndoMark(
        status=status_of(outcome),
        detail=outcome.as_message(call).text[:_MOST_DETAIL],
        begun_by=call.id if was_entered(call) else None,
    )
    step.edit.put_value(key, mark)
    if mark.status is not None and mark != before:
        news = keys.UNDO_NEWS.under(step.operation.id).of(call.undoes.call_id)
        step.edit.put_value(news, (mark.status, described(call, mark.detail)))


def was_entered(call: OpenCall) -> bool:
    return call.ran or call.status == "started"


def status_of(outcome: CallOutcome) -> UndoStatus | None:
    if outcome.undo_status == "needless":
        return None
    if outcome.undo_status is not None:
        return outcome.undo_status
    if outcome.certainty != "known":
        return "unknown"
    return "failed" if outcome.is_error else "undone"


def described(call: OpenCall, detail: str) -> UndoneCall:
    assert call.undoes is not None
    return UndoneCall(
        call_id=call.undoes.call_id, tool=call.name, args=call.args, lane=call.undoes.lane, detail=detail
    )


def as_report(items: Iterable[tuple[UndoStatus | None, UndoneCall]]) -> UndoReport:
    by_status: dict[str, list[UndoneCall]] = {}
    for status, call in items:
        if status is not None:
            by_status.setdefault(status, []).append(call)
    return UndoReport(**{status: tuple(found) for status, found in by_status.items()})
