"""Inputs. Each is queued, delivered or removed, and taking one and appending it is the same commit."""

from typing import Any

from attrs import evolve

from lanework.lanes._records import events
from lanework.lanes._records.entries import MessageEntry
from lanework.lanes._records.records import IN_QUEUE, Input, InputKind
from lanework.lanes._records.state import DrainMode, Run
from lanework.lanes._transitions.step import Step, new_id


def enqueue(step: Step, item: Input) -> None:
    step.revise(queued=step.state.queued + 1)
    _store(step, evolve(item, seq=step.edit.event_seq + 1))


def change(step: Step, item: Input, **changes: Any) -> None:
    """Change an input that is in the queue, which may take it out."""
    item = evolve(item, **changes)
    step.revise(queued=step.state.queued - (item.status not in IN_QUEUE))
    _store(step, item)


def _store(step: Step, item: Input) -> None:
    step.edit.put_input(item)
    step.emit(events.QueueUpdate, input_id=item.id, kind=item.kind, status=item.status)


def deliver(step: Step, item: Input) -> None:
    """Append an input's message. It need not have been in the queue."""
    if item.source == "prompt" and step.state.queued:
        for held in step.edit.queue(step.lane, statuses=["held"]):
            deliver(step, held)
    assert item.message is not None
    source = item.source if item.source in ("task", "schedule") else None
    entry = step.append(MessageEntry(message=item.message, request_id=item.request_id, source=source))
    if step.state.has_made_forced_call and item.source != "task":
        step.update(has_made_forced_call=False)
    operation = step.state.operation
    run_id = operation.id if isinstance(operation, Run) else None
    if isinstance(operation, Run) and operation.handoffs and item.source != "task":
        step.update_operation(handoffs=0)
    fate: dict[str, Any] = {"status": "delivered", "message": None, "entry_id": entry.id, "run_id": run_id}
    if item.seq:
        change(step, item, **fate)
    else:
        step.edit.put_input(evolve(item, **fate))


def ready(step: Step, *kinds: InputKind, mode: DrainMode = "all") -> list[Input]:
    if not step.state.queued:
        return []
    return step.edit.queue(step.lane, statuses=["queued"], kinds=kinds, limit=None if mode == "all" else 1)


def land_appends(step: Step) -> None:
    for item in ready(step, "append"):
        deliver(step, item)


def pause(step: Step, *, spare_after_crash: bool = False) -> None:
    """Hold back what was queued for a run that will not finish."""
    for item in ready(step, "steer", "follow_up", "next_run"):
        if not (spare_after_crash and item.after_crash):
            change(step, item, status="paused", kind="next_run")


def start_run(step: Step, item: Input | None, **record: Any) -> str:
    run = Run(id=new_id("run"))
    if item is not None:
        record |= {"metadata": item.metadata, "unattended": item.unattended}
    step.begin(run, **record)
    step.update(last_run=run.id)
    step.announce(events.RunStart)
    if item is not None:
        deliver(step, item)
    start_turn(step)
    return run.id


def start_turn(step: Step) -> None:
    turn = step.run.turn + 1
    step.update_operation(turn=turn, replied=False, goes_on=False)
    step.emit(events.TurnStart, turn=turn)
    step.emit(events.MessageStart)
