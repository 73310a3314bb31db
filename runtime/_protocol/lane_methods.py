"""The `lane.*` methods."""

from typing import Any, Literal, TypedDict, Unpack

from attrs import evolve, frozen

from lanework.lanes import CustomEntry, LaneInfo
from lanework.providers import AssistantMessage, File, Image, RequestOptions, Text, ThinkingLevel
from lanework.runtime import Done, Lane, NotDone, RunResult, Schedule, Session, Submission
from lanework.runtime._protocol.caller import Caller
from lanework.runtime._protocol.errors import ProtocolError
from lanework.runtime._protocol.table import Table
from lanework.runtime._support.documents import ENGINE_PREFIX

Content = str | list[str | Text | Image | File]
WhenBusy = Literal["raise", "steer", "follow_up", "next_run", "interrupt"]
DrainMode = Literal["one_at_a_time", "all"]

TABLE = Table()


class InputOptions(TypedDict, total=False):
    request_id: str | None
    metadata: dict[str, Any] | None
    unattended: bool


class SettingChanges(TypedDict, total=False):
    model: str | None
    thinking: ThinkingLevel | None
    fast: bool | None
    steering_mode: DrainMode | None
    follow_up_mode: DrainMode | None
    active_tools: list[str] | None
    max_turns: int | None
    request_options: RequestOptions | None
    profile: str | None
    client_tools: list[dict[str, Any]] | None
    cwd: str | None


def allowed_settings(caller: Caller, settings: SettingChanges | None) -> Any:
    """A client that could choose the folder would reach every file that the server's tools can."""
    if settings is not None and "cwd" in settings:
        caller.require_host("set cwd")
    return settings


@frozen
class CommandOutcome:
    """A host command's `text`, or the `id` of the input that a template or a skill submitted."""

    name: str
    kind: str
    text: str
    id: str | None


def without_secrets(info: LaneInfo) -> LaneInfo:
    """A request header may hold a gateway's key, so only its name is shown."""

    def hide(value: Any) -> Any:
        if isinstance(value, RequestOptions):
            return evolve(value, headers=dict.fromkeys(value.headers, "(hidden)"))
        return value

    overrides = {name: hide(value) for name, value in info.overrides.items()}
    return evolve(info, request_options=hide(info.request_options), overrides=overrides)


@TABLE.method("lane.open", writes=True)
async def open_lane(
    caller: Caller,
    session: Session,
    lane: str = "main",
    at: str | None = None,
    agent: str | None = None,
    settings: SettingChanges | None = None,
) -> LaneInfo:
    """Open a lane, or create it at the entry `at` for the agent named `agent`, with `settings`."""
    opened = await session.lane(lane, at=at, agent=agent, settings=allowed_settings(caller, settings))
    return without_secrets(await opened.state())


@TABLE.method("lane.prompt", writes=True, takes_input=True)
async def prompt(
    caller: Caller,
    lane: Lane,
    content: Content,
    when_busy: WhenBusy = "raise",
    **options: Unpack[InputOptions],
) -> RunResult:
    """Run to an answer, an abort or a wait. A failed run is the error `run_failed`."""
    submission = await lane.submit(content, when_busy=when_busy, **options)
    caller.on_begun()
    return await submission.result(until_taken=False)


@TABLE.method("lane.submit", writes=True, takes_input=True)
async def submit(
    lane: Lane, content: Content, when_busy: WhenBusy = "raise", **options: Unpack[InputOptions]
) -> Submission:
    """Like `lane.prompt`, without waiting."""
    return await lane.submit(content, when_busy=when_busy, **options)


@TABLE.method("lane.steer", writes=True, takes_input=True)
async def steer(
    lane: Lane, content: Content, operation_id: str | None = None, **options: Unpack[InputOptions]
) -> Submission:
    """Join the run after this round's results. A stale `operation_id` is the error `target_changed`."""
    return await lane.steer(content, operation_id=operation_id, **options)


@TABLE.method("lane.follow_up", writes=True, takes_input=True)
async def follow_up(lane: Lane, content: Content, **options: Unpack[InputOptions]) -> Submission:
    """Join the run when it would otherwise end."""
    return await lane.follow_up(content, **options)


@TABLE.method("lane.next_run", writes=True, takes_input=True)
async def next_run(
    lane: Lane, content: Content, hold: bool = False, **options: Unpack[InputOptions]
) -> Submission:
    """Start a run after this one; or, with `hold`, go in just ahead of the next prompt."""
    return await lane.next_run(content, hold=hold, **options)


@TABLE.method("lane.append_message", writes=True, takes_input=True)
async def append_message(
    lane: Lane,
    content: Content,
    role: Literal["user", "assistant"] = "user",
    **options: Unpack[InputOptions],
) -> Submission:
    """Add a message at the next turn boundary, without starting a run."""
    return await lane.append_message(content if role == "user" else AssistantMessage(content), **options)


@TABLE.method("lane.result", waits=True)
async def result(caller: Caller, lane: Lane, id: str, until_taken: bool = True) -> RunResult:
    """Wait for the outcome of a receipt or a run. Without `until_taken`, stuck input gives "waiting"."""
    if caller.read_only and caller.runtime.agents:
        raise ProtocolError(
            "read_only", "This server is read-only, and waiting would take up interrupted work."
        )
    return await lane.submission(id).result(until_taken=until_taken)


@TABLE.method("lane.interrupt", writes=True, waits=True)
async def interrupt(
    lane: Lane, operation_id: str | None = None, reason: str = "interrupt", then: Content | None = None
) -> Literal["aborted", "idle", "target_changed"]:
    """Like `lane.abort`, but leaves behind a tool that does not stop at once. `then` starts the next run."""
    return await lane.interrupt(operation_id, reason=reason, then=then)


@TABLE.method("lane.dispatch", writes=True, waits=True, takes_input=True)
async def dispatch(lane: Lane, text: str, **options: Unpack[InputOptions]) -> CommandOutcome | None:
    """Run `/name arguments`, or return null for any other text."""
    if (done := await lane.dispatch(text, **options)) is None:
        return None
    return CommandOutcome(done.name, done.kind, done.text, done.submission.id if done.submission else None)


@TABLE.method("lane.settle", writes=True)
async def settle(
    lane: Lane, id: str, done: bool | None, result: Any = "Done.", by: str | None = None
) -> Submission:
    """Say whether a call that was cut off took effect, with its `result` if it did. Null is unknown."""
    if done is None:
        return await lane.settle(id, None, by=by)
    return await lane.settle(id, Done(result) if done else NotDone(), by=by)


@TABLE.method("lane.schedule", writes=True)
async def schedule(
    lane: Lane,
    name: str,
    prompt: str,
    at: float | None = None,
    every: float | None = None,
    cron: str | None = None,
    timezone: str | None = None,
    missed: Literal["once", "skip", "all"] = "once",
) -> Schedule:
    """Have a prompt sent `at` a Unix time, `every` so many seconds, or at the times of a `cron` line."""
    return await lane.schedule(name, prompt, at=at, every=every, cron=cron, timezone=timezone, missed=missed)


@TABLE.method("lane.configure", writes=True)
async def configure(caller: Caller, lane: Lane, **changes: Unpack[SettingChanges]) -> None:
    """Store settings, which hold from the next request on. Null returns one to the agent's value."""
    await lane.configure(**allowed_settings(caller, changes))


@TABLE.method("lane.state")
async def state(lane: Lane) -> LaneInfo:
    """The lane's agent, tip and settings. The values of request headers are hidden."""
    return without_secrets(await lane.state())


@TABLE.method("lane.complete", writes=True, waits=True)
async def complete(
    lane: Lane,
    content: Content,
    system_prompt: str = "",
    with_context: bool = False,
    model: str | None = None,
) -> AssistantMessage:
    """Ask a model once, through the lane's request hooks and ledger, without tools or entries."""
    return await lane.complete(content, system_prompt=system_prompt, with_context=with_context, model=model)


@TABLE.method("lane.append_custom", writes=True)
async def append_custom(caller: Caller, lane: Lane, kind: str, data: Any = None) -> CustomEntry:
    """Add the host's own JSON to the branch."""
    if kind.startswith(ENGINE_PREFIX):
        # Tools trust their documents, and a memory's entry goes into the system prompt.
        caller.require_host("write a document, or another of the engine's own entries")
    return await lane.append_custom(kind, data)


TABLE.forward(Lane.commands)
TABLE.forward(Lane.schedules)
TABLE.forward(Lane.unschedule, writes=True)

TABLE.forward(Lane.lifecycle)
TABLE.forward(Lane.remove_queued, writes=True)
TABLE.forward(Lane.promote_queued, writes=True)
TABLE.forward(Lane.clear_queue, writes=True)
TABLE.forward(Lane.resume_queue, writes=True)

TABLE.forward(Lane.abort, writes=True, waits=True)
TABLE.forward(Lane.resume, writes=True, waits=True)
TABLE.forward(Lane.continue_run, writes=True)
TABLE.forward(Lane.wait, writes=True, waits=True)
TABLE.forward(Lane.lock, writes=True, waits=True)
TABLE.forward(Lane.unlock, writes=True)

TABLE.forward(Lane.pending)
TABLE.forward(Lane.approve, writes=True)
TABLE.forward(Lane.deny, writes=True)
TABLE.forward(Lane.answer, writes=True)
TABLE.forward(Lane.provide, writes=True)
TABLE.forward(Lane.call, writes=True, waits=True)
TABLE.forward(Lane.undo, writes=True, waits=True)
TABLE.forward(Lane.tasks)
TABLE.forward(Lane.cancel_task, writes=True)

TABLE.forward(Lane.models)
TABLE.forward(Lane.render_prompt)
TABLE.forward(Lane.entries)
TABLE.forward(Lane.documents)
TABLE.forward(Lane.context_messages)
TABLE.forward(Lane.request_for)
TABLE.forward(Lane.tool_result)
TABLE.forward(Lane.navigate, writes=True, waits=True)
TABLE.forward(Lane.compact, writes=True, waits=True)
TABLE.forward(Lane.stats)
TABLE.forward(Lane.record_usage, writes=True)
