"""Frames: what a screen needs of a lane, as one snapshot and then small updates, all plain JSON.

An update is the difference between two views of the lane. A client that joins late starts from a
later view, so all clients that are up to date hold the same one.
"""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

import anyio
from attrs import evolve

from lanework.lanes._agents.agent import Agent
from lanework.lanes._agents.setup import Setup
from lanework.lanes._engine.bell import Bell
from lanework.lanes._engine.engine import Engine
from lanework.lanes._queries.reading import read_documents, read_operation
from lanework.lanes._queries.results import read_pending
from lanework.lanes._records.entries import Entry, MessageEntry
from lanework.lanes._records.errors import RuntimeClosed, SessionNotFound
from lanework.lanes._records.events import Event
from lanework.lanes._records.journal import Commit, View
from lanework.lanes._records.state import LaneState, Run
from lanework.lanes._transitions import partials
from lanework.lanes._transitions.step import lane_state, open_calls
from lanework.providers import AssistantMessage, ToolCall, ToolResultMessage, UsageError, to_json
from lanework.providers.result_bounds import bounded_content

Frame = dict[str, Any]

_QUEUE_SHOWN = 100
_PREVIEW = 200
_CALL_STATUSES = {"behind": "queued", "ready": "queued", "started": "running", "parked": "waiting"}


def fold_frame(view: Frame | None, frame: Frame) -> Frame:
    """Return the view after one more frame from `Lane.frames`, changing neither argument.

    Args:
        view: What the last call returned, or None for the first frame.
        frame: A snapshot, which replaces the view, or an update to it.

    Raises:
        UsageError: `view` is None, and the frame is not a snapshot.
    """
    if frame["type"] == "snapshot":
        return dict(frame["view"])
    if view is None:
        raise UsageError("The first frame must be a snapshot.")
    view = {**view, **frame.get("set", {})}
    if added := frame.get("entries"):
        view["entries"] = [*view["entries"], *added][-view["window"] :]
    if streamed := frame.get("partial"):
        blocks = view["partial"] = list(view["partial"])
        for piece in streamed:
            index = piece["index"]
            if index < len(blocks):
                blocks[index] = blocks[index] | {"text": blocks[index]["text"] + piece["text"]}
            else:
                blocks.append({"type": piece["type"], "name": piece["name"], "text": piece["text"]})
    return view


def _difference(old: Frame, new: Frame) -> Frame | None:
    changed = {key: value for key, value in new.items() if value is not old[key] and value != old[key]}
    frame: Frame = {"type": "update"}
    # Entries and streamed text usually only grow, and then the update carries just the new part.
    if "entries" in changed and old["entries"]:
        ids = [entry["id"] for entry in new["entries"]]
        if (last := old["entries"][-1]["id"]) in ids[:-1]:
            frame["entries"] = changed.pop("entries")[ids.index(last) + 1 :]
    if "partial" in changed:
        pieces = _streamed_since(old["partial"], new["partial"])
        if pieces:
            frame["partial"] = pieces
            del changed["partial"]
    if changed:
        frame["set"] = changed
    return frame if len(frame) > 1 else None


def _streamed_since(old: list[Frame], new: list[Frame]) -> list[Frame]:
    """Return the pieces that turn `old` into `new`, or none if `new` does not extend it."""
    if len(new) < len(old):
        return []
    pieces = []
    for index, block in enumerate(new):
        before = old[index] if index < len(old) else block | {"text": ""}
        if (before["type"], before["name"]) != (block["type"], block["name"]):
            return []
        if not block["text"].startswith(before["text"]):
            return []
        if index >= len(old) or len(block["text"]) > len(before["text"]):
            pieces.append(block | {"index": index, "text": block["text"][len(before["text"]) :]})
    return pieces


def _entry_json(entry: Entry) -> Frame:
    if isinstance(entry, MessageEntry) and isinstance(entry.message, ToolResultMessage):
        entry = evolve(entry, message=evolve(entry.message, content=bounded_content(entry.message)))
    shown: Frame = to_json(entry)
    for block in shown.get("message", {}).get("content", ()):
        block.pop("opaque", None)
        if block["type"] == "file":
            # A screen only names a file, and its bytes would be in every snapshot.
            block["data"] = ""
    return shown


def _partial_json(partial: AssistantMessage | None) -> list[Frame]:
    if partial is None:
        return []
    blocks: list[Frame] = []
    for block in partial.content:
        if isinstance(block, ToolCall):
            # While a call is being streamed, `malformed` has its argument JSON so far.
            blocks.append({"type": block.type, "name": block.name, "text": block.malformed or ""})
        else:
            blocks.append({"type": block.type, "name": "", "text": block.text})
    return blocks


def _model_name(agent: Agent | None, state: LaneState) -> str | None:
    if agent is not None and agent.fallbacks and state.operation and state.operation.fallback:
        return Setup(agent, state.settings, state.operation.fallback).model.name
    return state.settings.model or (agent.model.name if agent else None)


def _status(view: View, state: LaneState) -> str:
    operation = read_operation(view, state)
    if operation is None:
        return "idle"
    for flag in ("aborting", "waiting", "interrupted"):
        if getattr(operation, flag):
            return flag
    if isinstance(state.operation, Run):
        if state.is_in_line:
            return "in_line"
        if state.operation.compacting:
            return "compacting"
        return "retrying" if state.operation.retries else "running"
    return {
        "compaction": "compacting",
        "navigation": "navigating",
        "external": "exclusive",
        "undo": "undoing",
        "voice": "voice",
    }[operation.kind]


class _Frames(Bell):
    def __init__(self, engine: Engine, session: str, lane: str, window: int, interval: float) -> None:
        super().__init__()
        self._engine = engine
        self._session = session
        self._lane = lane
        self._window = window
        self._interval = interval
        self._stored: tuple[LaneState, Frame] | None = None
        self._session_key: int | None = None
        self._outdated = True
        self._shown: Frame | None = None
        self._not_before = 0.0

    def on_commit(self, commit: Commit) -> None:
        self.look_again()

    def look_again(self) -> None:
        self._outdated = True
        self.ring()

    def on_live(self, event: Event, after_seq: int) -> None:
        self.ring()

    def __aiter__(self) -> "_Frames":
        return self

    async def __anext__(self) -> Frame:
        if self._shown is None:
            self._shown = await self._current()
            return {"type": "snapshot", "view": self._shown}
        while True:
            await anyio.sleep(max(0.0, self._not_before - anyio.current_time()))
            try:
                self._engine.check_open()
                current = await self._current()
            except RuntimeClosed:
                raise StopAsyncIteration from None
            frame, self._shown = _difference(self._shown, current), current
            if frame is not None:
                self._not_before = anyio.current_time() + self._interval
                return frame
            await self.wait()

    async def _current(self) -> Frame:
        if self._outdated or self._stored is None:
            self._outdated = False
            try:
                self._stored = await self._engine.journal.read(self._session, self._read)
            except BaseException:
                self._outdated = True
                raise
        state, view = self._stored
        driver, run = self._engine.driver(self._session, self._lane), state.operation
        if driver is None:
            return view
        # This runtime drives the lane, so it knows progress and streamed text that the store does not have.
        view = view | {
            "tools": [card | {"progress": driver.lane.progress.get(card["id"])} for card in view["tools"]]
        }
        if not isinstance(run, Run) or run.replied:
            return view
        job = driver.jobs.get(run.id)
        partial = job.partial if job else None
        # The job may be a turn ahead of the stored view, and its text would then follow the wrong entries.
        if partial and (partial.run_id, partial.turn) == (run.id, run.turn):
            view["partial"] = _partial_json(partial.message())
        return view

    def _read(self, view: View) -> tuple[LaneState, Frame]:
        if self._session_key not in (None, view.mark.key):
            # Whoever follows the old session has no claim to see a new one of the same id.
            raise SessionNotFound(f"The session {self._session!r} was deleted.")
        self._session_key = view.mark.key
        state = lane_state(view, self._lane)
        agent = self._engine.agents.get(state.agent)
        labels = {tool.name: tool.label for tool in agent.tools} if agent else {}
        entries = self._read_entries(view, state.tip)
        saved = partials.read(view, state)
        last = view.run(state.last_run) if state.last_run else None
        last_run = None
        if last is not None:
            last_run = {"id": last.id, "status": last.status, "reason": last.reason, "error": last.error}
        return state, {
            "window": self._window,
            "entries": entries,
            "has_earlier": bool(entries and entries[0]["parent_id"]),
            "partial": _partial_json(saved),
            "status": _status(view, state),
            "run": last_run,
            "operation_id": state.operation.id if state.operation else None,
            "tools": [
                {
                    "id": call.id,
                    "name": call.name,
                    "label": labels.get(call.name) or call.name,
                    "args": call.args,
                    "status": _CALL_STATUSES[call.status],
                    "background": call.task_of is not None,
                    "parent": call.outer,
                    "undoes": call.undoes.call_id if call.undoes else None,
                    "progress": None,
                }
                for call in open_calls(view, self._lane)
            ],
            "queue": [
                {
                    "id": item.id,
                    "kind": item.kind,
                    "status": item.status,
                    "source": item.source,
                    "text": item.message.text[:_PREVIEW],
                }
                for item in (view.queue(self._lane, limit=_QUEUE_SHOWN, blobs=False) if state.queued else ())
                if item.message is not None
            ],
            "queue_length": state.queued,
            "pending": [to_json(pending) for pending in read_pending(view, self._lane)],
            "usage": to_json(state.usage),
            "model": _model_name(agent, state),
            "lock": state.lock,
            "agent": state.agent,
            "documents": self._read_documents(view, state),
        }

    def _read_documents(self, view: View, state: LaneState) -> Frame:
        if self._stored is not None and self._stored[0].documents == state.documents:
            known: Frame = self._stored[1]["documents"]
            return known
        return read_documents(view, self._lane)

    def _read_entries(self, view: View, tip: str | None) -> list[Frame]:
        known: list[Frame] = self._stored[1]["entries"] if self._stored else []
        if known and known[-1]["id"] == tip:
            return known
        if known:
            added = view.path(tip, limit=self._window, after_seq=known[-1]["seq"])
            if added and added[0].parent_id == known[-1]["id"]:
                return [*known, *map(_entry_json, added)][-self._window :]
        return [_entry_json(entry) for entry in view.path(tip, limit=self._window)]


@contextlib.asynccontextmanager
async def open_frames(
    engine: Engine, session: str, lane: str, window: int, interval: float
) -> AsyncIterator[AsyncIterator[Frame]]:
    frames = _Frames(engine, session, lane, window, interval)
    with engine.watching(session, frames, lane=lane):
        yield frames
