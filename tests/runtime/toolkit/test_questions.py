import pytest

from lanework.providers import ToolCall
from lanework.runtime import UsageError
from lanework.runtime.toolkit import question_tool
from tests.runtime.toolkit.calls import agent_calling
from tests.support import die, open_lane, run_until_killed, tool_results


def asking(timeout=None, **args):
    return agent_calling(
        [question_tool(timeout=timeout)], ToolCall("ask_user", {"question": "Which?", **args})
    )


@pytest.mark.parametrize(
    ("args", "refused", "answer", "seen"),
    [
        ({}, ["a", "b"], "my words", "my words"),
        ({"options": ["a", "b", "a"]}, "c", "b", "b"),
        ({"options": ["a", "b"], "multiple": True}, ["a", "c"], ["a", "b"], '["a","b"]'),
        ({"options": ["a"], "free_text": True}, ["a", "c"], "c", "c"),
    ],
)
async def test_kinds_of_question(args, refused, answer, seen):
    async with open_lane(":memory:", asking(**args)) as lane:
        [pending] = (await lane.prompt("Go.")).pending
        assert (pending.kind, pending.text) == ("question", "Which?")
        assert pending.options == tuple(sorted(set(args.get("options", ()))))
        with pytest.raises(UsageError):
            await lane.answer(pending.id, refused)
        await (await lane.answer(pending.id, answer)).result()
        assert [each.text for each in await tool_results(lane)] == [seen]


async def test_the_model_hears_when_nobody_answers():
    async with open_lane(":memory:", asking(timeout=0.01)) as lane:
        await lane.submit("Go.")
        async with lane.frames() as frames:
            async for _ in frames:
                if results := await tool_results(lane):
                    break
    assert results[0].is_error and results[0].text == "Nobody answered the question in time."


async def ask_and_die(db):
    async with open_lane(db, asking(options=["a", "b"])) as lane:
        await lane.prompt("Go.")
        die()


async def test_a_question_outlives_a_kill(db):
    await run_until_killed(ask_and_die, db)
    async with open_lane(db, asking(options=["a", "b"])) as lane:
        [pending] = await lane.pending()
        assert (await (await lane.answer(pending.id, "b")).result()).text == "Done."
        assert [each.text for each in await tool_results(lane)] == ["b"]
