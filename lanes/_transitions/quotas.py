"""Reserving and settling what requests spend under the quotas.

A reservation is charged at once, and settling it gives back what was not needed. So one that is never
settled, because its process died, counts as spent without anybody's doing.
"""

import contextlib
import math
from collections.abc import Iterable
from typing import Any

from attrs import frozen

from lanework.lanes._records.journal import Edit, View
from lanework.lanes._records.quotas import Account, Amount, Quota, account_of, as_key
from lanework.lanes._records.state import Reservation
from lanework.providers import LaneworkError, Price, Usage, UsageError


class OverQuota(LaneworkError):
    """The request cannot be let through, however long it waits."""


@frozen(kw_only=True)
class Need:
    """The most that one request can use. The quotas choose its output limit, within the two bounds."""

    model: str
    fast: bool
    price: Price | None
    input_tokens: int
    least_output: int
    most_output: int

    @property
    def rates(self) -> tuple[float, float]:
        """The most that a token of input and one of output can cost."""
        if (price := self.price) is None:
            return 0.0, 0.0
        return max(price.input, price.cache_read or 0, price.cache_write or 0) / 1e6, price.output / 1e6

    def is_covered_by(self, held: Reservation) -> bool:
        is_same_price = (held.model, held.fast) == (self.model, self.fast)
        fits = self.input_tokens <= held.input_tokens and self.least_output <= held.output_tokens
        return is_same_price and fits


def keys_of(view: View, quotas: Iterable[Quota], run_id: str | None) -> dict[Quota, str]:
    """Return the quotas that hold for a run, each with the key that it counts under."""
    record, of_session = view.run(run_id) if run_id else None, view.metadata
    # The session's own comes first, so that an input cannot send its bill to another tenant.
    metadata = (record.metadata if record else {}) | of_session
    return {each: _key_of(each, metadata) for each in quotas if _holds(each, of_session)}


def _holds(quota: Quota, of_session: dict[str, Any]) -> bool:
    for key in quota.where or ():
        if of_session.get(key) is None:
            raise OverQuota(
                f"The quota {quota.name!r} depends on {key!r}, which the session's metadata lacks."
            )
    return quota.holds_for(of_session)


def _key_of(quota: Quota, metadata: dict[str, Any]) -> str:
    if quota.per is None:
        return ""
    try:
        if metadata.get(quota.per) is not None:
            return as_key(metadata[quota.per])
    except UsageError as error:
        raise OverQuota(f"The metadata's {quota.per!r} cannot be used. {error}") from None
    raise OverQuota(f"The quota {quota.name!r} counts by {quota.per!r}, which the session's metadata lacks.")


def accounts(view: View, quotas: Iterable[Quota], run_id: str | None, now: float) -> dict[Quota, Account]:
    capped = [each for each in quotas if each.cost is not None or each.tokens is not None]
    return {each: account_of(each, key, now) for each, key in keys_of(view, capped, run_id).items()}


def output_limit(
    view: View, of_quotas: dict[Quota, Account], need: Need, *, holds_up: bool = False
) -> int | None:
    """Return the limit with which the request fits now, or None if it should wait for others to settle.

    A hook's request `holds_up` the settling of the one that the hook was called for. Two of those would wait
    for each other for good, so to them, every reservation that is held up counts as spent.
    """
    books, wanted = view.quota_books, need.most_output
    now = later = wanted
    for quota, account in of_quotas.items():
        if quota.cost is not None and need.price is None:
            raise OverQuota(
                f"The quota {quota.name!r} caps cost, and {need.model} has no price. Give it price=."
            )
        used = books.used(account)
        if (fits := _output_that_fits(quota, used, need, wanted)) == wanted:
            continue
        reserved = books.in_flight(account, held_up=not holds_up)
        spent = Amount(used.cost - reserved.cost, used.tokens - reserved.tokens)
        now, later = min(now, fits), min(later, _output_that_fits(quota, spent, need, wanted))
        if later < need.least_output:
            raise OverQuota(_too_little(quota, account, spent, need))
    return now if now == later else None


def _output_that_fits(quota: Quota, used: Amount, need: Need, wanted: int) -> int:
    fits = wanted
    if quota.tokens is not None:
        fits = min(fits, quota.tokens - used.tokens - need.input_tokens)
    if quota.cost is not None:
        per_input, per_output = need.rates
        left = round(quota.cost - used.cost - need.input_tokens * per_input, 12)
        if left < wanted * per_output:
            fits = min(fits, math.floor(round(left / per_output, 6)) if per_output else -1)
    return fits


def _too_little(quota: Quota, account: Account, spent: Amount, need: Need) -> str:
    most = _amount(need, need.least_output)
    figures = f"{spent.tokens:,} of {quota.tokens or 0:,} tokens are used, and it may take {most.tokens:,}"
    if quota.cost is not None and (quota.tokens is None or spent.cost + most.cost > quota.cost):
        figures = f"${spent.cost:.4f} of ${quota.cost:g} is spent, and it may cost ${most.cost:.4f}"
    whose = f" of {quota.per} {account.key}" if quota.per else ""
    return f"The quota {quota.name!r}{whose} has too little left for the next request: {figures}."


def _amount(need: Need, output_tokens: int) -> Amount:
    per_input, per_output = need.rates
    cost = need.input_tokens * per_input + output_tokens * per_output
    return Amount(round(cost, 12), need.input_tokens + output_tokens)


def reserve(edit: Edit, run_id: str | None, need: Need, own: str | None = None) -> Reservation | None:
    """Return the reservation, or None if others' are in the way. Raises `OverQuota`.

    `own` is a reservation that will not be settled before this request is over.
    """
    books, of_quotas = edit.quota_books, accounts(edit, edit.quotas, run_id, edit.now)
    books.lock()
    if own is not None:
        books.hold_up(own)
    if (limit := output_limit(edit, of_quotas, need, holds_up=own is not None)) is None:
        return None
    reservation = Reservation(
        id=books.new_id(),
        model=need.model,
        fast=need.fast,
        input_tokens=need.input_tokens,
        output_tokens=limit,
    )
    for account in of_quotas.values():
        books.reserve(reservation.id, account, _amount(need, limit))
    return reservation


def settle(edit: Edit, reservation: str, usage: Usage | None) -> None:
    """Charge what a request has used. What is unknown, as all is without `usage`, stays as reserved."""
    books = edit.quota_books
    books.lock()
    for account, reserved in books.close(reservation):
        if usage is not None and (usage.total or usage.cost is not None):
            cost = reserved.cost if usage.cost is None else usage.cost
            books.charge(account, Amount(cost - reserved.cost, usage.total - reserved.tokens))


def charge(edit: Edit, run_id: str | None, usage: Usage) -> None:
    """Count what a tool or the host has already spent, whether or not it fits.

    A negative figure gives nothing back, or any client that may record usage could lift its own cap.
    """
    amount = Amount(max(0.0, usage.cost or 0.0), max(0, usage.total))
    if amount == Amount():
        return
    books = edit.quota_books
    books.lock()
    for quota in edit.quotas:
        with contextlib.suppress(OverQuota):
            for account in accounts(edit, [quota], run_id, edit.now).values():
                books.charge(account, amount)
