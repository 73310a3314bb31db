"""A person played from a script, who acts at given events while the run is held still."""

import contextlib
import functools
import inspect
import os
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Self, TypedDict, Unpack

import anyio
from anyio.lowlevel import checkpoint_if_cancelled
from attrs import define, evolve

from lanework.hooks import after_turn, before_request, before_tool
from lanework.lanes import Event, Tool, events
from lanework.providers import AssistantMessage, Exchange, Model, Request, UsageError
from lanework.runtime import Agent, Done, Lane, NotDone, RunResult, Runtime, open_runtime
from lanework.runtime._support.request_events import RequestEvent
from lanework.runtime.replay.rewiring import StandIn, rewired, with_models

_Action = Callable[[Lane, Any], Awaitable[object]]


class _Filters(TypedDict, total=False):
    tool: str
    where: Callable[[Any], bool]
    nth: int | None


@define
class _Cue:
    verb: str
    at: str
    action: _Action
    tool: str | None = None
    where: Callable[[Any], bool] | None = None
    nth: int | None = 1
    seen: int = 0

    def is_due(self, event: Event) -> bool:
        if event.type != self.at or self.tool not in (None, _tool_of(event)):
            return False
        if self.where is not None and not self.where(event):
            return False
        self.seen += 1
        return self.nth in (None, self.seen)


class ScriptedUser:
    """A person played from a script, who steers, aborts, approves or answers at given events.

    Each verb adds a cue and returns the user. A cue acts on the lane of the event that sets it off. `at` is
    an event's type. `tool` and `where`, a function of the event, narrow that down. `nth` picks among the
    events that are left, from 1, which is the default, and None takes them all.

    From such an event until the act is committed, no request is sent, no reply is accepted, no tool
    begins and no turn ends. Tools that have begun go on.

    Example:
        user = ScriptedUser().approve(tool="refund")
        async with user.open_runtime(":memory:", agent) as runtime:
            lane = await (await runtime.session("demo")).lane()
            assert (await user.prompt(lane, "Refund my order.")).status == "completed"

    Notes:
        Cues act in the order of their events, and for one event in the order written. Input at an event of a
        reply or of its calls is queued before that turn ends. Input at "turn_end" joins after the next reply,
        and at "run_end" it starts a new run. An abort at "tool_start" comes before the tool's first line, and
        one at "message_update" before the reply is accepted.

        These may vary: how much more text streams before an abort, how far a running tool gets, the wording
        of an aborted call's result, and which of several parallel calls or sessions is the `nth`.
    """

    def __init__(self) -> None:
        self._cues: list[_Cue] = []
        self._stage: _Stage | None = None

    def steer(self, text: str, *, at: str, **filters: Unpack[_Filters]) -> Self:
        """Steer at an event of the type `at`."""
        return self._add("steer", at, filters, lambda lane, _: lane.steer(text))

    def follow_up(self, text: str, *, at: str, **filters: Unpack[_Filters]) -> Self:
        """Follow up at an event of the type `at`."""
        return self._add("follow_up", at, filters, lambda lane, _: lane.follow_up(text))

    def abort(self, *, at: str, **filters: Unpack[_Filters]) -> Self:
        """Abort at an event of the type `at`."""
        return self._add("abort", at, filters, lambda lane, _: lane.abort())

    def approve(
        self, *, always: bool = False, args: dict[str, Any] | None = None, **filters: Unpack[_Filters]
    ) -> Self:
        """Approve a call that asks, with `args` in place of its own if they are given."""
        return self._add(
            "approve",
            "approval_requested",
            filters,
            lambda lane, event: lane.approve(event.request.id, always=always, args=args),
        )

    def deny(self, reason: str | None = None, **filters: Unpack[_Filters]) -> Self:
        """Deny a call that asks."""
        return self._add(
            "deny",
            "approval_requested",
            filters,
            lambda lane, event: lane.deny(event.request.id, reason=reason),
        )

    def answer(self, answer: str | Sequence[str], **filters: Unpack[_Filters]) -> Self:
        """Answer a question."""
        return self._add(
            "answer", "question_requested", filters, lambda lane, event: lane.answer(event.request.id, answer)
        )

    def provide(self, result: Any, *, is_error: bool = False, **filters: Unpack[_Filters]) -> Self:
        """Give the result of a client tool's call."""
        return self._add(
            "provide",
            "client_tool_requested",
            filters,
            lambda lane, event: lane.provide(event.request.id, result, is_error=is_error),
        )

    def settle(self, verdict: Done | NotDone | None, **filters: Unpack[_Filters]) -> Self:
        """Say whether a call that was cut off took effect."""
        return self._add(
            "settle", "outcome_requested", filters, lambda lane, event: lane.settle(event.request.id, verdict)
        )

    @contextlib.asynccontextmanager
    async def open_runtime(
        self, path: str | os.PathLike[str], *agents: Agent, **options: Any
    ) -> AsyncIterator[Runtime]:
        """Open a runtime as `open_runtime` does, with this user present.

        Whatever a cue's act raised comes out at the end of the block.

        Raises:
            AssertionError: At the end of the block, if a cue's event never came.
            UsageError: This user is already in a runtime.
        """
        if self._stage is not None:
            raise UsageError("This scripted user is already in a runtime. Make one for each.")
        stage = self._stage = _Stage([evolve(cue) for cue in self._cues])
        options["listeners"] = [*options.get("listeners", ()), stage.note]
        failure: Exception | None = None
        try:
            async with (
                open_runtime(path, *rewired(agents, stage.held), **options) as runtime,
                anyio.create_task_group() as tasks,
            ):
                tasks.start_soon(stage.act, runtime)
                try:
                    yield runtime
                    await stage.caught_up()
                except Exception as error:
                    # It is raised after the task group, which would wrap it in an ExceptionGroup.
                    failure = error
                tasks.cancel_scope.cancel()
        finally:
            self._stage = None
        if failure := stage.failure or failure:
            raise failure
        for cue in stage.cues:
            if cue.seen < (cue.nth or 0):
                raise AssertionError(
                    f"The scripted user never got to {cue.verb}: it waited for {cue.at} number {cue.nth}"
                    f"{f' of {cue.tool}' if cue.tool else ''}, and there were {cue.seen}."
                )

    async def prompt(self, lane: Lane, content: Any, **options: Any) -> RunResult:
        """As `Lane.prompt`, but the result is "waiting" only for what this user does not decide."""
        if (stage := self._stage) is None:
            raise UsageError("Open the lane inside `async with user.open_runtime(...)`.")
        submission = await lane.submit(content, **options)
        while True:
            acts, result = stage.acts, await submission.result()
            await stage.caught_up()
            if result.status != "waiting" or stage.acts == acts:
                return result

    def _add(self, verb: str, at: str, filters: _Filters, action: _Action) -> Self:
        if self._stage is not None:
            raise UsageError("Give the scripted user its cues before opening the runtime.")
        if not isinstance(at, str) or at not in events.EVENT_TYPES:
            raise UsageError(f"{at!r:.80} is no event type. The types are: {', '.join(events.EVENT_TYPES)}.")
        if unknown := filters.keys() - _Filters.__annotations__.keys():
            raise UsageError(f"A cue takes tool=, where= and nth=, not {unknown.pop()}=.")
        cue = _Cue(verb, at, action, **filters)
        if cue.nth is not None and (type(cue.nth) is not int or cue.nth < 1):
            raise UsageError(f"nth counts from 1, or is None for every such event, not {cue.nth!r:.80}.")
        self._cues.append(cue)
        return self


def _tool_of(event: Event) -> str | None:
    if isinstance(event, RequestEvent):
        return event.request.tool
    return event.result.name if isinstance(event, events.ToolEnd) else getattr(event, "name", None)


class _Stage:
    """Listeners hear of an event before the engine acts on it, so a cue is always due ahead of any gate."""

    def __init__(self, cues: list[_Cue]) -> None:
        self.cues = cues
        self.acts = 0
        self.failure: Exception | None = None
        self._due: deque[tuple[_Cue, Event]] = deque()
        self._changed = anyio.Event()

    def note(self, event: Event) -> None:
        try:
            due = [(cue, event) for cue in self.cues if cue.is_due(event)]
        except Exception as error:
            self.failure, due = self.failure or error, []
        if due:
            self._due.extend(due)
            self._ring()

    async def act(self, runtime: Runtime) -> None:
        while True:
            while not self._due:
                await self._changed.wait()
            cue, event = self._due[0]
            try:
                session = await runtime.session(event.session, create=False)
                await cue.action(await session.lane(event.lane or "main", create=False), event)
            except Exception as error:
                self.failure = self.failure or error
            self._due.popleft()
            self.acts += 1
            self._ring()

    async def caught_up(self, _: object = None) -> None:
        while self._due:
            await self._changed.wait()
        await checkpoint_if_cancelled()

    def held(self, agent: Agent) -> Agent:
        gates = [point(self.caught_up) for point in (before_request, before_tool, after_turn)]
        agent = agent.map_tools(lambda tools: map(self._held_tool, tools))
        return with_models(agent, lambda model: _Held(model, self)).replace(hooks=[*gates, *agent.hooks])

    def _held_tool(self, tool: Tool) -> Tool:
        async def on_the_loop(*args: Any, **kwargs: Any) -> Any:
            await self.caught_up()
            result = tool.function(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        def in_a_thread(*args: Any, **kwargs: Any) -> Any:
            if self._due:
                anyio.from_thread.run(self.caught_up)
            anyio.from_thread.check_cancelled()
            return tool.function(*args, **kwargs)

        if tool.agent:
            # A sub-agent has gates of its own. The runtime finds it through its tool's function, so that
            # must not be replaced.
            return tool
        # An undo looks through the wrapper for the tools that the function calls.
        wrapping = functools.wraps(tool.function, assigned=(), updated=())
        return evolve(tool, function=wrapping(on_the_loop if tool.is_async else in_a_thread))

    def _ring(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()


class _Held(StandIn):
    def __init__(self, model: Model, stage: _Stage) -> None:
        super().__init__(model)
        self._stage = stage

    async def generate(self, request: Request, exchange: Exchange) -> AssistantMessage:
        await self._stage.caught_up()
        try:
            reply = await self._model.generate(request, exchange)
        except Exception:
            await self._stage.caught_up()
            raise
        await self._stage.caught_up()
        return reply
