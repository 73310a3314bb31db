"""Committing a call's result together with its updates to documents."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import anyio
from attrs import evolve

from lanework.hooks.host_code import describe_error
from lanework.lanes._engine.jobs import Job
from lanework.lanes._queries.reading import read_document
from lanework.lanes._records.entries import DOCUMENT_PREFIX, CustomEntry
from lanework.lanes._records.state import OpenCall
from lanework.lanes._tools.documents import Update, updated
from lanework.lanes._transitions.outcomes import CallOutcome
from lanework.lanes._transitions.step import Step

Finish = Callable[[Step, OpenCall, CallOutcome], None]
# By a document's name: the entry that holds it, and its JSON in a list.
_Found = dict[str, tuple[str | None, list[Any]]]


async def finish_with_updates(
    job: Job, outcome: CallOutcome, updates: Sequence[Update], finish: Finish
) -> None:
    lane, names = job.lane, dict.fromkeys(document.name for document, _ in updates)

    def finish_if_current(found: _Found, outcome: CallOutcome, step: Step, call: OpenCall) -> bool:
        if any(step.state.documents.get(name) != entry_id for name, (entry_id, _) in found.items()):
            return False
        finish(step, call, outcome)
        return True

    # The tool has returned, so neither an abort nor a close may keep its result from being stored.
    with anyio.CancelScope(shield=True):
        async with lane.updating_documents:
            while True:
                found = await lane.engine.journal.read(
                    lane.session, lambda view: {name: read_document(view, lane.name, name) for name in names}
                )
                whole = _with_updates(job, outcome, found, updates)
                if await job.commit_call(partial(finish_if_current, found, whole)):
                    return


def _with_updates(job: Job, outcome: CallOutcome, found: _Found, updates: Sequence[Update]) -> CallOutcome:
    entries = []
    for name, (_, stored) in found.items():
        try:
            [data] = changed = updated(name, stored, updates)
            job.lane.engine.limits.checked_value(data, f"The document {name!r}")
        except Exception as error:
            why = f"The call ran, but its update of {name!r} failed, so no document was changed."
            return evolve(
                outcome, content=f"{why} {describe_error(error)}", is_error=True, certainty="unknown"
            )
        if changed != stored:
            entries.append(CustomEntry(kind=DOCUMENT_PREFIX + name, data=data))

    def append(step: Step) -> None:
        for entry in entries:
            step.append(entry)

    return evolve(outcome, changes=(*outcome.changes, append))
