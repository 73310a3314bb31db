"""A session's lanes: their tips, their open calls, and the values that those calls keep."""

from collections import Counter
from collections.abc import Container, Iterator
from typing import Any

from lanework.lanes._records import keys
from lanework.lanes._records.records import REQUEST_KINDS
from lanework.lanes._records.state import CallCounts, LaneState, OpenCall, Run, Talking
from lanework.providers import ToolResultMessage
from lanework.runtime._core.checking.rows import SessionRows
from lanework.runtime._core.checking.tree import Tree
from lanework.runtime._store import blobs, codec, metadata_index
from lanework.runtime._store.backend import Damaged

# None stands for a lane that cannot be read, which has been reported already.
Lanes = dict[str, LaneState | None]


def read_lanes(session: SessionRows) -> Lanes:
    lanes: Lanes = {}
    for name, has_work, wake_at, text in session.select("name, has_work, wake_at, state", "lanes", "name"):
        state = lanes[name] = session.decode(text, LaneState, f"the lane {name!r}")
        if state is None:
            continue
        if has_work != state.has_work:
            has = "has" if state.has_work else "has no"
            session.report(f"the lane {name!r} {has} work, but its has_work flag is {has_work}")
        if wake_at != state.wake_at:
            session.report(f"the lane {name!r} is indexed to wake at {wake_at}, not {state.wake_at}")
    return lanes


def check_lanes(session: SessionRows, tree: Tree, lanes: Lanes, runs: Container[str]) -> None:
    values, calls_by_lane = _read_values(session), _read_calls(session)
    for name in calls_by_lane.keys() - lanes.keys():
        session.report(f"the lane {name!r} has open calls, but is missing")
    for name, state in lanes.items():
        own = calls_by_lane.get(name, [])
        if state is None or None in own:
            continue
        for problem in (*_lane_problems(session, tree, state, lanes, runs), *_count_problems(state, own)):
            session.report(f"the lane {name!r} {problem}")
        for call in filter(None, own):
            for problem in _call_problems(tree, name, state, call, lanes, runs, values):
                session.report(f"the open call {call.id!r} of the lane {name!r} {problem}")
    if None in lanes.values() or any(None in own for own in calls_by_lane.values()):
        return
    calls = [call for own in calls_by_lane.values() for call in own if call]
    open_calls, waits = Counter(call.id for call in calls), {call.wait.id for call in calls if call.wait}
    for call_id in tree.calls:
        if call_id not in tree.results and call_id not in open_calls:
            session.report(f"the call {call_id!r} has no result, and no lane has it open")
        if open_calls[call_id] > 1:
            session.report(f"the call {call_id!r} is open more than once")
    for key, value in values.items():
        if key.startswith(keys.MEMOS.prefix):
            memo = key.removeprefix(keys.MEMOS.prefix)
            if memo.partition("/")[0] not in open_calls:
                session.report(f"the memo {memo!r} belongs to no open call")
        elif _is_undecided(value):
            request = key.removeprefix(keys.DECISIONS.prefix)
            if request not in waits:
                session.report(f"the request {request!r} is undecided, but no call waits for it")


def _read_calls(session: SessionRows) -> dict[str, list[OpenCall | None]]:
    """None stands for a call that cannot be read."""
    by_lane: dict[str, list[OpenCall | None]] = {}
    for lane, text, *columns in session.select(f"lane, body, {codec.CALL_COLUMNS}", "calls", "lane, id"):
        what = f"the open call {columns[1]!r} of the lane {lane!r}"
        call = session.decode(text, OpenCall, what)
        if call is not None and tuple(columns) != codec.call_columns(call):
            session.report(f"{what} is indexed otherwise than its record says")
        by_lane.setdefault(lane, []).append(call)
    return by_lane


def _count_problems(state: LaneState, calls: list[OpenCall | None]) -> Iterator[str]:
    in_round = in_background = CallCounts()
    for call in filter(None, calls):
        if call.task_of is None:
            in_round = in_round.counting(call, 1)
        else:
            in_background = in_background.counting(call, 1)
    if (state.round, state.tasks) != (in_round, in_background):
        yield "counts its open calls otherwise than they are"
    elif in_round.behind and in_round.behind == in_round.total:
        yield "has calls that wait for their turn behind nothing"
    deadlines = [call.deadline for call in calls if call and call.deadline is not None]
    if state.wake_at != min(deadlines, default=None):
        yield f"is to wake at {state.wake_at}, which is not the first deadline of its calls"


def _read_values(session: SessionRows) -> dict[str, Any]:
    """Every value must be JSON. Only the requests for a decision are kept, since others may be large."""
    values: dict[str, Any] = {}
    metadata = session.decode(session.metadata, dict[str, Any], "its metadata") or {}
    if not metadata_index.is_indexed(
        session.db, "session", session.key, str(session.id), session.created, metadata
    ):
        session.report("its metadata is not all in the index")
    for key, text in session.select("key, value", "session_values", "key"):
        try:
            value = codec.load(text)
            if key.startswith((keys.TASK_RESULTS.prefix, keys.VOICE_AUDIO.prefix)):
                session.note_blobs(blobs.value_holder(key), codec.decode(text, ToolResultMessage))
        except Damaged as error:
            session.report(f"the value {key!r} cannot be read: {error}")
        else:
            values[key] = value if key.startswith(keys.DECISIONS.prefix) else None
    return values


def _is_undecided(request: Any) -> bool:
    return isinstance(request, dict) and "answer" not in request


def _lane_problems(
    session: SessionRows, tree: Tree, state: LaneState, lanes: Lanes, runs: Container[str]
) -> Iterator[str]:
    if state.tip is not None and not tree.has(state.tip):
        yield f"has its tip at {state.tip!r}, which is not in the tree"
    elif state.replies != (counted := tree.replies_up_to(state.tip)):
        yield f"counts {state.replies} replies on its branch, not {counted}"
    run = state.operation
    if isinstance(run, Run) and run.reply is not None and not tree.leads_to(run.reply, state.tip):
        yield f"has a run whose last reply {run.reply!r} is not on its branch"
    if (state.driver or 0) > session.epoch:
        yield f"is driven under the epoch {state.driver}, but the session has only reached {session.epoch}"
    if state.last_run is not None and state.last_run not in runs:
        yield f"names the last run {state.last_run!r}, which has no record"
    if state.parent is not None and not (state.parent.lane in lanes and state.parent.run_id in runs):
        yield f"works for the run {state.parent.run_id!r} of the lane {state.parent.lane!r}, which is missing"


def _call_problems(
    tree: Tree,
    lane: str,
    state: LaneState,
    call: OpenCall,
    lanes: Lanes,
    runs: Container[str],
    values: dict[str, Any],
) -> Iterator[str]:
    run = state.operation
    if not call.is_the_models:
        if keys.TASK_RESULTS.of(call.id).name in values:
            yield "already has a result"
        if (call.task_of or (run.id if run else "")) not in runs:
            yield "belongs to no run"
    elif call.task_of is None and isinstance(run, Talking):
        if call.id not in tree.calls or call.is_late != (call.id in tree.results):
            yield "does not match the entries of its voice call"
    elif call.task_of is None:
        if not isinstance(run, Run) or not run.replied or tree.calls.get(call.id, "") != run.reply:
            yield "is not among the calls of its run's last reply"
        if call.id in tree.results:
            yield f"already has the result {tree.results[call.id]}"
    elif call.id not in tree.results or call.task_of not in runs:
        yield "is a background task that no run accepted"
    elif keys.ENDED_TASKS.of(call.id).name in values:
        yield "is a background task that has already ended"
    if (call.status == "parked") != (call.wait is not None):
        yield f"is {call.status}, but waits for {'something' if call.wait else 'nothing'}"
    if call.wait and call.wait.kind in REQUEST_KINDS:
        if not _is_undecided(values.get(keys.DECISIONS.of(call.wait.id).name)):
            yield f"waits for {call.wait.id!r}, which is missing or already decided"
    elif (name := call.child_lane) is not None:
        child = lanes.get(name)
        parent = child.parent if child else None
        if name not in lanes or (child and not (parent and (parent.lane, parent.call_id) == (lane, call.id))):
            yield f"waits for the lane {name!r}, which does not work for it"
        elif child and not call.cancelled and call.child_stalled != child.is_stalled:
            yield f"is wrong about whether the lane {name!r} is waiting"
