"""`/new`, `/sessions` and `/tree`: going to another session, or to another place in this one."""

import contextlib

from attrs import evolve

from lanework.lanes import Entry, MessageEntry, NotFound
from lanework.providers import UserMessage
from lanework.runtime import EntryOutline, Lane, LaneBusy, LaneworkError, SessionInfo
from lanework.runtime.cli.branches import walk
from lanework.runtime.cli.chat.seat import Choice, Seat
from lanework.runtime.cli.output import Line
from lanework.runtime.cli.tables import table
from lanework.runtime.cli.text import one_line
from lanework.runtime.cli.waiting import local_time

_SESSIONS_SHOWN = 20
_TREE_ROWS = 60
_HISTORY_SESSIONS = 5
_HISTORY_ENTRIES = 300
_KEPT_SETTINGS = ("model", "thinking", "cwd")


async def new(seat: Seat, name: str) -> None:
    await _require_rest(seat.lane)
    overrides, policy = (await seat.lane.state()).overrides, await seat.session.approval_policy()
    session = await seat.runtime.session(metadata=seat.metadata, name=name or None)
    lane = await session.lane(seat.lane.name)
    if kept := {key: overrides[key] for key in _KEPT_SETTINGS if key in overrides}:
        await lane.configure(**kept)
    # How the chat was started still holds. What was allowed with "always" was for that session alone.
    if policy.approve_all or policy.read_only:
        await session.set_approval_policy(approve_all=policy.approve_all, read_only=policy.read_only)
    seat.move(session, lane)


async def rename(seat: Seat, name: str) -> None:
    if name:
        await seat.session.set_name(name)
    name = (await seat.session.info()).name or ""
    seat.say(
        f"This session is named {name}." if name else "This session has no name. Give it one: /name TEXT"
    )


async def session_choices(seat: Seat) -> list[Choice]:
    return [Choice(info.id, await _title(seat, info)) for info in await _recent(seat, _SESSIONS_SHOWN)]


async def sessions(seat: Seat, wanted: str) -> None:
    if not wanted:
        found = await _recent(seat, _SESSIONS_SHOWN)
        seat.listed = [info.id for info in found]
        rows = []
        for number, info in enumerate(found, 1):
            status = "this one" if info.id == seat.session.id else info.status
            rows.append(
                [str(number), info.id, local_time(info.updated)[5:16], status, await _title(seat, info)]
            )
        seat.call.out.say(*table(["", "SESSION", "UPDATED", "STATUS", "ABOUT"], rows))
        seat.say("Go to one with /sessions NUMBER, or /sessions ID.")
        return
    await _require_rest(seat.lane)
    if wanted not in seat.listed:
        wanted = {str(number): id for number, id in enumerate(seat.listed, 1)}.get(wanted, wanted)
    session = await seat.runtime.session(wanted, create=False)
    info = await session.info()
    # Its unfinished calls would run with this chat's tools, such as in another project's folder.
    for key, value in (seat.metadata or {}).items():
        if info.metadata.get(key) != value:
            raise NotFound(f"That session has another {key} than this one, so it needs a chat of its own.")
    lane = await session.lane(_lane_name(seat, info))
    if (agent := (await lane.state()).agent) not in seat.runtime.agents:
        raise NotFound(f"That session belongs to the agent {agent!r}, which was not given.")
    await seat.call.use_model(lane)
    seat.move(session, lane)


async def earlier_inputs(seat: Seat) -> list[str]:
    """What the person said lately, oldest first. The database has it, so no history file is kept."""
    others = [info for info in await _recent(seat, _HISTORY_SESSIONS) if info.id != seat.session.id]
    entries: list[Entry] = []
    for info in reversed(others):
        # Another session that is damaged, or has just been deleted, must not keep this one shut.
        with contextlib.suppress(LaneworkError):
            entries += await (await _lane_of(seat, info)).entries(limit=_HISTORY_ENTRIES)
    entries += await seat.lane.entries(limit=_HISTORY_ENTRIES)
    return [text for text in map(_typed_text, entries) if text]


async def tree_choices(seat: Seat) -> list[Choice]:
    stops = _stops(await _outline(seat), (await seat.lane.state()).tip)
    return [Choice(str(entry.seq), _summary(entry)) for entry in reversed(stops)]


async def tree(seat: Seat, number: str) -> None:
    entries = await _outline(seat)
    if number in ("", "all"):
        _draw(seat, entries, (await seat.lane.state()).tip, everything=bool(number))
        return
    target = next((entry for entry in entries if number in (str(entry.seq), entry.id)), None)
    if target is None:
        raise NotFound(f"This session has no entry {number}. /tree shows them.")
    # To go back to a message of one's own is to want to say it differently.
    text = _typed_text(await seat.session.entry(target.id))
    await seat.lane.navigate(target.parent_id if text else target.id)
    seat.move(seat.session, seat.lane, draft=text)


async def _outline(seat: Seat) -> list[EntryOutline]:
    """Leave out what only sub-agents and background summaries have. Those are no branches of the talk."""
    entries, lanes = await seat.session.outline(), await seat.session.lanes()
    aside = {lane.tip for lane in lanes if lane.parent}
    needed = {lane.tip for lane in lanes if not lane.parent or lane.name == seat.lane.name}
    kept = []
    for entry in reversed(entries):
        if entry.id in aside and entry.id not in needed:
            aside.add(entry.parent_id)
        else:
            needed.add(entry.parent_id)
            kept.append(entry)
    return kept[::-1]


def _draw(seat: Seat, entries: list[EntryOutline], tip: str | None, *, everything: bool) -> None:
    rows = []
    for rails, entry in walk(_stops(entries, tip)):
        text = f"{entry.seq:>4}  {rails}{_summary(entry)}"
        rows.append(Line(f"{text}  <- here", "strong") if entry.id == tip else Line(text))
    if not rows:
        seat.say("Nothing has been said yet.")
        return
    if len(rows) > _TREE_ROWS and not everything:
        rows = [Line("… /tree all shows the earlier ones", "faint"), *rows[-_TREE_ROWS:]]
    seat.call.out.say(*rows, "Go to one with /tree NUMBER. No branch is lost, and no file is changed.")


def _stops(entries: list[EntryOutline], tip: str | None) -> list[EntryOutline]:
    """The tree without its calls and results, each entry hanging from the nearest one above that is kept."""
    parents = {entry.parent_id for entry in entries}
    calling = {entry.parent_id for entry in entries if entry.kind == "tool_result"}
    nearest: dict[str | None, str | None] = {None: None}
    stops = []
    for entry in entries:
        above = nearest.get(entry.parent_id)
        is_said = entry.kind not in ("tool_result", "custom") and entry.id not in calling
        is_stop = is_said or entry.id == tip or entry.id not in parents
        nearest[entry.id] = entry.id if is_stop else above
        if is_stop:
            stops.append(evolve(entry, parent_id=above))
    return stops


def _summary(entry: EntryOutline) -> str:
    return one_line(f"{entry.source or entry.kind}: {entry.text}", 80)


def _typed_text(entry: Entry) -> str:
    if isinstance(entry, MessageEntry) and isinstance(entry.message, UserMessage) and not entry.source:
        return entry.message.text
    return ""


async def _recent(seat: Seat, count: int) -> list[SessionInfo]:
    # The store lists by age. Among the newest 200, those that were used last come first.
    found = await seat.runtime.sessions(metadata=seat.metadata, limit=200)
    readable = [info for info in found if info.status != "unreadable"]
    return sorted(readable, key=lambda info: -info.updated)[:count]


async def _title(seat: Seat, info: SessionInfo) -> str:
    if info.name:
        return info.name[:60]
    with contextlib.suppress(LaneworkError):
        session = await seat.runtime.session(info.id, create=False)
        return next(filter(None, map(_typed_text, await session.entries(limit=5))), "")[:60]
    return ""


def _lane_name(seat: Seat, info: SessionInfo) -> str:
    return seat.lane.name if seat.lane.name in info.lanes or not info.lanes else info.lanes[0]


async def _lane_of(seat: Seat, info: SessionInfo) -> Lane:
    session = await seat.runtime.session(info.id, create=False)
    return await session.lane(_lane_name(seat, info), create=False)


async def _require_rest(lane: Lane) -> None:
    """A run that was left behind would go on unseen. One that waits can be come back to."""
    operation = (await lane.lifecycle()).operation
    if operation and not operation.waiting:
        raise LaneBusy("A run is under way.")
