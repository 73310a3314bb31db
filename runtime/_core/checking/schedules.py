"""A session's schedules: each can be read, belongs to a lane, and is filed under its own name and time."""

from collections.abc import Container

from lanework.lanes._records.schedules import Schedule
from lanework.runtime._core.checking.rows import SessionRows


def check_schedules(session: SessionRows, lanes: Container[str]) -> None:
    for lane, name, due, text in list(session.select("lane, name, due, body", "schedules", "lane, name")):
        what = f"the schedule {name!r} of the lane {lane!r}"
        if lane not in lanes:
            session.report(f"{what} belongs to no lane")
        schedule = session.decode(text, Schedule, what)
        if schedule is not None and (schedule.lane, schedule.name, schedule.due) != (lane, name, due):
            session.report(f"{what} is filed under another lane, name or time than its own")
