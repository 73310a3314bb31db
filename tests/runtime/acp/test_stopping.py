"""Kills, aborts and steering: no prompt goes to an outside agent twice, and no process of it is left."""

import multiprocessing
import signal

import pytest

from lanework.providers import RetryPolicy, ScriptedModel
from lanework.runtime import Agent, RunFailed, open_runtime
from lanework.runtime.testing import crash_sweep
from tests.runtime.acp.outside import failure_of, until
from tests.support import Child, both_loops, next_event, open_lane, tool_results


async def interrupt_reports(lane):
    return [entry.data for entry in await lane.entries() if getattr(entry, "kind", "") == "acp.interrupt"]


async def first_life(db, outside, prompt):
    async with open_runtime(db, outside.agent()) as runtime:
        session = await runtime.session("s")
        await session.set_approval_policy(approve_all=True)
        await (await session.lane()).prompt(prompt, request_id="1")


@pytest.mark.parametrize("prompt", ["pay_slowly", "leave_a_daemon_and_hang"])
async def test_a_kill_ends_every_process_and_the_prompt_is_not_sent_again(db, outside, prompt):
    with Child(first_life, db, outside, prompt) as host:
        await until(lambda: "hanging" in outside.effects)
        assert len(outside.living) == 2
        await host.kill()
    await until(lambda: not outside.living)
    async with open_lane(db, outside.agent(fallbacks=[outside.agent(name="spare")])) as lane:
        assert (await failure_of(lane.prompt(prompt, request_id="1"))).kind == "outcome_unknown"
        assert outside.prompts == [prompt]
        assert all("outcome unknown" in result.text for result in await tool_results(lane))
        assert (await (await lane.continue_run()).result()).status == "completed"
    assert outside.prompts[1].startswith("The last turn was cut off.")
    assert len(outside.heard("session/load")) == 1


@pytest.mark.parametrize("way", ["fallback", "fork", "lost session", "other folder"])
async def test_a_new_session_gets_a_prompt_that_was_cut_off_only_as_a_record(db, outside, tmp_path, way):
    async with open_lane(db, outside.agent()) as lane:
        assert (await failure_of(lane.prompt("crash"))).kind == "outcome_unknown"
        session_id = lane.session_id
    spent = outside.agent("error:insufficient_quota", fallbacks=[outside.agent(name="spare")])
    async with open_runtime(db, spent if way == "fallback" else outside.agent()) as runtime:
        session = await runtime.session(session_id)
        lane = await (await session.fork("f") if way == "fork" else session).lane()
        if way == "other folder":
            await lane.configure(cwd=tmp_path)
        if way == "lost session":
            next(outside.folder.glob("session-*")).unlink()
            await failure_of(lane.prompt("Next"))
            await (await lane.continue_run()).result()
        else:
            await lane.prompt("Next")
    assert outside.prompts[-1].endswith("<transcript>\nUser: crash\n</transcript>\n\nNext")


async def test_an_ordinary_fallback_is_warned_of_a_prompt_that_was_cut_off(db, outside):
    async with open_lane(db, outside.agent()) as lane:
        await failure_of(lane.prompt("crash"))
    ours = Agent(model=ScriptedModel(lambda request: request.messages[-2].text))
    async with open_lane(db, outside.agent("error:insufficient_quota", fallbacks=[ours])) as lane:
        assert "may have been carried out" in (await lane.prompt("Next")).text


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
async def test_a_close_ends_the_agent_though_the_host_has_forked(db, outside):
    worker = multiprocessing.get_context("fork").Process(target=signal.pause, daemon=True)
    async with open_lane(db, outside.agent()) as lane:
        await lane.submit("leave_a_daemon_and_hang")
        await until(lambda: "hanging" in outside.effects)
        worker.start()
    worker.kill()
    assert outside.living == []
    worker.join()


@pytest.mark.parametrize("cure", ["retry", "fallback"])
async def test_a_prompt_that_failed_after_a_call_is_not_sent_again(db, outside, cure):
    cures = {
        "retry": {"retry": RetryPolicy(attempts=3, initial_delay=0)},
        "fallback": {"fallbacks": [outside.agent(name="spare")]},
    }
    async with open_lane(db, outside.agent(**cures[cure])) as lane:
        assert (await lane.prompt("work_and_fail")).text.startswith("Heard: The last turn was cut off.")
    assert len(outside.prompts) == 2


async def test_no_crash_point_repeats_the_prompt_or_its_effect(outside):
    async def script(runtime):
        lane = await (await runtime.session("s")).lane()
        try:
            for request in (await lane.prompt("pay", request_id="1")).pending:
                await (await lane.approve(request.id)).result()
        except RunFailed as error:
            assert error.kind == "outcome_unknown"

    def effects():
        return [prompt for prompt in outside.prompts if prompt == "pay"] + outside.effects

    def reset():
        for name in ("heard.jsonl", "effects"):
            (outside.folder / name).unlink(missing_ok=True)

    report = await crash_sweep(outside.agent(), script, effects=effects, reset=reset, sample=10, timeout=60)
    assert report.ok and report.effects == 2, str(report)


@both_loops
@pytest.mark.parametrize("verb", ["abort", "interrupt"])
async def test_a_stop_reports_whether_the_agent_obeyed(db, outside, monkeypatch, verb):
    async with open_runtime(db, outside.agent()) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        async with session.events() as events:
            for prompt in ("obey", "leave_a_daemon_and_hang"):
                run = await lane.submit(prompt)
                await next_event(events, "message_update")
                assert await getattr(lane, verb)() == "aborted"
                assert (await interrupt_reports(lane))[-1]["run_id"] == (await run.result()).run_id
                assert (await run.result()).text == "Working"
                monkeypatch.setattr("lanework.runtime.acp.driving.child._CANCEL_SECONDS", 0.1)
        assert outside.living == []
        served, refused = await interrupt_reports(lane)
        assert (served["served"], refused["served"]) == (True, False)
        assert "was killed" in refused["reason"]
        assert (await lane.prompt("Next")).text == "Heard: Next"


async def test_an_interrupt_in_a_call_has_its_report_when_it_returns(db, outside, monkeypatch):
    monkeypatch.setattr("lanework.runtime.acp.driving.child._CANCEL_SECONDS", 0.3)
    async with open_runtime(db, outside.agent()) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        async with session.events() as events:
            await lane.submit("linger")
            await next_event(events, "tool_update")
        await lane.interrupt()
        assert [report["served"] for report in await interrupt_reports(lane)] == [False]
        assert outside.living == []


async def test_an_interrupt_reaches_an_agent_that_waits_for_approval(db, outside):
    async with open_lane(db, outside.agent()) as lane:
        await lane.prompt("pay")
        assert (await lane.prompt("Instead", when_busy="interrupt")).text == "Heard: Instead"
        assert [report["served"] for report in await interrupt_reports(lane)] == [True]
    assert (outside.effects, len(outside.lines("pids"))) == ([], 1)


async def test_the_report_of_an_abort_holds_no_key(db, outside):
    async with open_runtime(db, outside.agent(env={"A_KEY": "hunter2hunter2"})) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        await lane.prompt("ask_and_crash")
        await lane.prompt("Instead", when_busy="interrupt")
        [report] = await interrupt_reports(lane)
    assert "Bad key" in report["reason"] and "hunter2" not in report["reason"]


async def test_steering_is_sent_as_a_follow_up_in_the_same_run(db, outside):
    async with open_runtime(db, outside.agent()) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        async with session.events() as events:
            run = await lane.submit("linger")
            await next_event(events, "tool_start")
        await lane.steer("Steered")
        await lane.follow_up("Followed")
        outside.go()
        assert (await run.result()).text == "Heard: Followed"
    assert outside.prompts == ["linger", "Steered", "Followed"]
