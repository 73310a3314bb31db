"""All that needs a person, across sessions. The cost follows what is listed, not the number of sessions."""

import contextlib
import math
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from attrs import evolve, frozen

from lanework.lanes._records import keys
from lanework.lanes._records.records import Pending, RunRecord
from lanework.lanes._records.state import OpenCall
from lanework.providers import UsageError
from lanework.runtime._store import metadata_index
from lanework.runtime._store.backend import Connection, Damaged
from lanework.runtime._store.codec import decode
from lanework.runtime._store.session_view import SessionView

InboxKind = Literal["approval", "question", "tool", "outcome", "failure"]


@frozen(kw_only=True)
class InboxItem:
    """A request that waits for someone, or a failed run that nothing has followed.

    Attributes:
        kind: The request's kind, or "failure".
        session: The session's id. `name` and `metadata` are the session's too.
        lane: The lane on which to decide or to continue. It may be a sub-agent's.
        time: The Unix time at which the call began to wait, or the run failed.
        request: What the call waits for, unless this is a failure.
        run: The run, if this is a failure.
        cursor: Its place in the list, which `after` takes even once the item has gone.
    """

    kind: InboxKind
    session: str
    name: str | None
    metadata: dict[str, Any]
    lane: str
    time: float
    request: Pending | None = None
    run: RunRecord | None = None
    cursor: str


class Place(NamedTuple):
    """Where a page ended. All requests come before the failures."""

    part: str = "request"
    time: float = -math.inf
    id: str = ""

    @classmethod
    def of(cls, cursor: object) -> "Place":
        with contextlib.suppress(ValueError):
            part, time, id = str(cursor).split(":", 2)
            if part in ("request", "failure") and id.isprintable() and math.isfinite(float(time)):
                return cls(part, float(time), id)
        raise UsageError(f"after must be an item of the inbox or its cursor, not {cursor!r:.80}.")

    @property
    def cursor(self) -> str:
        return f"{self.part}:{self.time!r}:{self.id}"


def list_inbox(
    db: Connection, kinds: Collection[str], metadata: dict[str, Any], after: Place, limit: int
) -> list[InboxItem]:
    """An item that cannot be read is left out, so that it does not hide the others. `check` reports it."""
    parts = []
    if after.part == "request":
        parts.append(_requests(db, kinds, metadata, after))
        after = Place("failure", math.inf)
    if "failure" in kinds:
        parts.append(_failures(db, metadata, after))
    return list(islice(chain(*parts), limit))


def _requests(
    db: Connection, kinds: Collection[str], metadata: dict[str, Any], after: Place
) -> Iterator[InboxItem]:
    sql = (
        "SELECT s.id, s.metadata, c.asked, c.id, c.awaited, c.body FROM calls c CROSS JOIN sessions s"
        " WHERE s.key = c.session AND c.asked IS NOT NULL AND (c.asked, c.id) > (?, ?) ORDER BY c.asked, c.id"
    )
    for session, stored, asked, call_id, awaited, body in db.stream(sql, after.time, after.id):
        kind = awaited.partition(":")[0]
        with contextlib.suppress(Damaged):
            if kind not in kinds or not _matches(stored, metadata):
                continue
            call = decode(body, OpenCall)
            if call.wait is not None:
                item = _item(SessionView(db, session), kind, call.wait.lane, Place("request", asked, call_id))
                yield evolve(item, request=evolve(call.wait, args=call.args))


def _failures(db: Connection, metadata: dict[str, Any], after: Place) -> Iterator[InboxItem]:
    # The index leaves out completed runs, and is used only if the query says so too. Most old failures have
    # been followed by another run, and the LIKE passes over those without decoding their lanes.
    sql = (
        "SELECT s.id, s.metadata, r.body FROM runs r CROSS JOIN sessions s WHERE s.key = r.session"
        " AND r.status <> 'completed' AND r.status = 'failed' AND (r.started, r.id) < (?, ?)"
        " AND EXISTS (SELECT 1 FROM lanes l WHERE l.session = r.session AND l.state LIKE '%' || r.id || '%')"
        " ORDER BY r.started DESC, r.id DESC"
    )
    for session, stored, body in db.stream(sql, after.time, after.id):
        with contextlib.suppress(Damaged):
            if not _matches(stored, metadata):
                continue
            run = decode(body, RunRecord)
            view = SessionView(db, session)
            lane = view.lane(run.lane)
            # A sub-agent's failure is a tool's result, which its parent has dealt with.
            if lane is not None and lane.last_run == run.id and lane.parent is None:
                item = _item(view, "failure", run.lane, Place("failure", run.started, run.id))
                yield evolve(item, run=run, time=run.ended or run.started)


def _matches(stored: str, wanted: dict[str, Any]) -> bool:
    return not wanted or metadata_index.has_metadata(decode(stored, dict[str, Any]), wanted)


def _item(view: SessionView, kind: InboxKind, lane: str, place: Place) -> InboxItem:
    return InboxItem(
        kind=kind,
        session=view.session,
        name=view.value(keys.NAME),
        metadata=view.metadata,
        lane=lane,
        time=place.time,
        cursor=place.cursor,
    )
