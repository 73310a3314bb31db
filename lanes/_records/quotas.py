"""Caps that hold across sessions and processes, and what the store has to keep for them."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Protocol

from attrs import field, frozen

from lanework.lanes._records.limits import checked_count, checked_name
from lanework.providers import UsageError
from lanework.providers.encoding import dumps, is_number

Period = Literal["hour", "day", "month"]
_START_OF: dict[str, dict[str, Any]] = {"hour": {}, "day": {"hour": 0}, "month": {"hour": 0, "day": 1}}


def _as_conditions(where: dict[str, Any] | None) -> dict[str, Any] | None:
    if where is None:
        return None
    if not isinstance(where, dict) or not all(isinstance(value, str | int) for value in where.values()):
        raise UsageError(
            f'where must map metadata keys to single values, as {{"plan": "free"}} does, not {where!r:.80}.'
        )
    return {checked_name(key, "A key in where"): value for key, value in where.items()}


@frozen
class Quota:
    """A cap for each tenant or user, across all sessions and processes. Give it to `open_runtime`.

    Each request reserves its worst case before it is sent, and is settled with its reply. It waits while only
    others' reservations are in the way. If it cannot fit at all, its run fails as "budget". Where no output
    limit is set, the quota sets one: 8,192 tokens, or 32,000 with thinking on, or as many as still fit.

    Example:
        daily = Quota("daily", per="tenant", cost=5.0, period="day", concurrent=4)

    Args:
        name: What its use is stored under.
        per: The metadata key for each of whose values it holds. The session's metadata counts ahead of the
            input's, and a run that has neither fails. None makes one cap for the whole database.
        where: Hold only for the sessions whose own metadata has these values, such as `{"plan": "free"}`. A
            run whose session lacks one of the keys fails.
        cost: US dollars in a period. A model without a price is then refused.
        tokens: Tokens of all kinds in a period.
        concurrent: How many runs may be at work at once. The others wait their turn, oldest first.
        period: The calendar "hour", "day" or "month" in UTC. By default, the cap is for good.

    Notes:
        The output limit that a quota sets is at most half of what is free in the context window. The worst
        case is a token for each byte of the input, 1,000 more for what a server adds, and the whole output
        limit. A listed model is reckoned at its highest rates: those for long requests, cache writes and peak
        hours. A hook's `Lane.complete` has to fit beside the reservation of the request that the hook was
        called for.

        The metadata values 7 and "7" are the same key. A quota adds no commit to a turn. It adds one to a
        retry, a summary and a side completion, and to the first request after a wait, a sub-agent, a
        compaction or a change of model.
    """

    name: str
    per: str | None = field(kw_only=True)
    where: dict[str, Any] | None = field(default=None, kw_only=True, hash=False, converter=_as_conditions)
    cost: float | None = field(default=None, kw_only=True)
    tokens: int | None = field(default=None, kw_only=True)
    concurrent: int | None = field(default=None, kw_only=True)
    period: Period | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        checked_name(self.name, "A quota's name")
        if self.per is not None:
            checked_name(self.per, "per, a metadata key,")
        if (self.cost, self.tokens, self.concurrent) == (None, None, None):
            raise UsageError(f"The quota {self.name!r} needs cost=, tokens= or concurrent=.")
        if not (self.cost is None or (is_number(self.cost) and self.cost >= 0)):
            raise UsageError(f"cost must be dollars, 0 or more, not {self.cost!r:.80}.")
        if self.tokens is not None:
            checked_count(self.tokens, "tokens", least=0)
        if self.concurrent is not None:
            checked_count(self.concurrent, "concurrent")
        if self.period not in (None, *_START_OF):
            raise UsageError(f'period must be "hour", "day", "month" or None, not {self.period!r:.80}.')

    def holds_for(self, metadata: dict[str, Any]) -> bool:
        """Whether a session with this metadata has the values that `where` asks for."""
        wanted = self.where or {}
        return all(_as_text(metadata.get(key)) == _as_text(value) for key, value in wanted.items())


@frozen(kw_only=True)
class QuotaUsage:
    """How one key stands against a quota, in the current period.

    Attributes:
        key: The metadata's value, as text.
        since: The Unix time at which the period began, or 0 if the cap is for good.
        cost: The dollars spent, with what requests had reserved whose process died. So too for `tokens`.
        reserved_cost: What the requests in flight have reserved on top of that. So too for `reserved_tokens`.
        running: How many runs have a turn under `concurrent`.
        waiting: How many wait for one.
    """

    quota: Quota
    key: str
    since: int
    cost: float
    tokens: int
    reserved_cost: float
    reserved_tokens: int
    running: int
    waiting: int


class Account(NamedTuple):
    """One key's use of a quota in one period."""

    quota: str
    key: str
    period: int


class Amount(NamedTuple):
    cost: float = 0.0
    tokens: int = 0


def as_key(value: object) -> str:
    """The tenants 7 and "7" are one, since a command line or a URL cannot tell them apart."""
    return checked_name(_as_text(value), "A quota's key")


def _as_text(value: object) -> str:
    return value if isinstance(value, str) and value.isprintable() else dumps(value)


def account_of(quota: Quota, key: str, now: float) -> Account:
    if quota.period is None:
        return Account(quota.name, key, 0)
    start = datetime.fromtimestamp(int(now), UTC).replace(minute=0, second=0, **_START_OF[quota.period])
    return Account(quota.name, key, int(start.timestamp()))


class QuotaBooks(Protocol):
    """The quotas' rows, as one session sees them."""

    def lock(self) -> None:
        """Keep other transactions from the books until this one ends. Call it before reading to decide."""

    def used(self, account: Account) -> Amount:
        """Return what is spent or reserved."""

    def in_flight(self, account: Account, *, held_up: bool = True) -> Amount:
        """Return what live runtimes have reserved, with or without the reservations that are held up."""

    def hold_up(self, reservation: str) -> None:
        """Note that it cannot be settled before a request of one of its hooks is over."""

    def new_id(self) -> str: ...
    def charge(self, account: Account, amount: Amount) -> None: ...
    def reserve(self, reservation: str, account: Account, amount: Amount) -> None: ...
    def close(self, reservation: str) -> list[tuple[Account, Amount]]:
        """Remove a reservation and return it. It stays charged."""

    def runs_ahead(self, lane: str, quota: str, key: str, started: float, most: int) -> int:
        """Count the other runs that have a turn, and up to `most` of those that have waited longer."""

    def lanes_in_turn(self) -> list[str]:
        """Return the session's lanes that wait in line, and for which every quota has a free turn."""

    def put_slots(
        self, lane: str, slots: Sequence[tuple[str, str, int]], started: float, *, taken: bool
    ) -> None:
        """Replace the lane's places. Each is a quota's name, the key, and how many turns that has."""
