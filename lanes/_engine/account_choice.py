"""Choosing the account for one try of a request."""

from attrs import evolve, frozen

from lanework.hooks import RunInfo
from lanework.lanes._agents.accounts import Account, serves
from lanework.lanes._agents.setup import OperationFailed
from lanework.lanes._engine.services import Services
from lanework.lanes._records import keys
from lanework.lanes._transitions.accounts import PAUSES, AccountUse
from lanework.providers import ModelError


@frozen
class Choice:
    account: Account
    use: AccountUse
    # Another account for this model is not limited.
    has_next: bool

    def after(self, error: ModelError, now: float) -> "Choice":
        if error.kind not in PAUSES:
            return self
        pause = PAUSES[error.kind] if error.retry_after is None else max(1.0, error.retry_after)
        return evolve(self, use=evolve(self.use, until=now + pause))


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
    return Choice(account, AccountUse(name=account.name, was_limited=bool(until[account])), len(free) > 1)
