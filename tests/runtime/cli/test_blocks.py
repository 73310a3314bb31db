"""Edited approvals, client results, handoffs and guards on the command line."""

from pathlib import Path

from tests.lanes.blocks.test_guards import CARD, SAID, stored_bytes
from tests.runtime.cli.conftest import error_of, lanework, offered, read

AGENT = ("--agent", "tests.runtime.blocks_agent:triage")


def say(text, status=0):
    return lanework("run", "--session", "s", *AGENT, text, status=status)


def test_approve_takes_other_arguments_and_refuses_those_that_do_not_fit():
    say("pay")
    say("refund", status=3)
    for wrong, why in (
        ("{cents: 5}", "not JSON"),
        ("[5]", "one object"),
        ('{"cents": "many"}', "still pending"),
    ):
        assert why in error_of("approve", "s", "--args", wrong, status=2)
    assert "refunded 5" in lanework("approve", "s", "--args", "-", *AGENT, input='{"cents": 5}').stdout


def test_the_offered_command_provides_a_clients_result_and_may_be_repeated():
    say("pay")
    [command] = offered(say("locate", status=3).output, "provide")
    assert "one argument" in error_of(*command[:3], status=2)
    for _ in range(2):
        assert "Re: THE RESULT" in lanework(*command).stdout
    assert "no client call waiting" in error_of("provide", "s", "Late.", status=1)


def test_show_and_tree_mark_the_handoff_and_leave_out_documents():
    say("pay")
    say("add")
    for command in ("show", "tree"):
        text = lanework(command, "s").stdout
        assert text.count("[billing takes over from triage]") == 1
        assert "lanework.document" not in text and "Re: " in text.splitlines()[-1]
    assert "lanework.document/cart" in lanework("show", "s", "--full").stdout
    assert read("show", "s")["documents"] == {"cart": {"items": ["tea"]}}


def test_a_command_without_the_guard_says_how_to_bring_it():
    say(SAID)
    say("pay")
    say("refund", status=3)
    commands = ("steer", "s", SAID), ("deny", "s", "--reason", SAID)
    for command in (*commands, ("interrupt", "s", "--then", SAID)):
        assert "--agent" in error_of(*command, status=1)
    lanework("interrupt", "s", "--then", SAID, *AGENT)
    lanework("steer", "s", SAID, *AGENT)
    assert read("show", "s")["status"] == "interrupted"
    assert CARD.encode() not in stored_bytes(Path("lanework.db").absolute())
