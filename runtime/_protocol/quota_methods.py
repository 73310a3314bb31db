"""The methods that show quotas, and the rule that keeps a client from moving its bill to another tenant."""

from typing import Any

from lanework.runtime import Quota, QuotaUsage, Session
from lanework.runtime._protocol.caller import Caller
from lanework.runtime._protocol.errors import ProtocolError
from lanework.runtime._protocol.table import Table

TABLE = Table()


@TABLE.method("runtime.quota_usage")
async def quota_usage(caller: Caller, name: str, key: Any = None) -> QuotaUsage:
    """How one value of a quota's metadata key stands in the current period."""
    _require_every_key(caller)
    return await caller.runtime.quota_usage(name, key)


@TABLE.method("runtime.quota_usages")
async def quota_usages(caller: Caller, limit: int = 100) -> list[QuotaUsage]:
    """For each quota, the use of up to `limit` keys in the current period, the dearest first."""
    _require_every_key(caller)
    return await caller.runtime.quota_usages(limit=limit)


@TABLE.method("session.quota_usages")
async def of_session(caller: Caller, session: Session) -> list[QuotaUsage]:
    """The use of each quota by the tenant or user that the session's metadata names."""
    runtime, metadata = caller.runtime, await session.metadata()
    return [
        await runtime.quota_usage(quota.name, metadata[quota.per])
        for quota in await runtime.quotas()
        if quota.per is not None and metadata.get(quota.per) is not None and quota.holds_for(metadata)
    ]


async def binding_quotas(caller: Caller) -> list[Quota]:
    """A host's `authorize` may judge a session by its owner alone, and overlook what a quota counts by."""
    return [] if caller.guard is None else await caller.runtime.quotas()


def require_same_payer(quotas: list[Quota], before: dict[str, Any], after: dict[str, Any]) -> None:
    for quota in quotas:
        key = quota.per
        # In Python 1 == True == 1.0, but as keys they are three.
        if key is not None and before.get(key) is not None and repr(before[key]) != repr(after.get(key)):
            raise ProtocolError("forbidden", f"A quota counts by {key!r}, so you may not change that.")
        for key in quota.where or ():
            if repr(before.get(key)) != repr(after.get(key)):
                raise ProtocolError("forbidden", f"A quota depends on {key!r}, so you may not change that.")


def _require_every_key(caller: Caller) -> None:
    if caller.guard is not None:
        raise ProtocolError("forbidden", f"{caller.method} reaches every tenant. Use session.quota_usages.")
