"""`/ag-ui`, as the real package `@ag-ui/client` uses it."""

import pytest

from lanework.providers import ScriptedModel, Thinking, ToolCall
from lanework.runtime import Agent
from tests.runtime.web.ag_ui_pages import contents, outcome, resolving, say
from tests.runtime.web.chat_agents import (
    LOCATE,
    Halting,
    add,
    ask,
    echo,
    locating,
    paying_twice,
    refunding,
    scripted,
)
from tests.runtime.web.serving import open_door
from tests.support import both_loops

REFUND = ToolCall("refund", {"cents": 500})
PAINT = {"name": "paint", "description": "Paints the page.", "parameters": {"type": "object"}}


async def give(agent, call_id, content, **options):
    await agent.do("addMessage", {"id": "mine", "role": "tool", "toolCallId": call_id, "content": content})
    return await agent.do("runAgent", options)


def calling(name):
    return lambda request: request.messages[-1].text if request.turn else ToolCall(name)


@both_loops
async def test_edited_arguments_are_what_runs_and_unclear_payloads_are_refused(db, node):
    paid = []
    async with open_door(db, scripted([REFUND, "Done."], refunding(paid))) as (_, client):
        agent = await node.ag_ui(client)
        page = await say(agent, "Hi")
        assert "editedArgs" in outcome(page)["interrupts"][0]["responseSchema"]["properties"]
        for payload in (
            {"approved": True, "edited_args": {"cents": 5}},
            {"approved": True, "editedArgs": '{"cents": 5}'},
            {"approved": True, "editedArgs": {"cents": "some"}},
            {"approved": True, "editedArgs": {}},
            {"approved": False, "editedArgs": {"cents": 5}},
            {"answer": "yes"},
            True,
            None,
        ):
            sent = {"threadId": "t", "runId": "r", "resume": resolving(page, payload)}
            assert (await client.post("ag-ui", json=sent)).status_code == 400, payload
        resume = resolving(page, {"approved": True, "editedArgs": {"cents": 5}})
        assert contents(await agent.do("runAgent", {"resume": resume}))[-1] == "Done."
        assert "RUN_FINISHED" in (await client.post("ag-ui", json=sent | {"resume": resume})).text
        unedited = sent | {"resume": resolving(page, {"approved": True})}
        assert (await client.post("ag-ui", json=unedited)).status_code == 409
    assert paid == [5]


async def test_a_snapshot_has_the_ids_that_were_streamed_and_keeps_the_order(db, node):
    script = [["Adding.", ToolCall("add", {"item": "lamp"})], "Added.", "Elsewhere.", "Bye."]
    async with open_door(db, scripted(script, add)) as (runtime, client):
        agent = await node.ag_ui(client)
        streamed = await say(agent, "Hi")
        assert streamed["state"] == {"cart": {"items": ["lamp"]}}
        fresh = await (await node.ag_ui(client)).do("runAgent")
        assert [each["id"] for each in fresh["messages"]] == [each["id"] for each in streamed["messages"]]
        assert fresh["state"] == streamed["state"]

        await (await (await runtime.session("t")).lane()).prompt("From another door.")
        await say(agent, "More")
        assert contents(await agent.do("runAgent"))[3:] == [
            "Added.",
            "From another door.",
            "Elsewhere.",
            "More",
            "Bye.",
        ]


async def test_a_message_from_another_door_is_not_sent_again(db, node):
    async with open_door(db, scripted(echo)) as (runtime, client):
        await (await (await runtime.session("t")).lane()).prompt("Hi")
        agent = await node.ag_ui(client)
        await agent.do("runAgent")
        assert contents(await agent.do("runAgent")) == ["Hi", "Hi"]


async def test_a_client_tool_survives_a_reload_and_a_restart(db, node):
    async with open_door(db, scripted(calling("paint")), client_tools=True) as (_, client):
        page = await say(await node.ag_ui(client), "Hi", tools=[PAINT])
        [call_id] = outcome(page)["pendingToolCallIds"]
    async with open_door(db, scripted(calling("paint")), client_tools=True) as (_, client):
        agent = await node.ag_ui(client)
        assert outcome(await agent.do("runAgent")) == {"type": "success", "pendingToolCallIds": [call_id]}
        # The tool is not declared again here, and its call must still get this result.
        page = await give(agent, call_id, "Painted.")
        assert contents(page) == ["Hi", "", "Painted.", "Painted."]
        assert (await agent.do("runAgent"))["messages"][2] == page["messages"][2]


async def test_a_client_tool_and_an_approval_in_one_reply(db, node):
    agent = scripted([[ToolCall("locate"), REFUND], "Done."], LOCATE, refunding([]))
    async with open_door(db, agent, client_tools=True) as (_, client):
        agent, tools = await node.ag_ui(client), [{"name": "locate", "description": "The agent has it too."}]
        page = await say(agent, "Hi", tools=tools)
        page = await agent.do("runAgent", {"resume": resolving(page, {"approved": True})})
        page = await give(agent, *outcome(page)["pendingToolCallIds"], "Oslo")
    assert contents(page) == ["Hi", "", "refunded 500", "Oslo", "Done."]


async def test_a_result_that_comes_with_the_next_message_is_taken_ahead_of_it(db, node):
    async with open_door(db, scripted(locating, LOCATE)) as (_, client):
        agent = await node.ag_ui(client)
        [call_id] = outcome(await say(agent, "Hi"))["pendingToolCallIds"]
        await agent.do("addMessage", {"id": "mine", "role": "tool", "toolCallId": call_id, "content": "Oslo"})
        assert contents(await say(agent, "And?")) == ["Hi", "", "Oslo", "And?", "Oslo, And?"]


async def test_a_snapshot_corrects_the_reasoning_that_the_client_has(db, node):
    async with open_door(db, scripted([[Thinking("Let me see."), "Yes."]])) as (_, client):
        asked, reasoning, _ = (await say(await node.ag_ui(client), "Hi"))["messages"]
        agent = await node.ag_ui(client, messages=[asked, reasoning | {"content": "Let"}])
        assert contents(await agent.do("runAgent")) == ["Hi", "Let me see.", "Yes."]


async def test_a_result_after_the_deadline_is_replaced_by_what_happened(db, node):
    options = {"client_tools": True, "client_tool_timeout": 1}
    async with open_door(db, scripted([ToolCall("paint"), "No matter."]), **options) as (runtime, client):
        agent = await node.ag_ui(client)
        page = await say(agent, "Hi", tools=[PAINT])
        async with (await runtime.session("t")).events(after=0) as events:
            while (await anext(events)).type != "run_end":
                pass
        *_, result, answer = contents(await give(agent, *outcome(page)["pendingToolCallIds"], "Painted."))
    assert ("did not answer in time" in result, answer) == (True, "No matter.")


async def test_tools_and_context_reach_the_model_only_as_the_host_allows(db, node):
    agent = scripted(lambda request: f"{[tool.name for tool in request.tools]} {echo(request)}")
    sent = {
        "tools": [PAINT, PAINT | {"name": "erase"}],
        "context": [{"description": "Page", "value": "Cart"}],
    }
    async with open_door(db, agent) as (_, client):
        assert contents(await say(await node.ag_ui(client, id="closed"), "Hi", **sent))[-1] == "[] Hi"
    async with open_door(db, agent, client_tools=["paint"], client_context=True) as (_, client):
        page = await node.ag_ui(client)
        await say(page, "one", **sent)
        context = "Context from the user's app:\n\nPage:\nCart"
        assert contents(await say(page, "two", **sent))[-1] == f"['paint'] {context} | one | two"
        assert contents(await say(page, "three"))[-1].startswith("[] ")
        assert contents(await page.do("runAgent"))[::2] == ["one", "two", "three"]


async def test_a_client_with_half_a_reply_rejoins_through_another_worker(db, node):
    model = Halting(["Once upon a time."], "Once upon")
    async with (
        open_door(db, Agent(model=model)) as (_, client),
        open_door(db, Agent(model=model)) as (_, other),
    ):
        first = await node.ag_ui(client)
        await first.do("addMessage", {"id": "m1", "role": "user", "content": "Hi"})
        await first.begin("runAgent")
        asked, half = (await first.until("Once upon"))["messages"]
        agent = await node.ag_ui(other, messages=[asked, half | {"content": "Once"}])
        await agent.begin("runAgent")
        assert contents(await agent.until("Once upon")) == ["Hi", "Once upon"]
        model.go_on.set()
        assert contents(await agent.settle()) == contents(await first.settle()) == ["Hi", "Once upon a time."]


async def test_a_failed_try_leaves_no_trace(db, node):
    model = Halting(["Right."], "Wrong", fails=True)
    async with open_door(db, Agent(model=model)) as (_, client):
        agent = await node.ag_ui(client, messages=[{"id": "m1", "role": "user", "content": "Hi"}])
        await agent.begin("runAgent")
        await agent.until("Wrong")
        model.go_on.set()
        assert contents(await agent.settle()) == ["Hi", "Right."]


async def test_a_sub_agents_client_tool_and_a_handoff(db, node):
    scout = scripted(locating, LOCATE, name="scout")
    guide = scripted(lambda request: "Welcome.", name="guide")
    script = [ToolCall("scout", {"prompt": "Look."}), ToolCall("transfer_to_guide")]
    async with open_door(db, scripted(script, scout.as_tool(description="Looks."), handoffs=[guide])) as (
        _,
        client,
    ):
        await say(await node.ag_ui(client), "Hi")
        agent = await node.ag_ui(client)
        page = await agent.do("runAgent")
        [call] = page["messages"][-1]["toolCalls"]
        assert (call["function"]["name"], [call["id"]]) == ("locate", outcome(page)["pendingToolCallIds"])
        page = await give(agent, call["id"], "Oslo")
    assert (contents(page).count("Oslo"), contents(page)[-1]) == (2, "Welcome.")
    [handoff] = [event["value"] for event in page["events"] if event["type"] == "CUSTOM"]
    assert handoff == {"source": "default", "target": "guide"}


async def test_inner_calls_interrupt_and_reach_the_client(db, node):
    paid = []
    async with open_door(db, paying_twice(paid)) as (_, client):
        agent = await node.ag_ui(client)
        page = await say(agent, "Hi")
        assert outcome(page)["interrupts"][0]["metadata"] == {"tool": "refund", "args": {"cents": 1}}
        for payload in ({"approved": True}, {"approved": True, "editedArgs": {"cents": 3}}):
            page = await agent.do("runAgent", {"resume": resolving(page, payload)})
        page = await give(agent, *outcome(page)["pendingToolCallIds"], "Oslo")
    assert (contents(page)[2].endswith(" in Oslo"), contents(page)[-1], paid) == (True, "Done.", [1, 3])


@pytest.mark.parametrize("call", [REFUND, ToolCall("ask")])
async def test_a_message_that_comes_with_a_resume_is_not_lost(db, node, call):
    paid = []
    agent = scripted(lambda request: echo(request) if request.turn else call, refunding(paid), ask)
    async with open_door(db, agent) as (_, client):
        agent = await node.ag_ui(client)
        [interrupt] = outcome(await say(agent, "Hi"))["interrupts"]
        page = await say(
            agent, "Never mind", resume=[{"interruptId": interrupt["id"], "status": "cancelled"}]
        )
    assert [message["role"] for message in page["messages"]] == [
        "user",
        "assistant",
        "tool",
        "user",
        "assistant",
    ]
    assert (contents(page)[-1], paid) == ("Hi | Never mind", [])


async def test_a_clients_tool_replaces_none_that_a_function_gives(db, node):
    agent = Agent(model=ScriptedModel([REFUND]), tools=lambda run: [refunding([])])
    async with open_door(db, agent, client_tools=True) as (_, client):
        page = await say(await node.ag_ui(client), "Hi", tools=[PAINT | {"name": "refund"}])
    assert outcome(page)["interrupts"][0]["reason"] == "tool_call"
