"""The calls that tools and the host have made. They have no entries, so they are read from the events."""

from collections import defaultdict
from collections.abc import Iterator

from lanework.lanes import Event, events
from lanework.providers import to_json
from lanework.runtime import Runtime, Session
from lanework.runtime.cli.output import Line
from lanework.runtime.cli.text import counted
from lanework.runtime.cli.transcript import Json, call_line, result_line

_MOST_SHOWN = 20


class OwnCalls:
    """`calls` has each one as JSON, in the order that they began. `parent_call` is None on the host's."""

    def __init__(self, *, full: bool) -> None:
        self.calls: dict[str, Json] = {}
        self._by_parent: defaultdict[str | None, list[Json]] = defaultdict(list)
        self._full = full

    async def read(self, runtime: Runtime, session: Session, lane: str, *, since: float | None) -> None:
        """With `since`, a Unix time, the runs that had ended before then are not read."""
        after = 0 if since is None else await _last_event_before(runtime, session, lane, since)
        while page := await session.past_events(after=after, limit=1000):
            after = page[-1].seq or after
            for event in page:
                if event.lane == lane:
                    self._take(event)

    def lines_below(self, call_id: str | None) -> Iterator[Line]:
        """The calls that this one made, or with None those that the host did."""
        made = self._by_parent.get(call_id, [])
        shown = made if self._full else made[-_MOST_SHOWN:]
        if hidden := len(made) - len(shown):
            yield Line(f"  … {counted(hidden, 'earlier call')}, which --full shows", "faint")
        for each in shown:
            lines = [call_line(each["name"], each["args"] or {}, self._full), *self.lines_below(each["id"])]
            if call_id is None:
                lines[0] = Line(f"{lines[0].text} [{each['id']}]", "tool")
            if each["result"] is not None:
                lines.append(result_line(each["result"], self._full))
            for line in lines:
                yield Line("  " + line.text.replace("\n", "\n  "), line.style)

    def _take(self, event: Event) -> None:
        if isinstance(event, events.ToolStart) and (event.parent_call or event.run == event.call_id):
            self._call(event.call_id, event.name, event.parent_call)["args"] = dict(event.args)
        elif isinstance(event, events.ToolEnd) and (event.parent_call or event.run == event.result.call_id):
            result = event.result
            self._call(result.call_id, result.name, event.parent_call)["result"] = to_json(result)
        elif isinstance(event, events.ApprovalRequested):
            # One that waits or was denied has not started. An inner call's id is its parent's and a number.
            request, parent = event.request, event.request.call_id.rpartition(".")[0] or None
            if parent or event.run == request.call_id:
                self._call(request.call_id, request.tool, parent)["args"] = dict(request.args)

    def _call(self, call_id: str, name: str, parent: str | None) -> Json:
        if call_id not in self.calls:
            made = {"id": call_id, "parent_call": parent, "name": name, "args": None, "result": None}
            self.calls[call_id] = made
            self._by_parent[parent].append(made)
        return self.calls[call_id]


async def _last_event_before(runtime: Runtime, session: Session, lane: str, time: float) -> int:
    after = None
    while page := await runtime.runs(session=session.id, after=after):
        after = page[-1]
        for run in page:
            if run.lane == lane and run.started <= time:
                return run.events_after
    return 0
