from pathlib import Path

from tests.runtime.cli.conftest import error_of, lanework, offered, own_folder  # noqa: F401
from tests.strict_server import StrictServer


def test_run_records_and_replays_and_exits_1_on_a_difference(monkeypatch):
    with StrictServer(["Paris."]) as server:
        for name, value in server.variables().items():
            monkeypatch.setenv(name, value)
        run = ("run", "--model", server.name("anthropic"))
        assert lanework(*run, "The capital?", "--record", "tape").stdout == "Paris.\n"
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        assert lanework(*run, "The capital?", "--replay", "tape").stdout == "Paris.\n"
        assert lanework("run", "The capital?", "--replay", "tape").stdout == "Paris.\n"
        error = error_of(*run, "The  capital?", "--replay", "tape", status=1)
        assert '(tape, line 4): message 1 (user) was "The·capital?", now "The··capital?".' in error

        Path("notes").write_text("Buy milk.\n")
        for option in ("--record", "--replay"):
            assert "notes, line 1: it is not JSON." in error_of(*run, "Hi", option, "notes", status=2)
            assert "needs a file's path" in error_of(*run, "Hi", option, "", status=2)
        assert "not both" in lanework(*run, "Hi", "--record", "a", "--replay", "tape", status=2).stderr
    assert len(server.requests) == 1


PAYER = """
import os
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, tool

script = [] if os.path.exists("offline") else [ToolCall("pay"), "Paid."]
agent = Agent(model=ScriptedModel(script), tools=[tool(lambda: "done", name="pay", approval=True)])
"""


def test_the_commands_that_a_run_offers_go_on_recording_or_replaying():
    Path("payer.py").write_text(PAYER)
    for option in ("--record", "--replay"):
        waiting = lanework(option, "tape", "run", "Pay.", "--agent", "payer.py", status=3)
        assert lanework(*offered(waiting.stderr, "approve")[0]).stdout == "Paid.\n"
        Path("offline").touch()
