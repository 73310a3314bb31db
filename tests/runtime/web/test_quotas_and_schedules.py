"""What a client over HTTP may see and set of quotas and schedules."""

import contextlib

from lanework.providers import ScriptedModel
from lanework.runtime import Agent, Quota, Runtime, open_runtime
from lanework.runtime.web import create_app
from tests.runtime.web.serving import TOKEN, Client, serving
from tests.runtime.web.test_http import refusal_of

PLANS = [Quota(plan, per="tenant", where={"plan": plan}, tokens=10**6) for plan in ("free", "paid")]
ANN = {"user": "ann", "tenant": "acme"}
QUOTAS = [Quota("use", per="tenant", tokens=100_000), Quota("all", per=None, tokens=10**6)]


@contextlib.asynccontextmanager
async def two_tenants(db, quotas=QUOTAS, **options):
    agent = Agent(model=ScriptedModel(lambda request: "Hello."))
    async with (
        open_runtime(db, agent, quotas=quotas, durability="process") as runtime,
        serving(create_app(runtime, token=TOKEN, **options)) as address,
        Client(address) as client,
    ):
        for user, tenant in (("bob", "globex"), ("ann", "acme")):
            lane = await (await runtime.session(user, metadata={"user": user, "tenant": tenant})).lane()
            await lane.schedule("job", "Go.", every=3600)
        yield runtime, client


def as_ann(request, access):
    """It overlooks the tenant."""
    return access.metadata.get("user") == "ann"


async def test_a_client_sees_only_its_own_and_cannot_move_its_bill(db):
    async with two_tenants(db, authorize=as_ann) as (runtime, client):
        for metadata in ({"user": "ann", "tenant": "globex"}, {"user": "ann"}):
            refusal = await refusal_of(client, "session.set_metadata", session="ann", metadata=metadata)
            assert "A quota counts by 'tenant'" in str(refusal)
        await refusal_of(client, "session.fork", session="ann", metadata={"tenant": "globex"})
        await client.call("session.fork", session="ann", metadata={"topic": "tea"})
        await client.call(
            "session.set_metadata", session="ann", metadata={"user": "ann", "tenant": "acme", "a": 1}
        )
        await client.call("lane.prompt", session="ann", content="Hi.", metadata={"tenant": "globex"})

        [own] = await client.call("session.quota_usages", session="ann")
        assert (own["key"], own["tokens"] > 0) == ("acme", True)
        assert (await runtime.quota_usage("use", "globex")).tokens == 0
        assert [each["session"] for each in await client.call("runtime.schedules", limit=1)] == ["ann"]
        for method, params in [
            ("runtime.quota_usage", {"name": "use", "key": "globex"}),
            ("runtime.quota_usages", {}),
            ("runtime.schedules", {"session": "bob"}),
            ("session.quota_usages", {"session": "bob"}),
        ]:
            assert "forbidden" in repr(vars(await refusal_of(client, method, **params)))


async def test_a_client_cannot_choose_its_plan_and_sees_only_that_plans_use(db):
    async with two_tenants(db, PLANS, authorize=as_ann) as (runtime, client):
        for own in (ANN, ANN | {"plan": "free"}):
            await (await runtime.session("ann")).set_metadata(own)
            wish = ANN | {"plan": "paid"}
            refusal = await refusal_of(client, "session.set_metadata", session="ann", metadata=wish)
            assert "A quota depends on 'plan'" in str(refusal)
        [usage] = await client.call("session.quota_usages", session="ann")
        assert usage["quota"]["name"] == "free"


async def test_a_clients_edit_does_not_undo_a_change_of_plan(db, monkeypatch):
    async with two_tenants(db, PLANS, authorize=as_ann) as (runtime, client):
        session, quotas = await runtime.session("ann"), Runtime.quotas
        await session.set_metadata(ANN | {"plan": "paid"})

        async def downgrade_meanwhile(runtime):
            await session.set_metadata(ANN | {"plan": "free"})
            return await quotas(runtime)

        monkeypatch.setattr(Runtime, "quotas", downgrade_meanwhile)
        await refusal_of(
            client, "session.set_metadata", session="ann", metadata=ANN | {"plan": "paid", "title": "x"}
        )
        assert (await session.metadata())["plan"] == "free"


async def test_the_token_alone_gives_an_operators_view(db):
    async with two_tenants(db) as (_, client):
        await client.call("session.set_metadata", session="ann", metadata={"tenant": 7})
        used = (await client.call("lane.prompt", session="ann", content="Hi."))["usage"]
        usage = await client.call("runtime.quota_usage", name="use", key="7")
        assert usage["tokens"] == used["input"] + used["output"]
        assert [each["key"] for each in await client.call("runtime.quota_usages")] == ["7", ""]
        assert [each["session"] for each in await client.call("runtime.schedules", offset=1)] == ["ann"]
