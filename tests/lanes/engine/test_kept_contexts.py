"""Which idle conversations stay in memory, so that their next prompt need not read them."""

import gc
import tracemalloc
import weakref

import pytest

from lanework.providers import ScriptedModel
from lanework.runtime import Agent, open_runtime, tool


@pytest.mark.parametrize(("prompt_bytes", "kept"), [(10, 40), (400_000, 20)])
async def test_conversations_stay_in_memory_as_far_as_their_size_allows(db, prompt_bytes, kept):
    first_messages = []

    def reply(request):
        first_messages.append(weakref.ref(request.messages[0]))
        return "Hi."

    async with open_runtime(db, Agent(model=ScriptedModel(reply)), durability="process") as runtime:
        for _ in range(40):
            lane = await (await runtime.session()).lane()
            await lane.prompt("a" * prompt_bytes)
            await lane.prompt("b" * prompt_bytes)
        for _ in range(20):
            await (await (await runtime.session()).lane()).prompt("Only once.")
        gc.collect()
        assert sum(message() is not None for message in first_messages[:80:2]) == kept


async def test_kept_conversations_of_an_agent_with_many_tools_stay_within_the_bound(db, monkeypatch):
    monkeypatch.setattr("lanework.lanes._context.recent_branches._MOST_BYTES", bound := 2**19)

    def numbered(number):
        def find(path: str, query: str, limit: int = 5, verbose: bool = False) -> None:
            """Find records."""

        find.__name__ = f"find{number}"
        return tool(find)

    agent = Agent(model=ScriptedModel(lambda _: "Hi."), tools=[numbered(each) for each in range(100)])
    async with open_runtime(db, agent, durability="process") as runtime:
        for number in range(31):
            lane = await (await runtime.session()).lane()
            await lane.prompt("a")
            await lane.prompt("b")
            if number == 0:
                tracemalloc.start()
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert kept < 2 * bound


@pytest.mark.parametrize("by_rule", [False, True])
async def test_a_deleted_conversation_leaves_memory(db, by_rule):
    seen = []
    agent = Agent(model=ScriptedModel(lambda request: seen.append(weakref.ref(request.messages[0])) or "Hi."))
    async with open_runtime(db, agent) as runtime:
        for name in ("gone", "gone", "other"):
            await (await (await runtime.session(name, metadata={"name": name})).lane()).prompt("Secret.")
        await (
            runtime.delete_sessions(metadata={"name": "gone"}) if by_rule else runtime.delete_session("gone")
        )
        gc.collect()
        assert seen[1]() is None
