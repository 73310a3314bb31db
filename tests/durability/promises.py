"""The promises that a crash bears on, checked by comparing the world's notes with the store.

Everything here goes through the public API. The sweep itself runs `Runtime.check` and counts effects.
"""

import hashlib
import itertools
import re
import threading
from collections import Counter

from lanework.lanes import MessageEntry
from lanework.providers import AssistantMessage, Text, Thinking, ToolResultMessage, Usage
from tests.durability.world import has_event

UNKNOWN = "Interrupted, outcome unknown"
CHANGES_OF_PREFIX = ("handoff", "compaction_end", "navigation_end", "config_update")
MARKS_OF_PREFIX = ("lanework.pruned", "lanework.memory")


class Promises:
    """`varies` names the lanes whose story a crash may rightly change, or is True for all."""

    def __init__(self, world, varies=()):
        self._world, self._varies, self._expected = world, varies, None

    async def after_crash(self, runtime):
        stored = await Stored.read(runtime)
        await check_every_moment(self._world, stored)
        heads = {session: len(events) for session, events in stored.events.items()}
        self._world.add("crash", stored.finished_calls(), stored.ledger_lengths(), heads)

    async def at_the_end(self, runtime):
        world, stored = self._world, await Stored.read(runtime)
        await check_every_moment(world, stored)
        await check_nothing_is_left(world, runtime, stored)
        await check_usage(runtime, stored)
        story = await read_story(stored, self._varies)
        self._expected = self._expected or story
        check_same_story(world, self._expected, story)
        for lane in stored.lanes.values():
            if (await lane.state()).parent is None:
                result = await lane.prompt("hello")
                assert result.status == "completed", "the lane is bricked"
        for name, events in stored.events.items():
            events += await stored.sessions[name].past_events(after=len(events))
        check_requests(world, stored)


class Stored:
    @classmethod
    async def read(cls, runtime):
        self = cls()
        self.sessions, self.events, self.lanes = {}, {}, {}
        for info in await runtime.sessions():
            session = self.sessions[info.id] = await runtime.session(info.id)
            self.events[info.id] = await session.past_events()
            for name in info.lanes:
                self.lanes[info.id, name] = await session.lane(name)
        return self

    def of_type(self, *types):
        return [event for events in self.events.values() for event in events if event.type in types]

    def finished_calls(self):
        ended = {event.result.call_id for event in self.of_type("tool_end")}
        tasks = {event.task_id for event in self.of_type("task_start")}
        return (ended - tasks) | {event.task_id for event in self.of_type("task_end")}

    def ledger(self):
        """The lines for turns, by the `cache_key` that a lane's requests carry."""
        lines = {}
        for event in self.of_type("usage"):
            if event.purpose == "turn":
                lines.setdefault(cache_key(event.session, event.lane), []).append(event)
        return lines

    def ledger_lengths(self):
        summaries = sum(event.purpose == "summary" for event in self.of_type("usage"))
        return {"summary": summaries} | {key: len(lines) for key, lines in self.ledger().items()}


def cache_key(session, lane):
    return hashlib.sha256(f"{session}\0{lane}".encode()).hexdigest()[:32]


async def check_every_moment(world, stored):
    check_events(world, stored)
    await check_acknowledgements(world, stored)
    check_calls(world, stored)
    check_ledger(world, stored)
    assert world.tools_running == 0, "a tool outlived its runtime"


def check_events(world, stored):
    for events in stored.events.values():
        assert [event.seq for event in events] == list(range(1, len(events) + 1)), "the events have a gap"
    followed = [event for (event,) in world.all("followed")]
    assert [event.seq for event in followed] == list(range(1, len(followed) + 1)), "a subscriber missed one"
    for event in [*followed, *[event for (event,) in world.all("heard")]]:
        kept = stored.events.get(event.session, [])[event.seq - 1 : event.seq]
        assert kept == [event], f"a {event.type} event was published but is not stored"


async def check_acknowledgements(world, stored):
    for session, type, fields in world.all("acknowledged"):
        assert has_event(stored.events[session], type, fields), f"an acknowledged {type} is lost"
    receipts = set(world.all("receipt"))
    assert len({receipt[:3] for receipt in receipts}) == len(receipts), "a request_id led to two inputs"
    queued = {name: (await lane.lifecycle()).queued for name, lane in stored.lanes.items()}
    said = Counter(
        (event.session, event.entry.message.text)
        for event in stored.of_type("entry_added")
        if isinstance(event.entry, MessageEntry)
    )
    for session, lane, text, input_id in receipts:
        fates = said[session, text] + sum(item.id == input_id for item in queued[session, lane])
        fates += has_event(
            stored.events[session], "queue_update", {"input_id": input_id, "status": "removed"}
        )
        assert fates == 1, f"the acknowledged input {text[:20]!r} has {fates} fates"


def check_calls(world, stored):
    starts = Counter(event.call_id for event in stored.of_type("tool_start"))
    tasks = {event.task_id for event in stored.of_type("task_start")}
    finished, entries = set(), Counter()
    for kind, *note in world.notes:
        if kind == "crash":
            finished = note[0]
        elif kind == "entered":
            _, call_id, replay = note
            entries[call_id] += 1
            assert call_id not in finished, "a call that had a result ran again"
            assert entries[call_id] == 1 or replay != "unsafe", "an unsafe call ran twice"
            # A background task announces only its first start.
            assert call_id in tasks or entries[call_id] <= starts[call_id], (
                "a call ran without a committed start"
            )
    reports = Counter(event.task_id for event in stored.of_type("task_end"))
    assert set(reports.values()) <= {1}, "a task ended twice"


def check_ledger(world, stored):
    """A lane's tries reach the ledger in order. Only the one in flight at a crash may be missing."""
    ledger, answers = stored.ledger(), dict(world.all("answered"))
    lives, numbers = [[]], itertools.count()
    for kind, *note in world.notes:
        if kind == "request":
            lives[-1].append((next(numbers), *note))
        elif kind == "crash":
            lives.append([])
    lengths = [{}, *[note[1] for note in world.all("crash")], stored.ledger_lengths()]
    settled = []
    for requests, before, after in zip(lives, lengths, lengths[1:], strict=False):
        by_lane = {key: [] for key in after}
        for number, key, purpose, *identity, _ in requests:
            if purpose != "side":
                assert (key, purpose, identity) not in settled, f"a finished {purpose} was requested again"
                by_lane.setdefault(key if purpose == "turn" else purpose, []).append(
                    (number, key, purpose, identity)
                )
        for key, tries in by_lane.items():
            first, count = before.get(key, 0), after.get(key, 0) - before.get(key, 0)
            assert count <= len(tries), "the ledger has a request that was not made"
            assert len(tries) - count <= 1, "the ledger lacks a request that was made"
            for position, (number, *request) in enumerate(tries[:count]):
                if number in answers:
                    settled.append(tuple(request))
                    assert key == "summary" or ledger[key][first + position].usage == answers[number], (
                        "a line of the ledger differs from what the model reported"
                    )


async def check_usage(runtime, stored):
    for name, session in stored.sessions.items():
        total = sum([event.usage for event in stored.events[name] if event.type == "usage"], Usage())
        assert (await session.info()).usage == total, "the session's usage differs from its ledger"
        ends = {event.run: event.usage for event in stored.events[name] if event.type == "run_end"}
        for run in await runtime.runs(session=name):
            assert run.usage.total >= ends[run.id].total, "a run's usage fell after its end"


async def check_nothing_is_left(world, runtime, stored):
    assert {info.status for info in await runtime.sessions()} == {"idle"}, "a session is not at rest"
    for lane in stored.lanes.values():
        lifecycle = await lane.lifecycle()
        assert (lifecycle.operation, lifecycle.queued) == (None, ()), "a lane has work left"
        assert {task.status for task in await lane.tasks()} <= {"completed", "failed", "cancelled"}
    stores = [thread for thread in threading.enumerate() if thread.name == "lanework store"]
    assert len(stores) <= 3, "a closed runtime left a thread"


def check_requests(world, stored):
    last = {}
    lanes = {cache_key(*name): name for name in stored.lanes}
    for key, purpose, turn, _, sent, heard in world.all("request"):
        check_legal(sent[2])
        if purpose != "turn":
            continue
        session, lane = lanes[key]
        if key in last:
            earlier_turn, earlier, since = last[key]
            events = [event for event in stored.events[session][since : heard[session]] if event.lane == lane]
            between = {event.type for event in events}
            was_refused = any(event.type == "usage" and event.error == "invalid_request" for event in events)
            added = [event.entry for event in events if event.type == "entry_added"]
            was_marked = any(entry.type == "custom" and entry.kind in MARKS_OF_PREFIX for entry in added)
            if between.isdisjoint(CHANGES_OF_PREFIX) and not (was_refused or was_marked):
                assert sent[:2] == earlier[:2], "the system prompt or the tools changed"
                assert sent[2][: len(earlier[2])] == earlier[2], "a request does not extend the one before"
                if "entry_added" not in between:
                    assert (turn, sent) == (earlier_turn, earlier), "a request changed when it was sent again"
        last[key] = turn, sent, heard[session]


def check_legal(messages):
    assert messages[0].role == "user" and messages[-1].role != "assistant", "a request starts or ends wrongly"
    owed, ids = [], []
    for message in messages:
        assert message.content, "a message is empty"
        assert all(block.text.strip() for block in message.content if isinstance(block, Text))
        if isinstance(message, ToolResultMessage):
            assert owed and owed.pop(0) == message.call_id, "a result does not follow its call"
            assert "No result was recorded" not in message.text, "a call never got its result"
            continue
        assert not owed, "a call has no result"
        if isinstance(message, AssistantMessage):
            assert not message.is_fragment
            assert all(block.opaque for block in message.content if isinstance(block, Thinking))
            owed = [call.id for call in message.tool_calls]
            ids += owed
    assert not owed and len(set(ids)) == len(ids), "calls are unanswered or share an id"


async def read_story(stored, varies):
    """For each lane, what was said in order, and each call's result. Ids and fragments are left out."""
    story = {}
    for (session, name), lane in stored.lanes.items():
        said, calls, results = [], {}, {}
        for entry in await lane.entries():
            message = getattr(entry, "message", None)
            if isinstance(message, ToolResultMessage):
                results[calls[message.call_id]] = message.call_id, without_ids(message.text)
            elif message is None:
                said.append(entry.type)
            elif not getattr(message, "is_fragment", False):
                said.append(without_ids(message.text))
                calls |= {call.id: f"{call.name}({call.args})" for call in getattr(message, "tool_calls", ())}
        if varies is not True and name not in varies:
            story[session, name.partition("/")[0], *said[:1]] = said, results
    return story


def without_ids(text):
    return re.sub(r"call_\S+", "call", text)


def check_same_story(world, expected, story):
    """A crash changes nothing that is said, except that a started unsafe call's outcome is unknown."""
    assert story.keys() == expected.keys(), f"the lanes are {sorted(story)}, not {sorted(expected)}"
    safe = {call_id for _, call_id, replay in world.all("entered") if replay == "safe"}
    for name, (said, results) in story.items():
        assert said == expected[name][0], f"the lane {name[1]} tells another story: {said}"
        for call, (call_id, text) in results.items():
            usual = expected[name][1][call][1]
            # A safe call is not run again for a run that was being aborted.
            if not (text.startswith(UNKNOWN) and (call_id not in safe or usual.startswith("Cancelled"))):
                assert text == usual, f"{call} has another result: {text}"
