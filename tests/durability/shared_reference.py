"""What sessions should do when several runtimes share them. It shares no code with the engine.

`Reference` moves a lane in whole steps, which is enough for one caller. With several, a second caller can
come between a commit and what the owner does about it. So here an act is only its own commit, and everything
that follows is a small step of its own. `outcomes_of` tries those steps in every order, and returns each
state in which the whole can come to rest. Queues behave as in `Reference`.
"""

import io
import pickle
from collections import Counter
from functools import partial

from attrs import Factory, define, frozen

from tests.durability.reference import Input, Reference, Refused, Run

# How each tool is declared. "signal" waits for one, and "delegate" runs a sub-agent.
TOOLS = {
    "unsafe": {},
    "safe": {"replay": "safe"},
    "gated": {"approval": True},
    "alone": {"sequential": True},
    "gated_alone": {"approval": True, "sequential": True},
    "task": {"background": True},
    "safe_task": {"background": True, "replay": "safe"},
    "signal": {"replay": "safe"},
    "delegate": {"replay": "safe"},
}
# The intent is stored; the tool has had its effect; it has handed back a result that is not stored yet.
UNDER_WAY = ("started", "running", "returned")


@frozen
class Act:
    """Something done to one host. The `ticket` tells it from an act like it."""

    ticket: int
    host: int
    verb: str
    session: str | None = None
    args: tuple = ()


@define(eq=False)
class Call:
    tool: str
    label: str
    state: str = "ready"
    cancelled: bool = False
    ran: bool = False
    # What ended its wait: an approval, a signal's value, or how the sub-agent's run ended.
    answer: object = None
    task_of: Run | None = None
    child: "Lane | None" = None

    def has(self, option):
        return option in TOOLS[self.tool]


class Lane(Reference):
    def __init__(self, branch=()):
        super().__init__()
        self.branch, self.tasks = list(branch), []
        # None if no runtime has taken its present work up, and else "live" or "dead".
        self.driver = None
        self.replied = self.made_calls = self.aborting = self.abandons = False
        # What the model has said, and the owner has not stored yet.
        self.told = None

    @property
    def open_calls(self):
        return self.calls + self.tasks

    @property
    def runnable(self):
        """A sequential call runs alone, after those before it. Tasks have left the round."""
        front = []
        for call in self.calls:
            if front and (call.has("sequential") or front[0].has("sequential")):
                break
            front.append(call)
        return [call for call in front + self.tasks if call.state != "parked"]

    @property
    def has_work(self):
        return bool(self.runnable or (self.operation and (self.aborting or not self.calls)))

    @property
    def stopping(self):
        return self.aborting or any(call.cancelled for call in self.open_calls)

    @property
    def family(self):
        return [self, *[call.child for call in self.calls if call.child]]

    @property
    def waiting(self):
        if not self.calls or self.aborting or any(call in self.calls for call in self.runnable):
            return False
        return all(child.waiting for child in self.family[1:])

    @property
    def request(self):
        """What was said in the request that the model has before it, if it has one."""
        if self.operation and self.driver == "live" and not self.replied and self.told is None:
            return tuple(item[1] for item in self.branch if item[0] != "result")
        return None

    def wake(self):
        """Taking work up is the session's business."""

    def promote(self, item):
        return "target_changed" if self.aborting and item in self.queue else super().promote(item)

    def abort(self, abandons=True):
        if not (self.operation or self.tasks):
            return "idle"
        for call in self.open_calls:
            if not self.operation or call.task_of in (None, self.run):
                call.cancelled = True
                if call.child:
                    call.child.abort(abandons)
        if self.operation:
            self._pause(self._ready("steer", "follow_up", "next_run"))
            self.aborting, self.abandons = True, self.abandons or abandons
        return "aborted"

    def take_up(self):
        if self.driver == "dead" and self.operation:
            self.run.recovered = True
        self.driver = "live"
        for call in self.open_calls:
            if call.state == "started" and call.has("replay") and not call.cancelled:
                call.state, call.ran = "ready", True
            elif call.state == "started":
                self.close_unrun(call)

    def lose_driver(self):
        self.driver, self.told = self.driver and "dead", None
        for call in self.open_calls:
            if call.state in UNDER_WAY:
                call.state = "started"

    def store_reply(self):
        (text, calls), self.told = self.told, None
        if text is None:
            if not self.aborting:
                self.fail()
            return
        self.branch.append(("reply", text))
        self.run.last_reply, self.replied, self.made_calls = text, True, bool(calls)
        self.calls = [Call(tool, label, cancelled=self.aborting) for tool, label in calls]
        if not (calls or self.aborting):
            self.end_turn()

    def end_turn(self):
        self.replied = False
        self._after_change(answered=not self.made_calls)

    def start(self, call):
        if call.has("approval") and call.answer is None:
            call.state = "parked"
            return
        call.state = "started"
        if call.has("background") and call.task_of is None:
            self.close(call, "Accepted")
            call.task_of = self.run
            self.tasks.append(call)

    def close(self, call, how):
        if call.task_of is None:
            self._close(call, how)
            self._sort_last_results()
            return
        self.tasks.remove(call)
        report = "cancelled" if call.cancelled else "failed"
        if how.startswith("Done"):
            report = f"completed {how}"
        self.queue.append(Input(report, "append" if call.cancelled else "follow_up"))

    def close_unrun(self, call):
        if call.state in UNDER_WAY:
            self.close(call, "Interrupted")
        else:
            self.close(call, "Cancelled" if call.ran else "Not")

    def end_abort(self):
        for call in self.open_calls:
            if call.cancelled:
                self.close(call, "Cancelled")
        self._end("aborted")

    def settle(self):
        """Draw the consequences that belong to the commit that caused them."""
        for call in self.open_calls:
            if call.child and call.child.operation:
                continue
            if call.child:
                call.state, call.answer, call.child = "ready", call.child.run.status, None
            if call.cancelled and (call.state not in UNDER_WAY or self.driver != "live"):
                self.close_unrun(call)
        if self.aborting and self.driver != "live" and not any(call.cancelled for call in self.open_calls):
            self._end("aborted")
        self._start_next()
        if self.waiting:
            self.run.recovered = False
        if not self.has_work:
            self.driver = None

    def _keep_for_undo(self, call, how):
        """These histories undo nothing."""

    def _sort_last_results(self):
        """Results are stored as they come, so states that differ only in their order are one."""
        first = len(self.branch)
        while self.branch[first - 1][0] == "result":
            first -= 1
        self.branch[first:] = sorted(self.branch[first:])

    def _end(self, status):
        self.replied = self.aborting = self.abandons = False
        self.told = None
        super()._end(status)

    def _start_next(self):
        before = self.run
        super()._start_next()
        unharmed = not any(call.state == "started" for call in self.tasks)
        if self.run is not before and self.driver == "dead" and unharmed:
            self.driver = None


@define(eq=False)
class Session:
    main: Lane = Factory(Lane)
    # Each sub-agent's lane, by the label of the call that made it.
    children: dict = Factory(dict)
    owner: int | None = None
    inputs: dict = Factory(dict)
    decisions: dict = Factory(dict)
    signals: list = Factory(list)

    @property
    def lanes(self):
        return [*self.children.values(), self.main]

    @property
    def has_work(self):
        return any(lane.has_work for lane in self.lanes)

    @property
    def status(self):
        if self.has_work:
            return "interrupted" if self.owner is None else "running"
        return "waiting" if any(lane.open_calls for lane in self.lanes) else "idle"

    @property
    def parked(self):
        calls = [(lane, call) for lane in self.main.family for call in lane.calls]
        return [(lane, call) for lane, call in calls if call.state == "parked" and not call.child]

    def settle(self):
        for lane in self.lanes:
            lane.settle()


@define(eq=False)
class Shared:
    """`drivers` are the hosts that have the agents."""

    drivers: tuple
    sessions: dict
    effects: Counter = Factory(Counter)
    # The acts that have not returned, and the outcomes of those that just have.
    waiters: list = Factory(list)
    outcomes: dict = Factory(dict)
    killed: int | None = None

    @property
    def gates(self):
        """Each request and each tool that waits to be told, with the host that it must be in."""
        gates = {}
        for session in self.sessions.values():
            for lane in session.lanes:
                names = [lane.request, *[call.label for call in lane.open_calls if call.state == "running"]]
                gates |= {name: session.owner for name in names if name}
        return gates

    def apply(self, act):
        if act.host == self.killed:
            return
        try:
            verdict = getattr(self, act.verb)(act, self.sessions.get(act.session), *act.args)
        except Refused as refusal:
            verdict = refusal.args[0]
        if verdict is not None:
            self.outcomes[act] = verdict

    # What callers do. Each returns its outcome, or None if it has none yet.

    def send(self, act, session, text, kind, method, options):
        held = dict(options).get("hold")
        if text not in session.inputs:
            item = Input(text, kind, "held" if held else "queued", is_prompt=method == "submit")
            main = session.main
            orphaned = session.owner is None or main.driver == "dead"
            main.asleep = orphaned and any(lane.has_work for lane in main.family)
            try:
                main.send(item, dict(options).get("when_busy", "raise" if item.is_prompt else "next_run"))
            finally:
                main.asleep = False
            session.inputs[text] = item
        self._commit(act, session, wakes=kind != "append" and not held)
        return "accepted"

    def remove(self, act, session, text):
        return session.main.remove(session.inputs[text])

    def promote(self, act, session, text):
        return session.main.promote(session.inputs[text])

    def resume_queue(self, act, session):
        count = session.main.resume_queue()
        self._commit(act, session)
        return count

    def abort(self, act, session, method):
        run = session.main.run if session.main.operation else None
        if session.main.abort(abandons=method == "interrupt") == "idle":
            return "idle"
        self._commit(act, session, wakes=False)
        self.waiters.append((act, run))

    def decide(self, act, session, label, approved):
        for lane, call in session.parked:
            if call.label == label:
                session.decisions[label] = approved
                call.state, call.answer = "ready", approved
                if not approved:
                    lane.close(call, "Denied")
        self._commit(act, session)
        return "accepted" if session.decisions.get(label) is approved else "RequestConflict"

    def signal(self, act, session, value):
        woken = [call for _, call in session.parked if call.tool == "signal"]
        for call in woken:
            call.state, call.answer = "ready", value
        if not woken:
            session.signals.append(value)
        self._commit(act, session)
        return len(woken)

    def fork(self, act, session, name):
        if name in self.sessions:
            return "UsageError"
        self.sessions[name] = Session(Lane(session.main.branch))
        return "accepted"

    def result(self, act, session, text):
        self.waiters.append((act, session.inputs[text]))

    def wait(self, act, session):
        self.waiters.append((act, None))

    # What the model, the tools and the system do

    def reply(self, act, session, request, text, calls):
        for lane in session.lanes:
            if lane.request == request and session.owner == act.host:
                lane.told = text, calls

    def finish(self, act, session, label):
        for lane in session.lanes:
            for call in lane.open_calls:
                if (call.label, call.state, session.owner) == (label, "running", act.host):
                    call.state = "returned"

    def kill(self, act, _):
        self.killed = act.host
        self.waiters = [waiter for waiter in self.waiters if waiter[0].host != act.host]
        for session in self.sessions.values():
            if session.owner == act.host:
                session.owner = None
                for lane in session.lanes:
                    lane.lose_driver()

    def close(self, act, _):
        """Its callers are told, and a run that it leaves counts as interrupted, though nothing crashed."""
        self.outcomes |= {asked: "RuntimeClosed" for asked, _ in self.waiters if asked.host == act.host}
        lanes = [lane for each in self.sessions.values() if each.owner == act.host for lane in each.lanes]
        self.kill(act, None)
        self.killed = None
        for lane in lanes:
            if lane.operation and lane.driver:
                lane.run.recovered = True
            lane.driver = None
            lane.settle()

    def _commit(self, act, session, *, wakes=True):
        session.settle()
        if wakes and session.owner is None and session.has_work and act.host in self.drivers:
            session.owner = act.host

    # What the runtimes do by themselves

    def steps(self):
        """Yield each step that can come next, as (the session to settle, independent, function).

        Once every act is made, an independent step leads to the same outcomes whenever it is taken.
        """
        for waiter in self.waiters:
            act, session = waiter[0], self.sessions[waiter[0].session]
            can_help = act.host in self.drivers or any(lane.stopping for lane in session.lanes)
            orphaned = session.owner is None and session.has_work
            if orphaned and can_help:
                yield None, False, partial(self._commit, act, session)
            if (outcome := self._outcome(session, *waiter)) is not None:
                yield None, not orphaned, partial(self._return, waiter, outcome)
        for session in self.sessions.values():
            if session.owner is not None and not session.has_work:
                yield None, False, partial(setattr, session, "owner", None)
            for lane in session.lanes if session.owner is not None else ():
                for independent, step in self._steps_of(session, lane):
                    yield session, independent, step

    def _steps_of(self, session, lane):
        if lane.has_work and lane.driver != "live":
            yield False, lane.take_up
            return
        if lane.told is not None:
            yield False, lane.store_reply
        if lane.aborting and (lane.abandons or not any(call.cancelled for call in lane.open_calls)):
            # An interrupt gives its tools a moment. Only a sub-agent can be left behind here.
            if not any(call.cancelled and not call.child for call in lane.open_calls):
                yield False, lane.end_abort
        elif lane.replied and not (lane.calls or lane.aborting):
            yield False, lane.end_turn
        for call in lane.runnable:
            if call.state == "ready":
                yield True, partial(lane.start, call)
            elif call.state == "started":
                independent = not call.cancelled and call.tool != "signal"
                yield independent, partial(self._enter, session, lane, call)
            elif call.state == "returned":
                suffix = f"_{call.answer}" if call.tool in ("signal", "delegate") else ""
                yield False, partial(lane.close, call, f"Done_{call.label}{suffix}")
            if call.cancelled:
                yield False, partial(lane.close, call, "Cancelled")
            if call.cancelled and call.state == "started":
                yield False, partial(setattr, call, "state", "ready")

    def _enter(self, session, lane, call):
        if call.tool not in ("signal", "delegate"):
            call.state = "running"
            self.effects[call.label] += 1
        elif call.answer is not None:
            call.state = "returned"
        elif call.cancelled:
            lane.close(call, "Cancelled")
        elif call.tool == "signal" and session.signals:
            call.state, call.ran, call.answer = "ready", True, session.signals.pop(0)
        else:
            call.state, call.ran = "parked", True
            if call.tool == "delegate":
                call.child = session.children[call.label] = Lane()
                call.child.send(Input(call.label, "next_run"), "raise")

    def _outcome(self, session, act, subject):
        main = session.main
        if act.verb == "wait":
            return None if any(lane.has_work for lane in main.family) else "returned"
        if act.verb == "abort":
            still_there = main.operation and main.run is subject
            return None if still_there or any(call.cancelled for call in main.open_calls) else "aborted"
        if subject.status != "delivered":
            return "InputRemoved" if subject.status == "removed" else None
        run = subject.run
        if run is None or run.status == "completed":
            return f"completed {run.last_reply if run else ''}"
        if run.status == "running":
            return "waiting" if main.waiting else None
        return "RunFailed" if run.status == "failed" else run.status

    def _return(self, waiter, outcome):
        self.waiters.remove(waiter)
        self.outcomes[waiter[0]] = outcome


def _fingerprint(model):
    """Without its memo, a pickle depends on the values alone and not on which objects are shared."""
    pickler = pickle.Pickler(stream := io.BytesIO())
    pickler.fast = True
    outcomes = sorted((act.ticket, outcome) for act, outcome in model.outcomes.items())
    pickler.dump((model.sessions, model.waiters, model.killed, sorted(model.effects.items()), outcomes))
    return stream.getvalue()


def outcomes_of(models, acts):
    """Every state of rest that `acts`, made all at once, can lead to from one of `models`."""
    resting, seen, unexplored = [], set(), []

    def reach(model, remaining):
        key = _fingerprint(model), remaining
        if key not in seen:
            seen.add(key)
            unexplored.append((model, remaining))

    for model in models:
        model = pickle.loads(pickle.dumps(model))
        model.outcomes, model.killed = {}, None
        reach(model, tuple(acts))
    while unexplored:
        model, remaining = unexplored.pop()
        steps, saved = list(model.steps()), pickle.dumps(model)
        if not (steps or remaining):
            resting.append(model)
        for act in remaining:
            (after := pickle.loads(saved)).apply(act)
            reach(after, tuple(other for other in remaining if other is not act))
        independent = [position for position, step in enumerate(steps) if step[1] and not remaining]
        for position in independent[:1] or range(len(steps)):
            after = pickle.loads(saved)
            changed, _, step = list(after.steps())[position]
            step()
            if changed is not None:
                changed.settle()
            reach(after, remaining)
    return resting
