"""The quotas' rows: turns belong to runs that know of them, and what is reserved has been charged."""

from collections.abc import Iterator, Mapping

from lanework.lanes._records.state import LaneState, Run
from lanework.runtime._core.checking.rows import SessionRows
from lanework.runtime._store.backend import Connection

# Sums of dollars are rounded as they are stored.
_ROUNDING = 1e-9


def check_turns(session: SessionRows, lanes: Mapping[str, LaneState | None]) -> None:
    places = list(session.select("lane, quota, owner", "quota_slots", "lane, quota"))
    for lane, quota, owner in places:
        if lane in lanes and lanes[lane] is None:
            continue
        run = _run_of(lanes.get(lane))
        if owner is None and not (run and run.line):
            session.report(f"the lane {lane!r} has a place in the line of {quota!r}, but no run that waits")
        elif owner is not None and not (run and run.turn_epoch):
            session.report(f"the lane {lane!r} has a turn under {quota!r}, but no run that uses it")
    placed = {lane for lane, _, _ in places}
    for lane, state in lanes.items():
        if (run := _run_of(state)) and run.line and lane not in placed:
            session.report(f"the run of the lane {lane!r} waits for its turn, but is in no line")


def _run_of(state: LaneState | None) -> Run | None:
    return state.operation if state is not None and isinstance(state.operation, Run) else None


def reservation_problems(db: Connection) -> Iterator[str]:
    rows = db.rows(
        "SELECT quota, key, sum(r.cost), sum(r.tokens), max(u.cost), max(u.tokens)"
        " FROM quota_reservations r LEFT JOIN quota_use u USING (quota, key, period)"
        " GROUP BY quota, key, period ORDER BY quota, key, period"
    )
    for quota, key, cost, tokens, charged_cost, charged_tokens in rows:
        if charged_cost is None or cost > charged_cost + _ROUNDING or tokens > charged_tokens:
            yield f"The quota {quota!r} has more reserved for {key!r} than it has counted."
