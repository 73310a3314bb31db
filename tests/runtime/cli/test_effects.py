"""`settle`, `undo`, `call` and `check --agent`, and inner calls in `show`."""

import json
import lzma
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from lanework.runtime import blocking
from tests.durability.freeze_format_1 import FROZEN
from tests.runtime.cli.conftest import effects, error_of, lanework, offered, read

FILE = Path(__file__).parents[1] / "bank_agent.py"
BANK, GUARDED, RENAMED = [("--agent", f"{FILE}:{name}") for name in ("agent", "guarded", "renamed")]


def run(prompt, status=0):
    return lanework("run", prompt, "--session", "s", *BANK, status=status)


@pytest.mark.parametrize(
    ("choice", "more", "told", "done"),
    [(0, ["--result", "W-7"], "W-7", []), (1, [], "wired", ["wired"]), (2, [], "may have done part", [])],
)
def test_a_cut_off_call_is_settled_with_a_command_that_was_offered(choice, more, told, done):
    waiting = run("wire", status=3)
    assert "Did it take effect?" in lanework("show", "s").stdout
    Path("line is up").touch()
    command = offered(waiting.stderr, "settle")[choice]
    assert (told in lanework(*command, *more).stdout, effects()) == (True, done)
    assert (told in lanework(*command, *more).stdout, effects()) == (True, done)


def test_a_verdict_is_stored_without_an_agent_and_must_be_one_and_the_same():
    run("wire", status=3)
    assert "one of --done" in error_of("settle", "s", status=2)
    assert "--done has a --result" in error_of("settle", "s", "--unknown", "--result", "x", status=2)
    request = lanework("settle", "s", "--done", "--by", "ann").stdout.split()[1]
    assert "already" in error_of("settle", "s", request, "--not-done", status=1)
    assert "no outcome waiting" in error_of("settle", "s", "--done", status=1)
    assert "Got: Done." in lanework("resume", "s", *BANK).stdout


def test_an_undo_is_foreseen_reported_repeated_and_retried():
    run("payroll ann bob")
    start = read("show", "s")["entries"][0]["id"]
    run("mail")
    foreseen = lanework("undo", "s", "--to", start, "--dry-run", *BANK).stdout.splitlines()
    assert foreseen == [
        "Would be undone:",
        '  pay(to="bob")',
        '  pay(to="ann")',
        "Would stay in effect, since there is no undo:",
        "  mail()",
    ]
    Path("no refund for bob").touch()
    for _ in range(2):
        report = lanework("undo", "s", "--to", start, *BANK, status=1).stdout
        assert 'The undo failed:\n  pay(to="bob"): Too late.' in report.replace("ValueError: ", "")
        assert effects()[3:] == ["refunded ann"]
    Path("no refund for bob").unlink()
    assert len(read("undo", "s", "--to", start, "--retry-failed", *BANK)["undone"]) == 2
    assert effects()[3:] == ["refunded ann", "refunded bob"]
    assert "has no run 'nope'" in error_of("undo", "s", "nope", *BANK, status=1)
    assert "needs an agent" in error_of("undo", "s", status=2)


def test_a_call_happens_once_for_its_request_id_and_can_be_undone_by_the_id_that_show_gives(loop):
    for _ in range(2):
        called = lanework("call", "s", "pay", "-", "--request-id", "x", *BANK, *loop, input='{"to": "ann"}')
        assert (called.stdout, effects()) == ("paid ann\n", ["paid ann"])
    [made] = read("show", "s")["calls"]
    assert f'* pay(to="ann") [{made["id"]}]' in lanework("show", "s").stdout
    assert "refunded ann" in lanework("undo", "s", made["id"], *BANK).stdout
    assert "to: is required" in lanework("call", "s", "pay", *BANK, status=1).stderr
    assert "The tools are: payroll" in error_of("call", "s", "nope", *BANK, status=1)
    assert "not JSON" in error_of("call", "s", "pay", "{", *BANK, status=2)


def test_a_calls_events_say_who_made_it():
    lanework("call", "s", "pay", '{"to": "ann"}', "--by", "Mia", *BANK)
    with blocking.open_runtime("lanework.db") as runtime:
        made = [event for event in runtime.session("s").past_events() if event.type == "task_start"]
    assert [event.by for event in made] == ["Mia"]


def test_a_call_that_needs_approval_says_so_and_gives_its_result_later():
    arguments = ("call", "s", "pay", '{"to": "big"}', *GUARDED)
    waiting = lanework(*arguments, status=3)
    assert effects() == []
    lanework(*offered(waiting.stderr, "approve")[0])
    assert read(*arguments, *waiting.stderr.split()[-2:])["content"][0]["text"] == "paid big"
    assert effects() == ["paid big"]


def test_a_decision_on_a_hosts_call_says_what_it_waits_for_next_and_how_it_ended(loop):
    lanework("call", "s", "payroll", '{"names": ["big", "bigger"]}', *GUARDED, status=3)
    assert 'pay(to="bigger")' in lanework("approve", "s", *GUARDED, *loop, status=3).stderr
    assert lanework("approve", "s", *GUARDED, *loop).stdout == "paid big, paid bigger\n"
    lanework("call", "s", "pay", '{"to": "big"}', *GUARDED, status=3)
    assert lanework("deny", "s", "--reason", "No.", *GUARDED, status=1).stderr == "pay failed: Denied: No.\n"


def test_show_puts_inner_calls_under_their_parent():
    run("mail")
    run("payroll ann big", status=3)
    lanework("deny", "s", "--reason", "No.", *BANK)
    expected = [
        '* payroll(names=["ann", "big"])',
        '  * pay(to="ann")',
        "    pay: paid ann",
        '  * pay(to="big")',
        "    pay failed: Denied: No.",
        "  payroll: paid ann, Denied: No.",
    ]
    assert lanework("show", "s").stdout.splitlines()[-7:-1] == expected
    assert lanework("show", "s", "--last", "3").stdout.splitlines()[1:-1] == expected
    run("payroll " + " ".join("abcdefghijklmnopqrstuv"))
    assert "… 2 earlier calls, which --full shows" in lanework("show", "s").stdout


def test_check_with_an_agent_lists_what_it_would_break_and_writes_nothing():
    def dump():
        with closing(apsw.Connection("lanework.db")) as db:
            tables = ("sessions", "lanes", "calls", "events", "session_values", "shared_values")
            return [list(db.execute(f"SELECT * FROM {table}")) for table in tables]

    run("payroll big", status=3)
    lanework("approve", "s")
    before = dump()
    assert "breaks no work" in lanework("check", *BANK).stdout
    outer, inner = json.loads(lanework("check", *RENAMED, "--json", status=1).stdout)["problems"]
    assert "(payroll) is unfinished. Its tool is gone" in outer and "(pay) was approved" in inner
    assert "This code has 2 problems" in lanework("check", *RENAMED, status=1).stderr
    assert (dump(), effects()) == (before, [])


def test_check_with_an_agent_leaves_a_file_of_the_last_release_unmigrated():
    assert "no database at" in error_of("check", *BANK, status=1)
    Path("lanework.db").write_bytes(old := lzma.decompress(FROZEN.read_bytes()))
    assert "is gone" in lanework("check", *BANK, status=1).stdout
    assert Path("lanework.db").read_bytes() == old


def test_an_alias_that_names_the_agent_first_still_verifies():
    run("mail")
    with closing(apsw.Connection("lanework.db")) as db:
        db.execute("DELETE FROM entries WHERE seq = 2")
    lanework("check", *BANK)
    assert "restore a backup" in lanework(*BANK, "check", status=1).stderr
