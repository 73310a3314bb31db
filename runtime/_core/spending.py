"""Adding up the ledgers by day and by a value of the sessions' metadata.

No total is stored, so that a turn pays nothing for this. The ledgers are read a page of sessions at a time,
which lets listings and searches through in between.
"""

import datetime
import functools
import json
import zoneinfo
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from attrs import fields_dict, frozen

from lanework.providers import Usage, UsageError
from lanework.runtime._store import ledger_lines
from lanework.runtime._store.backend import Connection
from lanework.runtime._store.metadata_index import has_metadata
from lanework.runtime._store.store import Store

SessionTest = Callable[[str, dict[str, Any]], Awaitable[bool]]
# By day and by the key's JSON: the sums of `Usage`'s fields, and of "requests" and "unpriced".
_Totals = defaultdict[tuple[str, str], Counter[str]]
# Every time zone is a whole number of quarter hours from UTC, so a day never changes within one.
_QUARTER_HOUR = 900


@frozen(kw_only=True)
class Spend:
    """What the sessions with one value of a metadata key spent on one day.

    Attributes:
        day: The date, such as "2026-03-01".
        key: The value. It is None for the sessions that lack the key, and if no key was named.
        usage: The tokens, and the cost of all whose price is known.
        requests: How many tries of requests were made, failed ones included.
        unpriced: How many lines of the ledger have an unknown cost, which `usage.cost` leaves out.
    """

    day: str
    key: Any
    usage: Usage
    requests: int
    unpriced: int


async def read_spend(
    store: Store,
    span: tuple[float, float],
    per: str | None,
    metadata: dict[str, Any],
    timezone: str,
    only: SessionTest | None,
) -> list[Spend]:
    day_of = _calendar(timezone)
    totals: _Totals = defaultdict(Counter)
    keys = await store.browse(lambda db: ledger_lines.active_keys(db, metadata, *span))
    for start in range(0, len(keys), ledger_lines.PAGE):
        page = keys[start : start + ledger_lines.PAGE]
        groups = {}
        for key, session, own in await store.browse(functools.partial(ledger_lines.read_sessions, keys=page)):
            if has_metadata(own, metadata) and (only is None or await only(session, own)):
                groups[key] = json.dumps(None if per is None else own.get(per), sort_keys=True)
        added = await store.browse(functools.partial(_add_up, groups=groups, span=span, day_of=day_of))
        for group, sums in added.items():
            totals[group].update(sums)
    return [_spend(day, key, sums) for (day, key), sums in sorted(totals.items())]


def _calendar(timezone: str) -> Callable[[float], str]:
    try:
        zone = datetime.UTC if timezone == "UTC" else zoneinfo.ZoneInfo(timezone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise UsageError(f'timezone must be a name such as "Europe/Berlin", not {timezone!r:.80}.') from None

    @functools.cache
    def day_of(quarter: float) -> str:
        return datetime.datetime.fromtimestamp(quarter * _QUARTER_HOUR, zone).date().isoformat()

    return lambda time: day_of(time // _QUARTER_HOUR)


def _add_up(
    db: Connection, groups: dict[int, str], span: tuple[float, float], day_of: Callable[[float], str]
) -> _Totals:
    totals: _Totals = defaultdict(Counter)
    for key, time, line in ledger_lines.read_lines(db, list(groups), *span):
        # What an imported session had cost was spent elsewhere, and on other days.
        if line.get("purpose") == "import":
            continue
        sums = totals[day_of(time), groups[key]]
        sums["requests"] += "model" in line
        for name, amount in line["usage"].items():
            if amount is None:
                sums["unpriced"] += 1
            elif isinstance(amount, int | float):
                sums[name] += amount  # type: ignore[assignment]  # A Counter adds floats just as well.
    return totals


def _spend(day: str, key: str, sums: Counter[str]) -> Spend:
    usage = Usage(**{name: sums[name] for name in fields_dict(Usage)})
    return Spend(
        day=day, key=json.loads(key), usage=usage, requests=sums["requests"], unpriced=sums["unpriced"]
    )
