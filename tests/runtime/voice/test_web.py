"""The websocket route, from a client of another library, and the example's page in Chromium."""

import contextlib
import json
import os
import runpy

import anyio
import pytest
import uvicorn
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from lanework.hooks import before_input
from lanework.providers import UsageError
from lanework.runtime.voice import ScriptedVoice
from lanework.runtime.web import create_app, visit
from lanework.runtime.web import server as web_server
from tests.examples.test_examples import EXAMPLES
from tests.runtime.voice.desk import agent_with, all_stored, desk, history, realtime, stored
from tests.runtime.voice.strict_server import SECOND, until
from tests.runtime.web.serving import TOKEN, serving

BEARER = {"authorization": f"Bearer {TOKEN}"}


def talk(address, *messages, query="session=s", headers=BEARER, until_type=None):
    """Send the messages, hang up at the first final reply, and return all that came."""
    came, url = [], f"{address.replace('http', 'ws')}/voice?{query}"
    with (
        connect(url, additional_headers=headers, proxy=None) as socket,
        contextlib.suppress(ConnectionClosed),
    ):
        while True:
            message = socket.recv(30)
            came.append(event := message if isinstance(message, bytes) else json.loads(message))
            if isinstance(event, bytes):
                continue
            if event["type"] == until_type:
                break
            for each in messages if event["type"] == "started" else ():
                socket.send(json.dumps(each) if isinstance(each, dict) else each)
            if event.get("final") and event["role"] == "assistant":
                socket.send('{"type": "hang_up"}')
    return came


async def talking(*arguments, **options):
    return await anyio.to_thread.run_sync(lambda: talk(*arguments, **options))


def types(came):
    return [each["type"] for each in came if isinstance(each, dict)]


@contextlib.asynccontextmanager
async def on_uvicorn(app):
    with web_server.listen("127.0.0.1", 0) as listener:
        running = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="wsproto"))
        async with anyio.create_task_group() as tasks:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            tasks.start_soon(running.serve, [listener])
            yield address
            running.should_exit = True


@pytest.mark.parametrize(("loop", "serve"), [("trio", serving), ("asyncio", on_uvicorn)])
def test_a_call_over_the_websocket_outlasts_bad_messages(db, loop, serve):
    async def main():
        async with desk(db) as lane:
            async with serve(
                create_app(lane.runtime, token=TOKEN, voice=ScriptedVoice(["Hi there."]))
            ) as address:
                bad = [b"odd", "{", {"type": "dance"}, {"type": "played", "stream": "a", "samples": -1}]
                came = await talking(address, *bad, ScriptedVoice.speech("Hello."))
            assert (came[0]["sample_rate"], came[-1]["reason"]) == (24_000, "hang_up")
            assert (types(came).count("rejected"), types(came).count("audio")) == (4, 1)
            assert sum(len(each) for each in came if isinstance(each, bytes)) == 9 * 2400
            assert await history(lane) == ["user: Hello.", "assistant: Hi there."]

    anyio.run(main, backend=loop)


async def test_the_route_is_behind_the_apps_own_checks(db):
    asked = []

    def authorize(request, access):
        asked.append((access.method, access.writes, request.cookies.get("login")))
        return access.session == "s"

    async with desk(db) as lane:
        app = create_app(lane.runtime, token=TOKEN, authorize=authorize, voice=ScriptedVoice())
        async with serving(app) as address:
            with pytest.raises(InvalidStatus, match="403"):
                await talking(address, headers=BEARER | {"origin": "https://elsewhere.example"})
            for options, kind in [
                ({"headers": {}}, "unauthorized"),
                ({"query": "session=other", "headers": BEARER | {"cookie": "login=ada"}}, "forbidden"),
                ({"query": "lane=main"}, "invalid_params"),
            ]:
                [refusal] = await talking(address, **options)
                assert refusal["error"]["data"]["type"] == kind
        assert asked == [("voice.open", True, "ada")]
        async with serving(
            create_app(lane.runtime, token=TOKEN, read_only=True, voice=ScriptedVoice())
        ) as address:
            assert "read-only" in (await talking(address))[0]["error"]["message"]
        async with serving(create_app(lane.runtime, token=TOKEN)) as address:
            with pytest.raises(InvalidStatus):
                await talking(address)
        assert (await all_stored(lane, "voice_start"), len(await lane.runtime.sessions())) == ([], 1)
        with pytest.raises(UsageError, match="'duration', which is no option"):
            create_app(lane.runtime, token=TOKEN, voice=ScriptedVoice(), voice_options={"duration": 1})


async def test_a_call_ends_when_its_client_leaves_floods_or_loses_its_right(db, monkeypatch):
    monkeypatch.setattr(visit, "KEEP_ALIVE", 0.05)
    allowed = [True]
    async with desk(db) as lane:
        app = create_app(lane.runtime, authorize=lambda request, access: allowed[0], voice=ScriptedVoice())
        async with serving(app) as address:
            [started] = await talking(address, until_type="started")
            await stored(lane, "voice_end", run=started["id"])
            assert (
                "longer than the limit" in (await talking(address, bytes(2**20 + 2)))[-1]["error"]["message"]
            )

            async def revoke():
                await stored(lane, "entry_added")
                allowed[0] = False

            async with anyio.create_task_group() as tasks:
                tasks.start_soon(revoke)
                came = await talking(address, {"type": "text", "text": "Hello."})
            assert came[-1]["error"]["data"]["type"] == "forbidden"
        assert len(await all_stored(lane, "voice_end")) == 3


def test_the_examples_page_holds_a_call_with_a_microphone_and_a_barge_in(db, server):
    from playwright.async_api import async_playwright, expect

    from tests.runtime.web.inspector.desk import CHROMIUM, FLAGS, MARKUP

    if CHROMIUM is None:
        pytest.skip("It needs chromium.")
    example = runpy.run_path(str(EXAMPLES / "voice_app.py"))
    fake_microphone = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    long_reply = "Welcome. " + "We have many tables. " * 20

    async def use(page, lane, address):
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        await page.goto(f"{address}/#token={TOKEN}")
        await page.get_by_role("button", name="Call").click()
        peer = await server.peer()
        await until(lambda: len(peer.audio) > SECOND and any(peer.audio))
        peer.hear(MARKUP)
        await peer.reply(long_reply, seconds=30)
        async with lane.frames() as frames:
            async for frame in frames:
                if frame.get("partial") or frame.get("view", {}).get("partial"):
                    break
        peer.hear("A table for two.")
        assert 500 < (await peer.expect("conversation.item.truncate"))["audio_end_ms"] < 25_000
        await peer.reply(None, ("book", {"seats": 2}))
        await peer.reply("Booked.", seconds=0.1)
        await expect(page.locator("#turns p")).to_have_count(4, timeout=30_000)
        shown = await page.locator("#turns p").all_text_contents()
        if folder := os.environ.get("LANEWORK_SCREENSHOTS"):
            await page.screenshot(path=f"{folder}/voice.png")
        inspector = await page.context.new_page()
        await inspector.goto(f"{address}/agents/#token={TOKEN}&session=bookings")
        await expect(inspector.locator("#transcript")).to_contain_text("A table for two.", timeout=30_000)
        await inspector.locator("#composer textarea").fill("Offer dessert.")
        await inspector.get_by_role("button", name="Steer").click()
        await until(lambda: ("user", "Offer dessert.") in peer.conversation)
        if folder:
            await inspector.screenshot(path=f"{folder}/voice-inspector.png")
        await page.get_by_role("button", name="Hang up").click()
        await expect(page.get_by_role("status")).to_have_text("The call has ended (hang_up).", timeout=30_000)
        assert (shown[0], shown[2:], errors) == (MARKUP, ["A table for two.", "Booked."], [])
        assert long_reply.startswith(shown[1]) and len(shown[1]) < len(long_reply) - 40
        assert (await history(lane))[1:5] == [
            f"assistant: {shown[1]}",
            "user: A table for two.",
            "assistant: book()",
            "result: A table for 2 is booked.",
        ]

    async def main():
        async with desk(db, example["agent"]) as first, async_playwright() as playwright:
            lane = await (await first.runtime.session("bookings")).lane()
            browser = await playwright.chromium.launch(
                executable_path=CHROMIUM, args=[*FLAGS, *fake_microphone]
            )
            async with (
                on_uvicorn(example["make_app"](first.runtime, realtime(server), TOKEN)) as address,
                browser,
            ):
                with anyio.fail_after(90):
                    await use(await (await browser.new_context()).new_page(), lane, address)

    anyio.run(main)


async def test_audio_does_not_wait_behind_typed_text(db, server):
    go = anyio.Event()

    @before_input
    async def slow(given):
        await go.wait()

    async def let_go_once_audio_is_through():
        peer = await server.peer()
        await until(lambda: peer.audio)
        go.set()

    async with desk(db, agent_with(hooks=[slow])) as lane:
        app = create_app(lane.runtime, token=TOKEN, voice=realtime(server))
        async with serving(app) as address, anyio.create_task_group() as tasks:
            tasks.start_soon(let_go_once_audio_is_through)
            await talking(address, {"type": "text", "text": "Hello."}, b"\1\1", {"type": "hang_up"})
        assert await history(lane) == ["user: Hello."]
