"""The listener that turns events into spans.

A run's span covers one stretch of work in this process, from a start or a resume to the end or the next
suspension. So a run that waits for days holds no span and no memory, and may go on anywhere.
"""

import threading
import time
from collections import Counter
from typing import Self

from attrs import Factory, define
from opentelemetry import propagate, trace
from opentelemetry.context import Context

from lanework.lanes import Event, Failure, MessageEntry, events
from lanework.providers import AssistantMessage, Message, UsageError
from lanework.runtime._support.request_events import RequestEvent
from lanework.runtime.otel import attributes
from lanework.runtime.otel.attributes import Attributes
from lanework.runtime.otel.spans import DraftSpan

# The open spans are capped because the end of some work is never heard here. A task may park, for example,
# and wake in another process.
_MAX_OPEN = 10_000

# Events that become notes on a span, with those of their fields that are no content.
_NOTES = {
    "retry_start": ("attempt", "delay"),
    "model_fallback": ("failed", "model"),
    "request_healed": ("model", "left_out"),
    "approval_requested": (),
    "approval_resolved": ("call_id", "approved", "rule"),
    "question_requested": (),
    "question_answered": ("call_id", "rule"),
    "client_tool_requested": (),
    "outcome_requested": (),
    "outcome_settled": ("call_id", "done", "rule"),
    "handoff": ("source", "target"),
    "run_abort": (),
    "operation_abort": (),
    "handler_error": ("handler",),
}
# Events that show that a run is being worked on here, even if it began elsewhere.
_SIGNS_OF_WORK = (events.MessageUpdate, events.MessageEnd, events.ToolStart, events.RunEnd)

# A session, and the id of an operation or a background task. Call ids are unique within a session only.
_Key = tuple[str, str | None]
_Beginning = events.RunStart | events.RunResume | events.RunAbort


def _outermost(call_id: str) -> str:
    """An inner call's id is that of its outer call, a dot and a number."""
    return call_id.partition(".")[0]


@define
class _Work:
    """An open run, compaction, navigation, undo or task."""

    span: DraftSpan
    # The work that this sub-agent's run is done for.
    above: _Key | None = None
    calls: dict[str, DraftSpan] = Factory(dict)
    compaction: DraftSpan | None = None
    reply: AssistantMessage | None = None
    unanswered: list[Message] = Factory(list)


class Tracing:
    """A listener that turns runs, requests and tool calls into OpenTelemetry spans.

    It sets up no exporter. Spans end on the event loop, so export them through a `BatchSpanProcessor`. A
    kill loses the spans that were open, and the resumed run gets a new one. As a context manager it closes
    itself.

    Example:
        with Tracing() as tracing:
            async with open_runtime("agents.db", agent, listeners=[tracing]) as runtime:
                lane = await (await runtime.session("demo")).lane()
                await lane.prompt("Hello")

    Args:
        tracer_provider: By default, the global one.
        content: Also record messages, tools' arguments and results, and the text of errors.

    Raises:
        UsageError: `content` is not True or False.

    Notes:
        Closing ends the spans of what stopped without an event: background tasks and compactions when the
        runtime closed, and everything after a storage fault.

        If a restart caught a run before its first step, or while its sub-agent worked, its next span is named
        "invoke_agent" without the agent. In the first case, that span begins a new trace.
    """

    def __init__(self, *, tracer_provider: trace.TracerProvider | None = None, content: bool = False) -> None:
        if not isinstance(content, bool):
            raise UsageError(f"content must be True or False, not {content!r:.80}.")
        self._tracer = trace.get_tracer("lanework", tracer_provider=tracer_provider)
        self._content = content
        self._open: dict[_Key, _Work] = {}
        # How many open sub-agents' runs each piece of work has.
        self._below: Counter[_Key] = Counter()
        # A decision comes just ahead of the resume that it causes, in the same commit.
        self._early: list[Event] = []
        self._early_runs: set[_Key] = set()
        self._lock = threading.Lock()

    def __call__(self, event: Event) -> None:
        with self._lock:
            if self._early and (self._early[0].session, self._early[0].time) != (event.session, event.time):
                self._flush_early()
            self._hear(event)

    def close(self) -> None:
        """End the spans whose work stopped without an event, as it does after a storage fault."""
        with self._lock:
            self._flush_early()
            for key in reversed(list(self._open)):
                self._suspend(key, time.time(), "close")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _hear(self, event: Event) -> None:
        key = event.session, event.run
        # One that is asked for, or written ahead of need, is an operation of its own and no part of a run.
        is_compaction = (event.run or "").startswith("compaction_")
        match event:
            case events.RunStart() | events.RunResume():
                self._begin_run(event)
            case events.RunAbort() if key not in self._open:
                self._begin_run(event)
                self._note(self._open[key].span, event)
            case events.RunSuspend():
                self._suspend(key, event.time, event.reason)
            case events.CompactionStart() if is_compaction:
                span = self._work(key, event, "compaction").span
                span.attributes["lanework.compaction.reason"] = event.reason
            case events.NavigationStart():
                self._work(key, event, "navigation")
            case events.CompactionEnd() if is_compaction:
                self._work(key, event, "compaction")
                self._end(key, event.time, event.status, event.failure)
            case events.NavigationEnd():
                self._work(key, event, "navigation")
                self._end(key, event.time, event.status, event.failure)
            case events.TaskEnd():
                self._end_task(event)
            case events.UsageRecorded(model=str()):
                self._request(event, self._open.get(key))
            case events.VoiceStart():
                self._work(key, event, "voice_call")
            case events.VoiceEnd():
                self._work(key, event, "voice_call").span.attributes |= attributes.of_usage(event.usage)
                self._end(key, event.time, event.status, event.failure)
            case events.UndoStart():
                self._work(key, event, "undo").span.attributes["lanework.undo.of_run"] = event.of_run
            case events.UndoEnd():
                self._work(key, event, "undo")
                self._end(key, event.time, event.status, None)
            case events.ToolStart() | events.ToolEnd() if (work := self._beside_runs(event)) is not None:
                self._hear_in(work, event)
            case _ if isinstance(event, RequestEvent) and (
                (task := (event.session, _outermost(event.request.call_id))) in self._open
            ):
                self._note(self._open[task].span, event)
                self._suspend(task, event.time, "waiting")
            case _ if key in self._open or isinstance(event, _SIGNS_OF_WORK):
                self._hear_in(self._work(key, event), event)
            case _ if event.run and (event.type in _NOTES or event.type in ("tool_end", "entry_added")):
                self._early.append(event)
                self._early_runs.add(key)

    def _beside_runs(self, event: events.ToolStart | events.ToolEnd) -> _Work | None:
        """Return the undo or the task that a call belongs to, unless it is a run's own."""
        key, starts = (event.session, event.run), isinstance(event, events.ToolStart)
        if event.undoes is not None:
            return self._work(key, event, "undo")
        if isinstance(event, events.ToolStart) and event.run == event.call_id:
            return self._open[self._task(event, event.call_id, event.name)]
        if event.parent_call is None:
            return None
        outermost = _outermost(event.parent_call)
        # A call of a run announces each of its starts. A task that goes on after a wait does not.
        is_in_run = key in self._open and outermost in self._open[key].calls
        if starts and not is_in_run:
            self._task(event, outermost, None)
        return self._open.get((event.session, outermost))

    def _hear_in(self, work: _Work, event: Event) -> None:
        match event:
            case events.RunEnd():
                work.span.attributes |= attributes.of_usage(event.usage)
                self._end((event.session, event.run), event.time, event.status, event.failure)
            case events.EntryAdded(entry=MessageEntry(message=message)):
                if self._content and not isinstance(message, AssistantMessage):
                    work.unanswered.append(message)
            case events.MessageEnd():
                work.reply = event.message
            case events.ToolStart():
                call = self._call(work, event, event.call_id, event.name)
                if self._content:
                    call.attributes["gen_ai.tool.call.arguments"] = attributes.as_json(event.args)
            case events.ToolEnd():
                self._call(work, event, event.result.call_id, event.result.name)
                self._end_call(work.calls.pop(event.result.call_id), event)
            case events.TaskStart():
                self._task(event, event.task_id, event.name)
            case events.CompactionStart():
                reason = {"lanework.compaction.reason": event.reason}
                work.compaction = self._draft("compaction", event, reason, work.span)
            case events.CompactionEnd():
                reason = {"lanework.compaction.reason": event.reason}
                span = work.compaction or self._draft("compaction", event, reason, work.span)
                work.compaction = None
                self._end_span(span, event.time, event.status, event.failure)
            case _ if event.type in _NOTES:
                self._note(work.span, event)

    # Runs and other operations

    def _draft(
        self, operation: str, event: Event, more: Attributes, parent: DraftSpan | None = None
    ) -> DraftSpan:
        return DraftSpan(
            self._tracer, operation, event.time, attributes.of_event(event) | more, parent or Context()
        )

    def _work(self, key: _Key, event: Event, operation: str = "invoke_agent") -> _Work:
        if key not in self._open:
            if len(self._open) >= _MAX_OPEN:
                self._suspend(next(iter(self._open)), event.time, "unknown")
            name = operation if operation == "invoke_agent" else None
            self._open[key] = _Work(self._draft(operation, event, {"gen_ai.operation.name": name}))
        return self._open[key]

    def _begin_run(self, event: _Beginning) -> None:
        work = self._work((event.session, event.run), event)
        span = work.span
        span.attributes |= attributes.of_event(event) | {
            "gen_ai.agent.name": event.agent,
            "lanework.run.resumed_after": event.after if isinstance(event, events.RunResume) else None,
        }
        carrier = {name: value for name, value in event.metadata.items() if isinstance(value, str)}
        span.parent = caller = propagate.extract(carrier, Context())
        if event.parent_call is not None:
            above, span.parent = self._call_above(event, event.parent_call, caller)
            self._set_above(work, above)

    def _set_above(self, work: _Work, above: _Key | None) -> None:
        if work.above is not None:
            self._below[work.above] -= 1
            if not self._below[work.above]:
                del self._below[work.above]
        if above is not None:
            self._below[above] += 1
        work.above = above

    def _call_above(self, event: _Beginning, call_id: str, caller: Context) -> tuple[_Key, DraftSpan]:
        """Find a sub-agent's call. After a wait or a restart, the sub-agent is the first to be heard of."""
        if (task := (event.session, call_id)) in self._open:
            return task, self._open[task].span
        key = event.session, event.parent_run
        if key not in self._open:
            span = self._work(key, event).span
            span.parent = caller
            span.attributes |= {"lanework.run.id": event.parent_run, "lanework.lane": None}
        above = self._open[key]
        if call_id not in above.calls:
            whose = {name: above.span.attributes[name] for name in ("lanework.run.id", "lanework.lane")}
            call = attributes.of_call(call_id, None) | whose
            above.calls[call_id] = self._draft("execute_tool", event, call, above.span)
        return key, above.calls[call_id]

    def _suspend(self, key: _Key, now: float, reason: str) -> None:
        if (work := self._open.get(key)) is None:
            return
        work.span.attributes["lanework.suspended"] = reason
        above = work.above
        self._end(key, now, "suspended", None)
        # The work above may have to be suspended too, since no event will say so: a run that only waits for
        # its sub-agent has none when the runtime closes, and a background task never has one.
        if above and above in self._open and not self._below[above]:
            calls = self._open[above].calls
            if not calls or (reason == "close" and len(calls) == 1):
                self._suspend(above, now, reason)

    def _end(self, key: _Key, now: float, status: str, failure: Failure | None) -> None:
        if key in self._early_runs:
            self._flush_early()
        work = self._open.pop(key)
        self._set_above(work, None)
        for span in filter(None, [*work.calls.values(), work.compaction]):
            self._end_span(span, now, "suspended", None)
        self._end_span(work.span, now, status, failure)

    def _end_span(self, span: DraftSpan, now: float, status: str, failure: Failure | None) -> None:
        span.attributes["lanework.status"] = status
        if failure is None:
            span.end(now, None, None)
        else:
            span.end(now, failure.kind, failure.message if self._content else None)

    def _note(self, span: DraftSpan, event: Event) -> None:
        fields = {name: getattr(event, name) for name in _NOTES[event.type]}
        if isinstance(event, RequestEvent):
            fields |= {"call_id": event.request.call_id, "tool": event.request.tool}
        noted = {f"lanework.{name}": value for name, value in fields.items()}
        if isinstance(event, events.RetryStart | events.ModelFallback | events.RequestHealed):
            noted["error.type"] = event.failure.kind
        span.note(f"lanework.{event.type}", event.time, noted)

    # Requests and calls

    def _request(self, event: events.UsageRecorded, work: _Work | None) -> None:
        turn = work if event.purpose == "turn" else None
        reply = turn.reply if turn and event.error is None else None
        found = attributes.of_request(event, reply)
        if turn is not None:
            turn.span.attributes |= attributes.of_model(event.model or "")
            if self._content:
                found["gen_ai.input.messages"] = attributes.as_input(turn.unanswered)
                found["gen_ai.output.messages"] = reply and attributes.as_output(reply)
            if reply is not None:
                turn.reply, turn.unanswered = None, []
        parent = None if work is None else work.span
        if work is not None and event.purpose == "summary":
            parent = work.compaction or parent
        span = self._draft(f"chat {found['gen_ai.request.model']}", event, found, parent)
        span.kind, span.began = trace.SpanKind.CLIENT, event.time - (event.duration or 0)
        if parent is not None and event.purpose != "side":
            # Work that began elsewhere is first heard of when its request is under way or over.
            parent.began = min(parent.began, span.began)
        if event.error == "cancelled":
            self._end_span(span, event.time, "aborted", None)
        else:
            span.attributes["lanework.status"] = "failed" if event.error else "completed"
            span.end(event.time, event.error)

    def _call(
        self, work: _Work, event: events.ToolStart | events.ToolEnd, call_id: str, name: str
    ) -> DraftSpan:
        """A call that is woken starts again, and keeps its span."""
        if call_id not in work.calls:
            parent = work.calls.get(event.parent_call or "", work.span)
            work.calls[call_id] = self._draft("undo" if event.undoes else "execute_tool", event, {}, parent)
        span = work.calls[call_id]
        span.attributes |= attributes.of_event(event) | attributes.of_call(call_id, name)
        if event.undoes is not None:
            # Whoever counts the calls of a tool that pays must not count its refunds with them.
            span.attributes |= {"gen_ai.operation.name": None, "lanework.undo.of_call": event.undoes}
        return span

    def _end_call(self, span: DraftSpan, event: events.ToolEnd) -> None:
        result = event.result
        if event.certainty != "known":
            span.attributes["lanework.certainty"] = event.certainty
        if self._content and not result.is_error:
            span.attributes["gen_ai.tool.call.result"] = result.text
        failure = Failure("tool_error", result.text) if result.is_error else None
        self._end_span(span, event.time, "failed" if failure else "completed", failure)

    def _task(self, event: Event, task_id: str, name: str | None) -> _Key:
        key, run = (event.session, task_id), self._open.get((event.session, event.run))
        if key not in self._open:
            span = self._work(key, event, "task").span
            span.attributes["gen_ai.tool.call.id"] = task_id
            span.parent = run.span if run else Context()
        if name is not None:
            self._open[key].span.attributes["gen_ai.tool.name"] = name
        return key

    def _end_task(self, event: events.TaskEnd) -> None:
        failure = Failure("tool_error", "") if event.status == "failed" else None
        status = "aborted" if event.status == "cancelled" else event.status
        self._end(self._task(event, event.task_id, event.name), event.time, status, failure)

    def _flush_early(self) -> None:
        """Their commit is over. If it resumed nothing, a call that was denied gets a span on its own."""
        early, self._early, self._early_runs = self._early, [], set()
        for event in early:
            if (work := self._open.get((event.session, event.run))) is not None:
                self._hear_in(work, event)
            elif isinstance(event, events.ToolEnd):
                call = attributes.of_call(event.result.call_id, event.result.name)
                self._end_call(self._draft("execute_tool", event, call), event)
