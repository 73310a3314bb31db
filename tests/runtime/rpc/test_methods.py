import datetime
import json

import pydantic
import pytest
from jsonschema import Draft7Validator, Draft202012Validator

from lanework.lanes import CompactionPolicy, Resources, fold_frame
from lanework.providers import ModelError, RequestOptions, ScriptedModel, Thinking, ToolCall
from lanework.runtime import Agent, Lane, Session, ToolContext, tool
from lanework.runtime._protocol.errors import CODES
from tests.runtime.rpc.host import SCHEMA, Refused, connect
from tests.support import both_loops


@tool(approval=True)
async def refund(cents: int) -> str:
    return f"refunded {cents}"


@tool
async def ask(context: ToolContext) -> str:
    return await context.ask("Which?", options=["a", "b"])


def reply(request):
    said = request.messages[-1]
    if said.role == "user" and said.text in ("refund", "ask", "locate"):
        return [Thinking("Hm."), ToolCall(said.text, {"cents": 5} if said.text == "refund" else {})]
    return ModelError("auth", "No key.") if said.text == "fail" else f"Re: {said.text}"


def clerk(**options):
    return Agent(model=ScriptedModel(reply), tools=[refund, ask], **options)


async def test_every_method_answers_as_the_schema_says(db):
    agent = clerk(compaction=CompactionPolicy(keep_tokens=1), resources=Resources(templates={"hi": "Hi $1"}))
    async with connect(db, agent) as host:

        async def call(method, **params):
            return await host.call(method, session="s", **params)

        async def waiting_on(word):
            return (await call("lane.prompt", content=word))["pending"][0]["id"]

        async def outcome(method, **params):
            return (await call("lane.result", id=(await call(method, **params))["id"]))["text"]

        info = await host.call("protocol.info")
        assert (info["version"], info["methods"]) == (SCHEMA["version"], sorted(SCHEMA["methods"]))
        assert (await host.call("agent.define", system_prompt="Be brief."))["tools"] == ["refund", "ask"]
        assert (await call("session.open", metadata={"user": "u"}))["metadata"] == {"user": "u"}
        assert (await call("lane.open"))["agent"] == "default"
        watching = [await call("events.subscribe", after=0), await call("frames.subscribe", interval=0)]

        picture = {"type": "image", "data": "R0lGODlhAQABAAAAACw=", "media_type": "image/gif"}
        assert await outcome("lane.submit", content=["look", picture]) == "Re: look"
        assert await outcome("lane.approve", id=await waiting_on("refund"), always=True) == "Re: refunded 5"
        assert (await call("session.approval_policy"))["always_allow"] == ["refund"]
        assert (await call("session.forget_approval", tool="refund"))["always_allow"] == []
        assert "too much" in await outcome("lane.deny", id=await waiting_on("refund"), reason="too much")
        assert await outcome("lane.answer", id=await waiting_on("ask"), answer=["b"]) == "Re: b"

        question = await waiting_on("ask")
        assert [each["id"] for each in await call("lane.pending")] == [question]
        queued = [await call(f"lane.{verb}", content=verb) for verb in ("steer", "follow_up", "next_run")]
        assert await call("lane.remove_queued", input_id=queued[0]["id"]) == "removed"
        assert await call("lane.promote_queued", input_id=queued[1]["id"]) == "promoted"
        assert len((await call("lane.lifecycle"))["queued"]) == 2
        assert await call("lane.abort") == "aborted"
        assert len(await call("lane.clear_queue")) == 2
        assert await call("lane.resume_queue") == 0
        assert await outcome("lane.continue_run")
        assert await call("lane.interrupt") == "idle"
        assert await call("lane.resume") is None
        assert [each["name"] for each in await call("lane.commands")] == ["hi"]
        assert await outcome("lane.dispatch", text="/hi you") == "Re: Hi you"
        await call("lane.wait")

        last = (await call("lane.entries", limit=1))[0]
        assert await call("session.entry", entry_id=last["id"]) == last
        assert (await call("lane.request_for", entry_id=last["id"]))["system_prompt"].startswith("Be brief.")
        result = next(each for each in await call("lane.context_messages") if each["role"] == "tool_result")
        assert await call("lane.tool_result", call_id=result["call_id"]) == result
        await call("session.set_label", entry_id=last["id"], label="here")
        assert await call("session.labels") == {last["id"]: "here"}
        await call("lane.append_message", content="noted", role="assistant")
        assert (await call("lane.append_custom", kind="note", data=[1]))["data"] == [1]
        assert (await call("lane.compact"))["type"] == "compaction"
        assert (await call("lane.navigate", entry_id=last["id"], summarize=True))["type"] == "branch_summary"
        assert (await call("lane.complete", content="aside"))["content"][0]["text"] == "Re: aside"
        await call("lane.record_usage", usage={"input": 3, "cost": 2})
        assert (await call("lane.stats"))["usage"]["cost"] == 2
        assert (await call("session.ledger"))[-1]["purpose"] == "host"
        await call("lane.configure", thinking="low", max_turns=7.0, request_options={"timeout": 9})
        assert (await call("lane.state"))["max_turns"] == 7
        assert (await call("session.lanes"))[0]["request_options"]["timeout"] == 9
        assert (await call("lane.models"))[0]["name"] == "scripted"
        assert (await call("lane.tasks"), await call("lane.cancel_task", task_id="x")) == ([], "not_found")
        assert await call("lane.documents") == {}
        await call("lane.configure", client_tools=[{"name": "locate"}])
        assert await outcome("lane.provide", id=await waiting_on("locate"), result="Oslo") == "Re: Oslo"
        await call("session.set_approval_policy", approve_all=True)
        paid = await call("lane.call", name="refund", args={"cents": 1}, request_id="click")
        assert (await call("lane.undo", run_id=paid["call_id"]))["no_undo"][0]["args"] == {"cents": 1}
        with pytest.raises(Refused, match="no request of the kind 'outcome'"):
            await call("lane.settle", id="x", done=True)
        daily = await call("lane.schedule", name="daily", prompt="Report.", every=86_400)
        assert (await call("lane.schedules"), await call("lane.unschedule", name="daily")) == ([daily], True)
        assert (await call("lane.render_prompt")).startswith("Be brief.")
        page = {"scope": "user/u", "path": "a.md"}
        await host.call("memory.write_all", scope="user/u", texts={"a.md": "Tea."})
        assert await host.call("memory.write", **page, text="Coffee.", revision=1, by="ann") == 2
        assert await host.call("memory.read", **page) == "Coffee."
        [found] = await host.call("memory.search", scope="user/u", text="coffee")
        assert await host.call("memory.pages", scope="user/u") == [found]
        assert (await host.call("memory.delete", **page), await host.call("memory.scopes")) == (
            True,
            ["user/u"],
        )
        assert [each["author"] for each in await host.call("memory.history", **page)] == [
            "host",
            "ann",
            "host",
        ]
        assert await host.call("memory.erase", scope="user/u") == 1
        assert await host.call("runtime.limited_accounts") == {}
        await call("lane.lock")
        await call("lane.unlock")

        await call("session.set_name", name="Ticket")
        await call("session.set_metadata", metadata={"user": "v"})
        assert (await call("session.set_approval_policy", read_only=True))["read_only"]
        assert await call("session.signal", name="go", value=1) == 0
        assert (await call("session.fork", id="copy"))["forked_from"] == "s"
        assert [each["id"] for each in await host.call("runtime.sessions", after="copy")] == ["s"]
        assert await host.call("runtime.delete_sessions", metadata={"user": "v"}, dry_run=True) == 2
        await host.call("session.delete", session="copy")
        assert len(await host.call("runtime.runs", status="aborted")) == 1
        assert await host.call("runtime.inbox") == []
        assert await host.call("runtime.schedules") == await host.call("runtime.quota_usages") == []
        assert await call("session.quota_usages") == []
        with pytest.raises(Refused, match="no quota named"):
            await host.call("runtime.quota_usage", name="daily", key="acme")
        assert [each["key"] for each in await host.call("runtime.spend", per="user")][-1] == "v"
        hits = await host.call("runtime.search", text="look")
        assert await host.call("runtime.search", text="look", offset=1) == hits[1:] != []
        nothing_to_do = {"resumed": [], "skipped": [], "next_deadline": None}
        assert await host.call("runtime.preflight") == []
        assert await host.call("runtime.resume_all") == await call("session.resume") == nothing_to_do
        assert {each["type"] for each in await call("session.entries")} >= {"custom", "compaction"}
        assert (await call("session.outline", limit=1))[0]["text"] == "look"
        assert await call("session.metadata") == (await call("session.info"))["metadata"]
        stored, head = await call("session.past_events"), (await call("session.info"))["last_event"]
        await host.expect("event", lambda params: params["event"]["seq"] == head)
        sent = [each["params"]["event"] for each in host.inbox if each["method"] == "event"]
        assert [event for event in sent if event["seq"]] == stored[:-1]
        assert await host.call("subscription.cancel", **watching[0]) is True
        assert await host.call("request.cancel", id=1) is False
    assert set(SCHEMA["methods"]) - host.called == {"runtime.quota_usage", "tool.progress", "lane.settle"}


def test_the_schema_is_valid_and_describes_requests():
    # The keywords in use mean the same in draft 7, whose own schema is far quicker to check against.
    Draft7Validator.check_schema(SCHEMA | {"definitions": SCHEMA["$defs"]})
    fits = Draft202012Validator(SCHEMA).is_valid
    request = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "lane.prompt",
        "params": {"session": "s", "content": "Hi"},
    }
    assert fits(request)
    assert fits({"jsonrpc": "2.0", "method": "protocol.info"})
    assert not fits(request | {"params": {"session": "s"}})
    assert not fits(request | {"method": "lane.state"})


def test_every_verb_of_a_lane_and_a_session_is_offered():
    verbs = {
        f"{kind.__name__.lower()}.{name}" for kind in (Lane, Session) for name in vars(kind) if name[0] != "_"
    }
    # These return Python objects, and have lane.result, lane.open and the subscriptions in their place.
    in_another_form = {
        "lane.read",
        "lane.tools",
        "lane.submission",
        "lane.frames",
        "lane.exclusive",
        "session.lane",
        "session.events",
    }
    assert verbs - set(SCHEMA["methods"]) == in_another_form


def test_no_method_takes_a_path_but_a_lanes_folder():
    names = {
        name
        for key, each in SCHEMA["$defs"].items()
        if key.endswith(".params")
        for name in each["properties"]
    }
    assert "session" in names
    with_path = [key for key, each in SCHEMA["$defs"].items() if "path" in each.get("properties", ())]
    assert all(key.lower().startswith("memory") for key in with_path)
    # The HTTP door refuses `cwd`. A `path` names a page of a memory, and no file.
    paths = [name for name in names if any(word in name for word in ("path", "file", "dir", "cwd", "url"))]
    assert set(paths) - {"profile", "profiles", "path"} == {"cwd"}


def test_error_codes_never_change():
    released = {"parse_error": -32700, "invalid_params": -32602, "limit_exceeded": 1001, "forbidden": 1003}
    released |= {"session_not_found": 1011, "lane_busy": 1020, "request_conflict": 1023, "run_failed": 1030}
    assert released.items() <= SCHEMA["error_codes"].items()
    assert len(set(CODES.values())) == len(CODES)


async def test_errors_name_their_cause(db):
    async with connect(db, clerk()) as host:
        await host.call("lane.prompt", session="s", content="refund", request_id="r")
        for method, params, name, words in [
            ("lane.promt", {}, "method_not_found", "Did you mean lane.prompt?"),
            ("lane.prompt", {}, "invalid_params", "params lacks 'content'"),
            ("lane.prompt", {"content": 1}, "invalid_params", "params.content must be a string or an array"),
            (
                "lane.prompt",
                {"content": [{"type": "image", "data": ""}]},
                "invalid_params",
                "lacks 'media_type'",
            ),
            (
                "lane.prompt",
                {"content": [{"type": "video"}]},
                "invalid_params",
                "a string or a Text or an Image or a File",
            ),
            ("lane.prompt", {"content": "a", "text": "b"}, "invalid_params", "unknown name 'text'"),
            ("lane.prompt", {"content": "a", "when_busy": "x"}, "invalid_params", '"raise" or "steer"'),
            ("lane.prompt", {"content": " "}, "invalid_params", "empty"),
            ("lane.prompt", {"content": "a"}, "lane_busy", "busy"),
            ("lane.prompt", {"content": "a", "request_id": "r"}, "request_conflict", "already used"),
            ("lane.steer", {"content": "a", "operation_id": "old"}, "target_changed", "no longer"),
            ("lane.entries", {"limit": 10**30}, "invalid_params", "maximum"),
            ("lane.state", {"lane": "other"}, "not_found", "other"),
            ("lane.state", {"session": "other"}, "session_not_found", "other"),
            ("lane.state", {"session": "x" * 600}, "limit_exceeded", "limit"),
        ]:
            with pytest.raises(Refused) as refusal:
                await host.call(method, **{"session": "s"} | params)
            assert (refusal.value.type, refusal.value.code) == (name, CODES[name])
            assert words in str(refusal.value)
        with pytest.raises(Refused, match="No key") as refusal:
            await host.call("lane.prompt", session="t", content="fail")
        assert (refusal.value.data["kind"], refusal.value.data["result"]["status"]) == ("auth", "failed")


async def test_odd_strings_in_any_parameter_are_refused_or_taken_but_break_nothing(db):
    async with connect(db, clerk()) as host:
        await host.call("lane.prompt", session="s", content="hello")
        for method in SCHEMA["methods"]:
            shape = SCHEMA["$defs"][f"{method}.params"]
            texts = [name for name, each in shape["properties"].items() if '"string"' in json.dumps(each)]
            base = {name: "s" if name == "session" else "x" for name in shape["required"]}
            for name in texts:
                try:
                    await host.call(method, **base | {name: "\ud800\0'\""})
                except Refused as refusal:
                    assert refusal.type not in ("internal_error", "storage_error"), (method, name)
        assert (await host.call("lane.prompt", session="t", content="hello"))["text"] == "Re: hello"


async def test_request_headers_are_not_shown(db):
    async with connect(db, clerk(request_options=RequestOptions(headers={"x-key": "secret-1"}))) as host:
        shown = [await host.call("lane.open", session=(await host.call("session.open", session="s"))["id"])]
        await host.call("lane.configure", session="s", request_options={"headers": {"x-key": "secret-2"}})
        shown += [await host.call(method, session="s") for method in ("lane.state", "session.lanes")]
    assert "x-key" in json.dumps(shown)
    assert "secret" not in json.dumps(shown)


async def test_a_structured_answer_arrives_as_json(db):
    class Due(pydantic.BaseModel):
        on: datetime.date

    async with connect(db, Agent(model=ScriptedModel(['{"on": "2030-01-02"}']), output=Due)) as host:
        assert (await host.call("lane.prompt", session="s", content="When?"))["output"] == {
            "on": "2030-01-02"
        }


@both_loops
async def test_frames_fold_to_the_view_that_a_late_subscriber_gets(db):
    async with connect(db, clerk()) as host:
        await host.start("session.open", session="s")
        await host.start("lane.open", session="s")
        early = await host.call("frames.subscribe", session="s", interval=0)
        await host.call("lane.prompt", session="s", content="one two three " * 50)
        late = await host.call("frames.subscribe", session="s")

        async def next_frame(of):
            return (await host.expect("frame", lambda params: of.items() <= params.items()))["params"][
                "frame"
            ]

        view = None
        while not (view and view["run"] and view["status"] == "idle"):
            view = fold_frame(view, await next_frame(early))
        assert view == (await next_frame(late))["view"]
        await host.call("session.delete", session="s")
        assert (await host.expect("subscription.end"))["params"]["error"]["data"][
            "type"
        ] == "session_not_found"
