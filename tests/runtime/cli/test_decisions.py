import json
import subprocess

import pytest

from tests.runtime.cli.conftest import AGENT, DESK, effects, error_of, lanework, offered, read

PAY = 'call pay {"to": "ann"}'


def wait_on(prompt, session="s", *options):
    result = lanework("run", prompt, f"--session={session}", *AGENT, *options, status=3)
    assert result.stdout == ""
    return result.stderr


@pytest.mark.parametrize("session", ["s", "-it's $(odd) *", "a\x1b[1m\n'b\\é"])
def test_the_printed_command_approves_when_a_shell_reads_it(session):
    told = wait_on(PAY, session, "--db", "my files.db", "--lane", "side")
    assert 'pay(to="ann")' in told
    assert "\x1b" not in told
    assert effects() == []
    (line,) = [line for line in told.splitlines() if "lanework approve" in line]
    shell = subprocess.run(
        ["bash", "-c", f"lanework() {{ printf '%s\\0' \"$@\"; }}; {line}"], capture_output=True, check=True
    )
    assert lanework(*shell.stdout.decode().split("\0")[:-1]).stdout == "Got: paid ann\n"


def test_a_decision_may_be_repeated_but_not_reversed():
    told = wait_on(PAY)
    for _ in range(2):
        assert lanework(*offered(told, "approve")[0]).stdout == "Got: paid ann\n"
    assert effects() == ["paid ann"]
    assert "already decided" in error_of(*offered(told, "deny")[0], status=1)
    assert "no approval waiting" in error_of("approve", "s", status=1)
    assert "no approval 'nope'" in error_of("approve", "s", "nope", status=1)


def test_a_decision_that_is_repeated_with_the_forgotten_agent_says_how_to_go_on():
    agent = offered(wait_on(PAY), "approve")[0][3:]
    assert "lanework resume s --agent FILE.py\n" in lanework("approve", "s").stderr
    told = error_of("approve", "s", *agent, status=1)
    assert lanework(*offered(told, "resume")[0]).stdout == "Got: paid ann\n"


def test_without_an_agent_the_decision_is_stored():
    wait_on(PAY)
    assert "lanework approve s approval_" in lanework("show", "s").stdout
    assert "lanework approve s approval_" in lanework("resume", "s", *AGENT, status=3).stderr
    result = lanework("approve", "s")
    assert result.stdout.startswith("approved approval_")
    assert "resume s" in result.stderr
    assert effects() == []
    assert lanework("resume", *AGENT).stdout == "Got: paid ann\n"


def test_a_denial_tells_the_model_why_and_records_who():
    wait_on(PAY)
    printed = lanework("deny", "s", "--reason", "too much", "--by", "ops", "--json").stdout
    resolved = json.loads(printed.splitlines()[0])
    assert (resolved["type"], resolved["approved"], resolved["by"]) == ("approval_resolved", False, "ops")
    assert "too much" in lanework("resume", "s", *AGENT).stdout
    assert effects() == []


def test_always_allows_the_tool_from_then_on():
    wait_on(PAY)
    lanework("approve", "s", "--always", *AGENT)
    assert lanework("run", PAY, "--session", "s", *AGENT).stdout == "Got: paid ann\n"


def test_with_two_waiting_one_must_be_named():
    first, second = offered(wait_on(PAY + ' && pay {"to": "bob"}'), "approve")
    assert second[2] in error_of("approve", "s", status=2)
    assert offered(lanework(*second, status=3).stderr, "approve") == [first]
    lanework("approve", "s", *AGENT)
    assert effects() == ["paid bob", "paid ann"]


def test_a_sub_agents_approval_is_given_at_the_top():
    wait_on("call helper " + json.dumps({"prompt": PAY}))
    lanework("approve", "s")
    assert lanework("resume", *AGENT).stdout == "Got: Got: paid ann\n"


def test_a_new_prompt_does_not_pass_a_waiting_run():
    wait_on(PAY)
    assert "lanework show s" in error_of("run", "hi", "--session", "s", *AGENT, status=1)


@pytest.mark.parametrize(("index", "option"), [(0, "red"), (1, "dark blue"), (2, "-1")])
def test_each_option_of_a_question_has_its_command(index, option):
    told = wait_on("call ask")
    assert "Which colour?" in told
    assert lanework(*offered(told, "answer")[index]).stdout == f"Got: chose {option}\n"


def test_answers_are_checked_and_may_be_several_or_free():
    wait_on('call ask {"multiple": true}')
    assert "not one of the options" in error_of("answer", "s", "green", status=2)
    assert "['red', 'dark blue']" in lanework("answer", "s", "red", "dark blue", *AGENT).stdout
    wait_on('call ask {"free": true}')
    assert lanework("answer", "s", "sea", "green", *AGENT).stdout == "Got: chose sea green\n"


def test_interrupting_a_waiting_run_pauses_what_was_queued():
    wait_on(PAY)
    assert "lanework approve" in lanework("steer", "s", "and then").stderr
    assert [item["status"] for item in read("show", "s")["queued"]] == ["queued"]
    assert lanework("interrupt", "s").stdout == "served\n"
    assert lanework("interrupt", "s", "--then", "never", status=1).stdout == "refused: no active turn\n"
    release = offered(lanework("resume", "s", *AGENT).stderr, "resume")[0]
    assert "and then" in lanework(*release).stdout
    assert "never" not in lanework("show", "s").stdout
    assert effects() == []


def test_the_wrong_agent_is_named_and_decides_nothing():
    wait_on(PAY)
    assert "agent 'default'" in error_of("approve", "s", "--agent", f"{DESK}:stranger", status=2)
    assert "Waiting for approval" in lanework("resume", *AGENT, status=3).stderr
    assert effects() == []
