"""Wakes those who wait on a session, each only by the news that may end its own wait.

A waiter reads the store to learn whether its wait is over. Waking all of them at every commit would make
a thousand callers cost a thousand reads each. So a waiter names its topics (an input, an operation or a
lane), and a commit rings only those whose topics it touches. For what other processes commit, one read
of the new events finds the topics, however many are waiting.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Literal

from lanework.lanes._engine.bell import Bell
from lanework.lanes._records import events
from lanework.lanes._records.journal import Commit, Journal, Mark, View
from lanework.providers import LaneworkError

# "input" and "operation" go with an id. "owner" goes with "", and is also rung by any commit of another
# runtime. The others go with a lane's name: it is "changed" by any commit, "waiting" once its run is
# suspended, "resting" while it has no operation or no work, and "undriven" when it is given work that nobody
# takes up. Of another runtime's commits, a lane's topics hear only those that have one of the events below.
Topic = tuple[Literal["input", "operation", "owner", "changed", "waiting", "resting", "undriven"], str]

# The events after which a wait may be over, or may need other topics.
_NEWS = frozenset(
    {
        events.QueueUpdate,
        events.RunEnd,
        events.RunSuspend,
        events.CompactionEnd,
        events.NavigationEnd,
        events.ValueUpdate,
        events.TaskStart,
        events.TaskEnd,
        events.UndoEnd,
        events.VoiceEnd,
    }
)


class Waiter(Bell):
    def __init__(self) -> None:
        super().__init__()
        self.topics: set[Topic] = set()
        # It may have missed a deadline that another runtime stored, and should look for those too.
        self.knows_deadlines = False
        self.fault: LaneworkError | None = None


class Waiters:
    """All who wait on one session in this runtime."""

    def __init__(self, session: str, journal: Journal, spawn: Callable[..., object]) -> None:
        self._session = session
        self._journal = journal
        self._spawn = spawn
        self._all: set[Waiter] = set()
        self._by_topic: dict[Topic, set[Waiter]] = {}
        # Every topic up to `_heard` has been rung. The last that an event rang was at `_news_version`.
        self._heard: Mark | None = None
        self._news_version = 0
        self._epoch: int | None = None
        self._last_owner_seen: int | None = None
        self._is_catching_up = False
        self._is_behind = False

    def __bool__(self) -> bool:
        return bool(self._all)

    def listen(self, waiter: Waiter, topics: Iterable[Topic], looked_at: Mark | None = None) -> None:
        """Add to a waiter's topics. If it learnt them from a look that news has overtaken, it is rung."""
        self._all.add(waiter)
        added = set(topics) - waiter.topics
        waiter.topics |= added
        for topic in added:
            self._by_topic.setdefault(topic, set()).add(waiter)
        if looked_at is None:
            return
        self._heard = self._heard or looked_at
        # A commit that changes a lane need not be news, so nothing tells whether one was missed.
        if (added and looked_at.version < self._news_version) or any(kind == "changed" for kind, _ in added):
            waiter.ring()

    def remove(self, waiter: Waiter) -> None:
        self._all.remove(waiter)
        for topic in waiter.topics:
            self._by_topic[topic].remove(waiter)
            if not self._by_topic[topic]:
                del self._by_topic[topic]

    def ring_all(self, fault: LaneworkError | None = None) -> None:
        for waiter in self._all:
            waiter.knows_deadlines, waiter.fault = False, waiter.fault or fault
            waiter.ring()

    def on_commit(self, commit: Commit) -> None:
        heard, mark = self._heard, commit.mark
        was_owner, self._epoch = self._epoch, commit.epoch
        if heard is None or heard.key != mark.key or not self._all:
            self._heard, self._news_version = mark, mark.version
            self.ring_all()
            return
        if commit.since is None or commit.since > heard.version:
            self._catch_up_soon()
        elif mark.version > heard.version:
            self._heard = mark
        if commit.missed or any(parts[0] in _NEWS for parts in commit.event_parts):
            self._ring_for_events([*commit.missed, *commit.events], mark)
        for lane, state in commit.lanes.items():
            self._ring(("changed", lane))
            if state.operation is None or not state.has_work:
                self._ring(("resting", lane))
        if commit.epoch != was_owner:
            self._ring(("owner", ""))
        if commit.epoch is None and not commit.owned_elsewhere:
            self._ring_for_undriven_work(commit, was_let_go=was_owner is not None)

    def _ring_for_undriven_work(self, commit: Commit, *, was_let_go: bool) -> None:
        if not any(state.has_work for state in commit.lanes.values()):
            return
        if was_let_go:
            self.ring_all()
        elif [parts[0] for parts in commit.event_parts] != [events.QueueUpdate]:
            # One more input in the queue changes nothing for those ahead of it.
            for lane in commit.lanes:
                self._ring(("undriven", lane))

    def _ring(self, topic: Topic) -> None:
        for waiter in self._by_topic.get(topic, ()):
            waiter.ring()

    def _ring_for_events(self, news: Collection[events.Event], mark: Mark) -> None:
        self._news_version = max(self._news_version, mark.version)
        for event in news:
            if isinstance(event, events.QueueUpdate):
                self._ring(("input", event.input_id))
            elif type(event) in _NEWS and event.run is not None:
                self._ring(("operation", event.run))
            if isinstance(event, events.UndoEnd):
                # The result of a run that is undone by itself waits for that.
                self._ring(("operation", event.of_run or ""))
            elif isinstance(event, events.RunSuspend):
                self._ring(("waiting", event.lane or ""))

    def _catch_up_soon(self) -> None:
        self._is_behind = True
        if not self._is_catching_up:
            self._is_catching_up = True
            self._spawn(self._catch_up)

    async def _catch_up(self) -> None:
        """Ring for what other runtimes have done."""
        try:
            while self._is_behind and (heard := self._heard) is not None:
                self._is_behind = False
                await self._catch_up_from(heard)
        except LaneworkError:
            # Each waiter meets the error, or gets past it, in a look of its own.
            self._heard = None
            self.ring_all()
        finally:
            self._is_catching_up = False

    async def _catch_up_from(self, heard: Mark) -> None:
        def read(view: View) -> tuple[Mark, list[events.Event], int | None, bool]:
            owner, needs_care = view.live_epoch, False
            if owner is None and view.working_lanes(limit=1):
                needs_care = True
            elif owner is None or owner != self._last_owner_seen:
                # The runtime that stored a deadline may be gone, and a new owner arms only its own.
                needs_care = bool(view.lanes_due(float("inf"), limit=1))
            return view.mark, view.events(heard.event_seq, kinds=_NEWS), owner, needs_care

        mark, news, self._last_owner_seen, needs_care = await self._journal.read(self._session, read)
        self._heard = max(mark, self._heard) if self._heard and self._heard.key == mark.key else mark
        self._ring_for_events(news, mark)
        if needs_care or mark.key != heard.key:
            self.ring_all()
        for lane in {event.lane or "" for event in news}:
            self._ring(("changed", lane))
            self._ring(("resting", lane))
        self._ring(("owner", ""))
