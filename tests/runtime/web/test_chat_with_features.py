"""Guards, quotas, steering, unknown outcomes and old threads, as the pages of both protocols meet them."""

import contextlib
import re
from pathlib import Path

import anyio
import pytest

from lanework.hooks import Refuse, Revise, before_answer, before_input
from lanework.providers import ModelError, ScriptedModel, ToolCall
from lanework.runtime import Agent, Done, Memory, Quota, open_runtime, tool
from lanework.runtime.web import create_app
from tests.runtime.web.ag_ui_pages import contents, outcome, resolving, say
from tests.runtime.web.chat_agents import Halting, echo, refunding, scripted
from tests.runtime.web.serving import TOKEN, Client, open_door, serving
from tests.runtime.web.use_chat import (
    REFUND,
    body,
    both_versions,
    decide,
    lane_of,
    reload,
    shown,
    text,
    texts,
)

CARD = "4242424242424242"


@before_input
def hide_cards(given):
    if "forbidden" in given.message.text:
        return Refuse("Not that.")
    return re.sub(r"\d{16}", "[card]", given.message.text)


@before_answer
def no_promises(answer):
    if "guarantee" in answer.message.text:
        return Revise("Promise nothing.")


@contextlib.asynccontextmanager
async def door_with_quota(db, agent, quota):
    async with (
        open_runtime(db, agent, quotas=[quota], durability="process", grace=0) as runtime,
        serving(create_app(runtime, token=TOKEN)) as address,
        Client(address) as client,
    ):
        yield runtime, client


async def test_a_card_number_is_stored_by_neither_route_and_its_page_goes_on(tmp_path, node):
    agent = scripted(echo, hooks=[hide_cards])
    async with open_door(tmp_path / "chat.db", agent, client_context=True) as (_, client):
        chat = await node.use_chat(client)
        assert shown(await chat.do("sendMessage", {"text": f"Pay {CARD}"})) == ["Pay [card]"]
        assert shown(await chat.do("regenerate")) == ["Pay [card]"]
        assert (await chat.do("sendMessage", {"text": "forbidden"}))["error"] == "Not that."
        assert texts((await reload(node, client))[1]) == ["Pay [card]"] * 2

        asked = {"id": "m1", "role": "user", "content": f"Pay {CARD}"}
        page = await node.ag_ui(client, id="u", messages=[asked])
        await page.do("runAgent", {"context": [{"description": "Form", "value": CARD}]})
        # The first join gives the client the stored text, and the second sends that back under the same id.
        for _ in range(2):
            assert contents(await page.do("runAgent"))[0] == "Pay [card]"
        other = {"threadId": "u", "runId": "r", "messages": [asked | {"content": "Other"}]}
        assert (await client.post("ag-ui", json=other)).status_code == 409
        assert not any(CARD.encode() in file.read_bytes() for file in tmp_path.glob("chat.db*"))


async def test_an_answer_that_is_sent_back_and_its_correction_are_not_shown(db, node):
    async with open_door(db, scripted(["I guarantee it.", "Perhaps."], hooks=[no_promises])) as (_, client):
        assert shown(await (await node.use_chat(client)).do("sendMessage", {"text": "Hi"})) == ["Perhaps."]
        _, page = await reload(node, client)
        assert (texts(page), shown(page)) == (["Hi", "Perhaps."], ["Perhaps."])

        agent = await node.ag_ui(client, id="u")
        streamed = await say(agent, "Hi")
        assert contents(streamed) == ["Hi", "Perhaps."]
        assert (await agent.do("runAgent"))["messages"] == streamed["messages"]


async def test_what_no_person_wrote_is_not_shown_as_the_users(db, node):
    async def take_back() -> str:
        return "Taken back."

    @tool(undo=take_back, deferred=True)
    async def pay() -> str:
        return "Paid."

    script = [ToolCall("load_tools", {"query": "pay"}), ToolCall("pay"), "Done."]
    agent = scripted(script, pay, memory=Memory(scope="all"))
    async with open_door(db, agent, client_context=True) as (runtime, client):
        page = await node.ag_ui(client)
        await say(page, "Hi", context=[{"description": "Page", "value": "Cart"}])
        lane = await lane_of(runtime)
        await lane.undo()
        assert ((await lane.entries())[-1].source, list(await lane.documents())) == (
            "undo",
            ["lanework.loaded_tools"],
        )
        joined, (_, loaded) = await page.do("runAgent"), await reload(node, client)
    assert [each["content"] for each in joined["messages"] if each["role"] == "user"] == ["Hi"]
    assert (joined["state"], texts(loaded)) == ({}, ["Hi", "Done."])


@both_versions
@pytest.mark.parametrize("reloads", [False, True])
async def test_a_page_that_reconnects_after_steering_has_each_text_once(db, node, version, reloads):
    @tool
    async def look() -> str:
        await (await lane_of(runtime)).steer("Be brief.")
        return "Seen."

    model = Halting([["Looking.", ToolCall("look")], "All is well."], "All is")
    async with open_door(db, Agent(model=model, tools=[look])) as (runtime, client):
        chat = await node.use_chat(client, version=version)
        await chat.begin("sendMessage", {"text": "Hi"})
        await chat.until("All is")
        await chat.do("stop")
        if reloads:
            chat, _ = await reload(node, client, version=version)
        await chat.begin("resumeStream")
        await chat.until('"parts":[{"type":"step-start"},{"type":"text","text":"All is"')
        model.go_on.set()
        page = await chat.settle()
        assert shown(await chat.do("regenerate"))[-1] == "All is well."
    assert [shown(page, index) for index in range(len(page["messages"]))] == [
        ["Hi"],
        ["Looking.", ("look", "output-available", "Seen.")],
        *[["Be brief."]] * reloads,
        ["All is well."],
    ]


async def test_retrying_a_failed_run_that_was_steered_repeats_no_call(db, node):
    looks, errors = [], [ModelError("auth")]

    @tool
    async def look() -> str:
        looks.append(await (await lane_of(runtime)).steer("Be brief.", request_id="from an operator"))
        return "Seen."

    def script(request):
        if request.messages[-1].text == "Hi":
            return ToolCall("look")
        if errors:
            raise errors.pop()
        return "Done."

    async with open_door(db, scripted(script, look)) as (runtime, client):
        chat = await node.use_chat(client)
        assert (await chat.do("sendMessage", {"text": "Hi"}))["error"]
        assert (shown(await chat.do("regenerate"))[-1], len(looks)) == ("Done.", 1)


async def test_pages_go_on_once_an_operator_has_settled_an_unknown_outcome(db, node):
    @tool(timeout=0.05, recover="ask")
    async def pay() -> str:
        await anyio.sleep_forever()

    async def settle(id):
        lane = await (await runtime.session(id)).lane()
        [request] = await lane.pending()
        await (await lane.settle(request.id, Done("Paid."))).result()

    async with open_door(db, scripted([ToolCall("pay"), "Done."], pay)) as (runtime, client):
        chat = await node.use_chat(client)
        page = await chat.do("sendMessage", {"text": "Hi"})
        assert (shown(page), page["requests"]) == ([("pay", "input-available", None)], 1)
        assert page["messages"][-1]["metadata"]["status"] == "waiting"
        await settle("t")
        assert shown((await reload(node, client))[1]) == [("pay", "output-available", "Paid."), "Done."]

        agent = await node.ag_ui(client, id="u")
        page = await say(agent, "Hi")
        claim = {"threadId": "u", "runId": "r", "resume": resolving(page, {"approved": True})}
        assert (await client.post("ag-ui", json=claim)).status_code == 400
        # The client runs again only with an entry for each interrupt, and an empty one asks how it stands.
        page = await agent.do("runAgent", {"resume": resolving(page, {})})
        assert outcome(page)["interrupts"][0]["reason"] == "outcome"
        await settle("u")
        page = await agent.do("runAgent", {"resume": resolving(page, {})})
        assert contents(page) == ["Hi", "", "Paid.", "Done."]


async def test_a_stream_stays_open_while_its_run_waits_in_line(db, node):
    model = Halting(["One moment."], "One")
    quota = Quota("turns", per=None, concurrent=1)
    async with door_with_quota(db, Agent(model=model), quota) as (runtime, client):
        first, second = await node.use_chat(client, id="first"), await node.use_chat(client)
        third = await node.ag_ui(client, id="u", messages=[{"id": "m1", "role": "user", "content": "Hi"}])
        await first.begin("sendMessage", {"text": "Hi"})
        await first.until("One")
        await second.begin("sendMessage", {"text": "Hi"})
        await third.begin("runAgent")
        while (await runtime.quota_usages())[0].waiting < 2:
            await anyio.sleep(0.01)
        joiner = await node.ag_ui(client, id="u")
        await joiner.begin("runAgent")
        await joiner.until("Hi")
        model.go_on.set()
        assert shown(await second.settle()) == ["One moment."]
        assert contents(await third.settle()) == contents(await joiner.settle()) == ["Hi", "One moment."]


async def test_a_run_over_its_quota_fails_as_budget_whatever_metadata_the_client_sends(db, node):
    claims = {"tenant": "rich", "account": "best"}
    async with door_with_quota(db, scripted(echo), Quota("none", per="tenant", tokens=0)) as (
        runtime,
        client,
    ):
        for id in "tu":
            await runtime.session(id, metadata={"tenant": "poor"})
        sent = body(text("Hi"), metadata=claims)
        sent["messages"][0]["metadata"] = claims
        assert '"code":"budget"' in (await client.post("ai-sdk", json=sent)).text
        assert "quota" in (await reload(node, client))[1]["messages"][-1]["metadata"]["error"]
        page = await say(await node.ag_ui(client, id="u"), "Hi", forwardedProps={"metadata": claims})
        assert (page["events"][-1]["type"], page["events"][-1]["code"]) == ("RUN_ERROR", "budget")
        assert [run.metadata for run in await runtime.runs()] == [{}, {}]


async def test_threads_that_the_release_stored_go_on_through_both_routes(tmp_path, node, release):
    database, paid, held = tmp_path / "old.db", [], {}
    async with release.run(Path(__file__).with_name("released_server.py"), database, TOKEN) as process:
        async with Client(f"http://127.0.0.1:{await process.hear()}") as client:
            for id in "tu":
                agent = await node.ag_ui(client, id=id)
                await say(agent, "Hi")
                held = await say(agent, "Refund")
        await process.tell("stop")
        await process.exit_status()

    model = ScriptedModel(["Hello.", REFUND, "Done.", "Bye."])
    async with open_door(database, Agent(model=model, tools=[refunding(paid)])) as (_, client):
        agent = await node.ag_ui(client, id="u", messages=held["messages"])
        page = await agent.do("runAgent", {"resume": resolving(held, {"approved": True})})
        so_far = ["Hi", "Hello.", "Refund", "", "refunded 5", "Done."]
        assert contents(page) == so_far
        for _ in range(2):
            assert contents(await agent.do("runAgent")) == so_far
        assert contents(await say(agent, "Thanks")) == [*so_far, "Thanks", "Bye."]

        chat, page = await reload(node, client)
        assert texts(await decide(chat, page, True)) == ["Hi", "Hello.", "Refund", "Done."]
        edit = {"text": "Hey", "messageId": page["messages"][0]["id"]}
        assert texts(await chat.do("sendMessage", edit)) == ["Hey", "Hello."]
    assert paid == [5, 5]
