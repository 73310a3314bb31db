"""One runtime for many projects and users, and the small verbs that hosts need for that."""

from dataclasses import dataclass

import pytest

from lanework.hooks import RunInfo, after_turn
from lanework.lanes import Resources
from lanework.providers import ScriptedModel, ToolCall, Usage
from lanework.runtime import (
    Agent,
    RequestConflict,
    RunFailed,
    ToolContext,
    UsageError,
    open_runtime,
    tool,
)
from tests.lanes.transitions.waits.scripts import Work, calling, delegating, open_session, result_texts
from tests.support import both_loops, open_lane


def where(context: ToolContext) -> str:
    return context.cwd.name


@both_loops
async def test_a_session_takes_its_settings_when_it_is_made_and_keeps_them(db, tmp_path):
    other = calling([tool(where, read_only=True)], name="other")
    async with open_runtime(db, calling([]), other, durability="process") as runtime:
        await runtime.session("s", name="One", parent="p", agent="other", settings={"cwd": tmp_path / "one"})
        session = await runtime.session("s", name="Two", settings={"cwd": tmp_path / "two"})
        side = await session.lane("side", agent="other", settings={"cwd": tmp_path / "side"})
        for lane, folder in ((await session.lane(), "one"), (side, "side")):
            await lane.prompt("Go.")
            assert await result_texts(lane) == [folder]
        info = await session.info()
        assert (info.name, info.parent, info.forked_from) == ("One", "p", None)
        assert await runtime.check() == []


@both_loops
@pytest.mark.parametrize(
    "options", [{"agent": "nobody"}, {"settings": {"colour": 1}}, {"settings": {"cwd": 1}}]
)
async def test_wrong_settings_make_no_session(db, options):
    async with open_runtime(db, calling([]), durability="process") as runtime:
        with pytest.raises(UsageError):
            await runtime.session("s", **options)
        assert await runtime.sessions() == []


@both_loops
async def test_a_sub_agent_works_in_its_parents_folder(db, tmp_path):
    async with open_session(db, delegating(calling([tool(where)], name="child"))) as (session, lane):
        await lane.configure(cwd=tmp_path / "project")
        await lane.prompt("Go.")
        [child] = [each.name for each in await session.lanes() if each.name != "main"]
        assert await result_texts(await session.lane(child)) == ["project"]


@both_loops
async def test_tools_resources_and_the_prompt_follow_the_run(db):
    def tools(run):
        return [tool(where, name=f"for_{run.metadata['user']}")]

    def prompt(run: RunInfo):
        return f"Serve {run.metadata['user']}."

    def resources(run):
        return Resources(commands={run.metadata["user"]: lambda *given: "Hello."})

    def reply(request):
        return f"{request.system_prompt} {[each.name for each in request.tools]}"

    agent = Agent(model=ScriptedModel(reply), tools=tools, resources=resources, system_prompt=prompt)
    async with open_runtime(db, agent, durability="process") as runtime:
        for user in ("a", "b"):
            lane = await (await runtime.session(metadata={"user": user})).lane()
            assert (await lane.prompt("Go.")).text == f"Serve {user}. ['for_{user}']"
            assert [each.name for each in await lane.commands()] == [user]
        with pytest.raises(RunFailed, match="KeyError"):
            await (await (await runtime.session()).lane()).prompt("Go.")


@both_loops
async def test_tools_and_hooks_reach_their_own_session(db):
    async def note(context: ToolContext):
        await context.run.handle.append_custom("note", len(await context.run.handle.entries()))
        await context.run.handle.follow_up("And then?", request_id=context.call_id)

    @after_turn
    async def name(turn):
        await turn.run.handle.set_name((await turn.run.handle.entries())[0].message.text)

    async with open_session(db, calling([tool(note)], hooks=[name])) as (session, lane):
        await lane.prompt("Go.")
        assert (await session.info()).name == "Go."
        assert [entry.data for entry in await lane.entries() if entry.type == "custom"] == [2]
        stats = await lane.stats()
        assert (stats.messages, stats.tool_calls) == ({"user": 2, "assistant": 3, "tool_result": 1}, 1)


@both_loops
async def test_resume_need_not_wait(db):
    first, second = Work(replay="safe"), Work(replay="safe")
    async with open_lane(db, calling([first.tool]), grace=0) as lane:
        await lane.submit("Go.")
        await first.entered.wait()
    async with open_lane(db, calling([second.tool])) as lane:
        assert await lane.resume(wait=False) is None
        await second.entered.wait()
        second.release.set()


@both_loops
async def test_recorded_usage_has_details_and_counts_once(db):
    async with open_session(db, calling([])) as (session, lane):
        for _ in range(2):
            await lane.record_usage(Usage(input=5), details={"pages": 2}, request_id="scan")
        with pytest.raises(RequestConflict):
            await lane.record_usage(Usage(input=6), request_id="scan")
        assert [(line.usage.input, line.details) for line in await session.ledger()] == [(5, {"pages": 2})]


@dataclass
class Mood:
    happy: bool


@both_loops
async def test_complete_takes_a_model_tools_or_an_output_type(db):
    def pick(request):
        return ToolCall(request.tools[0].name)

    def learn(request):
        return "Happy!" if len(request.messages) == 1 else '{"happy": true}'

    async with open_lane(db, calling([])) as lane:
        reply = await lane.complete("Pick.", model=ScriptedModel(pick), tools=[tool(where)])
        assert [call.name for call in reply.tool_calls] == ["where"]
        assert await lane.complete("Mood?", model=ScriptedModel(learn), output=Mood) == Mood(True)
        with pytest.raises(RunFailed, match="wrong form"):
            await lane.complete("Mood?", output=Mood)
        assert await lane.entries() == []
