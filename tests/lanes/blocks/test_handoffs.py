"""Giving a lane to another agent, and what that agent then sees."""

import anyio
import pytest

from lanework.lanes import fold_frame
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, Handoff, Limits, RunFailed, ToolContext, UsageError, open_runtime, tool
from tests.lanes.transitions.waits.scripts import calling, gated, open_session, past, refund, result_texts
from tests.strict_server import APIS, Call, StrictServer, Think
from tests.support import both_loops, open_lane, say_hello

TRANSFER = ToolCall("transfer_to_billing")


def echoing(name="billing", **options):
    """An agent that answers with all the text that it was shown."""
    model = ScriptedModel(lambda request: " | ".join([each.text for each in request.messages]))
    return Agent(model=model, name=name, **options)


def lookup() -> str:
    return "the secret"


def users_only(message):
    return message if message.role == "user" else None


def filtering(filter=users_only):
    return calling([tool(lookup)], ToolCall("lookup"), TRANSFER, handoffs=[Handoff(echoing(), filter=filter)])


@both_loops
async def test_the_next_agent_has_the_lane_in_this_run_and_in_later_ones(db):
    billing = Agent(
        model=ScriptedModel(lambda request: request.system_prompt), name="billing", system_prompt="B"
    )
    triage = calling([], TRANSFER, name="triage", handoffs=[billing])
    async with open_session(db, triage) as (session, lane):
        assert (await lane.prompt("Go.")).text == "B"
        [event] = await past(session, "handoff")
        assert (event.source, event.target) == ("triage", "billing")
    async with open_lane(db, triage) as lane:
        assert (await lane.prompt("More.")).text == "B"
        replies = [entry for entry in await lane.entries() if entry.message.role == "assistant"]
        assert [entry.agent for entry in replies] == ["triage", "billing", "billing"]
        async with lane.frames() as frames:
            assert fold_frame(None, await anext(frames))["agent"] == "billing"
    await say_hello(db, triage.replace(handoffs=["billing"]), billing)


@both_loops
async def test_the_rounds_other_calls_finish_first_even_after_a_restart(db, effects):
    triage = calling([gated(effects)], TRANSFER, refund(), handoffs=[echoing()])
    async with open_lane(db, triage) as lane:
        [request] = (await lane.prompt("Go.")).pending
        assert (await lane.state()).agent == "default"
    async with open_lane(db, triage) as lane:
        await (await lane.approve(request.id)).result()
        assert (await lane.state()).agent == "billing"
    assert effects.lines == ["refund"]


@both_loops
async def test_ping_pong_ends_at_the_limit_and_the_lane_goes_on(db):
    def player(name, other):
        def reply(request):
            return "Here." if request.messages[-1].text == "Stop." else ToolCall(f"transfer_to_{other}")

        return Agent(model=ScriptedModel(reply), name=name, handoffs=[other])

    async with open_lane(db, player("a", "b"), player("b", "a"), limits=Limits(handoffs=3)) as lane:
        for total in (4, 8):
            with pytest.raises(RunFailed) as failed:
                await lane.prompt("Go.")
            assert failed.value.result.failure.kind == "handoff_limit"
            assert len(await result_texts(lane)) == total
        assert (await lane.prompt("Stop.")).text == "Here."


@both_loops
@pytest.mark.parametrize(
    ("target", "why"), [("nobody", "nobody"), ("default", "already"), ("billing", "late")]
)
async def test_a_call_that_fails_hands_nothing_over(db, target, why):
    def route(context: ToolContext):
        context.hand_off(target)
        raise ValueError("late")

    async with open_lane(db, calling([tool(route)]), echoing()) as lane:
        assert (await lane.prompt("Go.")).text == "Done."
        assert why in (await result_texts(lane))[0]
        assert (await lane.state()).agent == "default"


@both_loops
async def test_a_task_keeps_its_own_agents_tool_after_a_handoff(db, effects):
    triage = calling([gated(effects, background=True)], refund(), TRANSFER, handoffs=[echoing()])
    async with open_lane(db, triage) as lane:
        await lane.prompt("Go.")
        [request] = await lane.pending()
        await lane.approve(request.id)
        await lane.wait()
    assert effects.lines == ["refund"]


@both_loops
async def test_a_filter_hides_only_what_came_before_and_leaves_history_whole(db):
    async with open_lane(db, filtering()) as lane:
        assert (await lane.prompt("Go.")).text == "Go."
    async with open_lane(db, filtering()) as lane:
        assert (await lane.prompt("More.")).text == "Go. | Go. | More."
        assert "the secret" in await result_texts(lane)
        sent = await lane.request_for((await lane.entries())[-1].id)
        assert [each.text for each in sent.messages] == ["Go.", "Go.", "More."]


@both_loops
async def test_a_filter_that_fails_or_is_missing_hides_the_message(db):
    def picky(message):
        return message if message.role == "user" else 1 / 0

    async with open_session(db, filtering(picky)) as (session, lane):
        assert (await lane.prompt("Go.")).text == "Go."
        assert await past(session, "handler_error")
    async with open_lane(db, echoing()) as lane:
        assert "secret" not in (await lane.prompt("More.")).text


@both_loops
async def test_a_fork_keeps_the_agent_and_what_is_hidden_from_it(db):
    async with open_session(db, filtering()) as (session, lane):
        await lane.prompt("Go.")
        forked = await (await session.fork()).lane()
        assert (await forked.state()).agent == "billing"
        assert (await forked.prompt("More.")).text == "Go. | Go. | More."


@both_loops
async def test_navigating_shows_nothing_that_was_hidden(db):
    async with open_lane(db, filtering()) as lane:
        await lane.prompt("Go.")
        await lane.navigate((await lane.entries())[-2].id)
        assert (await lane.prompt("More.")).text == "Go. | More."


@both_loops
async def test_an_unknown_agent_is_refused_before_anything_runs(db):
    with pytest.raises(UsageError, match="nobody"):
        async with open_runtime(db, calling([], TRANSFER, handoffs=["nobody"])):
            pass


@both_loops
async def test_a_second_lane_for_the_same_agent_does_not_see_what_was_hidden(db):
    async with open_session(db, filtering()) as (session, lane):
        await lane.prompt("Go.")
        side = await session.lane("side", at=(await lane.state()).tip, agent="billing")
        assert (await side.prompt("More.")).text == "Go. | Go. | More."


FILTERS = {
    "users only": users_only,
    "no results": lambda message: None if message.role == "tool_result" else message,
    "no replies": lambda message: None if message.role == "assistant" else message,
    "no users": lambda message: None if message.role == "user" else message,
    "nothing": lambda message: None,
}


@pytest.mark.parametrize("api", APIS)
def test_filtered_history_is_legal_for_every_api(api):
    script = [[Think("Hm."), "Looking.", Call("lookup", {})], Call("transfer_to_billing", {}), "Paid."]

    async def main(server):
        for filter in FILTERS.values():
            billing = Agent(model=server.model(api), name="billing")
            triage = billing.replace(
                name="triage", tools=[lookup], handoffs=[Handoff(billing, filter=filter)]
            )
            async with open_lane(":memory:", triage) as lane:
                assert (await lane.prompt("Go.")).text == "Paid."

    with StrictServer(script * len(FILTERS)) as server:
        anyio.run(main, server, backend="trio")
