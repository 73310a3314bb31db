"""Pruning, and summaries that are written beside the run."""

import itertools

import anyio
import pytest
from attrs import evolve

from lanework.lanes import CompactionEntry, CompactionPolicy
from lanework.providers import ModelError, ScriptedModel, ToolCall
from lanework.runtime import Agent, Quota, SessionBusy, open_runtime
from tests.lanes.blocks.test_memory import extends
from tests.strict_server import APIS, Call, StrictServer, Think
from tests.support import both_loops, die, open_lane, run_until_killed, say_hello, tool_results

PRUNING = CompactionPolicy(keep_tokens=1100, prune_tokens=2000)
AHEAD = CompactionPolicy(background_at=0.5, keep_tokens=600)


def fetch() -> str:
    return "word " * 400


def is_left_out(messages):
    return ["left out" in each.text for each in messages if each.role == "tool_result"]


@both_loops
async def test_old_results_are_pruned_in_steps_and_stay_stored(db):
    requests = []

    def reply(request):
        requests.append(evolve(request, messages=list(request.messages)))
        return ToolCall("fetch") if request.turn < 12 else "Done."

    async with open_lane(db, Agent(model=ScriptedModel(reply), tools=[fetch], compaction=PRUNING)) as lane:
        await lane.prompt("Go.")
        assert is_left_out(requests[-1].messages) == [True] * 8 + [False] * 4
        assert {result.text for result in await tool_results(lane)} == {fetch()}
        replies = [entry for entry in await lane.entries() if getattr(entry, "setup", None)]
        for reply_entry, sent in zip(replies, requests, strict=True):
            assert list((await lane.request_for(reply_entry.id)).messages) == sent.messages
        await lane.navigate(replies[4].parent_id)
        assert is_left_out(await lane.context_messages()) == [False] * 4


@pytest.mark.parametrize("api", [*APIS, "google"])
async def test_between_the_steps_requests_only_grow_on_the_wire_also_after_a_restart(db, api):
    with StrictServer([*[[Think("Hm."), Call("fetch")]] * 12, "Done.", "Hello."]) as server:
        for prompt in ("Go.", "Again."):
            agent = Agent(model=server.model(api), tools=[fetch], compaction=PRUNING)
            async with open_lane(db, agent) as lane:
                await lane.prompt(prompt)
    grows = list(itertools.starmap(extends, itertools.pairwise(server.requests)))
    assert grows.count(False) == 2


async def test_a_result_that_the_model_has_not_seen_is_never_pruned(db):
    model = ScriptedModel(lambda it: str(is_left_out(it.messages)) if it.turn else [ToolCall("fetch")] * 9)
    async with open_lane(db, Agent(model=model, tools=[fetch], compaction=PRUNING)) as lane:
        assert (await lane.prompt("Go.")).text == str([False] * 9)


class Summariser:
    """Its first summary waits to be let go. Later ones come at once."""

    def __init__(self, first="It went well."):
        self.asked, self.may_answer = anyio.Event(), anyio.Event()
        self.first, self.count = first, 0

    async def __call__(self, request):
        self.count += 1
        if self.count > 1:
            return "A later summary."
        self.asked.set()
        await self.may_answer.wait()
        return self.first


def talker(summary, **options):
    def reply(request):
        return ToolCall("transfer_to_billing") if request.messages[-1].text == "Pay." else "Ok."

    billing = Agent(model=ScriptedModel(reply), name="billing")
    model = ScriptedModel(reply, context_window=8000, summary=summary)
    return Agent(**{"model": model, "compaction": AHEAD, "handoffs": [billing], **options})


async def talk(runtime, turns=8):
    lane = await (await runtime.session("s")).lane()
    for number in range(turns):
        await lane.prompt(f"{number} {fetch()}")
    return lane


async def summaries(lane):
    return [entry.summary for entry in await lane.entries() if isinstance(entry, CompactionEntry)]


@both_loops
async def test_turns_go_on_while_a_summary_is_written_and_it_is_then_put_in_place(db):
    summariser = Summariser()
    async with open_runtime(db, talker(summariser)) as runtime:
        lane = await talk(runtime)
        await summariser.asked.wait()
        assert await summaries(lane) == []
        summariser.may_answer.set()
        await lane.wait()
        session = await runtime.session("s")
        assert (await session.info()).status == "idle"
        await lane.abort()
        await lane.prompt("Last.")
        texts = [message.text for message in await lane.context_messages() if message.role == "user"]
        assert ("It went well." in texts[0], [text[0] for text in texts[1:]]) == (True, ["5", "6", "7", "L"])
        spent = sum(line.usage.total for line in await session.ledger())
        assert (
            spent == (await lane.stats()).usage.total == sum(run.usage.total for run in await runtime.runs())
        )
        assert await runtime.check() == []
    await say_hello(db, talker(summariser))


async def fill_the_window(lane):
    await lane.prompt(fetch() * 5)


CHANGES = {
    "abort": (lambda lane: lane.abort(), []),
    "interrupt": (lambda lane: lane.interrupt(), []),
    "lock": (lambda lane: lane.lock(), []),
    "navigate": (lambda lane: lane.navigate(None), []),
    "handoff": (lambda lane: lane.prompt("Pay."), []),
    "compact": (lambda lane: lane.compact(), ["A later summary."]),
    "threshold": (fill_the_window, ["A later summary."]),
}


@both_loops
@pytest.mark.parametrize("change", CHANGES)
async def test_a_summary_that_is_no_longer_wanted_is_stopped_and_never_used(db, change):
    summariser, (act, expected) = Summariser(), CHANGES[change]
    async with open_runtime(db, talker(summariser)) as runtime:
        lane = await talk(runtime)
        await summariser.asked.wait()
        await act(lane)
        with anyio.fail_after(20):
            await (await runtime.session("s")).resume()
        await lane.unlock()
        await lane.prompt("Last.")
        assert (await summaries(lane), await runtime.check()) == (expected, [])


@both_loops
async def test_a_session_with_a_summary_under_way_can_be_deleted_after_an_abort_from_any_process(db):
    summariser = Summariser()
    async with open_runtime(db, talker(summariser)) as runtime, open_runtime(db) as other:
        await talk(runtime)
        await summariser.asked.wait()
        with pytest.raises(SessionBusy):
            await other.delete_session("s")
        lane = await (await other.session("s")).lane()
        assert await lane.abort("run_of_long_ago") == "idle"
        assert (await (await other.session("s")).info()).status == "running"
        assert await lane.abort() == "idle"
        await other.delete_session("s")


async def die_in_the_summary(db):
    has_talked = anyio.Event()

    async def summary(request):
        await has_talked.wait()
        die()

    async with open_runtime(db, talker(summary), durability="process") as runtime:
        lane = await talk(runtime)
        has_talked.set()
        await lane.wait()


@both_loops
@pytest.mark.parametrize("way", ["wait", "resume_all"])
async def test_a_summary_goes_on_after_a_kill(db, way):
    await run_until_killed(die_in_the_summary, db)
    async with open_runtime(db, talker("After the kill.")) as runtime:
        lane = await talk(runtime, 0)
        await (lane.wait() if way == "wait" else runtime.resume_all())
        await lane.prompt("Last.")
        assert (await summaries(lane), await runtime.check()) == (["After the kill."], [])


async def test_a_summary_that_fails_fails_no_run_and_is_not_begun_again(db):
    summariser = Summariser(ModelError("invalid_request"))
    summariser.may_answer.set()
    async with open_runtime(db, talker(summariser)) as runtime:
        lane = await talk(runtime)
        await lane.wait()
        await talk(runtime, 2)
        assert (summariser.count, await runtime.inbox()) == (1, [])
        await fill_the_window(lane)
        assert await summaries(lane) == ["A later summary."]


async def test_a_long_system_prompt_does_not_bring_a_summary_at_every_turn(db):
    async with open_lane(db, talker("Short.", system_prompt=fetch() * 7)) as lane:
        for _ in range(12):
            await lane.prompt("word " * 80)
            await lane.wait()
        assert len(await summaries(lane)) == 1


async def test_a_sub_agents_summary_ends_with_its_work(db):
    summariser = Summariser()

    async def reply(request):
        if request.turn < 8:
            return ToolCall("fetch")
        await summariser.asked.wait()
        return "Found."

    model = ScriptedModel(reply, context_window=8000, summary=summariser)
    clerk = Agent(model=model, name="clerk", tools=[fetch], compaction=AHEAD)
    lead = Agent(
        model=ScriptedModel([ToolCall("clerk", {"prompt": "Look."}), "Done."]),
        tools=[clerk.as_tool("Looks.")],
    )
    async with open_runtime(db, lead) as runtime:
        await talk(runtime, 1)
        with anyio.fail_after(20):
            await (await runtime.session("s")).resume()
        assert await runtime.check() == []


async def test_a_summary_counts_towards_a_quota_and_takes_no_runs_place(db):
    summariser, quota = Summariser(), Quota("all", per=None, tokens=10**6, concurrent=1)
    async with open_runtime(db, talker(summariser), quotas=[quota]) as runtime:
        lane = await talk(runtime)
        await summariser.asked.wait()
        summariser.may_answer.set()
        await lane.wait()
        assert (await runtime.quota_usage("all")).tokens == (await lane.stats()).usage.total
