"""The one task of a call that waits for things: it connects, has turns stored, and ends the call."""

import contextlib
import math
from typing import Literal

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled
from attrs import frozen

from lanework.lanes import Failure
from lanework.providers import ModelError
from lanework.runtime._core.voice_access import OperationFailed, Requests, Room, Seat, failure_of
from lanework.runtime._support.error_groups import first_error
from lanework.runtime.voice.audio_queues import MOST_UNREAD_BYTES, Microphone, Speaker, VoiceEvent
from lanework.runtime.voice.conversation import Conversation
from lanework.runtime.voice.line import Line
from lanework.runtime.voice.model import VoiceModel, VoiceSetup
from lanework.runtime.voice.prompter import Prompter
from lanework.runtime.voice.recording import Recorder
from lanework.runtime.voice.scribe import Scribe

_TICK_SECONDS = 0.5
# A connection that has lasted this long was a success, so its loss starts the count of tries anew.
_STEADY_SECONDS = 10.0
# What a `before_input` hook gets for the last transcripts, once `close_timeout` is over.
_LAST_WORDS_SECONDS = 2.0


@frozen(kw_only=True)
class Options:
    sample_rate: int
    text_only: bool
    max_duration: float | None
    close_timeout: float
    record: bool


@frozen
class _Ending:
    status: Literal["completed", "aborted", "failed"]
    reason: str
    failure: Failure | None = None


class Operator:
    def __init__(self, seat: Seat, model: VoiceModel, options: Options) -> None:
        self._seat = seat
        self._model = model
        self._options = options
        can = model.abilities
        room = Room(tokens=can.history_tokens, messages=can.history_messages, takes_images=can.takes_images)
        self.requests = Requests(seat, room)
        self.microphone = Microphone(options.sample_rate)
        self.speaker = Speaker(self._on_slow_listener)
        self.recorder = Recorder(seat, options.sample_rate) if options.record else None
        self.conversation = Conversation(
            seat, can, self.speaker, self.recorder, options.sample_rate, options.text_only
        )
        self._prompter = Prompter(seat, self.requests, self.conversation, model)
        self._scribe = Scribe(seat, self.requests, self.conversation, self._prompter, self.speaker)
        self._line: Line | None = None
        self._failed_tries = 0
        self._talking = anyio.CancelScope()
        self._closing = anyio.CancelScope()
        self.ending: _Ending | None = None
        self.has_connected = False
        # The first is set once the call has connected or is over.
        self.begun = anyio.Event()
        self.over = anyio.Event()

    def stop(self, reason: str, status: Literal["completed", "aborted", "failed"] = "completed") -> None:
        self._stop(_Ending(status, reason))

    def _stop(self, ending: _Ending) -> None:
        if self.ending is None:
            self.ending = ending
            self._closing.deadline = anyio.current_time() + self._options.close_timeout
            self.conversation.is_closing = True
            self._talking.cancel()
            self.microphone.close()
            self.conversation.interrupt(cancels=True)

    def _fail(self, error: BaseException) -> None:
        failure = failure_of(first_error(error))
        self._stop(_Ending("failed", failure.kind, failure))

    def _on_slow_listener(self) -> None:
        if self.ending is None:
            problem = f"The call's events were not read, and {MOST_UNREAD_BYTES // 2**20} MiB of them wait."
            self._fail(OperationFailed("slow_listener", problem))

    def _on_lane_stop(self) -> None:
        state = self._seat.state
        self.stop(state.aborting if state and state.aborting else "runtime_closed", "aborted")
        if state is None or state.abandon:
            self._closing.cancel()

    async def run(self) -> None:
        """It raises nothing. If the end cannot be committed, whoever next takes the lane up does that."""
        try:
            with self._seat.held(self._on_lane_stop):
                await self._hold_the_call()
            if self._seat.engine.stopped is None:
                record = await self._seat.ended()
                failure = Failure(record.reason or "", record.error) if record.error else None
                self.ending = _Ending("completed", record.reason or "", failure)
        except Exception as error:
            self._fail(error)
        finally:
            self.stop("runtime_closed", "aborted")
            assert self.ending is not None
            self.speaker.put(VoiceEvent("ended", reason=self.ending.reason, failure=self.ending.failure))
            self.begun.set()
            self.over.set()

    async def _hold_the_call(self) -> None:
        seat, options = self._seat, self._options
        async with anyio.create_task_group() as tasks:
            if options.max_duration is not None:
                self._talking.deadline = anyio.current_time() + options.max_duration
            try:
                with self._talking:
                    await self._talk(tasks)
            except Exception as error:
                self._fail(error)
            self.stop("max_duration")
            # What fails here fails again below, where the end is committed all the same.
            with self._closing, contextlib.suppress(Exception):
                await self._wind_down()
            tasks.cancel_scope.cancel()
        assert self.ending is not None
        try:
            self.conversation.interrupt(cancels=False)
            self.conversation.lose_connection("cancelled")
            self._scribe.patience_with_guards = _LAST_WORDS_SECONDS
            await self._scribe.catch_up(everything=True)
            if self.recorder is not None:
                await self.recorder.save(everything=True)
        finally:
            # A runtime that closes has its own grace for tools, and leaves them to the next one.
            stops_tools = self.ending.status != "aborted" and not seat.engine.closing
            await seat.end(
                self.ending.status, self.ending.reason, self.ending.failure, stops_tools=stops_tools
            )

    async def _talk(self, tasks: TaskGroup) -> None:
        seat, prompter, conversation = self._seat, self._prompter, self.conversation
        while True:
            # Commits cannot be cancelled, and each rings the bell, so a busy call might never notice its end.
            await checkpoint_if_cancelled()
            if self._line is None or self._line.over.is_set():
                await self._connect(tasks)
            await self._scribe.catch_up()
            if self.recorder is not None:
                await self.recorder.save()
            await prompter.pass_on_news()
            if prompter.failure is not None:
                raise prompter.failure
            state = seat.state
            if state is None or not (state.terminate or state.handoff):
                await prompter.pay_for_time()
                await prompter.ask_if_due()
            elif state.handoff and prompter.has_all_results:
                await self._hand_over()
            elif prompter.has_all_results and not conversation.audible:
                prompter.expect_no_reply()
                self.stop("terminated")
                return
            is_timed = conversation.unstored or conversation.audible or prompter.is_waiting
            with anyio.move_on_after(_TICK_SECONDS if is_timed else math.inf):
                await seat.wait()

    async def _connect(self, tasks: TaskGroup) -> None:
        if self._line is not None:
            await self._recover_from(self._line)
        can, options = self._model.abilities, self._options
        opening = await self.requests.opening(calls_tools=can.calls_tools, records=options.record)
        setup = VoiceSetup(
            system_prompt=opening.system_prompt,
            tools=opening.tools,
            messages=opening.messages,
            sample_rate=options.sample_rate,
            text_only=options.text_only,
            auto_reply=not self.requests.checks_replies,
            api_key=opening.api_key,
            edit_payload=opening.edit_payload,
        )
        await self._prompter.pay_for_time()
        await self._seat.lane.confirm_ownership()
        line = self._line = Line(self.microphone, self._on_line_change)
        self.conversation.send = line.send
        self._prompter.on_connect(opening.owed, auto_reply=setup.auto_reply)
        tasks.start_soon(line.run, self._model, setup, self.conversation.take)

    def _on_line_change(self) -> None:
        self._seat.ring()
        if self._line is not None and self._line.opened_at is not None:
            self.has_connected = True
            self.begun.set()

    async def _recover_from(self, line: Line) -> None:
        """Store all that the lost connection left, and wait until the next may be tried."""
        error = line.error
        self._prompter.on_loss()
        self.conversation.lose_connection(error.kind if isinstance(error, ModelError) else "cancelled")
        delay: float | None = 0.0
        if isinstance(error, ModelError):
            is_steady = line.opened_at is not None and anyio.current_time() - line.opened_at > _STEADY_SECONDS
            if is_steady or self._prompter.has_had_reply:
                self._failed_tries = 0
            self._failed_tries += 1
            delay = self.requests.agent.retry.delay(self._failed_tries, error)
            if delay is None:
                raise error
            # The caller is waiting, and a connection that has worked is likely to work again.
            delay = 0.0 if is_steady and error.retry_after is None else delay
            self.speaker.put(VoiceEvent("reconnecting", failure=Failure(error.kind, str(error))))
        elif error is not None:
            raise error
        await self._scribe.catch_up(everything=True)
        if isinstance(error, ModelError):
            await self._seat.note_loss(error)
        await anyio.sleep(delay or 0.0)

    async def _hand_over(self) -> None:
        """The next agent has other instructions and tools, so it gets a connection of its own."""
        assert self._line is not None
        self._line.finish()
        with anyio.move_on_after(self._options.close_timeout):
            await self._line.over.wait()
        self._line.drop()
        await self._line.over.wait()
        self.conversation.lose_connection("cancelled")
        await self._scribe.catch_up(everything=True)
        await self._seat.hand_over()
        self._prompter.wants_reply = True

    async def _wind_down(self) -> None:
        """Wait for the provider's last reports, and for the tools that the caller was waiting for."""
        seat, line = self._seat, self._line
        if line is not None:
            line.finish()
        while seat.state is not None:
            await checkpoint_if_cancelled()
            await self._scribe.catch_up()
            has_tools = seat.has_tools_at_work and not seat.engine.closing
            if (line is None or line.over.is_set()) and not has_tools:
                return
            await seat.wait()
