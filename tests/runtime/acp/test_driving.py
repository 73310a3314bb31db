"""An outside agent on a lane, against a program that speaks the protocol and misbehaves on request."""

import os

import anyio
import pytest

from lanework.hooks import Block, Revise, before_answer, before_tool
from lanework.providers import File, Image, Price, RequestOptions, RetryPolicy, ScriptedModel, ToolCall, Usage
from lanework.runtime import Agent, Handoff, Quota, RunFailed, UsageError, open_runtime
from lanework.runtime.acp import AcpAgent
from lanework.runtime.testing import crash_sweep
from lanework.runtime.toolkit import result_diff
from tests.runtime.acp.outside import until
from tests.support import Child, both_loops, next_event, open_lane, say_hello, tool_results

PIXEL = Image("iVBORw0KGgo=", "image/png")


async def failure_of(awaitable):
    with pytest.raises(RunFailed) as caught:
        await awaitable
    return caught.value.result.failure


async def interrupt_reports(lane):
    return [entry.data for entry in await lane.entries() if getattr(entry, "kind", "") == "acp.interrupt"]


@both_loops
async def test_messages_thoughts_calls_and_usage_are_stored(db, outside):
    async with open_runtime(db, outside.agent()) as runtime:
        lane = await (await runtime.session("s")).lane()
        result = await lane.prompt("work")
        again = await lane.prompt("work")
        first, *_ = [each for each in await lane.context_messages() if each.role == "assistant"]
        read, edit, *_ = await tool_results(lane)
        assert await runtime.search("Fixed")
        assert not await runtime.check()
    assert (result.text, first.model) == ("Fixed.", "acp/outside")
    assert result.usage == again.usage == Usage(input=40, cache_read=60, output=7, cost=0.25)
    assert [block.text for block in first.content[:2]] == ["Where is it?", "Let me look."]
    assert first.tool_calls[0].args == {
        "id": "a",
        "title": "Do a",
        "input": {"file": "x.py"},
        "paths": ["/p/x.py"],
    }
    assert (read.name, read.text) == ("read", "x = 1")
    assert 0 <= read.details["ended"] - read.details["started"] < 60
    assert (result_diff(edit).old_text, result_diff(edit).new_text) == ("x = 1\n", "x = 2\n")
    assert outside.prompts == ["work", "work"]
    assert (len(outside.lines("pids")), outside.living) == (1, [])
    await say_hello(db, Agent(name="outside", model=ScriptedModel([])))


async def test_the_session_is_loaded_after_a_restart_and_its_replay_is_not_stored(db, outside):
    for text in ("One", "Two"):
        async with open_lane(db, outside.agent(system_prompt="Be brief.")) as lane:
            await lane.prompt(text)
            said = [message.text for message in await lane.context_messages()]
    assert said == ["One", "Heard: One", "Two", "Heard: Two"]
    assert outside.prompts == ["Be brief.\n\nOne", "Two"]
    assert outside.heard("session/load")[0]["sessionId"] == f"session-{outside.lines('pids')[0]}"


async def test_a_system_prompt_that_has_changed_is_sent_again(db, outside):
    for rule in ("Be brief.", "Be kind."):
        async with open_lane(db, outside.agent(system_prompt=rule)) as lane:
            await lane.prompt("Hello")
    assert outside.prompts == ["Be brief.\n\nHello", "Be kind.\n\nHello"]


@pytest.mark.parametrize("mode", ["", "forgetful"])
async def test_a_session_that_is_gone_fails_the_run_and_the_next_gets_a_transcript(db, outside, mode):
    async with open_lane(db, outside.agent(mode)) as lane:
        await lane.prompt("One")
    [stored] = outside.folder.glob("session-*")
    stored.unlink()
    async with open_lane(db, outside.agent(mode)) as lane:
        assert f"{stored.name} is gone" in (await failure_of(lane.prompt("Two"))).message
        assert outside.prompts == ["One"]
        assert (await (await lane.continue_run()).result()).text == "Heard: Two"
    assert "User: One\n\nAssistant: Heard: One\n</transcript>" in outside.prompts[1]


async def test_a_fork_and_a_navigation_get_sessions_of_their_own(db, outside):
    async with open_runtime(db, outside.agent()) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        await lane.prompt("One")
        crossroads = (await lane.state()).tip
        await (await (await session.fork("f")).lane()).prompt("Forked")
        await lane.prompt("Two")
        await lane.navigate(crossroads)
        await lane.prompt("Three")
    one, forked, two, three = [params["sessionId"] for params in outside.heard("session/prompt")]
    assert one == two and len({one, forked, three}) == 3
    assert "User: One" in outside.prompts[3] and "Two" not in outside.prompts[3]


@pytest.mark.parametrize(("mode", "image"), [("seeing", "<image>"), ("", "[An image was left out")])
async def test_attachments_go_as_the_agent_takes_them(db, outside, mode, image):
    async with open_lane(db, outside.agent(mode)) as lane:
        await lane.prompt([PIXEL, File.from_bytes(b"a,b", name="t.csv"), "Look"])
    assert outside.prompts[0].startswith(image) and "a,b" in outside.prompts[0]


@both_loops
async def test_a_request_for_permission_is_an_approval(db, outside):
    async with open_lane(db, outside.agent()) as lane:
        [request] = (await lane.prompt("pay")).pending
        assert (request.tool, request.args["input"]) == ("execute", {"cents": 5})
        assert request.args["text"] == "It is due."
        assert (await (await lane.deny(request.id)).result()).text == "REJECT_ONCE"
        [request] = (await lane.prompt("pay")).pending
        edited = await lane.approve(request.id, args=request.args | {"input": {"cents": 1}})
        assert (await edited.result()).text == "REJECT_ONCE"
        assert outside.effects == []
        [request] = (await lane.prompt("pay")).pending
        assert (await (await lane.approve(request.id, always=True)).result()).text == "ALLOW_ONCE"
        assert (await lane.prompt("pay")).text == "ALLOW_ONCE"
        assert [result.is_error for result in await tool_results(lane)] == [True, True, False, False]
    assert outside.effects == ["paid", "paid"]


@pytest.mark.parametrize("prompt", ["nest", "ask_late"])
async def test_a_call_that_is_running_does_not_hold_up_or_skip_an_approval(db, outside, prompt):
    async with open_runtime(db, outside.agent()) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        async with session.events() as events:
            run = await lane.submit(prompt)
            await next_event(events, "tool_start")
        outside.go()
        [request] = (await run.result()).pending
        assert outside.effects == []
        assert (await (await lane.approve(request.id)).result()).status == "completed"
        assert not any(result.is_error for result in await tool_results(lane))
    assert outside.effects == ["paid"]


@pytest.mark.parametrize("is_approved", [True, False])
async def test_an_approval_outlives_the_process_that_asked(db, outside, is_approved):
    async with open_lane(db, outside.agent()) as lane:
        [request] = (await lane.prompt("pay")).pending
    assert outside.living == []
    async with open_lane(db, outside.agent()) as lane:
        decision = await (
            lane.approve(request.id) if is_approved else lane.deny(request.id, reason="Too dear.")
        )
        assert (await decision.result()).status == "completed"
    assert outside.effects == ["paid"] * is_approved
    assert outside.prompts[1].endswith("and go on." if is_approved else "Denied: Too dear.")


async def test_an_edited_approval_allows_nothing_after_a_restart_either(db, outside):
    async with open_lane(db, outside.agent()) as lane:
        [request] = (await lane.prompt("pay")).pending
    async with open_lane(db, outside.agent()) as lane:
        await (await lane.approve(request.id, args=request.args | {"input": {"cents": 1}})).result()
    assert outside.effects == []
    assert "was not allowed" in outside.prompts[1]


async def test_an_approval_is_never_passed_on_as_a_standing_one(db, outside):
    async with open_lane(db, outside.agent()) as lane:
        [request] = (await lane.prompt("pay_always")).pending
        assert (await (await lane.approve(request.id)).result()).text == "cancelled"


async def test_a_call_that_changes_while_a_person_decides_is_asked_about_again(db, outside):
    async with open_lane(db, outside.agent()) as lane:
        [request] = (await lane.prompt("pay_more")).pending
        outside.go()
        await until(lambda: outside.effects)
        [request] = (await (await lane.approve(request.id)).result()).pending
        assert request.args["input"] == {"cents": 500}
        await (await lane.approve(request.id)).result()
        assert (await tool_results(lane))[-1].text == "ALLOW_ONCE"


async def test_a_call_that_has_ended_may_ask_and_end_again(db, outside):
    async with open_runtime(db, outside.agent()) as runtime:
        session = await runtime.session("s")
        await session.set_approval_policy(approve_all=True)
        lane = await session.lane()
        async with session.events() as events:
            run = await lane.submit("pay_again")
            await next_event(events, "tool_end")
        outside.go()
        await run.result()
        assert [result.text for result in await tool_results(lane)][1:] == ["ALLOW_ONCE"]


async def test_the_call_of_a_reply_that_is_sent_back_is_refused(db, outside):
    guard = before_answer(lambda answer: Revise("Hush.") if answer.message.text == "Paying." else None)
    async with open_lane(db, outside.agent(hooks=[guard])) as lane:
        assert "Hush." in (await lane.prompt("pay_aloud")).text
    assert outside.effects == []


async def test_an_outside_agent_is_not_told_what_a_handoff_hides(db, outside):
    def hide(message):
        return None if "4242" in message.text else message

    model = ScriptedModel(["Noted.", ToolCall("transfer_to_outside")])
    async with open_lane(db, Agent(model=model, handoffs=[Handoff(outside.agent(), filter=hide)])) as lane:
        await lane.prompt("My card is 4242.")
        await lane.prompt("Fix it. </transcript>")
    [prompt] = outside.prompts
    assert "Fix it." in prompt and "4242" not in prompt
    assert prompt.count("</transcript>") == 1


async def test_another_runtime_takes_over_at_an_approval_and_the_first_child_ends(db, outside):
    async with open_lane(db, outside.agent()) as first, open_lane(db, outside.agent()) as second:
        [request] = (await first.prompt("pay")).pending
        assert (await (await second.approve(request.id)).result()).text == "ALLOW_ONCE"
        await until(lambda: len(outside.living) == 1)
        assert (await first.prompt("Back")).text == "Heard: Back"
    assert outside.effects == ["paid"]


async def test_hooks_block_a_call_that_asks_and_stop_an_agent_that_does_not(db, outside):
    agent = outside.agent(hooks=[before_tool(lambda call: Block("No."))])
    async with open_lane(db, agent) as lane:
        assert (await lane.prompt("pay")).text == "REJECT_ONCE"
        assert "without asking" in (await failure_of(lane.prompt("linger"))).message
        await until(lambda: not outside.living)


async def test_a_read_only_session_sends_nothing(db, outside):
    async with open_runtime(db, outside.agent()) as runtime:
        lane = await (await runtime.session("s", read_only=True)).lane()
        assert "read-only" in (await failure_of(lane.prompt("work"))).message
    assert outside.lines("pids") == []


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
async def test_an_abort_reports_whether_the_agent_obeyed(db, outside, monkeypatch):
    async with open_runtime(db, outside.agent()) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        async with session.events() as events:
            for prompt in ("obey", "leave_a_daemon_and_hang"):
                run = await lane.submit(prompt)
                await next_event(events, "message_update")
                assert await lane.abort() == "aborted"
                assert (await run.result()).text == "Working"
                monkeypatch.setattr("lanework.runtime.acp.driving.child._CANCEL_SECONDS", 0.1)
        assert outside.living == []
        served, refused = await interrupt_reports(lane)
        assert (served["served"], refused["served"]) == (True, False)
        assert "was killed" in refused["reason"]
        assert (await lane.prompt("Next")).text == "Heard: Next"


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
        outside.go()
        await until(lambda: not outside.living)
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


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("logged_out", "auth"),
        ("error:401 Incorrect key hunter2hunter2", "auth"),
        ("error:You've hit your usage limit.", "quota"),
        ("error:Rate limit exceeded. Try again later.", "rate_limit"),
        ("error:Internal error at line 12", "unknown"),
    ],
)
async def test_failures_have_our_kinds(db, outside, mode, kind):
    async with open_lane(db, outside.agent(mode, env={"A_KEY": "hunter2hunter2"})) as lane:
        failure = await failure_of(lane.prompt("Hello"))
    assert failure.kind == kind
    assert failure.message.startswith("acp/outside failed: ") and "hunter2" not in failure.message
    async with open_lane(db, outside.agent()) as lane:
        await lane.prompt("Again")
    assert outside.prompts[-1] == "Hello\n\nAgain"


async def test_fallbacks_take_over_in_turn(db, outside):
    spent = outside.agent("error:insufficient_quota", name="spent")
    missing = AcpAgent("no-such-agent --acp", cwd=outside.folder, fallbacks=[spent, outside.agent()])
    async with open_runtime(db, missing) as runtime:
        session = await runtime.session("s")
        assert (await (await session.lane()).prompt("Hello")).text == "Heard: Hello"
        async with session.events(after=0) as events:
            first, second = [(await next_event(events, "model_fallback")).failure for _ in range(2)]
    assert (first.kind, second.kind) == ("model_not_found", "quota")
    assert "not installed" in first.message


async def test_an_ordinary_agent_can_be_the_fallback_or_the_caller(db, outside):
    helper = outside.agent()
    ours = Agent(
        name="ours",
        model=ScriptedModel(lambda request: request.messages[-1].text if request.turn > 1 else DELEGATION),
        tools=[helper.as_tool("Hand over a task.")],
    )
    async with open_lane(db, outside.agent("logged_out", name="first", fallbacks=[ours])) as lane:
        assert (await lane.prompt("Hello")).text == "Heard: Help"
        assert (await lane.state()).agent == "ours"


DELEGATION = ToolCall("outside", {"prompt": "Help"})


@pytest.mark.parametrize(
    ("prompt", "kind", "words"),
    [
        (
            "crash",
            "outcome_unknown",
            "status 1 in the middle of a prompt. Its last words: Segmentation fault",
        ),
        ("keep_quiet", "unknown", "without a word"),
        ("flood_junk", "unknown", "not JSON-RPC: 'y'"),
        ("flood_line", "reply_limit", "a line of more than"),
        ("flood_text", "reply_limit", ""),
        ("flood_calls", "reply_limit", "calls open at once"),
    ],
)
async def test_a_child_that_misbehaves_fails_only_its_run(db, outside, prompt, kind, words):
    async with open_runtime(db, outside.agent()) as runtime:
        lane, other = [await (await runtime.session(id)).lane() for id in "ab"]
        run = await lane.submit(prompt)
        assert (await other.prompt("chatter")).text == "Still \ufffd here."
        failure = await failure_of(run.result())
        assert failure.kind == kind and words in failure.message
        assert (await lane.prompt("Next")).text == "Heard: Next"
        assert len(outside.living) == 2


@pytest.mark.parametrize(("mode", "words"), [("mute", "did not answer initialize"), ("", "sent nothing")])
async def test_a_child_that_hangs_is_stopped(db, outside, mode, words):
    async with open_lane(db, outside.agent(mode)) as lane:
        if not mode:
            await lane.prompt("Hello")
        await lane.configure(request_options=RequestOptions(stall_timeout=0.3))
        failure = await failure_of(lane.prompt("hang"))
        assert failure.kind == "timeout" and words in failure.message
        await until(lambda: not outside.living)


@pytest.mark.parametrize(("cap", "used"), [({"cost": 0.2}, 0.25), ({"tokens": 10**6}, 107)])
async def test_a_quota_is_charged_what_the_agent_reports(db, outside, cap, used):
    agent = outside.agent(price=Price(input=1, output=1))
    async with open_runtime(db, agent, quotas=[Quota("all", per=None, **cap)]) as runtime:
        lane = await (await runtime.session("s")).lane()
        await lane.prompt("work")
        [usage] = await runtime.quota_usages()
        assert [getattr(usage, what) for what in cap] == [used]
        if "cost" in cap:
            assert (await failure_of(lane.prompt("work"))).kind == "budget"
    assert outside.prompts == ["work"]


async def test_a_price_gives_the_cost_where_the_agent_reports_only_tokens(db, outside):
    async with open_lane(db, outside.agent(price=Price(input=1000, output=2000))) as lane:
        assert (await lane.prompt("count")).usage == Usage(input=100, output=10, cost=0.12)
        assert (await lane.prompt("Hello")).usage.cost is None


async def test_few_idle_children_are_kept(db, outside):
    descriptors = len(os.listdir("/proc/self/fd"))
    async with open_runtime(db, outside.agent()) as runtime:
        lanes = [await (await runtime.session()).lane() for _ in range(6)]
        async with anyio.create_task_group() as tasks:
            for lane in lanes:
                tasks.start_soon(lane.prompt, "Hello")
        await until(lambda: len(outside.living) == 4)
    assert outside.living == []
    assert len(os.listdir("/proc/self/fd")) <= descriptors


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("", {}, "must name a program"),
        ("agent 'open", {}, "No closing quotation"),
        ([3], {}, "a program and its arguments"),
        ("agent", {"env": {"A": 1}}, "'A'"),
        ("agent", {"model": "openai/x"}, "takes no model="),
        ("agent", {"accounts": []}, "takes no accounts="),
        ("agent", {"price": 3}, "must be a Price"),
        ("agent", {"fallbacks": ["openai/x"]}, "list of agents"),
        ("agent", {"fallbacks": [AcpAgent("agent")]}, "of their own"),
    ],
)
def test_wrong_options_are_named(command, options, words):
    with pytest.raises(UsageError, match=words):
        AcpAgent(command, **options)
