"""Bringing a database of an earlier format up to date. Each store's `schema.py` has the SQL for that.

What SQL cannot do is done here, on plain JSON, so that it does not change along with today's records.
A row that does not decode is left as it is: it fails its own session later, and must not stop the upgrade.
"""

import contextlib
import functools
import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lanework.lanes._records.errors import StorageError
from lanework.providers.encoding import dumps
from lanework.runtime._store import blobs, metadata_index
from lanework.runtime._store.backend import Connection, process_of

_log = logging.getLogger("lanework")
_PAUSE_SECONDS = 0.05
# What reading JSON of the wrong shape raises.
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_Json = dict[str, Any]
# How format 1 worded the results that format 2 marks with the cause "accident".
_ACCIDENTS = (
    "Not run: the run ended",
    "Cancelled before it finished",
    "Cancelled, but it could not be stopped",
    "Interrupted, outcome unknown",
    "The call ran, but its result is withheld",
    "Blocked: this session is read-only",
)


class StillDriven(Exception):
    """An older runtime is in the middle of a run. The upgrade would keep it from storing its step."""


def migrate(
    db: Connection, version: int, migrations: Sequence[str], run_script: Callable[[str], object]
) -> None:
    """Take the database from `version` to the last format, or raise `StillDriven`.

    The caller has begun a transaction, and holds a lock that keeps every other runtime from committing.
    """
    if 0 < version < len(migrations):
        _require_no_driver(db)
    for new_format, script in enumerate(migrations[version:], version + 1):
        run_script(script)
        if new_format == 2:
            _move_calls_and_partials(db)
            _split_signals(db)
            _move_images(db)
            _mark_accidents(db)
            _index_metadata(db)


def _require_no_driver(db: Connection) -> None:
    owners = [owner for (owner,) in db.rows("SELECT DISTINCT owner FROM sessions WHERE owner IS NOT NULL")]
    if alive := [process_of(owner) for owner in owners if db.is_alive(owner)]:
        raise StillDriven(", ".join(sorted(alive)))


def when_undriven(upgrade: Callable[[], None], name: str, timeout: float) -> None:
    """Call `upgrade` until it no longer raises `StillDriven`, for at most `timeout` seconds."""
    deadline, has_warned = time.monotonic() + timeout, False
    while True:
        try:
            upgrade()
            return
        except StillDriven as drivers:
            why = (
                f"{name} needs an upgrade, but an older Lanework is driving its sessions (process {drivers})."
            )
        if time.monotonic() >= deadline:
            raise StorageError(
                f"{why} Nothing was changed. Stop that process, or let it finish, and try again."
            )
        if not has_warned:
            _log.warning("%s Waiting up to %g seconds for it to finish.", why, timeout)
            has_warned = True
        time.sleep(_PAUSE_SECONDS)


def _move_calls_and_partials(db: Connection) -> None:
    """Format 1 kept a lane's open calls inside its record, and an unfinished reply as one value."""

    @functools.lru_cache(maxsize=1)
    def lanes_of(session: int) -> dict[str, str]:
        return dict(db.rows("SELECT name, state FROM lanes WHERE session = ?", session))

    sql = """SELECT session, name FROM lanes WHERE state LIKE '%"calls":%' OR state LIKE '%"has_partial":%'"""
    for session, name in db.rows(f"{sql} ORDER BY session"):
        try:
            state = json.loads(lanes_of(session)[name])
            calls = _counted_calls(state, lanes_of(session))
            rows = [_call_row(call) for call in calls]
            run = state.get("operation") or {}
            had_partial = run.pop("has_partial", False)
        except _DAMAGE:
            continue
        if had_partial:
            _move_partial(db, session, name, run)
        for row in rows:
            db.write(
                "INSERT INTO calls (session, lane, runnable, id, behind, deadline, awaited, asked, body)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(session, name, *row),
            )
        db.write("UPDATE lanes SET state = ? WHERE session = ? AND name = ?", dumps(state), session, name)


def _counted_calls(state: _Json, lanes: dict[str, str]) -> list[_Json]:
    """Take the calls out of a lane's record, leave their counts in it, and return them."""
    calls: list[_Json] = state.pop("calls", [])
    is_first, is_held_up = True, False
    for position, call in enumerate(calls):
        call.update(position=position, waits_by_order=True)
        if "task_of" not in call:
            is_held_up = is_held_up or (call.get("sequential", False) and not is_first)
            if is_held_up and "status" not in call:
                call["status"] = "behind"
            is_first, is_held_up = False, is_held_up or call.get("sequential", False)
        wait = call.get("wait") or {}
        if call.get("fixed") and not call.get("ran") and call.get("status") != "started":
            # Only a request for approval fixes the arguments of a call that has not begun.
            call["approvals"] = 1
        if wait.get("kind") == "agent":
            child = json.loads(lanes[wait["text"]])
            _counted_calls(child, lanes)
            call["child_stalled"] = _is_stalled(child)
        if (deadline := wait.get("deadline")) is not None:
            state["wake_at"] = min(deadline, state.get("wake_at", deadline))
        counts = state.setdefault("tasks" if "task_of" in call else "round", {})
        for count in _counts_for(call):
            counts[count] = counts.get(count, 0) + 1
        state["next_position"] = position + 1
    return calls


def _counts_for(call: _Json) -> Iterator[str]:
    if "wait" not in call:
        yield "behind" if call.get("status") == "behind" else "runnable"
    elif call["wait"]["kind"] != "agent":
        yield "parked"
    else:
        yield "stalled" if call["child_stalled"] and "cancelled" not in call else "delegating"
    if "cancelled" in call:
        yield "cancelled"
    if call.get("cancelled") == "abort":
        yield "aborted"
    if "wait" in call and call["wait"]["kind"] == "timer":
        yield "sleeping"


def _is_stalled(state: _Json) -> bool:
    if "operation" in state:
        return bool(state["operation"].get("suspended") == "waiting")
    return not {"runnable", "delegating"} & state.get("tasks", {}).keys()


def _call_row(call: _Json) -> tuple[Any, ...]:
    status, wait, awaited = call.get("status", "ready"), call.get("wait") or {}, None
    if wait.get("kind") in ("approval", "question"):
        awaited = f"{wait['kind']}:{wait['id']}"
        # Format 1 did not store when it was asked.
        call["asked"] = time.time()
    elif wait.get("kind") == "signal":
        awaited = f"signal:{wait['text']}"
    behind = call["position"] if status == "behind" else None
    return (
        int(status in ("ready", "started")),
        call["id"],
        behind,
        wait.get("deadline"),
        awaited,
        call.get("asked"),
        dumps(call),
    )


def _move_partial(db: Connection, session: int, lane: str, run: _Json) -> None:
    sql = "SELECT value FROM session_values WHERE session = ? AND key = ?"
    for (text,) in db.rows(sql, session, f"partial/{lane}"):
        with contextlib.suppress(*_DAMAGE):
            message = json.loads(text)
            deltas = [
                {
                    "kind": block["type"],
                    "index": index,
                    "text": block.get("text") or block.get("malformed") or "",
                    "name": block.get("name", ""),
                }
                for index, block in enumerate(message["content"])
            ]
            piece = {"model": message.get("model", ""), "deltas": deltas}
            db.write(
                "UPDATE session_values SET key = ?, value = ? WHERE session = ? AND key = ?",
                *(f"partial/{run['id']}/0", dumps(piece), session, f"partial/{lane}"),
            )
            run["partial_pieces"] = 1


def _split_signals(db: Connection) -> None:
    """Format 1 kept all of a signal's unclaimed values in one list."""
    where = "key >= 'signal/' AND key < 'signal0'"
    for (session, key), values in _each_row(db, "session_values", ("session", "key"), "value", where):
        if not isinstance(values, list):
            continue
        name = key.removeprefix("signal/")
        for number, value in enumerate(values):
            db.write(
                "INSERT INTO session_values (session, key, value) VALUES (?, ?, ?)",
                *(session, f"signal_value/{number}/{name}", dumps([value])),
            )
        sql = "UPDATE session_values SET value = ? WHERE session = ? AND key = ?"
        db.write(sql, dumps({"end": len(values)}), session, key)


def _move_images(db: Connection) -> None:
    """Format 1 kept images inside their messages."""
    places: list[tuple[str, str, str, str, Callable[[Any], str]]] = [
        ("entries", "seq", "body", "TRUE", blobs.entry_holder),
        ("inputs", "id", "body", "TRUE", blobs.input_holder),
        ("session_values", "key", "value", "key >= 'result/' AND key < 'result0'", blobs.value_holder),
    ]
    for table, key, column, condition, holder in places:
        where = f"""{condition} AND {column} LIKE '%"type":"image"%'"""
        for (session, name), record in _each_row(db, table, ("session", key), column, where):
            try:
                message = record if table == "session_values" else record["message"]
                images = [(block, block["data"]) for block in message["content"] if block["type"] == "image"]
            except _DAMAGE:
                continue
            for image, data in images:
                image["data"] = blobs.put_aside(db, session, holder(name), str(data))
            if images:
                sql = f"UPDATE {table} SET {column} = ? WHERE session = ? AND {key} = ?"
                db.write(sql, dumps(record), session, name)


def _mark_accidents(db: Connection) -> None:
    where = """body LIKE '%"is_error":true%'"""
    for key, entry in _each_row(db, "entries", ("session", "seq"), "body", where):
        with contextlib.suppress(*_DAMAGE):
            result = entry["message"]
            if result["is_error"] and result["content"][0]["text"].startswith(_ACCIDENTS):
                body = dumps(entry | {"cause": "accident"})
                db.write("UPDATE entries SET body = ? WHERE session = ? AND seq = ?", body, *key)


def _index_metadata(db: Connection) -> None:
    sql = "SELECT key, id, created, metadata FROM sessions WHERE id IS NOT NULL AND metadata != '{}'"
    for key, session_id, created, text in db.stream(sql):
        with contextlib.suppress(*_DAMAGE):
            metadata_index.add(db, "session", key, session_id, created, json.loads(text))
    sql = """SELECT session, id, started, body FROM runs WHERE body LIKE '%"metadata":%'"""
    for key, run_id, started, text in db.stream(sql):
        with contextlib.suppress(*_DAMAGE):
            if (run := json.loads(text)).get("kind", "run") == "run":
                metadata_index.add(db, "run", key, run_id, started, run["metadata"])


def _each_row(
    db: Connection, table: str, keys: tuple[str, str], column: str, where: str
) -> Iterator[tuple[Any, Any]]:
    """The keys and the JSON of each matching row. They are read one at a time, since each may be large."""
    for key in db.rows(f"SELECT {', '.join(keys)} FROM {table} WHERE {where} ORDER BY 1, 2"):
        [(text,)] = db.rows(f"SELECT {column} FROM {table} WHERE {keys[0]} = ? AND {keys[1]} = ?", *key)
        try:
            data = json.loads(text)
        except _DAMAGE:
            continue
        yield key, data
