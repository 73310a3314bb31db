import anyio
import pytest

from lanework.providers import ModelError, ScriptedModel, ToolCall
from lanework.runtime import Agent, RunFailed, ToolContext, UsageError, tool
from lanework.runtime.replay import ScriptedUser
from tests.support import both_loops


async def play(user, agent, db=":memory:"):
    async with user.open_runtime(db, agent, durability="process") as runtime:
        lane = await (await runtime.session()).lane()
        result = await user.prompt(lane, "Go.")
        return result, [entry.message.text for entry in await lane.entries()]


def worker(done, *, in_thread=False, **options):
    def work(step: int) -> str:
        done.append(step)
        return f"did {step}"

    async def work_async(step: int) -> str:
        return work(step)

    script = [ToolCall("work", {"step": 1}), ToolCall("work", {"step": 2}), "All done now.", "Noted."]
    return Agent(
        model=ScriptedModel(script), tools=[tool(work if in_thread else work_async, name="work", **options)]
    )


@both_loops
async def test_input_lands_at_the_same_place_each_time_though_nothing_waits(db):
    user = ScriptedUser().steer("Faster.", at="tool_start", tool="work", nth=2)
    user.follow_up("And then?", at="message_update", where=lambda event: event.delta.text == "now.")
    for _ in range(5):
        result, texts = await play(user, worker([]), db)
        assert texts == ["Go.", "", "did 1", "", "did 2", "Faster.", "All done now.", "And then?", "Noted."]
        assert result.text == "Noted."


@both_loops
@pytest.mark.parametrize("in_thread", [False, True])
async def test_an_abort_at_a_calls_start_comes_before_its_effect(db, in_thread):
    done = []
    result, _ = await play(
        ScriptedUser().abort(at="tool_start", nth=2), worker(done, in_thread=in_thread), db
    )
    assert (result.status, done) == ("aborted", [1])


async def test_an_abort_in_mid_reply_comes_before_the_reply_is_accepted(db):
    result, texts = await play(
        ScriptedUser().abort(at="message_update"), Agent(model=ScriptedModel(["Yes."])), db
    )
    assert (result.status, texts) == ("aborted", ["Go.", "Yes."])


async def test_a_running_tool_can_be_aborted_at_its_progress():
    async def dig(context: ToolContext) -> None:
        context.progress("half way")
        await anyio.sleep_forever()

    agent = Agent(model=ScriptedModel([ToolCall("dig")]), tools=[dig])
    result, texts = await play(ScriptedUser().abort(at="tool_update", tool="dig"), agent)
    assert (result.status, texts[-1][:9]) == ("aborted", "Cancelled")


@both_loops
async def test_approvals_are_decided_and_what_is_not_waits():
    done = []
    result, texts = await play(ScriptedUser().deny("Not yet.").approve(nth=2), worker(done, approval=True))
    assert (result.text, texts[2], done) == ("All done now.", "Denied: Not yet.", [2])
    result, _ = await play(ScriptedUser().approve(), worker([], approval=True))
    assert (result.status, result.pending[0].args) == ("waiting", {"step": 2})


async def test_a_subagents_approvals_and_questions_are_met():
    async def ask(context: ToolContext) -> str:
        return await context.ask("Which?", options=["red", "blue"])

    def script(request):
        return request.messages[-1].text if request.turn else ToolCall("ask")

    helper = Agent(name="helper", model=ScriptedModel(script), tools=[tool(ask, approval=True)])
    boss = Agent(
        model=ScriptedModel([ToolCall("helper", {"prompt": "Ask."}), "OK."]), tools=[helper.as_tool("Asks.")]
    )
    result, texts = await play(ScriptedUser().approve(nth=None).answer("blue"), boss)
    assert (result.text, texts[2]) == ("OK.", "blue")


async def test_a_cue_that_never_comes_or_fails_is_not_passed_over():
    with pytest.raises(AssertionError, match="steer: it waited for tool_start number 3, and there were 2"):
        await play(ScriptedUser().steer("Late.", at="tool_start", nth=3), worker([]))
    with pytest.raises(UsageError, match="The input is empty"):
        await play(ScriptedUser().steer(" ", at="tool_start"), worker([]))
    with pytest.raises(ZeroDivisionError):
        await play(ScriptedUser().abort(at="tool_start", where=lambda event: 1 / 0), worker([]))
    with pytest.raises(RunFailed):
        await play(ScriptedUser().approve(), Agent(model=ScriptedModel([ModelError("auth")])))
    with pytest.raises(UsageError, match="'tool_begin' is no event type"):
        ScriptedUser().abort(at="tool_begin")
