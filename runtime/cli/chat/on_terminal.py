"""A chat on a terminal, where the person types while the lane works."""

import contextlib

import anyio
from anyio.abc import TaskGroup, TaskStatus

from lanework.lanes import Pending
from lanework.runtime import Lane, LaneworkError, Session
from lanework.runtime.cli.chat.asking import prompt_for, readable_request
from lanework.runtime.cli.chat.commands import COMMAND, is_slow, show_results
from lanework.runtime.cli.chat.completion import Offer, Suggester
from lanework.runtime.cli.chat.editor import Completing, KeyPress, Typed
from lanework.runtime.cli.chat.inner_calls import InnerCalls
from lanework.runtime.cli.chat.moving import earlier_inputs
from lanework.runtime.cli.chat.painter import Painter
from lanework.runtime.cli.chat.screen import Screen, open_screen
from lanework.runtime.cli.chat.settings import footer
from lanework.runtime.cli.chat.talk import Talk
from lanework.runtime.cli.live import WINDOW
from lanework.runtime.cli.output import Line
from lanework.runtime.cli.transcript import retry_line
from lanework.runtime.toolkit import pending_diff

_EARLIER_ENTRIES = 20
# Each frame lays a screenful of Markdown out again, and more of them would only cost power.
_FRAME_PAUSE = 0.08
# Measuring the context reads the whole of it, so a burst of turns is measured once.
_FOOTER_PAUSE = 0.3
_CHANGE_THE_FOOTER = ("entry_added", "usage", "config_update", "handoff")


async def chat_on_terminal(talk: Talk, first: str | None) -> None:
    history = await earlier_inputs(talk.seat)
    async with open_screen(talk.seat.call.out, history) as screen, anyio.create_task_group() as tasks:
        chat = _TerminalChat(talk, screen, tasks)
        await chat.follow_lane()
        with talk.leaving:
            if first:
                await chat.act_on(first)
            async for typed in screen.typed:
                await chat.act_on(typed)
        tasks.cancel_scope.cancel()


class _TerminalChat:
    def __init__(self, talk: Talk, screen: Screen, tasks: TaskGroup) -> None:
        self._talk = talk
        self._seat = talk.seat
        self._out = talk.seat.call.out
        self._screen = screen
        self._tasks = tasks
        self._suggester = Suggester(talk.seat)
        self._following = anyio.CancelScope()
        self._footer_is_stale = anyio.Event()

    async def follow_lane(self) -> None:
        """Show the lane where the person now is, from its last entries on."""
        self._following.cancel()
        self._following = anyio.CancelScope()
        self._talk.asking = None
        await self._tasks.start(self._follow, self._seat.session, self._seat.lane, self._following)

    async def act_on(self, typed: Typed) -> None:
        guarded = self._talk.guarded
        if isinstance(typed, Completing):
            self._tasks.start_soon(self._complete, typed)
        elif typed is KeyPress.LEAVE:
            self._talk.leaving.cancel()
        elif typed is KeyPress.EXPAND:
            await guarded(show_results, self._seat)
        elif isinstance(typed, KeyPress):
            await guarded(self._tasks.start, self._abort, typed)
        elif not COMMAND.fullmatch(typed.strip()):
            await guarded(self._talk.take, typed)
        elif await is_slow(self._seat, typed.strip()):
            # Ctrl-C has to be heard meanwhile.
            self._tasks.start_soon(self._command, typed)
        else:
            # A line that is typed straight after `/new` or `/model` must find that done.
            await self._command(typed)

    async def _command(self, typed: str) -> None:
        self._out.say(Line(f"> {typed.strip()}", "faint"))
        await self._talk.guarded(self._talk.take, typed)
        self._suggester.forget()
        if (draft := self._seat.take_move()) is not None:
            await self.follow_lane()
            self._screen.offer_input(draft)

    async def _follow(
        self, session: Session, lane: Lane, scope: anyio.CancelScope, *, task_status: TaskStatus[None]
    ) -> None:
        earlier = await lane.entries(limit=_EARLIER_ENTRIES + 1)
        painter = Painter(self._screen.size, after=earlier[0].seq if len(earlier) > _EARLIER_ENTRIES else 0)
        inner_calls = InnerCalls(session, (await session.info()).last_event)
        self._out.note(Line(f"[Session {session.id}. /help lists the commands.]", "faint"))
        with scope:
            async with session.events() as events, anyio.create_task_group() as tasks:
                tasks.start_soon(self._draw, lane, painter, inner_calls)
                tasks.start_soon(self._keep_footer, lane)
                tasks.start_soon(self._talk.guarded, lane.wait)
                task_status.started()
                async for event in events:
                    if event.type in _CHANGE_THE_FOOTER:
                        self._footer_is_stale.set()
                    if event.lane == lane.name and (line := retry_line(event)):
                        self._out.note(line)

    async def _draw(self, lane: Lane, painter: Painter, inner_calls: InnerCalls) -> None:
        talk = self._talk
        async with lane.frames(window=WINDOW, interval=_FRAME_PAUSE) as frames:
            async for frame in frames:
                await inner_calls.tell(painter, frame)
                lines = painter.fold(frame) + talk.ending(painter.view)
                if request := talk.next_request(painter.view):
                    lines += await self._request_lines(request, painter)
                    talk.asking = request
                self._screen.update(painter, prompt_for(talk.asking), lines)

    async def _request_lines(self, request: Pending, painter: Painter) -> list[Line]:
        diff = await pending_diff(self._seat.runtime, self._seat.session.id, request)
        if diff is None:
            return readable_request(request, None)
        painter.previewed[request.call_id] = diff.text
        return readable_request(request, diff.text)

    async def _keep_footer(self, lane: Lane) -> None:
        while True:
            self._footer_is_stale = anyio.Event()
            self._screen.set_footer(await footer(lane))
            await anyio.sleep(_FOOTER_PAUSE)
            await self._footer_is_stale.wait()

    async def _complete(self, question: Completing) -> None:
        offer = Offer()
        # The command says what is wrong if it is entered. A menu just stays shut.
        with contextlib.suppress(LaneworkError, OSError):
            offer = await self._suggester.offer(question.before)
        if question.offer.set_running_or_notify_cancel():
            question.offer.set_result(offer)

    async def _abort(self, key: KeyPress, *, task_status: TaskStatus[None]) -> None:
        """Started once the abort is on its way, so that it cannot hit a line that was typed after it."""

        async def stop() -> None:
            verb = lane.interrupt if operation and operation.aborting else lane.abort
            if await verb(reason=reason) == "idle" and key is KeyPress.INTERRUPT:
                self._out.note(Line("Nothing is running. Leave with Ctrl-D or /quit.", "faint"))

        lane = self._seat.lane
        reason = "Esc" if key is KeyPress.ESCAPE else "Ctrl-C"
        operation = (await lane.lifecycle()).operation
        task_status.started()
        # Esc, or clearing a line, on an idle lane leaves its background tasks alone.
        if operation or key is KeyPress.INTERRUPT:
            await self._talk.guarded(stop)
