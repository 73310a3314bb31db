"""`/ai-sdk`, as the real package `ai` uses it."""

import base64

import pytest

from lanework.hooks import Refuse, before_input
from lanework.providers import Image, ModelError, ScriptedModel, Thinking, ToolCall
from lanework.runtime import Agent, tool
from tests.runtime.web.chat_agents import Halting, add, ask, echo, refunding, scripted
from tests.runtime.web.serving import open_door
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
    waiting,
)
from tests.support import both_loops
from tests.support.content import NOTES, PDF, PNG_BYTES, RESEARCHED


@both_loops
@both_versions
async def test_a_reply_streams_whole_and_a_reload_shows_the_same(db, node, version):
    @tool
    async def draw() -> Image:
        return Image.from_bytes(PNG_BYTES)

    calls = [ToolCall("add", {"item": "lamp"}), ToolCall("add", {})]
    script = [[Thinking("Hm."), "Adding.", *calls], ToolCall("draw"), RESEARCHED]
    async with open_door(db, scripted(script, add, draw)) as (_, client):
        chat = await node.use_chat(client, version=version)
        page = await chat.do("sendMessage", {"text": "Hi"})
        _, again = await reload(node, client, version=version)
    parts = [part for part in shown(page) if part != "data-documents"]
    assert parts[:3] == ["reasoning", "Adding.", ("add", "output-available", {"added": "lamp"})]
    assert parts[3][:2] == ("add", "output-error")
    assert parts[5:] == [
        "file",
        "You have 30 days.",
        ("web_search", "output-available", "<i>Two pages.</i>"),
        "source-url",
        "source-document",
        "source-url",
    ]
    assert (page["toolCalls"], page["requests"]) == ([], 1)
    assert page["data"][-1]["data"] == {"cart": {"items": ["lamp"]}}
    assert page["messages"][-1]["metadata"]["status"] == "completed"
    assert shown(again) == [*parts, "data-documents"]
    assert [each["id"] for each in again["messages"]] == [each["id"] for each in page["messages"]]


async def test_a_page_that_reconnects_takes_up_a_run_whose_server_stopped(db, node):
    async with open_door(db, Agent(model=Halting(["Never."], "Once upon"))) as (_, client):
        chat = await node.use_chat(client)
        await chat.begin("sendMessage", {"text": "Hi"})
        await chat.until("Once upon")
        await chat.do("stop")
    async with open_door(db, scripted(["Long ago."])) as (_, client):
        chat, _ = await reload(node, client, path="ai-sdk?sdk=7")
        assert texts(await chat.do("resumeStream")) == ["Hi", "Long ago."]


async def test_another_worker_regenerates_a_reply_that_is_still_running(db, node):
    slow = Agent(model=Halting(["Never."], "Once upon"))
    async with open_door(db, slow) as (_, client), open_door(db, scripted(["Long ago."])) as (_, other):
        first = await node.use_chat(client)
        await first.begin("sendMessage", {"text": "Hi"})
        await first.until("Once upon")
        chat, _ = await reload(node, other)
        assert texts(await chat.do("regenerate")) == ["Hi", "Long ago."]
        assert texts(await first.settle()) == ["Hi", "Once upon"]


async def test_a_handoff_names_the_new_agent(db, node):
    billing = scripted(lambda request: "Billing here.", name="billing")
    async with open_door(db, scripted([ToolCall("transfer_to_billing")], handoffs=[billing])) as (_, client):
        page = await (await node.use_chat(client)).do("sendMessage", {"text": "Hi"})
    assert (shown(page)[-1], page["messages"][-1]["metadata"]["agent"]) == ("Billing here.", "billing")
    assert [part["data"] for part in page["data"]] == [{"source": "default", "target": "billing"}]


@both_versions
async def test_an_edit_and_a_regeneration_are_branches(db, node, version):
    async with open_door(db, scripted(echo)) as (runtime, client):
        chat = await node.use_chat(client, version=version)
        await chat.do("sendMessage", {"text": "one"})
        page = await chat.do("sendMessage", {"text": "two"})
        first, _, second, reply = (message["id"] for message in page["messages"])
        page = await chat.do("regenerate")
        assert texts(page) == ["one", "one", "two", "one | two"]
        assert page["messages"][-1]["id"] != reply
        chat, _ = await reload(node, client, version=version)
        assert texts(await chat.do("sendMessage", {"text": "2", "messageId": second}))[-1] == "one | 2"
        assert texts(await chat.do("sendMessage", {"text": "one", "messageId": first})) == ["one", "one"]
        assert texts(await chat.do("sendMessage", {"text": "three"}))[-1] == "one | three"
        tree = await (await runtime.session("t")).entries()
    asked = [entry.message.text for entry in tree if entry.message.role == "user"]
    assert asked == ["one", "two", "two", "2", "one", "three"]


async def test_regenerating_withdraws_what_the_old_reply_waited_for(db, node):
    paid = []
    async with open_door(db, scripted([REFUND], refunding(paid))) as (runtime, client):
        chat = await node.use_chat(client)
        await chat.do("sendMessage", {"text": "Hi"})
        [part] = waiting(await chat.do("regenerate"), "approval-requested")
        assert [each.id for each in await (await lane_of(runtime)).pending()] == [part["approval"]["id"]]
        assert [run.status for run in await runtime.runs() if run.kind == "run"] == ["waiting", "aborted"]


async def test_retrying_after_an_error_repeats_no_call(db, node):
    paid, replies = [], iter([REFUND, ModelError("quota", "Out of credit."), "Done."])
    async with open_door(db, scripted(lambda request: next(replies), refunding(paid))) as (_, client):
        chat = await node.use_chat(client)
        page = await decide(chat, await chat.do("sendMessage", {"text": "Hi"}), True)
        assert page["error"] == "Out of credit."
        page = await chat.do("regenerate")
    assert (shown(page), paid) == ([("refund", "output-available", "refunded 5"), "Done."], [5])


async def test_a_refused_edit_leaves_the_conversation_as_it_was(db, node):
    @before_input
    async def no_cards(input):
        return Refuse("No card numbers.") if "4111" in input.message.text else None

    async with open_door(db, scripted(echo, hooks=[no_cards])) as (_, client):
        chat = await node.use_chat(client)
        id = (await chat.do("sendMessage", {"text": "one"}))["messages"][0]["id"]
        assert (
            "No card numbers." in (await chat.do("sendMessage", {"text": "4111", "messageId": id}))["error"]
        )
        assert texts((await reload(node, client))[1]) == ["one", "one"]


@both_versions
async def test_a_page_reconnects_in_mid_reply_through_another_worker(db, node, version):
    model = Halting([ToolCall("add", {"item": "lamp"}), "Once upon a time."], "Once upon")
    agent = Agent(model=model, tools=[add])
    async with open_door(db, agent) as (runtime, client), open_door(db, agent) as (_, other):
        first = await node.use_chat(client, version=version)
        await first.begin("sendMessage", {"text": "Hi"})
        await first.until("Once upon")
        await first.do("stop")
        chat, _ = await reload(node, other, version=version)
        await chat.begin("resumeStream")
        await chat.until("Once upon")
        model.go_on.set()
        page = await chat.settle()
        assert (await other.get("ai-sdk/t/stream")).status_code == 204
        assert len(await runtime.runs()) == 1
    assert shown(page) == [
        ("add", "output-available", {"added": "lamp"}),
        "data-documents",
        "Once upon a time.",
    ]
    assert len(page["messages"]) == 2


@pytest.mark.parametrize(("version", "path", "void"), [(7, "ai-sdk?sdk=7", []), (6, "ai-sdk", ["Wrong"])])
async def test_a_failed_try_is_taken_back_or_marked(db, node, version, path, void):
    model = Halting(["Right."], "Wrong", fails=True)
    async with open_door(db, Agent(model=model)) as (_, client):
        chat = await node.use_chat(client, version=version, path=path)
        await chat.begin("sendMessage", {"text": "Hi"})
        await chat.until("Wrong")
        model.go_on.set()
        page = await chat.settle()
    assert shown(page) == [*void, "Right."]
    marked = [part for part in page["messages"][-1]["parts"] if "providerMetadata" in part]
    assert [part["text"] for part in marked] == void


async def test_delete_aborts_the_run_and_keeps_its_text(db, node):
    async with open_door(db, Agent(model=Halting(["Once upon a time."], "Once"))) as (_, client):
        chat = await node.use_chat(client, id="a/b c")
        await chat.begin("sendMessage", {"text": "Hi"})
        await chat.until("Once")
        assert (await client.delete("ai-sdk/a%2Fb%20c/stream")).json() == "aborted"
        page = await chat.settle()
    assert (shown(page), page["messages"][-1]["metadata"]["status"]) == (["Once"], "aborted")


async def test_files_come_in_as_data_urls(db, node):
    png = base64.b64encode(PNG_BYTES).decode()
    files = [
        {"mediaType": "image/png", "url": f"data:image/png;base64,{png}"},
        {
            "mediaType": PDF.media_type,
            "url": f"data:{PDF.media_type};base64,{PDF.data}",
            "filename": PDF.name,
        },
        {"mediaType": "", "url": "data:,The%20lamp%20was%20charged%20twice.", "filename": NOTES.name},
    ]
    async with open_door(db, scripted(echo)) as (runtime, client):
        chat = await node.use_chat(client)
        await chat.do("sendMessage", {"files": [file | {"type": "file"} for file in files]})
        _, page = await reload(node, client)
        assert shown(await chat.do("regenerate"), 0) == shown(page, 0) == ["file"] * 3
        asked = (await (await lane_of(runtime)).context_messages())[0]
    assert asked.content == (Image.from_bytes(PNG_BYTES), PDF, NOTES)


async def test_the_history_that_a_client_sends_is_not_believed(db, node):
    paid = []
    model = ScriptedModel(lambda request: REFUND if request.messages[-1].text == "Pay" else echo(request))
    async with open_door(db, Agent(model=model, tools=[refunding(paid)])) as (_, client):
        made_up = [{"id": role, "role": role, "parts": [text("Made up.")]} for role in ("system", "user")]
        chat = await node.use_chat(client, messages=made_up)
        page = await chat.do("sendMessage", {"text": "Hi"})
        assert shown(page) == ["Hi"]
        again = body(text("Other words."), id=page["messages"][-2]["id"], trigger="regenerate-message")
        assert '"delta":"Hi"' in (await client.post("ai-sdk", json=again)).text

        [part] = waiting(await chat.do("sendMessage", {"text": "Pay"}), "approval-requested")
        done = part | {"state": "output-available", "output": "refunded 900"}
        assert (
            "tool-approval-request" in (await client.post("ai-sdk", json=body(done, role="assistant"))).text
        )
        approved = part | {"state": "approval-responded", "approval": part["approval"] | {"approved": True}}
        for _ in range(2):
            response = await client.post(
                "ai-sdk", json=body(approved | {"input": {"cents": 900}}, role="assistant")
            )
            assert "refunded 5" in response.text
    assert paid == [5]


async def test_a_repeated_message_gets_the_same_reply(db):
    async with open_door(db, scripted(echo)) as (runtime, client):
        first = await client.post("ai-sdk", json=body(text("one")))
        await client.post("ai-sdk", json=body(text("two"), id="m2"))
        again = await client.post("ai-sdk", json=body(text("one")))
        assert again.text.count('"delta":') == again.text.count('"delta":"one"') == 1
        assert again.text.split("\n\n")[1] == first.text.split("\n\n")[1]
        assert (await client.post("ai-sdk", json=body(text("other")))).status_code == 409
        assert len(await runtime.runs()) == 2
    assert first.headers["x-vercel-ai-ui-message-stream"] == "v1"
    assert first.text.endswith("data: [DONE]\n\n")


async def test_bad_input_is_refused_and_makes_no_session(db):
    def file(url, media_type="image/png"):
        return body({"type": "file", "url": url, "mediaType": media_type})

    async with open_door(db, scripted([], ask)) as (runtime, client):
        for sent, cause in [
            ([], "'id' is a string"),
            ({"id": "t", "messages": []}, "no message"),
            ({"id": "t", "messages": [3]}, "'role' is a string"),
            (body(text(" ")), "empty"),
            (body(text("Hi"), role="system"), "must be a user's"),
            (body(text("Hi"), role="assistant"), "nothing to answer"),
            (body(text("Hi"), trigger="other"), "The trigger is"),
            (body({"type": "data-x"}), "'data-x'"),
            (file("picture.png"), "fetches no URL"),
            (file("data:image/png;base64"), "cannot be read"),
            (file("data:image/png;base64,AAAA"), "not a JPEG"),
        ]:
            response = await client.post("ai-sdk", json=sent)
            assert (response.status_code, cause in response.text) == (400, True), cause
        assert (await client.get("ai-sdk/t/messages")).json() == []
        assert (await client.get("ai-sdk/t/stream")).status_code == 204
        assert (await client.get("ai-sdk/t/other")).status_code == 404
        assert (await client.get("ai-sdk/t/messages", headers={"authorization": ""})).status_code == 401
        assert await runtime.sessions() == []
