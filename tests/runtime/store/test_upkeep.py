"""Online backup, and giving space back to the disk."""

import os

import anyio
import pytest

from lanework.runtime import StorageError, UsageError, open_runtime
from tests.lanes.transitions.queues.desk import Desk, heard, open_session, queued, said
from tests.runtime.store.tables import is_postgres, only_postgres, only_sqlite, sql
from tests.support import both_loops, die, open_lane, run_until_killed, say_hello


@both_loops
async def test_a_backup_taken_during_a_run_resumes_as_after_a_crash(db, tmp_path):
    await back_up_during_a_run(db, tmp_path / "copy.db")


@both_loops
async def test_a_database_in_memory_can_be_backed_up_too(tmp_path):
    await back_up_during_a_run(":memory:", tmp_path / "copy.db")


async def back_up_during_a_run(db, copy):
    desk = Desk()
    async with open_session(db, desk.agent) as (runtime, _, lane):
        run = await desk.start(lane)
        await lane.follow_up("more")
        await runtime.backup(copy)
        assert copy.stat().st_mode & 0o077 == 0
        async with open_lane(copy, Desk().agent) as restored:
            assert await queued(restored) == [("more", "follow_up", "queued")]
            assert (await restored.resume()).text == "re: more"
            assert "outcome unknown" in (await said(restored))[2]
        desk.gate.open()
        await run.result()
        assert (await said(lane))[2] == "worked"


@both_loops
async def test_backups_and_vacuums_beside_busy_lanes_are_consistent(db, tmp_path):
    sent, enough = [], anyio.Event()

    async def talk(lane):
        while not enough.is_set():
            await lane.prompt(text := str(len(sent)))
            sent.append(text)

    async with open_session(db, Desk().agent) as (runtime, _, lane):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(talk, lane)
            for number in range(3):
                acknowledged = len(sent)
                await runtime.backup(tmp_path / f"{number}.db")
                await runtime.vacuum()
                async with open_lane(tmp_path / f"{number}.db", Desk().agent) as restored:
                    await restored.wait()
                    prompts = await heard(restored)
                    assert len(prompts) >= acknowledged
                    assert await said(restored) == [
                        t for n in range(len(prompts)) for t in (f"{n}", f"re: {n}")
                    ]
            enough.set()
        assert await heard(lane) == sent


async def test_a_backup_that_cannot_be_made_says_why_and_leaves_nothing(db, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    (folder / "taken.db").write_text("precious")
    async with open_session(db, Desk().agent) as (runtime, _, lane):
        for target in (folder / "taken.db", folder, *([] if is_postgres(db) else [db])):
            with pytest.raises(StorageError, match="already exists"):
                await runtime.backup(target)
        with pytest.raises(StorageError, match="No such file"):
            await runtime.backup(folder / "missing" / "copy.db")
        with pytest.raises(UsageError):
            await runtime.backup(None)
        assert (await lane.prompt("hi")).text == "re: hi"
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("taken.db", "precious")]


async def test_a_backup_holds_forks_of_deleted_sessions_and_can_be_searched(db, tmp_path):
    async with open_session(db, Desk().agent) as (runtime, session, lane):
        await lane.prompt("shared", request_id="r")
        await runtime.search("shared")
        await (await (await session.fork("f")).lane()).prompt("own")
        await runtime.delete_session("s")
        await runtime.backup(tmp_path / "copy.db")
        async with open_runtime(tmp_path / "copy.db") as restored:
            assert await restored.check() == []
            assert await restored.sessions() == await runtime.sessions()
            assert await restored.runs() == await runtime.runs()
            assert await restored.search("re") == await runtime.search("re") != []


@only_postgres
async def test_vacuum_gives_a_deleted_sessions_space_back_to_the_server(db):
    def size():
        tables = "pg_class WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r'"
        return sql(db, f"SELECT sum(pg_total_relation_size(oid)) FROM {tables}")[0][0]

    async with open_session(db, Desk().agent) as (runtime, session, lane):
        await lane.prompt("shared")
        fork = await session.fork("f")
        for _ in range(10):
            await lane.append_message(os.urandom(100_000).hex())
        await runtime.delete_session("s")
        before = size()
        await runtime.vacuum()
        assert size() < before - 1_000_000
        assert (await (await fork.lane()).prompt("hi")).text == "re: hi"


@only_sqlite
@both_loops
async def test_vacuum_gives_back_a_deleted_sessions_space_and_leaves_none_of_its_text(db):
    def files():
        return [path for path in db.parent.iterdir() if path.is_file()]

    async with open_session(db, Desk().agent) as (runtime, session, lane):
        await lane.prompt("shared")
        fork = await session.fork("f")
        for _ in range(10):
            await lane.append_message(f"confidential {os.urandom(100_000).hex()}")
        assert len(await runtime.search("confidential")) == 10
        await runtime.delete_session("s")
        assert sum(path.stat().st_size for path in files()) > 2_000_000
        await runtime.vacuum()
        assert sum(path.stat().st_size for path in files()) < 400_000
        assert [hit.session for hit in await runtime.search("shared")] == ["f", "f"]
        assert (await (await fork.lane()).prompt("hi")).text == "re: hi"
    assert not any(b"confidential" in path.read_bytes() for path in files())


async def die_during_a_backup(db, copy):
    async with open_session(db, Desk().agent) as (runtime, _, lane):
        await lane.prompt("kept")
        os.rename = lambda source, target: die()
        await runtime.backup(copy)


async def test_a_killed_backup_leaves_no_file_under_its_name(db, tmp_path):
    await run_until_killed(die_during_a_backup, db, copy := tmp_path / "copy.db")
    assert not copy.exists()
    async with open_runtime(db) as runtime:
        await runtime.backup(copy)
    assert (await say_hello(copy, Desk().agent)).prompts[0] == "kept"
