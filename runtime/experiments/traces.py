"""What a session's events say about its work."""

from attrs import Factory, define

from lanework.lanes import MessageEntry, events
from lanework.providers import AssistantMessage, Message, Usage
from lanework.runtime import Session
from lanework.runtime.experiments.forks import was_refused


@define
class Trace:
    """`end` is that of the main lane's last run. `seconds` leaves out the time that no process drove it."""

    started: bool = False
    end: events.RunEnd | None = None
    aborted_by: str | None = None
    messages: list[Message] = Factory(list)
    # By its request id, where each input is among the `messages`.
    inputs: dict[str, int] = Factory(dict)
    # A failure that left no run, as when a guard refused the input.
    stopped: tuple[str, str] | None = None
    usage: Usage = Usage()
    seconds: float = 0.0
    refused_tools: set[str] = Factory(set)

    @property
    def text(self) -> str:
        return next((each.text for each in reversed(self.messages) if isinstance(each, AssistantMessage)), "")

    @property
    def failure(self) -> tuple[str, str] | None:
        """The kind and the message."""
        if self.stopped is not None:
            return self.stopped
        if self.end is None or self.end.status == "completed":
            return None
        if self.end.failure is not None:
            return self.end.failure.kind, self.end.failure.message
        if self.aborted_by == "cell_timeout":
            return "cell_timeout", "The cell ran past its time limit."
        return "aborted", "The run was aborted."


async def read_trace(session: Session) -> Trace:
    trace = Trace()
    running: set[str | None] = set()
    before = 0.0
    for event in await session.past_events():
        is_main = event.lane == "main"
        if isinstance(event, events.RunStart | events.RunResume):
            running.add(event.run)
            if is_main:
                trace.started, trace.end = True, None
        elif running:
            trace.seconds += max(event.time - before, 0.0)
        before = event.time
        if isinstance(event, events.RunEnd | events.RunSuspend):
            running.discard(event.run)
            if is_main and isinstance(event, events.RunEnd):
                trace.end = event
        elif isinstance(event, events.RunAbort) and is_main:
            trace.aborted_by = event.reason
        elif isinstance(event, events.UsageRecorded):
            trace.usage += event.usage
        elif isinstance(event, events.EntryAdded) and isinstance(event.entry, MessageEntry):
            if is_main:
                if event.entry.request_id is not None:
                    trace.inputs[event.entry.request_id] = len(trace.messages)
                trace.messages.append(event.entry.message)
            if was_refused(message := event.entry.message):
                trace.refused_tools.add(getattr(message, "name", ""))
    return trace
