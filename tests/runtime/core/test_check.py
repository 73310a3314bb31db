import contextlib
import json
import shutil

import anyio
import apsw
import pytest
import trio
from click.testing import CliRunner

from lanework.lanes import CompactionPolicy
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, ToolContext, open_runtime, tool
from lanework.runtime.cli import main
from lanework.runtime.transfer import export_session, import_pi
from tests.support import Child, both_loops


async def look() -> str:
    """Look."""
    return "seen"


@tool(approval=True)
async def pay() -> str:
    """Pay."""
    return "paid"


@tool(replay="safe", background=True)
async def watch(context: ToolContext) -> str:
    """Watch."""
    await context.memo("began", lambda: True)
    return await context.wait_for_signal("never", timeout=10**6)


CLERK = Agent(name="clerk", model=ScriptedModel([ToolCall("pay")]), tools=[pay])
LAST_ROUND = [ToolCall("pay"), ToolCall("watch"), ToolCall("clerk", {"prompt": "pay"})]
AGENT = Agent(
    model=ScriptedModel([[ToolCall("look"), ToolCall("look")], "One.", "Two.", LAST_ROUND]),
    tools=[look, pay, watch, CLERK.as_tool("Pays.")],
    compaction=CompactionPolicy(keep_tokens=12),
)


async def fill(db):
    """The session "s" has the entries: 1 prompt, 2 calls, 3 and 4 results, 5 answer, 6 and 7 a second
    exchange, 8 a compaction, 9 prompt, 10 calls. It waits, with a task, a sub-agent and a queued input.
    """
    async with open_runtime(db, AGENT, durability="process") as runtime:
        session = await runtime.session("s")
        lane = await session.lane()
        await lane.prompt("one", request_id="one")
        await lane.prompt("two", request_id="two")
        assert (await lane.compact()).first_kept_id
        await session.fork("fork")
        assert (await lane.prompt("three")).status == "waiting"
        await lane.next_run("later", request_id="later")
        await lane.wait()


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("check") / "sound.db"
    trio.run(fill, path)
    return path


@pytest.fixture
def filled(sound, db):
    return shutil.copy(sound, db)


def damage(db, sql):
    with contextlib.closing(apsw.Connection(str(db))) as connection:
        connection.execute(sql)
        assert connection.total_changes()


async def problems_of(db):
    async with open_runtime(db, durability="process") as runtime:
        problems = await runtime.check()
        assert not runtime.quarantined
    return problems


def lanework(db, *arguments):
    return CliRunner().invoke(main, ["check", "--db", str(db), *arguments], catch_exceptions=False)


S = "(SELECT key FROM sessions WHERE id = 's')"
FIRST_RUN = "(SELECT id FROM runs ORDER BY started LIMIT 1)"


def entry(seq, change):
    return f"UPDATE entries SET {change} WHERE seq = {seq}"


def lane(change, name="main"):
    return f"UPDATE lanes SET state = {change} WHERE session = {S} AND name LIKE '{name}%'"


def call(position, change):
    where = f"lane = 'main' AND coalesce(body ->> 'position', 0) = {position}"
    return f"UPDATE calls SET body = {change} WHERE {where}"


def item(request_id, change, columns=""):
    return f"UPDATE inputs SET {columns} body = {change} WHERE request_id = '{request_id}'"


def first_run(change, columns=""):
    return f"UPDATE runs SET {columns} body = {change} WHERE id = {FIRST_RUN}"


DAMAGE = {
    "entry numbers jump from 5 to 7": "DELETE FROM entries WHERE seq = 6",
    "is not an earlier entry": entry(5, "parent_seq = 7"),
    "-5 cannot be read: a row is not JSON": entry(5, "body = '{'"),
    "-6 cannot be read: a row does not hold": entry(6, "body = '[]'"),
    "counts 9 replies on its branch, not 2": entry(5, "replies = 9"),
    "its last entry has the number": "UPDATE sessions SET last_entry_seq = 3 WHERE id = 's'",
    "which is not on its path": entry(8, "parent_seq = 1"),
    "is indexed with a cut at 1": entry(8, "keeps_from = 1"),
    "has two results": entry(4, "body = (SELECT body FROM entries WHERE seq = 3)"),
    "has no call": entry(3, "parent_seq = 1"),
    "has no result, and no lane has it open": "DELETE FROM calls WHERE awaited LIKE 'approval:%'",
    "at which it was forked, is missing": "UPDATE sessions SET base_session = 1 WHERE id = 'fork'",
    "its metadata cannot be read": "UPDATE sessions SET metadata = '' WHERE id = 's'",
    "entries has rows that belong to no session": "DELETE FROM sessions WHERE id = 's'",
    "lanes has rows that belong to no session": "UPDATE sessions SET id = NULL WHERE id = 'fork'",
    "event numbers jump from 0 to": "DELETE FROM events WHERE last_seq = (SELECT min(last_seq) FROM events)",
    "its last event has the number": "DELETE FROM events WHERE last_seq = (SELECT max(last_seq) FROM events)",
    "the events up to number": "UPDATE events SET body = '7'",
    "the lane 'main' cannot be read": lane("'{}'"),
    "has its tip at '1-1', which is not in the tree": lane("json_set(state, '$.tip', '1-1')"),
    "the lane 'main' counts 1 replies on its branch, not 4": lane("json_set(state, '$.replies', 1)"),
    "is not on its branch": lane("json_set(state, '$.tip', printf('%x-7', session), '$.replies', 3)"),
    "has no work, but its has_work flag is 1": "UPDATE lanes SET has_work = 1",
    "has work, but its has_work flag is 0": lane("json_set(state, '$.round.runnable', 1)"),
    "counts its open calls otherwise": lane("json_set(state, '$.round.parked', 9)"),
    "which is not the first deadline of its calls": call(0, "json_set(body, '$.wait.deadline', 1.0)"),
    "'main' is indexed otherwise than its record says": "UPDATE calls SET awaited = NULL",
    "is wrong about whether the lane": call(2, "json_set(body, '$.child_stalled', json('false'))"),
    "its metadata is not all in the index": "UPDATE sessions SET metadata = json_object('a', 1)",
    "is indexed to wake at None": "UPDATE lanes SET wake_at = NULL",
    "is driven under the epoch 99": lane("json_set(state, '$.driver', 99)"),
    "names the last run 'gone'": lane("json_set(state, '$.last_run', 'gone')"),
    "works for the run": lane("json_set(state, '$.parent.lane', 'gone')", "clerk"),
    "which does not work for it": "DELETE FROM lanes WHERE name LIKE 'clerk%'",
    "is not among the calls of its run's last reply": call(0, "json_set(body, '$.id', 'other')"),
    "already has the result": call(1, "json_remove(body, '$.task_of')"),
    "is open more than once": "INSERT INTO calls SELECT session, lane, 1 - runnable, id, behind, deadline,"
    " awaited, asked, body FROM calls",
    "is a background task that no run accepted": call(1, "json_set(body, '$.task_of', 'gone')"),
    "is a background task that has already ended": "INSERT INTO session_values SELECT session,"
    " 'task/' || id, '1' FROM calls WHERE body ->> 'task_of' IS NOT NULL",
    "is parked, but waits for nothing": call(0, "json_remove(body, '$.wait')"),
    "is missing or already decided": "DELETE FROM session_values WHERE key LIKE 'request/%'",
    "is undecided, but no call waits for it": f"INSERT INTO session_values VALUES ({S}, 'request/x', '{{}}')",
    "belongs to no open call": f"INSERT INTO session_values VALUES ({S}, 'memo/gone/a', '[1]')",
    "the value 'name' cannot be read": f"INSERT INTO session_values VALUES ({S}, 'name', 'plain')",
    "counts 2 queued inputs, not 1": lane("json_set(state, '$.queued', 2)"),
    "is missing, though its events say queued": "DELETE FROM inputs WHERE request_id = 'later'",
    "is indexed otherwise": item("later", "body", "queue = NULL,"),
    "cannot be read: a row does not hold a valid Input": item("later", "'{}'"),
    "has lost its message": item("later", "json_set(body, '$.message', NULL)"),
    "was also delivered as": item("later", "json_set(body, '$.entry_id', printf('%x-5', session))"),
    "is removed, but its events say queued": item("later", "json_set(body, '$.status', 'removed')"),
    "was delivered as '1-1'": item("one", "json_set(body, '$.entry_id', '1-1')"),
    "shares its entry": item("two", "json_set(body, '$.entry_id', printf('%x-1', session))"),
    "belongs to the lane 'gone'": item("one", "json_set(body, '$.lane', 'gone')"),
    "where nothing will take it": lane("json_remove(state, '$.operation')"),
    "went to the run": f"DELETE FROM runs WHERE id = {FIRST_RUN}",
    "is busy with": "DELETE FROM runs WHERE status = 'waiting'",
    "whose record is another's": "UPDATE runs SET body = json_set(body, '$.kind', 'external')",
    "is indexed otherwise than its record": first_run("body", "status = 'failed',"),
    "as running, but on the lane 'main' it is over": first_run("json_set(body, '$.status', 'running')"),
    "as waiting, but on the lane 'main' it is running": lane("json_remove(state, '$.operation.suspended')"),
    "is completed, but has no end time": first_run("json_remove(body, '$.ended')"),
    "ended at '1-1'": first_run("json_set(body, '$.entry_id', '1-1')"),
    "comes from the run 'gone'": first_run("json_set(body, '$.parent_id', 'gone')"),
    "is failed, but its events say running, then completed": first_run(
        "json_set(body, '$.status', 'failed')"
    ),
    "the usage of the run": first_run("json_set(body, '$.usage.input', 1)"),
    "the usage of the lane 'main'": lane("json_set(state, '$.usage.output', 1)"),
}


@both_loops
async def test_a_sound_file_has_no_problems(filled):
    assert await problems_of(filled) == []


@pytest.mark.parametrize("expected", DAMAGE)
async def test_damage_is_named(filled, expected):
    damage(filled, DAMAGE[expected])
    problems = await problems_of(filled)
    assert any(expected in problem for problem in problems), problems


@pytest.mark.parametrize("table", ["entries", "inputs_in_queue", "events"])
async def test_an_overwritten_page_is_reported(filled, table):
    with contextlib.closing(apsw.Connection(str(filled))) as connection:
        page = connection.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", (table,)).get
        size = connection.pragma("page_size")
    with open(filled, "r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    problems = await problems_of(filled)
    assert problems and all(problem.startswith("The database is corrupt: ") for problem in problems)


async def test_text_that_is_not_utf8_is_reported(filled):
    damage(filled, entry(5, "body = CAST(x'ff' AS TEXT)"))
    assert (await problems_of(filled))[0].startswith("The database is corrupt: ")


async def test_what_navigation_forks_and_deletion_leave_is_sound(filled):
    async with open_runtime(filled, AGENT, durability="process") as runtime:
        session = await runtime.session("s")
        entries = await session.entries()
        # Each of these stands between a call and its result, or before a compaction's cut.
        middle = await session.fork("middle", at=entries[2].id)
        await (await middle.lane()).prompt("go on")
        await (await session.lane("side", at=entries[1].id)).prompt("go on")
        await session.fork("open round")
        fork = await (await runtime.session("fork")).lane()
        await fork.navigate(entries[1].id, summarize=True)
        await fork.prompt("go on")
        await fork.compact()
        await middle.fork("grandchild")
        assert await runtime.check() == []
        for name in ("s", "middle", "open round", "fork", "grandchild"):
            await runtime.delete_session(name)
            assert await runtime.check() == []


async def test_imports_are_sound(filled, tmp_path):
    def message(id, parent, **fields):
        return {"type": "message", "id": id, "parentId": parent, "message": fields}

    call = {"type": "toolCall", "id": "same", "name": "look", "arguments": {}}
    result = {"role": "toolResult", "toolCallId": "same", "toolName": "look", "content": []}
    odd = [
        {"type": "session", "version": 3, "id": "x", "timestamp": "2025-01-01T00:00:00Z", "cwd": "/"},
        message("a", None, **result),
        message("b", "a", role="assistant", content=[call, call, call], stopReason="toolUse"),
        message("c", "b", **result),
        message("d", "c", **result),
        {"type": "compaction", "id": "e", "parentId": "d", "summary": "So far.", "firstKeptEntryId": "c"},
    ]
    (tmp_path / "odd.jsonl").write_text("\n".join(map(json.dumps, odd)))
    async with open_runtime(filled, AGENT, durability="process") as runtime:
        (tmp_path / "own.jsonl").write_text(await export_session(await runtime.session("s"), format="pi"))
        for name in ("odd", "own"):
            await import_pi(runtime, tmp_path / f"{name}.jsonl", session=name)
        await (await (await runtime.session("odd")).lane()).prompt("go on")
        assert await runtime.check() == []


async def test_a_database_in_memory_can_be_checked():
    async with open_runtime(":memory:", AGENT) as runtime:
        lane = await (await runtime.session("s")).lane()
        await lane.prompt("one")
        assert await runtime.check() == []
        assert (await lane.prompt("two")).text == "Two."


async def keep_running(db):
    model = ScriptedModel(lambda request: "Done." if request.turn % 3 == 2 else ToolCall("look"))
    async with open_runtime(db, Agent(model=model, tools=[look]), durability="process") as runtime:
        lane = await (await runtime.session("busy")).lane()
        while True:
            await lane.prompt("again")


async def test_it_reads_one_snapshot_while_another_process_runs(db):
    async with open_runtime(db, durability="process") as runtime:
        session, overlaps = await runtime.session("busy"), 0
        with Child(keep_running, db) as child:
            while overlaps < 5:
                before = (await session.info()).last_event
                assert await runtime.check() == []
                overlaps += (await session.info()).last_event > before
                await anyio.sleep(0.002)
            await child.kill()


def test_the_command_says_that_all_is_well(filled):
    result = lanework(filled)
    assert (result.exit_code, result.output) == (0, f"No problems in {filled}.\n")
    assert json.loads(lanework(filled, "--json").stdout) == {"problems": []}


def test_the_command_names_what_is_wrong_and_fails(filled):
    damage(filled, DAMAGE["counts 2 queued inputs, not 1"])
    problem = "Session 's': the lane 'main' counts 2 queued inputs, not 1."
    result, as_json = lanework(filled), lanework(filled, "--json")
    assert (result.exit_code, result.stdout) == (1, f"{problem}\n")
    assert "has 1 problem." in result.stderr
    assert (as_json.exit_code, json.loads(as_json.stdout)) == (1, {"problems": [problem]})


@pytest.mark.parametrize(
    ("keep", "expected"), [(None, "There is no database"), (20, "is not a Lanework"), (9000, "is corrupt")]
)
def test_the_command_explains_a_file_that_it_cannot_open(sound, db, keep, expected):
    if keep is not None:
        db.write_bytes(sound.read_bytes()[:keep])
    result = lanework(db)
    assert result.exit_code == 1
    assert expected in result.output
