import base64
import json
import os
from pathlib import Path

import pytest

from tests.runtime.cli.conftest import AGENT, DESK, lanework, offered, read
from tests.strict_server import APIS, Call, StrictServer

ADD = 'call add {"a": 1, "b": 2}'
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def events_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_piped_stdout_is_the_answer_alone():
    result = lanework("run", ADD, *AGENT)
    assert result.stdout == "Got: 3\n"
    assert result.stderr == "loading the desk\nadding\n"


def test_a_pipe_gets_the_answer_exactly():
    assert lanework("run", "a\x1b[1m\r\nb é", *AGENT).stdout_bytes == "Got: a\x1b[1m\r\nb é\n".encode()
    assert lanework("run", "odd", *AGENT).stdout.endswith("b \ufffd\n")


def test_shared_options_work_on_either_side_and_the_later_wins(monkeypatch):
    lanework("--db", "a.db", *AGENT, "run", "hi")
    lanework("--db", "unused.db", "run", "hi", "--db", "b.db", *AGENT)
    monkeypatch.setenv("LANEWORK_DB", "c.db")
    lanework("run", "hi", *AGENT)
    lanework("--db", "d.db", "run", "hi", *AGENT)
    assert sorted(os.listdir()) == ["a.db", "b.db", "c.db", "d.db"]


def test_an_agent_from_a_module_or_a_file_that_imports_its_neighbour():
    Path("near_words.py").write_text("WORDS = ['Near.']")
    Path("near_agent.py").write_text(
        "import near_words, trio\nfrom lanework.providers import ScriptedModel\n"
        "from lanework.runtime import Agent\ntrio.run(trio.sleep, 0)\n"
        "agent = Agent(model=ScriptedModel(near_words.WORDS))\nboth = [agent.replace(name='other'), agent]"
    )
    for spec in ("near_agent:agent", "near_agent.py", "near_agent.py:both"):
        assert lanework("run", "hi", "--agent", spec).stdout == "Near.\n"


@pytest.mark.parametrize("arguments", [["-"], []])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_prompt_from_standard_input(arguments, encoding):
    assert lanework("run", *arguments, *AGENT, input="é\r\n".encode(encoding)).stdout == "Got: é\n"


def test_json_is_every_event_and_nothing_else():
    lanework("run", "first", "--session", "s", *AGENT)
    before = read("show", "s")["last_event"]
    events = events_of(lanework("run", ADD, "--session", "s", "--json", *AGENT))
    types = [event["type"] for event in events]
    assert {"run_start", "tool_start", "tool_end", "message_update"} <= set(types)
    assert (types[-1], events[-1]["status"]) == ("run_end", "completed")
    stored = [event["seq"] for event in events if event["seq"]]
    assert stored == list(range(before + 1, read("show", "s")["last_event"] + 1))


@pytest.mark.parametrize("session", [[], ["--session", "s"]])
def test_a_repeated_request_id_gives_the_stored_outcome(session):
    command = ("run", ADD, "--request-id", "r", *session, *AGENT)
    lanework(*command)
    (only,) = read("sessions")
    lanework("run", "something later", "--session", only["id"], *AGENT)
    again = lanework(*command)
    assert again.stdout == "Got: 3\n"
    assert "adding" not in again.stderr
    types = [event["type"] for event in events_of(lanework(*command, "--json"))]
    assert (types.count("tool_end"), types.count("run_end")) == (1, 1)
    assert len(read("sessions")) == 1


def test_lanes_are_separate():
    lanework("run", "one", "--session", "s", *AGENT)
    lanework("run", "two", "--session", "s", "--lane", "side", *AGENT)
    assert "one" not in lanework("show", "s", "--lane", "side").stdout
    assert read("sessions")[0]["lanes"] == ["main", "side"]


def test_an_image_goes_with_the_prompt():
    Path("dot.bin").write_bytes(PNG)
    lanework("run", "look", "--image", "dot.bin", "--session", "s", *AGENT)
    image = read("show", "s")["entries"][0]["message"]["content"][1]
    assert (image["media_type"], base64.b64decode(image["data"])) == ("image/png", PNG)
    assert "[image/png]" in lanework("show", "s").stdout


def test_model_replaces_the_agents():
    assert lanework("--model", "spare", "run", "hi", *AGENT).stdout == "From the spare.\n"


@pytest.mark.parametrize("api", APIS)
def test_a_plain_agent_with_file_tools_on_each_api(api, monkeypatch):
    Path("notes.txt").write_text("the note")
    with StrictServer([Call("read", {"path": "notes.txt"}), "Read it."]) as server:
        for name, value in server.variables().items():
            monkeypatch.setenv(name, value)
        result = lanework("run", "hi", "--model", server.name(api), "--tools", "read")
    assert result.stdout == "Read it.\n"
    assert "the note" in server.requests[-1].results[0]


@pytest.mark.parametrize(
    "call", ['write {"path": "made", "content": "x"}', 'bash {"command": "printf x > made"}']
)
def test_what_writes_needs_approval_and_stays_in_its_folder(call, tmp_path, monkeypatch):
    db = ("--db", str(tmp_path / "a.db"))
    waiting = lanework("run", f"call {call}", "--tools", "write,bash", *db, *AGENT, status=3)
    assert not Path("made").exists()
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    lanework(*offered(waiting.stderr, "approve")[0])
    assert (tmp_path / "made").read_text() == "x"


WANDERER = """
import os
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent

def wander() -> None:
    os.chdir("..")

calls = [ToolCall("wander"), ToolCall("read", {"path": "here"})]
agent = Agent(model=ScriptedModel(lambda r: [*calls, r.messages[-1].text][r.turn]), tools=[wander])
lost = agent.replace(cwd="missing")
"""


@pytest.mark.parametrize("options", [(), ("--cwd", ".")])
def test_the_added_tools_keep_the_folder_that_they_began_in(options):
    Path("wanderer.py").write_text(WANDERER)
    Path("here").write_text("Found")
    lost = lanework("run", "hi", "--agent", "wanderer.py:lost", "--tools", "read", status=2)
    assert "a folder that exists" in lost.stderr
    assert lanework("run", "hi", "--agent", "wanderer.py", "--tools", "read", *options).stdout == "Found\n"


def test_a_timer_is_waited_out():
    assert lanework("run", "call nap", *AGENT).stdout == "Got: rested\n"


def test_a_background_task_is_seen_out():
    assert "errand done" in lanework("run", "call errand", *AGENT).stdout
    assert read("sessions")[0]["status"] == "idle"


def test_a_failed_run_says_why_and_can_be_tried_again():
    failed = lanework("run", "fail", "--session", "s", *AGENT, status=1)
    assert failed.stdout == ""
    assert "Error: The run failed (quota): Out of credit.\n" in failed.stderr
    assert "Out of credit." in lanework("show", "s").stdout
    Path("mended").touch()
    assert lanework(*offered(failed.stderr, "resume")[0]).stdout == "Got: fail\n"


@pytest.mark.parametrize("arguments", [[], ["s"], ["s", "--retry", "--paused", *AGENT], AGENT])
def test_resume_with_nothing_to_do_says_so(arguments):
    lanework("run", "hi", "--session", "s", *AGENT)
    result = lanework("resume", *arguments)
    assert (result.stdout, result.stderr.splitlines()[-1]) == ("", "Nothing to resume.")


def test_resume_takes_up_queued_input_and_reports_what_it_skips():
    for session, agent in [("a", "agent"), ("b", "stranger"), ("c", "agent")]:
        lanework("run", "hi", "--session", session, "--agent", f"{DESK}:{agent}")
        assert "No process is running" in lanework("steer", session, f"more for {session}").stderr
    assert "needs its agent" in lanework("resume", status=2).stderr
    assert "needs its agent" in lanework("resume", "a", status=2).stderr
    assert lanework("resume", "c", *AGENT).stdout == "Got: more for c\n"
    assert "Skipped b: " in lanework("resume", "b", *AGENT, status=1).stderr
    result = lanework("resume", *AGENT, status=1)
    assert result.stdout == "Got: more for a\n"
    assert "Skipped b: this runtime has no agent named 'stranger'." in result.stderr
    assert events_of(lanework("resume", "--json", "--agent", f"{DESK}:stranger"))[-1]["type"] == "run_end"


def test_resume_answers_for_every_lane_of_a_session():
    for lane in ("main", "side"):
        lanework("run", "hi", "--session", "s", "--lane", lane, *AGENT)
    for lane in ("main", "side"):
        lanework("steer", "s", lane, "--lane", lane)
    assert lanework("resume", "s", *AGENT).stdout == "Got: main\nGot: side\n"
