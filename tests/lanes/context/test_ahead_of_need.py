"""Pruning, and summaries that are written beside the run."""

import itertools

import anyio
from attrs import evolve

from lanework.lanes import CompactionEntry, CompactionPolicy
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, open_runtime
from tests.support import both_loops, open_lane, say_hello


def fetch() -> str:
    return "word " * 400


def breaks(requests):
    """How many requests do not begin with all of the one before."""
    pairs = itertools.pairwise([list(request.messages) for request in requests])
    return sum(after[: len(before)] != before for before, after in pairs)


@both_loops
async def test_old_results_are_pruned_in_steps(db):
    requests = []

    def reply(request):
        requests.append(evolve(request, messages=list(request.messages)))
        return ToolCall("fetch") if request.turn < 12 else "Done."

    policy = CompactionPolicy(keep_tokens=1100, prune_tokens=2000)
    async with open_lane(db, Agent(model=ScriptedModel(reply), tools=[fetch], compaction=policy)) as lane:
        await lane.prompt("Go.")
        shown = ["left out" in each.text for each in requests[-1].messages if each.role == "tool_result"]
        assert (shown, breaks(requests)) == ([True] * 8 + [False] * 4, 2)
        last = (await lane.entries())[-1]
        assert list((await lane.request_for(last.id)).messages) == requests[-1].messages


@both_loops
async def test_turns_go_on_while_a_summary_is_written_and_it_is_then_put_in_place(db):
    asked, may_answer = anyio.Event(), anyio.Event()

    async def summary(request):
        asked.set()
        await may_answer.wait()
        return "It went well."

    model = ScriptedModel(lambda request: "Ok.", context_window=8000, summary=summary)
    agent = Agent(model=model, compaction=CompactionPolicy(background_at=0.5, keep_tokens=600))
    async with open_runtime(db, agent) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        for number in range(8):
            await lane.prompt(f"{number} {fetch()}")
        await asked.wait()
        assert not any(isinstance(entry, CompactionEntry) for entry in await lane.entries())
        may_answer.set()
        await session.resume()
        await lane.prompt("Last.")
        texts = [message.text for message in await lane.context_messages() if message.role == "user"]
        assert ("It went well." in texts[0], [text[0] for text in texts[1:]]) == (True, ["5", "6", "7", "L"])
        assert await runtime.check() == []
    await say_hello(db, agent)
