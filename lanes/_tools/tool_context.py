"""What a running tool can reach."""

import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import anyio
from attrs import evolve

from lanework.hooks import RunInfo
from lanework.hooks.host_code import call_anywhere
from lanework.lanes._queries.reading import find_tool_result, read_document
from lanework.lanes._queries.results import read_result
from lanework.lanes._records import keys
from lanework.lanes._records.errors import WaitExpired
from lanework.lanes._records.journal import View
from lanework.lanes._records.limits import Limits, checked_name, checked_seconds, checked_text
from lanework.lanes._records.messages import Content, compose
from lanework.lanes._records.plain_json import plain_json
from lanework.lanes._records.records import RunResult
from lanework.lanes._records.state import OpenCall, Transfer
from lanework.lanes._tools import documents
from lanework.lanes._tools.documents import Document
from lanework.lanes._tools.waits import Begin, Waits
from lanework.lanes._transitions import calls
from lanework.lanes._transitions.outcomes import CallOutcome, Change
from lanework.lanes._transitions.step import Step
from lanework.providers import ToolResultMessage, UsageError
from lanework.providers.encoding import checked_json

if TYPE_CHECKING:
    import typing_extensions

    # With a default, a strict type checker accepts a bare `ToolContext`. Python 3.11 has no defaults.
    _Context = typing_extensions.TypeVar("_Context", default=Any)
else:
    _Context = TypeVar("_Context")
_T = TypeVar("_T")


class CallSite(Protocol):
    """What a tool's context needs of the lane on which its call runs."""

    @property
    def lane(self) -> str: ...

    @property
    def cwd(self) -> Path: ...

    @property
    def limits(self) -> Limits: ...

    async def read(self, read: Callable[[View], _T]) -> _T:
        """Read from one snapshot of the session."""

    async def commit(self, transition: Callable[[Step, OpenCall], object]) -> None:
        """Apply a transition to the call, if it is still open."""

    async def confirm_ownership(self) -> None:
        """Return once an effect may begin. Raises if another runtime has taken the session over."""

    def show_progress(self, update: Any) -> None:
        """Tell live subscribers how the call is going. Any thread may call this."""

    def check_can_delegate(self, agent: str) -> None:
        """Raise `UsageError` if there is no such agent, or sub-agents may nest no deeper."""

    async def call(
        self, tool: object, args: dict[str, Any], memos: dict[str, list[Any]], *, in_order: bool
    ) -> ToolResultMessage:
        """Make an inner call, or find it from an earlier run. `in_order` is for the tool's own task."""

    def transfer_to(self, agent: str) -> Transfer:
        """Raise `UsageError` unless this call may hand the lane to that agent."""

    def with_output(self, result: RunResult, agent: str) -> RunResult:
        """Give a sub-agent's structured answer its type."""


class ToolContext(Generic[_Context]):
    """Given to a tool's parameter that is annotated with this class.

    `ask`, `wait_for_signal`, `sleep`, `sleep_until` and `delegate` park the call: it holds no task while it
    waits, and outlives the process. When it wakes, the tool runs again from its first line, and each wait
    that is over returns its stored answer at once. So put any effect that comes before a wait in a `memo`.

    A question is known by its text, so one that comes out differently is asked anew. Tasks that the tool
    starts run in no fixed order, so there a sub-agent's job is known by its prompt and a sleep by its
    length. If those differ on every run, answers are handed out in the order that the tasks ask.

    Example:
        @tool
        async def order(context: ToolContext, item: str) -> str:
            "Order an item, once the buyer has seen its price."
            price = await context.memo("quote", lambda: shop.quote(item))
            if await context.ask(f"Buy it for {price}?", options=["yes", "no"]) == "no":
                return "The buyer declined."
            return await shop.buy(item, idempotency_key=context.call_id)

    Attributes:
        context: The host's object, from `open_runtime(context=...)`.
        call_id: The same after a restart, so it can serve as an idempotency key. A `recover` or `undo`
            function gets that of the call which it is about.
        run: Whose run this is: its session, lane, id and metadata.

    Notes:
        No wait is begun twice. If a task asks for a new wait while a stored answer is unclaimed, the tool is
        run again, up to ten times in four seconds. Only then are answers handed out in order.
    """

    def __init__(self, site: CallSite, call: OpenCall, run: RunInfo) -> None:
        self.run = run
        self.context: _Context = run.context
        self.call_id = call.undoes.call_id if call.undoes else call.id
        self._site = site
        self._call = call
        self._memos: dict[str, list[Any]] | None = None if call.has_memos else {}
        self._waits: Waits | None = None
        # What was asked about one interruption must not answer for the next, nor for the tool itself.
        self._wait_scope = f"doubt {call.doubts}: " if call.in_doubt else ""
        # These are sets that keep their order.
        self._files_read: dict[str, None] = {}
        self._files_changed: dict[str, None] = {}
        self._terminate = False
        # These take effect in the commit of the call's result.
        self._handoff: Transfer | None = None
        self._updates: list[documents.Update] = []
        self._changes: list[Change] = []
        self._open = True
        self._own_task = anyio.get_current_task().id

    @property
    def cwd(self) -> Path:
        """The lane's working directory, or else the agent's, or else the process's."""
        return self._site.cwd

    async def memo(self, key: str, compute: Callable[[], _T | Awaitable[_T]]) -> _T:
        """Return the JSON stored under `key` for this call; the first time, compute and commit it.

        Use it for an effect, or a value that could vary, ahead of a wait or in a tool that is replayed.
        A crash between the effect and the commit computes it again.

        Args:
            key: Names the value within this call.
            compute: Takes no argument and returns JSON. A plain function runs in a thread.

        Raises:
            UsageError: The value is not JSON.
        """
        key = keys.TOOL_MEMO_PREFIX + checked_name(key, "The key of a memo")
        memos = await self._read_memos()
        if key not in memos:
            await self._site.confirm_ownership()
            value = checked_json(await call_anywhere(compute), "The memo")
            await self._site.commit(lambda step, call: calls.keep_memo(step, call, key, value))
            memos[key] = [value]
        # The tool gets a copy, so that changing it does not change what a later `memo` returns.
        result: _T = checked_json(memos[key][0], "The memo")
        return result

    def progress(self, update: Any) -> None:
        """Show text or JSON to live subscribers. It is not stored."""
        update = checked_json(update, "The progress")
        if self._open:
            self._site.show_progress(update)

    def note_read(self, path: str | PathLike[str]) -> None:
        """Note a file that the call read, so that summaries keep listing it."""
        self._files_read[str(fspath(path))] = None

    def note_changed(self, path: str | PathLike[str]) -> None:
        """Note a file that the call changed."""
        self._files_changed[str(fspath(path))] = None

    def terminate(self) -> None:
        """End the run, as completed, once this round's results are in."""
        self._terminate = True

    def hand_off(self, agent: str) -> None:
        """Give the lane to the agent of this name, once this round's results are in.

        It takes effect with this call's result, unless that is an error. Of several in a round, the first to
        finish holds.

        Raises:
            UsageError: The runtime has no such agent, it has the lane already, or this is a background call.
        """
        self._handoff = self._site.transfer_to(checked_name(agent, "An agent's name"))

    def update(self, document: Document[_T], function: Callable[[_T], object]) -> None:
        """Change a document in the commit of this call's result, or not at all if that is an error.

        The function runs when the call ends, on the value as it is by then, so calls that run side by side
        lose no update. It may run more than once, so let it do nothing else.

        Args:
            document: The document to change.
            function: A plain function that changes the value that it is given, or returns a new one.
        """
        if not callable(function):
            raise UsageError(f"update() takes a function of the document's value, not {function!r:.80}.")
        self._updates.append((documents.checked_document(document), function))

    async def read(self, document: Document[_T]) -> _T:
        """Return a copy of a document's value on this lane, with this call's own updates applied.

        Raises:
            UsageError: What is stored does not fit the document's type.
        """
        name = documents.checked_document(document).name
        _, stored = await self._site.read(lambda view: read_document(view, self._site.lane, name))
        return documents.load(document, documents.updated(name, stored, self._updates))

    async def ask(
        self,
        question: str,
        *,
        options: Sequence[str] = (),
        multiple: bool = False,
        free_text: bool | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Ask a person, and return a string, or a list of them if `multiple`.

        The request shows in `Lane.pending`, and `Lane.answer` replies to it, from any process.

        Args:
            question: What the person is shown. It also identifies the question when the tool runs again.
            options: The answers to choose from.
            multiple: Whether several may be chosen.
            free_text: Whether other text is taken. By default, only when there are no `options`.
            timeout: Seconds to wait, which go on counting while no process is up.

        Raises:
            WaitExpired: Nobody answered in time.
        """
        if isinstance(options, str) or not all(isinstance(option, str) for option in options):
            raise UsageError("options must be a list of strings.")
        if not (checked_text(question, "The question") or "").strip() or (free_text is False and not options):
            raise UsageError("A question needs some text, and options or free text to answer with.")
        free = not options if free_text is None else bool(free_text)
        details = {"text": question, "options": tuple(options), "multiple": bool(multiple), "free_text": free}
        answer = await self._wait("question", timeout, details, **details)
        if "value" not in answer:
            raise WaitExpired("Nobody answered the question in time.")
        choices = [answer["value"]] if isinstance(answer["value"], str) else answer["value"]
        return choices if multiple else choices[0]

    async def wait_for_signal(self, name: str, *, timeout: float | None = None) -> Any:
        """Wait for the host's `Session.signal`, and return its value.

        A signal that was sent earlier, and that no call has taken, is returned at once.

        Args:
            name: The signal's name, within this session.
            timeout: Seconds to wait, which go on counting while no process is up.

        Raises:
            WaitExpired: The signal did not come in time.
        """
        answer = await self._wait("signal", timeout, None, text=checked_name(name, "The signal's name"))
        if "value" not in answer:
            raise WaitExpired(f"The signal {name!r} did not come in time.")
        return answer["value"]

    async def sleep(self, seconds: float) -> None:
        """Wait for some seconds, with a deadline that survives a restart.

        The run is "waiting" meanwhile. A deadline that passes while no process is up is met by the next one
        that resumes the session, such as a worker.
        """
        await self._wait("timer", checked_seconds(seconds, "The sleep") or 0, seconds)

    async def sleep_until(self, when: datetime | float) -> None:
        """Like `sleep`, but until a datetime or a Unix time. A naive datetime is local time."""
        deadline = when.timestamp() if isinstance(when, datetime) else when
        await self._wait("timer", max(0.0, deadline - time.time()), ["until", deadline])

    async def call(
        self, tool: Callable[..., Any] | str, args: dict[str, Any] | None = None
    ) -> ToolResultMessage:
        """Call another tool as the model would: validated, guarded, approved, and never twice by accident.

        The model sees only this tool's own result. If the inner call has to wait, this one parks as well.
        When it runs again, each call that it has made returns its stored result. So with `replay="safe"` and
        its effects in inner calls, a workflow is an ordinary function that survives a crash. Calls may be
        made from several tasks at once.

        Example:
            @tool(replay="safe")
            async def book_trip(context: ToolContext, city: str) -> str:
                "Book a flight and a hotel."
                flight = await context.call(book_flight, {"city": city})
                if flight.is_error:
                    return f"No flight: {flight.text}"
                return (await context.call(book_hotel, {"city": city})).text

        Args:
            tool: A `Tool`, which the agent need not have, or the name of one of the agent's.
            args: Its arguments. They must be the same each time that this tool runs, so put what varies in a
                `memo`. Do not make the call itself inside one.

        Returns:
            The result. A failure or a denial has `is_error`. If the call may still have taken effect, its
            `details` are `{"outcome": "unknown"}`.

        Raises:
            UsageError: There is no such tool, or this tool has taken another path than when it last ran.

        Notes:
            Calls from several tasks are told apart by their arguments. An inner call's id is the outer
            call's, a dot and a number. It has no entries. Its events have `parent_call`, and frames, traces
            and `lanework show` put it under its parent. If a person edits its arguments, a last block of the
            result says so.
        """
        in_order = anyio.get_current_task().id == self._own_task
        if not isinstance(args, dict | None):
            raise UsageError(f"args must be a dict, not {type(args).__name__}.")
        try:
            given = self._site.limits.checked_value(plain_json(args or {}), "The arguments")
        except UsageError:
            raise
        except ValueError as error:
            raise UsageError(f"The arguments are not JSON: {error}") from None
        return await self._site.call(tool, given, await self._read_memos(), in_order=in_order)

    async def delegate(self, agent: str, prompt: Content, *, timeout: float | None = None) -> RunResult:
        """Run one of the runtime's agents on a new lane. A failure is returned, with status "failed".

        The lane is made once, so after a crash the sub-agent goes on where it was.

        Args:
            agent: The agent's name.
            prompt: The whole task. The sub-agent sees nothing else of this conversation.
            timeout: Seconds, waits included, after which the sub-agent is aborted and this call times out.

        Raises:
            UsageError: The runtime has no such agent.
            LimitExceeded: Sub-agents are nested as deep as `Limits.agent_depth`.
        """
        checked_seconds(timeout, "timeout")
        self._site.check_can_delegate(agent)
        message = compose(prompt, self._site.limits)

        def begin(step: Step, call: OpenCall, wait_id: str) -> None:
            calls.delegate(step, call, wait_id, agent, message, timeout)

        answer = await self._answer("agent", agent, message, begin)
        result = await self._site.read(lambda view: read_result(view, answer["value"]))
        assert result is not None
        return self._site.with_output(result, agent)

    async def tool_result(self, call_id: str) -> ToolResultMessage | None:
        """Return the whole result of an earlier call on this lane, however it was cut for the model."""
        checked_name(call_id, "The call id")
        return await self._site.read(lambda view: find_tool_result(view, self._site.lane, call_id))

    def blocking(self, call: Awaitable[_T]) -> _T:
        """In a plain `def` tool, wait for one of the async methods: `ctx.blocking(ctx.ask("Sure?"))`."""

        async def wait() -> _T:
            # The tool's thread does nothing meanwhile, so the task that runs this stands in for it.
            self._own_task = anyio.get_current_task().id
            return await call

        return anyio.from_thread.run(wait)

    async def _wait(self, kind: str, timeout: float | None, content: Any, **details: Any) -> keys.WaitAnswer:
        checked_seconds(timeout, "timeout")

        def begin(step: Step, call: OpenCall, wait_id: str) -> None:
            calls.park(step, call, wait_id, kind, timeout, **details)

        return await self._answer(kind, details.get("text", ""), content, begin)

    async def _answer(self, kind: str, name: str, content: Any, begin: Begin) -> keys.WaitAnswer:
        in_own_task = anyio.get_current_task().id == self._own_task
        memos = await self._read_memos()
        if self._waits is None:
            self._waits = Waits(self._call, memos)
        stored = await self._waits.answer(
            kind, self._wait_scope + name, content, begin, in_own_task=in_own_task
        )
        answer: keys.WaitAnswer = checked_json(stored, "The answer")
        return answer

    async def _read_memos(self) -> dict[str, list[Any]]:
        if self._memos is None:
            stored = await self._site.read(lambda view: view.values(keys.MEMOS.under(self._call.id)))
            # Another of the tool's tasks may have read them meanwhile, and added one.
            if self._memos is None:
                self._memos = stored
        return self._memos

    def _close(self) -> None:
        self._open = False

    def _annotate(self, outcome: CallOutcome) -> CallOutcome:
        read, changed = self._files_read, self._files_changed
        if not (self._terminate or read or changed or self._handoff or self._changes):
            return outcome
        return evolve(
            outcome,
            terminate=self._terminate,
            files_read=tuple(read),
            files_changed=tuple(changed),
            handoff=self._handoff,
            changes=tuple(self._changes),
        )
