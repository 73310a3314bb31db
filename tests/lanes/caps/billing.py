"""A provider that keeps its own bill, which is the judge of what a quota let through."""

import pytest

from lanework.runtime import Price, Quota, RunFailed
from tests.strict_server import Failure, Reply, StrictServer, Tokens

# A tenth of a cent for 100 tokens in, and five times that for those out.
PRICE = Price(input=10, output=50)
DOLLAR = [Quota("spend", per="tenant", cost=1.0)]

both_stores = pytest.mark.parametrize(
    "store", ["sqlite", pytest.param("postgres", marks=pytest.mark.servers)], indirect=True
)


def output_limit(received):
    body = received.body | received.body.get("generationConfig", {})
    names = "max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens"
    [limit] = [body[name] for name in names if name in body]
    return limit


class BillingServer(StrictServer):
    """Every reply uses its whole output limit, up to `most` tokens."""

    def __init__(self, script=lambda received: "Hello.", *, most=10**6, **options):
        self.bills = []

        def reply(received):
            steps, usage = (
                script(received),
                Tokens(input=received.tokens, output=min(most, output_limit(received))),
            )
            if isinstance(steps, Failure):
                return steps
            self.bills.append((usage.input * PRICE.input + usage.output * PRICE.output) / 1e6)
            return Reply(*steps if isinstance(steps, list) else [steps], usage=usage)

        super().__init__(reply, **options)

    @property
    def billed(self):
        return sum(self.bills)

    def model(self, api="anthropic", id="test-model", **options):
        return super().model(api, id, **{"price": PRICE, **options})


async def lane_of(runtime, name, tenant="acme"):
    return await (await runtime.session(name, metadata={"tenant": tenant} if tenant else {})).lane()


async def ending(awaitable):
    """Return "done", or the kind of the failure."""
    try:
        await awaitable
    except RunFailed as error:
        return error.kind
    return "done"


async def spent(runtime):
    """Return the dollars counted for acme, once nothing is reserved and the database is sound."""
    usage = await runtime.quota_usage("spend", "acme")
    assert (usage.reserved_cost, await runtime.check()) == (0, [])
    return usage.cost
