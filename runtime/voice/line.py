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
        self._writing_since: float | None = None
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
            self._writing_since = anyio.current_time()
            if self._commands:
                await self._commands.popleft()(connection)
            elif not self._is_finishing and (pcm := self._microphone.take()):
                await connection.send_audio(pcm)
            else:
                self._writing_since = None
                await self._bell.wait()

    async def _watch_writes(self) -> None:
        """A deadline on each write would cost more than the write."""
        while True:
            await anyio.sleep(_PATIENCE_SECONDS / 2)
            since = self._writing_since
            if since is not None and anyio.current_time() - since > _PATIENCE_SECONDS:
                raise ModelError("timeout", "The provider has stopped reading.")
