"""Following a session's events. A slow reader costs the lanes nothing: it catches up from the store."""

import contextlib
from collections import deque
from collections.abc import AsyncIterator

from anyio.lowlevel import checkpoint

from lanework.lanes.engine import Engine
from lanework.lanes.errors import RuntimeClosed
from lanework.lanes.events import Event
from lanework.lanes.journal import Commit
from lanework.lanes.limits import checked_count
from lanework.lanes.waiting import Bell

_BUFFER = 2048
_PAGE = 256


class _Subscription(Bell):
    wants_live = True

    def __init__(self, engine: Engine, session: str) -> None:
        super().__init__()
        self._engine = engine
        self._session = session
        # The last stored event that was handed out, and the last one known to exist.
        self.cursor = 0
        self.head = 0
        # Each event with the sequence number that it follows. When full, the oldest are dropped.
        self._buffer: deque[tuple[int, Event]] = deque(maxlen=_BUFFER)
        self._backlog: deque[Event] = deque()

    def on_commit(self, commit: Commit) -> None:
        self.head = max(self.head, commit.event_seq)
        first = commit.event_seq - len(commit.events)
        self._buffer.extend(enumerate(commit.events, first))
        self.ring()

    def on_live(self, event: Event, after_seq: int) -> None:
        self._buffer.append((after_seq, event))
        self.ring()

    def __aiter__(self) -> "_Subscription":
        return self

    async def __anext__(self) -> Event:
        if len(self._buffer) % 64 == 1:
            await checkpoint()
        while True:
            while self._buffer and self._buffer[0][0] < self.cursor:
                self._buffer.popleft()
            if self._backlog or (self._buffer and self._buffer[0][0] == self.cursor):
                event = self._backlog.popleft() if self._backlog else self._buffer.popleft()[1]
                self.cursor = event.seq or self.cursor
                return event
            missing = (self._buffer[0][0] if self._buffer else self.head) - self.cursor
            if missing > 0:
                await self._catch_up(min(missing, _PAGE))
            elif isinstance(self._engine.stopped, RuntimeClosed):
                raise StopAsyncIteration
            else:
                self._engine.check_open()
                await self.wait()

    async def _catch_up(self, count: int) -> None:
        page = await self._engine.journal.read(self._session, lambda view: view.events(self.cursor, count))
        self._backlog.extend(page)
        if not page:
            # The session was deleted and made again under the same id.
            raise StopAsyncIteration


@contextlib.asynccontextmanager
async def subscribe(engine: Engine, session: str, after: int | None) -> AsyncIterator[AsyncIterator[Event]]:
    if after is not None:
        checked_count(after, "after, an event's seq,", least=0)
    subscription = _Subscription(engine, session)
    with engine.watching(session, subscription):
        head = await engine.journal.read(session, lambda view: view.event_seq)
        subscription.head = max(subscription.head, head)
        subscription.cursor = head if after is None else after
        yield subscription
