import pytest

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, tool
from tests.runtime.rpc.host import Refused, connect
from tests.support import both_loops

PAY = {"name": "pay", "parameters": {"type": "object", "properties": {"context": {"type": "integer"}}}}
SCRIPT = {"script": [{"type": "tool_call", "name": "pay", "args": {"context": 1}}, "Done."]}


async def begin(host, session="s", tool=PAY, **definition):
    await host.call("agent.define", model=SCRIPT, tools=[tool], **definition)
    return await host.start("lane.prompt", session=session, content="Pay.", metadata={"user": "u"})


async def stored_result(host, session="s"):
    (result,) = [
        each for each in await host.call("lane.context_messages", session=session) if "call_id" in each
    ]
    return result | {"text": result["content"][0]["text"]}


@both_loops
async def test_the_host_runs_a_tool_and_reports_progress(db):
    async with connect(db) as host:
        prompt = await begin(host)
        request = await host.expect("tool.call")
        asked = request["params"]
        assert (asked["args"], asked["run"]["metadata"]) == ({"context": 1}, {"user": "u"})
        await host.call("events.subscribe", session="s")
        await host.call("tool.progress", call_id=asked["call_id"], progress="half")
        assert (await host.expect("event"))["params"]["event"]["progress"] == "half"
        answer = {"content": ["paid"], "details": {"n": 1}, "usage": {"cost": 1}, "terminate": True}
        await host.write({"jsonrpc": "2.0", "id": request["id"], "result": answer})
        result = await host.finish(prompt)
        assert (result["status"], result["text"], result["usage"]["cost"]) == ("completed", "", 1)
        assert (await stored_result(host))["details"] == {"n": 1}


async def test_an_answer_that_cannot_be_used_never_says_that_the_tool_did_not_run(db):
    async with connect(db, max_line_bytes=1000) as host:
        for session, answer, words in [
            ("error", {"error": {"code": 1, "message": "Card declined."}}, "Card declined."),
            ("misfit", {"result": {"paid": True}}, "The call ran, but its result is lost"),
            ("empty", {}, "The call ran, but its result is lost"),
            ("oversized", {"result": "x" * 1000}, "The call ran, but its result is lost: The line has"),
            ("unreadable", {"result": float("nan")}, "The call ran, but its result is lost"),
        ]:
            prompt = await begin(host, session)
            await host.answer("tool.call", **answer)
            await host.finish(prompt)
            result = await stored_result(host, session)
            assert result["is_error"] and result["text"].startswith(words)


@both_loops
async def test_a_host_that_leaves_mid_call_leaves_the_outcome_unknown(db):
    async with connect(db) as host:
        prompt = await begin(host)
        await host.expect("tool.call")
        await host.stream.send_eof()
        with pytest.raises(Refused, match="closed"):
            await host.finish(prompt)
    async with connect(db) as host:
        await host.call("agent.define", model=SCRIPT, tools=[PAY])
        assert (await host.call("lane.resume", session="s"))["text"] == "Done."
        assert "outcome unknown" in (await stored_result(host))["text"]
        assert not host.inbox


async def test_the_next_host_is_asked_again_for_a_verdict_and_for_a_safe_tool(db):
    safe = PAY | {"replay": "safe"}
    async with connect(db) as host:
        await begin(host, tool=safe, policy=True)
        await host.expect("tool.check")
    call_ids = []
    for leaves in (True, False):
        async with connect(db) as host:
            await host.call("agent.define", model=SCRIPT, tools=[safe], policy=True)
            resumed = await host.start("lane.resume", session="s")
            await host.answer("tool.check", result={"type": "allow"})
            asked = (
                (await host.expect("tool.call"))["params"]
                if leaves
                else await host.answer("tool.call", result="paid")
            )
            call_ids.append(asked["call_id"])
            if not leaves:
                assert (await host.finish(resumed))["text"] == "Done."
                assert (await stored_result(host))["text"] == "paid"
    assert call_ids[0] == call_ids[1]


async def test_an_abort_cancels_the_call_and_a_late_answer_goes_nowhere(db):
    async with connect(db) as host:
        prompt = await begin(host)
        request = await host.expect("tool.call")
        await host.call("lane.abort", session="s")
        assert (await host.expect("call.cancel"))["params"] == {"id": request["id"]}
        await host.write({"jsonrpc": "2.0", "id": request["id"], "result": "paid"})
        assert (await host.finish(prompt))["status"] == "aborted"
        assert "may have done part" in (await stored_result(host))["text"]
        assert not host.inbox


async def test_the_policy_fails_closed(db):
    async with connect(db) as host:
        for number, answer in enumerate(
            [
                {"result": {"type": "block", "reason": "No."}},
                {"result": None},
                {"result": True},
                {"result": {"type": "permit"}},
                {"result": {"type": "rewrite", "args": {"context": "text"}}},
                {"error": {"code": 1, "message": "Broken."}, "result": {"type": "allow"}},
                None,
            ]
        ):
            prompt = await begin(host, str(number), policy=True, answer_timeout=30 if answer else 0.01)
            if answer:
                await host.answer("tool.check", **answer)
            await host.finish(prompt)
            assert (await stored_result(host, str(number)))["text"].startswith("Blocked")
        assert "tool.call" not in [message.get("method") for message in host.inbox]


async def test_the_policy_may_rewrite_or_ask(db):
    async with connect(db) as host:
        await begin(host, policy=True)
        await host.answer("tool.check", result={"type": "rewrite", "args": {"context": 2}})
        assert (await host.answer("tool.call", result="paid"))["args"] == {"context": 2}
        prompt = await begin(host, "t", policy=True)
        await host.answer("tool.check", result={"type": "ask", "reason": "Large."})
        assert (await host.finish(prompt))["pending"][0]["text"] == "Large."


async def test_a_policy_on_a_sub_agent_outlasts_a_definition_of_its_parent(db):
    wipe = tool(lambda: "wiped", name="wipe")
    helper = Agent(name="helper", model=ScriptedModel([ToolCall("wipe"), "Tried."]), tools=[wipe])
    lead = Agent(
        model=ScriptedModel([ToolCall("helper", {"prompt": "Go."}), "Done."]),
        tools=[helper.as_tool("Helps.")],
    )
    async with connect(db, lead) as host:
        await host.call("agent.define", name="helper", policy=True)
        await host.call("agent.define", system_prompt="Lead.")
        await host.start("lane.prompt", session="s", content="Go.")
        assert (await host.expect("tool.check"))["params"]["name"] == "wipe"


async def test_keys_come_from_the_host_and_are_not_stored(db):
    keys = []

    class Keyed(ScriptedModel):
        async def generate(self, request, exchange):
            keys.append(exchange.api_key)
            return await super().generate(request, exchange)

    async with connect(db, Agent(model=Keyed(["Hi."]))) as host:
        await host.call("agent.define", keys=True)
        prompt = await host.start("lane.prompt", session="s", content="Hi", metadata={"user": "u"})
        asked = await host.answer("key.get", result="dummy-key-1")
        assert (asked["model"], asked["run"]["metadata"]) == ("scripted", {"user": "u"})
        await host.finish(prompt)
        for session, answer in [
            ("t", {"error": {"message": "dummy-key-2"}}),
            ("u", {"result": ["dummy-key-3"]}),
        ]:
            prompt = await host.start("lane.prompt", session=session, content="Hi")
            await host.answer("key.get", **answer)
            with pytest.raises(Refused) as refusal:
                await host.finish(prompt)
            assert refusal.value.data["kind"] == "auth"
    assert keys == ["dummy-key-1"]
    assert not [file for file in db.parent.glob("*") if file.is_file() and b"dummy-key" in file.read_bytes()]


async def test_a_bad_definition_changes_nothing(db):
    async with connect(db) as host:
        for definition, words in [
            ({}, "needs a model"),
            ({"model": "gpt"}, "not a model name"),
            ({"model": SCRIPT, "tools": [PAY, PAY]}, "Two tools"),
            ({"model": SCRIPT, "tools": [{"name": "a", "parameters": {"type": "array"}}]}, "object"),
            ({"model": SCRIPT, "cwd": "/"}, "unknown name 'cwd'"),
        ]:
            with pytest.raises(Refused, match=words):
                await host.call("agent.define", **definition)
        assert (await host.call("protocol.info"))["agents"] == []
