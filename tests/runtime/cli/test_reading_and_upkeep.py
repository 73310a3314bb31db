import json
import os
from pathlib import Path

import anyio
import pytest
import trio

from lanework.providers import ScriptedModel
from lanework.runtime import Agent, open_runtime
from tests.runtime.cli.conftest import AGENT, error_of, lanework, read


def with_runtime(function):
    async def main():
        agent = Agent(model=ScriptedModel(lambda request: f"re {request.messages[-1].text}"))
        async with open_runtime("lanework.db", agent, durability="process") as runtime:
            await function(runtime)

    trio.run(main)


def test_sessions_lists_filters_and_limits():
    lanework("run", "hi", "--session", "日本", *AGENT)
    lanework("run", "call ask", "--session", "asks", *AGENT, status=3)
    rows = [line.split()[:2] for line in lanework("sessions").stdout.splitlines()]
    assert rows == [["SESSION", "STATUS"], ["asks", "waiting"], ["日本", "idle"]]
    assert [each["id"] for each in read("sessions", "--status", "idle")] == ["日本"]
    assert [each["id"] for each in read("sessions", "--limit", "1")] == ["asks"]


def test_sessions_reads_every_page_and_show_takes_a_session_without_lanes():
    async def fill(runtime):
        for number in range(501):
            await runtime.session(f"s{number}")

    with_runtime(fill)
    assert len(read("sessions")) == 501
    assert read("show", "s0")["entries"] == []
    assert lanework("show", "s0").stdout.startswith("s0, idle")


def test_show_cuts_results_unless_asked_for_all():
    lanework("run", "call ask " + json.dumps({"free": True}), "--session", "s", *AGENT, status=3)
    lanework("answer", "s", "\n".join("abcdefg"), *AGENT)
    assert "  ask: chose a\n  b\n  c\n  d\n  … 3 more lines\n" in lanework("show", "s").stdout
    assert "  f\n  g\n" in lanework("show", "s", "--full").stdout
    assert [entry["message"]["role"] for entry in read("show", "s", "--last", "2")["entries"]] == [
        "tool_result",
        "assistant",
    ]


@pytest.mark.parametrize("command", [["show", "s\x1b"], ["tree", "s\x1b"], ["search", "bold"], ["sessions"]])
def test_anyones_text_stays_text(command):
    lanework("run", "odd", "--session", "s\x1b", *AGENT)
    for printed in (lanework(*command).stdout, lanework(*command, "--json").stdout):
        assert printed.replace("\n", "").isprintable()
        assert "s\\x1b" in printed or "\\u001b" in printed
        assert command == ["sessions"] or "[bold]a[/oops]" in printed


def test_tree_draws_branches_labels_and_tips():
    async def fill(runtime):
        session = await runtime.session("s")
        lane = await session.lane()
        await lane.prompt("root")
        fork = (await lane.entries())[-1].id
        await session.set_label(fork, "here")
        await lane.prompt("left")
        await (await session.lane("side", at=fork)).prompt("right")

    with_runtime(fill)
    described = read("tree", "s")
    prefix = described["entries"][0]["id"][:-1]
    assert lanework("tree", "s").stdout.replace(prefix, "").splitlines() == [
        "s",
        "1 user: root",
        "2 assistant: re root [here]",
        "├─ 3 user: left",
        "│  4 assistant: re left <- main",
        "└─ 5 user: right",
        "   6 assistant: re right <- side",
    ]
    assert described["lanes"] == {"main": f"{prefix}4", "side": f"{prefix}6"}


def test_search():
    lanework("run", "red fox", "--session", "a", *AGENT)
    lanework("run", "red hen", "--session", "b", *AGENT)
    assert {hit["session"] for hit in read("search", "fox", "red")} == {"a"}
    assert {hit["session"] for hit in read("search", "red", "--session", "b")} == {"b"}
    cut = lanework("search", "red", "--limit", "1")
    assert cut.stdout.splitlines()[1].endswith("Got: red hen")
    assert "more matches" in cut.stderr
    assert lanework("search", '"wolf* OR').stderr == "No matches.\n"


def test_an_export_imports_and_carries_on():
    lanework("run", 'call add {"a": 1, "b": 2}', "--session", "a", *AGENT)
    lanework("export", "a", "-o", "a.jsonl")
    assert lanework("export", "a").stdout_bytes == Path("a.jsonl").read_bytes()
    with open("a.jsonl", "a") as file:
        file.write('{"type": "mess')
    imported = lanework("import", "a.jsonl", "--session", "b", "--db", "new.db")
    assert "1 user message, 2 replies, 1 tool result" in imported.stdout
    assert imported.stderr.startswith("Warning: ")
    assert read("import", "a.jsonl", "--session", "c")["tool_calls"] == 1
    assert lanework("run", "more", "--session", "b", "--db", "new.db", *AGENT).stdout == "Got: more\n"
    assert "already a session" in error_of("import", "a.jsonl", "--session", "a", status=2)


def test_a_bad_import_names_its_line_and_stores_nothing():
    lanework("run", "hi", "--session", "a", *AGENT)
    first, *rest = lanework("export", "a").stdout.splitlines(keepends=True)
    Path("bad.jsonl").write_text("".join([first, "nonsense\n", *rest]))
    assert "line 2" in error_of("import", "bad.jsonl", "--session", "b", status=1).lower()
    assert len(read("sessions")) == 1


def test_export_goes_by_the_suffix_and_overwrites_only_when_told():
    lanework("run", "odd", "--session", "s", *AGENT)
    lanework("export", "s", "-o", "s.html")
    assert Path("s.html").read_text().lower().startswith("<!doctype html")
    assert os.stat("s.html").st_mode & 0o077 == 0
    assert "--force" in error_of("export", "s", "-o", "s.html", status=1)
    assert "database itself" in error_of("export", "s", "-o", "lanework.db", "--force", status=1)
    assert "No such file" in error_of("export", "s", "-o", "absent/s.md", status=1)
    lanework("export", "s", "-o", "s.html", "--force", "--format", "markdown")
    assert Path("s.html").read_text().startswith("#")
    assert lanework("export", "s", "--format", "md").stdout == Path("s.html").read_text()


def test_compact():
    lanework("chat", "--session", "s", *AGENT)
    assert lanework("compact", "s", *AGENT).stdout.startswith("Nothing was compacted")
    for prompt in ("long", "next"):
        lanework("run", prompt, "--session", "s", *AGENT)
    assert lanework("compact", "s", *AGENT).stdout.startswith("Compacted from about 55,")
    assert read("show", "s")["entries"][-1]["summary"].startswith("The summary.")
    assert "The summary." in lanework("show", "s").stdout
    lanework("run", "call ask", "--session", "s", *AGENT, status=3)
    assert "unfinished run" in error_of("compact", "s", *AGENT, status=1)


def test_backup_then_delete_gives_the_space_back():
    lanework("run", "long", "--session", "big", *AGENT)
    lanework("run", "hi", "--session", "small", *AGENT)
    lanework("backup", "copy.db")
    assert "already exists" in error_of("backup", "copy.db", status=1)
    before = os.path.getsize("lanework.db")
    assert lanework("delete", "big").stdout.startswith("Deleted 1 session")
    assert os.path.getsize("lanework.db") < before - 200_000
    assert [each["id"] for each in read("sessions")] == ["small"]
    assert len(read("show", "big", "--db", "copy.db")["entries"]) == 2


def test_delete_chooses_by_metadata_and_age_and_refuses_without_a_filter():
    async def fill():
        async with open_runtime("lanework.db") as runtime:
            for id, user in (("number", 7), ("text", "7"), ("word", "ann")):
                await runtime.session(id, metadata={"user": user})

    anyio.run(fill)
    for wrong in ((), ("word", "--idle-for", "1d"), ("--idle-for", "soon"), ("--metadata", "user")):
        error_of("delete", *wrong, status=2)
    assert (
        lanework("delete", "--metadata", "user=7", "--dry-run").stdout == "number\nWould delete 1 session.\n"
    )
    assert lanework("delete", "word", "--dry-run").stdout == "word\nWould delete 1 session.\n"
    assert "Deleted 0 sessions" in lanework("delete", "--idle-for", "1.5h").stdout
    assert "Deleted 1 session" in lanework("delete", "--metadata", "user=ann", "--idle-for", "0").stdout
    assert "Deleted 1 session" in lanework("delete", "--metadata", 'user="7"').stdout
    assert [each["id"] for each in read("sessions")] == ["number"]
