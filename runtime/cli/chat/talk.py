"""What a chat does in the same way on a terminal and through a pipe."""

from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from lanework.lanes import OperationAborted, Pending
from lanework.runtime import LaneBusy, LaneworkError, StorageError
from lanework.runtime.cli.chat.asking import decide
from lanework.runtime.cli.chat.commands import COMMAND, Leave, run_command
from lanework.runtime.cli.chat.seat import Seat
from lanework.runtime.cli.output import Line
from lanework.runtime.cli.running import describe
from lanework.runtime.cli.text import one_line
from lanework.runtime.cli.transcript import Json, ending_line
from lanework.runtime.cli.waiting import FOR_PEOPLE


class Talk:
    """Takes the person's lines, and keeps track of what they have been told.

    Attributes:
        asking: The request that is on the screen, and that the next line answers.
        failed: Whether a run or a line has failed.
        leaving: Is cancelled by `/quit`.
    """

    def __init__(self, seat: Seat) -> None:
        self.seat = seat
        self.asking: Pending | None = None
        self.failed = False
        self.leaving = anyio.CancelScope()
        self._ended_run: str | None = None

    def skip_ending(self, view: Json) -> None:
        """Leave unsaid how the lane's last run ended, if it is over."""
        if view["run"] and view["status"] == "idle":
            self._ended_run = view["run"]["id"]

    def ending(self, view: Json) -> list[Line]:
        """Say once that a run failed or was aborted."""
        run = view["run"]
        if not run or run["id"] == self._ended_run or not (line := ending_line(run)):
            return []
        self._ended_run = run["id"]
        self.failed = self.failed or run["status"] == "failed"
        return [line]

    def next_request(self, view: Json) -> Pending | None:
        """Return the request to show now, if it is a new one. Whoever has shown it sets `asking`."""
        requests = [Pending(**each) for each in view["pending"] if each["kind"] in FOR_PEOPLE]
        # A request that is on the screen stays the one to answer, whatever else arrives.
        if self.asking and self.asking.id in [request.id for request in requests]:
            return None
        self.asking = None
        return requests[0] if requests else None

    async def take(self, typed: str) -> None:
        text, lane, out = typed.strip(), self.seat.lane, self.seat.call.out
        if COMMAND.fullmatch(text):
            await run_command(self.seat, text)
        elif text and not (self.asking and await decide(lane, self.asking, text, out)):
            await lane.submit(typed, when_busy="steer")

    async def guarded(self, action: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        """What the library refuses is shown, and the chat goes on."""
        out = self.seat.call.out
        try:
            await action(*arguments)
        except Leave:
            self.leaving.cancel()
        except StorageError:
            raise
        except OperationAborted:
            out.note(Line("Aborted; the conversation is unchanged.", "notice"))
        except LaneworkError as error:
            self.failed = True
            out.note(Line(one_line(await self._in_words(error)), "error"))

    async def _in_words(self, error: LaneworkError) -> str:
        if isinstance(error, LaneBusy):
            if (await self.seat.lane.lifecycle()).operation:
                return "A run is under way. Wait for it, or abort it with Ctrl-C."
            if any(task.status in ("running", "waiting") for task in await self.seat.lane.tasks()):
                return "A background task has not ended. Wait for it, or stop it with Ctrl-C."
        return describe(error)
