"""The command line and the other front doors on PostgreSQL, where they must never show the password."""

import json
import lzma
import subprocess
from pathlib import Path

import httpx2
import pytest

from lanework.providers import ScriptedModel
from lanework.runtime import Agent, StorageError, blocking
from lanework.runtime._store.postgres import schema
from lanework.runtime.replay import replay_session
from tests.durability.freeze_format_1 import FROZEN
from tests.runtime.cli import conftest as cli
from tests.runtime.cli.conftest import AGENT, effects, offered, own_folder, spawn  # noqa: F401
from tests.runtime.rpc.test_command import line
from tests.runtime.store.tables import sql
from tests.support import open_lane
from tests.support.postgres import PASSWORD, schema_of

ECHO = Agent(model=ScriptedModel(lambda request: f"re: {request.messages[-1].text}"))
PAY = 'call pay {"to": "ann"}'


def lanework(*arguments, **options):
    result = cli.lanework(*map(str, arguments), **options)
    assert PASSWORD not in result.output
    return result


def ids(db):
    return sorted(each["id"] for each in json.loads(lanework("sessions", "--db", db, "--json").stdout))


def test_sessions_lists_those_that_are_unreadable():
    for session in ("good", "bad"):
        lanework("run", "hello", "--session", session, "--db", "a.db", *AGENT)
    sql(
        Path("a.db"),
        "UPDATE lanes SET state = '{' WHERE session = (SELECT key FROM sessions WHERE id = 'bad')",
    )
    listed = lanework("sessions", "--status", "unreadable", "--db", "a.db", "--json")
    assert [each["id"] for each in json.loads(listed.stdout)] == ["bad"]


def test_backup_copies_a_file_of_an_older_format_without_migrating_it():
    source, copy = Path("old.db"), Path("copy.db")
    source.write_bytes(lzma.decompress(FROZEN.read_bytes()))
    lanes = sql(source, "SELECT * FROM lanes")
    lanework("backup", copy, "--db", source)
    for file in (source, copy):
        assert sql(file, "PRAGMA user_version") == [(1,)]
        assert sql(file, "SELECT * FROM lanes") == lanes != []


def test_backup_and_preflight_refuse_a_schema_of_an_older_format_and_leave_it_as_it_is(postgres_url):
    sql(postgres_url, f"CREATE SCHEMA {schema_of(postgres_url)}; {schema.MIGRATIONS[0]}")
    sql(postgres_url, "UPDATE lanework_format SET version = 1")
    assert "pg_dump" in lanework("backup", "copy.db", "--db", postgres_url, status=1).output
    refusal = lanework("check", *AGENT, "--db", postgres_url, status=1).output
    assert "cannot read without migrating it" in refusal
    assert sql(postgres_url, "SELECT version FROM lanework_format") == [(1,)]
    assert list(Path().iterdir()) == []


def test_each_command_takes_a_url(postgres_url, monkeypatch):
    monkeypatch.setenv("LANEWORK_DB", postgres_url)
    shown = postgres_url.replace(f":{PASSWORD}", "")

    def run(*arguments, **options):
        return lanework(*arguments, **options).output

    assert "Got: hello" in run("run", "hello", "--session", "s", *AGENT)
    assert "Got: again" in run("chat", "--session", "s", *AGENT, input="again\n")
    for reading in (["show", "s"], ["tree", "s"], ["search", "hello"]):
        assert "Got: hello" in run(*reading)
    run("steer", "s", "stored")
    assert "Got: stored" in run("resume", "s", *AGENT)
    run("run", "call ask", "--session", "s", *AGENT, status=3)
    assert "chose red" in run("answer", "s", "red", *AGENT)
    run("run", PAY, "--session", "s", *AGENT, status=3)
    run("deny", "s", *AGENT)
    assert "no active turn" in run("interrupt", "s", status=1)
    assert "ompacted" in run("compact", "s", *AGENT)
    assert "lanework sessions" in run("show", "missing", status=1)
    for _ in range(2):
        run("export", "s", "-o", "s.jsonl", "--force")
    run("import", "s.jsonl", "--session", "imported")
    assert run("check") == f"No problems in {shown}.\n"
    assert run("backup", "copy.db").startswith(f"Backed up {shown} to copy.db")
    assert run("delete", "s") == "Deleted 1 session.\n"
    assert (ids(postgres_url), ids("copy.db")) == (["imported"], ["imported", "s"])
    assert sorted(path.name for path in Path().iterdir()) == ["copy.db", "s.jsonl"]


def test_a_printed_command_has_no_password_and_works_with_pgpassword(postgres_url, monkeypatch):
    waiting = lanework("run", PAY, "--db", postgres_url, *AGENT, status=3)
    [approve] = offered(waiting.output, "approve")
    assert "PGPASSWORD" in lanework(*approve, status=1).stderr
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    lanework(*approve)
    assert effects() == ["paid ann"]


def test_a_command_that_only_reads_creates_no_schema(postgres_url):
    assert (
        "There is no database at postgresql://" in lanework("sessions", "--db", postgres_url, status=1).stderr
    )
    assert sql(postgres_url, f"SELECT 1 FROM pg_namespace WHERE nspname = '{schema_of(postgres_url)}'") == []


def test_a_url_in_the_wrong_place_is_not_printed_with_its_password(postgres_url):
    lanework("run", "hello", *AGENT)
    in_query = f"{postgres_url.replace(f':{PASSWORD}', '')}&password={PASSWORD}"
    for url in (postgres_url, in_query):
        for arguments in ([url], ["sessions", url], ["backup", url], ["import", url, "--session", "s"]):
            lanework(*arguments, status=2)
        lanework("show", url, status=1)
        lanework("run", "hello", "--agent", url, status=2)


def test_the_services_take_a_url(postgres_url, spawn):  # noqa: F811
    rpc = spawn("rpc", "--db", postgres_url, *AGENT, stdin=subprocess.PIPE)
    print(line(1, "lane.prompt", session="s", content="hi").decode(), end="", file=rpc.stdin, flush=True)
    assert "Got: hi" in rpc.stdout.readline()

    serve = spawn("serve", "--db", postgres_url, "--port", "0", "--token", "t")
    address = serve.stdout.readline().partition("/#")[0]
    page = httpx2.post(
        f"{address}/rpc",
        json=json.loads(line(1, "runtime.sessions")),
        headers={"Authorization": "Bearer t"},
        trust_env=False,
    )
    assert '"s"' in page.text

    lanework("steer", "s", "more", "--db", postgres_url)
    worker = spawn("worker", "--db", postgres_url, *AGENT)
    while "completed" not in (news := worker.stdout.readline()):
        assert news
    for child in (rpc, serve, worker):
        child.terminate()
        assert PASSWORD not in "".join(child.communicate())


def test_the_blocking_facade_takes_a_url_and_copies(postgres_url):
    with blocking.open_runtime(postgres_url, ECHO) as runtime, blocking.open_runtime("other.db") as other:
        assert runtime.session("s").lane().prompt("hi").text == "re: hi"
        assert "127.0.0.1" in runtime.location and PASSWORD not in runtime.location + repr(runtime)
        assert list(runtime.copy_sessions(other).copied) == [info.id for info in other.sessions()] == ["s"]


async def test_a_stored_session_is_replayed_from_a_url(postgres_url):
    with pytest.raises(StorageError, match="There is no database") as error:
        await replay_session(postgres_url, "s", ECHO)
    assert PASSWORD not in str(error.value)
    async with open_lane(postgres_url, ECHO) as lane:
        await lane.prompt("hi")
    assert (await replay_session(postgres_url, "s", ECHO)).differences == ()


def test_an_experiment_is_kept_on_the_server_and_replayed_from_it(postgres_url):
    Path("trial.py").write_text(
        "from lanework.runtime.experiments import Case, Experiment\n"
        f"from {__name__} import ECHO\n"
        "cases = [Case(id='new', prompt='one'), Case(id='forked', prompt='two', session='s')]\n"
        "experiment = Experiment(cases=cases, variants={'a': ECHO, 'b': ECHO.replace(system_prompt='B')})\n"
    )
    lanework("run", "hello", "--session", "s", "--db", postgres_url, *AGENT)
    for tape, reused in ((["--record", "tape"], False), ([], True), (["--replay", "tape"], False)):
        report = json.loads(lanework("experiment", "trial.py", "--db", postgres_url, "--json", *tape).stdout)
        assert [cell["reused"] for cell in report["cells"]] == [reused] * 4
    assert len(ids(postgres_url)) == 5


def test_copy_warns_of_unfinished_runs_and_fails_if_it_skips(db):
    lanework("run", "hello", "--session", "done", *AGENT)
    lanework("run", PAY, "--session", "waits", *AGENT, status=3)
    shown = str(db).replace(f":{PASSWORD}", "")
    result = lanework("copy", db, "done")
    assert (result.stdout, result.stderr) == (f"Copied 1 session to {shown}.\n", "")
    lanework("run", "since the copy", "--session", "done", *AGENT)
    result = lanework("copy", db, status=1)
    assert "Skipped done: " in result.stderr and "Warning: 1 session with unfinished runs" in result.stderr
    report = json.loads(lanework("copy", db, "--json", status=1).stdout)
    assert (report["copied"], sorted(report["skipped"])) == (["waits"], ["done"])
    assert ids("lanework.db") == ids(db) == ["done", "waits"]


def test_a_moved_run_goes_on_in_the_target_alone(db):
    lanework("run", PAY, "--session", "s", "--db", db, *AGENT, status=3)
    assert lanework("copy", "new.db", "--move", "--db", db).output == "Moved 1 session to new.db.\n"
    lanework("approve", "s", "--db", db, *AGENT, status=1)
    lanework("approve", "s", "--db", "new.db", *AGENT)
    assert effects() == ["paid ann"]


def test_copy_refuses_before_it_creates_or_moves_anything():
    assert "There is no database" in lanework("copy", "new.db", status=1).stderr
    lanework("run", "hello", "--session", "s", *AGENT)
    assert "no session 'missing'" in lanework("copy", "new.db", "s", "missing", status=1).stderr
    lanework("copy", ":memory:", "--move", status=2)
    assert "itself" in lanework("copy", "./lanework.db", "--move", status=2).stderr
    assert ids("lanework.db") == ["s"] and not Path("new.db").exists()
