"""The queries that span sessions: the inbox, listing by status, and spend. And the outline of one."""

import time

import anyio
import pytest

from lanework.lanes import fold_frame
from lanework.providers import AssistantMessage, ModelError, ScriptedModel, ToolCall, Usage
from lanework.runtime import Agent, Quota, RunFailed, ToolContext, UsageError, client_tool, open_runtime, tool
from tests.support.content import PDF


@tool(approval=True)
async def refund(cents: int = 5) -> str:
    return "Refunded."


@tool
async def ask(context: ToolContext) -> str:
    return await context.ask("Which?", timeout=3600)


@tool
async def sleep(context: ToolContext) -> None:
    await context.sleep(3600)


@tool
async def listen(context: ToolContext) -> None:
    await context.wait_for_signal("paid", timeout=3600)


def reply(request):
    """The user's words name the tools to call."""
    last = request.messages[-1]
    if last.text == "fail":
        return ModelError("auth", "No key.")
    if last.role != "user" or last.text in ("", "hello"):
        return AssistantMessage("Done.", usage=Usage(input=10, output=1, cost=0.25))
    if last.text.startswith("helper "):
        return [ToolCall("helper", {"prompt": last.text.removeprefix("helper ")})]
    return [ToolCall(name) for name in last.text.split()]


HELPER = Agent(name="helper", model=ScriptedModel(reply), tools=[refund])
AGENT = Agent(
    model=ScriptedModel(reply),
    tools=[refund, ask, sleep, listen, client_tool("locate"), HELPER.as_tool("Helps.")],
)


async def say(runtime, session, text, **metadata):
    lane = await (await runtime.session(session, metadata=metadata)).lane()
    if text == "fail":
        with pytest.raises(RunFailed):
            await lane.prompt(text)
    else:
        await lane.prompt(text)
    return lane


async def test_the_inbox_has_all_that_needs_someone_and_nothing_else(db):
    async with open_runtime(db, AGENT) as runtime:
        for text in (
            "fail",
            "refund",
            "sleep",
            "ask",
            "listen",
            "hello",
            "locate",
            "helper refund",
            "helper fail",
        ):
            await say(runtime, text, text, tenant="b" if "refund" in text else "a")
        for text in ("fail", "hello"):
            await say(runtime, "recovered", text)
        for _ in range(2):
            twice = await say(runtime, "twice", "fail")
        await (await runtime.session("refund")).set_name("A refund")

        items = await runtime.inbox()
        assert [(item.kind, item.session) for item in items] == [
            ("approval", "refund"),
            ("question", "ask"),
            ("tool", "locate"),
            ("approval", "helper refund"),
            ("failure", "twice"),
            ("failure", "fail"),
        ]
        first = items[0]
        assert (first.name, first.metadata, first.lane) == ("A refund", {"tenant": "b"}, "main")
        assert [first.request] == await (await (await runtime.session("refund")).lane()).pending()
        assert items[4].run == (await runtime.runs(session="twice"))[0]
        for position, item in enumerate(items):
            assert await runtime.inbox(after=item, limit=2) == items[position + 1 : position + 3]
        assert await runtime.inbox(kinds=["failure", "tool"], metadata={"tenant": "a"}) == [
            items[2],
            items[5],
        ]
        assert await runtime.inbox(kinds=[]) == []

        for item in await runtime.inbox(kinds=["approval"]):
            session = await runtime.session(item.session)
            await (await session.lane(item.lane)).approve(item.request.id)
            await (await session.lane()).wait()
            assert (await session.info()).status == "idle"
        await twice.prompt("hello")
        await runtime.delete_session("ask")
        assert await runtime.inbox(after=first.cursor) == [items[2], items[5]]


async def test_a_listing_tells_a_timer_from_a_person(db):
    async with open_runtime(db, AGENT) as runtime:
        for text in ("refund", "sleep", "ask sleep", "listen", "hello", "locate", "helper refund"):
            await say(runtime, text, text, odd=len(text) % 2)
        await (await runtime.session("hello")).set_name('Überweisung "100%"')

        async def ids(**filters):
            return [info.id for info in await runtime.sessions(**filters)]

        assert {info.id: info.waits_for for info in await runtime.sessions()} == {
            "refund": ("person",),
            "sleep": ("timer",),
            "ask sleep": ("person", "timer"),
            "listen": ("signal",),
            "hello": (),
            "locate": ("client",),
            "helper refund": ("person",),
        }
        assert await ids(waits_for="person") == ["helper refund", "ask sleep", "refund"]
        assert await ids(waits_for="person", after="helper refund", limit=1) == ["ask sleep"]
        assert await ids(waits_for="person", metadata={"odd": 0}) == ["refund"]
        assert await ids(waits_for="timer", named="ASK") == ["ask sleep"]
        assert (
            await ids(status="idle") == await ids(named='üBERweisung "1') == await ids(named="%") == ["hello"]
        )
        assert len(await ids(status="waiting")) == 6
        assert await ids(named="_") == await ids(named="\0\ud800") == await ids(status="running") == []

    async with open_runtime(db) as runtime:
        await (await (await runtime.session("unserved")).lane()).submit("hello")
        assert (await ids(status="interrupted"), await ids(status="running")) == (["unserved"], [])


async def test_a_run_in_line_waits_for_its_quota(db):
    agent = Agent(model=ScriptedModel(lambda request: anyio.sleep_forever()))
    async with open_runtime(db, agent, quotas=[Quota("one", per=None, concurrent=1)], grace=0) as runtime:
        for session, status in [("first", "running"), ("second", "in_line")]:
            lane = await (await runtime.session(session)).lane()
            await lane.submit("hello")
            async with lane.frames() as frames:
                view = None
                while (view := fold_frame(view, await anext(frames)))["status"] != status:
                    pass
        [waiting] = await runtime.sessions(status="waiting", waits_for="quota")
        assert (waiting.id, waiting.waits_for) == ("second", ("quota",))


async def test_spend_is_the_ledgers_by_day_and_key(db, monkeypatch):
    midnight = 1_772_323_200  # The start of 1 March 2026 in UTC.
    async with open_runtime(db, AGENT) as runtime:
        with monkeypatch.context() as clock:
            clock.setattr(time, "time", lambda: midnight - 600.0)
            lane = await say(runtime, "a1", "hello", tenant="a")
            await say(runtime, "nobody's", "hello")
            clock.setattr(time, "time", lambda: midnight + 600.0)
            await lane.complete("hello")
            await lane.record_usage(Usage(output=7, cost=None))
            await say(runtime, "a2", "hello", tenant="a")
            await say(runtime, "b", "helper hello", tenant=7)

        async def spent(**options):
            return [(each.day, each.key, each.usage.cost) for each in await runtime.spend(**options)]

        assert await spent(per="tenant") == [
            ("2026-02-28", "a", 0.25),
            ("2026-02-28", None, 0.25),
            ("2026-03-01", "a", 0.5),
            ("2026-03-01", 7, 0.5),
        ]
        assert await spent(timezone="Asia/Kolkata") == [("2026-03-01", None, 1.5)]
        assert await spent(until=midnight) == [("2026-02-28", None, 0.5)]
        [line] = await runtime.spend(since=midnight, metadata={"tenant": "a"})
        assert (line.usage, line.requests, line.unpriced) == (Usage(input=20, output=9, cost=0.5), 2, 1)
        [line] = await runtime.spend(metadata={"tenant": 7})
        assert line.usage == (await (await runtime.session("b")).info()).usage


async def test_an_outline_has_a_line_for_each_entry_of_a_fork_too(db):
    async with open_runtime(db, AGENT) as runtime:
        session = await runtime.session()
        lane = await session.lane()
        await lane.prompt([PDF])
        await lane.append_custom("note", 1)
        fork = await session.fork()
        await (await fork.lane()).prompt("refund " * 30)
        lines = await fork.outline()
        assert [(line.kind, line.text[:20]) for line in lines] == [
            ("user", "claim.pdf"),
            ("assistant", "Done."),
            ("custom", "note"),
            ("user", "refund refund refund"),
            ("assistant", "refund(), refund(), "),
        ]
        assert len(lines[3].text) == 120
        assert [(each.id, each.parent_id) for each in lines] == [
            (each.id, each.parent_id) for each in await fork.entries()
        ]
        assert await fork.outline(after=lines[1].seq, limit=2) == lines[2:4]


async def test_an_outline_tells_an_undos_note_from_what_a_person_wrote(db):
    model = ScriptedModel([ToolCall("book"), "Booked."])
    agent = Agent(model=model, tools=[tool(lambda: "ok", name="book", undo=lambda: None)])
    async with open_runtime(db, agent) as runtime:
        session = await runtime.session()
        lane = await session.lane()
        await lane.prompt("Book it.")
        await lane.undo()
        assert [line.source for line in await session.outline() if line.kind == "user"] == [None, "undo"]


@pytest.mark.parametrize(
    ("query", "options", "words"),
    [
        ("inbox", {"kinds": ["timer"]}, "one of approval"),
        ("inbox", {"kinds": "approval"}, "must be a list"),
        ("inbox", {"after": "request:nan:x"}, "its cursor"),
        ("sessions", {"status": "failed"}, "one of running"),
        ("sessions", {"waits_for": "me"}, "one of person"),
        ("spend", {"timezone": "Mars/Olympus"}, "Europe/Berlin"),
        ("spend", {"timezone": "../x"}, "Europe/Berlin"),
        ("spend", {"since": "today"}, "since must be"),
    ],
)
async def test_a_wrong_option_is_named(query, options, words):
    async with open_runtime(":memory:") as runtime:
        with pytest.raises(UsageError, match=words):
            await getattr(runtime, query)(**options)
