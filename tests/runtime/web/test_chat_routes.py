"""Who may use the chat protocols: from a host's own routes, and under `create_app`'s rules."""

import pytest
from starlette.applications import Starlette
from starlette.routing import Route

from lanework.runtime import UsageError, open_runtime
from lanework.runtime.web import ag_ui_response, ai_sdk_response, create_app
from tests.runtime.web.chat_agents import echo, refunding, scripted
from tests.runtime.web.serving import Client, open_door, serving
from tests.runtime.web.use_chat import REFUND, body, decide, shown, text
from tests.support import both_loops


@both_loops
async def test_a_hosts_route_keeps_a_thread_to_its_owner(db, node):
    async def run_agent(request):
        return ag_ui_response(request, runtime, owner={"user": request.headers["user"]})

    app = Starlette(routes=[Route("/ag-ui", run_agent, methods=["POST"])])
    async with (
        open_runtime(db, scripted(["Hello."])) as runtime,
        serving(app) as address,
        Client(address, {"user": "other"}) as client,
    ):
        messages = [{"id": "m1", "role": "user", "content": "Hi"}]
        agent = await node.ag_ui(client, headers={"user": "own"}, messages=messages)
        assert (await agent.do("runAgent"))["messages"][-1]["content"] == "Hello."
        response = await client.post("ag-ui", json={"threadId": "t", "runId": "r", "messages": []})
        assert response.status_code == 403


async def test_a_hosts_route_chooses_the_agent_and_the_metadata_and_names_who_decides(db, node):
    async def chat(request):
        options = {"agent": "clerk", "metadata": {"chat": (await request.json())["id"]}, "by": "user-1"}
        response = ai_sdk_response(request, runtime, owner={"user": 1}, **options)
        response.set_cookie("seen", "yes")
        return response

    app = Starlette(routes=[Route("/chat", chat, methods=["POST"])])
    agents = scripted(echo), scripted([REFUND, "Done."], refunding([]), name="clerk")
    async with open_runtime(db, *agents) as runtime, serving(app) as address, Client(address) as client:
        page = await node.use_chat(client, path="chat")
        assert shown(await decide(page, await page.do("sendMessage", {"text": "Hi"}), True))[-1] == "Done."
        session = await runtime.session("t")
        assert (await session.metadata(), (await runtime.runs())[0].metadata) == ({"user": 1}, {"chat": "t"})
        assert [event.by for event in await session.past_events() if event.type == "approval_resolved"] == [
            "user-1"
        ]
        assert (await client.post("chat", json=body(text("Hi")) | {"id": "u"})).cookies["seen"] == "yes"


async def test_authorize_is_asked_about_each_change(db):
    def no_branches(request, access):
        return access.method != "lane.navigate"

    async with open_door(db, scripted(echo), authorize=no_branches) as (_, client):
        assert (await client.post("ai-sdk", json=body(text("Hi")))).status_code == 200
        assert (await client.post("ai-sdk", json=body(text("Ho"), messageId="m1"))).status_code == 403
    async with open_door(db, read_only=True) as (_, client):
        assert len((await client.get("ai-sdk/t/messages")).json()) == 2
        assert (await client.post("ai-sdk", json=body(text("Ho"), id="m2"))).status_code == 403
        assert (await client.delete("ai-sdk/t/stream")).status_code == 403


@pytest.mark.parametrize("options", [{"client_tools": "paint"}, {"client_tool_timeout": 0}])
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        create_app(lambda request: None, token="t", **options)
