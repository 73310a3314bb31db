"""One connection to the provider, with the tasks that read and write it."""

from collections import deque
from collections.abc import Awaitable, Callable

import anyio

from lanework.providers import ModelError
from lanework.runtime._core.voice_access import Bell
from lanework.runtime._support.error_groups import first_error
from lanework.runtime.voice.audio_queues import Microphone
from lanework.runtime.voice.model import VoiceConnection, VoiceModel, VoiceSetup
from lanework.runtime.voice.reports import Report

Command = Callable[[VoiceConnection], Awaitable[None]]

# For making the connection, and for each write to it.
_PATIENCE_SECONDS = 30.0


class Line:
    """Commands may be given before it is open. Those that are left when it is lost go nowhere."""

    def __init__(self, microphone: Microphone, on_change: Callable[[], None]) -> None:
        self._microphone = microphone
        self._on_change = on_change
        self._commands: deque[Command] = deque()
        self._bell = Bell()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + _PATIENCE_SECONDS)
        self._is_finishing = False
        self._is_dropped = False
        # How often the write that is under way has been found unfinished.
        self._checks_in_write: int | None = None
        self.opened_at: float | None = None
        self.over = anyio.Event()
        self.error: BaseException | None = None

    def send(self, command: Command) -> None:
        self._commands.append(command)
        self._bell.ring()

    def finish(self) -> None:
        """Let the provider make its last reports."""
        if self.opened_at is None:
            self.drop()
        self.send(lambda connection: connection.finish())
        self._is_finishing = True

    def drop(self) -> None:
        self._is_dropped = True
        self._scope.cancel()

    async def run(self, model: VoiceModel, setup: VoiceSetup, report: Callable[[Report], None]) -> None:
        try:
            with self._scope:
                async with model.connect(setup) as connection, anyio.create_task_group() as tasks:
                    self._scope.deadline = float("inf")
                    self.opened_at = anyio.current_time()
                    self._microphone.on_audio = self._bell.ring
                    self._on_change()
                    tasks.start_soon(self._write, connection)
                    tasks.start_soon(self._watch_writes)
                    await connection.listen(report)
                    tasks.cancel_scope.cancel()
            if self.opened_at is None and not self._is_dropped:
                raise ModelError("timeout", f"{model.name} did not connect in {_PATIENCE_SECONDS:g} seconds.")
            if not (self._is_finishing or self._is_dropped):
                raise ModelError("network", f"{model.name} closed the connection.")
        except Exception as error:
            self.error = first_error(error)
        finally:
            self.over.set()
            self._on_change()

    async def _write(self, connection: VoiceConnection) -> None:
        while True:
            self._checks_in_write = 0
            if self._commands:
                await self._commands.popleft()(connection)
            elif self._microphone.has_audio and not self._is_finishing:
                await connection.send_audio(self._microphone.take())
            else:
                self._checks_in_write = None
                await self._bell.wait()

    async def _watch_writes(self) -> None:
        """A deadline on each write would cost more than the write."""
        while True:
            await anyio.sleep(_PATIENCE_SECONDS / 2)
            if self._checks_in_write is None:
                continue
            self._checks_in_write += 1
            if self._checks_in_write > 2:
                raise ModelError("timeout", "The provider has stopped reading.")
