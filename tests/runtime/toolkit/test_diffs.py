"""The diff of a write or an edit, before it is approved and after it has run."""

import random
import subprocess

import pytest

from lanework.providers import ScriptedModel, ToolCall, to_json
from lanework.runtime import Agent, open_runtime
from lanework.runtime.toolkit import FileDiff, bash_tool, file_tools, pending_diff, result_diff
from tests.runtime.toolkit.calls import agent_calling, call, results_of
from tests.support import tool_results

TEN = "".join(f"line {number}\n" for number in range(1, 11))
EDIT = ToolCall("edit", {"path": "a.txt", "old_text": "line 6", "new_text": "six"})
EDITED = (
    "--- a/a.txt\n+++ b/a.txt\n@@ -3,7 +3,7 @@\n"
    " line 3\n line 4\n line 5\n-line 6\n+six\n line 7\n line 8\n line 9\n"
)


async def previews(agent):
    async with open_runtime(":memory:", agent) as runtime:
        lane = await (await runtime.session("s")).lane()
        return [await pending_diff(runtime, "s", each) for each in (await lane.prompt("Go.")).pending]


async def test_the_diff_that_is_approved_is_the_one_that_is_stored(tmp_path):
    (tmp_path / "a.txt").write_text(TEN)
    async with open_runtime(":memory:", agent_calling(file_tools(tmp_path), EDIT)) as runtime:
        lane = await (await runtime.session("s")).lane()
        [request] = (await lane.prompt("Go.")).pending
        diff = await pending_diff(runtime, "s", request)
        assert diff == FileDiff(str(tmp_path / "a.txt"), EDITED)
        assert (tmp_path / "a.txt").read_text() == TEN
        await (await lane.approve(request.id)).result()
        [result] = await tool_results(lane)
    assert result_diff(result) == result_diff(to_json(result)) == diff
    assert result.text == "Edited a.txt at line 6."
    assert diff.line == 3
    assert diff.old_text == "".join(TEN.splitlines(keepends=True)[2:9])
    assert diff.new_text == diff.old_text.replace("line 6", "six")


async def test_a_new_file_is_previewed_without_making_its_folders(tmp_path):
    write = ToolCall("write", {"path": "new/b.txt", "content": "-- one\n++ two"})
    [diff] = await previews(agent_calling(file_tools(tmp_path), write))
    assert diff.text == (
        "--- /dev/null\n+++ b/new/b.txt\n@@ -0,0 +1,2 @@\n+-- one\n+++ two\n\\ No newline at end of file\n"
    )
    assert (diff.old_text, diff.new_text) == (None, "-- one\n++ two")
    assert list(tmp_path.iterdir()) == []


async def test_a_sub_agents_edit_is_previewed_in_its_own_root(tmp_path):
    (tmp_path / "a.txt").write_text(TEN)
    helper = agent_calling(file_tools(tmp_path), EDIT, name="helper")
    lead = Agent(
        model=ScriptedModel([ToolCall("helper", {"prompt": "Go."})]), tools=[helper.as_tool("Helps.")]
    )
    assert [diff.text for diff in await previews(lead)] == [EDITED]


@pytest.mark.parametrize(
    "asked",
    [
        EDIT,
        ToolCall("write", {"path": "../outside.txt", "content": "x"}),
        ToolCall("write", {"path": ".", "content": "x"}),
        ToolCall("bash", {"command": "true"}),
    ],
)
async def test_a_call_that_would_fail_or_changes_no_file_has_no_diff(tmp_path, asked):
    assert await previews(agent_calling([*file_tools(tmp_path), bash_tool(tmp_path)], asked)) == [None]


async def test_other_results_have_no_diff(tmp_path):
    results = await results_of(file_tools(tmp_path, approval=False), EDIT, ToolCall("read", {"path": "."}))
    assert [result_diff(result) for result in results] == [None, None]


async def test_git_applies_the_diffs(tmp_path):
    chance, ours, theirs = random.Random(1), tmp_path / "ours", tmp_path / "theirs"
    ours.mkdir()
    theirs.mkdir()
    calls = []
    for number in range(40):
        lines = chance.choices(["a\n", "b\n", "\n", "c\r\n", "-- d\n", "é\f\n"], k=chance.randrange(30))
        name = chance.choice(["{}.txt", "a b {}", 'a"\n{}']).format(number)
        old = "".join(lines) + chance.choice(["", "end"])
        for folder in (ours, theirs):
            (folder / name).write_bytes(old.encode())
        for _ in range(3):
            at = chance.randrange(len(lines) + 1)
            lines[at : at + chance.randrange(3)] = ["new\n"] * chance.randrange(3)
        calls.append(
            ToolCall("write", {"path": name, "content": "".join(lines) + chance.choice(["", "end"])})
        )
    results = await results_of(file_tools(ours, approval=False), calls)
    patch = "".join(result_diff(result).text for result in results)
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch.encode(), cwd=theirs, check=True)
    for file in ours.iterdir():
        assert (theirs / file.name).read_bytes() == file.read_bytes()


@pytest.mark.parametrize(
    ("old", "removed"), [("é\n".encode("utf-16"), "-é\n"), (b"\0\1", "-[2 bytes that are not text.]\n")]
)
async def test_a_file_that_is_not_utf8_is_shown_as_text(tmp_path, old, removed):
    (tmp_path / "a").write_bytes(old)
    result = await call(file_tools(tmp_path, approval=False), "write", path="a", content="new\n")
    assert result_diff(result).text == f"--- a/a\n+++ b/a\n@@ -1 +1 @@\n{removed}+new\n"


async def test_many_changes_to_a_long_file_are_previewed_whole_and_stored_cut(tmp_path):
    old = "".join(f"kept {number}\nold {number}\n" for number in range(15_000))
    (tmp_path / "a").write_text(old)
    args = {"path": "a", "old_text": "old", "new_text": "new", "replace_all": True}
    [diff] = await previews(agent_calling(file_tools(tmp_path), ToolCall("edit", args)))
    assert (diff.old_text, diff.new_text) == (old, old.replace("old", "new"))
    stored = result_diff(await call(file_tools(tmp_path, approval=False), "edit", **args)).text
    assert len(stored) < 100_100
    assert stored.endswith("\n[The rest of the diff is left out.]\n")
