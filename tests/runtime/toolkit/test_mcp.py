import asyncio
import http.server
import json
import os
import re
import signal
import sys
import threading

import anyio
import pytest

from lanework.hooks import after_tool
from lanework.providers import Image, ToolCall
from lanework.runtime import UsageError
from lanework.runtime.toolkit import McpError, McpServer, mcp_tools
from tests.runtime.toolkit import odd_server
from tests.runtime.toolkit.calls import agent_calling, call, results_of, resume, until
from tests.runtime.toolkit.servers import KEY, SDK_SERVER, exists, odd, quiet, serving_http
from tests.support import both_loops, die, open_lane, run_until_killed, tool_results

pytestmark = quiet


@both_loops
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_server_made_with_the_official_package(url, transport):
    where = {"url": url, "headers": KEY} if transport == "http" else {"command": SDK_SERVER}
    calls = [("add", {"a": 1, "b": 2}), ("add", {"a": "x"}), ("picture", {}), ("refuse", {})]
    events = []
    async with mcp_tools(McpServer("sdk", **where, start_timeout=90)) as tools:
        agent = agent_calling(tools, *(ToolCall(f"sdk__{name}", args) for name, args in calls))
        async with open_lane(":memory:", agent, listeners=[events.append]) as lane:
            await lane.prompt("Go.")
            added, invalid, picture, refused = await tool_results(lane)
    assert (tools[0].name, tools[0].description) == ("sdk__add", "Add two numbers.")
    assert json.loads(added.text) == added.details == {"sum": 3}
    assert invalid.is_error and invalid.text.startswith("Invalid arguments")
    assert picture.content[0].media_type == "image/png" and len(picture.content[0].data) > 2_000_000
    assert refused.is_error and "Out of stock." in refused.text
    progress = [each.progress for each in events if each.type == "tool_update"]
    assert progress == [{"progress": 1, "total": 2, "message": "adding"}]


async def test_a_refused_key_is_named(url):
    with pytest.raises(McpError, match=r"(?s)'sdk' could not be reached.*HTTP 401"):
        async with mcp_tools(McpServer("sdk", url=url, start_timeout=90)):
            pass


async def test_an_http_server_that_dies():
    with serving_http() as url:
        async with mcp_tools(server := McpServer("sdk", url=url, headers=KEY, start_timeout=90)) as tools:
            for result in await results_of(tools, ToolCall("sdk__die"), ToolCall("sdk__picture")):
                assert result.is_error and "was lost before it answered" in result.text
        with pytest.raises(McpError, match="could not be reached"):
            async with mcp_tools(server):
                pass


@both_loops
async def test_a_forgotten_http_session_is_made_again_and_the_call_runs_once(tmp_path, monkeypatch, log):
    monkeypatch.chdir(tmp_path)
    sessions = set()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            session = self.headers["mcp-session-id"]
            if session and session not in sessions:
                return self.send_error(404)
            if request["method"] == "initialize":
                sessions.add(session := os.urandom(4).hex())
            reply = odd_server.answer(request)
            self.send_response(200 if reply else 202)
            self.send_header("content-type", "application/json")
            if session:
                self.send_header("mcp-session-id", session)
            self.end_headers()
            if reply:
                self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            async with mcp_tools(McpServer("odd", url=f"http://127.0.0.1:{server.server_port}")) as tools:
                sessions.clear()
                assert (await call(tools, "odd__a_b")).text == "a_b"
        finally:
            server.shutdown()
    assert log.lines == ["a_b"]


async def test_every_page_is_listed_under_legal_and_distinct_names(tmp_path, caplog):
    async with mcp_tools(odd(tmp_path), odd(tmp_path, name="other", tools=["a.b", "echo"])) as tools:
        names = {each.label: each.name for each in tools}
        assert len(set(names.values())) == len(tools) == 12 + 2
        assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in names.values())
        assert names["other: a.b"].removeprefix("other") == names["odd: a.b"].removeprefix("odd")
        for name in ["a.b", "a/b", "a_b", "long" * 30]:
            assert (await call(tools, names[f"odd: {name}"])).text == name
        args = {"context": "c", "self": 1, "name": "n"}
        assert json.loads((await call(tools, "other__echo", **args)).text) == args
    assert "Skipped a tool of the MCP server 'odd'. Tool 'odd__broken'" in caplog.text


async def test_a_schema_may_be_a_bare_union_with_javascripts_patterns(tmp_path):
    async with mcp_tools(odd(tmp_path, "union")) as tools:
        assert json.loads((await call(tools, "odd__echo", name="Zoë")).text) == {"name": "Zoë"}
        assert (await call(tools, "odd__echo", name="Z0")).text.startswith("Invalid arguments")


async def test_only_the_host_says_what_is_safe(tmp_path):
    server = odd(tmp_path, tools=["env", "pid"], replay_safe=["pid"], read_only=["pid"], approval=["env"])
    async with mcp_tools(server) as tools:
        assert [(each.name, each.replay, each.read_only, each.approval) for each in tools] == [
            ("odd__env", "unsafe", False, True),
            ("odd__pid", "safe", True, False),
        ]


async def test_a_server_gets_only_the_variables_it_is_given(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    async with mcp_tools(odd(tmp_path, env={"GIVEN": "1"})) as tools:
        names = (await call(tools, "odd__env")).text.split()
    assert "GIVEN" in names and "OPENAI_API_KEY" not in names


async def test_kinds_of_content_and_of_error(tmp_path):
    content = [
        {"type": "resource", "resource": {"uri": "note:1", "text": "Hello"}},
        {"type": "resource", "resource": {"uri": "note:2", "blob": "R0lGODlh", "mimeType": "image/gif"}},
        {"type": "resource_link", "uri": "note:3", "name": "three"},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
    ]
    async with mcp_tools(odd(tmp_path)) as tools:
        mixed = await call(tools, "odd__reply", content=content, structuredContent={"é": 1})
        invalid = await call(tools, "odd__reply", content=7)
        failed = await call(tools, "odd__fail")
        unsent = await call(tools, "odd__echo", context="\ud800")
    assert mixed.text.splitlines() == [
        "[Resource note:1]",
        "Hello",
        "[Link to the resource three: note:3]",
        "[Left out: audio (audio/wav), which cannot be shown to a model.]",
        '{"é": 1}',
    ]
    assert mixed.content[1] == Image("R0lGODlh", "image/gif")
    assert invalid.is_error and "not valid MCP" in invalid.text
    assert failed.is_error and "error -32602: No such ticket" in failed.text
    assert unsent.is_error and "lone surrogate" in unsent.text


@both_loops
async def test_a_server_that_dies_is_started_again_and_the_call_is_not_repeated(tmp_path, log, caplog):
    async with mcp_tools(odd(tmp_path)) as tools:
        died, *pids = await results_of(tools, ToolCall("odd__die"), [ToolCall("odd__pid")] * 2)
        assert died.is_error and "may or may not have taken effect" in died.text
        assert pids[0].text == pids[1].text
        caplog.clear()
        os.kill(int(pids[0].text), signal.SIGKILL)
        await until(lambda: "has ended" in caplog.text)
        last = await call(tools, "odd__pid")
        assert exists(last.text)
    assert not exists(last.text) and log.lines == ["die", "pid", "pid", "pid", "ended"]
    assert "not available" in (await call(tools, "odd__pid")).text


async def test_a_server_that_cannot_start_again_fails_only_its_calls(tmp_path):
    (folder := tmp_path / "gone").mkdir()
    async with mcp_tools(odd(folder)) as tools:
        await call(tools, "odd__die")
        folder.rename(tmp_path / "away")
        assert "the call was not made" in (await call(tools, "odd__pid")).text
        folder.mkdir()
        assert exists((await call(tools, "odd__pid")).text)


async def test_a_slow_tool_times_out_and_only_a_frozen_server_is_replaced(tmp_path, log, mock_clock):
    async def timed_out(name, *, rate):
        async def leap():
            await log.wait_for(name)
            mock_clock.jump(10_000)
            mock_clock.rate = rate

        mock_clock.rate = 1
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(leap)
            result = await call(tools, f"odd__{name}")
        assert result.is_error and "no answer in 10000 seconds" in result.text

    mock_clock.rate = 1
    async with mcp_tools(odd(tmp_path, timeout=10_000, start_timeout=10_000)) as tools:
        first = (await call(tools, "odd__pid")).text
        # With the clock stopped, the server may take as long as it needs to show that it is alive.
        await timed_out("ignore", rate=0)
        assert (await call(tools, "odd__pid")).text == first
        # Ending a process takes real time. On a faster clock, its keeper would be killed before it could.
        await timed_out("freeze", rate=1)
        assert exists((await call(tools, "odd__pid")).text)
        assert not exists(first)


@both_loops
async def test_an_abort_reaches_the_server(tmp_path, log):
    async with (
        mcp_tools(odd(tmp_path)) as tools,
        open_lane(":memory:", agent_calling(tools, ToolCall("odd__ignore"))) as lane,
    ):
        await lane.submit("Go.")
        await log.wait_for("ignore")
        await lane.abort()
        await until(lambda: "cancelled" in log.lines)


@both_loops
async def test_the_bodys_exception_comes_out_as_itself(tmp_path, log):
    error = KeyError("mine")
    with pytest.raises(KeyError) as caught:
        async with mcp_tools(odd(tmp_path)):
            raise error
    assert caught.value is error and log.lines == ["ended"]
    with anyio.CancelScope() as scope:
        async with mcp_tools(odd(tmp_path)) as tools:
            scope.cancel()
            with anyio.CancelScope(shield=True):
                assert (await call(tools, "odd__a_b")).text == "a_b"
            await anyio.sleep_forever()
    assert scope.cancelled_caught and log.lines == ["ended", "a_b", "ended"]


def test_asyncios_own_cancellation_stops_the_server(tmp_path, log):
    async def main():
        async with asyncio.timeout(None) as deadline, mcp_tools(odd(tmp_path)):
            deadline.reschedule(0)
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert log.lines == ["ended"]


@both_loops
async def test_a_failure_to_start_names_its_cause_and_stops_the_other_servers(tmp_path, log):
    failures = {
        "No such file": McpServer("bad", command=[tmp_path / "absent"]),
        "Set the token first": McpServer("bad", command=["sh", "-c", "echo Set the token first >&2"]),
        "start_timeout of 0.1": McpServer("bad", command=["sh", "-c", "cat >/dev/null"], start_timeout=0.1),
        "in a circle": odd(tmp_path.parent, "circle", name="bad"),
        "no tool 'dye', which approval= names": odd(tmp_path.parent, name="bad", approval=["dye"]),
    }
    for cause, server in failures.items():
        with pytest.raises(McpError, match=f"(?s)'bad'.*{cause}"):
            async with mcp_tools(odd(tmp_path), server):
                pass
    assert log.lines == ["ended"] * len(failures)


async def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp.client.client", None)
    with pytest.raises(McpError, match=r"\.\[mcp\]"):
        async with mcp_tools(odd(tmp_path)):
            pass


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a__b", {"command": ["x"]}, "single underscores"),
        ("a", {}, "either command= or url="),
        ("a", {"command": "python server.py"}, "must be a list"),
        ("a", {"url": "127.0.0.1/mcp"}, "http://"),
        ("a", {"url": "http://127.0.0.1", "headers": {"Key": "dummy\n"}}, "printable ASCII"),
        ("a", {"command": ["x"], "approval": "delete"}, "list of tool names"),
    ],
)
def test_bad_options_are_refused(name, options, cause):
    with pytest.raises(UsageError, match=cause):
        McpServer(name, **options)


async def die_after_the_call(db, folder, safe):
    async with mcp_tools(odd(folder, replay_safe=safe)) as tools:
        agent = agent_calling(tools, ToolCall("odd__a_b"), hooks=[after_tool(lambda call: die())])
        async with open_lane(db, agent) as lane:
            await lane.prompt("Go.")


@pytest.mark.parametrize(("safe", "seen", "runs"), [(False, "outcome unknown", 1), (True, "a_b", 2)])
async def test_a_killed_call_runs_again_only_if_the_host_says_so(db, tmp_path, log, safe, seen, runs):
    await run_until_killed(die_after_the_call, db, tmp_path, safe)
    await until(lambda: "ended" in log.lines)
    async with mcp_tools(odd(tmp_path, replay_safe=safe)) as tools:
        [result] = await resume(db, agent_calling(tools, ToolCall("odd__a_b")))
    assert seen in result.text and log.lines.count("a_b") == runs
