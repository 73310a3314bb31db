"""Listing runs, newest first."""

import contextlib
import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

from attrs import evolve

from lanework.lanes._queries.reading import is_undriven
from lanework.lanes._records.errors import NotFound
from lanework.lanes._records.records import RunRecord
from lanework.runtime._store import metadata_index
from lanework.runtime._store.backend import Connection, Damaged
from lanework.runtime._store.codec import decode
from lanework.runtime._store.index_ranges import IndexRange, narrowest
from lanework.runtime._store.session_view import SessionView


def list_runs(
    db: Connection,
    *,
    session: str | None,
    status: str | None,
    metadata: dict[str, Any],
    after: RunRecord | str | None,
    limit: int,
    profile: str | None = None,
) -> list[RunRecord]:
    """A run that cannot be read is left out, so that it does not hide the others. `check` reports it."""
    bodies = _candidates(db, session, status, metadata, _position(db, after))

    def matching() -> Iterator[RunRecord]:
        for body in bodies:
            with contextlib.suppress(Damaged):
                run = decode(body, RunRecord)
                is_wanted = run.kind == "run" and profile in (None, run.profile or "default")
                if is_wanted and metadata_index.has_metadata(run.metadata, metadata):
                    yield run if run.ended is not None else _as_it_stands(db, run)

    return list(islice((run for run in matching() if status in (None, run.status)), limit))


def _position(db: Connection, after: RunRecord | str | None) -> tuple[float, str]:
    if after is None:
        return math.inf, ""
    if isinstance(after, RunRecord):
        return after.started, after.id
    for (started,) in db.rows("SELECT started FROM runs WHERE id = ?", after):
        return started, after
    raise NotFound(f"There is no run {after!r} to list after.")


def _candidates(
    db: Connection,
    session: str | None,
    status: str | None,
    metadata: dict[str, Any],
    before: tuple[float, str],
) -> Iterator[str]:
    """The stored runs that may match, found by whichever filter leaves the fewest."""
    session_key = None
    ranges = []
    if session is not None:
        session_key = SessionView(db, session).row.key
        ranges.append(IndexRange("runs", "session = ?", (session_key,)))
    if status not in (None, "completed"):
        # A killed process cannot store that its run was interrupted, so such a run is stored as running.
        stored_status = "running" if status == "interrupted" else status
        # The index leaves out completed runs, and is used only if the query says so too.
        ranges.append(IndexRange("runs", "status <> 'completed' AND status = ?", (stored_status,)))
    ranges += metadata_index.ranges("run", metadata)
    rows = _rows_in(db, narrowest(db, ranges or [IndexRange("runs", "TRUE")]), before)
    return (body for key, body in rows if session_key in (None, key))


def _rows_in(db: Connection, rows: IndexRange, before: tuple[float, str]) -> Iterator[tuple[int, str]]:
    """The session's key and the body of each run in the range, newest first."""
    if rows.table == "runs":
        yield from db.stream(
            f"SELECT session, body FROM runs WHERE {rows.condition} AND (started, id) < (?, ?)"
            " ORDER BY started DESC, id DESC",
            *rows.parameters,
            *before,
        )
    else:
        for key in metadata_index.candidates(db, rows, before):
            yield from db.rows("SELECT session, body FROM runs WHERE session = ? AND id = ?", *key)


def _as_it_stands(db: Connection, run: RunRecord) -> RunRecord:
    """An unfinished run's record is not rewritten at each step, so its lane and its owner know better."""
    view = SessionView(db, run.session)
    state = view.lane(run.lane)
    if state is not None and state.operation is not None:
        run = evolve(run, usage=state.operation.usage)
    if run.status == "running" and (state is None or is_undriven(view, state)):
        return evolve(run, status="interrupted")
    return run
