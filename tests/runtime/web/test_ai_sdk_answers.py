"""Approvals, questions and client tools over `/ai-sdk`, with the real package `ai`."""

from lanework.providers import ToolCall
from lanework.runtime import ToolContext, client_tool, tool
from tests.runtime.web.chat_agents import LOCATE, locating, paying_twice, refunding, scripted
from tests.runtime.web.serving import open_door
from tests.runtime.web.use_chat import REFUND, both_versions, decide, lane_of, reload, shown, texts, waiting


@both_versions
async def test_calls_that_run_one_at_a_time_are_approved_and_denied_in_one_message(db, node, version):
    paid = []
    agent = scripted([[REFUND, ToolCall("refund", {"cents": 7})], "Done."], refunding(paid, sequential=True))
    async with open_door(db, agent) as (runtime, client):
        chat = await node.use_chat(client, version=version)
        page = await decide(chat, await chat.do("sendMessage", {"text": "Hi"}), True)
        chat, page = await reload(node, client, version=version)
        page = await decide(chat, page, False, reason="Too much.")
        await chat.do("validate")
        assert (await (await lane_of(runtime)).context_messages())[-2].text == "Denied: Too much."
    assert shown(page) == [
        ("refund", "output-available", "refunded 5"),
        ("refund", "output-denied", None),
        "Done.",
    ]
    assert (paid, len(page["messages"])) == ([5], 2)


@both_versions
async def test_a_client_tool_survives_a_reload_and_a_restart(db, node, version):
    agent = scripted(locating, LOCATE)
    async with open_door(db, agent) as (_, client):
        chat = await node.use_chat(client, version=version)
        assert (await chat.do("sendMessage", {"text": "Hi"}))["toolCalls"] == ["locate"]
    async with open_door(db, agent) as (_, client):
        chat, _ = await reload(node, client, version=version, outputs={"locate": "Oslo"})
        page = await chat.do("resumeStream")
    assert shown(page) == [("locate", "output-available", "Oslo"), "Oslo"]
    assert (page["toolCalls"], len(page["messages"])) == (["locate"], 2)


async def test_an_output_that_comes_with_the_next_message_is_taken_ahead_of_it(db, node):
    async with open_door(db, scripted(locating, LOCATE)) as (_, client):
        chat = await node.use_chat(client, outputs={"locate": "Oslo"}, sendsByItself=False)
        await chat.do("sendMessage", {"text": "Hi"})
        assert shown(await chat.do("sendMessage", {"text": "And?"})) == ["Oslo, And?"]


@both_versions
async def test_a_message_that_was_refused_as_busy_does_not_keep_the_page_from_answering(db, node, version):
    async with open_door(db, scripted([REFUND, "Done.", "Yes."], refunding([]))) as (_, client):
        chat = await node.use_chat(client, version=version)
        page = await chat.do("sendMessage", {"text": "Hi"})
        assert "still running or waiting" in (await chat.do("sendMessage", {"text": "Well?"}))["error"]
        await decide(chat, page, True)
        assert texts(await chat.do("sendMessage")) == ["Hi", "Done.", "Well?"]
        assert texts(await chat.do("regenerate")) == ["Hi", "Done.", "Well?", "Yes."]


async def test_a_late_output_is_replaced_by_what_happened(db, node):
    agent = scripted([ToolCall("locate"), "No matter."], client_tool("locate", timeout=1))
    async with open_door(db, agent) as (runtime, client):
        chat = await node.use_chat(client)
        [part] = waiting(await chat.do("sendMessage", {"text": "Hi"}), "input-available")
        async with (await runtime.session("t")).events(after=0) as events:
            while (await anext(events)).type != "run_end":
                pass
        page = await chat.do("addToolOutput", {"toolCallId": part["toolCallId"], "output": "Oslo"})
    (_, state, error), answer = shown(page)
    assert (state, answer) == ("output-error", "No matter.")
    assert "did not answer in time" in error


async def test_an_approved_call_may_go_on_to_ask_and_sleep(db, node):
    @tool(approval=True)
    async def book(context: ToolContext) -> str:
        seat = await context.ask("Which?", options=["a", "b"])
        await context.sleep(0.2)
        return f"seat {seat}"

    async with open_door(db, scripted([ToolCall("book"), "Booked."], book)) as (_, client):
        chat = await node.use_chat(client, outputs={"lanework_question": "b"})
        page = await decide(chat, await chat.do("sendMessage", {"text": "Hi"}), True)
    assert shown(page) == [
        ("book", "output-available", "seat b"),
        ("lanework_question", "output-available", "b"),
        "Booked.",
    ]
    assert page["requests"] == 3


async def test_a_sub_agents_call_is_approved_from_the_page(db, node):
    paid = []
    clerk = scripted([REFUND, "Paid."], refunding(paid), name="clerk")
    boss = scripted([ToolCall("clerk", {"prompt": "Pay."}), "Done."], clerk.as_tool(description="Pays."))
    async with open_door(db, boss) as (_, client):
        chat = await node.use_chat(client)
        page = await decide(chat, await chat.do("sendMessage", {"text": "Hi"}), True)
    assert shown(page) == [
        ("clerk", "output-available", "Paid."),
        ("refund", "output-available", "refunded 5"),
        "Done.",
    ]


@both_versions
async def test_inner_calls_are_shown_when_they_need_the_page(db, node, version):
    paid = []
    async with open_door(db, paying_twice(paid)) as (_, client):
        chat = await node.use_chat(client, version=version)
        await decide(chat, await chat.do("sendMessage", {"text": "Hi"}), True)
        chat, page = await reload(node, client, version=version, outputs={"locate": "Oslo"})
        page = await decide(chat, page, True)
    assert shown(page) == [
        ("settle_up", "output-available", "refunded 1, refunded 2 in Oslo"),
        ("refund", "output-available", "refunded 2"),
        ("locate", "output-available", "Oslo"),
        "Done.",
    ]
    assert paid == [1, 2]
