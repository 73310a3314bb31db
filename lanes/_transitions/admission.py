"""What the quotas demand ahead of a run's next request.

It is done at the end of whichever commit makes that request the next step, so that it needs no commit of its
own.
"""

import contextlib

from attrs import evolve, frozen

from lanework.lanes._records import events
from lanework.lanes._records.entries import CompactionEntry, MessageEntry
from lanework.lanes._records.journal import Edit, View
from lanework.lanes._records.quotas import Quota
from lanework.lanes._records.records import Failure
from lanework.lanes._records.state import LaneState, Reservation, Run, Talking, next_step
from lanework.lanes._transitions import calls, endings, quotas
from lanework.lanes._transitions.quotas import Need, OverQuota
from lanework.lanes._transitions.step import Step
from lanework.providers import AssistantMessage, Message, ToolResultMessage, Usage
from lanework.providers.token_estimates import BYTES_PER_TOKEN, estimate_tokens

# For what makes a history legal, and for the note on a result that was cut.
_SLACK_BYTES = 256


@frozen
class Forecast:
    """What a lane's request would need if the branch still ended at the entry with this `seq`."""

    seq: int
    need: Need


def hidden_tokens(message: Message) -> int:
    """Reasoning that is sent back encrypted is paid for again, though it has no text to measure."""
    return message.usage.reasoning if isinstance(message, AssistantMessage) else 0


def needs_turn(state: LaneState, of_runtime: tuple[Quota, ...], epoch: int) -> bool:
    run = state.operation
    if not isinstance(run, Run) or run.turn_epoch == epoch:
        return False
    return run.line is not None or any(each.concurrent for each in of_runtime)


def prepare(step: Step, epoch: int, forecast: Forecast | None) -> None:
    if step.state.operation is None and step.state.queued:
        # This starts the next run, whose first request is then the next step.
        endings.settle(step.edit)
    state = step.state
    if next_step(state) != "request" or state.driver != epoch:
        return
    if needs_turn(state, step.edit.quotas, epoch):
        _ask_for_turn(step, epoch)
    run = step.state.operation
    if forecast is None or not isinstance(run, Run) or run.reserved or run.retries or run.line:
        return
    if (need := _grown(step, forecast)) is not None:
        # The request's own job finds out in any case if it does not fit.
        with contextlib.suppress(OverQuota):
            step.update_operation(reserved=quotas.reserve(step.edit, run.id, need))


def _grown(step: Step, forecast: Forecast) -> Need | None:
    """After a compaction the old size would reserve far too much, and leave too little for the reply."""
    tokens = forecast.need.input_tokens
    for entry in step.edit.path(step.state.tip, after_seq=forecast.seq, blobs=False):
        if isinstance(entry, CompactionEntry):
            return None
        if isinstance(entry, MessageEntry):
            size = estimate_tokens(entry.message) * BYTES_PER_TOKEN
            if isinstance(entry.message, ToolResultMessage):
                size = min(size, step.edit.limits.round_bytes)
            tokens += size + hidden_tokens(entry.message) + _SLACK_BYTES
    return evolve(forecast.need, input_tokens=tokens)


def reserve_now(step: Step, operation_id: str, need: Need) -> Reservation | OverQuota | None:
    """Replace the operation's reservation. A failure is returned and not raised, so the old one goes."""
    operation = step.state.operation
    if operation is None or operation.id != operation_id:
        return None
    if operation.reserved is not None:
        quotas.settle(step.edit, operation.reserved.id, Usage())
        step.update_operation(reserved=None)
    try:
        reservation = quotas.reserve(step.edit, operation_id, need)
    except OverQuota as error:
        return error
    if reservation is not None:
        step.update_operation(reserved=reservation)
    return reservation


def _ask_for_turn(step: Step, epoch: int) -> None:
    edit, run = step.edit, step.run
    if run.line is None and _works_in_turn_above(step, epoch):
        step.update_operation(turn_epoch=epoch)
        return
    try:
        slots = _slots(edit, edit.quotas, run.id)
    except OverQuota as error:
        endings.fail(step, Failure("budget", str(error)))
        return
    books, started = edit.quota_books, step.record(run.id).started
    books.lock()
    for lane in calls.lineage(edit, step.lane)[1:]:
        above = step.on(lane)
        # Such a turn is void, and this run must not wait for it.
        if isinstance(above.state.operation, Run) and above.run.turn_epoch not in (None, epoch):
            above.let_go_of_quotas(was_sent=False)
    for passed, (quota, key, turns) in enumerate(slots):
        if books.runs_ahead(step.lane, quota, key, started, turns) >= turns:
            # It joins no wider line yet, where it would keep other tenants from turns that it cannot use.
            books.put_slots(step.lane, slots[: passed + 1], started, taken=False)
            step.revise(operation=evolve(run, line="waiting", turn_epoch=None))
            if run.line is None:
                step.emit(events.ValueUpdate, key="in_line", value=True)
            return
    books.put_slots(step.lane, slots, started, taken=True)
    step.update_operation(line=None, turn_epoch=epoch)
    if run.line is not None:
        step.emit(events.ValueUpdate, key="in_line", value=False)


def _works_in_turn_above(step: Step, epoch: int) -> bool:
    """A sub-agent shares the turn of the run above it, which would otherwise wait for itself.

    That run has none after a wait or a restart, so the sub-agent then needs its own. A background task never
    does, since a later run may be waiting for it.
    """
    if (parent := step.state.parent) is None:
        return False
    above = step.on(parent.lane)
    call, run = above.call(parent.call_id), above.state.operation
    if isinstance(run, Talking):
        return True
    return call is None or call.task_of is not None or (isinstance(run, Run) and run.turn_epoch == epoch)


def take_turn_at_once(step: Step) -> None:
    """A voice call cannot wait in line, so without a free turn this raises `OverQuota`."""
    edit = step.edit
    if slots := _slots(edit, edit.quotas, step.operation.id):
        edit.quota_books.lock()
        for quota, key, turns in slots:
            if edit.quota_books.runs_ahead(step.lane, quota, key, edit.now, turns) >= turns:
                raise OverQuota(f"The quota {quota!r} allows {turns:,} at a time, and none is free.")
        edit.quota_books.put_slots(step.lane, slots, edit.now, taken=True)


def call_up(edit: Edit) -> None:
    """Give work to the session's runs whose turn has come. Each takes its turn once it has a driver."""
    for lane in edit.quota_books.lanes_in_turn():
        step = Step(edit, lane)
        if step.state.is_in_line:
            step.revise(operation=evolve(step.run, line="called"))


def _slots(view: View, of_runtime: tuple[Quota, ...], run_id: str) -> list[tuple[str, str, int]]:
    """Return each quota's name, key and number of turns, the narrowest quota first."""
    limiting = [each for each in of_runtime if each.concurrent]
    limiting.sort(key=lambda each: (each.per is None, each.concurrent, each.name))
    keys = quotas.keys_of(view, limiting, run_id)
    return [(each.name, key, each.concurrent or 0) for each, key in keys.items()]
