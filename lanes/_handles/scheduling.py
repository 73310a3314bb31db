"""Checking and storing a schedule."""

from datetime import datetime, tzinfo
from typing import Any, get_args

from attrs import evolve

from lanework.lanes._engine.engine import Engine
from lanework.lanes._handles.input_guard import guarded, require_guard
from lanework.lanes._records.limits import checked_name
from lanework.lanes._records.messages import compose
from lanework.lanes._records.schedules import Missed, Schedule
from lanework.lanes._transitions import schedules
from lanework.lanes._transitions.step import Step
from lanework.providers import UsageError
from lanework.providers.encoding import is_number

_SHORTEST_INTERVAL = 0.01
# The last moment that a datetime can show in every time zone.
_LATEST_TIME = 253_402_000_000


async def schedule(
    engine: Engine,
    session: str,
    lane: str,
    name: str,
    prompt: str,
    *,
    at: datetime | float | None,
    every: float | None,
    cron: str | None,
    timezone: str | tzinfo | None,
    missed: Missed,
    metadata: dict[str, Any] | None,
) -> Schedule:
    if sum(each is not None for each in (at, every, cron)) != 1:
        raise UsageError("A schedule takes exactly one of at=, every= and cron=.")
    if missed not in get_args(Missed):
        raise UsageError(f'missed must be "once", "skip" or "all", not {missed!r:.80}.')
    if not isinstance(prompt, str):
        raise UsageError(f"A schedule's prompt must be text, not {type(prompt).__name__}.")
    zone = _zone_named("UTC" if timezone is None else str(timezone))
    if isinstance(at, datetime):
        at = _unix_time(at.replace(tzinfo=zone) if timezone and at.tzinfo is None else at)
    wanted = Schedule(
        session=session,
        lane=lane,
        name=checked_name(name, "A schedule's name"),
        prompt=prompt,
        due=float(_first_time(engine.now(), at, every, cron, str(zone))),
        at=at,
        every=every,
        cron=cron,
        timezone=str(zone),
        missed=missed,
        metadata=engine.limits.checked_metadata(metadata),
    )
    message = await guarded(engine, session, lane, compose(prompt, engine.limits), wanted.metadata)

    def store(step: Step) -> Schedule:
        require_guard(engine, step)
        return schedules.put(step, evolve(wanted, prompt=message.text))

    stored = await engine.apply(session, lane, store)
    engine.on_schedule(stored.due)
    return stored


def _unix_time(moment: datetime) -> float:
    try:
        return moment.timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"at must be a time between the years 1970 and 9999, not {moment}.") from None


def _zone_named(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise UsageError(f'There is no time zone {name!r:.80}. Give a name such as "Europe/Oslo".') from None


def _first_time(now: float, at: float | None, every: float | None, cron: str | None, timezone: str) -> float:
    if at is not None:
        if not (is_number(at) and 0 <= at <= _LATEST_TIME):
            raise UsageError(f"at must be a datetime or a Unix time in seconds, not {at!r:.80}.")
        return at
    if every is not None:
        if not (is_number(every) and _SHORTEST_INTERVAL <= every <= _LATEST_TIME - now):
            raise UsageError(
                f"every must be a number of seconds, {_SHORTEST_INTERVAL} or more, not {every!r:.80}."
            )
        return now + every
    from cronsim import CronSimError

    try:
        return next(schedules.cron_times(checked_name(cron, "cron"), timezone, now))
    except (CronSimError, StopIteration) as error:
        why = str(error) or "It names no time that will come"
        raise UsageError(f'{cron!r:.80} is no cron expression, such as "0 9 * * MON-FRI". {why}.') from None
