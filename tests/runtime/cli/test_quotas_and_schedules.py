"""`lanework quotas` and `lanework schedules`, and the commands that have to honour both."""

import time
from pathlib import Path

import pytest

from lanework.providers import ScriptedModel
from lanework.runtime import Agent, Quota
from lanework.runtime.blocking import open_runtime
from tests.runtime.cli.conftest import error_of, lanework, read, until

AGENT = ("--agent", "tests.runtime.capped_agent:agent")


def lane_of(runtime, name, tenant="acme"):
    return runtime.session(name, metadata={"tenant": tenant}).lane()


def test_commands_take_the_quotas_from_the_agents_module_and_show_their_use():
    with open_runtime("lanework.db") as runtime:
        for name in "abc":
            lane_of(runtime, name).submit("Hi.")
        lane_of(runtime, "d", "globex\x1b[2J")
    assert "No quotas." in lanework("quotas").stderr
    assert lanework("resume", *AGENT).stdout.count("Re: Hi.") == 3
    assert Path("marks").read_text() == "<>" * 3
    assert "counts by 'tenant'" in lanework("run", *AGENT, "Hi.", status=1).stderr
    lanework("run", "--session", "d", *AGENT, "Hi.")

    [usage] = read("quotas", "daily", "acme")
    assert (usage["tokens"], usage["cost"]) == (33, pytest.approx(0.0033))
    rows = [" ".join(line.split()) for line in lanework("quotas").stdout.splitlines()]
    assert rows[1:3] == [
        "all all for good $0.0044 44 of 1,000,000 0 tokens - -",
        "daily tenant acme day $0.0033 of $5.0000 33 $0.0000 0 of 1 0",
    ]
    assert "\x1b" not in rows[3]
    assert "raise --limit" in lanework("quotas", "daily", "--limit", "1").stderr
    assert "It has: all, daily" in error_of("quotas", "weekly", status=2)
    without = lanework("run", "--agent", "tests.runtime.blocks_agent:triage", "Hi.")
    assert "without this database's quotas ('all', 'daily')" in without.stderr


def test_a_quota_for_one_plan_says_so():
    quotas = [Quota("trials", per=None, where={"plan": "free"}, tokens=10**6)]
    with open_runtime("lanework.db", Agent(model=ScriptedModel(["Hello."])), quotas=quotas) as runtime:
        runtime.session(metadata={"plan": "free"}).lane().prompt("Hi.")
    assert "trials  all with plan=free" in lanework("quotas").stdout


def test_schedules_are_listed_and_removed_and_resume_serves_only_what_is_due():
    with open_runtime("lanework.db") as runtime:
        lane = lane_of(runtime, "s")
        lane.schedule("late", "Follow\nup.", at=time.time() - 100)
        lane.schedule("soon", "Again. " * 20, every=3000)
        lane.schedule("new year", "Cheers.", cron="0 0 29 2 *", timezone="Europe/Oslo")
    listed = lanework("schedules")
    assert "overdue" in listed.stderr and len(listed.stdout.splitlines()) == 4
    assert "every 3,000 s" in listed.stdout and "0 0 29 2 * (Europe/Oslo)" in listed.stdout
    assert lanework("resume", *AGENT).stdout == "Re: Follow\nup.\n"
    lanework("schedules", "s", "--remove", "soon")
    assert [each["name"] for each in read("schedules", "s")] == ["new year"]
    assert "no schedule 'soon'" in error_of("schedules", "s", "--remove", "soon", status=2)
    assert "no session" in error_of("schedules", "t", status=1)


@pytest.mark.parametrize(
    "commands", [[["worker", "--interval", "0.02"]] * 2, [["serve", "--port", "0"]]], ids=str
)
def test_services_take_turns_and_serve_schedules_that_others_add_later(spawn, monkeypatch, commands):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    with open_runtime("lanework.db") as runtime:
        for child in [spawn(*command, *AGENT) for command in commands]:
            assert child.stderr.readline().startswith(("Worker started", "Serving"))
        for name in "abcd":
            lane_of(runtime, name).schedule("job", "Go.", at=time.time() + 0.1)
        until(lambda: len(runtime.runs(status="completed")) == 4)
        assert (Path("marks").read_text(), runtime.schedules(), runtime.check()) == ("<>" * 4, [], [])


def test_commands_that_only_look_leave_the_stored_quotas_as_they_are():
    code = (
        "from lanework.providers import ScriptedModel\n"
        "from lanework.runtime import Agent, Quota\n"
        "agent = Agent(model=ScriptedModel(['Hi.']))\n"
        "quotas = [Quota('all', per=None, tokens={})]\n"
    )
    Path("deployed.py").write_text(code.format(100_000))
    Path("draft.py").write_text(code.format(5))
    lanework("run", "Hi.", "--session", "s", "--agent", "deployed.py")
    for looking in (["check"], ["undo", "s", "--dry-run"], ["profiles", "render", "--session", "s"]):
        assert lanework(*looking, "--agent", "draft.py").stderr == ""
        assert [usage["quota"]["tokens"] for usage in read("quotas")] == [100_000]


def test_a_command_names_the_tenant_of_its_new_session_and_cannot_change_it():
    as_acme = ("--metadata", "tenant=acme", *AGENT)
    for _ in range(2):
        assert lanework("run", "Hi.", "--session", "s", *as_acme).stdout == "Re: Hi.\n"
    assert "Re: Hi." in lanework("chat", *as_acme, input="Hi.\n").stdout
    as_globex = ("--metadata", "tenant=globex", *AGENT)
    assert "has tenant='acme'" in error_of("run", "Hi.", "--session", "s", *as_globex, status=2)
    assert "has tenant='acme'" in error_of("call", "s", "pay", *as_globex, status=2)
    assert [usage["key"] for usage in read("quotas", "daily")] == ["acme"]


def test_show_tells_a_schedules_prompt_from_a_persons():
    with open_runtime("lanework.db") as runtime:
        lane_of(runtime, "s").schedule("check-in", "All well?", at=1)
    lanework("resume", *AGENT)
    assert lanework("show", "s").stdout.endswith("[From a schedule]\n  All well?\nRe: All well?\n")
