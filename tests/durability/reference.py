"""What a lane should do, in lists and without any I/O. It shares no code with the engine.

A branch is a list of ("user", text), ("reply", text), ("result", tool, how it ended) and ("summary",).
"""

from collections import Counter

from attrs import Factory, define


class Refused(Exception):
    """The real lane should raise the error of this name."""


@define(eq=False)
class Run:
    status: str = "running"
    # It was taken up after a crash or a close.
    recovered: bool = False
    backing_off: bool = False
    retried: bool = False
    last_reply: str = ""
    # Its calls that may have had an effect, in the order of their ends.
    ended: list = Factory(list)


@define(eq=False)
class Input:
    text: str
    kind: str
    status: str = "queued"
    is_prompt: bool = False
    after_crash: bool = False
    run: Run | None = None
    id: str = ""


@define(eq=False)
class Call:
    tool: str
    label: str
    started: bool
    # It was cut off, and waits for a person to say what became of it.
    in_doubt: bool = False
    how: str = ""
    is_undo_entered: bool = False
    # The last that the model heard of it from an undo is still so.
    is_reported: bool = False


class Reference:
    def __init__(self):
        self.branch, self.queue, self.calls = [], [], []
        self.operation = self.run = self.destination = None
        self.modes = {"steer": "one_at_a_time", "follow_up": "one_at_a_time"}
        self.locked = False
        # It has work, and no runtime has taken it up since the last one went.
        self.asleep = False
        self.effects = Counter()
        # The calls that the undo under way has left, the one in hand first, and whether it has any news.
        self.to_undo, self.has_news = [], False

    @property
    def waiting(self):
        return bool(self.calls) and not any(call.started for call in self.calls)

    @property
    def asking(self):
        """The purpose of the request that the model should have before it."""
        if self.operation in (None, "undo") or self.asleep:
            return None
        if self.operation != "run":
            return "summary"
        return None if self.calls or self.run.backing_off else "turn"

    @property
    def running(self):
        return [] if self.asleep else [call for call in self.calls if call.started]

    @property
    def undoing(self):
        """The gate of the undo that should be under way."""
        return f"undo {self.to_undo[0].label}" if self.to_undo and not self.asleep else None

    # What callers do

    def send(self, item, when_busy):
        if item.kind != "append":
            self.require_unlocked()
        wakes = item.kind != "append" and item.status != "held"
        if self.operation is not None:
            item.after_crash = self.asleep or (self.operation == "run" and self.run.recovered)
            if when_busy == "raise" and self.operation == "run" and not item.after_crash:
                raise Refused("LaneBusy")
            if when_busy == "interrupt":
                self.abort()
        self.queue.append(item)
        self._start_next()
        if wakes:
            self.wake()

    def abort(self):
        if self.operation is None:
            return "idle"
        self._pause(self._ready("steer", "follow_up", "next_run"))
        for call in list(self.calls):
            if call.in_doubt or (call.started and self.asleep):
                self._close(call, "Interrupted")
            else:
                self._close(call, "Cancelled" if call.started else "Not")
        self._end("aborted")
        return "aborted"

    def remove(self, item):
        if item not in self.queue:
            return "already_consumed" if item.status == "delivered" else "not_found"
        self.queue.remove(item)
        item.status = "removed"
        return "removed"

    def promote(self, item):
        if item not in self.queue:
            return "not_found"
        if self.operation != "run":
            return "target_changed"
        item.kind, item.status = "steer", "queued"
        return "promoted"

    def resume_queue(self):
        self.require_unlocked()
        paused = [item for item in self.queue if item.status == "paused"]
        for item in paused:
            item.status = "queued"
        self._start_next()
        self.wake()
        return len(paused)

    def continue_run(self):
        self.require_idle()
        self.require_unlocked()
        said = [item for item in self.branch if item != ("summary",)]
        # A reply without text is one that made calls.
        unanswered = bool(said) and (said[-1][0] != "reply" or not said[-1][1])
        if (self.run is None or self.run.status == "completed") and not unanswered:
            raise Refused("UsageError")
        self.operation, self.run = "run", Run()

    def decide(self, call, approved):
        self.wake()
        if approved:
            self._start(call)
        else:
            self.finish(call, "Denied")

    def settle(self, call, done):
        self.wake()
        call.in_doubt = False
        if done is False:
            self._start(call)
        else:
            self.finish(call, "Settled" if done else "Interrupted")

    def undo(self, run):
        """Only an unsafe call has an undo, and only one that is known to have happened is taken back."""
        self.require_idle()
        if left := [call for call in reversed(run.ended) if not call.is_undo_entered]:
            self.operation, self.to_undo, self.has_news = "undo", left, False
            self._undo_next()

    def finish_undo(self):
        del self.to_undo[0]
        self._undo_next()

    def _undo_next(self):
        while self.to_undo:
            call = self.to_undo[0]
            self.has_news |= not call.is_reported
            call.is_reported = True
            if call.tool in ("unsafe", "flow") and call.how == "Done":
                call.is_undo_entered = True
                self.effects[self.undoing] += 1
                return
            del self.to_undo[0]
        self._end("completed")

    def require_idle(self):
        if self.operation is not None:
            raise Refused("LaneBusy")

    def require_unlocked(self):
        if self.locked:
            raise Refused("LaneLocked")

    # What the model, the tools and the process do

    def reply(self, text, calls):
        self.branch.append(("reply", text))
        self.run.retried = False
        self.calls = [Call(tool, label, started=False) for tool, label in calls]
        for call in self.calls:
            if call.tool != "gated":
                self._start(call)
        self._after_change(answered=not calls)

    def summarise(self):
        self.branch = [*(self.branch if self.operation == "compaction" else self.destination), ("summary",)]
        self._end("completed")

    def fail(self):
        if self.operation == "run":
            self._pause(
                each for each in self._ready("steer", "follow_up", "next_run") if not each.after_crash
            )
        self._end("failed")

    def finish(self, call, how):
        self._close(call, how)
        self._after_change()

    def restart(self):
        self.asleep = self.operation is not None and not self.waiting

    def wake(self):
        if not self.asleep:
            return
        self.asleep = False
        if self.operation == "run":
            # The wall clock, by which the wait for a retry is stored, has not moved with the mock one.
            self.run.recovered, self.run.backing_off = True, self.run.retried
        if self.operation == "undo":
            self.finish_undo()
        for call in self.running:
            if call.tool == "safe" or (call.tool == "found" and int(call.label[4:]) % 2):
                self._start(call)
            elif call.tool == "asking":
                call.started, call.in_doubt = False, True
                self._after_change()
            else:
                self.finish(call, "Found" if call.tool == "found" else "Interrupted")

    def _start(self, call):
        call.started = True
        self.effects[call.label] += 1

    def _close(self, call, how):
        self.calls.remove(call)
        self.branch.append(("result", call.tool, how))
        self._keep_for_undo(call, how)

    def _keep_for_undo(self, call, how):
        call.how = how
        if how not in ("Not", "Denied"):
            self.run.ended.append(call)

    def _after_change(self, *, answered=False):
        if self.waiting:
            self.run.recovered = False
        if self.calls:
            return
        self._deliver(self._ready("append"))
        joining = self._drain("steer") or (self._drain("follow_up") if answered else [])
        self._deliver(joining)
        if answered and not joining:
            self._end("completed")

    def _end(self, status):
        if self.operation == "undo" and self.has_news:
            self.branch.append(("user", "the undo's report"))
        for call in self.to_undo:
            call.is_reported = False
        self.to_undo = []
        self._deliver(self._ready("append"))
        if self.operation == "run":
            self.run.status = status
        self.operation, self.asleep = None, False
        self._start_next()

    def _start_next(self):
        if self.operation is None:
            self._deliver(self._ready("append"))
            if first := self._ready("steer", "follow_up", "next_run")[:1]:
                self.operation, self.run = "run", Run()
                self._deliver(first)

    def _ready(self, *kinds):
        return [item for item in self.queue if item.status == "queued" and item.kind in kinds]

    def _drain(self, kind):
        return self._ready(kind)[: None if self.modes[kind] == "all" else 1]

    def _pause(self, items):
        for item in items:
            item.kind, item.status = "next_run", "paused"

    def _deliver(self, items):
        for item in items:
            if item.is_prompt:
                self._deliver([each for each in self.queue if each.status == "held"])
            self.queue.remove(item)
            item.status, item.run = "delivered", self.run if self.operation == "run" else None
            self.branch.append(("user", item.text))
