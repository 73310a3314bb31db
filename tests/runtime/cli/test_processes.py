"""What only real processes show: signals, pipes, and control from outside."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.runtime.cli.conftest import AGENT, DESK, effects, error_of, lanework, offered, read, until


def run_into_tool(spawn, tool="gate", *options):
    child = spawn("run", f"call {tool}", "--session", "s", *AGENT, *options)
    until(effects)
    return child


def test_help_imports_nothing_heavy():
    code = (
        "import sys\nfrom lanework.runtime.cli import main\n"
        "main(['--help'], standalone_mode=False)\nprint(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    heavy = {"anthropic", "openai", "rich", "prompt_toolkit", "trio", "apsw", "lanework.lanes"}
    assert "Commands:" in done.stdout
    assert not heavy & set(done.stderr.split())


def test_nothing_that_a_tool_prints_reaches_stdout(spawn):
    child = spawn("run", "call noisy", "--json", *AGENT)
    stdout, stderr = child.communicate()
    assert [json.loads(line)["type"] for line in stdout.splitlines()][-1] == "run_end"
    assert "from a child" in stderr
    assert "\x1b" not in stderr
    assert child.returncode == 0


def test_a_closed_pipe_is_quiet_and_the_run_still_ends(spawn):
    child = spawn("run", "long", "--json", "--session", "s", *AGENT)
    child.stdout.close()
    assert child.stderr.read() == "loading the desk\n"
    assert child.wait() == 0
    assert read("show", "s")["run"]["status"] == "completed"


def test_a_killed_run_is_resumed_without_repeating_its_tool(spawn):
    child = run_into_tool(spawn)
    child.kill()
    child.wait()
    assert read("sessions")[0]["status"] == "interrupted"
    assert "interrupted" in lanework("sessions", "--status", "interrupted").stdout
    assert "… gate cut off\n… interrupted\nNo process is running this" in lanework("show", "s").stdout
    assert lanework("interrupt", "s", status=1).stdout == "refused: not running\n"
    assert "outcome unknown" in lanework("resume", *AGENT).stdout
    assert effects() == ["entered gate"]


def test_force_ends_a_run_that_nobody_drives():
    lanework("run", "hi", "--session", "s", *AGENT)
    lanework("steer", "s", "more")
    assert lanework("interrupt", "s", "--force").stdout == "served\n"
    assert read("show", "s")["run"]["status"] == "aborted"


def test_ctrl_c_lets_the_tool_finish_and_says_how_to_go_on(spawn, loop):
    child = run_into_tool(spawn, "gate", *loop)
    child.send_signal(signal.SIGINT)
    assert child.stderr.readline() == "loading the desk\n"
    told = child.stderr.readline()
    Path("gate").touch()
    assert child.communicate() == ("", "")
    assert child.returncode == 130
    assert lanework(*offered(told, "resume")[0]).stdout == "Got: passed\n"
    assert effects() == ["entered gate"]


def test_reading_and_steering_while_another_process_runs(spawn):
    child = run_into_tool(spawn)
    assert read("sessions")[0]["status"] == "running"
    assert "gate running" in lanework("show", "s").stdout
    assert "gate()" in lanework("tree", "s").stdout
    assert read("search", "gate")
    lanework("backup", "copy.db")
    assert "is running" in error_of("delete", "s", status=1)
    assert "Another process" in error_of("resume", "s", *AGENT, status=1)
    assert "another runtime is driving it" in lanework("resume", *AGENT).stderr
    assert "lanework steer s" in error_of("run", "hi", "--session", "s", *AGENT, status=1)
    steered = lanework("steer", "s", "turn left")
    assert (steered.stdout, steered.stderr) == ("queued\n", "")
    Path("gate").touch()
    assert child.communicate()[0] == "Got: turn left\n"


def test_an_outside_interrupt_is_served_and_recorded(spawn):
    child = run_into_tool(spawn)
    assert lanework("interrupt", "s").stdout == "served\n"
    run = read("show", "s")["run"]
    assert (run["status"], run["reason"]) == ("aborted", "outside interrupt")
    stdout, stderr = child.communicate()
    assert (child.returncode, stdout) == (130, "")
    assert "aborted (outside interrupt)" in stderr


def test_the_running_process_answers_the_text_of_then(spawn):
    child = run_into_tool(spawn)
    assert lanework("interrupt", "s", "--then", "do this").stdout == "served\n"
    assert child.communicate()[0].endswith("do this\n")
    assert child.returncode == 0


def test_a_stuck_process_is_never_reported_as_served_and_a_second_ctrl_c_ends_it(spawn, loop):
    child = run_into_tool(spawn, "hog", *loop)
    assert lanework("interrupt", "s", "--timeout", "0.2", status=1).stdout.startswith("unconfirmed")
    child.send_signal(signal.SIGINT)
    assert child.stderr.readline() == "loading the desk\n"
    assert "lanework resume s" in child.stderr.readline()
    child.send_signal(signal.SIGINT)
    assert child.wait() == 130


def test_a_worker_takes_new_work_beside_a_long_run_and_closes_on_sigterm(spawn):
    def last_text(session):
        return read("show", session)["entries"][-1]["message"]["content"][0].get("text")

    for session, agent in [("slow", "agent"), ("quick", "agent"), ("foreign", "stranger")]:
        lanework("run", "hi", "--session", session, "--agent", f"{DESK}:{agent}")
    lanework("steer", "foreign", "more")
    lanework("steer", "slow", "call gate")
    worker = spawn("worker", "--interval", "0.02", "--grace", "60", *AGENT)
    until(effects)
    lanework("steer", "quick", "more")
    until(lambda: last_text("quick") == "Got: more")
    worker.terminate()
    told = [worker.stderr.readline() for _ in range(4)]
    Path("gate").touch()
    stdout, stderr = worker.communicate()
    assert (worker.returncode, stderr) == (0, "")
    assert told[2].startswith("Skipped foreign main")
    assert told[3].startswith("Stopping")
    assert "quick main completed" in stdout
    assert [name for name in os.listdir() if "owner" in name] == []
    assert lanework("resume", "slow", *AGENT).stdout == "Got: passed\n"
