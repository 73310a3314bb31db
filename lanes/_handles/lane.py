"""The handle through which a host talks to one lane. It owns nothing, and is cheap to make and to drop."""

import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime, tzinfo
from typing import Any, Literal, TypedDict, Unpack, cast, get_args, overload

from lanework.lanes._agents.agent import for_run, resources_of
from lanework.lanes._agents.resources import CommandInfo, Dispatched, Resources
from lanework.lanes._engine.engine import Engine
from lanework.lanes._handles import control, decisions, inspection, own_calls, scheduling, side_requests
from lanework.lanes._handles.frames import Frame, open_frames
from lanework.lanes._handles.inspection import LaneInfo
from lanework.lanes._handles.submissions import Submission, submit
from lanework.lanes._handles.waiting import refuse_self_wait
from lanework.lanes._queries import reading
from lanework.lanes._queries.results import read_pending
from lanework.lanes._records.entries import BranchSummaryEntry, CompactionEntry, CustomEntry, Entry
from lanework.lanes._records.journal import T, View
from lanework.lanes._records.keys import WaitAnswer
from lanework.lanes._records.limits import checked_count, checked_name, checked_seconds, checked_text
from lanework.lanes._records.messages import Content, InputOptions, compose
from lanework.lanes._records.records import (
    Input,
    InputKind,
    Lifecycle,
    Pending,
    RunResult,
    Stats,
    Task,
    UndoReport,
)
from lanework.lanes._records.schedules import Missed, Schedule
from lanework.lanes._records.state import DrainMode
from lanework.lanes._tools import documents
from lanework.lanes._tools.client_tools import as_answer
from lanework.lanes._tools.companions import Done, NotDone
from lanework.lanes._tools.documents import Document
from lanework.lanes._tools.tools import Tool
from lanework.lanes._transitions import commands, operations, schedules
from lanework.lanes._transitions.commands import WhenBusy
from lanework.lanes._transitions.step import Step, lane_state
from lanework.providers import (
    AssistantMessage,
    Message,
    Model,
    ModelInfo,
    Request,
    RequestOptions,
    ThinkingLevel,
    ToolResultMessage,
    Usage,
    UsageError,
)
from lanework.providers.encoding import checked_usage


class SettingChanges(TypedDict, total=False):
    model: str | Model | None
    thinking: ThinkingLevel | None
    fast: bool | None
    steering_mode: DrainMode | None
    follow_up_mode: DrainMode | None
    active_tools: Sequence[str] | None
    max_turns: int | None
    request_options: RequestOptions | None
    cwd: str | os.PathLike[str] | None
    profile: str | None
    client_tools: Sequence[Mapping[str, Any]] | None


class CompletionOptions(TypedDict, total=False):
    system_prompt: str
    with_context: bool
    model: str | Model | None
    tools: Sequence[Tool]


class Lane:
    """A named tip in a session's tree, with its own settings, queue and run.

    Get one from `Session.lane`. The handle holds no state, so it is cheap to make, share and drop, and it
    works whether this process, another or none is driving the lane. Every call that changes something
    returns after its commit, and a crash leaves that change whole or not made at all. A lane has at most
    one operation at a time: a run, a compaction, a navigation or an `exclusive` block.

    Any call may raise `UsageError` for a wrong argument, `RuntimeClosed` or `StorageError`.

    Attributes:
        session_id: The id of the lane's session.
        name: The lane's name within that session.
    """

    def __init__(self, engine: Engine, session: str, name: str) -> None:
        self.session_id = session
        self.name = name
        self._engine = engine
        # These are the first three arguments of every function that holds a verb's body.
        self._at = engine, session, name

    def __repr__(self) -> str:
        return f"Lane({self.session_id!r}, {self.name!r})"

    # Input

    async def prompt(
        self, content: Content, *, when_busy: WhenBusy = "raise", **options: Unpack[InputOptions]
    ) -> RunResult:
        """Send input, and wait until its run has answered, was aborted or has to wait.

        The run belongs to the runtime: cancelling this call leaves it going, and `abort` stops it. After a
        crash, send the same input with the same `request_id`. That takes the run up from its last commit,
        or returns its stored result.

        Example:
            result = await lane.prompt("Plan a trip.", request_id="message-1")
            if result.status == "completed":
                print(result.text)

        Args:
            content: Text, an `Image`, a `File`, a list of those, or a `UserMessage`.
            when_busy: What to do if the lane is busy. "raise" raises `LaneBusy`. "steer", "follow_up" and
                "next_run" queue the input as those verbs do. "interrupt" aborts the run, and starts the
                next with this input. Even with "raise", input queues behind a compaction, a navigation or
                a run that a crash interrupted.
            images: Images to add after the content.
            request_id: Makes a repeat within this session attach to the first call's run.
            metadata: JSON about the run that this input starts. The host's `context` function sees it laid
                over the session's metadata.
            unattended: The run that this input starts ignores the session's standing approvals.

        Returns:
            A result whose status is "completed", "aborted" or "waiting". If it is waiting, `pending` says
            for what. Input that is paused, or queued behind a waiting run, also gives "waiting".

        Raises:
            RunFailed: The run failed. `continue_run` tries again without new input.
            LaneBusy: The lane is busy, and `when_busy` is "raise". A run that waits counts as busy.
            LaneLocked: The lane is locked.
            RequestConflict: The `request_id` was used for other content, or on another lane.
            InputRemoved: The input was taken out of the queue before a run took it.
            InputRefused: A `before_input` hook did not let it in, or cannot run in this process.
            LimitExceeded: The input is too large, or the queue is full.
            UsageError: The input is empty, or a tool or hook is prompting its own lane.
        """
        await refuse_self_wait(*self._at)
        submission = await self.submit(content, when_busy=when_busy, **options)
        return await submission.result(until_taken=False)

    async def submit(
        self, content: Content, *, when_busy: WhenBusy = "raise", **options: Unpack[InputOptions]
    ) -> Submission:
        """Send input as `prompt` does, but return as soon as it is committed.

        From then on the input survives a crash. If a crash comes before this returns, the input is wholly
        in or wholly out, so send it again with the same `request_id`. The arguments are those of `prompt`.

        Example:
            submission = await lane.submit("Find a flight to Oslo.", when_busy="next_run")
            print((await submission.result()).text)

        Raises:
            LaneBusy: The lane is busy, and `when_busy` is "raise".
            LaneLocked: The lane is locked.
            RequestConflict: The `request_id` was used for other content, or on another lane.
            InputRefused: A `before_input` hook did not let it in, or cannot run in this process.
            LimitExceeded: The input is too large, or the queue is full.
        """
        if when_busy not in get_args(WhenBusy):
            raise UsageError(f"when_busy must be one of {get_args(WhenBusy)}, not {when_busy!r:.80}.")
        kind: InputKind = when_busy if when_busy in ("steer", "follow_up") else "next_run"
        return await submit(*self._at, content, options, kind=kind, when_busy=when_busy, source="prompt")

    async def steer(
        self, content: Content, *, operation_id: str | None = None, **options: Unpack[InputOptions]
    ) -> Submission:
        """Add input to the current run, after the results of the calls that are under way.

        On an idle lane it starts a run. The input survives a crash. If the run is aborted or fails before
        taking it, it stays in the queue, paused, until `resume_queue`.

        Example:
            run = await lane.submit("Find a flight to Oslo.")
            await lane.steer("Mornings only.")
            print((await run.result()).text)

        Args:
            content: As for `prompt`, and so are the other options.
            operation_id: The id of the run that the input is meant for. By default, any run will do.

        Raises:
            TargetChanged: The run `operation_id` is over, or is being aborted.
            LaneLocked: The lane is locked.
        """
        return await submit(*self._at, content, options, kind="steer", operation_id=operation_id)

    async def follow_up(self, content: Content, **options: Unpack[InputOptions]) -> Submission:
        """Add input to the current run, at the point where it would otherwise end.

        On an idle lane it starts a run. The content and the options are those of `prompt`.
        """
        return await submit(*self._at, content, options, kind="follow_up")

    async def next_run(
        self, content: Content, *, hold: bool = False, **options: Unpack[InputOptions]
    ) -> Submission:
        """Queue input that starts a run of its own after the current one, or at once on an idle lane.

        Args:
            content: As for `prompt`, and so are the other options.
            hold: Start nothing. The input waits, and goes in just ahead of the next `prompt` or `submit`.
        """
        return await submit(*self._at, content, options, kind="next_run", status="held" if hold else "queued")

    async def append_message(
        self, content: Content | AssistantMessage, **options: Unpack[InputOptions]
    ) -> Submission:
        """Add a message to the branch without starting a run.

        It lands at once on an idle lane, and otherwise at the next turn boundary. It takes what `prompt`
        takes, or an `AssistantMessage` without tool calls. A locked lane accepts it too.
        """
        return await submit(*self._at, content, options, kind="append")

    async def append_custom(self, kind: str, data: Any = None) -> CustomEntry:
        """Add the host's own JSON to the branch at once, and return the new entry.

        The model sees it only if the agent has a projector for `kind`.

        Raises:
            LaneBusy: The lane is navigating, so its tip is about to move.
        """
        entry = CustomEntry(
            kind=checked_name(kind, "A kind"), data=self._engine.limits.checked_value(data, "The data")
        )
        return await self._apply(lambda step: commands.append_custom(step, entry))

    async def commands(self) -> tuple[CommandInfo, ...]:
        """Return what `dispatch` can run: the agent's host commands, templates and skills."""
        return (await self._resources()).commands

    async def dispatch(self, text: str, **options: Unpack[InputOptions]) -> Dispatched | None:
        """Run `/name arguments`, or return None for any other text.

        A host command runs here and now, and is not run again after a crash. A template or a skill is
        submitted with the `options` of `prompt`, and starts a run or steers the current one.

        Raises:
            NotFound: The agent has no command of that name.
        """
        resources = await self._resources()
        return await resources.dispatch(self, text, **options)

    async def schedule(
        self,
        name: str,
        prompt: str,
        *,
        at: datetime | float | None = None,
        every: float | None = None,
        cron: str | None = None,
        timezone: str | tzinfo | None = None,
        missed: Missed = "once",
        metadata: dict[str, Any] | None = None,
    ) -> Schedule:
        """Have a prompt sent to this lane at set times, once for each, however many processes run.

        Each starts an unattended run, after whatever the lane is busy with. While one is still queued, later
        times are passed over. This runtime serves the schedule, and so does a worker, or a runtime that later
        calls `Runtime.resume_all`. It replaces its namesake, and repeating the call changes nothing.

        Example:
            await lane.schedule("digest", "Sum up yesterday.", cron="0 9 * * MON-FRI", timezone="Europe/Oslo")

        Args:
            name: Its name within this lane. A run's metadata has it as "schedule", and the time as "due".
            prompt: The text to send.
            at: Send it once, at this datetime or Unix time. A naive datetime is in `timezone`, or else local.
            every: Send it each time that so many seconds have passed.
            cron: Send it at the times of this cron expression.
            timezone: The zone of `cron`, such as "Europe/Oslo". By default, UTC.
            missed: What to do about times that passed while no process was up: send it "once" for all of
                them, "skip" them, or send it for "all", up to the last 1,000.
            metadata: As for `prompt`.

        Raises:
            UsageError: Not exactly one of `at`, `every` and `cron` is given, or an option is wrong.
        """
        return await scheduling.schedule(
            *self._at,
            name,
            prompt,
            at=at,
            every=every,
            cron=cron,
            timezone=timezone,
            missed=missed,
            metadata=metadata,
        )

    async def schedules(self) -> list[Schedule]:
        """Return the lane's schedules, the next that is due first."""
        return await self._read(lambda view: view.schedules(lane=self.name))

    async def unschedule(self, name: str) -> bool:
        """Remove a schedule, and return whether there was one. What it has already queued stays."""
        name = checked_name(name, "A schedule's name")
        return await self._apply(lambda step: schedules.remove(step, name))

    # Queue

    async def lifecycle(self) -> Lifecycle:
        """Return the lane's operation, queue and lock at one moment."""
        return await self._read(lambda view: reading.read_lifecycle(view, self.name))

    async def remove_queued(self, input_id: str) -> Literal["removed", "already_consumed", "not_found"]:
        """Take one input, named by its `Submission.id`, out of the queue.

        Whoever waits for its result gets `InputRemoved`.
        """
        checked_name(input_id, "An input's id")
        return await self._apply(lambda step: commands.remove_queued(step, input_id))

    async def promote_queued(
        self, input_id: str, *, operation_id: str | None = None
    ) -> Literal["promoted", "target_changed", "not_found"]:
        """Turn a queued input into steering for the current run.

        Nothing changes, and the verdict is "target_changed", if there is no run to steer or it is not the
        one that `operation_id` names.
        """
        checked_name(input_id, "An input's id")
        return await self._apply(lambda step: commands.promote_queued(step, input_id, operation_id))

    async def clear_queue(self) -> list[Input]:
        """Remove all input from the queue, paused and held input included, and return it."""
        return await self._apply(commands.clear_queue)

    async def resume_queue(self) -> int:
        """Release the inputs that an abort or a failure paused, and return how many there were.

        Held input stays held. A locked lane raises `LaneLocked`.
        """
        return await self._apply(commands.resume_queue, wake=True)

    # Stop and go

    async def abort(self, operation_id: str | None = None, *, reason: str = "abort") -> control.AbortVerdict:
        """Stop the lane's operation, or an idle lane's background tasks, and wait for tools to clean up.

        Pending requests are closed, and queued input is paused until `resume_queue`. Whoever waits for the
        run gets the status "aborted". The abort is committed first, so a crash does not undo it.

        Example:
            run = await lane.submit("Refund my order.")
            if await lane.abort(reason="stop button") == "aborted":
                print((await run.result()).status)

        Args:
            operation_id: Stop only the operation of this id, so that a late click cannot hit the next run.
            reason: Recorded in the abort's event and in `RunRecord.reason`.

        Returns:
            "aborted", or "idle" if there was nothing to stop, or "target_changed" if the lane is busy with
            another operation than `operation_id`.

        Raises:
            UsageError: A tool or hook is aborting its own lane, and would wait for itself.
        """
        return await control.abort(*self._at, operation_id, checked_name(reason, "A reason"), abandon=False)

    async def interrupt(
        self, operation_id: str | None = None, *, reason: str = "interrupt", then: Content | None = None
    ) -> control.AbortVerdict:
        """Stop the operation as `abort` does, but leave behind a tool that takes over 0.2 seconds to stop.

        If the verdict is "aborted", the input `then` is admitted in the same commit and starts the next
        run, with the `metadata` and `unattended` of the run that was stopped.
        """
        message = None if then is None else compose(then, self._engine.limits)
        reason = checked_name(reason, "A reason")
        return await control.abort(*self._at, operation_id, reason, abandon=True, then=message)

    async def resume(self, *, wait: bool = True) -> RunResult | None:
        """Take up interrupted work, and return the operation's result, or None if the lane has none.

        Like `prompt`, it returns when the operation ends or has to wait. Without `wait`, it returns None as
        soon as the work is taken up.

        Raises:
            RunFailed: The operation failed.
            SessionBusy: Another runtime is driving the work. `wait` works from any process.
            UsageError: This runtime lacks the agent that the work needs.
        """
        return await control.resume(*self._at, wait=wait)

    async def continue_run(self, run_id: str | None = None) -> Submission:
        """Start a run without input: after a failed or aborted one, or on a branch that lacks an answer.

        Args:
            run_id: Go on only if this is still the lane's last run, so that a repeated click does nothing.

        Raises:
            TargetChanged: Another run has begun since `run_id`.
            LaneBusy: The lane has an operation.
            LaneLocked: The lane is locked.
            UsageError: There is nothing to continue or to answer.
        """
        return Submission(
            *self._at, await self._apply(lambda step: commands.continue_run(step, run_id), wake=True)
        )

    async def wait(self) -> None:
        """Return when the lane can do nothing more by itself.

        It waits for runs, background tasks, timers and a summary that is written ahead of need, but not for
        people or signals. It takes up work that a crash interrupted. A run that fails does not raise here.
        """
        await control.wait(*self._at)

    def submission(self, id: str) -> Submission:
        """Return the receipt for an input's or a run's id, in any process.

        Nothing is read here, so an unknown id raises `NotFound` only from `Submission.result`.
        """
        return Submission(*self._at, checked_name(id, "An id"))

    async def lock(self, reason: str = "locked") -> None:
        """Abort what is running, and refuse turns with `LaneLocked` until `unlock`.

        The lock is stored, so it binds every process and survives a crash. Appended messages still land.
        """
        await control.lock(*self._at, checked_name(reason, "A reason"))

    async def unlock(self) -> None:
        """Take turns again after `lock`.

        Input that the lock's abort paused stays paused until `resume_queue`.
        """
        await self._apply(lambda step: commands.set_lock(step, None), wake=True)

    def exclusive(self, *, wait: bool = False) -> AbstractAsyncContextManager[None]:
        """Keep the idle lane to yourself for an `async with` block.

        Meanwhile the lane is busy, so input queues or raises `LaneBusy`. After a crash the lane is free
        again, and the block does not run again.

        Example:
            async with lane.exclusive(wait=True):
                transcript = await lane.entries()  # No run can start here.

        Args:
            wait: Wait for a busy lane to become idle, instead of raising `LaneBusy`.

        Raises:
            LaneBusy: The lane is busy, and `wait` is false.
            SessionBusy: Another runtime is driving the session.
            OperationAborted: The lane was aborted, which cancels the block. Blocking code cannot be
                cancelled, so there the block runs on and raises at its end.
        """
        return control.exclusive(*self._at, wait=wait)

    # People and tasks

    async def pending(self) -> list[Pending]:
        """Return what the lane's calls wait for, its sub-agents' calls included."""
        return await self._read(lambda view: read_pending(view, self.name))

    async def approve(
        self, id: str, *, by: str | None = None, always: bool = False, args: dict[str, Any] | None = None
    ) -> Submission:
        """Let a call that waits for approval run, with the arguments that were shown or with others.

        Any process may decide. Requests keep their ids through a crash, decisions stand, and repeating one
        is harmless. The agent's `before_tool` hooks run again afterwards, and can still block the call.

        Example:
            result = await lane.prompt("Refund my order.")
            if result.status == "waiting":
                decision = await lane.approve(result.pending[0].id, by="manager")
                result = await decision.result()

        Args:
            id: The `Pending.id` of a request of this lane or of one of its sub-agents.
            by: Who decided. It is recorded in the `approval_resolved` event.
            always: Also allow later calls of this tool in this session, whatever their arguments, until
                `Session.forget_approval`.
            args: All the arguments to use in place of those that were shown. They are validated, and go
                through the hooks as a new call's would. The model is told of the change.

        Returns:
            A receipt whose `result` waits for the run to end or to wait again.

        Raises:
            NotFound: There is no approval of that id.
            RequestConflict: It was decided otherwise, or closed by its deadline or an abort.
            UsageError: The `args` do not fit the tool. The request stays pending.

        Notes:
            A runtime without the agent checks `args` against the stored schema alone. If the tool then
            refuses them, the call asks for approval again.
        """
        return await decisions.approve(*self._at, id, args, by, always)

    async def deny(self, id: str, *, reason: str | None = None, by: str | None = None) -> Submission:
        """Refuse a call that waits for approval, and tell the model the `reason`.

        The model gets an error result, and the run goes on. `id`, `by` and the receipt are as for `approve`.

        Raises:
            NotFound: There is no approval of that id.
            RequestConflict: It was approved already, or closed by its deadline or an abort.
        """
        return await decisions.deny(*self._at, id, reason, by)

    async def answer(self, id: str, answer: str | Sequence[str], *, by: str | None = None) -> Submission:
        """Answer a question that a tool asked with `ToolContext.ask`.

        The tool then runs again from its first line, and this time `ask` returns the answer. Questions and
        answers survive a crash, and repeating an answer is harmless.

        Example:
            result = await lane.prompt("Book me a seat.")
            if result.status == "waiting":
                reply = await lane.answer(result.pending[0].id, "window", by="ada")
                result = await reply.result()

        Args:
            id: The `Pending.id` of a question of this lane or of one of its sub-agents.
            answer: A string, or a list of them if the question allows `multiple`.
            by: Who answered. It is recorded in the `question_answered` event.

        Returns:
            A receipt whose `result` waits for the run to end or to wait again.

        Raises:
            NotFound: There is no question of that id.
            RequestConflict: It was answered otherwise, or closed by its deadline or an abort.
            UsageError: The answer is empty, is not among the options, or is several where one is wanted.
        """
        return await decisions.answer(*self._at, id, answer, by)

    async def provide(
        self, id: str, result: Any, *, is_error: bool = False, by: str | None = None
    ) -> Submission:
        """Give the result of a `client_tool`'s call, from any process. Giving it twice is harmless.

        Example:
            for request in await lane.pending():
                if request.kind == "tool":
                    await lane.provide(request.id, {"city": "Oslo"})

        Args:
            id: The `Pending.id` of a request of the kind "tool".
            result: Whatever a tool may return: text, JSON, images or a `ToolResult`.
            is_error: Tell the model that the call failed.
            by: Who gave it.

        Returns:
            A receipt whose `result` waits for the run to end or to wait again.

        Raises:
            NotFound: There is no such request.
            RequestConflict: It has another result already, or was closed by its deadline or an abort.
        """
        answer = WaitAnswer(value=as_answer(result, is_error=is_error), by=by)
        return await decisions.decide(*self._at, "tool", id, answer)

    async def settle(self, id: str, verdict: Done | NotDone | None, *, by: str | None = None) -> Submission:
        """Say whether a call that was cut off took effect, for a tool that has `recover="ask"`.

        Example:
            for request in await lane.pending():
                if request.kind == "outcome":
                    await lane.settle(request.id, Done("Paid."), by="finance")

        Args:
            id: The `Pending.id` of a request of the kind "outcome".
            verdict: `Done` gives the call its result, and `NotDone` runs it again. With None, the model is
                told that the outcome is unknown.
            by: Who says so. It is recorded in the `outcome_settled` event.

        Returns:
            A receipt whose `result` waits for the run to end or to wait again.

        Raises:
            NotFound: There is no such request.
            RequestConflict: It was settled otherwise, or closed by an abort.
        """
        return await decisions.settle(*self._at, id, verdict, by)

    async def call(
        self,
        name: str,
        args: dict[str, Any] | None = None,
        *,
        request_id: str | None = None,
        metadata: dict[str, Any] | None = None,
        unattended: bool = False,
        by: str | None = None,
    ) -> ToolResultMessage:
        """Call one of the agent's tools without a model, and wait for its result, through any approval.

        The call is validated, guarded and stored as the model's are. It runs beside whatever else the lane is
        doing, as one of its `tasks`, and the model is not told. Cancelling the wait leaves it going.

        Example:
            result = await lane.call("refund", {"order": "A1"}, request_id="click-1")

        Args:
            name: The tool's name.
            args: Its arguments, as JSON.
            request_id: Makes a repeat within this session wait for the first call, as after a crash.
            metadata: As for `prompt`, and so is `unattended`.
            by: Who asked for it, for the event `task_start`.

        Returns:
            The result. A failure or a denial has `is_error`. If the call may still have taken effect, its
            `details` are `{"outcome": "unknown"}`. `undo` takes its `call_id`.

        Raises:
            NotFound: The agent has no such tool.
            LaneLocked: The lane is locked.
            RequestConflict: The `request_id` was used for another call.

        Notes:
            The `Submission` of a decision on such a call stands for the call. Its result has the call's text,
            or what it waits for next. An error or a denial raises `RunFailed` of the kind "tool".
        """
        checked = self._engine.limits.checked_metadata(metadata)
        return await own_calls.call(
            *self._at, name, args, request_id, by, metadata=checked, unattended=bool(unattended)
        )

    async def undo(
        self,
        run_id: str | None = None,
        *,
        to: str | None = None,
        dry_run: bool = False,
        retry_failed: bool = False,
        by: str | None = None,
    ) -> UndoReport:
        """Take back a run's calls with their tools' `undo`, newest first, and tell the model.

        It covers the calls of sub-agents, background tasks and tools. Each undo is entered at most once, and
        one that fails does not stop the rest. After a crash it goes on when the lane is resumed, and calling
        this again is harmless. History and documents stay as they are.

        Example:
            result = await lane.prompt("Book my trip.")
            report = await lane.undo(result.run_id)
            for call in (*report.failed, *report.no_undo, *report.unknown):
                print(call.tool, call.detail)

        Args:
            run_id: A run of this lane, or the id of a `call`. By default, the last run.
            to: In place of a run, the id of an entry on the branch. All calls since then are taken back.
            dry_run: Only report what would happen.
            retry_failed: Enter again the undos that have raised.
            by: Who asked. It is recorded in the `undo_start` event.

        Raises:
            NotFound: There is no such run or entry.
            LaneBusy: The lane has an operation, or one of the calls is a task that has not ended.
            OperationAborted: The lane was aborted meanwhile.

        Notes:
            Calls that failed or are `read_only` are left out. So is a `replay="safe"` tool that has made
            inner calls and has no `undo`. With `to`, the host's own calls are covered too. After an abort,
            the calls that were not reached are left for the next undo. If an undo waits for a person, this
            waits with it, and under `Agent(undo_on=)` the run's result is "waiting" meanwhile.
        """
        return await own_calls.undo(*self._at, run_id, to, dry_run=dry_run, retry_failed=retry_failed, by=by)

    async def tasks(self) -> list[Task]:
        """Return the lane's background calls, past and present."""
        return await self._read(lambda view: reading.read_tasks(view, self.name))

    async def cancel_task(
        self, task_id: str
    ) -> Literal["requested", "already_requested", "settled", "not_found"]:
        """Ask a background call to stop, without waiting for it.

        The verdict "settled" says that it had already ended.
        """
        checked_name(task_id, "A task's id")
        return await self._apply(lambda step: commands.cancel_task(step, task_id), wake=True)

    # Settings

    async def configure(self, **changes: Unpack[SettingChanges]) -> None:
        """Store settings on the lane, which apply from the next request on, inside a run too.

        The lane stores only what was set here, and the rest follows today's agent. None returns a setting
        to the agent's value. `state` shows the settings in effect.

        Example:
            await lane.configure(thinking="high", max_turns=50)
            await lane.configure(thinking=None)

        Args:
            model: A name such as "anthropic/<id>", or one of the agent's `models`.
            thinking: How hard the model thinks. `models` lists the levels that each takes.
            fast: Whether to use the provider's priority tier.
            steering_mode: Whether a turn takes queued steering "one_at_a_time" or "all" at once.
            follow_up_mode: The same, for follow-ups.
            active_tools: The names of those of the agent's tools that the model is offered.
            max_turns: How many turns a run may take before it fails as "turn_limit".
            request_options: Replaces the agent's. Its headers are stored, so keep keys out of them.
            cwd: The folder that tools get as `ToolContext.cwd`. Sub-agents inherit it.
            profile: The name of one of the agent's `profiles`.
            client_tools: Further tools that a client runs, each as a dict of the `name`, `description`,
                `parameters` and `timeout` of `client_tool`. None may have the name of one of the agent's.

        Raises:
            UsageError: A setting, a value, a model or a tool is unknown. Nothing is stored.
        """

        def apply(step: Step) -> None:
            commands.configure(
                step, inspection.checked_changes(self._engine, step.state.agent, dict(changes))
            )

        await self._apply(apply)

    async def state(self) -> LaneInfo:
        """Return the lane's agent, tip and settings."""
        state = await self._read(lambda view: lane_state(view, self.name))
        return inspection.lane_info(self._engine, self.name, state)

    async def tools(self) -> list[Tool]:
        """Return the tools that the model can call: deferred ones too, and a function's or a server's."""
        return await inspection.tools(*self._at)

    async def render_prompt(self, profile: str | None = None) -> str:
        """Return today's system prompt, with its rules, skills and blocks, for this or another profile."""
        return await inspection.render_prompt(*self._at, profile)

    async def models(self) -> list[ModelInfo]:
        """Return the agent's models, each with its window and the thinking levels that it takes."""
        agent = self._engine.agent((await self.state()).agent)
        return [await self._engine.describe(model) for model in (agent.model, *agent.models)]

    # Tree

    async def entries(self, *, limit: int | None = None, before: str | None = None) -> list[Entry]:
        """Return the branch, oldest first, with all that a compaction has summarised.

        Args:
            limit: Return only the last so many entries.
            before: End just ahead of the entry of this id, to page backwards. An unknown one raises
                `NotFound`.
        """
        limit = None if limit is None else checked_count(limit, "limit")
        return await self._read(lambda view: reading.read_entries(view, self.name, limit, before))

    async def read(self, document: Document[T]) -> T:
        """Return a copy of a document's value at the lane's tip.

        Raises:
            UsageError: What is stored does not fit the document's type.
        """
        name = documents.checked_document(document).name
        _, stored = await self._read(lambda view: reading.read_document(view, self.name, name))
        return documents.load(document, stored)

    async def documents(self) -> dict[str, Any]:
        """Return, by name and as JSON, the documents that have been updated on this branch."""
        return await self._read(lambda view: reading.read_documents(view, self.name))

    async def context_messages(self) -> list[Message]:
        """Return what the next request will be made from: the last summary, and the messages since."""
        _, branch = await inspection.read_branch(*self._at)
        return branch.messages()

    async def request_for(self, entry_id: str) -> Request:
        """Return the system prompt, tools and messages that led to a reply, as they were before hooks.

        Custom entries go through today's projectors.

        Raises:
            NotFound: There is no such entry, or it is not a model's reply.
        """
        return await inspection.past_request(*self._at, entry_id)

    async def tool_result(self, call_id: str) -> ToolResultMessage | None:
        """Return a call's whole result, however it was cut for the model, or None if the lane has none."""
        checked_name(call_id, "A call's id")
        return await self._read(lambda view: reading.find_tool_result(view, self.name, call_id))

    async def navigate(
        self, entry_id: str | None, *, summarize: bool = False, instructions: str | None = None
    ) -> BranchSummaryEntry | None:
        """Move the idle lane's tip to another entry, deleting nothing.

        With a summary, the tip moves only once that is whole. After a failure or an abort it is where it
        was, and after a crash the navigation goes on when the lane is resumed.

        Example:
            await lane.prompt("Plan a trip.")
            crossroads = (await lane.state()).tip
            await lane.prompt("Go by train.")
            await lane.navigate(crossroads, summarize=True)

        Args:
            entry_id: Any entry of the session, or None for the place before the first.
            summarize: Add a summary of the branch that is left at the new tip, so the model knows of it.
            instructions: What the summary should take care to keep.

        Returns:
            The summary's entry, or None if none was added.

        Raises:
            NotFound: The session has no such entry.
            LaneBusy: The lane has an operation.
            LaneLocked: The lane is locked, and a summary was asked for.
            SessionBusy: Another runtime is driving the session.
            RunFailed: The summary failed.
            OperationAborted: The lane was aborted meanwhile.
        """

        def begin(step: Step, instructions: str | None) -> str:
            return operations.begin_navigation(step, entry_id, summarize=summarize, instructions=instructions)

        return cast(BranchSummaryEntry | None, await control.summarise(*self._at, begin, instructions))

    async def compact(self, *, instructions: str | None = None) -> CompactionEntry | None:
        """Put a summary in place of the older part of the idle lane's context.

        This adds one entry and deletes nothing. History changes only when the whole summary is committed.
        After a crash, resuming the lane goes on from the last finished piece. By default a lane also
        compacts by itself: see `CompactionPolicy`.

        Example:
            entry = await lane.compact(instructions="Keep every booking number.")
            if entry is not None:
                print(entry.summary)

        Args:
            instructions: What the summary should take care to keep.

        Returns:
            The summary's entry, or None if there is too little to summarise or a hook declined.

        Raises:
            LaneBusy: The lane has an operation.
            LaneLocked: The lane is locked.
            SessionBusy: Another runtime is driving the session.
            RunFailed: The summary failed.
            OperationAborted: The lane was aborted meanwhile.
        """
        entry = await control.summarise(*self._at, operations.begin_manual_compaction, instructions)
        return cast(CompactionEntry | None, entry)

    def frames(
        self, *, window: int = 100, interval: float = 0.03
    ) -> AbstractAsyncContextManager[AsyncIterator[Frame]]:
        """Follow what a screen needs of the lane, as a JSON snapshot and then small updates.

        `fold_frame` turns them into a view. A slow reader gets fewer updates, and never holds up the lane.
        If the driving process dies, the status becomes "interrupted": watching does not resume a run. To
        reconnect, open the frames again. They end when the runtime closes.

        Example:
            await lane.submit("Tell me a story.")
            view = None
            async with lane.frames(window=50) as frames:
                async for frame in frames:
                    view = fold_frame(view, frame)
                    print("".join(block["text"] for block in view["partial"]))
                    if view["status"] == "idle":
                        break

        Args:
            window: How many of the branch's last entries the view holds.
            interval: The least number of seconds between two updates.

        Raises:
            SessionNotFound: The session was deleted meanwhile.
        """
        return open_frames(
            *self._at, checked_count(window, "window"), checked_seconds(interval, "interval") or 0
        )

    # Accounting

    async def stats(self) -> Stats:
        """Return the lane's totals, and how full its context is."""
        return await inspection.stats(*self._at)

    async def record_usage(
        self, usage: Usage, *, purpose: str = "host", details: Any = None, request_id: str | None = None
    ) -> None:
        """Add what the host spent for this lane to its ledger, and to its current run.

        Args:
            usage: The tokens and the cost.
            purpose: A word for what it was spent on.
            details: JSON, which is kept in the ledger's line.
            request_id: Makes a repeat within this session harmless.

        Raises:
            RequestConflict: The `request_id` was used for another line.
        """
        spent, purpose = checked_usage(usage), checked_name(purpose, "A purpose")
        details = self._engine.limits.checked_value(details, "The details")
        if request_id is not None:
            request_id = checked_name(request_id, "A request_id")
        await self._apply(lambda step: commands.record_usage(step, spent, purpose, details, request_id))

    @overload
    async def complete(
        self, content: Content, *, output: None = None, **options: Unpack[CompletionOptions]
    ) -> AssistantMessage: ...
    @overload
    async def complete(
        self, content: Content, *, output: type[T], **options: Unpack[CompletionOptions]
    ) -> T: ...
    @overload
    async def complete(
        self, content: Content, *, output: Any, **options: Unpack[CompletionOptions]
    ) -> Any: ...
    async def complete(
        self,
        content: Content,
        *,
        system_prompt: str = "",
        with_context: bool = False,
        model: str | Model | None = None,
        tools: Sequence[Tool] = (),
        output: Any = None,
    ) -> Any:
        """Ask a model beside the conversation, without adding entries.

        The request passes the lane's request hooks and counts in its ledger. It works while a run is under
        way, and it is not resumed after a crash.

        Args:
            content: What to ask, as for `prompt`.
            system_prompt: The system prompt of this request. The agent's is not used.
            with_context: Put the lane's `context_messages` ahead of `content`.
            model: The model to ask, if not the lane's.
            tools: Tools to offer. The reply's calls are returned, and not run.
            output: A type or an `Output`. The model is asked twice to correct an answer that does not fit.

        Returns:
            The reply, or with `output`, the answer as a value of that type.

        Raises:
            RunFailed: Neither the model nor a fallback gave a usable reply, or a hook stopped the request.
            LaneLocked: The lane is locked.
        """
        question = side_requests.Question(
            prompt=compose(content, self._engine.limits),
            system_prompt=checked_text(system_prompt, "The prompt") or "",
            with_context=with_context,
            model=model,
            tools=tools,
            output=output,
        )
        return await side_requests.complete(*self._at, question)

    async def _resources(self) -> Resources:
        agent = self._engine.agent((await self.state()).agent)
        if callable(agent.resources):
            agent = await for_run(agent, await self._engine.run_info(self.session_id, self.name, None))
        return resources_of(agent) or Resources()

    async def _apply(self, transition: Callable[[Step], T], *, wake: bool = False) -> T:
        return await self._engine.apply(self.session_id, self.name, transition, wake=wake)

    async def _read(self, read: Callable[[View], T]) -> T:
        return await self._engine.journal.read(self.session_id, read)
