"""Random histories of one lane, compared with `Reference` after every step.

LANEWORK_LONG=1 pytest -n 2 tests/durability/test_state_machine.py    over 100,000 steps

A failure prints its history. LANEWORK_SHRINK=1 cuts that down first, which takes minutes.
"""

import functools
import itertools
import os
import re

import pytest
import trio
import trio.testing
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from lanework.lanes import InputRemoved, MessageEntry, RunFailed
from lanework.providers import AssistantMessage, LaneworkError, ModelError, ToolCall, UserMessage
from lanework.runtime import Done, NotDone
from tests.durability.reference import Input, Reference, Refused
from tests.durability.rig import Rig
from tests.durability.sweeping import LONG, SEED

SHARES, STEPS_EACH = (10, 10_000) if LONG else (1, 600)
RETRY_AFTER = 500
VERBS = {
    "submit": ("next_run", "submit", {}),
    "submit to steer": ("steer", "submit", {"when_busy": "steer"}),
    "submit to follow up": ("follow_up", "submit", {"when_busy": "follow_up"}),
    "submit to run next": ("next_run", "submit", {"when_busy": "next_run"}),
    "submit to interrupt": ("next_run", "submit", {"when_busy": "interrupt"}),
    "steer": ("steer", "steer", {}),
    "follow up": ("follow_up", "follow_up", {}),
    "run next": ("next_run", "next_run", {}),
    "hold": ("next_run", "next_run", {"hold": True}),
    "append": ("append", "append_message", {}),
}
positions = st.integers(0, 7)


def pick(items, position):
    """Counted from the end, where the items that still matter are."""
    return items[-1 - position % len(items)]


def describe(entry):
    if not isinstance(entry, MessageEntry):
        return ("summary",)
    message = entry.message
    if entry.source == "undo":
        return "user", "the undo's report"
    if isinstance(message, UserMessage | AssistantMessage):
        return "user" if isinstance(message, UserMessage) else "reply", message.text
    return "result", message.name, re.match(r"\w+", message.text)[0]


def in_any_result_order(branch):
    groups = itertools.groupby(branch, lambda item: item[0] == "result")
    return [item for are_results, group in groups for item in (sorted(group) if are_results else group)]


def step(*, when=None, **strategies):
    """Make a rule of an async method. After it the lane does all it can, and is compared."""

    def decorate(method):
        @functools.wraps(method)
        def run(self, **arguments):
            async def act():
                await method(self, **arguments)
                await self.end_step()

            self.rig.do(act)

        made = rule(**strategies)(run)
        return made if when is None else precondition(when)(made)

    return decorate


async def agree(expected, actual):
    """Require the same verdict, or the same refusal. Return whether the call was accepted."""
    try:
        verdict = expected()
    except Refused as refusal:
        with pytest.raises(LaneworkError) as caught:
            await actual()
        assert type(caught.value).__name__ == refusal.args[0]
        return False
    outcome = await actual()
    assert verdict is None or outcome == verdict
    return True


class LaneMachine(RuleBasedStateMachine):
    def __init__(self, count):
        super().__init__()
        self.count, self.rig, self.model = count, Rig(), Reference()
        self.steps = self.restarts = 0
        self.inputs, self.numbers = [], itertools.count()
        # Each entry that can be navigated to, with the branch that ends there.
        self.places = {None: []}
        self.compared, self.checked_request, self.sound = [], None, True

    # Input

    @step(verb=st.sampled_from(sorted(VERBS)))
    async def send(self, verb):
        await self.send_one(verb)

    async def send_one(self, verb):
        kind, method, options = VERBS[verb]
        status = "held" if verb == "hold" else "queued"
        item = Input(f"in{next(self.numbers)}", kind, status, is_prompt=method == "submit")

        async def actual():
            item.id = (await getattr(self.rig.lane, method)(item.text, request_id=item.text, **options)).id

        when_busy = options.get("when_busy", "raise" if method == "submit" else "next_run")
        if await agree(lambda: self.model.send(item, when_busy), actual):
            self.inputs.append(item)

    @step(verbs=st.lists(st.sampled_from(sorted(VERBS)), min_size=2, max_size=3))
    async def send_several(self, verbs):
        for verb in verbs[:-1]:
            await self.send_one(verb)
            await self.end_step()
        await self.send_one(verbs[-1])

    @step(
        when=lambda self: self.inputs,
        position=positions,
        what=st.sampled_from(["repeat", "remove", "promote"]),
    )
    async def change_an_input(self, position, what):
        item, lane = pick(self.inputs, position), self.rig.lane
        if what == "remove":
            await agree(lambda: self.model.remove(item), lambda: lane.remove_queued(item.id))
        elif what == "promote":
            await agree(lambda: self.model.promote(item), lambda: lane.promote_queued(item.id))
        else:
            assert (await lane.submit(item.text, request_id=item.text)).id == item.id
            self.model.wake()

    @step(when=lambda self: self.model.queue, clear=st.sampled_from([False, False, False, True]))
    async def release_the_queue(self, clear):
        if clear:
            queued = list(self.model.queue)
            assert [item.id for item in await self.rig.lane.clear_queue()] == [item.id for item in queued]
            for item in queued:
                self.model.remove(item)
        else:
            await agree(self.model.resume_queue, self.rig.lane.resume_queue)

    @step(kind=st.sampled_from(["steer", "follow_up"]), mode=st.sampled_from(["all", "one_at_a_time"]))
    async def configure(self, kind, mode):
        await self.rig.lane.configure(**{"steering_mode" if kind == "steer" else "follow_up_mode": mode})
        self.model.modes[kind] = mode

    # Stop and go

    @step(how=st.sampled_from(["abort", "interrupt", "stale", "lock", "continue"]))
    async def stop_or_go(self, how):
        lane, model = self.rig.lane, self.model
        if how == "continue":
            await agree(model.continue_run, lane.continue_run)
        elif how == "stale":
            assert await lane.abort("run_gone") == ("target_changed" if model.operation else "idle")
        elif how == "lock":
            await lane.lock()
            model.locked = True
            model.abort()
        else:
            await agree(model.abort, getattr(lane, how))

    @step(when=lambda self: self.model.locked)
    async def unlock(self):
        await self.rig.lane.unlock()
        self.model.locked = False

    # A restart costs as much as five other steps, so they are rationed.
    @step(when=lambda self: self.restarts * 16 < self.steps, crash=st.booleans())
    async def restart(self, crash):
        self.restarts += 1
        await self.rig.restart(crash=crash)
        self.model.restart()

    @step(when=lambda self: self.model.asleep, how=st.sampled_from(["resume", "wait", "resume_all"]))
    async def take_up(self, how):
        self.rig.start(getattr(self.rig.runtime if how == "resume_all" else self.rig.lane, how))
        self.model.wake()

    @step(
        when=lambda self: not all(call.started for call in self.model.calls),
        position=positions,
        yes=st.sampled_from([True, False, None]),
    )
    async def decide(self, position, yes):
        call, lane = pick([call for call in self.model.calls if not call.started], position), self.rig.lane
        [request] = [each for each in await lane.pending() if each.args["label"] == call.label]
        assert request.kind == ("outcome" if call.in_doubt else "approval")
        if call.in_doubt:
            await lane.settle(request.id, {True: Done("Settled"), False: NotDone(), None: None}[yes])
            self.model.settle(call, yes)
        else:
            await (lane.approve if yes else lane.deny)(request.id)
            self.model.decide(call, yes)

    # Taking back

    @step(when=lambda self: self.model.operation != "undo" and self.model.run and self.model.run.ended)
    async def undo(self):
        await self.begin_undo()

    async def begin_undo(self):
        async def actual():
            outcome = self.rig.start(self.rig.lane.undo)
            await trio.testing.wait_all_tasks_blocked()
            if outcome and isinstance(outcome[0], Exception):
                raise outcome[0]

        await agree(lambda: self.model.undo(self.model.run), actual)

    @step(when=lambda self: self.model.undoing)
    async def finish_an_undo(self):
        self.rig.tell(self.model.undoing)
        self.model.finish_undo()

    # The tree

    @step(position=positions, how=st.sampled_from(["compact", "navigate", "navigate with a summary"]))
    async def reshape(self, position, how):
        lane, model, target = self.rig.lane, self.model, pick(list(self.places), position)

        def expected():
            model.require_idle()
            if how != "navigate":
                model.require_unlocked()

        async def actual():
            navigate = functools.partial(lane.navigate, target, summarize=how != "navigate")
            outcome = self.rig.start(lane.compact if how == "compact" else navigate)
            await trio.testing.wait_all_tasks_blocked()
            if outcome and outcome[0] is not None:
                raise outcome[0]

        if not await agree(expected, actual):
            return
        # Whether there is enough to summarise is the engine's to judge.
        if "summary" in self.rig.gates and how != "navigate":
            model.operation = "compaction" if how == "compact" else "navigation"
            model.destination = self.places[target]
        elif how != "compact":
            model.branch = list(self.places[target])

    # The model, the tools and the clock

    @step(when=lambda self: self.model.asking)
    async def answer(self):
        purpose, text = self.model.asking, f"Reply {next(self.numbers)}."
        self.rig.tell(purpose, text)
        if purpose == "turn":
            self.model.reply(text, [])
        else:
            self.model.summarise()

    @step(
        when=lambda self: self.model.asking == "turn",
        tools=st.lists(
            st.sampled_from(["unsafe", "safe", "gated", "found", "asking", "flow"]), min_size=1, max_size=3
        ),
    )
    async def call_tools(self, tools):
        self.tell_calls(tools)

    def tell_calls(self, tools):
        calls = [(name, f"call{next(self.numbers)}") for name in tools]
        self.rig.tell("turn", [ToolCall(name, {"label": label}) for name, label in calls])
        self.model.reply("", calls)

    # Single steps would seldom get as far as an undo or a call in doubt.
    @step(
        when=lambda self: self.model.asking == "turn" and self.restarts * 8 < self.steps,
        tools=st.lists(st.sampled_from(["unsafe", "found", "asking", "flow"]), min_size=2, max_size=3),
        crash=st.booleans(),
    )
    async def call_tools_and_go_on(self, tools, crash):
        self.tell_calls(tools)
        await self.end_step()
        if crash:
            self.restarts += 1
            await self.rig.restart(crash=True)
            self.model.restart()
            self.rig.start(self.rig.lane.wait)
            self.model.wake()
            return
        for call in self.model.running:
            self.rig.tell(call.label)
            self.model.finish(call, "Done")
            await self.end_step()
        await agree(self.model.abort, self.rig.lane.abort)
        await self.end_step()
        await self.begin_undo()

    @step(when=lambda self: self.model.asking, passing=st.booleans())
    async def fail(self, passing):
        if passing and self.model.asking == "turn":
            self.rig.tell("turn", ModelError("overloaded", retry_after=RETRY_AFTER))
            self.model.run.backing_off = self.model.run.retried = True
        else:
            self.rig.tell(self.model.asking, ModelError("auth"))
            self.model.fail()

    @step(when=lambda self: self.model.operation == "run" and self.model.run.backing_off)
    async def let_time_pass(self):
        self.rig.clock.jump(RETRY_AFTER)
        self.model.run.backing_off = False

    @step(when=lambda self: self.model.running, position=positions)
    async def finish_a_call(self, position):
        call = pick(self.model.running, position)
        self.rig.tell(call.label)
        self.model.finish(call, "Done")

    # Comparing

    async def end_step(self):
        await trio.testing.wait_all_tasks_blocked()
        await self.compare()
        self.steps += 1

    async def compare(self):
        self.sound = False
        rig, model, lifecycle = self.rig, self.model, await self.rig.lane.lifecycle()
        operation = lifecycle.operation
        assert (
            operation and (operation.kind, operation.waiting, operation.interrupted, operation.aborting)
        ) == (model.operation and (model.operation, model.waiting, model.asleep, False))
        assert [(item.message.text, item.kind, item.status) for item in lifecycle.queued] == [
            (item.text, item.kind, item.status) for item in model.queue
        ]
        assert (lifecycle.lock is not None) == model.locked
        assert set(rig.gates) == {model.asking, model.undoing, *(call.label for call in model.running)} - {
            None
        }
        assert rig.effects == model.effects
        if model.branch != self.compared:
            await self.compare_branch()
        if model.asking == "turn" and rig.request is not self.checked_request:
            self.compare_request(rig.request)
        self.sound = True

    async def compare_branch(self):
        entries, self.compared = await self.rig.lane.entries(), list(self.model.branch)
        assert in_any_result_order(map(describe, entries)) == in_any_result_order(self.compared)
        for length, (entry, item) in enumerate(zip(entries, self.compared, strict=True), 1):
            if item[0] != "result" and entry.id not in self.places:
                self.places[entry.id] = self.compared[:length]

    def compare_request(self, request):
        self.checked_request, messages = request, list(request.messages)
        sent = re.findall(r"\bin\d+", " ".join(message.text for message in messages))
        said = [item[1] for item in self.model.branch if item[0] == "user" and item[1].startswith("in")]
        assert sent == (said[len(said) - len(sent) :] if ("summary",) in self.model.branch else said)
        for position, message in enumerate(messages):
            calls = [call.id for call in getattr(message, "tool_calls", ())]
            assert [result.call_id for result in messages[position + 1 :][: len(calls)]] == calls

    async def compare_fates(self):
        await self.compare_branch()
        assert await self.rig.runtime.check() == []
        said = [describe(entry) for entry in await self.rig.session.entries()]
        for item in self.inputs:
            assert said.count(("user", item.text)) == (item.status == "delivered")
            expected = (
                item.run.status if item.run else "completed" if item.status == "delivered" else item.status
            )
            if expected in ("completed", "aborted", "failed", "removed"):
                try:
                    status = (await self.rig.lane.submission(item.id).result()).status
                except (RunFailed, InputRemoved) as error:
                    status = "failed" if isinstance(error, RunFailed) else "removed"
                assert status == expected

    def teardown(self):
        self.count(self.steps)
        try:
            if self.sound:
                self.rig.do(self.compare_fates)
        finally:
            self.rig.close()


@pytest.mark.timeout(0 if LONG else 120)
@pytest.mark.parametrize("share", range(SHARES))
def test_a_lane_agrees_with_the_reference_whatever_happens_to_it(share, tally):
    steps, rounds = [], itertools.count()
    options = settings(
        max_examples=25 if LONG else 10,
        stateful_step_count=70,
        deadline=None,
        database=None,
        phases=[Phase.generate, Phase.shrink]
        if os.environ.get("LANEWORK_SHRINK") == "1"
        else [Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    while sum(steps) < STEPS_EACH:
        machine = seed(f"{SEED} {share} {next(rounds)}")(lambda: LaneMachine(steps.append))
        run_state_machine_as_test(machine, settings=options)
    tally("state-machine steps", sum(steps))


def test_a_run_that_replaces_a_crashed_one_is_not_itself_taken_for_crashed():
    machine = LaneMachine(lambda steps: None)
    try:
        machine.send(verb="submit")
        machine.restart(crash=True)
        machine.send(verb="submit to interrupt")
        machine.send(verb="submit")
        assert len(machine.inputs) == 2
        assert "run_resume" not in [event.type for event in machine.rig.do(machine.rig.session.past_events)]
    finally:
        machine.teardown()
