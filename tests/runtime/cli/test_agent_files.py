"""What an agent's file can give the command line, and several such files at once."""

from pathlib import Path

import pytest

from tests.runtime.cli.conftest import AGENT, DESK, error_of, lanework, offered

WHOSE = """
from lanework.lanes import Resources
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, ToolContext, tool

@tool(approval=True)
def whose(context: ToolContext) -> str:
    return str(context.context)

def calling(name, **args):
    return ScriptedModel(lambda r: r.messages[-1].text if r.turn else ToolCall(name, args))

helper = Agent(name=f"{NAME}_helper", model=calling("whose"), tools=[whose])
agent = Agent(name=NAME, model=calling(helper.name, prompt="Go."), tools=[helper.as_tool("Helps.")])
"""


def agent_file(name, more=""):
    Path(f"{name}.py").write_text(f"NAME = {name!r}\n{WHOSE}\n{more}")
    return "--agent", f"{name}.py"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def context(run): return f'for {run.session}'", "for s"),
        ("async def context(run): return f'for {run.session}'", "for s"),
        ("context = 'some text'", "None"),
        ("def context(a: int, b: int): pass\nagent = agent.replace(tools=[*agent.tools, context])", "None"),
    ],
)
def test_a_function_named_context_builds_the_runs_context(source, expected):
    asked = lanework("run", "hi", "--session", "s", *agent_file("shop", source), status=3)
    assert lanework(*offered(asked.stderr, "approve")[0]).stdout == f"{expected}\n"


def test_a_context_function_that_cannot_take_the_run_is_refused():
    shop = agent_file("shop", "def context(): pass")
    assert "must take one argument" in error_of("run", "hi", *shop, status=2)


def test_each_of_several_agents_gets_the_context_of_its_own_file():
    files = {name: agent_file(name, "def context(run): return NAME") for name in ("north", "south")}
    files["bare"] = agent_file("bare")
    for name, options in files.items():
        lanework("run", "hi", "--session", name, *options, status=3)
    everyone = [word for options in files.values() for word in options]
    waiting = lanework("resume", *everyone, status=3)
    assert [words[3:] for words in offered(waiting.stderr, "approve")] == [everyone] * 3
    for name in files:
        lanework("approve", name)
    assert sorted(lanework("resume", *everyone).stdout.split()) == ["None", "north", "south"]


def test_a_file_is_run_once_however_often_it_is_named_or_imported():
    twice = lanework("run", "hi", *AGENT, "--agent", f"{DESK}:stranger", "--agent", f"{DESK}:helper", *AGENT)
    assert (twice.stdout, twice.stderr) == ("Got: hi\n", "loading the desk\n")
    Path("front_desk.py").write_text("from back_desk import agent")
    back = agent_file("back_desk", "print('loading')")
    assert lanework("run", "hi", "--agent", "front_desk.py", *back, status=3).stderr.count("loading") == 1


def test_a_broken_skill_is_reported():
    Path("skills/odd").mkdir(parents=True)
    Path("skills/odd/SKILL.md").write_text("No front matter.")
    shop = agent_file(
        "shop", "agent = Agent(model=ScriptedModel(['Hi.']), resources=Resources(skills='skills'))"
    )
    result = lanework("run", "hi", *shop)
    assert result.stdout == "Hi.\n"
    assert result.stderr.startswith(f"Warning: Skipped {Path.cwd()}/skills/odd/SKILL.md: It must begin")


def test_a_host_command_that_raises_does_not_end_the_chat():
    commands = "Resources(commands={'half': lambda lane, text: 1 / 0})"
    shop = agent_file("shop", f"agent = Agent(model=ScriptedModel(['Hi.']), resources={commands})")
    result = lanework("chat", *shop, input="/half\nhello\n", status=1)
    assert result.stderr == "/half failed: ZeroDivisionError: division by zero\n"
    assert result.stdout == "> hello\nHi.\n"
