"""Named keys for a provider. Only their names are ever stored."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio
from attrs import evolve, field, frozen

from lanework.hooks.host_code import call_host
from lanework.lanes._records.limits import checked_name
from lanework.providers import UsageError


@frozen(eq=False)
class Account:
    """One of several keys for a provider. Give them as `Agent(accounts=...)`.

    A request takes the first account for its model that is not limited. If the provider answers that it is
    out of quota, past its rate or not accepted, that is stored for all processes, and the next is tried at
    once. If the session's or the input's metadata has an "account", that one alone serves its provider.

    Example:
        accounts = [
            Account("work", provider="anthropic", env="WORK_KEY"),
            Account("spare", provider="anthropic", keyring="lanework"),
        ]

    Args:
        name: What events and the ledger call it. It must be the same account wherever this name is used.
        provider: The prefix of the models that it is for, such as "anthropic". By default, that of the
            agent's own model. The key is sent for no other.
        env: The environment variable that holds its key.
        keyring: The service under which the system's keyring holds its key, with `name` as the user. This
            needs the extra "keyring".
        key: A function of the host's context that returns its key. It may be async.

    Notes:
        The "account" in a session's metadata outranks the input's. A name that the agent lacks fails the run
        as "auth", and so does an account whose key cannot be read: no other is billed in its place. An
        account is limited by its name, so for every agent and model that uses it. If all are limited, the one
        whose limit ends first is asked, and its answer leads to a retry, a fallback or the failure.

        To put a key into the keyring, run `keyring set SERVICE NAME`. An RPC host is asked for a key with
        `key.get`.
    """

    name: str
    provider: str | None = field(default=None, kw_only=True)
    env: str | None = field(default=None, kw_only=True)
    keyring: str | None = field(default=None, kw_only=True)
    key: Callable[[Any], str | Awaitable[str | None] | None] | None = field(
        default=None, kw_only=True, repr=False
    )

    def __attrs_post_init__(self) -> None:
        checked_name(self.name, "An account's name")
        for option in ("provider", "env", "keyring"):
            if (value := getattr(self, option)) is not None:
                checked_name(value, option)
        if sum(each is not None for each in (self.env, self.keyring, self.key)) != 1:
            raise UsageError(f"The account {self.name!r} takes exactly one of env=, keyring= and key=.")
        if not (self.key is None or callable(self.key)):
            raise UsageError("key must be a function that returns the key, not the key itself.")


def with_providers(accounts: tuple[Account, ...], model: str) -> tuple[Account, ...]:
    """This is settled when the agent is made, since a copy of it or a lane may get another vendor's model."""
    own = model.partition("/")[0]
    return tuple([each if each.provider else evolve(each, provider=own) for each in accounts])


def serves(account: Account, model: str) -> bool:
    return f"{model}/".startswith(f"{account.provider}/")


async def key_of(account: Account, context: Any) -> str:
    """Raises `UsageError`, in words that cannot hold the key."""
    try:
        where, key = await _look_up(account, context)
    except Exception as error:
        why = f"It raised {type(error).__name__}."
        if isinstance(error, ModuleNotFoundError) and error.name == "keyring":
            why = 'Install Lanework with its extra "keyring".'
        raise UsageError(f"The key of the account {account.name!r} could not be read. {why}") from error
    if not (isinstance(key, str) and key.strip()):
        raise UsageError(f"The account {account.name!r} got no key from {where}.")
    return key.strip()


async def _look_up(account: Account, context: Any) -> tuple[str, object]:
    if account.key is not None:
        return "its function", await call_host(account.key, context)
    if account.keyring is not None:
        # A locked keyring waits for a person, and an abort must not wait with it.
        read = partial(_from_keyring, account.keyring, account.name)
        return "the keyring", await anyio.to_thread.run_sync(read, abandon_on_cancel=True)
    return f"${account.env}", os.environ.get(account.env or "")


def _from_keyring(service: str, user: str) -> str | None:
    import keyring

    return keyring.get_password(service, user)
