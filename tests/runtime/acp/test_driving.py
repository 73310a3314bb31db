"""An outside agent on a lane, against a program that speaks the protocol and misbehaves on request."""

import os

import anyio
import pytest

from lanework.hooks import before_tool
from lanework.providers import File, Image, Price, RequestOptions, ScriptedModel, ToolCall, Usage
from lanework.runtime import Agent, Handoff, Quota, UsageError, open_runtime
from lanework.runtime.acp import AcpAgent
from lanework.runtime.toolkit import result_diff
from tests.runtime.acp.outside import failure_of, until
from tests.support import both_loops, next_event, open_lane, say_hello

PIXEL = Image("iVBORw0KGgo=", "image/png")


@both_loops
async def test_messages_thoughts_calls_and_usage_are_stored(db, outside):
    async with open_runtime(db, outside.agent()) as runtime:
        lane = await (await runtime.session("s")).lane()
        result = await lane.prompt("work")
        again = await lane.prompt("work")
        # The two calls may share a round, and then only the context has their results in call order.
        context = await lane.context_messages()
        first, *_ = [each for each in context if each.role == "assistant"]
        read, edit, *_ = [each for each in context if each.role == "tool_result"]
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
        ("agent", {"fallbacks": [AcpAgent("other", hooks=[before_tool(lambda call: None)])]}, "its hooks"),
        ("agent", {"fallbacks": 3}, "list of agents"),
        ("agent", {"fallbacks": ["openai/x"]}, "list of agents"),
        ("agent", {"fallbacks": [AcpAgent("agent")]}, "of their own"),
    ],
)
def test_wrong_options_are_named(command, options, words):
    with pytest.raises(UsageError, match=words):
        AcpAgent(command, **options)
