import runpy
import signal
import socket
import subprocess
import sys
from pathlib import Path

import anyio
import httpx2
import pytest
import trio.testing
from click.testing import CliRunner
from starlette.applications import Starlette
from starlette.routing import Mount

from lanework.lanes import fold_frame
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, UsageError, client_tool, open_runtime
from lanework.runtime.cli import main
from lanework.runtime.web import create_app, visit
from tests.runtime.rpc.host import SCHEMA, Refused, conforms
from tests.runtime.web.serving import TOKEN, Client, open_door, serving
from tests.support import both_loops

ECHO = Agent(model=ScriptedModel(lambda request: f"Re: {request.messages[-1].text}"))
INFO = {"jsonrpc": "2.0", "id": 1, "method": "protocol.info"}
HTTP_METHODS = sorted(name for name, each in SCHEMA["methods"].items() if "http" in each["doors"])


def calls_on(session):
    """A well-formed call of every method that names a session."""
    samples = {"metadata": {"user": "b"}, "usage": {}, "done": True}
    for method in HTTP_METHODS:
        shape = SCHEMA["$defs"][f"{method}.params"]
        if "session" in shape["properties"]:
            yield method, {name: samples.get(name, "x") for name in shape["required"]} | {"session": session}


async def refusal_of(client, method, **params):
    with pytest.raises(Refused) as refusal:
        await client.call(method, **params)
    return refusal.value


@both_loops
async def test_it_works_under_any_prefix(db):
    async with open_runtime(db, ECHO) as runtime:
        app = Starlette(routes=[Mount("/a/{name}", routes=[Mount("/b", create_app(runtime, token=TOKEN))])])
        async with serving(app) as address, Client(f"{address}/a/x/b/") as client:
            assert (await client.call("protocol.info"))["methods"] == HTTP_METHODS
            assert (await client.call("lane.prompt", session="a/b ü", content="Hi"))["text"] == "Re: Hi"
            page = await client.get(f"{address}/a/x/b", follow_redirects=True)
            assert (page.url.path, page.status_code) == ("/a/x/b/", 200)
            assert "default-src 'none'" in page.headers["content-security-policy"]
            assert (await client.get("static/main.js")).headers["content-type"].startswith("text/javascript")
            assert (await client.get("static/app.py")).status_code == 404
            async with client.events("frames", params={"session": "a/b ü"}) as frames:
                assert len((await anext(frames))["view"]["entries"]) == 2


async def test_the_gate_checks_token_host_origin_type_and_size(db):
    options = {"allowed_origins": ["https://app.test"], "max_body_bytes": 2000}
    async with open_door(db, ECHO, **options) as (_, client):
        own = str(client.base_url).rstrip("/")
        for headers, status in [
            ({"authorization": ""}, 401),
            ({"authorization": f"Bearer {TOKEN}x"}, 401),
            ({"authorization": "Bearer ü".encode()}, 401),
            ({"host": "other.test"}, 403),
            ({"host": "localhost.other.test"}, 403),
            ({"host": "localhost:1@other.test"}, 403),
            ({"origin": "http://other.test"}, 403),
            ({"origin": "http://127.0.0.1:1"}, 403),
            ({"origin": "null"}, 403),
            ({"origin": own}, 200),
            ({"origin": "https://app.test"}, 200),
            ({"host": "[::1]:80", "authorization": f"bearer {TOKEN}"}, 200),
            ({"content-type": "text/plain"}, 415),
        ]:
            assert (await client.post("rpc", json=INFO, headers=headers)).status_code == status, headers
        assert (await client.post("rpc", content=b"unread")).headers["connection"] == "close"
        for method, path in [("GET", "frames"), ("GET", "events"), ("POST", "ag-ui")]:
            assert (await client.request(method, path, headers={"authorization": ""})).status_code == 401
            assert (await client.request(method, path, headers={"origin": "null"})).status_code == 403
        assert (await client.get("", headers={"host": "other.test"})).status_code == 403
        preflight = {"origin": "https://app.test", "access-control-request-method": "POST"}
        assert (await client.options("rpc", headers=preflight)).status_code == 200
        for body, status, name in [
            (b"{", 400, "parse_error"),
            (b"[" * 201 + b"]" * 201, 400, "limit_exceeded"),
            (b" " * 2001, 413, "limit_exceeded"),
        ]:
            response = await client.post("rpc", content=body, headers={"content-type": "application/json"})
            assert (response.status_code, response.json()["error"]["data"]["type"]) == (status, name)
        for query, status in [("", 400), ("session=s&window=-1", 404), ("session=s&x=1", 400)]:
            assert (await client.get(f"frames?{query}")).status_code == status
        assert (
            await client.post("rpc", json={"jsonrpc": "2.0", "method": "protocol.info"})
        ).status_code == 204


async def test_refusing_a_long_body_ends_its_request(db):
    ended = anyio.Event()

    async def late_app(scope, receive, send):
        if scope["type"] == "http":
            await trio.testing.wait_all_tasks_blocked(0.05)
        await create_app(lambda request: None, token=TOKEN)(scope, receive, send)
        if scope["type"] == "http":
            ended.set()

    async with serving(late_app) as address:
        async with await anyio.connect_tcp("127.0.0.1", int(address.rpartition(":")[2])) as stream:
            head = b"POST /rpc HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
            await stream.send(head + b"1\r\nx\r\n" * 100)
            assert (await stream.receive()).startswith(b"HTTP/1.1 401")
        with anyio.fail_after(30):
            await ended.wait()


def test_bad_options_are_refused():
    for options, words in [
        ({}, "token=, authorize= or both"),
        ({"token": ""}, "non-empty"),
        ({"token": "t", "allowed_hosts": ["localhost:80"]}, "exact host"),
        ({"token": "t", "allowed_origins": ["*"]}, "exact origin"),
    ]:
        with pytest.raises(UsageError, match=words):
            create_app(lambda request: None, **options)
    with pytest.raises(UsageError, match="open Runtime"):
        create_app(open_runtime(":memory:"), token="t")


async def test_without_an_agent_nothing_changes(db):
    async with open_runtime(db, ECHO) as runtime:
        await (await (await runtime.session("s")).lane()).prompt("Hi")
    async with open_door(db) as (runtime, client):
        before = await runtime.sessions()
        refused = set()
        for method, params in [*calls_on("s"), ("session.open", {}), ("runtime.resume_all", {})]:
            try:
                await client.call(method, **params)
            except Refused as refusal:
                refused |= {method} if refusal.type == "read_only" else set()
        assert refused >= {"lane.submit", "lane.approve", "lane.abort", "session.fork", "session.delete"}
        run = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hi"}]}
        assert (await client.post("ag-ui", json=run)).status_code == 403
        assert len(await client.call("lane.entries", session="s")) == 2
        assert await runtime.sessions() == before


async def test_a_read_only_server_with_an_agent_takes_up_no_work(db):
    async with open_runtime(db) as sender:
        submission = await (await (await sender.session("s")).lane()).submit("Hi")
    async with open_door(db, ECHO, read_only=True) as (_, client):
        for method, params in [
            ("lane.result", {"id": submission.id}),
            ("lane.wait", {}),
            ("lane.resume", {}),
        ]:
            assert (await refusal_of(client, method, session="s", **params)).type == "read_only"
        assert (await client.call("session.info", session="s"))["status"] == "interrupted"


async def is_owner(request, access):
    return access.metadata.get("user") == request.headers["user"]


async def test_the_hosts_callback_guards_every_method_and_stream(db):
    async with open_door(db, ECHO, token=None, authorize=is_owner) as (runtime, client):
        await (await (await runtime.session("theirs", metadata={"user": "a"})).lane()).prompt("Hi")
        before = await runtime.sessions()
        client.headers["user"] = "b"
        for method, params in calls_on("theirs"):
            assert (await refusal_of(client, method, **params)).type == "forbidden", method
        for path in ("frames", "events"):
            assert (await client.get(path, params={"session": "theirs"})).status_code == 403
        run = {"threadId": "theirs", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hi"}]}
        assert (await client.post("ag-ui", json=run)).status_code == 403
        missing = await refusal_of(client, "session.info", session="nobody")
        assert str(missing) == str(await refusal_of(client, "session.info", session="theirs")).replace(
            "theirs", "nobody"
        )
        assert await runtime.sessions() == before

        await client.call("session.open", session="mine", metadata={"user": "b"})
        await client.call("lane.prompt", session="mine", content="Hi", metadata={"topic": "x"})
        as_other = {"metadata": {"user": "a"}}
        for method, params in [
            ("session.open", {"session": "theirs", "metadata": {"user": "b"}}),
            ("session.open", as_other),
            ("session.fork", {"session": "theirs", "metadata": {"user": "b"}}),
            ("session.fork", {"session": "mine", **as_other}),
            ("session.set_metadata", {"session": "mine", **as_other}),
            ("lane.prompt", {"session": "mine", "content": "Hi", **as_other}),
            ("lane.prompt", {"session": "new", "content": "Hi", "metadata": {"user": "b"}}),
            ("runtime.sessions", {"after": "theirs"}),
            ("runtime.resume_all", {}),
            ("runtime.delete_sessions", as_other),
        ]:
            assert (await refusal_of(client, method, **params)).type == "forbidden", (method, params)
        (their_run,) = await runtime.runs(session="theirs")
        for method, params in [
            ("lane.result", {"id": their_run.id}),
            ("session.entry", {"entry_id": their_run.entry_id}),
            ("session.fork", {"at": their_run.entry_id}),
            ("lane.request_for", {"entry_id": their_run.entry_id}),
            ("lane.open", {"lane": "other", "at": their_run.entry_id}),
        ]:
            assert (await refusal_of(client, method, session="mine", **params)).type == "not_found", method
        assert (await client.call("session.fork", session="mine"))["metadata"] == {"user": "b"}

        del client.headers["user"]
        assert (await refusal_of(client, "session.info", session="mine")).type == "forbidden"


async def test_lists_and_search_page_over_what_the_caller_may_see(db):
    async with open_door(db, ECHO, authorize=is_owner) as (runtime, client):
        for id in ("b1", "b2", "a", "b3"):
            lane = await (await runtime.session(id, metadata={"user": id[0]})).lane()
            await lane.prompt("Hi")
            for _ in range(210 if id == "a" else 1):
                await lane.append_message("needle")
        client.headers["user"] = "b"

        async def ids(method, **params):
            return [row.get("session") or row["id"] for row in await client.call(method, **params)]

        assert await ids("runtime.sessions", limit=2) == ["b3", "b2"]
        assert await ids("runtime.sessions", after="b2") == ["b1"]
        assert await ids("runtime.sessions", metadata={"user": "a"}) == []
        assert await ids("runtime.runs") == ["b3", "b2", "b1"]
        assert await ids("runtime.search", text="needle", limit=2) == ["b3", "b2"]
        assert await ids("runtime.search", text="needle", offset=2) == ["b1"]


async def test_the_inbox_and_spend_count_only_what_the_caller_may_see(db):
    agent = Agent(model=ScriptedModel(lambda request: [ToolCall("locate")]), tools=[client_tool("locate")])
    async with open_door(db, agent, authorize=is_owner) as (runtime, client):
        for id in ("a1", "b1", "a2", "b2"):
            await (await (await runtime.session(id, metadata={"user": id[0]})).lane()).prompt("Hi")
        client.headers["user"] = "b"
        [first] = await client.call("runtime.inbox", limit=1)
        [second] = await client.call("runtime.inbox", after=first["cursor"])
        assert (first["session"], second["session"]) == ("b1", "b2")
        spent = await client.call("runtime.spend", per="user")
        assert ({line["key"] for line in spent}, sum(line["requests"] for line in spent)) == ({"b"}, 2)
        for method, params in [("inspector.activity", {}), ("inspector.markdown", {"texts": []})]:
            assert (await refusal_of(client, method, session="a1", **params)).type == "forbidden"


async def test_a_stream_ends_when_its_permission_does(db, monkeypatch):
    monkeypatch.setattr(visit, "KEEP_ALIVE", 0.01)
    async with open_door(db, ECHO, authorize=is_owner) as (runtime, client):
        session = await runtime.session("s", metadata={"user": "b"})
        await session.lane()
        async with client.events("frames?session=s", headers={"user": "b"}) as frames:
            await anext(frames)
            await session.set_metadata({"user": "a"})
            assert [each["data"]["type"] async for each in frames] == ["forbidden"]
            assert frames.name == "failure"


@both_loops
async def test_clients_that_reconnect_end_with_the_same_view_and_every_event(db):
    started, go_on = anyio.Event(), anyio.Event()

    async def reply(request):
        started.set()
        await go_on.wait()
        return "one two three " * 30

    async def fold_until_idle(frames, view):
        while not (view and view["run"] and view["status"] == "idle"):
            view = fold_frame(view, frame := await anext(frames))
            conforms({"subscription": 1, "frame": frame}, SCHEMA["notifications"]["frame"]["params"])
        return view

    async with open_door(db, Agent(model=ScriptedModel(reply))) as (runtime, client):
        session = await runtime.session("s")
        lane = await session.lane()
        async with client.events("frames?session=s") as steady:
            async with (
                client.events("frames?session=s") as frames,
                client.events("events?session=s") as events,
            ):
                view = fold_frame(None, await anext(frames))
                # A caller that hangs up leaves its run going.
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(lambda: client.call("lane.prompt", session="s", content="Count."))
                    await started.wait()
                    seen = [await anext(events), await anext(events)]
                    tasks.cancel_scope.cancel()
            go_on.set()
            await lane.wait()
            async with client.events("frames?session=s", headers={"last-event-id": frames.last_id}) as again:
                view = fold_frame(view, await anext(again))
                assert int(again.last_id) > int(frames.last_id)
            assert view == await fold_until_idle(steady, None)
        assert view["run"]["status"] == "completed"
        async with client.events(
            "events?session=s&after=0", headers={"last-event-id": events.last_id}
        ) as again:
            while seen[-1]["type"] != "run_end":
                seen.append(await anext(again))
        assert seen == await client.call("session.past_events", session="s", after=seen[0]["seq"] - 1)


@both_loops
async def test_the_mounted_example(db, monkeypatch):
    monkeypatch.setenv("LANEWORK_DB", str(db))
    app = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "mounted_app.py"))["app"]
    async with serving(app) as address, Client(f"{address}/agents/", {"cookie": "login=demo-1"}) as client:
        opening = INFO | {
            "method": "session.open",
            "params": {"session": "s1", "metadata": {"user": "user-1"}},
        }
        asking = INFO | {"method": "lane.prompt", "params": {"session": "s1", "content": "Hello"}}
        assert (await client.post("rpc", json=[opening, asking])).json()[1]["result"][
            "text"
        ] == "You said: Hello"
        assert (await refusal_of(client, "lane.configure", session="s1", fast=True)).type == "forbidden"
        for method, params in [
            ("lane.prompt", {"session": "s1", "content": "Hi", "metadata": {"account": "best"}}),
            ("session.open", {"metadata": {"user": "user-1", "tenant": "another"}}),
            ("session.open", {"metadata": {"user": "user-1"}, "settings": {"max_turns": 500}}),
        ]:
            assert (await refusal_of(client, method, **params)).type == "forbidden"
        client.headers["cookie"] = "login=demo-2"
        assert await client.call("runtime.sessions") == []


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
def test_the_command_serves_until_sigterm_with_a_stream_open(db, tmp_path, loop):
    (tmp_path / "plain.py").write_text(
        "from lanework.providers import ScriptedModel\nfrom lanework.runtime import Agent\n"
        "agent = Agent(model=ScriptedModel(['Hello.']))"
    )
    command = [sys.executable, "-m", "lanework.runtime.cli", "serve", "--db", db, "--port", "0"]
    command += ["--agent", f"{tmp_path}/plain.py:agent", "--loop", loop]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            address, _, token = server.stdout.readline().strip().partition("#token=")
            assert address.startswith("http://127.0.0.1:") and len(token) >= 32
            with httpx2.Client(base_url=address, trust_env=False, timeout=30) as client:
                assert client.post("rpc", json=INFO).status_code == 401
                client.headers["authorization"] = f"Bearer {token}"
                asking = INFO | {"method": "lane.prompt", "params": {"session": "s", "content": "Hi"}}
                assert client.post("rpc", json=asking).json()["result"]["text"] == "Hello."
                with client.stream("GET", "frames?session=s"):
                    server.send_signal(signal.SIGTERM)
                    assert server.wait(timeout=60) == 0
        finally:
            server.kill()
        assert server.stderr.read().splitlines() == [f"Serving {db}. Ctrl-C stops it.", "Stopped."]


def test_the_command_explains_a_missing_database_and_a_taken_port(db):
    assert "There is no database" in CliRunner().invoke(main, ["serve", "--db", str(db)]).stderr

    async def create():
        async with open_runtime(db):
            pass

    anyio.run(create)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = CliRunner().invoke(main, ["serve", "--db", str(db), "--port", str(taken.getsockname()[1])])
    assert done.exit_code == 1
    assert "Address already in use" in done.stderr
