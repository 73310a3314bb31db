"""Caps on cost and tokens, judged by what a server has billed."""

import contextlib
import socket
import threading
from collections import Counter
from datetime import UTC, datetime, timedelta

import anyio
import pytest
from pytest import approx

from lanework import hooks
from lanework.lanes import CompactionPolicy
from lanework.providers import RequestOptions, RetryPolicy, ScriptedModel, Usage
from lanework.providers.adapters.prices import Listing
from lanework.runtime import Agent, Quota, RunFailed, ToolResult, open_runtime
from lanework.runtime.transfer import export_session, import_pi
from tests.lanes.caps.billing import (
    DOLLAR,
    PRICE,
    BillingServer,
    both_stores,
    ending,
    lane_of,
    output_limit,
    spent,
)
from tests.strict_server import APIS, Call, Cut, Drop, Failure, Hold, NoHeaders, Silence, Think
from tests.support import Child, both_loops

ONCE = RetryPolicy(attempts=1)
SHORT = RequestOptions(max_output_tokens=1000)
ALL_APIS = [*APIS, "google"]


def capped(db, *agents, quotas=DOLLAR):
    return open_runtime(db, *agents, quotas=quotas, durability="process")


async def race(db, model, fallback, name, folder):
    """Fifty sessions, which between them make every kind of request."""
    helper = Agent(model=model, name="helper")
    agent = Agent(
        model=model,
        fallbacks=[fallback],
        tools=[helper.as_tool("Helps.")],
        request_options=RequestOptions(max_output_tokens=100) if name % 2 else RequestOptions(),
        retry=RetryPolicy(attempts=2, initial_delay=0),
        compaction=CompactionPolicy(keep_tokens=1),
    )
    endings = Counter()

    async def work(lane, number):
        if number % 5 == 0:
            await lane.complete("Aside.")
        else:
            await lane.prompt(["Hi.", "Delegate.", "Overload.", "Hi."][number % 5 - 1])
        if number % 5 == 4:
            await lane.compact()

    async def note(lane, number):
        outcome = await ending(work(lane, number))
        endings[outcome] += 1

    async with capped(db, agent) as runtime:
        lanes = [await lane_of(runtime, f"{name}-{number}") for number in range(50)]
        (folder / f"ready-{name}").touch()
        while len(list(folder.glob("ready-*"))) < 4:
            await anyio.sleep(0.01)
        async with anyio.create_task_group() as tasks:
            for number, lane in enumerate(lanes):
                tasks.start_soon(note, lane, number)
    return endings


@both_stores
async def test_four_processes_and_200_sessions_never_pass_the_last_dollar(store, tmp_path):
    def script(received):
        if received.prompts == ["Overload."] and received.body["model"] == "test-model":
            return Failure("overloaded")
        if received.prompts == ["Delegate."] and not received.results:
            return Call("helper", {"prompt": "Help."})
        return "Hello."

    async with capped(store) as runtime:
        with BillingServer(script, most=150) as server, contextlib.ExitStack() as stack:
            models = server.model(), server.model("anthropic", "spare")
            children = [stack.enter_context(Child(race, store, *models, n, tmp_path)) for n in range(4)]
            endings = sum([await child.result() for child in children], Counter())
        assert (set(endings), endings.total()) == ({"done", "budget"}, 200)
        assert 0.97 < server.billed <= 1
        assert await spent(runtime) == approx(server.billed)


@pytest.mark.parametrize("kind", ["summary", "side", "sub-agent", "fallback"])
async def test_each_kind_of_request_is_counted_and_then_refused(db, kind):
    def script(received):
        if kind == "fallback" and received.body["model"] == "test-model":
            return Failure("overloaded")
        is_first = received.tools and received.items[-1].kind == "user"
        return Call("helper", {"prompt": "Help."}) if kind == "sub-agent" and is_first else "Hello."

    async def work(lane):
        await (lane.complete("Aside.") if kind == "side" else lane.prompt("Hi."))
        if kind == "summary":
            await lane.compact()

    with BillingServer(script, most=2500) as server:
        agent = Agent(
            model=server.model(),
            fallbacks=[server.model(id="spare")],
            tools=[Agent(model=server.model(), name="helper").as_tool("Helps.")],
            retry=ONCE,
            compaction=CompactionPolicy(keep_tokens=1),
        )
        async with capped(db, agent) as runtime:
            lane = await lane_of(runtime, "s")
            endings = [await ending(work(lane)) for _ in range(10)]
            assert (endings[0], endings[-1], 0.8 < server.billed <= 1) == ("done", "budget", True)
            assert await spent(runtime) == approx(server.billed)
            purposes = {line.purpose for line in await (await runtime.session("s")).ledger()}
            assert kind in purposes or purposes == {"turn"}


@pytest.mark.parametrize("api", ALL_APIS)
async def test_the_limit_on_the_wire_is_the_usual_one_and_then_what_is_left(db, api):
    with BillingServer() as server:
        async with capped(db, Agent(model=server.model(api))) as runtime:
            endings = [await ending((await lane_of(runtime, name)).prompt("Hi.")) for name in "abcde"]
            assert (endings, await spent(runtime)) == (["done"] * 3 + ["budget"] * 2, approx(server.billed))
        first, second, last = map(output_limit, server.requests)
        assert (first, second, 3000 < last < 3616, 0.98 < server.billed <= 1) == (8192, 8192, True, True)


@pytest.mark.parametrize(("api", "id"), [("anthropic", "claude-sonnet-4-5"), ("google", "gemini-2.5-flash")])
async def test_thinking_keeps_its_budget_while_that_fits_and_always_leaves_room_for_an_answer(db, api, id):
    def budget(received):
        gemini = received.body.get("generationConfig", {}).get("thinkingConfig", {})
        return gemini.get("thinkingBudget") or received.body["thinking"]["budget_tokens"]

    with BillingServer() as server:
        agent = Agent(model=server.model(api, id), thinking="high")
        async with capped(db, agent, quotas=[Quota("spend", per="tenant", tokens=38_000)]) as runtime:
            for name in "ab":
                await (await lane_of(runtime, name)).prompt("Hi.")
        first, last = server.requests
        assert (output_limit(first), budget(first) >= 16_384) == (32_000, True)
        assert budget(last) + 1024 == output_limit(last) < 6000


async def test_the_limit_fits_into_a_small_window_and_the_hosts_own_is_never_lowered(db):
    with BillingServer() as server:
        small = Agent(model=server.model(context_window=4096), name="small")
        large = Agent(model=server.model(), request_options=RequestOptions(max_output_tokens=19_000))
        async with capped(db, large, small) as runtime:
            session = await runtime.session("s", metadata={"tenant": "acme"})
            await (await session.lane("other", agent="small")).prompt("Hi.")
            with pytest.raises(RunFailed, match=r"'spend' of tenant acme .* \$0\.1\d+ of \$1 is spent"):
                await (await session.lane()).prompt("Hi.")
        [received] = server.requests
        assert 2000 < output_limit(received) <= 4096 - received.tokens


@pytest.mark.parametrize(
    ("steps", "is_counted"),
    [
        (Failure("rate_limit"), False),
        (Failure("overloaded"), False),
        (Failure("auth"), False),
        ([Drop()], True),
        ([Cut()], True),
        ([Think(""), Drop()], True),
        (["Hello", Failure("overloaded")], True),
        ([NoHeaders()], True),
    ],
    ids=repr,
)
@pytest.mark.parametrize("api", ["anthropic", "openai"])
async def test_a_failed_request_counts_in_full_unless_the_server_turned_it_down(
    db, mock_clock, api, steps, is_counted
):
    options = RequestOptions(max_output_tokens=1000, stall_timeout=600)
    mock_clock.rate = 1
    with BillingServer(lambda received: steps) as server:
        async with capped(db, Agent(model=server.model(api), retry=ONCE, request_options=options)) as runtime:
            run = await (await lane_of(runtime, "s")).submit("Hi.")
            if steps == [NoHeaders()]:
                await server.received(1)
                mock_clock.jump(601)
            assert await ending(run.result()) != "done"
            counted = await spent(runtime)
        assert (counted >= server.billed, counted > 0) == (True, is_counted)


@pytest.mark.parametrize("api", ALL_APIS)
async def test_an_outage_costs_nothing(db, api):
    with socket.socket() as unheard, BillingServer() as server:
        unheard.bind(("127.0.0.1", 0))
        model = server.model(api, base_url=f"http://127.0.0.1:{unheard.getsockname()[1]}")
        async with capped(db, Agent(model=model, retry=RetryPolicy(attempts=3, initial_delay=0))) as runtime:
            lane = await lane_of(runtime, "s")
            assert (await ending(lane.prompt("Hi.")), await ending(lane.complete("Hi."))) == ("network",) * 2
            assert await spent(runtime) == 0


@pytest.mark.parametrize("point", ["before_request", "before_payload"])
async def test_a_request_that_a_hook_stops_costs_nothing(db, point):
    with BillingServer() as server:
        agent = Agent(model=server.model(), hooks=[getattr(hooks, point)(lambda planned: 1 / 0)])
        async with capped(db, agent) as runtime:
            lane = await lane_of(runtime, "s")
            assert (await ending(lane.prompt("Hi.")), await ending(lane.complete("Hi."))) == ("hook",) * 2
            assert await spent(runtime) == 0


@both_loops
@pytest.mark.parametrize("how", ["abort", "interrupt", "close", "cancel", "delete"])
async def test_a_request_that_is_broken_off_counts_in_full(db, how):
    with BillingServer(lambda received: ["Well", Silence()] if received.number == 0 else "Hello.") as server:
        agent = Agent(model=server.model(), request_options=SHORT)
        async with capped(db, agent) as runtime, anyio.create_task_group() as tasks:
            lane = await lane_of(runtime, "s")
            tasks.start_soon(lane.complete if how in ("cancel", "delete") else lane.submit, "Hi.")
            await server.received(1)
            assert (await runtime.quota_usage("spend", "acme")).reserved_cost >= server.billed
            if how == "abort":
                await lane.abort()
            elif how == "interrupt":
                await lane.prompt("No.", when_busy="interrupt")
            elif how == "delete":
                await runtime.delete_session("s")
                assert await spent(runtime) >= server.billed
                await runtime.close()
            tasks.cancel_scope.cancel()
        async with capped(db, agent) as runtime:
            await runtime.resume_all()
            assert server.billed <= await spent(runtime) < server.billed + 0.02


async def ask(db, model):
    async with capped(db, Agent(model=model)) as runtime:
        await (await lane_of(runtime, "doomed")).prompt("Hi.")


@both_stores
async def test_a_dead_processs_reservation_is_spent_and_nobody_waits_for_it(store):
    with BillingServer(lambda received: [Silence()] if received.number == 0 else "Hello.") as server:
        half = [Quota("spend", per="tenant", cost=0.5)]
        async with capped(store, Agent(model=server.model()), quotas=half) as runtime:
            with Child(ask, store, server.model()) as child:
                await server.received(1)
                waiting = await (await lane_of(runtime, "s")).submit("Hi.")
                await anyio.sleep(0.2)
                assert len(server.requests) == 1
                await child.kill()
            await waiting.result()
            await runtime.resume_all()
            assert [run.reason for run in await runtime.runs(session="doomed")] == ["budget"]
            for session in ("s", "doomed"):
                await runtime.delete_session(session)
            assert 0.45 < server.billed <= await spent(runtime) <= 0.5


@both_loops
@pytest.mark.parametrize("judged_in", ["own lane", "other session"])
async def test_guards_that_ask_a_model_do_not_wait_for_each_other(db, judged_in):
    async def judge(answer):
        lane = await lane_of(runtime, answer.run.session if judged_in == "own lane" else "judge")
        verdicts.append(await ending(lane.complete("Is it fine?")))

    both_out, verdicts = threading.Event(), []
    with BillingServer(lambda received: [Hold(both_out), "Hello."], most=100) as server:
        async with capped(db, Agent(model=server.model(), hooks=[hooks.before_answer(judge)])) as runtime:
            receipts = [await (await lane_of(runtime, name)).submit("Hi.") for name in "ab"]
            await server.received(2)
            both_out.set()
            with anyio.fail_after(20):
                assert [(await each.result()).status for each in receipts] == ["completed"] * 2
            assert (verdicts, await spent(runtime)) == (["done"] * 2, approx(server.billed))


async def test_a_model_without_a_price_is_refused_by_a_cap_on_cost_alone(db):
    with BillingServer() as server:
        agent = Agent(model=server.model(price=None))
        async with capped(db, agent) as runtime:
            with pytest.raises(RunFailed, match="test-model has no price"):
                await (await lane_of(runtime, "s")).prompt("Hi.")
        async with capped(db, agent, quotas=[Quota("spend", per="tenant", tokens=10_000)]) as runtime:
            used = (await (await lane_of(runtime, "s")).prompt("Hi.")).usage.total
            assert (await runtime.quota_usage("spend", "acme")).tokens == used


@pytest.mark.parametrize(
    ("api", "id"), [("anthropic", "claude-sonnet-4-5"), ("openai", "gpt-5"), ("google", "gemini-2.5-pro")]
)
async def test_a_listed_model_is_capped_at_the_lists_prices(db, api, id):
    with BillingServer() as server:
        agent = Agent(model=server.model(api, id, price=None))
        async with capped(db, agent, quotas=[Quota("spend", per="tenant", cost=0.2)]) as runtime:
            lane = await lane_of(runtime, "s")
            while await ending(lane.prompt("Hi.")) == "done":
                pass
            assert 0.18 < await spent(runtime) == approx((await lane.stats()).usage.cost)
            assert await spent(runtime) <= 0.2


def test_no_hour_size_or_cache_makes_a_listed_model_dearer_than_what_is_reserved():
    from genai_prices.data_snapshot import get_snapshot

    now, compared = datetime.now(UTC), 0
    for provider in get_snapshot().providers:
        for model in provider.models:
            varies = isinstance(model.prices, list)
            if not (varies or provider.id == "anthropic" or "gemini-2.5" in model.id):
                continue
            listing = Listing((provider, model))
            if (price := listing.price) is None:
                continue
            for hours in range(0, 24, 3) if varies else [0]:
                for usage in (Usage(input=10, output=9000), Usage(cache_write=300_000, output=9000)):
                    most = (usage.total - 9000) * max(price.input, price.cache_write) + 9000 * price.output
                    assert listing.cost(usage, {}, now + timedelta(hours=hours)) <= most / 1e6 + 1e-9, (
                        model.id
                    )
                    compared += 1
    assert compared > 100


async def test_the_sessions_tenant_outranks_the_inputs_and_sub_agents_inherit_the_inputs(db):
    def script(received):
        return Call("helper", {"prompt": "Help."}) if received.tools and not received.results else "Hello."

    with BillingServer(script, most=10) as server:
        helper = Agent(model=server.model(), name="helper")
        async with capped(db, Agent(model=server.model(), tools=[helper.as_tool("Helps.")])) as runtime:
            await (await lane_of(runtime, "a")).prompt("Hi.", metadata={"tenant": "globex"})
            await (await lane_of(runtime, "b", None)).prompt("Hi.", metadata={"tenant": "acme"})
            assert await ending((await lane_of(runtime, "c", None)).complete("Hi.")) == "budget"
            assert [usage.key for usage in await runtime.quota_usages()] == ["acme"]
            assert (len(server.bills), await spent(runtime)) == (6, approx(server.billed))


async def test_what_tools_and_hosts_spend_counts_and_imported_history_does_not(db, tmp_path):
    def search() -> ToolResult:
        return ToolResult("Found.", usage=Usage(cost=0.25))

    with BillingServer(lambda received: "Hello." if received.results else Call("search"), most=10) as server:
        async with capped(
            db, Agent(model=server.model(), tools=[search]), quotas=[Quota("spend", per=None, cost=1)]
        ) as runtime:
            lane = await lane_of(runtime, "s")
            await lane.prompt("Hi.")
            (tmp_path / "s.jsonl").write_text(await export_session(await runtime.session("s"), format="pi"))
            await import_pi(runtime, tmp_path / "s.jsonl", session="old")
            assert await spent(runtime) == approx(server.billed + 0.25)
            await lane.record_usage(Usage(cost=-1.0))
            await lane.record_usage(Usage(cost=0.75))
            assert await ending(lane.prompt("Hi.")) == "budget"


@pytest.mark.parametrize(
    ("period", "since"), [("hour", "01-31T23"), ("day", "01-31T00"), ("month", "01-01T00"), (None, None)]
)
async def test_a_period_ends_with_the_calendar(db, monkeypatch, period, since):
    now = datetime(2030, 1, 31, 23, 59, 59, tzinfo=UTC).timestamp()
    monkeypatch.setattr("time.time", lambda: now)
    quotas = [Quota("spend", per="tenant", cost=1, period=period)]
    async with capped(db, Agent(model=ScriptedModel(lambda _: "Hi.", price=PRICE)), quotas=quotas) as runtime:
        lane = await lane_of(runtime, "s")
        await lane.record_usage(Usage(cost=1.0))
        began = datetime.fromisoformat(f"2030-{since}:00Z").timestamp() if since else 0
        assert (await runtime.quota_usage("spend", "acme")).since == began
        assert await ending(lane.prompt("Hi.")) == "budget"
        now += 1
        assert await ending((await lane.continue_run()).result()) == ("done" if period else "budget")


async def test_a_runtime_that_gets_its_first_agent_later_warns_too(db, caplog):
    async with capped(db), capped(db, quotas=None) as runtime:
        runtime.set_agent(Agent(model=ScriptedModel(["Hi."])))
        await (await lane_of(runtime, "s")).prompt("Hi.")
        assert "without this database's quotas" in caplog.text


async def test_a_compaction_frees_the_room_that_the_history_took(db):
    with BillingServer(most=10) as server:
        agent = Agent(model=server.model(context_window=40_000), compaction=CompactionPolicy(keep_tokens=1))
        async with capped(db, agent, quotas=[Quota("spend", per="tenant", tokens=200_000)]) as runtime:
            lane = await lane_of(runtime, "s")
            for _ in range(4):
                await lane.append_message("word " * 7000)
            await lane.record_usage(Usage(input=120_000))
            await lane.prompt("Hi.")
        assert (len(server.requests) > 1, output_limit(server.requests[-1])) == (True, 8192)


async def test_a_runtime_that_runs_agents_without_the_quotas_warns_until_they_are_ended(db, caplog):
    agent = Agent(model=ScriptedModel(["Hi."]))
    for agents, quotas, warning in [
        ([agent], DOLLAR, None),
        ([], None, None),
        ([agent], None, "without this database's quotas ('spend')"),
        ([agent], [], "left out now: 'spend'"),
        ([agent], None, None),
    ]:
        caplog.clear()
        async with capped(db, *agents, quotas=quotas):
            assert warning in caplog.text if warning else not caplog.text
