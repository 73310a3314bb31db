"""The `inspector.*` methods."""

from typing import Any

import anyio
from attrs import evolve

from lanework.lanes.events import RetryStart, UsageRecorded
from lanework.providers import to_json
from lanework.runtime import Lane, LimitExceeded, Session
from lanework.runtime._protocol import session_methods
from lanework.runtime._protocol.caller import Caller
from lanework.runtime._protocol.table import Table
from lanework.runtime.web.inspector.spending import summarise

Json = dict[str, Any]

TABLE = Table()

_MARKDOWN_CHARACTERS = 100_000
_RESULT_CHARACTERS = 20_000
_LEDGER_LINES = 200
_MOST_COUNTED = 100
_SUMMARY_LANE = "summary/lane_"
# A retry is among the last events, since its lane does nothing else meanwhile.
_RECENT_EVENTS = 100


@TABLE.method("inspector.markdown")
async def markdown(session: Session, texts: list[str]) -> list[Any]:
    """Parse texts of this session. The result is null for each that the page should show as it is."""
    from lanework.runtime.web.inspector.markdown import parse

    if sum(map(len, texts)) > _MARKDOWN_CHARACTERS:
        raise LimitExceeded(f"One call parses at most {_MARKDOWN_CHARACTERS:,} characters.")
    return await anyio.to_thread.run_sync(lambda: [parse(text) for text in texts], abandon_on_cancel=True)


@TABLE.method("inspector.entries")
async def entries(session: Session, lane: Lane, last: str, limit: int) -> list[Json]:
    """The entry `last` and up to `limit` before it, on whichever branch it lies."""
    found = to_json([*await lane.entries(before=last, limit=limit), await session.entry(last)])
    for entry in found:
        if "message" in entry:
            _lighten(entry["message"])
    return list(found)


@TABLE.method("inspector.request")
async def request(lane: Lane, entry_id: str) -> Json:
    """The request that led to a reply."""
    found: Json = to_json(await lane.request_for(entry_id))
    for message in found["messages"]:
        _lighten(message)
    return found


@TABLE.method("inspector.activity")
async def activity(session: Session, lane: Lane, after: int | None = None) -> Json:
    """The lane's latest ledger lines past the event `after`, the number of turns, and its last retry."""
    last_event = (await session.info()).last_event
    start = max(0, last_event - _RECENT_EVENTS) if after is None else after
    events = await session.past_events(after=start)
    if events:
        last_event = events[-1].seq or 0
    own = [event for event in events if event.lane == lane.name]
    if after is None:
        lines = [line for line in await session.ledger() if (line.seq or 0) <= last_event]
    else:
        lines = [event for event in events if isinstance(event, UsageRecorded)]
    lines = await _lines_of(session, lane.name, lines)
    return {
        "last_event": last_event,
        "lines": to_json(lines[-_LEDGER_LINES:]),
        "turns": sum(line.purpose == "turn" for line in lines),
        "retry": next((to_json(event) for event in reversed(own) if isinstance(event, RetryStart)), None),
    }


@TABLE.method("inspector.diff")
async def diff(caller: Caller, session: Session, lane: Lane, id: str, args: Json | None = None) -> Any:
    """What the approval `id` would do to a file, with its own arguments or with edited ones."""
    from lanework.runtime.toolkit import pending_diff

    request = next((each for each in await lane.pending() if each.id == id), None)
    if request is None:
        return None
    if args is not None:
        # Other arguments can show another file, which only someone who may approve them should see.
        await caller.open(session.id, writes=True)
        request = evolve(request, args=args)
    return await pending_diff(caller.runtime, session.id, request)


@TABLE.method("inspector.waiting")
async def waiting(caller: Caller, metadata: Json | None = None) -> int:
    """How many requests wait for a person, counted no further than a badge shows."""
    items = await session_methods.inbox(caller, ["approval", "question", "outcome"], metadata, _MOST_COUNTED)
    return len(items)


@TABLE.method("inspector.spend", waits=True)
async def spend(caller: Caller, since: float, per: str | None, metadata: Json | None, timezone: str) -> Json:
    """Spend by day and by the key's values, of which there may be far more than a page can show."""
    lines = await session_methods.spend(caller, since, None, per, metadata, timezone)
    return await anyio.to_thread.run_sync(summarise, lines)


async def _lines_of(session: Session, name: str, lines: list[UsageRecorded]) -> list[UsageRecorded]:
    """The lane's own lines, and those of the summaries that were written for it in the background."""
    names = {name}
    if any(line.purpose == "summary" and line.lane != name for line in lines):
        helpers = [each.name for each in await session.lanes() if each.parent == name]
        names.update(each for each in helpers if each.startswith(_SUMMARY_LANE))
    return [line for line in lines if line.lane in names]


def _lighten(message: Json) -> None:
    """Take out of a message what the page fetches only when someone asks for it."""
    details = message.get("details")
    # The toolkit keeps a file's old bytes beside the diff, for an undo.
    if isinstance(details, dict) and "diff" in details:
        message["details"] = {name: value for name, value in details.items() if name != "undo"}
    for block in message["content"]:
        block.pop("opaque", None)
        if block["type"] == "file":
            block["data"] = ""
        elif message["role"] == "tool_result" and len(block.get("text", "")) > _RESULT_CHARACTERS:
            left_out = len(block["text"]) - _RESULT_CHARACTERS
            block["text"] = f"{block['text'][:_RESULT_CHARACTERS]}\n[{left_out:,} more characters]"
