"""Handing input to a lane, and the receipt that comes back."""

import hashlib
from collections.abc import Callable
from typing import Any

from attrs import evolve

from lanework.lanes._agents.agent import with_output
from lanework.lanes._engine.engine import Engine
from lanework.lanes._engine.waiters import Topic
from lanework.lanes._handles.input_guard import guarded, has_guards, require_guard
from lanework.lanes._handles.waiting import require_agents, wait_until
from lanework.lanes._queries.results import read_input_result, read_result
from lanework.lanes._records.errors import RunFailed
from lanework.lanes._records.journal import View
from lanework.lanes._records.limits import checked_name
from lanework.lanes._records.messages import Content, InputOptions, as_message, check_message
from lanework.lanes._records.records import Input, InputKind, RunResult
from lanework.lanes._records.state import Undoing
from lanework.lanes._transitions import commands
from lanework.lanes._transitions.step import Step, lane_state, new_id
from lanework.providers import AssistantMessage, UsageError, UserMessage
from lanework.providers.encoding import dumps


class Submission:
    """The receipt for a committed input or decision.

    It holds nothing but an id, so dropping it loses nothing: `Lane.submission` makes it again, in any
    process and after a crash.

    Attributes:
        id: The input's id. For a decision and for `Lane.continue_run`, the run's.
    """

    def __init__(self, engine: Engine, session: str, lane: str, id: str) -> None:
        self.id = id
        self._engine = engine
        self._session = session
        self._lane = lane
        self._repeated_request: str | None = None

    def __repr__(self) -> str:
        return f"Submission({self.id!r})"

    async def result(self, *, until_taken: bool = True) -> RunResult:
        """Wait for the run that takes the input to end, or to wait for something.

        It may be called any number of times, and says how the run stands by then. If the process that was
        driving the run has died, waiting takes the run up here. Cancelling the wait leaves the run going.

        Example:
            submission = await lane.submit("Plan a trip.")
            try:
                print((await submission.result()).text)
            except RunFailed as error:
                print(error.kind)

        Args:
            until_taken: If false, input that is paused, held or queued behind a waiting run gives the
                status "waiting" at once. By default the call waits until a run has taken the input.

        Returns:
            A result whose status is "completed", "aborted" or "waiting". A message that was appended outside
            any run gives "completed", with no `run_id`.

        Raises:
            RunFailed: The run failed.
            InputRemoved: The input was taken out of the queue.
            NotFound: The session has no input or run of this id.
            UsageError: A tool or hook would wait for its own lane, or the run has to be taken up and this
                runtime has agents but not the lane's.
        """
        if not self.id.startswith("input_"):
            return await operation_result(self._engine, self._session, self._lane, self.id)

        def read(view: View) -> RunResult | None:
            return read_input_result(view, self.id, until_taken=until_taken)

        def its_run(view: View) -> list[Topic]:
            item = view.input(self.id, blobs=False)
            return [("operation", item.run_id)] if item and item.run_id else []

        topics: list[Topic] = [("input", self.id)]
        if not until_taken:
            topics.append(("waiting", self._lane))
        try:
            return await _await_result(self._engine, self._session, self._lane, read, topics, its_run)
        except RunFailed as error:
            # Whoever has mended the cause would otherwise think that the same fault has happened again.
            if self._repeated_request is not None:
                error.add_note(
                    f"The request_id {self._repeated_request!r} was used before, and this is that run's "
                    "stored failure. To try again, use a new id or call lane.continue_run()."
                )
            raise


async def operation_result(engine: Engine, session: str, lane: str, operation_id: str) -> RunResult:
    """Wait for an operation to end or to wait."""
    topics: list[Topic] = [("operation", operation_id)]
    if operation_id.startswith("call_"):
        topics += _any_change(lane)
    return await _await_result(engine, session, lane, lambda view: read_result(view, operation_id), topics)


def _any_change(lane: str) -> list[Topic]:
    """No event says that an undo or a call of the host's has come to wait."""
    return [("changed", lane), ("owner", "")]


async def _await_result(
    engine: Engine,
    session: str,
    lane: str,
    read: Callable[[View], RunResult | None],
    topics: list[Topic],
    more_topics: Callable[[View], list[Topic]] = lambda view: [],
) -> RunResult:
    def with_agent(view: View) -> tuple[RunResult, str] | None:
        result = read(view)
        if result is None:
            return None
        # A structured answer gets its type from the agent that gave it, which may be a sub-agent.
        record = view.run(result.run_id) if result.run_id and result.output is not None else None
        return result, lane_state(view, record.lane if record else lane).agent

    def with_undo(view: View) -> list[Topic]:
        is_undoing = isinstance(lane_state(view, lane).operation, Undoing)
        return more_topics(view) + (_any_change(lane) if is_undoing else [])

    result, agent = await wait_until(engine, session, lane, with_agent, topics, with_undo)
    if result.status == "failed":
        raise RunFailed(result)
    return with_output(result, engine.agents.get(agent))


async def submit(
    engine: Engine,
    session: str,
    lane: str,
    content: Content | AssistantMessage,
    options: InputOptions,
    *,
    kind: InputKind,
    when_busy: commands.WhenBusy = "next_run",
    operation_id: str | None = None,
    **fields: Any,
) -> Submission:
    if unknown := options.keys() - InputOptions.__annotations__.keys():
        raise TypeError(f"Unexpected keyword argument {unknown.pop()!r}.")
    message = as_message(content, options.get("images", ()))
    if isinstance(message, AssistantMessage) and kind != "append":
        raise UsageError("Only append_message takes an AssistantMessage.")
    check_message(message, engine.limits)
    item = Input(
        id=new_id("input"),
        lane=lane,
        kind=kind,
        message=message,
        metadata=engine.limits.checked_metadata(options.get("metadata")),
        unattended=bool(options.get("unattended")),
        **fields,
    )
    if (request_id := options.get("request_id")) is not None:
        digest = hashlib.sha256(dumps([lane, _essence(message)]).encode()).hexdigest()[:32]
        item = evolve(item, request_id=checked_name(request_id, "A request_id"), digest=digest)
    if has_guards(engine):
        item = await _past_the_guard(engine, session, item)
    wakes = kind != "append" and item.status != "held"

    def admit(step: Step) -> str:
        # A repeated `request_id` gives the earlier input's id. It adds nothing, so it needs no agent.
        if item.request_id is not None and (earlier := step.edit.input_for_request(item.request_id)):
            return commands.repeated(earlier, item)
        # This comes before any write, since even a write that is rolled back can reach the disk.
        require_guard(engine, step)
        commands.admit(step, item, when_busy, operation_id)
        if wakes:
            require_agents(engine, step.edit, lane)
        return item.id

    submission = Submission(engine, session, lane, await engine.apply(session, lane, admit, wake=wakes))
    if submission.id != item.id:
        submission._repeated_request = item.request_id
    return submission


async def _past_the_guard(engine: Engine, session: str, item: Input) -> Input:
    assert isinstance(item.message, UserMessage | AssistantMessage)
    request_id = item.request_id
    # A repeat stores nothing, and must find its run whatever the guard would say today.
    if request_id is not None:
        earlier = await engine.journal.read(session, lambda view: view.input_for_request(request_id))
        if earlier is not None:
            return item
    allowed = await guarded(engine, session, item.lane, item.message, item.metadata)
    if allowed == item.message:
        return item
    # What was taken out may be as short as a card number, and a whole digest would let it be guessed.
    return evolve(item, message=allowed, digest=item.digest[:4])


def _essence(message: Any) -> list[Any]:
    """Return what makes two inputs the same.

    Its digest is stored, so this must give the same value even after the message records gain fields.
    """
    return [
        message.role,
        *[
            [block.type, getattr(block, "text", None) or getattr(block, "data", "")]
            for block in message.content
        ],
    ]
