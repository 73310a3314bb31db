import click

from lanework.providers import to_json
from lanework.runtime import Quota, QuotaUsage
from lanework.runtime.cli.errors import WRONG_USAGE, CommandError
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import json_option
from lanework.runtime.cli.tables import table
from lanework.runtime.cli.text import one_line


@command()
@click.argument("name", required=False)
@click.argument("key", required=False)
@click.option(
    "--limit", type=click.IntRange(1), default=20, metavar="N", help="Keys for each quota. [default: 20]"
)
@json_option
async def quotas(call: Invocation, name: str | None, key: str | None, limit: int, as_json: bool) -> None:
    """Show the use of the quotas in the current period, the dearest key first.

    NAME picks one quota, and KEY one tenant or user.
    """
    async with call.open() as runtime:
        known = await runtime.quotas()
        chosen = [quota for quota in known if name in (None, quota.name)]
        if name is not None and not chosen:
            names = ", ".join(quota.name for quota in known) or "none"
            raise CommandError(f"There is no quota named {name!r}.", f"It has: {names}", status=WRONG_USAGE)
        if name is not None and key is not None:
            found = [await runtime.quota_usage(name, key)]
        else:
            found = await runtime.quota_usages(limit=limit + 1)
    by_quota = {quota: [usage for usage in found if usage.quota == quota] for quota in chosen}
    shown = [usage for usages in by_quota.values() for usage in usages[:limit]]
    if as_json:
        call.out.json([to_json(usage) for usage in shown])
        return
    if shown:
        headings = ["QUOTA", "FOR", "PERIOD", "COST", "TOKENS", "RESERVED", "RUNNING", "WAITING"]
        call.out.say(*table(headings, [_row(usage) for usage in shown]))
    if not known:
        call.out.note("No quotas.")
    for quota, usages in by_quota.items():
        if not usages:
            call.out.note(one_line(f"Nothing of {quota.name} is in use."))
        elif len(usages) > limit:
            call.out.note(one_line(f"{quota.name} has more keys; raise --limit to see them."))


def _row(usage: QuotaUsage) -> list[str]:
    quota = usage.quota
    whose = "all" if quota.per is None else f"{quota.per} {usage.key}"
    if quota.where:
        whose += " with " + ", ".join(f"{key}={value}" for key, value in quota.where.items())
    spending, turns = ["-"] * 4, ["-"] * 2
    if quota.cost is not None or quota.tokens is not None:
        spending = [quota.period or "for good", *_spending(quota, usage)]
    if quota.concurrent is not None:
        turns = [f"{usage.running:,} of {quota.concurrent:,}", f"{usage.waiting:,}"]
    return [quota.name, whose, *spending, *turns]


def _spending(quota: Quota, usage: QuotaUsage) -> list[str]:
    cost, tokens, reserved = f"${usage.cost:,.4f}", f"{usage.tokens:,}", f"{usage.reserved_tokens:,} tokens"
    if quota.tokens is not None:
        tokens += f" of {quota.tokens:,}"
    if quota.cost is not None:
        cost += f" of ${quota.cost:,.4f}"
        reserved = f"${usage.reserved_cost:,.4f}"
    return [cost, tokens, reserved]
