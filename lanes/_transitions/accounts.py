"""Which accounts their providers have limited. It is kept for the whole database, so every process knows."""

from attrs import frozen

from lanework.lanes._records import events, keys
from lanework.lanes._transitions.step import Step

# By the kind of failure, for how many seconds an account is passed over if the provider does not say.
PAUSES = {"rate_limit": 60.0, "quota": 3600.0, "auth": 3600.0}


@frozen(kw_only=True)
class AccountUse:
    name: str
    # It had been limited before this try, and it is limited now until this Unix time.
    was_limited: bool
    until: float | None = None


def note(step: Step, use: AccountUse, error: str | None) -> None:
    if use.until is not None or (use.was_limited and error is None):
        # Batches of other runtimes may be writing these rows in another order.
        step.edit.quota_books.lock()
        step.edit.put_shared(keys.LIMITED_ACCOUNTS.of(use.name), use.until)
        status = "available" if use.until is None else "limited"
        step.emit(events.AccountStatus, account=use.name, status=status, reason=error, until=use.until)
