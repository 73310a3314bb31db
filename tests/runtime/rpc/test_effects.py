"""A host's own `recover` and `undo`."""

import anyio
import pytest

from tests.runtime.rpc.host import Refused, connect
from tests.runtime.rpc.test_host_calls import PAY, SCRIPT, begin, stored_result
from tests.support import both_loops

FULL = PAY | {"recover": True, "undo": True, "recover_undo": True}


async def leave(host, request):
    await host.stream.send_eof()
    with pytest.raises(Refused, match="closed"):
        await host.finish(request)


@both_loops
@pytest.mark.parametrize(
    ("verdict", "told"),
    [({"type": "done", "result": "Found."}, "Found."), ({"type": "not_done"}, "Paid."), (None, "unknown")],
)
async def test_the_next_host_is_asked_about_a_call_that_the_last_one_left(db, verdict, told):
    async with connect(db) as host:
        prompt = await begin(host, tool=FULL)
        first = (await host.expect("tool.call"))["params"]
        await leave(host, prompt)
    async with connect(db) as host:
        await host.call("agent.define", model=SCRIPT, tools=[FULL])
        assert await host.call("runtime.preflight") == []
        resume = await host.start("lane.resume", session="s")
        assert await host.answer("tool.recover", result=verdict) == first | {"of_undo": False}
        if told == "Paid.":
            assert await host.answer("tool.call", result="Paid.") == first
        await host.finish(resume)
        assert (told in (await stored_result(host))["text"], host.inbox) == (True, [])


async def test_a_host_is_asked_about_a_timed_out_call_only_once_it_has_answered_that_call(db):
    async with connect(db) as host:
        prompt = await begin(host, tool=FULL | {"timeout": 1})
        request = await host.expect("tool.call")
        await host.expect("call.cancel")
        with anyio.move_on_after(0.1) as patience:
            await host.expect("tool.recover")
        assert patience.cancelled_caught
        await host.write({"jsonrpc": "2.0", "id": request["id"], "error": {"code": 1, "message": "Stopped."}})
        await host.answer("tool.recover", result={"type": "done"})
        await host.finish(prompt)
        assert (await stored_result(host))["text"] == "Done."


async def test_a_host_undoes_a_call_refuses_to_and_is_asked_about_an_undo_that_it_left(db):
    schema = {"type": "object", "properties": {"result": {"type": "integer"}}}
    pay = FULL | {"parameters": schema}
    async with connect(db) as host:
        await host.call("agent.define", model=SCRIPT, tools=[pay])
        await host.call("lane.append_message", session="s", content="Hello.")
        call = await host.start("lane.call", session="s", name="pay", args={"result": 1})
        await host.answer("tool.call", result={"content": "Paid.", "details": {"id": 7}})
        which = {"session": "s", "run_id": (await host.finish(call))["call_id"]}
        undo = await host.start("lane.undo", **which)
        asked = await host.answer("tool.undo", error={"code": 1, "message": "Too late."})
        assert (asked["call_id"], asked["args"]) == (which["run_id"], {"result": 1})
        assert asked["result"]["details"] == {"id": 7}
        assert [each["detail"] for each in (await host.finish(undo))["failed"]] == ["Too late."]
        undo = await host.start("lane.undo", **which, retry_failed=True)
        await host.expect("tool.undo")
        await leave(host, undo)
    async with connect(db) as host:
        await host.call("agent.define", model=SCRIPT, tools=[pay])
        undo = await host.start("lane.undo", **which)
        assert (await host.answer("tool.recover", result={"type": "done", "result": "Back."}))["of_undo"]
        assert [each["detail"] for each in (await host.finish(undo))["undone"]] == ["Back."]


async def test_a_call_whose_result_was_lost_is_not_left_out_of_an_undo(db):
    async with connect(db) as host:
        prompt = await begin(host, tool=FULL, undo_on=["aborted"])
        await host.answer("tool.call", result={"paid": True})
        await host.finish(prompt)
        undo = await host.start("lane.undo", session="s")
        await host.answer("tool.recover", result={"type": "done"})
        await host.answer("tool.undo", result="Back.")
        assert len((await host.finish(undo))["undone"]) == 1
