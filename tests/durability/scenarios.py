"""Small programs that together use every feature. Each is written so that it can start again at any point.

A scenario takes the `World` and returns its agents and its stages. A stage gets the runtime, the
session and its main lane, and each stage has a runtime of its own.
"""

import contextlib

import anyio
import pytest
from attrs import Factory, frozen

from lanework import hooks
from lanework.lanes import CompactionPolicy, InputRemoved, LaneLocked, WaitExpired
from lanework.providers import (
    Image,
    ModelError,
    RequestOptions,
    RetryPolicy,
    Thinking,
    ToolCall,
    Usage,
    UserMessage,
)
from lanework.runtime import (
    Account,
    Agent,
    Document,
    Done,
    Handoff,
    Memory,
    NotDone,
    Price,
    Quota,
    RunFailed,
    ToolContext,
    ToolResult,
    client_tool,
    tool,
)
from lanework.runtime.testing import crash_point
from tests.durability.world import Actor, Stall, has_event
from tests.support import stored_event

SCENARIOS = {}
AT_ONCE = RetryPolicy(initial_delay=0)
SOON = 0.002


@frozen
class Scenario:
    agents: list
    stages: list
    varies: object = ()
    options: dict = Factory(dict)


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def call(name, what=""):
    return ToolCall(name, {"what": what})


def charge(world, **options):
    async def charge(what, context):
        world.effect(f"charge {what}")
        return ToolResult("charged", usage=Usage(output=3))

    return world.tool(charge, **options)


def upsert(world, **options):
    async def upsert(what, context):
        world.effect(f"upsert {what}", context.call_id)
        context.note_changed(what)
        return "saved"

    return world.tool(upsert, replay="safe", **options)


def gate(world, **options):
    async def gate(what, context):
        await world.gate(what)
        return "passed"

    return world.tool(gate, replay="safe", **options)


def failing(times, reply, kind="overloaded"):
    return lambda request: ModelError(kind) if request.attempt <= times else reply


async def wait_for_end(runtime, session, submission):
    """Wait past the moments at which the run waits for a deadline."""
    await runtime.resume_all()
    run_id = (await submission.result()).run_id
    await stored_event(session, "run_end", run=run_id)
    return await submission.result()


@scenario
def tools(world):
    """Parallel, sequential, sync, safe, unsafe, failing and unknown tools, after signed thinking."""

    def write(what: str, context: ToolContext):
        """Write in a thread."""
        world.entered(context, "unsafe")
        world.effect(f"write {what}")
        crash_point("between two writes")
        world.effect(f"flush {what}")
        return "written"

    async def broken(what, context):
        raise ValueError("broken")

    signed = Thinking("", opaque={"signature": "abc"})
    plays = {
        "work": [
            [signed, call("charge", "a"), call("upsert", "b"), call("write", "c"), call("missing")],
            [call("broken"), call("alone", "d"), call("charge", "e")],
            "Done.",
        ]
    }
    toolbox = [charge(world), upsert(world), tool(write), world.tool(broken)]
    toolbox.append(charge(world, name="alone", sequential=True))

    async def stage(runtime, session, lane):
        assert (await world.ask(lane, "work")).text == "Done."

    return Scenario([Agent(model=Actor(world, plays), tools=toolbox)], [stage])


@scenario
def hooks_and_memos(world):
    async def order(what, context):
        async def reserve():
            world.effect(f"reserve {what}", context.call_id)
            return len(world.notes)

        ticket = await context.memo("ticket", reserve)
        world.add("memo", ticket)
        assert {ticket} == {seen for (seen,) in world.all("memo")}, "a memo changed"
        return f"ordered {await context.memo('size', lambda: 2)} for {context.context}"

    @hooks.before_tool
    def guard(planned):
        if planned.args["what"] == "too much":
            return hooks.Block("Too much.")
        return hooks.Rewrite({"what": planned.args["what"].upper()})

    @hooks.after_turn
    def nudge(turn):
        return hooks.Append("go on", keep_going=True) if turn.message.text == "Half done." else None

    plays = {
        "work": [[call("order", "a"), call("charge", "too much"), call("charge", "b")], "Half done."],
        "go on": [call("charge", "last")],
    }
    agent = Agent(
        model=Actor(world, plays),
        system_prompt=lambda user: f"You work for {user}.",
        tools=[world.tool(order, replay="safe"), charge(world)],
        hooks=[
            guard,
            nudge,
            hooks.after_tool(lambda done: hooks.ReplaceResult(content=f"{done.text}, reviewed")),
            hooks.before_request(lambda planned: None),
            hooks.transform_context(lambda planned: hooks.ReplaceContext(system_prompt="Changed.")),
            hooks.before_payload(lambda payload: None),
        ],
    )

    async def stage(runtime, session, lane):
        assert (await world.ask(lane, "work", metadata={"user": "ann"})).text == "Heard go on"

    return Scenario([agent], [stage], options={"context": lambda run: run.metadata.get("user")})


@scenario
def healing(world):
    """The server refuses two things in turn, and the lane then remembers both."""

    def picky(reply):
        def play(request):
            if any(isinstance(block, Image) for message in request.messages for block in message.content):
                return ModelError("invalid_request", refused="unknown")
            return reply if request.options.seed is None else ModelError("invalid_request", refused="seed")

        return play

    async def stage(runtime, session, lane):
        photo = Image.from_bytes(b"\x89PNG\r\n\x1a\n")
        await lane.append_message(UserMessage(["look", photo]), request_id="photo")
        assert (await world.ask(lane, "work")).text == "Done."

    model = Actor(world, {"work": [picky(call("charge", "a")), picky("Done.")]})
    return Scenario(
        [Agent(model=model, tools=[charge(world)], request_options=RequestOptions(seed=1))], [stage]
    )


@scenario
def retries_and_failure(world):
    """Retries; then a failure that pauses the queue, a run that continues it, and a side completion."""
    plays = {
        "work": [failing(2, call("charge", "a")), "Done."],
        "fail": [call("gate", "failure"), failing(1, "Mended.", "auth")],
    }

    async def stage(runtime, session, lane):
        assert (await world.ask(lane, "work")).text == "Done."
        lane = await session.lane("failing")
        doomed = await world.send(lane.submit, "fail")
        later = await world.send(lane.next_run, "later")
        world.mark("open failure")
        with pytest.raises(RunFailed):
            await doomed.result()
        await lane.wait()
        if (await runtime.runs())[0].status == "failed":
            await lane.continue_run()
        await lane.wait()
        await lane.resume_queue()
        assert (await later.result()).text == "Heard later"
        await world.once(session, lambda: lane.complete("aside"), "usage", purpose="side")
        await world.once(session, lambda: lane.record_usage(Usage(input=7)), "usage", purpose="host")

    agent = Agent(model=Actor(world, plays), tools=[charge(world), gate(world)], retry=AT_ONCE)
    # Input sent after a crash is not paused by the failure, so it may run before the continuation.
    return Scenario([agent], [stage], varies=["failing"])


@scenario
def queue_verbs(world):
    async def stage(runtime, session, lane):
        first = await world.send(lane.submit, "work")
        await world.until("at round")
        await world.send(lane.steer, "steer")
        await world.send(lane.follow_up, "follow up")
        await world.send(lane.next_run, "next run")
        await world.send(lane.next_run, "held", hold=True)
        await world.send(lane.append_message, "appended")
        removed = await world.send(lane.submit, "removed", when_busy="follow_up")
        promoted = await world.send(lane.next_run, "promoted")
        await lane.remove_queued(removed.id)
        if not world.has("open round"):
            assert await lane.promote_queued(promoted.id) == "promoted"
        world.mark("open round")
        assert (await first.result()).text == "Heard follow up"
        with pytest.raises(InputRemoved):
            await removed.result()
        await lane.wait()
        await world.ask(lane, "prompt")

    plays = {"work": [[call("gate", "round"), call("charge", "a")]]}
    return Scenario([Agent(model=Actor(world, plays), tools=[gate(world), charge(world)])], [stage])


@scenario
def abort_and_interrupt(world):
    """Abort a round, then a stream; interrupt with new input. A crash in mid-abort stays aborted."""
    plays = {
        "round": [[call("gate", "tool"), call("charge", "never")]],
        "stream": [Stall("stream", "Never said.")],
        "instead": [call("charge", "instead")],
    }

    async def stage(runtime, session, lane):
        first = await world.send(lane.submit, "round")
        await world.until("at tool")
        paused = await world.send(lane.follow_up, "paused")
        await world.once(session, lane.abort, "run_abort", reason="abort")
        assert (await first.result()).status == "aborted"
        assert world.tools_running == 0 or world.has("at stream")
        second = await world.send(lane.submit, "stream")
        await world.until("at stream")
        await world.ask(lane, "instead", when_busy="interrupt")
        assert (await second.result()).status == "aborted"
        await lane.resume_queue()
        assert (await paused.result()).text == "Heard paused"
        assert "charge never" not in world.effects()

    agent = Agent(model=Actor(world, plays), tools=[gate(world, sequential=True), charge(world)])
    return Scenario([agent], [stage])


@scenario
def lock_and_hold(world):
    async def stage(runtime, session, lane):
        first = await world.send(lane.submit, "work")
        await world.until("at tool")
        cleared = await world.send(lane.next_run, "cleared")
        await world.once(session, lambda: lane.lock("audit"), "value_update", key="lock", value="audit")
        assert (await first.result()).status == "aborted"
        if not has_event(await session.past_events(), "value_update", {"key": "lock", "value": None}):
            with pytest.raises(LaneLocked):
                await lane.submit("refused")
            await lane.clear_queue()
        await world.once(session, lane.unlock, "value_update", key="lock", value=None)
        with pytest.raises(InputRemoved):
            await cleared.result()
        if not world.has("held"):
            async with lane.exclusive(wait=True):
                crash_point("inside the hold")
                during = await world.send(lane.next_run, "during the hold")
            assert (await during.result()).text == "Heard during the hold"
            world.mark("held")
        last = await world.send(lane.submit, "stuck")
        await world.until("at stuck")
        await world.once(session, lane.interrupt, "run_abort", reason="interrupt")
        assert (await last.result()).status == "aborted"

    plays = {"work": [call("gate", "tool")], "stuck": [call("gate", "stuck")]}
    return Scenario([Agent(model=Actor(world, plays), tools=[gate(world)])], [stage])


@scenario
def approvals(world):
    plays = {
        "work": [
            [call("charge", "free"), call("gated", "denied"), call("gated", "approved")],
            [call("gated", "always"), call("hurried", "late")],
            "Done.",
        ]
    }

    async def stage(runtime, session, lane):
        submission = await world.send(lane.submit, "work")
        while (result := await submission.result()).status == "waiting":
            request = result.pending[0]
            if request.tool == "hurried":
                await wait_for_end(runtime, session, submission)
            elif request.args["what"] == "denied":
                await world.once(
                    session, lambda id=request.id: lane.deny(id), "approval_resolved", id=request.id
                )
            else:
                await lane.approve(request.id, by="ann", always=True)
                world.add("acknowledged", session.id, "approval_resolved", {"id": request.id, "by": "ann"})
        assert result.text == "Done."
        assert not {"charge denied", "charge late"} & set(world.effects())

    toolbox = [charge(world), charge(world, name="gated", approval=True)]
    toolbox.append(charge(world, name="hurried", approval=True, approval_timeout=SOON))
    return Scenario([Agent(model=Actor(world, plays), tools=toolbox)], [stage])


@scenario
def questions_signals_and_timers(world):
    async def book(what, context):
        async def reserve():
            world.effect("reserve", context.call_id)

        await context.memo("reserved", reserve)
        seat = await context.ask("Which seat?", options=["aisle", "window"])
        paid = await context.wait_for_signal("paid")
        await context.sleep(SOON)
        with contextlib.suppress(WaitExpired):
            await context.wait_for_signal("never", timeout=SOON)
        world.effect(f"book {seat} for {paid}", context.call_id)
        return f"{seat} for {paid}"

    async def stage(runtime, session, lane):
        submission = await world.send(lane.submit, "work")
        for request in (await submission.result()).pending:
            if request.kind == "question":
                await lane.answer(request.id, "window")
                world.add("acknowledged", session.id, "question_answered", {"answer": "window"})
        await submission.result()
        await session.signal("paid", 12, request_id="payment")
        assert (await wait_for_end(runtime, session, submission)).text == "Done."
        assert world.effects() == ["reserve", "book window for 12"]

    plays = {"work": [call("book"), "Done."]}
    return Scenario([Agent(model=Actor(world, plays), tools=[world.tool(book, replay="safe")])], [stage])


@scenario
def background_tasks(world):
    async def stage(runtime, session, lane):
        await world.ask(lane, "work")
        doomed = [task for task in await lane.tasks() if task.tool == "doomed"]
        await lane.cancel_task(doomed[0].id)
        world.mark("open slow")
        await lane.wait()
        tasks = {task.id: task for task in await lane.tasks()}
        statuses = {task.tool: task.status for task in tasks.values()}
        assert (statuses["slow"], statuses["doomed"]) == ("completed", "cancelled")
        said = [message.text for message in await lane.context_messages() if message.role == "user"]
        assert [sum(f"task {id} " in text for text in said) for id in tasks] == [1, 1, 1]

    plays = {"work": [[call("slow", "slow"), call("doomed", "never"), call("charge", "a")], "Started."]}
    toolbox = [gate(world, name=name, background=True) for name in ("slow", "doomed")]
    toolbox.append(charge(world, background=True))
    return Scenario([Agent(model=Actor(world, plays), tools=toolbox)], [stage], varies=["main"])


@scenario
def sub_agents(world):
    """Two sub-agents side by side, one of which needs an approval, under a structured answer."""

    @frozen
    class Verdict:
        paid: int

    clerk = Agent(
        name="clerk",
        model=Actor(
            world, {"pay a": [call("charge", "a"), "Paid a."], "pay b": [call("gated", "b"), "Paid b."]}
        ),
        tools=[charge(world), charge(world, name="gated", approval=True)],
    )
    delegations = [ToolCall("clerk", {"prompt": "pay a"}), ToolCall("clerk", {"prompt": "pay b"})]
    replies = [delegations, "Not JSON."]
    model = Actor(world, lambda request: replies[request.turn] if request.turn < 2 else '{"paid": 2}')

    async def stage(runtime, session, lane):
        submission = await world.send(lane.submit, "work")
        for request in (await submission.result()).pending:
            await lane.approve(request.id)
        assert (await submission.result()).output == Verdict(2)
        assert len(await session.lanes()) == 3

    return Scenario([Agent(model=model, tools=[clerk.as_tool("Pays.")], output=Verdict)], [stage])


@scenario
def aborted_sub_agents(world):
    """An abort reaches a sub-agent's running tool, and a background sub-agent's open question."""

    async def consult(what, context):
        return await context.ask("Sure?")

    clerk = Agent(
        name="clerk",
        model=Actor(world, {"wait": [call("gate", "child")], "ask": [call("consult")]}),
        tools=[gate(world), world.tool(consult, replay="safe")],
    )
    plays = {"work": [[ToolCall("clerk", {"prompt": "wait"}), ToolCall("later", {"prompt": "ask"})]]}
    toolbox = [clerk.as_tool("Waits."), clerk.as_tool("Asks.", name="later", background=True)]

    async def stage(runtime, session, lane):
        submission = await world.send(lane.submit, "work")
        await world.until("at child")
        await stored_event(session, "question_requested")
        await world.once(session, lane.abort, "run_abort", lane="main")
        assert (await submission.result()).status == "aborted"
        assert await lane.pending() == []
        assert {run.status for run in await runtime.runs()} == {"aborted"}

    return Scenario([Agent(model=Actor(world, plays), tools=toolbox)], [stage])


@scenario
def automatic_compaction(world):
    """The threshold is crossed inside a tool loop; later the server reports an overflow."""

    async def read(what, context):
        context.note_read(what)
        return f"page {what} " * 150

    def reply(request):
        if request.turn == 4 and request.attempt == 1:
            return ModelError("context_overflow")
        return call("read", str(request.turn)) if request.turn < 4 else "Done."

    async def stage(runtime, session, lane):
        assert (await world.ask(lane, "work")).text == "Done."
        compactions = [entry for entry in await lane.entries() if entry.type == "compaction"]
        assert [entry.reason for entry in compactions] == ["threshold", "overflow"]

    model = Actor(world, reply, context_window=1200)
    return Scenario([Agent(model=model, tools=[world.tool(read, replay="safe")])], [stage])


@scenario
def manual_compaction(world):
    """A switch to a small model makes the summary come in pieces, with a retry. Then a hook writes one."""

    @hooks.before_compaction
    def supply(plan):
        return hooks.Summary("The hook's summary.") if plan.instructions == "by hook" else None

    def summary(request):
        first_piece = "<earlier-summary>" not in request.messages[0].text
        return ModelError("overloaded") if first_piece and request.attempt == 1 else "What came before."

    small = Actor(world, {}, name="small", context_window=800, summary=summary)
    long_answer = " ".join(f"word{number}" for number in range(400))
    agent = Agent(
        model=Actor(world, {"one": [long_answer]}),
        models=[small],
        hooks=[supply],
        retry=AT_ONCE,
        compaction=CompactionPolicy(automatic=False, keep_tokens=10),
    )

    async def stage(runtime, session, lane):
        async def compact(number, **options):
            await lane.wait()
            if sum(entry.type == "compaction" for entry in await lane.entries()) < number:
                assert await lane.compact(**options)

        await world.ask(lane, "one")
        await world.ask(lane, "two")
        await world.once(session, lambda: lane.configure(model="small"), "config_update")
        await compact(1)
        assert sum(line.purpose == "summary" for line in await session.ledger()) >= 3
        await world.ask(lane, "three")
        await compact(2, instructions="by hook")

    return Scenario([agent], [stage])


@scenario
def navigation_and_forks(world):
    async def stage(runtime, session, lane):
        await world.ask(lane, "one")
        await world.ask(lane, "two")
        answer = (await session.entries())[1].id
        await lane.wait()
        await world.once(session, lambda: lane.navigate(answer, summarize=True), "navigation_end")
        if not any(entry.type == "custom" for entry in await session.entries()):
            await lane.append_custom("note", "a note")
        await world.once(session, lambda: session.set_label(answer, "first"), "value_update", key="label")
        if len(await runtime.sessions()) == 1:
            await session.fork("fork")
        fork = await runtime.session("fork", create=False)
        assert await fork.labels() == {answer: "first"}
        await world.ask(await fork.lane(), "in the fork")
        await world.once(session, lambda: lane.navigate(None), "navigation_end", tip=None)

    plays = {"two": [call("charge", "a")], "in the fork": [call("charge", "b")]}
    agent = Agent(
        model=Actor(world, plays), tools=[charge(world)], projectors={"note": lambda entry: entry.data}
    )
    return Scenario([agent], [stage])


@scenario
def several_lanes(world):
    """Two lanes and another session run at once, so their commits share transactions."""

    async def stage(runtime, session, lane):
        await runtime.resume_all()
        await world.ask(lane, "start")
        side = await session.lane("side", at=(await session.entries())[1].id, agent="other")
        elsewhere = await (await runtime.session("elsewhere")).lane()
        async with anyio.create_task_group() as tasks:
            for each, text in ((lane, "a"), (side, "b"), (elsewhere, "c")):
                tasks.start_soon(world.ask, each, text)

    plays = {text: [[call("charge", text), call("upsert", text)]] for text in "abc"}
    agent = Agent(model=Actor(world, plays), tools=[charge(world), upsert(world)])
    return Scenario([agent, agent.replace(name="other", sequential_tools=True)], [stage])


@scenario
def close_and_resume(world):
    """Close inside a tool and again inside a reply. A crash may come before, during or after either."""

    def close_at(name):
        async def stage(runtime, session, lane):
            if not world.has(f"open {name}"):
                await world.send(lane.submit, "work")
                await world.until(f"at {name}")
            await runtime.close()
            world.mark(f"open {name}")

        return stage

    async def finish(runtime, session, lane):
        await lane.resume()
        assert (await world.ask(lane, "work")).text == "Done."

    plays = {
        "work": [call("charge", "a"), call("gate", "tool"), Stall("reply", call("charge", "b")), "Done."]
    }
    agent = Agent(model=Actor(world, plays), tools=[charge(world), gate(world)])
    return Scenario([agent], [close_at("tool"), close_at("reply"), finish], options={"grace": 0})


@scenario
def handoff_and_documents(world):
    """A document has the update of each call that has a result, once, through a handoff with a filter."""
    cart = Document("cart", list[str])

    async def add(what, context):
        context.update(cart, lambda items: items.append(what))
        return "added"

    async def stage(runtime, session, lane):
        assert (await world.ask(lane, "shop")).text == "Done."
        assert sorted(await lane.read(cart)) == ["a", "b", "c"]
        assert sum(event.type == "handoff" for event in await session.past_events()) == 1

    def without_results(message):
        return None if message.role == "tool_result" else message

    first_round = [call("add", "a"), ToolCall("transfer_to_billing"), call("add", "b"), call("charge", "a")]
    model = Actor(world, {"shop": [first_round, call("add", "c"), "Done."]})
    billing = Agent(model=model, name="billing", tools=lambda run: [world.tool(add, replay="safe")])
    toolbox = [world.tool(add, replay="safe"), charge(world)]
    triage = Agent(model=model, tools=toolbox, handoffs=[Handoff(billing, filter=without_results)])
    return Scenario([triage], [stage])


@scenario
def guards_edits_and_client_tools(world):
    mask = hooks.before_input(lambda given: given.message.text.replace(" 4111", ""))
    review = hooks.before_answer(lambda it: hooks.Revise("No.") if it.message.text == "Promised." else None)

    async def stage(runtime, session, lane):
        receipt = await lane.submit("work 4111", request_id="work")
        world.add("receipt", session.id, lane.name, "work", receipt.id)
        while pending := (await receipt.result()).pending:
            if pending[0].kind == "tool":
                await lane.provide(pending[0].id, "Oslo")
            else:
                await lane.approve(pending[0].id, args={"what": "half"})
        assert "charge all" not in world.effects()
        said = [entry.message.text for entry in await lane.entries()]
        assert said[0] == "work" and "Oslo" in said and "Promised." not in said

    plays = {"work": [[call("charge", "all"), ToolCall("locate")], "Promised."]}
    toolbox = [charge(world, approval=True), client_tool("locate")]
    return Scenario([Agent(model=Actor(world, plays), tools=toolbox, hooks=[mask, review])], [stage])


def payment(world, **options):
    """A tool that is not idempotent, with an undo that is not either. The world can be asked about both."""

    def finder(verb):
        async def find(what: str):
            return Done(f"{verb} {what}") if f"{verb} {what}" in world.effects() else NotDone()

        return find

    def move(verb, what):
        crash_point(f"the bank's door, to {verb}")
        world.effect(f"{verb} {what}")
        return f"{verb} {what}"

    async def pay(what, context):
        return ToolResult("Declined.", is_error=True) if what == "too much" else move("pay", what)

    @tool(recover=finder("refund"))
    def refund(what: str):
        return move("refund", what)

    return world.tool(pay, **{"recover": finder("pay"), "undo": refund, **options})


@scenario
def recovered_calls(world):
    """Each payment is made exactly once, whether a function or a person finds out what became of it."""
    plays = {"work": [[call("pay", "a"), call("asking", "b"), call("gated", "c")], "Done."]}
    toolbox = [payment(world), payment(world, name="asking", recover="ask")]
    toolbox.append(payment(world, name="gated", approval=True))

    async def stage(runtime, session, lane):
        submission = await world.send(lane.submit, "work")
        while pending := (await submission.result()).pending:
            if pending[0].kind == "approval":
                await lane.approve(pending[0].id)
            else:
                await lane.settle(pending[0].id, Done("pay b") if "pay b" in world.effects() else NotDone())
        assert (await lane.call("pay", {"what": "own"}, request_id="click")).text == "pay own"
        assert sorted(world.effects()) == ["pay a", "pay b", "pay c", "pay own"]

    return Scenario([Agent(model=Actor(world, plays), tools=toolbox)], [stage])


@scenario
def inner_calls(world):
    """A workflow makes calls in order, side by side, two deep and through an approval."""
    pay, gated = payment(world), payment(world, name="gated", approval=True)

    async def both(what, context):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(context.call, pay, {"what": "b"})
            tasks.start_soon(context.call, pay, {"what": "c"})

    async def flow(what, context):
        steps = [(pay, "a"), (world.tool(both, replay="safe"), ""), (gated, "d")]
        return [(await context.call(each, {"what": what})).text for each, what in steps]

    async def stage(runtime, session, lane):
        submission = await world.send(lane.submit, "work")
        while pending := (await submission.result()).pending:
            await lane.approve(pending[0].id)
        assert sorted(world.effects()) == ["pay a", "pay b", "pay c", "pay d"]

    plays = {"work": [call("flow"), "Done."]}
    return Scenario([Agent(model=Actor(world, plays), tools=[world.tool(flow, replay="safe")])], [stage])


@scenario
def undos(world):
    """The host takes back a run with a sub-agent's and an inner call. Then a failed run undoes itself."""
    pay, private = payment(world), payment(world, name="private")

    async def flow(what, context):
        await context.call(private, {"what": "inner"})

    clerk = Agent(name="clerk", model=Actor(world, {"help": [call("pay", "below"), "Paid."]}), tools=[pay])
    first_round = [call("pay", "a"), call("pay", "too much")]
    plays = {
        "work": [first_round, ToolCall("clerk", {"prompt": "help"}), call("flow"), "Done."],
        "fail": [call("pay", "last"), ModelError("auth")],
    }

    async def stage(runtime, session, lane):
        run = await world.ask(lane, "work")
        if not has_event(await session.past_events(), "undo_end", {"of_run": run.run_id}):
            assert len((await lane.undo(run.run_id)).undone) == 3
        with pytest.raises(RunFailed):
            await world.ask(lane, "fail")
        assert world.effects() == [
            *[f"pay {what}" for what in ("a", "below", "inner")],
            *[f"refund {what}" for what in ("inner", "below", "a")],
            *["pay last", "refund last"],
        ]

    toolbox = [pay, world.tool(flow, replay="safe", uses=[private]), clerk.as_tool("Pays.")]
    return Scenario([Agent(model=Actor(world, plays), tools=toolbox, undo_on=["failed"])], [stage])


@scenario
def memory_and_pruning(world):
    """No change to a memory is safe to repeat. Each is there once, and old results are pruned meanwhile."""

    def change(command, **args):
        return ToolCall("memory", {"command": command, **args})

    async def read(what, context):
        return "word " * 120

    replies = [
        [change("create", path="blocks/a", file_text="one"), call("read")],
        [change("insert", path="blocks/a", insert_line=1, insert_text="two"), call("read")],
        [change("rename", old_path="blocks/a", new_path="blocks/b"), call("read")],
        "Done.",
    ]

    async def stage(runtime, session, lane):
        assert (await world.ask(lane, "work")).text == "Done."
        [page] = await runtime.memory("mine").pages()
        assert (page.path, page.revision, page.text) == ("blocks/b", 1, "one\ntwo\n")
        results = [message for message in await lane.context_messages() if message.role == "tool_result"]
        assert [result.text for result in results[::2]] == ["Done."] * 3
        assert ["left out" in result.text for result in results[1::2]] == [True, True, False]

    agent = Agent(
        model=Actor(world, lambda request: replies[min(request.turn, 3)]),
        tools=[world.tool(read, replay="safe")],
        memory=Memory(scope="mine"),
        compaction=CompactionPolicy(keep_tokens=10, prune_tokens=100),
    )
    return Scenario([agent], [stage])


@scenario
def accounts(world):
    """Two accounts are out of quota in turn. Each is found so once, and the third does the work."""

    async def stage(runtime, session, lane):
        assert (await world.ask(lane, "work")).text == "Done."
        assert [line.account for line in await session.ledger() if line.model] == ["a", "b", "c", "c"]
        assert list(await runtime.limited_accounts()) == ["a", "b"]

    model = Actor(world, {"work": [failing(2, call("charge", "a"), "quota"), "Done."]})
    given = [Account(name, key=lambda context: "key") for name in "abc"]
    return Scenario([Agent(model=model, tools=[charge(world)], accounts=given)], [stage])


@scenario
def summary_ahead_of_need(world):
    """A summary is put in place once: by the next run, or by its own if a crash lets it finish first."""

    async def stage(runtime, session, lane):
        for text in ("one", "two", "three", "four"):
            await world.ask(lane, text)
            await lane.wait()
        assert [entry.type for entry in await lane.entries()].count("compaction") == 1
        assert [each.text for each in await lane.context_messages()][-2:] == ["four", "Heard four"]
        assert len(await session.lanes()) == 2

    model = Actor(world, {"one": ["word " * 200], "two": ["word " * 200]}, context_window=1000)
    policy = CompactionPolicy(background_at=0.5, keep_tokens=50)
    return Scenario([Agent(model=model, compaction=policy)], [stage], varies=True)


@scenario
def quotas(world):
    """Three sessions share one turn. What is counted never falls short of what the model has answered."""

    async def stage(runtime, session, lane):
        await session.set_metadata({"tenant": "acme"})
        others = [await (await runtime.session(name, metadata={"tenant": "acme"})).lane() for name in "bc"]
        receipts = [
            await world.send(each.submit, text) for each, text in zip([lane, *others], "abc", strict=True)
        ]
        await runtime.resume_all()
        for receipt in receipts:
            while pending := (await receipt.result()).pending:
                await others[0].approve(pending[0].id)
        usage = await runtime.quota_usage("spend", "acme")
        assert (usage.reserved_tokens, usage.running, usage.waiting) == (0, 0, 0)
        assert usage.tokens >= sum(answer.total for _, answer in world.all("answered"))

    plays = {
        "a": [call("upsert", "a")],
        "b": [ToolCall("helper", {"prompt": "help"})],
        "help": [call("charge", "b")],
    }
    model = Actor(world, plays, price=Price(input=1, output=5))
    helper = Agent(model=model, name="helper", tools=[charge(world, approval=True)])
    agent = Agent(model=model, tools=[upsert(world), helper.as_tool("Helps.")])
    quota = Quota("spend", per="tenant", cost=10, concurrent=1)
    return Scenario([agent], [stage], options={"quotas": [quota]})


@scenario
def schedules(world):
    """The host sets its schedules up at every start. Each time is served once, also behind a busy lane."""

    async def stage(runtime, session, lane):
        await lane.schedule("first", "one", at=1)
        await lane.schedule("yearly", "never", cron="0 0 29 2 *", missed="skip")
        await runtime.resume_all()
        await lane.schedule("second", "two", at=2)
        await runtime.resume_all()
        await lane.wait()
        assert [each.name for each in await lane.schedules()] == ["yearly"]

    plays = {"one": [call("charge", "one")], "two": [call("upsert", "two")]}
    return Scenario([Agent(model=Actor(world, plays), tools=[charge(world), upsert(world)])], [stage])
