"""Whose run it is, what it returns, and what is refused."""

import contextvars
import gc
import sys
import weakref

import anyio
import pytest

from lanework.hooks import before_request, before_tool
from lanework.lanes import LimitExceeded
from lanework.providers import ModelError, RetryPolicy, ScriptedModel, ToolCall, UserMessage
from lanework.runtime import (
    Agent,
    LaneBusy,
    Limits,
    RequestConflict,
    RunFailed,
    ToolContext,
    UsageError,
    open_runtime,
    tool,
)
from tests.lanes.engine.scripts import Recording, calling
from tests.support import both_loops, open_lane, say_hello, tool_results


@both_loops
async def test_a_repeated_request_id_attaches_to_its_run_and_later_gets_the_stored_result(db, effects):
    agent, results = calling(effects.charge()), []

    async def send(lane):
        results.append(await lane.prompt("Pay.", request_id="r"))

    async with open_lane(db, agent) as lane, anyio.create_task_group() as senders:
        for _ in range(5):
            senders.start_soon(send, lane)
    async with open_lane(db, agent) as lane:
        await lane.lock()
        await send(lane)
    assert results == [results[0]] * 6 and results[0].text == "Done."
    assert (effects.lines, len(agent.model.requests)) == (["charge"], 2)


@both_loops
async def test_a_repeated_failure_says_that_it_is_the_stored_one(db):
    model = ScriptedModel([ModelError("auth", "No key.")])
    async with open_lane(db, Agent(model=model)) as lane:
        with pytest.raises(RunFailed) as first:
            await lane.prompt("Go.", request_id="r")
        with pytest.raises(RunFailed, match="'r' was used before, and this is that run's stored failure"):
            await lane.prompt("Go.", request_id="r")
    assert not hasattr(first.value, "__notes__")


async def test_a_lane_that_waits_for_a_person_does_not_advise_waiting_for_it(db):
    @tool(approval=True)
    def pay() -> None: ...

    async with open_lane(db, Agent(model=ScriptedModel([ToolCall("pay")]), tools=[pay])) as lane:
        await lane.prompt("Go.")
        with pytest.raises(LaneBusy, match=r"itself waiting, and pending\(\) says"):
            await lane.prompt("Again.")


def test_a_model_name_with_a_colon_is_shown_with_a_slash():
    with pytest.raises(UsageError, match="Write it as 'ollama/qwen3:8b'"):
        Agent(model="ollama:qwen3:8b")


async def test_a_request_id_is_scoped_to_its_session_and_bound_to_its_content(db):
    async with open_runtime(db, Agent(model=ScriptedModel(["Hi."]))) as runtime:
        one, two = await runtime.session("one"), await runtime.session("two")
        first = await (await one.lane()).prompt("A", request_id="r")
        with pytest.raises(RequestConflict, match="'r'"):
            await (await one.lane()).prompt("B", request_id="r")
        with pytest.raises(RequestConflict):
            await (await one.lane("side")).prompt("A", request_id="r")
        assert (await (await two.lane()).prompt("B", request_id="r")).run_id != first.run_id
        assert len(await one.entries()) == 2


@both_loops
async def test_a_repeated_request_id_gets_the_stored_failure(db):
    model = Recording([ModelError("quota", "No credit."), "Unreached."])
    async with open_lane(db, Agent(model=model)) as lane:
        for _ in range(2):
            with pytest.raises(RunFailed, match="No credit") as failure:
                await lane.prompt("Go.", request_id="r")
            assert failure.value.kind == "quota"
    assert len(model.requests) == 1


@both_loops
async def test_cancelling_a_caller_leaves_its_run_going(db):
    release = anyio.Event()

    async def wait() -> None:
        caller.cancel()
        await release.wait()

    async with open_lane(db, calling(wait)) as lane:
        with anyio.CancelScope() as caller:
            await lane.prompt("Go.", request_id="r")
        with pytest.raises(LaneBusy, match="when_busy"):
            await lane.prompt("Other.")
        release.set()
        assert (await lane.prompt("Go.", request_id="r")).text == "Done."


@both_loops
async def test_the_hosts_context_is_built_from_metadata_and_reaches_all_host_code(db):
    built, seen = [], {}

    async def build(run):
        built.append((run.session, run.lane, run.metadata))
        return run.metadata["user"]

    def whoami(ctx: ToolContext[str]) -> str:
        return ctx.context

    agent = calling(
        whoami,
        system_prompt=lambda user: f"You serve {user}.",
        api_key=lambda user, model: seen.update(key=(user, model)),
        hooks=[before_tool(lambda call: seen.update(hook=call.run.context))],
    )
    async with open_runtime(db, agent, context=build) as runtime:
        lane = await (await runtime.session("s", metadata={"user": "nobody", "org": 1})).lane()
        await lane.prompt("Go.", metadata={"user": "u1"})
        assert (await tool_results(lane))[0].text == "u1"
    assert built == [("s", "main", {"user": "u1", "org": 1})]
    assert seen == {"key": ("u1", "scripted"), "hook": "u1"}
    assert agent.model.requests[0].system_prompt == "You serve u1."


@both_loops
async def test_queued_runs_each_get_their_own_context(db):
    agent = Agent(model=ScriptedModel(lambda request: request.system_prompt), system_prompt=lambda user: user)
    async with open_lane(db, agent, context=lambda run: run.metadata["user"]) as lane:
        await lane.configure(max_turns=1)
        async with lane.exclusive():
            sent = [await lane.next_run("Go.", metadata={"user": user}) for user in ("u1", "u2")]
        assert [(await each.result()).text for each in sent] == ["u1", "u2"]


@pytest.mark.parametrize("broken", ["context", "system_prompt"])
@both_loops
async def test_a_raising_context_or_system_prompt_fails_the_run_and_sends_nothing(db, broken):
    def fail(_):
        raise LookupError("no such user")

    agent = Agent(model=Recording(["Hi."]), system_prompt=fail if broken == "system_prompt" else "")
    async with open_lane(db, agent, context=fail if broken == "context" else None) as lane:
        with pytest.raises(RunFailed, match=f"{broken}.*no such user") as failure:
            await lane.prompt("Go.")
    assert (failure.value.kind, agent.model.requests) == ("hook", [])


@both_loops
async def test_a_run_never_inherits_the_context_variables_of_its_submitter(db):
    user, seen = contextvars.ContextVar("user", default=None), []

    def note(_=None):
        seen.append(user.get())

    async def on_loop() -> None:
        note()
        user.set("a tool")

    agent = calling(
        on_loop, tool(lambda: note(), name="thread"), hooks=[before_request(note)], sequential_tools=True
    )
    async with open_lane(db, agent, context=note) as lane:
        user.set("the submitter")
        await lane.prompt("Go.")
    assert seen == [None] * 5


@both_loops
async def test_a_deploy_reaches_old_sessions_but_for_what_was_set_on_the_lane(db):
    async with open_lane(db, Agent(model=ScriptedModel(["1"]), system_prompt="Old.", thinking="low")) as lane:
        await lane.configure(fast=True)
        await lane.prompt("Go.")
    model = Recording(["1", "2"], name="newer")
    async with open_lane(db, Agent(model=model, system_prompt="New.", thinking="high")) as lane:
        await lane.prompt("Go.")
        assert (await lane.request_for((await lane.entries())[1].id)).system_prompt == "Old."
    [request] = model.requests
    assert (request.system_prompt, request.thinking, request.fast) == ("New.", "high", True)


@both_loops
async def test_the_turn_limit_ends_a_run_with_its_calls_answered(db, effects):
    agent = Agent(model=Recording(lambda request: ToolCall("charge")), tools=[effects.charge()], max_turns=3)
    async with open_lane(db, agent) as lane:
        for runs in (1, 2):
            with pytest.raises(RunFailed, match="3 turns") as failure:
                await lane.prompt("Go.")
            assert failure.value.kind == "turn_limit"
            assert len(agent.model.requests) == len(await tool_results(lane)) == 3 * runs
    await say_hello(db, agent)


async def test_retries_obey_the_servers_wait_and_end_with_the_last_failure(db, autojump_clock):
    model = Recording([ModelError("rate_limit", retry_after=60), ModelError("overloaded")])
    async with open_lane(db, Agent(model=model, retry=RetryPolicy(attempts=3, initial_delay=0))) as lane:
        with pytest.raises(RunFailed) as failure:
            await lane.prompt("Go.")
    assert failure.value.kind == "overloaded"
    assert [request.attempt for request in model.requests] == [1, 2, 3]
    assert anyio.current_time() == pytest.approx(60, abs=5)


@both_loops
async def test_an_overflow_is_cured_though_the_text_is_denser_than_estimated(db):
    def reply(request):
        tokens = sum(len(message.text) for message in request.messages) // 2
        return ModelError("context_overflow", context_window=4096) if tokens > 4096 else "Fine."

    async with open_lane(db, Agent(model=ScriptedModel(reply))) as lane:
        await lane.prompt("Here come some figures.")
        for _ in range(10):
            await lane.append_message("1234567 " * 125)
        assert (await lane.prompt("Any outliers?")).text == "Fine."


@both_loops
async def test_a_broken_model_or_script_fails_only_its_run(db):
    async with open_lane(db, Agent(model=ScriptedModel(lambda request: 1 / 0))) as lane:
        with pytest.raises(RunFailed, match="ZeroDivisionError"):
            await lane.prompt("Go.")
    async with open_lane(db, Agent(model=ScriptedModel([]))) as lane:
        with pytest.raises(RunFailed, match="script ran out"):
            await lane.prompt("Go.")


@both_loops
async def test_bad_input_is_refused_with_its_cause_and_changes_nothing(db):
    deep = {}
    for _ in range(200):
        deep = {"in": deep}
    refusals = [
        ("", {}, "empty"),
        (" \n", {}, "empty"),
        ([], {}, "empty"),
        (UserMessage(""), {}, "empty"),
        (None, {}, "NoneType"),
        (b"Go.", {}, "bytes"),
        (["Go.", 3], {}, "int"),
        ("Go.", {"images": ["cat.png"]}, "[Ii]mage"),
        ("Go.", {"metadata": {"at": object()}}, "metadata is not JSON"),
        ("Go.", {"metadata": deep}, "limit of 200"),
        ("Go.", {"request_id": ""}, "request_id"),
        ("Go.", {"when_busy": "queue"}, "when_busy"),
    ]
    async with open_lane(db, Agent(model=ScriptedModel(["Hi."])), limits=Limits(input_bytes=5000)) as lane:
        for content, options, cause in refusals:
            with pytest.raises(UsageError, match=cause):
                await lane.prompt(content, **options)
        with pytest.raises(LimitExceeded, match="input_bytes"):
            await lane.prompt("é" * 2501)
        assert await lane.entries() == []


def untyped(value):
    pass


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "acme/large"}, "'acme/large' is not a model name.*anthropic/"),
        ({"model": None}, "A model is"),
        (
            {"tools": [tool(lambda: 1, name="same"), tool(lambda: 2, name="same")]},
            "Two tools are named 'same'",
        ),
        ({"tools": [untyped]}, "untyped.*'value' has no annotation"),
        ({"tools": tool(lambda: 1, name="alone")}, "tools"),
        ({"hooks": [untyped]}, "not a hook"),
        ({"hooks": before_tool(untyped)}, "hooks"),
        ({"models": "openai/other"}, "models"),
        ({"retry": 3}, "retry"),
        ({"compaction": False}, "compaction"),
        ({"max_turns": 0}, "max_turns"),
        ({"thinking": True}, "thinking"),
    ],
)
def test_a_bad_agent_is_refused_with_its_cause(options, cause):
    with pytest.raises(UsageError, match=cause):
        Agent(**{"model": ScriptedModel([]), **options})


@both_loops
@pytest.mark.parametrize("verb", ["prompt", "result", "wait", "abort", "resume", "close"])
async def test_a_tool_that_waits_on_its_own_lane_gets_an_error(db, verb):
    async def result():
        await (await lane.steer("More.")).result()

    async def impatient() -> None:
        verbs = {"prompt": lambda: lane.prompt("More.", when_busy="next_run"), "result": result}
        await (verbs.get(verb) or getattr(runtime if verb == "close" else lane, verb))()

    async with open_runtime(db, calling(impatient)) as runtime:
        lane = await (await runtime.session("s")).lane()
        assert (await lane.prompt("Go.")).text == "Done."
        [outcome] = await tool_results(lane)
    assert outcome.is_error and "its own" in outcome.text


@both_loops
async def test_a_thread_or_a_hook_that_waits_on_its_own_lane_gets_an_error(db):
    def impatient(ctx: ToolContext) -> None:
        ctx.blocking(lane.wait())

    async with open_lane(db, calling(impatient)) as lane:
        await lane.prompt("Go.")
        assert "its own lane" in (await tool_results(lane))[0].text
    async with open_lane(db, calling(hooks=[before_request(lambda request: lane.wait())])) as lane:
        with pytest.raises(RunFailed, match="its own lane"):
            await lane.prompt("Go.")


@both_loops
async def test_a_tool_may_wait_on_another_lane(db):
    async def consult() -> str:
        return (await (await session.lane("aside", agent="expert")).prompt("Well?")).text

    async with open_runtime(
        db, calling(consult), Agent(model=ScriptedModel(["Yes."]), name="expert")
    ) as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        await lane.prompt("Go.")
        assert (await tool_results(lane))[0].text == "Yes."


class FunctionCalls:
    """Counts the library's calls on this thread, which under a mock clock include the store's."""

    count = 0

    def __enter__(self):
        sys.setprofile(self.note)
        return self

    def __exit__(self, *error):
        sys.setprofile(None)

    def note(self, frame, event, argument):
        self.count += frame.f_globals.get("__name__", "").startswith("lanework")


async def test_the_work_of_a_turn_does_not_grow_with_history(db, autojump_clock):
    async def ping() -> str:
        return "pong"

    model = ScriptedModel(lambda request: "Done." if request.turn % 2 else ToolCall("ping"))
    async with open_lane(db, Agent(model=model, tools=[ping])) as lane:
        counts = []
        for earlier_runs in (5, 150):
            for _ in range(earlier_runs):
                await lane.prompt("Go.")
            with FunctionCalls() as calls:
                await lane.prompt("Go.")
            counts.append(calls.count)
    assert 0 < counts[1] < counts[0] * 1.1


async def test_opening_a_lane_reads_back_only_to_its_last_compaction(tmp_path, autojump_clock):
    agent, counts = Agent(model=ScriptedModel(lambda request: "Noted.")), []
    for messages in (2, 10, 300):
        db = tmp_path / f"{messages}.db"
        async with open_lane(db, agent) as lane:
            for _ in range(messages):
                await lane.append_message("Old.")
            await lane.prompt("Long. " * 20_000)
            await lane.prompt("Short.")
            await lane.compact()
        with FunctionCalls() as calls:
            async with open_lane(db, agent) as lane:
                await lane.prompt("Go.")
        counts.append(calls.count)
    assert 0 < counts[2] < counts[1] * 1.1


@both_loops
async def test_idle_sessions_leave_memory(db):
    class User:
        pass

    users, messages = weakref.WeakSet(), []

    def build(run):
        users.add(user := User())
        return user

    def reply(request):
        messages.append(weakref.ref(request.messages[0]))
        return "Hi."

    async with open_runtime(
        db, Agent(model=ScriptedModel(reply)), context=build, durability="process"
    ) as runtime:
        for _ in range(60):
            await (await (await runtime.session()).lane()).prompt("Go.")
        gc.collect()
        assert len(users) <= 1
        assert not any(message() for message in messages[:30])
