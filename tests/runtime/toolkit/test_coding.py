import re
import subprocess
import sys

import pytest

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import open_runtime
from lanework.runtime.toolkit import coding_agent, pending_diff
from tests.runtime.toolkit.calls import make_files
from tests.support import both_loops, open_lane, tool_results


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


def echoing_its_prompt(root):
    return coding_agent(root, ScriptedModel(lambda request: request.system_prompt))


async def prompt_in(root):
    async with open_lane(":memory:", echoing_its_prompt(root)) as lane:
        return (await lane.prompt("Hi.")).text


@both_loops
async def test_instructions_come_from_the_most_general_down(tmp_path):
    rules = [
        "config/lanework/AGENTS.md",
        "repo/CLAUDE.md",
        "repo/app/AGENTS.md",
        "repo/app/web/AGENTS.md",
    ]
    unread = ["repo/app/CLAUDE.md", "repo/other/AGENTS.md", "repo/app/deps/x/AGENTS.md", "AGENTS.md"]
    make_files(tmp_path, {name: f"Rule of {name}" for name in rules + unread})
    make_files(tmp_path, {"repo/.git/HEAD": "", "repo/.gitignore": "deps"})
    tmp_path.chmod(0o777)
    prompt = await prompt_in(tmp_path / "repo/app")
    assert re.findall("Rule of (.*)", prompt) == rules
    assert 'only_for="web/"' in prompt
    assert f"project in {tmp_path / 'repo/app'}," in prompt


async def test_a_change_to_the_instructions_holds_from_the_next_run(tmp_path):
    async with open_lane(":memory:", echoing_its_prompt(tmp_path)) as lane:
        assert "<instructions" not in (await lane.prompt("Hi.")).text
        (tmp_path / "AGENTS.md").write_bytes("Café {first}.\r\nThen tea.\r\n".encode("utf-16"))
        assert ">\nCafé {first}.\nThen tea.\n<" in (await lane.prompt("Hi.")).text


async def test_instructions_are_bounded_and_no_link_leads_out(tmp_path, caplog):
    long = {f"repo/{name}/AGENTS.md": name * 20_000 for name in "xy"}
    make_files(tmp_path, {"key": "A secret.", "repo/a/b": "", "repo/AGENTS.md": "z" * 500_000, **long})
    (tmp_path / "repo/a/AGENTS.md").symlink_to(tmp_path / "key")
    prompt = await prompt_in(tmp_path / "repo")
    assert "A secret." not in prompt and "It lies outside" in caplog.text
    assert "x" * 20_000 in prompt and 'only_for="y/">\n[Read this file' in prompt
    assert "[Only the first 65,536 bytes" in prompt and len(prompt) < 100_000


async def test_skills_and_templates_come_from_the_usual_folders(tmp_path, caplog):
    skills = {
        "home/.claude/skills/deploy": "The user's.",
        "home/.agents/skills/notes": "Notes.",
        "repo/.agents/skills/deploy": "The project's.",
        "repo/.claude/skills/review": "Review.",
    }
    make_files(
        tmp_path, {f"{name}/SKILL.md": f"---\ndescription: {text}\n---\nDo." for name, text in skills.items()}
    )
    make_files(tmp_path, {"repo/.git/HEAD": "", "repo/app/.claude/commands/ship.md": "Ship it."})
    async with open_lane(":memory:", echoing_its_prompt(tmp_path / "repo/app")) as lane:
        commands = await lane.commands()
        assert "The project's." in (await lane.prompt("Hi.")).text
    assert {each.name: each.description for each in commands} == {
        "deploy": "The project's.",
        "notes": "Notes.",
        "review": "Review.",
        "ship": "Ship it.",
    }
    assert not caplog.records


async def test_no_template_of_the_project_leads_out(tmp_path, caplog):
    make_files(tmp_path, {"key": "secret", "repo/.claude/commands/ship.md": "Ship it."})
    (tmp_path / "repo/.claude/commands/review.md").symlink_to(tmp_path / "key")
    async with open_lane(":memory:", echoing_its_prompt(tmp_path / "repo")) as lane:
        assert not await lane.commands()
    assert "review.md leads out of the repository" in caplog.text


async def test_it_looks_freely_and_asks_before_it_changes_or_runs_anything(tmp_path):
    make_files(tmp_path, {"a.py": "old\n"})
    looks = [ToolCall("grep", {"pattern": "old"}), ToolCall("ls"), ToolCall("read", {"path": "a.py"})]
    acts = [ToolCall(name, {"command": "true"}) for name in ("bash", "bash_background")]
    async with open_lane(":memory:", coding_agent(tmp_path, ScriptedModel([*looks, acts]))) as lane:
        pending = (await lane.prompt("Go.")).pending
        assert [each.text for each in await tool_results(lane)] == ["a.py:1:old", "a.py", "old\n"]
    assert sorted(each.tool for each in pending) == ["bash", "bash_background"]


async def test_one_agent_works_in_each_sessions_own_folder(db, tmp_path):
    prompts = []

    def reply(request):
        prompts.append(request.system_prompt)
        looks = [
            ToolCall("grep", {"pattern": "in", "glob": "*.py"}),
            ToolCall("bash", {"command": "cat a.py"}),
        ]
        edit = ToolCall("edit", {"path": "a.py", "old_text": "in", "new_text": "edited"})
        return [looks, edit, "Done."][request.turn]

    agent = coding_agent(tmp_path, ScriptedModel(reply), approval=lambda args: "path" in args)
    async with open_runtime(db, agent) as runtime:
        for name in ("one", "two"):
            skill = f"---\ndescription: Skill of {name}\n---\nDo."
            files = {"a.py": f"in {name}", "AGENTS.md": f"Rule of {name}", ".agents/skills/s/SKILL.md": skill}
            make_files(tmp_path / name, files)
            lane = await (await runtime.session(name)).lane()
            await lane.configure(cwd=tmp_path / name)
            [request] = (await lane.prompt("Go.")).pending
            assert (await pending_diff(runtime, name, request)).path == str(tmp_path / name / "a.py")
            await (await lane.approve(request.id)).result()
            assert re.findall(r"(?:Rule|Skill) of (\w+)", prompts[-1]) == [name, name]
            assert {each.text for each in (await tool_results(lane))[:2]} == {
                f"a.py:1:in {name}",
                f"in {name}",
            }
            assert (tmp_path / name / "a.py").read_text() == f"edited {name}"


def test_importing_the_toolkit_loads_none_of_its_libraries():
    libraries = {"regex", "wcmatch", "platformdirs", "markdown_it", "mcp", "pydantic_monty"}
    program = "import sys, lanework.runtime.toolkit; print(*sys.modules)"
    assert not libraries & set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
