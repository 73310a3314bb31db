"""A session's inputs and runs, compared with its lanes, its tree and its events."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from attrs import evolve

from lanework.lanes._records.records import IN_QUEUE, Input, RunRecord
from lanework.lanes._records.state import Run
from lanework.providers import Usage
from lanework.runtime._core.checking.events import Log
from lanework.runtime._core.checking.lanes import Lanes
from lanework.runtime._core.checking.rows import SessionRows
from lanework.runtime._core.checking.tree import Tree
from lanework.runtime._store import blobs, metadata_index

# None stands for a record that cannot be read, which has been reported already.
Runs = dict[str, RunRecord | None]


def check_inputs(session: SessionRows, tree: Tree, log: Log, lanes: Lanes, runs: Runs) -> None:
    queued: Counter[str | None] = Counter()
    delivered_as: dict[str, str] = {}
    announced = dict(log.input_statuses)
    for body, *columns in session.select(
        "body, id, queue, request_id, status, kind, seq", "inputs", "seq, id"
    ):
        name, last_heard = columns[0], announced.pop(columns[0], None)
        queued[columns[1]] += 1
        if (item := session.decode(body, Input, f"the input {name!r}")) is None:
            continue
        session.note_blobs(blobs.input_holder(name), item.message)
        problems = list(_input_problems(item, tree, lanes, runs))
        queue = item.lane if item.status in IN_QUEUE else None
        if columns != [item.id, queue, item.request_id, item.status, item.kind, item.seq]:
            problems.append("is indexed otherwise than its record says")
        if item.entry_id:
            other = delivered_as.setdefault(item.entry_id, name)
            if other != name:
                problems.append(f"shares its entry {item.entry_id!r} with the input {other!r}")
        # An input that was delivered at once never entered the queue, so it has no events.
        if log.whole and item.status != (last_heard or "delivered"):
            problems.append(f"is {item.status}, but its events say {last_heard or 'nothing of it'}")
        for problem in problems:
            session.report(f"the input {name!r} {problem}")
    for name, status in announced.items():
        session.report(f"the input {name!r} is missing, though its events say {status}")
    for name, state in lanes.items():
        if state is not None and state.queued != queued[name]:
            session.report(f"the lane {name!r} counts {state.queued} queued inputs, not {queued[name]}")


def _input_problems(item: Input, tree: Tree, lanes: Lanes, runs: Runs) -> Iterator[str]:
    if item.lane not in lanes:
        yield f"belongs to the lane {item.lane!r}, which is missing"
    if item.status in IN_QUEUE and item.message is None:
        yield f"is {item.status}, but has lost its message"
    if item.status != "delivered" and item.entry_id is not None:
        yield f"is {item.status}, but was also delivered as {item.entry_id!r}"
    if item.status == "delivered" and not tree.has(item.entry_id or ""):
        yield f"was delivered as {item.entry_id!r}, which is not in the tree"
    if item.run_id is not None and item.run_id not in runs:
        yield f"went to the run {item.run_id!r}, which has no record"
    state = lanes.get(item.lane)
    if item.status == "queued" and state is not None and state.operation is None and state.lock is None:
        yield f"is queued on the idle lane {item.lane!r}, where nothing will take it"


def read_runs(session: SessionRows) -> Runs:
    runs: Runs = {}
    for name, status, body in session.select("id, status, body", "runs", "started, id"):
        record = runs[name] = session.decode(body, RunRecord, f"the run {name!r}")
        if record is None:
            continue
        is_found = record.kind != "run" or metadata_index.is_indexed(
            session.db, "run", session.key, name, record.started, record.metadata
        )
        if (record.id, record.status) != (name, status) or not is_found:
            session.report(f"the run {name!r} is indexed otherwise than its record says")
    return runs


def check_runs(session: SessionRows, tree: Tree, log: Log, lanes: Lanes, runs: Runs) -> None:
    for name, record in runs.items():
        if record is None:
            continue
        for problem in _run_problems(record, tree, log, lanes, runs):
            session.report(f"the run {name!r} {problem}")
    for name, state in lanes.items():
        operation = None if state is None else state.operation
        if operation is not None:
            record = runs.get(operation.id)
            if operation.id not in runs:
                session.report(f"the lane {name!r} is busy with {operation.id!r}, which has no record")
            elif record is not None and (record.lane, record.kind) != (name, operation.type):
                session.report(f"the lane {name!r} is busy with {operation.id!r}, whose record is another's")
    if log.whole and None not in lanes.values():
        _check_usage(session, log, lanes, runs)


def _run_problems(record: RunRecord, tree: Tree, log: Log, lanes: Lanes, runs: Runs) -> Iterator[str]:
    is_open = record.status in ("running", "waiting")
    if record.lane not in lanes:
        yield f"belongs to the lane {record.lane!r}, which is missing"
    elif (state := lanes[record.lane]) is not None:
        operation, status = state.operation, "over"
        if operation is not None and operation.id == record.id:
            is_waiting = isinstance(operation, Run) and operation.suspended == "waiting"
            status = "waiting" if is_waiting else "running"
        elif record.kind == "call" and is_open and state.tasks.total:
            status = "running"
        if status != (record.status if is_open else "over"):
            yield f"is recorded as {record.status}, but on the lane {record.lane!r} it is {status}"
    if is_open != (record.ended is None):
        yield f"is {record.status}, but has {'an' if is_open else 'no'} end time"
    if record.entry_id is not None and not tree.has(record.entry_id):
        yield f"ended at {record.entry_id!r}, which is not in the tree"
    if record.parent_id is not None and record.parent_id not in runs:
        yield f"comes from the run {record.parent_id!r}, which has no record"
    heard = log.run_statuses[record.id]
    expected = ["running"] if is_open else ["running", record.status]
    if log.whole and record.kind == "run" and heard != expected:
        yield f"is {record.status}, but its events say {', then '.join(heard) or 'nothing of it'}"


def _check_usage(session: SessionRows, log: Log, lanes: Lanes, runs: Runs) -> None:
    """Each line of the ledger counts for its own lane and run, and for those that the lane works for."""
    by_lane: defaultdict[str | None, Usage] = defaultdict(Usage)
    by_run: defaultdict[str | None, Usage] = defaultdict(Usage)
    for (lane, run), usage in log.usage.items():
        # The climb takes at most one step for each lane, in case damage made parents go round in a circle.
        for _ in lanes:
            by_lane[lane] += usage
            by_run[run] += usage
            state = lanes.get(lane or "")
            if state is None or state.parent is None:
                break
            lane, run = state.parent.lane, state.parent.run_id
    totals = {("run", name): (record.usage, by_run[name]) for name, record in runs.items() if record}
    for name, state in lanes.items():
        if state is not None:
            totals["lane", name] = state.usage, by_lane[name]
            if state.operation is not None:
                totals["run", state.operation.id] = state.operation.usage, by_run[state.operation.id]
    for (what, name), (stored, summed) in totals.items():
        # Costs are floats, whose sum depends on the order of adding.
        if evolve(stored, cost=None) != evolve(summed, cost=None):
            session.report(
                f"the usage of the {what} {name!r} ({stored.total:,} tokens) "
                f"differs from the ledger's ({summed.total:,})"
            )
