"""Handoffs, guards, documents and client tools through replay, export, logs, traces and the other doors."""

import logging

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from lanework.hooks import Refuse, before_input
from lanework.providers import ScriptedModel
from lanework.runtime import blocking, open_runtime
from lanework.runtime.logs import log_event
from lanework.runtime.otel import Tracing
from lanework.runtime.replay import ScriptedUser, recording, replay_session, replaying
from lanework.runtime.testing import crash_sweep
from lanework.runtime.transfer import export_session, import_pi
from tests.lanes.blocks.test_documents import CART, Cart
from tests.lanes.blocks.test_guards import CARD, SAID, stored_bytes
from tests.lanes.transitions.waits.scripts import transcript
from tests.runtime.blocks_agent import billing, triage, visit
from tests.runtime.rpc.host import Refused
from tests.runtime.web.serving import open_door
from tests.support import both_loops, open_lane


@both_loops
async def test_a_recording_covers_the_agent_behind_a_handoff(tmp_path):
    silent = triage.replace(model=ScriptedModel([]), handoffs=[billing.replace(model=ScriptedModel([]))])
    said = []
    for tape, agent in ((recording, triage), (replaying, silent)):
        async with open_lane(":memory:", tape(agent, tmp_path / "tape.jsonl")) as lane:
            await visit(lane)
            said.append(await transcript(lane))
            assert await lane.read(CART) == Cart(["tea"])
    assert said[0] == said[1]


@both_loops
@pytest.mark.parametrize("first", ["pay", "escalate"])
async def test_a_stored_session_replays_with_no_difference(db, first):
    async with open_lane(db, triage) as lane:
        await visit(lane, first)
    for tools in ("recorded", "live"):
        report = await replay_session(db, "s", [triage.replace(handoffs=["billing"]), billing], tools=tools)
        assert (report.differences, report.replayed) == ((), 10)


@both_loops
async def test_a_replay_tells_of_guards_that_have_changed(db):
    async with open_lane(db, triage) as lane:
        await visit(lane)
    refusing = before_input(lambda given: Refuse("No."))
    for hooks, words in (([], "I promise."), ([refusing], "now refused: No.")):
        report = await replay_session(db, "s", triage.replace(handoffs=[billing.replace(hooks=hooks)]))
        assert words in str(report)


@both_loops
async def test_a_scripted_user_edits_arguments_and_plays_the_client():
    user = ScriptedUser().approve(args={"cents": 1}).provide("Oslo", tool="locate")
    async with user.open_runtime(":memory:", triage) as runtime:
        lane = await (await runtime.session()).lane()
        answers = [(await user.prompt(lane, word)).text for word in ("pay", "refund", "locate")]
    assert answers[1].startswith("Re: refunded 1") and answers[2] == "Re: Oslo"


@both_loops
async def test_the_crash_sweep_reaches_the_tools_behind_a_handoff():
    async def script(runtime):
        lane = await (await runtime.session("s")).lane()
        for word in ("pay", "add"):
            await lane.prompt(word, request_id=word)

    for point in ("before tool add #1", "before request #4"):
        assert (await crash_sweep(triage, script, only=point, effects=list, reset=lambda: None)).crashes == 1


@both_loops
async def test_exports_show_the_handoff_and_an_import_keeps_the_documents(db, tmp_path):
    async with open_runtime(db, triage, durability="process") as runtime:
        session = await runtime.session("s")
        await visit(await session.lane())
        for format in ("markdown", "html"):
            text = await export_session(session, format=format)
            assert text.count("triage to billing") == 1
            assert "lanework.document" not in text and "I promise" not in text
        (path := tmp_path / "s.jsonl").write_text(await export_session(session, format="pi"))
        await import_pi(runtime, path, session="copy", agent="billing")
        assert await (await (await runtime.session("copy")).lane()).read(CART) == Cart(["tea"])
        assert await runtime.check() == []


@both_loops
async def test_logs_and_traces_note_handoffs_and_client_calls(db, caplog):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with caplog.at_level(logging.INFO), Tracing(tracer_provider=provider) as tracing:
        async with open_lane(db, triage, listeners=[log_event, tracing]) as lane:
            await visit(lane)
    assert "source=triage target=billing" in caplog.text
    assert any(line.startswith("client_tool_requested") and "tool=locate" in line for line in caplog.messages)
    notes = {note.name: note.attributes for span in exporter.get_finished_spans() for note in span.events}
    assert notes["lanework.handoff"]["lanework.target"] == "billing"
    assert notes["lanework.client_tool_requested"]["lanework.tool"] == "locate"


def test_the_blocking_api_has_the_blocks(tmp_path):
    with blocking.open_runtime(path := tmp_path / "blocking.db", triage, durability="process") as runtime:
        lane = runtime.session(metadata={"user": 1}, agent="billing").lane()
        assert lane.prompt(SAID).text == "Re: My card is [card]."
        lane.prompt("add")
        assert lane.read(CART) == Cart(["tea"])
        assert lane.provide(lane.prompt("locate").pending[0].id, "Oslo").result().text == "Re: Oslo"
        assert CARD.encode() not in stored_bytes(path)
        assert runtime.delete_sessions(metadata={"user": 1}) == 1


@both_loops
async def test_http_guards_input_and_takes_no_folder_or_document(tmp_path):
    async with open_door(path := tmp_path / "web.db", triage) as (runtime, client):
        await client.call("session.open", session="s", agent="billing", settings={"max_turns": 3})
        await client.call("lane.prompt", session="s", content=SAID, request_id="one")
        assert b"[card]" in stored_bytes(path) and CARD.encode() not in stored_bytes(path)
        folder = {"cwd": str(tmp_path)}
        for method, params in (
            ("session.open", {"session": "new", "settings": folder}),
            ("lane.open", {"lane": "new", "settings": folder}),
            ("lane.configure", folder),
            ("lane.configure", {"cwd": None}),
            ("lane.append_custom", {"kind": "lanework.document/cart", "data": {"items": ["gold"]}}),
            ("lane.append_custom", {"kind": "lanework.memory", "data": {}}),
        ):
            with pytest.raises(Refused) as refusal:
                await client.call(method, **{"session": "s"} | params)
            assert refusal.value.type == "forbidden"
        assert [(info.id, info.lanes) for info in await runtime.sessions()] == [("s", ("main",))]
