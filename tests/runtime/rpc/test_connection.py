import json

import anyio
import pytest

from lanework.providers import ScriptedModel
from lanework.runtime import Agent
from tests.runtime.rpc.host import Refused, connect
from tests.support import both_loops

INFO = {"jsonrpc": "2.0", "id": 7, "method": "protocol.info"}


def nested(depth):
    return b'{"jsonrpc":"2.0","id":7,"method":"protocol.info","x":%s}' % (b"[" * depth + b"]" * depth)


async def test_a_bad_line_gets_an_error_and_the_connection_lives():
    async with connect(":memory:", max_line_bytes=300_000) as host:
        for line, id, name in [
            (b"hello", None, "parse_error"),
            (b'{"jsonrpc":"2.0","id":7,"method":', None, "parse_error"),
            (b'"\xff"', None, "parse_error"),
            (b"[NaN]", None, "parse_error"),
            (b"[1e999]", None, "parse_error"),
            (b"9" * 5000, None, "parse_error"),
            (b"3", None, "invalid_request"),
            (b"[]", None, "invalid_request"),
            (b'{"id":7,"method":"protocol.info"}', 7, "invalid_request"),
            (b'{"jsonrpc":"2.0","id":7}', 7, "invalid_request"),
            (b'{"jsonrpc":"2.0","id":{},"method":"protocol.info"}', None, "invalid_request"),
            (json.dumps(INFO | {"params": [1]}).encode(), 7, "invalid_params"),
            (nested(200), 7, "limit_exceeded"),
            (nested(100_000), 7, "limit_exceeded"),
            (json.dumps(INFO | {"params": "x" * 300_000}).encode(), 7, "limit_exceeded"),
            (
                json.dumps({"params": {"id": 1, "x": "x" * 300_000}, "id": "z"}).encode(),
                "z",
                "limit_exceeded",
            ),
            (b"x" * 900_000, None, "limit_exceeded"),
        ]:
            for start in range(0, len(line), 65536):
                await host.stream.send(line[start : start + 65536])
            await host.stream.send(b"\n")
            reply = await host.take()
            assert (reply["id"], reply["error"]["data"]["type"]) == (id, name), line[:80]
            assert (await host.call("protocol.info"))["version"] == 1


async def test_ordinary_lines_just_work():
    line = json.dumps(INFO).encode()
    async with connect(":memory:", max_line_bytes=1000) as host:
        await host.stream.send(b"\xef\xbb\xbf" + line + b"\r\n\r\n  \n" + line.ljust(1000) + b"\r\n")
        await host.stream.send(nested(199) + b"\n" + line)
        await host.stream.send_eof()
        assert ["result" in await host.take() for _ in range(4)] == [True] * 4


async def test_batches_and_notifications():
    opening = {"jsonrpc": "2.0", "method": "session.open", "params": {"session": "s"}}
    async with connect(":memory:") as host:
        await host.write({"jsonrpc": "2.0", "method": "nothing"})
        await host.write([opening, opening | {"id": "a", "method": "session.info"}, 5])
        replies = {reply["id"]: reply for reply in await host.take()}
        assert replies.keys() == {"a", None}
        assert replies["a"]["result"]["id"] == "s"
        assert not host.inbox


@both_loops
async def test_waits_overlap_and_a_sessions_requests_take_effect_in_order(db):
    async def never(request):
        await anyio.sleep_forever()

    async with connect(db, Agent(model=ScriptedModel(never))) as host:
        await host.start("session.open", session="s", metadata={"user": "u"})
        prompt = await host.start("lane.prompt", session="s", content="first")
        for number in range(20):
            await host.start("lane.next_run", session="s", content=str(number))
        queued = (await host.call("lane.lifecycle", session="s"))["queued"]
        assert [each["message"]["content"][0]["text"] for each in queued] == list(map(str, range(20)))
        assert (await host.call("session.info", session="s"))["metadata"] == {"user": "u"}
        assert await host.call("lane.abort", session="s") == "aborted"
        assert (await host.finish(prompt))["status"] == "aborted"

        prompt = await host.start("lane.prompt", session="t", content="second")
        assert await host.call("request.cancel", id=prompt) is True
        with pytest.raises(Refused, match="cancelled"):
            await host.finish(prompt)
        assert (await host.call("session.info", session="t"))["status"] == "running"


async def test_requests_are_answered_after_the_input_ends(db):
    async with connect(db) as host:
        await host.start("agent.define", model={"script": ["Hello\u2028there."]})
        prompt = await host.start("lane.prompt", session="s", content="Hi")
        await host.stream.send_eof()
        assert (await host.finish(prompt))["text"] == "Hello\u2028there."
