"""Reading a stored lane as a list of turns, each with what came before it and what its calls met.

Entries say what was said, and events say why: who made a message, whether a call ran, what a person
decided. Imported entries have no events, so there those things stay unknown.
"""

from collections import defaultdict
from itertools import pairwise
from typing import Any

from attrs import Factory, define, evolve

from lanework.lanes import BranchSummaryEntry, CustomEntry, Entry, Event, MessageEntry, RunRecord, events
from lanework.providers import (
    AssistantMessage,
    LaneworkError,
    Profile,
    Request,
    ToolCall,
    ToolResultMessage,
    UserMessage,
    resolve_model,
)
from lanework.runtime import Agent, Lane, Runtime, Session, SessionNotFound


@define
class Happened:
    """What events tell of one call. `args` are those that it ran with, if it ran."""

    args: dict[str, Any] | None = None
    asked: bool = False
    denial: events.ApprovalResolved | None = None
    # The arguments that a person approved in place of those that were shown.
    edited: dict[str, Any] | None = None
    answers: list[Any] = Factory(list)
    result: ToolResultMessage | None = None
    has_invalid_arguments: bool = False
    shown_args: dict[str, Any] | None = None
    # The calls that its tool made and that have ended.
    inner: list["StoredCall"] = Factory(list)


class Happenings(defaultdict[str, Happened]):
    """By call id."""

    def __init__(self) -> None:
        super().__init__(Happened)

    def note(self, event: Event) -> None:
        match event:
            case events.ToolStart():
                self[event.call_id].args = event.args
            case events.EntryAdded(entry=MessageEntry(message=ToolResultMessage() as result) as entry):
                self[result.call_id].result = result
                self[result.call_id].has_invalid_arguments = entry.cause == "invalid_arguments"
            case events.ToolEnd(parent_call=str(parent), result=result):
                own = self[result.call_id]
                call = ToolCall(result.name, dict(own.shown_args or own.args or {}), id=result.call_id)
                self[parent].inner.append(StoredCall(call, own, result, event.certainty != "known"))
            case events.ApprovalRequested():
                own = self[event.request.call_id]
                own.asked, own.shown_args = True, own.shown_args or event.request.args
            case events.ApprovalResolved():
                self[event.call_id].asked = True
                self[event.call_id].denial = None if event.approved else event
                self[event.call_id].edited = event.args or self[event.call_id].edited
            case events.QuestionAnswered() if event.rule is None:
                self[event.call_id].answers.append(event.answer)


@define
class StoredCall:
    call: ToolCall
    happened: Happened | None
    result: ToolResultMessage | None = None
    # It has no result, or one that tells of an abort, a crash or the session's policy and not of the agent.
    is_accident: bool = True
    # The agent that gave the next reply, if this call's own code may have handed the lane to it.
    hands_to: str | None = None

    @property
    def ran(self) -> bool | None:
        if self.happened is not None:
            return self.happened.args is not None
        return True if self.result is not None and not self.result.is_error else None


@define
class Said:
    """Something between two replies. What a hook or the engine `made` is today's agent's to make again."""

    content: UserMessage | AssistantMessage | CustomEntry
    made: bool = False


@define
class Turn:
    entry: MessageEntry
    reply: AssistantMessage
    before: list[Said]
    calls: list[StoredCall]
    starts_run: bool
    run: RunRecord | None
    # A request with the system prompt and tools that this turn had. Imported turns have none.
    request: Request | None = None
    # The rules by which that request's schemas were cut down for its model.
    profile: Profile = Profile()


@define(kw_only=True)
class StoredLane:
    session: str
    name: str
    metadata: dict[str, Any]
    max_turns: int | None
    chose_tools: bool
    client_tools: Any
    failed_handlers: set[str]
    turns: list[Turn] = Factory(list)
    last_words: list[Said] = Factory(list)


async def read_lane(runtime: Runtime, session_id: str, name: str) -> StoredLane:
    session = await runtime.session(session_id, create=False)
    lane = await session.lane(name, create=False)
    entries, overrides = await lane.entries(), (await lane.state()).overrides
    past, runs = await _past(runtime, session)
    stored = StoredLane(
        session=session_id,
        name=name,
        metadata=await session.metadata(),
        max_turns=overrides.get("max_turns"),
        client_tools=overrides.get("client_tools"),
        chose_tools=any(
            isinstance(each, events.ConfigUpdate) and "active_tools" in each.changed for each in past
        ),
        failed_handlers={each.handler for each in past if isinstance(each, events.HandlerError)},
    )
    happenings, run_of, made, replied = Happenings(), {}, set(), set()
    for event, following in pairwise([*past, None]):
        assert event is not None
        happenings.note(event)
        if isinstance(event, events.MessageEnd):
            replied.add(event.run)
        elif isinstance(event, events.EntryAdded):
            run_of[event.entry.id] = runs.get(event.run or "")
            is_input = isinstance(following, events.QueueUpdate) and following.status == "delivered"
            if event.run is not None and event.run in replied and not is_input:
                made.add(event.entry.id)
    _split(stored, entries, happenings, run_of, made)
    _note_handoffs(stored.turns)
    await _add_requests(lane, runtime.agents.get((await lane.state()).agent), stored.turns)
    return stored


async def _past(runtime: Runtime, session: Session) -> tuple[list[Event], dict[str, RunRecord]]:
    """The events and runs of a session and of those that it was forked from."""
    past: list[Event] = []
    runs: dict[str, RunRecord] = {}
    seen = set()
    while session.id not in seen:
        seen.add(session.id)
        past[:0], after = await session.past_events(), None
        while page := await runtime.runs(session=session.id, after=after):
            runs.update({run.id: run for run in page})
            after = page[-1]
        try:
            session = await runtime.session((await session.info()).forked_from or session.id, create=False)
        except SessionNotFound:
            break
    return past, runs


def _split(
    stored: StoredLane,
    entries: list[Entry],
    happenings: Happenings,
    run_of: dict[str, RunRecord | None],
    made: set[str],
) -> None:
    turns, goes_on = stored.turns, False
    for entry in entries:
        if isinstance(entry, CustomEntry | BranchSummaryEntry):
            stored.last_words.append(
                Said(entry if isinstance(entry, CustomEntry) else UserMessage(entry.summary))
            )
        if not isinstance(entry, MessageEntry):
            continue
        message = entry.message
        if isinstance(message, ToolResultMessage):
            waiting = [each for each in turns[-1].calls if each.result is None] if turns else []
            # Imported calls may share an id, so among those that do, the tool's name decides.
            if own := [each for each in waiting if each.call.id == message.call_id]:
                answered = next((each for each in own if each.call.name == message.name), own[0])
                answered.result, answered.is_accident = message, entry.cause == "accident"
        elif isinstance(message, AssistantMessage) and message.is_fragment:
            goes_on = False
        elif isinstance(message, AssistantMessage) and (entry.setup or message.model or message.tool_calls):
            run, known = run_of.get(entry.id), entry.id in run_of
            calls = [StoredCall(call, happenings[call.id] if known else None) for call in message.tool_calls]
            if not turns:
                starts_run = True
            elif run or turns[-1].run:
                starts_run = run is not turns[-1].run
            else:
                # Neither reply has a record of its run, as after an import, so the one before has to tell.
                starts_run = not goes_on
            if entry.withheld is not None:
                # Today's guard must be shown the answer that was sent back then.
                message = evolve(message, content=entry.withheld)
            turns.append(Turn(entry, message, stored.last_words, calls, starts_run, run))
            stored.last_words, goes_on = (
                [],
                bool(calls) or message.stop == "pause" or entry.withheld is not None,
            )
        elif any(getattr(block, "text", "an image").strip() for block in message.content):
            stored.last_words.append(Said(message, made=entry.id in made))


def _note_handoffs(turns: list[Turn]) -> None:
    """A `transfer_to_` tool does its own work in a replay. Other tools are stand-ins, and must be told."""
    for turn, following in pairwise(turns):
        has_changed = turn.entry.agent not in (None, following.entry.agent)
        if has_changed and not any(each.call.name.startswith("transfer_to_") for each in turn.calls):
            for each in turn.calls:
                each.hands_to = following.entry.agent


async def _add_requests(lane: Lane, agent: Agent | None, turns: list[Turn]) -> None:
    requests: dict[str, tuple[Request, Profile]] = {}
    for turn in turns:
        if (setup := turn.entry.setup) is not None:
            if setup not in requests:
                requests[setup] = (
                    await lane.request_for(turn.entry.id),
                    await _profile(agent, turn.reply.model),
                )
            turn.request, turn.profile = requests[setup]


async def _profile(agent: Agent | None, name: str) -> Profile:
    """Find the model as `Lane.request_for` does, which applies no rules if it is unknown."""
    own = (agent.model, *agent.models, *agent.fallbacks) if agent else ()
    try:
        model = next((each for each in own if each.name == name), None) or resolve_model(name)
        return (await model.describe()).profile
    except LaneworkError:
        return Profile()
