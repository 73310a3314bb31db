"""Deleting sessions by their metadata or their age."""

import time

import anyio
import pytest

from lanework.providers import File
from lanework.runtime import ToolContext, UsageError, open_runtime, tool
from tests.lanes.transitions.waits.scripts import Work, calling
from tests.runtime.store.tables import only_sqlite
from tests.support import both_loops


async def ids(runtime):
    return sorted([info.id for info in await runtime.sessions(limit=1000)])


async def talk(runtime, id, content="Hello.", **metadata):
    session = await runtime.session(id, metadata=metadata)
    await (await session.lane()).prompt(content)
    return session


@both_loops
async def test_metadata_chooses_sessions_over_several_batches(db):
    async with open_runtime(db, calling([]), durability="process") as runtime:
        async with anyio.create_task_group() as tasks:
            for number in range(120):
                tasks.start_soon(lambda id: runtime.session(id, metadata={"user": 1}), f"s{number}")
        await (await talk(runtime, "talked", user=1)).fork("fork")
        await talk(runtime, "other", user=2)
        listed, deleted = [], []
        assert await runtime.delete_sessions(metadata={"user": 1}, dry_run=True, each=listed.append) == 122
        assert len(await ids(runtime)) == 123
        assert await runtime.delete_sessions(metadata={"user": 1}, each=deleted.append) == 122
        assert deleted == listed
        assert await ids(runtime) == ["other"]
        assert await runtime.check() == []


@both_loops
async def test_idleness_counts_from_the_last_commit_and_a_timer_is_not_idle(db, monkeypatch):
    async def nap(context: ToolContext):
        await context.sleep(30 * 86_400)

    async with open_runtime(db, calling([tool(nap)]), durability="process") as runtime:
        for id, user in (("old", 1), ("also old", 2), ("used again", 1)):
            await talk(runtime, id, user=user)
        await talk(runtime, "napping", "Go.", user=1)
        real = time.time
        monkeypatch.setattr(time, "time", lambda: real() + 3600)
        await talk(runtime, "used again")
        assert await runtime.delete_sessions(idle_for=7200) == 0
        assert await runtime.delete_sessions(idle_for=1800, metadata={"user": 1}) == 1
        assert await runtime.delete_sessions(idle_for=1800) == 1
        assert await ids(runtime) == ["napping", "used again"]
        assert await runtime.delete_sessions(metadata={"user": 1}) == 2


@both_loops
async def test_a_session_that_runs_or_is_used_after_it_was_listed_stays(db, monkeypatch):
    work = Work()
    async with open_runtime(db, calling([work.tool]), durability="process") as runtime:
        for id in ("idle", "used", "replaced"):
            await talk(runtime, id, user=1)
        await (await (await runtime.session("running", metadata={"user": 1})).lane()).submit("Go.")
        await work.entered.wait()
        browse = runtime._store.browse

        async def list_and_meddle(function):
            monkeypatch.undo()
            listed = await browse(function)
            await talk(runtime, "used")
            await runtime.delete_session("replaced")
            await talk(runtime, "replaced", user=2)
            return listed

        monkeypatch.setattr(runtime._store, "browse", list_and_meddle)
        assert await runtime.delete_sessions(metadata={"user": 1}) == 1
        assert await ids(runtime) == ["replaced", "running", "used"]
        work.release.set()


@both_loops
async def test_a_subscriber_is_let_go_with_its_session(db):
    async with open_runtime(db, calling([]), durability="process") as runtime:
        session = await talk(runtime, "s", user=1)
        async with session.events() as events:
            await runtime.delete_sessions(metadata={"user": 1})
            assert [event async for event in events] == []


@both_loops
async def test_without_a_filter_it_refuses(db):
    async with open_runtime(db, durability="process") as runtime:
        await runtime.session("s")
        for wrong in ({}, {"metadata": {}}, {"idle_for": -1}, {"idle_for": "1d"}, {"idle_for": False}):
            with pytest.raises(UsageError):
                await runtime.delete_sessions(**wrong)
        assert await ids(runtime) == ["s"]


@only_sqlite
@both_loops
async def test_after_a_vacuum_the_text_is_in_no_file(db):
    def found():
        data = b"".join([each.read_bytes() for each in db.parent.glob(f"{db.name}*") if each.is_file()])
        return [word for word in (b"zqxwords", b"zqxuser", b"zqxname", b"zqxfile") if word in data]

    attached = File.from_bytes(b"zqxfile " * 5000, name="notes.txt")
    async with open_runtime(db, calling([]), durability="process") as runtime, open_runtime(db) as other:
        await talk(runtime, "kept", "Plain words.")
        session = await talk(runtime, "s", ["My zqxwords.", attached], user="zqxuser")
        await session.set_name("zqxname")
        await session.fork()
        assert await other.search("zqxwords")
        assert len(found()) == 4
        assert await runtime.delete_sessions(metadata={"user": "zqxuser"}) == 2
        await runtime.vacuum()
        assert found() == []
        assert [hit.session for hit in await other.search("plain")] == ["kept"]
