"""Inner calls, settled calls and undos in logs, traces, recordings, replays and experiments."""

import logging
from pathlib import Path

import pytest
from attrs import evolve

from lanework.providers import ModelError, ScriptedModel, ToolCall
from lanework.runtime import Agent, Done, RunFailed, ToolContext, open_runtime, tool
from lanework.runtime.experiments import Case, Experiment
from lanework.runtime.logs import log_event
from lanework.runtime.replay import ScriptedUser, recording, replay_session, replaying
from tests.runtime.bank_agent import agent, pay, payroll, refund
from tests.runtime.experiments.scripts import run
from tests.runtime.otel.test_tracing import CHAT, Recorder
from tests.support import open_lane


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """The bank writes its effects where the `effects` fixture reads them."""
    monkeypatch.chdir(tmp_path)
    Path("effects").symlink_to("effects.txt")


async def test_logs_name_the_parent_the_doubt_and_the_undo_and_no_content(caplog):
    caplog.set_level(logging.INFO, "lanework.events")
    async with open_lane(":memory:", agent, listeners=[log_event]) as lane:
        await lane.prompt("payroll secret")
        await lane.undo()
        await (await lane.settle((await lane.prompt("wire")).pending[0].id, None)).result()
    lines = {(each.lanework["type"], *list(each.lanework)[5:]) for each in caplog.records}
    assert {
        ("tool_start", "call_id", "tool", "parent_call"),
        ("tool_start", "call_id", "tool", "undoes"),
        ("tool_end", "call_id", "tool", "is_error", "certainty"),
        ("outcome_requested", "id", "call_id", "tool"),
        ("undo_end", "of_run", "status", "undone", "no_undo", "failed", "unknown"),
    } <= lines
    assert "undone=1" in caplog.text and "secret" not in caplog.text


async def test_traces_have_inner_calls_under_their_parent_and_undos_and_the_hosts_calls_apart():
    seen, flow = Recorder(), {"execute_tool payroll": ["execute_tool pay"]}
    async with seen.open(agent) as lane:
        await lane.prompt("payroll ann")
        await lane.undo()
        await lane.call("payroll", {"names": ["bob"]})
    assert seen.tree() == [
        {"invoke_agent default": [CHAT, flow, CHAT]},
        {"undo": ["undo pay"]},
        {"task payroll": [flow]},
    ]
    assert seen.values("undo pay", "gen_ai.operation.name") == [None]
    seen.require_all_ended()


async def test_a_background_workflows_calls_are_traced_under_its_task_across_a_wait():
    seen = Recorder()
    model = ScriptedModel([ToolCall("payroll", {"names": ["big"]}), "Started.", "Done."])
    async with seen.open(Agent(model=model, tools=[evolve(payroll, background=True)])) as lane:
        await lane.prompt("Go.")
        await lane.wait()
        await lane.approve((await lane.pending())[0].id)
        await lane.wait()
    assert {"task payroll": ["execute_tool pay"]} in seen.tree()
    assert len(seen.named("invoke_agent default")) == 2
    seen.require_all_ended()


async def test_a_recording_with_inner_calls_and_an_undo_is_played_again(effects):
    for wrap in (recording, replaying):
        async with open_lane(":memory:", wrap(agent, "tape.jsonl")) as lane:
            await lane.prompt("payroll ann")
            await lane.undo()
            assert (await lane.prompt("mail")).text == "Got: mailed"
    assert effects.lines == ["paid ann", "refunded ann", "mailed"] * 2


async def test_a_scripted_user_settles_and_its_wrappers_hide_no_inner_tool_from_an_undo(effects):
    user = ScriptedUser().settle(Done("W-7"), tool="wire")
    async with user.open_runtime(":memory:", agent.replace(tools=agent.tools[:3])) as runtime:
        lane = await (await runtime.session("s")).lane()
        assert (await user.prompt(lane, "wire")).text == "Got: W-7"
        await user.prompt(lane, "payroll ann")
        assert len((await lane.undo()).undone) == 1


@pytest.mark.parametrize("tools", ["recorded", "live"])
async def test_a_replay_decides_inner_calls_as_the_person_did_and_undoes_nothing(db, effects, tools):
    model = ScriptedModel([ToolCall("payroll", {"names": ["ann", "big1", "big2"]}), ModelError("auth")])
    stored = Agent(model=model, tools=[payroll], undo_on=["failed"])
    async with open_lane(db, stored) as lane:
        result = await (await lane.deny((await lane.prompt("Go.")).pending[0].id, reason="No.")).result()
        with pytest.raises(RunFailed):
            await (await lane.approve(result.pending[0].id)).result()
    before = len(effects.lines)
    (await replay_session(db, "s", stored, tools=tools)).assert_same()
    assert effects.lines[before:] == (["paid ann", "paid big2"] if tools == "live" else [])


async def test_a_replay_never_runs_a_real_undo_for_a_stood_in_call(db, effects):
    model = ScriptedModel([ToolCall("pay", {"to": "ann"}), ModelError("auth")])
    stored = Agent(model=model, tools=[pay], undo_on=["failed"])
    async with open_lane(db, stored) as lane:
        with pytest.raises(RunFailed):
            await lane.prompt("Go.")
    (await replay_session(db, "s", stored)).assert_same()
    assert effects.lines == ["paid ann", "refunded ann"]


async def test_a_live_replay_approves_no_inner_call_that_the_person_never_saw(db, effects):
    to = "big1"

    @tool
    async def bonus(context: ToolContext) -> str:
        return (await context.call("pay", {"to": to})).text

    today = agent.replace(tools=[bonus, pay])
    async with open_lane(db, today) as lane:
        await (await lane.approve((await lane.prompt("bonus")).pending[0].id)).result()
    to = "big2"
    report = await replay_session(db, "s", today, tools="live")
    assert ([each.kind for each in report.differences][:1], effects.lines) == (["waits"], ["paid big1"])


async def test_an_experiment_on_a_stored_session_runs_no_inner_effect_and_takes_tools_with_an_undo(
    db, effects
):
    variant = agent.replace(
        tools=[
            payroll,
            tool(lambda to: None, name="upsert", replay="safe", undo=refund, parameters={"type": "object"}),
        ]
    )
    async with open_runtime(db, agent) as runtime:
        await (await (await runtime.session("s")).lane()).prompt("payroll ann")
    report = await run(Experiment(cases=[Case("payroll bob", session="s")], variants={"new": variant}), db)
    [cell] = report.cells
    assert ("this session is read-only" in cell.text, effects.lines) == (True, ["paid ann"])
