"""Schedules. Sending the prompt and moving on to the next time are one commit, so each is served once."""

import itertools
from collections.abc import Container, Iterator
from datetime import datetime

from attrs import evolve

from lanework.lanes._records import events
from lanework.lanes._records.journal import Edit, View
from lanework.lanes._records.records import Input
from lanework.lanes._records.schedules import Schedule
from lanework.lanes._records.state import LaneState
from lanework.lanes._transitions import queues
from lanework.lanes._transitions.step import Step, new_id
from lanework.providers import UserMessage

MOST_MISSED_TIMES = 1000
_LONGEST_CLOCK_CHANGE = 2 * 3600


def cron_times(cron: str, timezone: str, start: float, *, reverse: bool = False) -> Iterator[float]:
    """Yield the times after `start`, or those before it. Daylight saving works as in Debian's cron."""
    from zoneinfo import ZoneInfo

    from cronsim import CronSim

    moment = datetime.fromtimestamp(start, ZoneInfo(timezone))
    # When an hour is repeated, the library takes its second pass for the first. Going forward it then names
    # times that are over, and going back it leaves those out unless it starts from beyond that hour.
    if reverse and moment.fold:
        moment = datetime.fromtimestamp(start + _LONGEST_CLOCK_CHANGE, moment.tzinfo)
    for time in map(datetime.timestamp, CronSim(cron, moment, reverse=reverse)):
        if time != start and (time < start) == reverse:
            yield time


def put(step: Step, schedule: Schedule) -> Schedule:
    """Store a schedule. If one of that name has the same times, it keeps its place among them."""
    for old in step.edit.schedules(lane=step.lane, name=schedule.name):
        schedule = evolve(schedule, last_input=old.last_input)
        if _times_of(old) == _times_of(schedule):
            schedule = evolve(schedule, due=old.due)
        if old == schedule:
            return old
    step.edit.put_schedule(step.lane, schedule.name, schedule)
    step.emit(events.ValueUpdate, key="schedule", value={"name": schedule.name, "due": schedule.due})
    return schedule


def _times_of(schedule: Schedule) -> tuple[object, ...]:
    return schedule.at, schedule.every, schedule.cron, schedule.timezone


def remove(step: Step, name: str) -> bool:
    if not step.edit.schedules(lane=step.lane, name=name):
        return False
    step.edit.put_schedule(step.lane, name, None)
    step.emit(events.ValueUpdate, key="schedule", value={"name": name, "due": None})
    return True


def send_due(edit: Edit, now: float, missed_before: float, agents: Container[str]) -> None:
    """Send what the session's schedules have for the times up to `now`."""
    for schedule in edit.schedules(until=now):
        step = Step(edit, schedule.lane)
        if step.state.agent not in agents:
            # The runtime that has the agent would find nothing due, and so would never start the run.
            continue
        times = _times_up_to(schedule, now)
        if schedule.missed == "skip" and times[-1] < missed_before:
            times = []
        last_input = schedule.last_input
        if times and not _is_still_queued(step, schedule):
            room = max(1, edit.limits.queue_length - step.state.queued)
            for due in times[-room:]:
                last_input = _send(step, schedule, due) or last_input
        following = _first_after(schedule, now)
        moved = None if following is None else evolve(schedule, due=following, last_input=last_input)
        edit.put_schedule(schedule.lane, schedule.name, moved)
        step.emit(events.ValueUpdate, key="schedule", value={"name": schedule.name, "due": following})


def is_for_time_after(view: View, state: LaneState, moment: float) -> bool:
    """Whether a schedule began the lane's run, or the one above it, for a time after this one."""
    record = view.run(state.operation.id) if state.operation else None
    due = record.metadata.get("due") if record and "schedule" in record.metadata else None
    return isinstance(due, float) and due > moment


def _times_up_to(schedule: Schedule, now: float) -> list[float]:
    """Return the last of the times that have come, oldest first, without going through all of them."""
    most = MOST_MISSED_TIMES if schedule.missed == "all" else 1
    if schedule.every is not None:
        last = int((now - schedule.due) / schedule.every)
        return [schedule.due + number * schedule.every for number in range(max(0, last + 1 - most), last + 1)]
    if schedule.cron is None:
        return [schedule.due]
    earlier = cron_times(schedule.cron, schedule.timezone, int(now) + 1, reverse=True)
    later_than_due = itertools.takewhile(lambda time: time > schedule.due, earlier)
    return sorted([schedule.due, *itertools.islice(later_than_due, most)])[-most:]


def _first_after(schedule: Schedule, now: float) -> float | None:
    if schedule.every is not None:
        return schedule.due + (int((now - schedule.due) / schedule.every) + 1) * schedule.every
    if schedule.cron is None:
        return None
    return next(cron_times(schedule.cron, schedule.timezone, now), None)


def _is_still_queued(step: Step, schedule: Schedule) -> bool:
    item = None if schedule.last_input is None else step.edit.input(schedule.last_input)
    if item is not None and item.status == "paused":
        # An abort or a failure must not silence the schedule for good, so the new input takes this one's
        # place.
        queues.change(step, item, status="removed", message=None)
    return item is not None and item.status == "queued" and schedule.at is None


def _send(step: Step, schedule: Schedule, due: float) -> str | None:
    """Queue the prompt, unless it was sent for this time before, as a host's start-up may cause."""
    request_id = f"schedule/{schedule.lane}/{schedule.name}/{due:.3f}"
    if step.edit.input_for_request(request_id) is not None:
        return None
    item = Input(
        id=new_id("input"),
        lane=step.lane,
        kind="next_run",
        message=UserMessage(schedule.prompt),
        source="schedule",
        request_id=request_id,
        digest="schedule",
        metadata=schedule.metadata | {"schedule": schedule.name, "due": due},
        unattended=True,
    )
    queues.enqueue(step, item)
    return item.id
