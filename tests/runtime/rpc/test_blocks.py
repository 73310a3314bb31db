"""What a host in another language can do with handoffs, guards, documents and folders."""

import pytest

from tests.lanes.blocks.test_guards import CARD, SAID, stored_bytes
from tests.runtime.blocks_agent import triage
from tests.runtime.rpc.host import Refused, connect
from tests.support import both_loops


def calling(name):
    return {"type": "tool_call", "name": name, "args": {}}


@both_loops
async def test_a_hosts_agents_hand_off_and_its_tools_set_documents(db, tmp_path):
    async with connect(db) as host:
        script = ["Hello.", ["Looking.", calling("look")], calling("transfer_to_billing")]
        handoffs, tools = [{"agent": "billing", "sees": "text"}], [{"name": "look"}]
        await host.call(
            "agent.define", name="triage", model={"script": script}, handoffs=handoffs, tools=tools
        )
        await host.call("agent.define", name="billing", model={"script": ["Paid."] * 4})
        await host.call("session.open", session="s", agent="triage", settings={"cwd": str(tmp_path)})
        await host.call("lane.prompt", session="s", content="Hi.")
        asked = await host.start("lane.prompt", session="s", content="Pay.")
        await host.answer("tool.call", result={"content": "secret", "documents": {"cart": {"total": 5}}})
        assert (await host.finish(asked))["text"] == "Paid."
        seen = [each["content"][0]["text"] for each in await host.call("lane.context_messages", session="s")]
        assert seen == ["Hi.", "Hello.", "Pay.", "Looking.", "Paid."]
        assert await host.call("lane.documents", session="s") == {"cart": {"total": 5}}
        state = await host.call("lane.state", session="s")
        assert (state["agent"], state["cwd"]) == ("billing", str(tmp_path))


@both_loops
@pytest.mark.parametrize(("target", "agent"), [("billing", "billing"), ("nobody", "triage")])
async def test_a_hosts_tool_hands_off(db, target, agent):
    async with connect(db, triage) as host:
        await host.call(
            "agent.define", model={"script": [calling("route"), "Stayed."]}, tools=[{"name": "route"}]
        )
        asked = await host.start("lane.prompt", session="s", content="Go.")
        await host.answer("tool.call", result={"content": "routed", "hand_off": target})
        await host.finish(asked)
        assert (await host.call("lane.state", session="s"))["agent"] == agent


@both_loops
async def test_a_host_adds_to_tools_that_a_function_gives_and_edits_arguments(db):
    async with connect(db, triage) as host:
        await host.call("agent.define", name="billing", tools=[{"name": "extra"}])
        await host.call("session.open", session="s", agent="billing")
        [request] = (await host.call("lane.prompt", session="s", content="refund"))["pending"]
        with pytest.raises(Refused, match="still pending"):
            await host.call("lane.approve", session="s", id=request["id"], args={"cents": "many"})
        receipt = await host.call("lane.approve", session="s", id=request["id"], args={"cents": 5})
        assert (await host.call("lane.result", session="s", **receipt))["text"].startswith("Re: refunded 5")


@both_loops
async def test_a_host_checks_input_and_answers(tmp_path):
    async with connect(path := tmp_path / "host.db") as host:
        await host.call(
            "agent.define", model={"script": ["One.", "Two."]}, check_input=True, check_answers=True
        )
        for answer in ({"result": {"type": "refuse", "reason": "No."}}, {"error": "Down."}, {"result": None}):
            asked = await host.start("lane.prompt", session="s", content=SAID)
            assert (await host.answer("input.check", **answer))["text"] == SAID
            with pytest.raises(Refused) as refusal:
                await host.finish(asked)
            assert refusal.value.type == "input_refused"
        asked = await host.start("lane.prompt", session="s", content=SAID)
        await host.answer("input.check", result={"type": "replace", "text": "[card]"})
        await host.answer("answer.check", result={"type": "revise", "feedback": "Again."})
        await host.answer("answer.check", result={"type": "allow"})
        assert (await host.finish(asked))["text"] == "Two."
        assert b"[card]" in stored_bytes(path) and CARD.encode() not in stored_bytes(path)
