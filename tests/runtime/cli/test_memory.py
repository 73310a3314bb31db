"""`lanework memory` and `lanework profiles`, and a summary that outlasts the run of a command."""

import json
import shlex
import sys
from pathlib import Path

import anyio
import pytest

from lanework.runtime import ContextProfile, Memory
from tests.lanes.blocks.test_guards import stored_bytes
from tests.lanes.blocks.test_memory import obeying
from tests.lanes.context.test_ahead_of_need import fetch, talker
from tests.runtime.cli.conftest import error_of, lanework, read


async def slow_summary(request):
    await anyio.sleep(0.2)
    return "It went well."


remembering = obeying(Memory(scope="ann"), profiles={"terse": ContextProfile(rules=["Be short."])})
summarising = talker(slow_summary)
AGENT = ("--agent", f"{__name__}:remembering")


def test_pages_are_written_found_shown_and_erased():
    lanework("memory", "write", "ann", "blocks/a.md", "hunter1 \x1b[2J")
    lanework("memory", "write", "ann", "blocks/a.md", input="hunter2 é")
    lanework("memory", "write", "bob", "b.md", "Stays.")
    assert lanework("memory", "list").stdout == "ann\nbob\n"
    assert lanework("memory", "read", "ann", "blocks/a.md").stdout == "hunter2 é"
    assert [page["revision"] for page in read("memory", "search", "ann", "HUNTER2")] == [2]
    assert lanework("memory", "delete", "ann", "blocks").stdout == "Deleted blocks.\n"
    history = lanework("memory", "history", "ann", "blocks/a.md").stdout
    assert ("hunter1" in history, "\x1b" in history, "(deleted)" in history) == (True, False, True)
    assert "lanework memory list ann" in error_of("memory", "read", "ann", "blocks/a.md", status=1)
    assert '".."' in error_of("memory", "write", "ann", "../b.md", "x", status=2)
    assert lanework("memory", "erase", "ann").stdout == "Erased 1 page.\n"
    assert b"hunter" not in stored_bytes(Path("lanework.db").absolute())
    assert [page["text"] for page in read("memory", "list", "bob")] == ["Stays."]


def test_an_edit_is_saved_unless_the_page_changed_meanwhile(monkeypatch):
    lanework("memory", "write", "ann", "a.md", "One.")
    append = "import sys; open(sys.argv[1], 'a').write('Mine.')"
    monkeypatch.setenv("VISUAL", shlex.join([sys.executable, "-c", append]))
    assert lanework("memory", "edit", "ann", "a.md").stdout == "a.md is at revision 2.\n"
    meanwhile = "import sqlite3; db = sqlite3.connect('lanework.db'); "
    meanwhile += "db.execute('UPDATE memory SET revision = 3 WHERE revision = 2'); db.commit(); "
    monkeypatch.setenv("VISUAL", shlex.join([sys.executable, "-c", meanwhile + append]))
    refused = lanework("memory", "edit", "ann", "a.md", status=1)
    assert (refused.stdout, "has been changed" in refused.stderr) == ("One.\nMine.\nMine.", True)
    assert lanework("memory", "read", "ann", "a.md").stdout == "One.\nMine."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_copy_tells_of_memory_and_export_and_import_move_it(encoding):
    scopes = {"ann": {"blocks/a.md": "é\r\n", "b/c.md": ""}, "team/1": {"d.md": "x"}}
    lanework("memory", "import", "-", input=json.dumps(scopes))
    assert "lanework memory import - --db new.db" in lanework("copy", "new.db").stderr
    Path("all.json").write_text(lanework("memory", "export").stdout, encoding, newline="\r\n")
    for _ in range(2):
        assert "3 pages in 2 scopes" in lanework("memory", "import", "all.json", "--db", "new.db").stdout
    lanework("memory", "erase", "ann")
    for command in (("--db", "new.db", "memory", "export"), ("memory", "--db", "new.db", "export")):
        assert json.loads(lanework(*command).stdout) == scopes
    assert [page["revision"] for page in read("memory", "list", "ann", "--db", "new.db")] == [1, 1]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("{", "not JSON"),
        ("[]", "the form"),
        ('{"a": "b"}', "the form"),
        ('{"a": {"b": "", "c": 5}}', "scope 'a'"),
    ],
)
def test_a_wrong_file_imports_nothing(text, why):
    lanework("memory", "write", "ann", "a.md", "x")
    assert why in error_of("memory", "import", "-", input=text, status=1)
    assert read("memory", "list") == ["ann"]


def test_profiles_are_rendered_chosen_and_compared():
    assert lanework("profiles", "render", "terse", *AGENT).stdout.startswith("Be short.\n")
    assert not Path("lanework.db").exists()
    assert "It has: terse" in error_of("profiles", "render", "nope", *AGENT, status=2)
    lanework("memory", "write", "ann", "blocks/a.md", "Likes tea.")
    for session, options in (("s", ["--profile", "terse"]), ("s", []), ("t", [])):
        lanework("run", "Hi.", "--session", session, *options, *AGENT)
    rendered = lanework("profiles", "render", "--session", "s", *AGENT).stdout
    assert "Be short." in rendered and "Likes tea." in rendered
    assert "Likes tea." not in lanework("show", "s").stdout + lanework("tree", "s").stdout
    plain, terse = read("profiles", "compare")
    assert [(each["profile"], each["runs"]) for each in (plain, terse)] == [("default", 1), ("terse", 2)]
    assert 2 * terse["mean_tokens"] == sum(
        count for name, count in read("show", "s")["usage"].items() if name in ("input", "output")
    )
    assert lanework("profiles", "compare").stdout.splitlines()[2].split()[:3] == ["terse", "2", "0"]


def test_run_sees_out_a_summary_that_it_began():
    for prompt in (fetch() * 3, fetch() * 2, fetch() * 2, "Last."):
        lanework("run", prompt, "--session", "s", "--agent", f"{__name__}:summarising")
        assert read("show", "s")["status"] == "idle"
    assert "It went well." in lanework("show", "s").stdout
