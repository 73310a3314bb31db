"""A chat: what is typed goes to the lane, and what is shown comes from its frames."""

import re
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from anyio.abc import TaskStatus

from lanework.hooks.host_code import describe_error
from lanework.lanes import NotFound, OperationAborted, Pending
from lanework.runtime import Lane, LaneBusy, LaneworkError, Runtime, Session, StorageError
from lanework.runtime.cli.driving import settle
from lanework.runtime.cli.errors import COMPLETED, FAILED, WAITING
from lanework.runtime.cli.inputs import login_name
from lanework.runtime.cli.invocation import Invocation
from lanework.runtime.cli.live import WINDOW, snapshot
from lanework.runtime.cli.output import Line
from lanework.runtime.cli.running import describe
from lanework.runtime.cli.stdin_lines import read_line
from lanework.runtime.cli.text import counted, one_line
from lanework.runtime.cli.transcript import Narrator, ending_line, retry_line
from lanework.runtime.cli.waiting import pending_lines, request_lines

_EARLIER_ENTRIES = 20
_COMMANDS = {
    "help": "List the commands.",
    "compact": "Summarise the older conversation. Any text after it guides the summary.",
    "resume": "Send the paused messages, or go on from a run that failed or was aborted.",
    "drop": "Take back the messages that are queued or paused.",
    "quit": "Leave. An unfinished run goes on when the session is next opened.",
}
# A command's name has no second slash, so a path such as /etc/hosts is an ordinary message.
_COMMAND = re.compile(r"/([\w:-]+)(?:\s+(.*))?", re.DOTALL)
_DENIAL = re.compile(r"no?(?:[\s,.:]+(.*))?", re.DOTALL | re.IGNORECASE)


async def converse(
    call: Invocation,
    runtime: Runtime,
    lane: Lane,
    *,
    again: Callable[[Lane], str],
    metadata: dict[str, Any] | None = None,
    first: str | None = None,
) -> int:
    """Talk on `lane` until the person leaves, on a terminal or line by line, and return the exit status.

    Args:
        again: Gives the command line that comes back to a lane. The person may move to another session.
        metadata: What the sessions of this conversation have in common, such as their project. `/new` gives
            it to a new session, and `/sessions` and the input history look only at those that have it.
        first: A message to begin with, as if it had been typed.
    """
    conversation = Conversation(call, await runtime.session(lane.session_id, create=False), lane)
    call.farewell = f"Go on with: {again(lane)}"
    if first:
        await lane.submit(first, when_busy="steer")
    if sys.stdin and sys.stdin.isatty() and call.out.is_terminal:
        status = await conversation.on_terminal()
        call.out.note(call.farewell)
        return status
    return await conversation.line_by_line()


class Conversation:
    def __init__(self, call: Invocation, session: Session, lane: Lane) -> None:
        self._call = call
        self._out = call.out
        self._session = session
        self._lane = lane
        self._transcript = Narrator()
        # The request that is on the screen, and that the next line answers.
        self._asking: Pending | None = None
        self._ended_run: str | None = None
        self._failed = False
        self._leaving = anyio.CancelScope()

    async def on_terminal(self) -> int:
        from lanework.runtime.cli.chat_screen import KeyPress, open_screen

        async def draw() -> None:
            async with self._lane.frames(window=WINDOW) as frames:
                async for frame in frames:
                    self._show(frame)
                    screen.update(self._transcript, self._prompt())

        async def note_retries() -> None:
            async with self._session.events() as events:
                async for event in events:
                    if event.lane == self._lane.name and (line := retry_line(event)):
                        self._out.note(line)

        self._out.note(Line(f"[Session {self._session.id}. /help lists the commands.]", "faint"))
        earlier = await self._lane.entries(limit=_EARLIER_ENTRIES + 1)
        self._transcript = Narrator(after=earlier[0].seq if len(earlier) > _EARLIER_ENTRIES else 0)
        async with open_screen(self._out) as screen, anyio.create_task_group() as tasks:
            tasks.start_soon(draw)
            tasks.start_soon(note_retries)
            tasks.start_soon(self._guarded, self._lane.wait)
            with self._leaving:
                async for typed in screen.typed:
                    if isinstance(typed, KeyPress):
                        await self._guarded(tasks.start, self._abort, typed is KeyPress.CLEAR)
                    elif _COMMAND.fullmatch(typed.strip()):
                        # A command may take long, and Ctrl-C has to be heard meanwhile.
                        tasks.start_soon(self._guarded, self._take, typed)
                    else:
                        await self._guarded(self._take, typed)
            tasks.cancel_scope.cancel()
        return COMPLETED

    async def line_by_line(self) -> int:
        async def catch_up() -> None:
            await self._guarded(settle, self._lane)
            self._show(await snapshot(self._lane))

        before = await snapshot(self._lane, 1)
        entries, run = before["view"]["entries"], before["view"]["run"]
        self._transcript = Narrator(after=entries[-1]["seq"] if entries else 0)
        self._ended_run = run["id"] if run and before["view"]["status"] == "idle" else None
        await catch_up()
        with self._leaving:
            while (line := await read_line()) is not None:
                await self._guarded(self._take, line)
                await catch_up()
        if pending := await self._lane.pending():
            self._out.note(*pending_lines(self._call, self._session.id, pending))
            return WAITING
        return FAILED if self._failed else COMPLETED

    def _show(self, frame: dict[str, Any]) -> None:
        lines = self._transcript.fold(frame)
        view = self._transcript.view
        run = view["run"]
        is_unreported = run and run["id"] != self._ended_run
        if is_unreported and (ending := ending_line(run)):
            self._ended_run = run["id"]
            self._failed = self._failed or run["status"] == "failed"
            lines.append(ending)
        requests = [Pending(**request) for request in view["pending"]]
        for_people = [request for request in requests if request.kind in ("approval", "question")]
        # A request that is on the screen stays the one to answer, whatever else arrives.
        if self._asking is None or self._asking.id not in [request.id for request in for_people]:
            self._asking = for_people[0] if for_people else None
            lines += request_lines(self._asking) if self._asking else []
        self._out.say(*lines)

    def _prompt(self) -> str:
        if self._asking is None:
            return "> "
        if self._asking.kind == "approval":
            return "Allow it? [y]es, [a]lways, [n]o [reason]: "
        return "Answers, with commas between: " if self._asking.multiple else "Answer: "

    async def _guarded(self, action: Callable[..., Awaitable[None]], *arguments: Any) -> None:
        """What the library refuses is shown, and the chat goes on."""
        try:
            await action(*arguments)
        except StorageError:
            raise
        except OperationAborted:
            self._out.note(Line("Aborted; the conversation is unchanged.", "notice"))
        except LaneworkError as error:
            busy = "A run is under way. Wait for it, or abort it with Ctrl-C."
            self._failed = True
            self._out.note(Line(one_line(busy if isinstance(error, LaneBusy) else describe(error)), "error"))

    async def _abort(
        self, cleared_line: bool, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED
    ) -> None:
        """Started once the abort is on its way, so that it cannot hit a line that was typed after it."""

        async def stop() -> None:
            verb = self._lane.interrupt if operation and operation.aborting else self._lane.abort
            if await verb(reason="Ctrl-C") == "idle" and not cleared_line:
                self._out.note(Line("Nothing is running. Leave with Ctrl-D or /quit.", "faint"))

        operation = (await self._lane.lifecycle()).operation
        task_status.started()
        # Clearing a line on an idle lane leaves its background tasks alone.
        if operation or not cleared_line:
            await self._guarded(stop)

    async def _take(self, typed: str) -> None:
        text = typed.strip()
        if match := _COMMAND.fullmatch(text):
            await self._command(match[1], match[2], text)
        elif text and not (self._asking and await self._decide(self._asking, text)):
            await self._lane.submit(typed, when_busy="steer")

    async def _decide(self, request: Pending, text: str) -> bool:
        """Return whether `text` was a decision. Anything else is a message for after it."""
        lane, by = self._lane, login_name()
        if request.kind == "question":
            several = request.multiple and text not in request.options
            choices = [_option(request, part.strip()) for part in (text.split(",") if several else [text])]
            await lane.answer(request.id, choices if request.multiple else choices[0], by=by)
        elif text.lower() in ("y", "yes", "a", "always"):
            await lane.approve(request.id, by=by, always=text.lower().startswith("a"))
        elif denial := _DENIAL.fullmatch(text):
            await lane.deny(request.id, by=by, reason=denial[1] or None)
        else:
            self._out.note(Line("That is queued as a message. The call still needs y, a or n.", "notice"))
            return False
        return True

    async def _command(self, name: str, argument: str | None, text: str) -> None:
        lane = self._lane
        if name in ("quit", "exit"):
            self._leaving.cancel()
        elif name == "help":
            own = {
                info.name: info.description for info in await lane.commands() if info.name not in _COMMANDS
            }
            self._out.say(*[f"/{key:<9} {one_line(about, 100)}" for key, about in (_COMMANDS | own).items()])
            self._out.say("Typing during a run steers it, and Ctrl-C aborts it. Alt-Enter starts a new line.")
        elif name == "compact":
            if await lane.compact(instructions=argument) is None:
                self._out.say("Nothing was compacted: the conversation is too short, or a hook declined.")
        elif name == "resume":
            if not await lane.resume_queue():
                await lane.continue_run()
        elif name == "drop":
            self._out.say(f"Dropped {counted(len(await lane.clear_queue()), 'message')}.")
        elif name not in [info.name for info in await lane.commands()]:
            raise NotFound(f"There is no command /{name}. /help lists them.")
        else:
            await self._dispatch(name, text)

    async def _dispatch(self, name: str, text: str) -> None:
        try:
            done = await self._lane.dispatch(text)
        except LaneworkError:
            raise
        except Exception as error:  # The host's own command, which fails alone.
            raise LaneworkError(f"/{name} failed: {describe_error(error)}") from error
        if done and done.text:
            self._out.say(done.text)


def _option(request: Pending, choice: str) -> str:
    """An option may be given by its number."""
    numbered = {str(number): option for number, option in enumerate(request.options, 1)}
    return choice if choice in request.options else numbered.get(choice, choice)
