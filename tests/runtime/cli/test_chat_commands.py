"""The chat's slash commands, through a pipe. `test_chat_screen` has what only a terminal shows."""

import json
import signal
from pathlib import Path

import pytest

from lanework.runtime.blocking import open_runtime
from tests.runtime.cli.conftest import DESK, effects, lanework, read
from tests.strict_server import StrictServer

STUDIO = str(Path(__file__).with_name("studio.py"))


def chat(*lines, session="s", status=0, agent="agent"):
    arguments = "chat", "--session", session, "--agent", f"{STUDIO}:{agent}"
    return lanework(*arguments, input="\n".join(lines), status=status)


def words(text):
    return [line.split() for line in text.splitlines()]


def test_the_model_and_the_thinking_level_reach_the_request_and_are_kept():
    shown = chat("/model", "/model 2", "/thinking high", "settings").stdout
    assert ["1", "big", "100k", "window", "now"] in words(shown)
    assert shown.endswith("small thinks high.\n")
    assert chat("settings").stdout.endswith("small thinks high.\n")
    assert chat("/model big", "/thinking default", "settings").stdout.endswith("big thinks None.\n")


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("/model 3", "There is no model 3."),
        ("/model nobody/x", "nobody"),
        ("/thinking hard", "thinking must be one of"),
        ("/sessions 7", "'7'"),
        ("/tree 99", "This session has no entry 99."),
    ],
)
def test_a_wrong_argument_is_named_and_changes_nothing(line, error):
    shown = chat(line, "settings", status=1)
    assert error in shown.stderr
    assert shown.stdout == "> settings\nbig thinks None.\n"
    assert len(read("sessions")) == 1


def test_cost_adds_up_by_model():
    shown = words(chat("settings", "settings", "/model small", "settings", "/cost").stdout)
    assert shown[-4:-1] == [
        ["big", "2", "2,000", "8,000", "0", "400", "$0.0250"],
        ["small", "1", "1,000", "4,000", "0", "200", "$0.0125"],
        ["total", "3", "3,000", "12,000", "0", "600", "$0.0375"],
    ]
    assert shown[-1][-3:] == ["of", "50,000", "tokens."]


def test_a_new_session_keeps_the_settings_and_forgets_the_talk_and_what_was_allowed():
    write = 'call write {{"path": "{}", "content": ""}}'.format
    lines = "/model small", write("a"), "always", "/new second", "all", "settings", write("b")
    shown = chat(*lines, status=3)
    assert "You said ['all'].\n> settings\nsmall thinks None." in shown.stdout
    assert (Path("a").exists(), Path("b").exists()) == (True, False)
    new = read("sessions")[0]
    assert new["name"] == "second"
    assert f"lanework approve {new['id']} " in shown.stderr


def test_a_new_session_is_as_read_only_as_the_one_before():
    chat()
    with open_runtime("lanework.db") as runtime:
        runtime.session("s").set_approval_policy(read_only=True)
    assert "write failed" in chat("/new", 'call write {"path": "a", "content": ""}').stdout


def test_sessions_are_listed_by_last_use_and_entered_by_number_or_id():
    chat("apples", session="a")
    chat("/name Fruit", "bananas", session="b")
    chat("more", session="a")
    shown = chat("/sessions", "/sessions 3", "all", "/sessions a", "all").stdout
    listed = [(row[0], row[1], row[-1]) for row in words(shown)[1:4]]
    assert listed == [("1", "s", "one"), ("2", "a", "apples"), ("3", "b", "Fruit")]
    assert "You said ['bananas', 'all']." in shown
    assert "You said ['apples', 'more', 'all']." in shown


def test_the_tree_leaves_out_calls_and_leads_to_any_branch():
    call = 'call read {"path": "."}'
    chat("one", call, "/tree 3", "two")
    drawn = [line.rstrip() for line in chat("/tree").stdout.splitlines()]
    assert drawn[:3] == ["   1  user: one", "   2  assistant: Got: one", f"   3  ├─ user: {call}"]
    assert drawn[3].startswith("   6  │  assistant: Got: ")
    assert drawn[4:6] == ["   7  └─ user: two", "   8     assistant: Got: two  <- here"]
    assert f"You said ['one', '{call}', 'all']." in chat("/tree 6", "all").stdout
    assert "You said ['all']." in chat("/tree 1", "all").stdout


def test_the_tree_leaves_out_a_sub_agents_talk():
    lanework("run", 'call helper {"prompt": "aside"}', "--session", "s", "--agent", f"{DESK}:agent")
    assert len(read("show", "s")["entries"]) == 4
    drawn = words(chat("/tree").stdout)[:-1]
    assert [row[:2] for row in drawn] == [["1", "user:"], ["6", "assistant:"]]


def test_an_agents_own_command_wins_unless_the_chat_always_had_that_name():
    shown = chat("/new", "/drop", agent="with_own_commands").stdout
    assert shown == "the agent's own\nDropped 0 messages.\n"


def test_a_pipe_gets_markdown_and_arguments_as_they_are():
    Path("reply").write_text("# A **title**")
    shown = chat("say reply", r'call write {"path": "a", "content": "x\ny"}', "y").stdout
    assert "\n# A **title**\n" in shown
    assert 'Waiting for approval: write(path="a", content="x\\ny")\n  write: Wrote' in shown


def test_a_handoff_is_told_once_and_a_new_session_starts_with_the_first_agent():
    shown = chat("call transfer_to_billing {}", "hello", "/new", "call buy {}").stdout
    assert shown.count("takes over") == 1
    assert "\n[billing takes over from default]\nGot: " in shown
    assert shown.endswith("* buy()\n  buy: bought\nGot: bought\n")


def test_the_person_can_stand_in_for_a_client():
    shown = chat("call locate {}", "Oslo", "call locate {}", "error: no signal").stdout
    assert "Waiting for a client's result: locate()\n  locate: Oslo\n" in shown
    assert "  locate failed: no signal\n" in shown


def test_a_session_of_another_agent_can_be_looked_at_but_is_not_entered():
    lanework("run", "hi", "--session", "theirs", "--agent", f"{DESK}:stranger")
    assert "belongs to the agent 'stranger'" in chat("/sessions theirs", status=1).stderr
    assert "assistant: Got: hi" in chat("/tree", "/quit", session="theirs").stdout


def test_code_does_not_go_to_a_session_of_another_project(monkeypatch):
    Path("other").mkdir()
    with StrictServer([]) as server:
        for name, value in server.env().items():
            monkeypatch.setenv(name, value)
        code = "code", "--db", "all.db", "--model", server.name("anthropic")
        lanework(*code, "--cwd", "other", "--session", "theirs")
        shown = lanework(*code, input="/new ours\n/sessions\n/sessions theirs", status=1)
    assert "ours" in shown.stdout and "theirs" not in shown.stdout
    assert "That session has another project than this one" in shown.stderr


def book(room):
    return f'call book {{"room": "{room}"}}'


def test_undo_goes_back_one_run_at_a_time_and_passes_over_those_that_changed_nothing():
    shown = chat(book("a"), book("b"), 'call read {"path": "."}', "thanks", "/undo").stdout
    assert effects() == ["booked a", "booked b", "unbooked b"]
    assert "\nThese earlier calls have been undone:\n- book " in shown
    assert chat("/undo", "/undo").stdout.endswith("There is nothing left to undo.\n")
    assert effects()[3:] == ["unbooked a"]


def test_undo_stops_at_a_run_that_it_cannot_take_back_and_retries_only_when_told():
    assert "cannot be undone" in chat(book("a"), "call buy {}", "/undo").stdout
    Path("closed").touch()
    shown = chat("/undo").stdout
    assert "The hotel is closed." in shown and "/undo retry" in shown
    Path("closed").unlink()
    assert "only the word retry" in chat("/undo", "/undo 3", status=1).stderr
    assert effects() == ["booked a"]
    assert chat("/undo retry", "/undo retry").stdout.endswith("No undo has failed.\n")
    assert effects() == ["booked a", "unbooked a"]


def test_inner_calls_are_shown_under_their_tool():
    rooms = [f"r{number}" for number in range(22)]
    shown = chat(f"call trip {json.dumps({'rooms': rooms})}").stdout
    assert ')\n  … 2 earlier calls\n  * book(room="r2")\n    book: booked r2\n' in shown
    assert "    book: booked r21\n  trip: planned\n" in shown


def test_the_person_settles_a_call_that_a_kill_cut_off(spawn):
    Path("input").write_text("call pay {}")
    with open("input") as typed:
        assert spawn("chat", "--session", "s", "--agent", STUDIO, stdin=typed).wait() == -signal.SIGKILL
    waiting = chat("no idea", "/drop", status=3)
    assert "Waiting for an outcome: pay()" in waiting.stdout
    assert "still needs y, n or u" in waiting.stderr
    verdicts = {"y: receipt 7": "  pay: receipt 7\n", "u": "unknown", "n": "  pay: paid again\n"}
    for number, (typed, result) in enumerate(verdicts.items()):
        assert effects() == ["paid"]
        lanework("backup", f"{number}.db")
        options = "--db", f"{number}.db", "--session", "s", "--agent", STUDIO
        assert result in lanework("chat", *options, input=typed).stdout
    assert effects() == ["paid", "paid"]
