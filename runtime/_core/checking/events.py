"""A session's events: their numbers, and what they say became of inputs, runs and tokens."""

import functools
from collections import defaultdict

from attrs import Factory, define

from lanework.lanes import Entry, MessageEntry, events
from lanework.lanes._records import keys
from lanework.providers import ToolResultMessage, Usage
from lanework.runtime._core.checking.rows import SessionRows
from lanework.runtime._core.checking.tree import Tree
from lanework.runtime._store import codec
from lanework.runtime._store.backend import Damaged


@define
class Log:
    """When it is not `whole`, other records are not compared with it: they would all seem wrong."""

    whole: bool = True
    input_statuses: dict[str, str] = Factory(dict)
    # "running" for its start, then the status of each end.
    run_statuses: defaultdict[str | None, list[str]] = Factory(lambda: defaultdict(list))
    usage: defaultdict[tuple[str | None, str | None], Usage] = Factory(lambda: defaultdict(Usage))

    def add(self, event: events.Event) -> None:
        match event:
            case events.QueueUpdate():
                self.input_statuses[event.input_id] = event.status
            case events.RunStart():
                self.run_statuses[event.run].append("running")
            case events.RunEnd():
                self.run_statuses[event.run].append(event.status)
            case events.UsageRecorded():
                self.usage[event.lane, event.run] += event.usage


def read_log(session: SessionRows, tree: Tree) -> Log:
    log, earlier_problems, last = Log(), len(session.problems), 0

    @functools.lru_cache(maxsize=4)
    def entry_at(place: int | str) -> Entry:
        if isinstance(place, int):
            return tree.read(place)
        sql = "SELECT value FROM session_values WHERE session = ? AND key = ?"
        for (text,) in session.db.rows(sql, session.key, keys.TASK_RESULTS.of(place).name):
            return MessageEntry(message=codec.decode(text, ToolResultMessage))
        raise Damaged(f"the result of the call {place} is missing")

    for last_seq, time, body in session.select("last_seq, time, body", "events", "last_seq"):
        try:
            row = codec.decode_events(str(session.id), last_seq, time, body, entry_at)
        except (Damaged, TypeError, ValueError, LookupError) as error:
            session.report(f"the events up to number {last_seq} cannot be read: {error}")
        else:
            if (first := last_seq - len(row) + 1) != last + 1:
                session.report(f"event numbers jump from {last} to {first}")
            for event in filter(None, row):
                log.add(event)
        last = last_seq
    if last != session.event_seq:
        session.report(f"its last event has the number {last}, but it has counted {session.event_seq}")
    log.whole = len(session.problems) == earlier_problems
    return log
