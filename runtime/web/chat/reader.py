"""Following a run for a chat client, from the store, whichever process drives it.

Stored events say what happened and in which order. Frames say when to look for more of them, and bring the
text of the reply that is being written: at once in the driving process, and as it is saved in any other.
"""

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, Protocol

import anyio
from starlette.requests import ClientDisconnect

from lanework.lanes import Event, MessageEntry, RunFailed, RunResult, events, fold_frame
from lanework.providers import AssistantMessage, LaneworkError, ToolResultMessage
from lanework.runtime._protocol.messages import Json
from lanework.runtime._support.documents import ENGINE_PREFIX
from lanework.runtime.web.chat.replies import PROSE, Prose, Reply, client_id, is_shown, reply_id
from lanework.runtime.web.chat.thread import Plan, Thread

_FRAME_INTERVAL = 0.02
# A client cannot end a timer, so the stream stays open through one that is due within this many seconds.
_SHORT_TIMER = 60.0


class Encoder(Protocol):
    """Says each thing in one protocol's words."""

    protocol: str

    def begin(self, reply_id: str) -> Iterable[Json]:
        """The last message that the client has is in the branch, and this reply follows it."""

    def prose(self, reply_id: str, kind: Prose, text: str) -> Iterable[Json]:
        """More of a reply's text or reasoning."""

    def void(self) -> Iterable[Json]:
        """The prose since the last reply came from a try that failed."""

    def reply(self, reply: Reply) -> Iterable[Json]:
        """A reply is stored, and all its prose has been told."""

    def call_began(self, call_id: str) -> Iterable[Json]:
        """A call is no longer behind others."""

    def result(self, entry_id: str | None, result: ToolResultMessage) -> Iterable[Json]:
        """A call has ended. Without an entry, it is a sub-agent's or was made by another call."""

    def missed(self, entry: MessageEntry) -> Iterable[Json]:
        """The branch has gained a message that is not told, such as steering."""

    def handoff(self, source: str, target: str) -> Iterable[Json]:
        """Another agent has the lane."""

    def documents(self, values: dict[str, Any]) -> Iterable[Json]:
        """The lane's documents have changed."""


class Reader:
    """Tells an encoder each thing once, though the backlog, events and frames overlap."""

    def __init__(self, encoder: Encoder, *, awaits: str | None = None) -> None:
        self._encoder = encoder
        self._awaits = awaits
        self._last: MessageEntry | None = None
        self._told: dict[Prose, str] = dict.fromkeys(PROSE, "")
        self._documents: dict[str, Any] = {}
        self._last_result: str | None = None
        # What comes from here on belongs to a later turn of the conversation.
        self.is_over = False

    def replay(self, backlog: list[MessageEntry]) -> Iterator[Json]:
        """Tell all but the first, which the client has."""
        if backlog:
            self._last = backlog[0]
            yield from self._encoder.begin(reply_id(self._last))
        yield from self.tell(backlog[1:])

    def tell(self, entries: list[MessageEntry]) -> Iterator[Json]:
        for entry in entries:
            if client_id(entry, self._encoder.protocol) is not None:
                self.is_over = True
                return
            if isinstance(entry.message, AssistantMessage) and entry.message.stop == "error":
                # This is what a failed try left behind. A run that went on has said it again.
                self._last = entry
            else:
                yield from self._message(entry)

    def event(self, event: Event, lane: str) -> Iterator[Json]:
        if self.is_over:
            return
        if isinstance(event, events.ToolEnd) and event.result.call_id != self._last_result:
            yield from self._encoder.result(None, event.result)
        if event.lane != lane:
            return
        match event:
            case events.EntryAdded(entry=MessageEntry() as entry):
                yield from self._added(entry)
            case _ if self._awaits is not None:
                pass
            case events.ToolStart():
                yield from self._encoder.call_began(event.call_id)
            case events.HandedOff():
                yield from self._encoder.handoff(event.source, event.target)
            case events.RunEnd():
                yield from self._void()
                self.is_over = True

    def view(self, view: Json) -> Iterator[Json]:
        """Tell what only a frame has. The events up to that frame must have been told."""
        if self.is_over or self._awaits is not None:
            return
        if self._last is not None and view["entries"] and view["entries"][-1]["seq"] < self._last.seq:
            return
        yield from self.documents(view["documents"])
        for card in view["tools"]:
            if card["status"] != "queued":
                yield from self._encoder.call_began(card["id"])
        draft = {kind: "".join(b["text"] for b in view["partial"] if b["type"] == kind) for kind in PROSE}
        # A new try may be on its way to saying the same again, and then nothing has to be taken back.
        if not all(self._told[kind].startswith(draft[kind]) for kind in PROSE):
            yield from self._prose(draft)

    def documents(self, values: dict[str, Any]) -> Iterator[Json]:
        values = {name: value for name, value in values.items() if not name.startswith(ENGINE_PREFIX)}
        if values != self._documents:
            self._documents = values
            yield from self._encoder.documents(values)

    def _added(self, entry: MessageEntry) -> Iterator[Json]:
        if self._awaits is None:
            if self._last is None or entry.seq > self._last.seq:
                yield from self._message(entry)
        elif entry.request_id == self._awaits:
            self._awaits, self._last = None, entry
            yield from self._encoder.begin(reply_id(entry))
        elif client_id(entry, self._encoder.protocol) is None:
            yield from self._encoder.missed(entry)

    def _message(self, entry: MessageEntry) -> Iterator[Json]:
        message = entry.message
        if isinstance(message, AssistantMessage) and is_shown(entry):
            reply = Reply(reply_id(self._last), message, entry.agent)
            yield from self._prose({kind: reply.prose(kind) for kind in PROSE})
            yield from self._encoder.reply(reply)
            self._told = dict.fromkeys(PROSE, "")
        elif isinstance(message, ToolResultMessage):
            self._last_result = message.call_id
            yield from self._encoder.result(entry.id, message)
        else:
            yield from self._encoder.missed(entry)
        self._last = entry

    def _prose(self, whole: dict[Prose, str]) -> Iterator[Json]:
        if not all(whole[kind].startswith(self._told[kind]) for kind in PROSE):
            yield from self._void()
        for kind in PROSE:
            if more := whole[kind][len(self._told[kind]) :]:
                yield from self._encoder.prose(reply_id(self._last), kind, more)
        self._told = whole

    def _void(self) -> Iterator[Json]:
        if any(self._told.values()):
            self._told = dict.fromkeys(PROSE, "")
            yield from self._encoder.void()


async def follow(
    thread: Thread, plan: Plan, encoder: Encoder, send: Callable[[Iterable[Json]], Awaitable[None]]
) -> RunResult:
    """Send the backlog and then the run as it goes, until it ends or waits. Return how it stands."""
    reader, after = Reader(encoder, awaits=plan.awaits), plan.after
    await send(reader.replay(plan.backlog))
    if reader.is_over or plan.follows is None:
        return RunResult(status="completed", run_id=None)

    async def catch_up() -> None:
        nonlocal after
        for event in await thread.session.past_events(after=after):
            after = event.seq or after
            await send(reader.event(event, thread.lane.name))

    async def watch() -> None:
        view = None
        # An error that ends the frames also ends the wait for the run's result, and is reported there.
        with contextlib.suppress(LaneworkError, ClientDisconnect):
            async with thread.lane.frames(window=1, interval=_FRAME_INTERVAL) as frames:
                async for frame in frames:
                    view = fold_frame(view, frame)
                    async with sending:
                        if frame.keys() - {"type", "partial"}:
                            await catch_up()
                        await send(reader.view(view))

    sending = anyio.Lock()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch)
        outcome = await _outcome(thread, plan.follows)
        async with sending:
            tasks.cancel_scope.cancel()
    if isinstance(outcome, LaneworkError):
        raise outcome
    view = await thread.view()
    await catch_up()
    await send(reader.view(view))
    await send(reader.documents(view["documents"]))
    return outcome


async def _outcome(thread: Thread, id: str) -> RunResult | LaneworkError:
    """An error is returned, since raising it in the task group would wrap it."""
    try:
        async with thread.session.events() as news:
            while _is_napping(result := await thread.lane.submission(id).result(until_taken=False)):
                async for event in news:
                    if isinstance(event, events.RunResume | events.RunEnd):
                        break
        return result
    except RunFailed as error:
        return error.result
    except LaneworkError as error:
        return error


def _is_napping(result: RunResult) -> bool:
    soon = time.time() + _SHORT_TIMER
    are_short = [each.kind == "timer" and (each.deadline or soon) < soon for each in result.pending]
    return bool(are_short) and all(are_short)
