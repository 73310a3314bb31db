"""Choosing the account for one try of a request."""

import math

from attrs import evolve, frozen

from lanework.hooks import RunInfo
from lanework.lanes._agents.accounts import Account, serves
from lanework.lanes._agents.setup import OperationFailed
from lanework.lanes._engine.services import Services
from lanework.lanes._records import keys
from lanework.lanes._transitions.accounts import PAUSES, AccountUse
from lanework.providers import ModelError

# In seconds. Whatever a server says, an account is asked again after the longest.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 24 * 3600.0


@frozen
class Choice:
    account: Account
    use: AccountUse
    # The Unix time from which the best of the other accounts for this model is not limited.
    other_free_at: float
    # This one has just been limited, and that other should be tried at once.
    has_next: bool = False

    def after(self, error: ModelError, now: float) -> "Choice":
        if error.kind not in PAUSES:
            return self
        pause = PAUSES[error.kind] if error.retry_after is None else error.retry_after
        until = now + min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        # If all are limited, it is the one that comes free first whose answer should decide between waiting
        # and failing. A second's difference is not worth a request.
        has_next = self.other_free_at <= until - _SHORTEST_PAUSE
        return evolve(self, use=evolve(self.use, until=until), has_next=has_next)


async def choose(engine: Services, given: tuple[Account, ...], model: str, run: RunInfo) -> Choice | None:
    """Return the first account that is not limited, or else the one whose limit ends first."""
    named = run.session_metadata.get("account") or run.metadata.get("account")
    if named is not None and all(each.name != named for each in given):
        raise OperationFailed(
            "auth", f"The run's metadata names the account {named!r:.80}, which its agent lacks."
        )
    usable = [each for each in given if serves(each, model)]
    usable = [each for each in usable if each.name == named] or usable
    if not usable:
        return None
    until = await engine.journal.read(
        run.session,
        lambda view: {each: view.shared(keys.LIMITED_ACCOUNTS.of(each.name)) or 0.0 for each in usable},
    )
    free = [each for each in usable if until[each] <= engine.now()]
    account = free[0] if free else min(usable, key=until.__getitem__)
    use = AccountUse(name=account.name, was_limited=bool(until.pop(account)))
    return Choice(account, use, min(until.values(), default=math.inf))
