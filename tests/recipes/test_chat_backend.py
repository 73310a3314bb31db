import contextlib
import runpy

from lanework.runtime import open_runtime
from tests.recipes.reader import Recipe
from tests.runtime.web.serving import Client, serving
from tests.runtime.web.use_chat import body, decide, shown, text, texts
from tests.support import both_loops

OWNER = {"cookie": "login=demo-1"}


@contextlib.asynccontextmanager
async def server_and_page(node):
    """Start the recipe's server, and load the chat as its page does."""
    Recipe("chat-backend")
    async with serving(runpy.run_path("chat.py")["app"]) as address, Client(address, OWNER) as client:
        stored = (await client.get("api/chat/t/messages")).json()
        yield client, await node.use_chat(client, path="api/chat?sdk=7", headers=OWNER, messages=stored)


@both_loops
async def test_an_approval_outlives_the_server_and_the_page(node):
    async with server_and_page(node) as (_, chat):
        assert shown(await chat.do("sendMessage", {"text": "Hi"})) == ["You said: Hi"]
        page = await chat.do("sendMessage", {"text": "Cancel my order"})
        assert shown(page) == [("cancel_order", "approval-requested", None)]
    async with server_and_page(node) as (_, chat):
        page = await decide(chat, await chat.do("validate"), True)
    assert texts(page) == ["Hi", "You said: Hi", "Cancel my order", "Cancelled order 7 for user-1."]


async def test_nobody_else_reaches_a_chat(node):
    async with server_and_page(node) as (client, chat):
        await chat.do("sendMessage", {"text": "Hi"})
        for cookie, status in [("login=demo-2", 403), ("", 401)]:
            headers = {"cookie": cookie}
            responses = [
                await client.post("api/chat", json=body(text("Hi")), headers=headers),
                await client.get("api/chat/t/messages", headers=headers),
                await client.get("api/chat/t/stream", headers=headers),
                await client.delete("api/chat/t/stream", headers=headers),
            ]
            assert [response.status_code for response in responses] == [status] * 4
        assert len((await client.get("api/chat/t/messages")).json()) == 2


async def test_a_run_that_nobody_drives_goes_on_when_its_page_comes_back(node):
    Recipe("chat-backend")
    async with open_runtime("lanework.db", runpy.run_path("chat.py")["agent"], auto_drive=False) as runtime:
        session = await runtime.session("t", metadata={"user": "user-1"})
        await (await session.lane()).submit("Hi")
    async with server_and_page(node) as (_, chat):
        assert texts(await chat.do("resumeStream")) == ["Hi", "You said: Hi"]
