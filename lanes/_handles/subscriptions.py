"""Following a session's events. A slow reader costs the lanes nothing: it catches up from the store."""

import contextlib
from collections import deque
from collections.abc import AsyncIterator
from typing import cast

from anyio.lowlevel import checkpoint

from lanework.lanes._engine.bell import Bell
from lanework.lanes._engine.engine import Engine
from lanework.lanes._records.entry_sizes import size_of
from lanework.lanes._records.errors import RuntimeClosed, SessionNotFound
from lanework.lanes._records.events import AnyEvent, Event
from lanework.lanes._records.journal import Commit, View
from lanework.lanes._records.limits import checked_count

_BUFFER = 2048
_BUFFER_BYTES = 8 * 2**20
_PAGE = 256
_EVENTS_BETWEEN_PAUSES = 64


class _Subscription(Bell):
    def __init__(self, engine: Engine, session: str) -> None:
        super().__init__()
        self._engine = engine
        self._session = session
        self._key: int | None = None
        self._keys_heard: set[int] = set()
        # The last stored event that was handed out or is in the backlog, and the last one known to exist.
        self._cursor = 0
        self._head = 0
        # Each event with the sequence number that it follows. When full, the oldest are dropped.
        self._buffer: deque[tuple[int, Event]] = deque(maxlen=_BUFFER)
        # This is the size of the entries that were put in the buffer since it was last empty.
        self._buffered_bytes = 0
        # These events were read from the store to fill a gap, and go out ahead of the buffer's.
        self._backlog: deque[Event] = deque()
        # The session was deleted. Its id may since have been given to another, which is not to be shown.
        self._is_gone = False
        self._since_pause = 0

    async def begin(self, after: int | None) -> None:
        while True:
            self._keys_heard.clear()
            mark = await self._engine.journal.read(self._session, lambda view: view.mark)
            # News of another session under this id may be older or newer than the read, so read again.
            if self._keys_heard <= {mark.key}:
                break
            self._head = 0
            self._buffer.clear()
        self._key = mark.key
        self._head = max(self._head, mark.event_seq)
        self._cursor = mark.event_seq if after is None else after

    def on_commit(self, commit: Commit) -> None:
        self._keys_heard.add(commit.mark.key)
        if self._key in (None, commit.mark.key):
            self._head = max(self._head, commit.mark.event_seq)
            if self._buffered_bytes > _BUFFER_BYTES or not self._buffer:
                self._buffer.clear()
                self._buffered_bytes = 0
            self._buffered_bytes += sum(map(size_of, commit.entries))
            self._buffer.extend(enumerate(commit.events, commit.mark.event_seq - len(commit.events)))
        else:
            self._is_gone = True
        self.ring()

    def on_live(self, event: Event, after_seq: int) -> None:
        if not self._is_gone:
            self._buffer.append((after_seq, event))
            self.ring()

    def look_again(self) -> None:
        self.ring()

    def __aiter__(self) -> "_Subscription":
        return self

    async def __anext__(self) -> AnyEvent:
        # A reader that always finds an event ready would never yield, so it lets other tasks run at times.
        self._since_pause += 1
        if self._since_pause > _EVENTS_BETWEEN_PAUSES:
            self._since_pause = 0
            await checkpoint()
        while True:
            if self._backlog:
                return cast(AnyEvent, self._backlog.popleft())
            while self._buffer and self._buffer[0][0] < self._cursor:
                self._buffer.popleft()
            if self._buffer and self._buffer[0][0] == self._cursor:
                event = self._buffer.popleft()[1]
                self._cursor = event.seq or self._cursor
                return cast(AnyEvent, event)
            # Stored events between the cursor and the buffer were dropped, or were never heard here.
            gap_end = self._buffer[0][0] if self._buffer else self._head
            missing = gap_end - self._cursor
            if missing > 0:
                await self._catch_up(min(missing, _PAGE))
            elif isinstance(self._engine.stopped, RuntimeClosed) or self._is_gone:
                raise StopAsyncIteration
            else:
                self._engine.check_open()
                await self.wait()
                self._since_pause = 0

    async def _catch_up(self, count: int) -> None:
        """Read the next `count` events from the store, or end if the session is no longer there."""
        last = self._cursor + count

        def read(view: View) -> list[Event] | None:
            return view.events(self._cursor, count) if view.mark.key == self._key else None

        try:
            page = await self._engine.journal.read(self._session, read)
        except SessionNotFound:
            page = None
        if page is None:
            raise StopAsyncIteration
        # Events of a type from a later version are left out, so the page may reach further than was asked.
        self._backlog.extend([event for event in page if (event.seq or 0) <= last])
        self._cursor = last


@contextlib.asynccontextmanager
async def subscribe(
    engine: Engine, session: str, after: int | None
) -> AsyncIterator[AsyncIterator[AnyEvent]]:
    if after is not None:
        checked_count(after, "after, an event's seq,", least=0)
    subscription = _Subscription(engine, session)
    with engine.watching(session, subscription):
        await subscription.begin(after)
        yield subscription
