"""Holding a lane for a voice call, and committing what happens in it."""

import contextlib
import logging
from collections.abc import Callable, Coroutine, Iterator
from functools import partial
from typing import Any, TypeVar

import anyio
from attrs import frozen

from lanework.hooks.host_code import describe_error
from lanework.hooks.pipeline import HookFailed
from lanework.lanes import Failure, Lane, RunFailed, RunRecord, RunResult, events
from lanework.lanes._agents.setup import OperationFailed
from lanework.lanes._engine.bell import Bell
from lanework.lanes._engine.driven_lane import DrivenLane
from lanework.lanes._engine.jobs import Job, Stale, current_job
from lanework.lanes._handles.input_guard import guarded
from lanework.lanes._handles.waiting import refuse_self_wait, wait_until
from lanework.lanes._queries.reading import find_tool_result
from lanework.lanes._records import keys
from lanework.lanes._records.entries import CustomEntry, MessageEntry
from lanework.lanes._records.errors import OperationAborted, SessionFault, SessionNotFound, StorageError
from lanework.lanes._records.journal import CANNOT_ACT, Commit, View
from lanework.lanes._records.records import Input, Outcome
from lanework.lanes._records.state import Talking
from lanework.lanes._transitions import handoffs, results, voice, voice_calls
from lanework.lanes._transitions.quotas import OverQuota
from lanework.lanes._transitions.step import Step, lane_state, new_id
from lanework.providers import (
    AssistantMessage,
    Delta,
    File,
    LaneworkError,
    ModelError,
    ToolResultMessage,
    Usage,
    UserMessage,
)

_T = TypeVar("_T")
_log = logging.getLogger("lanework")
_TAKE_UP_POLL_SECONDS = 0.02


@frozen
class News:
    """What has happened on the lane that the model should hear of."""

    # The entries: results of calls, and what the agent's projectors make of custom entries.
    results: list[ToolResultMessage]
    notes: list[UserMessage]
    # Each with the result that it reports, if it is the outcome of one of this lane's voice calls.
    inputs: list[tuple[Input, ToolResultMessage | None]]


class Seat(Bell):
    """The lane, for as long as one voice call has it. It rings at each commit to the lane."""

    # `held` sets these.
    lane: DrivenLane
    _job: Job

    def __init__(self, handle: Lane, model: str, metadata: dict[str, Any] | None) -> None:
        super().__init__()
        self.id = new_id("voice")
        self.model = model
        self.engine, self._session, self._name = handle._at
        self.metadata = self.engine.limits.checked_metadata(metadata)
        # By a task's id: its tool's name, and what it last showed.
        self.progress: dict[str, tuple[str, Any]] = {}
        self._seen_seq = 0
        self._seen: object = None

    async def take(self, takes: tuple[str, ...], *, delegates: bool) -> None:
        """Begin the call. What a dead process left on the lane is settled first."""
        talking = Talking(id=self.id, model=self.model, takes=takes, delegates=delegates)
        begin = partial(voice.begin, voice=talking, metadata=self.metadata)
        await refuse_self_wait(self.engine, self._session, self._name)
        await self.clear_dead_call()
        while True:
            # A commit that went through must be followed by `held`, which alone ends the call.
            try:
                with anyio.CancelScope(shield=True):
                    if await self.engine.apply(self._session, self._name, begin, wake=True):
                        return
            except OverQuota as error:
                raise RunFailed(RunResult(status="failed", run_id=None, failure=failure_of(error))) from None
            await anyio.sleep(_TAKE_UP_POLL_SECONDS)

    async def clear_dead_call(self) -> None:
        """Have the driver end it, so that its tools are settled as after any other crash."""

        def is_clear(view: View) -> bool | None:
            state = lane_state(view, self._name)
            is_held = view.live_epoch is not None and state.driver == view.live_epoch
            return None if isinstance(state.operation, Talking) and not is_held else True

        await wait_until(self.engine, self._session, self._name, is_clear, [("changed", self._name)])

    def spawn(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self.engine.spawn(function)

    @contextlib.contextmanager
    def held(self, on_stop: Callable[[], None]) -> Iterator[None]:
        """Be the operation's job. Where another job would be cancelled, `on_stop` is called."""
        driver = self.engine.driver(self._session, self._name)
        if driver is None:
            self.engine.check_open()
            raise OperationAborted("The call was aborted before it began.")
        self.lane = driver.lane
        with (
            self.engine.watching(self._session, self, lane=self._name),
            driver.adopt(self.id),
            anyio.CancelScope(shield=True),
        ):
            job = current_job.get()
            assert job is not None
            self._job, job.on_cancel = job, on_stop
            if job.cancelled:
                on_stop()
            yield

    def on_commit(self, commit: Commit) -> None:
        self.ring()

    def look_again(self) -> None:
        self.ring()

    def on_live(self, event: events.Event, after_seq: int) -> None:
        if isinstance(event, events.TaskUpdate):
            self.progress[event.task_id] = event.name, event.progress
            self.ring()

    @property
    def state(self) -> Talking | None:
        """None once the call can commit no more."""
        operation = self.lane.state.operation
        driver = self.engine.driver(self._session, self._name)
        is_driven = driver is not None and driver.lane is self.lane and self.engine.stopped is None
        return operation if is_driven and isinstance(operation, Talking) and operation.id == self.id else None

    @property
    def awaits_tools(self) -> bool:
        """Whether the last reply has a call at work, which the next reply should wait for."""
        calls = self.lane.calls.values()
        return any(voice.is_working(call) and not call.is_late and call.status != "behind" for call in calls)

    @property
    def has_tools_at_work(self) -> bool:
        calls = self.lane.calls.values()
        return self.lane.state.has_aborted_calls or any(map(voice.is_working, calls))

    async def commit(self, transition: Callable[[Step], _T]) -> _T:
        return await self._job.commit(transition)

    async def read(self, read: Callable[[View], _T]) -> _T:
        return await self.engine.journal.read(self._session, read)

    def skip_news(self, seq: int) -> None:
        self._seen_seq, self._seen = seq, None

    async def news(self) -> News:
        state, seen_seq = self.lane.state, self._seen_seq
        if self._seen == (state.tip, state.revision):
            return News([], [], [])

        def read(view: View) -> tuple[list[Any], list[tuple[Input, ToolResultMessage | None]]]:
            tip = lane_state(view, self._name).tip
            queue = view.queue(self._name, statuses=["queued"], kinds=["steer", "follow_up", "append"])
            return view.path(tip, after_seq=seen_seq), [(item, _result_in(view, item)) for item in queue]

        entries, inputs = await self.read(read)
        self._seen = state.tip, state.revision
        news = News([], [], inputs)
        for entry in entries:
            self._seen_seq = entry.seq
            if isinstance(entry, MessageEntry) and isinstance(entry.message, ToolResultMessage):
                news.results.append(entry.message)
            elif isinstance(entry, CustomEntry):
                note = self.lane.sight.message(entry, self.lane.report)
                news.notes.extend([note] if isinstance(note, UserMessage) else [])
        return news

    def take_progress(self) -> dict[str, tuple[str, Any]]:
        progress, self.progress = self.progress, {}
        return {task_id: shown for task_id, shown in progress.items() if task_id in self.lane.calls}

    @staticmethod
    def is_stand_in(result: ToolResultMessage) -> bool:
        """Whether it only says that its call is late. The provider is still waiting for the real one."""
        return bool(result.details == voice_calls.late_details(result.call_id))

    async def result_of(self, call_id: str) -> ToolResultMessage | None:
        """Return None if the call is still open."""

        def read(view: View) -> ToolResultMessage | None:
            return None if view.call(self._name, call_id) else find_tool_result(view, self._name, call_id)

        return await self.read(read)

    async def guarded(self, text: str) -> UserMessage:
        return await guarded(self.engine, self._session, self._name, UserMessage(text), self.metadata)

    async def store_message(self, message: UserMessage | AssistantMessage, source: str | None = None) -> None:
        await self.commit(lambda step: step.append(MessageEntry(message=message, source=source)))

    async def store_input(self, input_id: str) -> None:
        await self.commit(lambda step: voice.take_input(step, input_id))

    async def store_reply(self, reply: AssistantMessage) -> dict[str, tuple[str, bool]]:
        sequential = (await self.lane.setup_for(self.id)).rules.sequential_tools
        return await self.commit(lambda step: voice.accept_reply(step, reply, sequential))

    async def save_heard(self, text: str) -> None:
        await self.commit(lambda step: step.update_operation(heard=text))

    def show(self, text: str) -> None:
        self.lane.publish(events.MessageUpdate, self.id, delta=Delta("text", 0, text))

    async def record(self, usage: Usage | None, *, settles: bool, **line: Any) -> None:
        await self.commit(lambda step: voice.record(step, usage, settles=settles, **line))

    async def note_delivered(self, call_ids: list[str]) -> None:
        await self.commit(lambda step: voice.note_delivered(step, call_ids))

    async def note_loss(self, error: ModelError) -> None:
        await self.commit(lambda step: voice.note_loss(step, Failure(error.kind, str(error))))

    async def hand_over(self) -> None:
        await self.commit(handoffs.complete)

    async def store_audio(self, number: int, pcm: bytes, layout: Any) -> None:
        key = keys.VOICE_AUDIO.under(self.id).of(str(number))
        piece = ToolResultMessage(
            call_id=self.id, name="audio", content=File(pcm, "audio/pcm"), details=layout
        )
        await self.commit(lambda step: step.edit.put_value(key, piece))

    async def end(self, status: Outcome, reason: str, failure: Failure | None, *, stops_tools: bool) -> None:
        try:
            await self.commit(lambda step: voice.end(step, status, reason, failure, stops_tools=stops_tools))
        except (Stale, *CANNOT_ACT, SessionNotFound) as error:
            # A runtime that lived on would hold the lane for good.
            if isinstance(error, SessionFault):
                self.engine.give_up(self._session, self.lane.epoch, error)
            elif isinstance(error, StorageError):
                self.engine.quarantine(error)

    async def ended(self) -> RunRecord:
        """Wait for the end, which after an abort is the driver's to commit."""

        def read(view: View) -> RunRecord | None:
            record = view.run(self.id)
            return record if record is not None and record.ended is not None else None

        return await wait_until(self.engine, self._session, self._name, read, [("operation", self.id)])


def _result_in(view: View, item: Input) -> ToolResultMessage | None:
    call_id = item.id.removeprefix(results.report_id(""))
    return view.value(keys.TASK_RESULTS.of(call_id)) if item.source == "task" else None


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, OperationFailed):
        return error.failure
    if isinstance(error, ModelError):
        return Failure(error.kind, str(error))
    if isinstance(error, OverQuota):
        return Failure("budget", str(error))
    if isinstance(error, HookFailed):
        return Failure("hook", str(error))
    if not isinstance(error, LaneworkError):
        _log.error("Unexpected error in a voice call", exc_info=error)
    return Failure("unknown", describe_error(error))


async def read_audio(handle: Lane, call_id: str, number: int) -> ToolResultMessage | None:
    key = keys.VOICE_AUDIO.under(call_id).of(str(number))
    return await handle._read(lambda view: view.value(key))
