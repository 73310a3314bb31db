"""The quotas that a database was last opened with, so that other processes can show them, or miss them."""

import logging
from collections.abc import Iterable

from lanework.lanes._records import keys
from lanework.lanes._records.limits import checked_list
from lanework.lanes._records.quotas import Quota
from lanework.providers import LaneworkError, UsageError
from lanework.runtime._store import shared_values
from lanework.runtime._store.backend import Connection
from lanework.runtime._store.store import Store

_log = logging.getLogger("lanework.quotas")


def checked(quotas: Iterable[Quota]) -> tuple[Quota, ...]:
    listed = tuple(checked_list(quotas, "quotas"))
    if not all(isinstance(each, Quota) for each in listed):
        raise UsageError("quotas must be a list of Quota.")
    names = [each.name for each in listed]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"Two quotas are named {name!r}.")
    return listed


async def stored(store: Store) -> list[Quota]:
    by_name = await store.query(lambda db: shared_values.get_all(db, keys.QUOTAS))
    return list(by_name.values())


async def replace(store: Store, quotas: tuple[Quota, ...]) -> None:
    """What has been used stays, also of a quota that is dropped."""
    before, wanted = await stored(store), {each.name: each for each in quotas}
    dropped = [each.name for each in before if each.name not in wanted]

    def write(db: Connection) -> None:
        for name in sorted([*dropped, *wanted]):
            shared_values.put(db, keys.QUOTAS.of(name), wanted.get(name))

    # Reading first spares the write lock at every start but the first.
    if set(before) != set(quotas):
        await store.change(write)
    if dropped:
        _log.warning("This database was last opened with quotas that are left out now: %s.", _listed(dropped))


async def warn_if_any(store: Store) -> None:
    try:
        names = [each.name for each in await stored(store)]
    except LaneworkError:
        # The runtime has closed or its store has failed, which whoever uses it is told.
        return
    if names:
        _log.warning(
            "Agents run here without this database's quotas (%s), so nothing is capped or counted. Give "
            "open_runtime, or the agent's module, the same `quotas`, or an empty list if there are none now.",
            _listed(names),
        )


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))
