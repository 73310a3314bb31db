import json
import re

import pytest

from lanework.hooks import (
    Append,
    Block,
    Refuse,
    ReplaceResult,
    Rewrite,
    after_tool,
    after_turn,
    before_request,
    before_tool,
)
from lanework.providers import AssistantMessage, ModelError, ScriptedModel, ScriptedReply, ToolCall
from lanework.runtime import (
    Agent,
    RunFailed,
    SessionNotFound,
    StorageError,
    ToolContext,
    UsageError,
    open_runtime,
    tool,
)
from lanework.runtime.replay import ScriptedUser, replay_session
from lanework.runtime.transfer import import_pi
from tests.support import both_loops, open_lane

NO_MODEL = ScriptedModel(lambda request: pytest.fail("The model was asked."))


class Shop:
    def __init__(self, cents=4200):
        self.ran = []

        async def balance(account: str) -> int:
            """Return a balance."""
            self.ran.append("balance")
            return cents

        def refund(cents: int) -> str:
            """Pay back."""
            self.ran.append(f"refund {cents}")
            return "refunded"

        self.balance, self.refund = tool(balance), tool(refund, approval=True)
        cap = before_tool(lambda call: Block("Too much.") if call.args.get("cents", 0) > 999 else None)
        self.agent = Agent(
            model=NO_MODEL, system_prompt="Be brief.", tools=[self.balance, self.refund], hooks=[cap]
        )


async def store(db, agent, script, *prompts, user=None):
    user = user or ScriptedUser()
    async with user.open_runtime(
        db, agent.replace(model=ScriptedModel(script)), durability="process"
    ) as runtime:
        lane = await (await runtime.session("s")).lane()
        for prompt in prompts or ["Go."]:
            await user.prompt(lane, prompt)


async def store_ticket(db):
    script = [
        ToolCall("balance", {"account": "a1"}),
        *[ToolCall("refund", {"cents": cents}) for cents in (5000, 900, 500)],
        "Done.",
        "Bye.",
    ]
    user = ScriptedUser().steer("Refund it.", at="tool_start").deny("Less.").approve(nth=2)
    await store(db, Shop().agent, script, "Hello.", "Thanks.", user=user)


def found(report):
    return [(each.turn, each.kind) for each in report.differences]


@both_loops
async def test_an_unchanged_agent_shows_no_difference_and_the_source_is_untouched(db):
    await store_ticket(db)
    before, shop = db.read_bytes(), Shop()
    report = await replay_session(db, "s", shop.agent)
    report.assert_same()
    assert (str(report), shop.ran) == ("Session 's': no differences in 6 of 6 turns.", [])
    (await replay_session(db, "s", shop.agent, tools="live")).assert_same()
    assert shop.ran == ["balance", "refund 500"]
    assert db.read_bytes() == before


def with_hook(shop, hook):
    return shop.agent.replace(hooks=[*shop.agent.hooks, hook])


async def balance(account: int) -> int:
    """Return a balance."""


CHANGES = {
    "prompt": (
        lambda shop: shop.agent.replace(system_prompt="Be kind."),
        [(1, "request")],
        'the system prompt was "Be brief.", now "Be kind.".',
    ),
    "tool gone": (
        lambda shop: shop.agent.replace(tools=[shop.refund]),
        [(1, "request"), (1, "gone")],
        'the call balance({"account": "a1"}) is to a tool that is gone.',
    ),
    "schema": (
        lambda shop: shop.agent.replace(tools=[balance, shop.refund]),
        [(1, "request"), (1, "invalid")],
        'is now invalid: "Invalid arguments for balance',
    ),
    "guard added": (
        lambda shop: with_hook(
            shop, before_tool(lambda call: Block("No.") if call.name == "balance" else None)
        ),
        [(1, "blocked")],
        'is now blocked: "No.".',
    ),
    "guard gone": (
        lambda shop: shop.agent.replace(hooks=[]),
        [(2, "allowed")],
        'refund({"cents": 5000}) would now run. It was refused: "Blocked: Too much.".',
    ),
    "approval gone": (
        lambda shop: shop.agent.replace(tools=[shop.balance, shop.refund.function]),
        [(3, "allowed"), (4, "approval")],
        "no longer needs approval.",
    ),
    "arguments": (
        lambda shop: with_hook(
            shop, before_tool(lambda c: Rewrite({"account": "A1"}) if "account" in c.args else None)
        ),
        [(1, "arguments")],
        'now {"account": "A1"}.',
    ),
    "redaction": (
        lambda shop: with_hook(
            shop, after_tool(lambda call: ReplaceResult(content=re.sub(r"\d", "#", call.text)))
        ),
        [(1, "result")],
        'has another result: was "4200", now "####".',
    ),
    "refusal": (
        lambda shop: with_hook(
            shop, before_request(lambda r: Refuse("Long.") if len(r.messages) > 4 else None)
        ),
        [(3, "run")],
        "the run now fails (hook): Long.",
    ),
    "turn limit": (lambda shop: shop.agent.replace(max_turns=4), [(5, "run")], "fails (turn_limit)"),
    "keeps going": (
        lambda shop: with_hook(
            shop,
            after_turn(
                lambda turn: Append("Sure?", keep_going=True) if turn.message.text == "Done." else None
            ),
        ),
        [(5, "run"), (5, "message")],
        'the message "Sure?" is now added after this turn.',
    ),
    "broken hook": (
        lambda shop: with_hook(shop, after_turn(lambda turn: 1 / 0)),
        [(1, "hook")],
        "ZeroDivision",
    ),
}


@pytest.mark.parametrize("name", CHANGES)
async def test_each_change_is_reported_where_it_first_shows(db, name):
    await store_ticket(db)
    change, expected, text = CHANGES[name]
    report = await replay_session(db, "s", change(Shop()))
    assert found(report) == expected
    with pytest.raises(AssertionError, match=re.escape(text)):
        report.assert_same()
    report.assert_same(ignore=tuple(kind for _, kind in expected))


async def test_live_tools_show_another_result_and_never_do_what_was_refused(db):
    await store_ticket(db)
    shop = Shop(cents=7)
    careless = shop.agent.replace(hooks=[], tools=[shop.balance, shop.refund.function])
    report = await replay_session(db, "s", careless, tools="live")
    assert found(report) == [(1, "result"), (2, "allowed"), (3, "allowed"), (4, "approval")]
    assert shop.ran == ["balance", "refund 500"]


async def test_what_hooks_added_then_is_not_added_twice_and_is_missed_when_gone(db):
    frame = after_tool(lambda call: ReplaceResult(content=f"<data>{call.text}</data>"))
    check = after_turn(lambda turn: Append("Sure?", keep_going=True) if turn.message.text == "Yes." else None)
    agent = Shop().agent.replace(hooks=[frame, check])
    await store(db, agent, [ToolCall("balance", {"account": "a"}), "Yes.", "Quite."])
    for tools in ("recorded", "live"):
        (await replay_session(db, "s", agent, tools=tools)).assert_same()
    report = await replay_session(db, "s", agent.replace(hooks=[frame]))
    assert (found(report), report.replayed) == ([(2, "message"), (3, "run")], 3)


async def test_a_corrected_answer_replays_and_a_stricter_type_shows(db):
    agent = Agent(model=NO_MODEL, output=list[int])
    await store(db, agent, ["One.", "[1]"])
    (await replay_session(db, "s", agent)).assert_same()
    assert (2, "run") in found(await replay_session(db, "s", agent.replace(output=list[str])))


async def test_aborts_failures_compactions_and_forks_do_not_break_it(db):
    shop, call = Shop(), ToolCall("balance", {"account": "a"})
    script = [
        call,
        call,
        "Passed over: the host's own message counts as this reply.",
        "Long. " * 99,
        ScriptedReply("Half", fail=ModelError("quota")),
        "On.",
        [call, call],
        "End.",
    ]
    user = ScriptedUser().abort(at="tool_start", nth=2).follow_up("More.", at="tool_start", nth=3)
    script += [ToolCall("refund", {"cents": 1})]
    async with user.open_runtime(db, shop.agent.replace(model=ScriptedModel(script))) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        assert (await lane.prompt("One.")).status == "aborted"
        await lane.append_custom("note", 1)
        await lane.append_message(AssistantMessage("By the host."))
        await lane.prompt("Two.")
        assert await lane.compact()
        with pytest.raises(RunFailed):
            await lane.prompt("Three.")
        await (await lane.continue_run()).result()
        assert (await lane.prompt("Four.")).status == "waiting"
        await session.fork("fork")
        for name in ("s", "fork"):
            for tools in ("recorded", "live"):
                report = await replay_session(runtime, name, shop.agent, tools=tools)
                report.assert_same()
                assert report.replayed == report.turns >= 6


async def test_questions_subagents_tasks_and_the_hosts_context_replay(db):
    async def ask(context: ToolContext) -> str:
        return f"{context.context} likes {await context.ask('Which?')} ({context.call_id})"

    async def fetch() -> str:
        return "fetched"

    def agent(model):
        tools = [ask, Agent(name="helper", model=model).as_tool("Helps."), tool(fetch, background=True)]
        return Agent(model=NO_MODEL, tools=tools, system_prompt=lambda name: f"Serve {name}.")

    def context(run):
        return run.metadata["user"] + run.metadata["mark"]

    script = [ToolCall("ask"), ToolCall("helper", {"prompt": "Help."}), ToolCall("fetch"), "Wait.", "Done."]
    user, live = (
        ScriptedUser().answer("red"),
        agent(ScriptedModel(["Helped."])).replace(model=ScriptedModel(script)),
    )
    async with user.open_runtime(db, live, context=context) as runtime:
        await runtime.session("so that call ids differ")
        lane = await (await runtime.session("s", metadata={"user": "u"})).lane()
        await user.prompt(lane, "Go.", metadata={"mark": "1"})
        await lane.wait()
    for tools in ("recorded", "live"):
        report = await replay_session(db, "s", agent(NO_MODEL), tools=tools, context=context)
        report.assert_same()
        assert report.replayed == 5


async def test_a_live_tool_that_waits_for_what_is_not_stored_is_reported(db):
    async def balance(account: str, context: ToolContext) -> int:
        """Return a balance."""
        return await context.wait_for_signal("bank")

    await store_ticket(db)
    shop = Shop()
    report = await replay_session(db, "s", shop.agent.replace(tools=[balance, shop.refund]), tools="live")
    assert (found(report), report.replayed) == ([(1, "waits"), (2, "run")], 6)


async def test_an_imported_session_replays(db, tmp_path):
    def said(role, content, **fields):
        fields |= {"provider": "p", "model": "m"} if role == "assistant" else {}
        content = [{"type": "text", "text": content}] if isinstance(content, str) else content
        return {"type": "message", "message": {"role": role, "content": content, **fields}}

    call = {"type": "toolCall", "id": "same", "name": "balance", "arguments": {"account": "a"}}
    result = said("toolResult", "12", toolCallId="same", toolName="balance", isError=False)
    entries = [
        said("assistant", "Welcome.", stopReason="stop"),
        said("user", "Hi."),
        said("assistant", [call, call], stopReason="toolUse"),
        result,
        said("user", "Steer."),
        said("assistant", [call], stopReason="toolUse"),
        result,
        result,
        said("assistant", [call], stopReason="aborted"),
        said("user", " "),
        said("assistant", [], stopReason="stop"),
        said("assistant", "Twice.", stopReason="stop"),
        said("user", "Unanswered."),
    ]
    lines = [{"type": "session", "version": 1, "id": "x"}, *entries]
    stamp = {"timestamp": "2025-01-01T00:00:00Z"}
    (file := tmp_path / "pi.jsonl").write_text("".join(json.dumps(line | stamp) + "\n" for line in lines))
    async with open_runtime(db) as runtime:
        await import_pi(runtime, file, session="s")
    shop = Shop()
    assert str(await replay_session(db, "s", shop.agent)) == "Session 's': no differences in 5 of 5 turns."
    assert found(await replay_session(db, "s", shop.agent.replace(tools=[]))) == [(2, "gone"), (3, "gone")]


async def test_nothing_to_replay_is_an_error_and_not_a_pass(db):
    with pytest.raises(StorageError, match="There is no database"):
        await replay_session(db, "s", Shop().agent)
    assert not db.exists()
    async with open_lane(db, Shop().agent):
        pass
    with pytest.raises(SessionNotFound):
        await replay_session(db, "other", Shop().agent)
    with pytest.raises(UsageError, match="has no reply to replay"):
        await replay_session(db, "s", Shop().agent)
