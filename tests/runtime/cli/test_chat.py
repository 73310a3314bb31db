"""The chat with piped input. `test_terminal` has it on a terminal."""

from pathlib import Path

from tests.runtime.cli.conftest import AGENT, effects, lanework, offered


def chat(*lines, status=0):
    return lanework("chat", "--session", "s", *AGENT, input="\r\n".join(lines), status=status)


def test_each_line_is_answered_in_turn():
    assert chat("\ufeffone", "", "/etc/hosts is odd").stdout.splitlines() == [
        "> one",
        "Got: one",
        "> /etc/hosts is odd",
        "Got: /etc/hosts is odd",
    ]
    assert chat("two", "/quit", "three").stdout == "> two\nGot: two\n"


def test_approvals_are_asked_inline():
    pay = 'call pay {{"to": "{}"}}'.format
    shown = chat(pay("ann"), "y", pay("bob"), "no, not him", pay("cy"), "always", pay("di")).stdout
    assert effects() == ["paid ann", "paid cy", "paid di"]
    assert shown.count("Waiting for approval") == 3
    assert "not him" in shown


def test_other_text_approves_nothing_and_is_not_lost():
    waiting = chat('call pay {"to": "ann"}', "yes but later", "note this", "/drop", "nothing more", status=3)
    assert "Dropped 2 messages." in waiting.stdout
    assert offered(waiting.stderr, "approve")
    assert chat("n").stdout.endswith("nothing more\n")
    assert effects() == []


def test_questions_take_an_option_its_number_or_several():
    shown = chat("call ask", "green", "2", 'call ask {"multiple": true}', "red, 3", status=1)
    assert "'green' is not one of the options" in shown.stderr
    assert "Got: chose dark blue" in shown.stdout
    assert "Got: chose ['red', '-1']" in shown.stdout


def test_commands():
    shown = chat("/help", "/ping me", "/greet you", "long", "next", "/compact").stdout
    for expected in ("/compact ", "/ping ", "pong me\n", "Got: Hello you\n", "The summary."):
        assert expected in shown
    assert "no command /nope" in chat("/nope", status=1).stderr


def test_a_failure_is_shown_once_and_can_be_resumed():
    assert chat("fail", "/ping", status=1).stdout.count("The run failed (quota)") == 1
    Path("mended").touch()
    assert chat("/resume").stdout == "Got: fail\n"


def test_unfinished_work_goes_on_at_the_start():
    chat("hi")
    lanework("steer", "s", "more")
    assert chat().stdout == "Got: more\n"
