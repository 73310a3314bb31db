import os
import random

import pytest

from lanework.hooks import ReplaceResult, after_tool
from lanework.providers import ToolCall
from lanework.runtime.testing import assert_crash_safe
from lanework.runtime.toolkit import file_tools
from tests.runtime.toolkit.calls import agent_calling, make_files
from tests.support import both_loops, die, open_lane, run_until_killed, tool_results


@pytest.fixture
def root(tmp_path):
    make_files(tmp_path, {"root/a": "one\n", "root/b": "one\n"})
    return tmp_path / "root"


def edit(path, old, new, **more):
    return ToolCall("edit", {"path": path, "old_text": old, "new_text": new, **more})


def write(path, content):
    return ToolCall("write", {"path": path, "content": content})


def contents(root):
    return {str(path.relative_to(root)): path.is_dir() or path.read_bytes() for path in root.rglob("*")}


def changing(root, *calls, **options):
    return agent_calling(file_tools(root, approval=False), *calls, **options)


@both_loops
async def test_every_byte_comes_back_in_a_later_runtime(db, root):
    chance, calls = random.Random(1), [write("new/deep/c", "c"), write("new/d", "d"), write("empty/e", "")]
    (root / "empty").mkdir()
    (root / "binary").write_bytes(b"\0\xff" * 9)
    (root / "a").chmod(0o750)
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        (root / encoding).write_bytes("aé\r\naa\na".encode(encoding))
        for _ in range(4):
            text = "".join(chance.choices("aé\n", k=chance.randrange(6)))
            calls += [edit(encoding, "a", f"{text}aa", replace_all=True), write(encoding, f"{text}a")]
    calls += [write("binary", "text"), write("cp1252", "日本"), write("b", "one\n"), edit("a", "one\n", "")]
    before = contents(root)
    async with open_lane(db, changing(root, calls)) as lane:
        await lane.prompt("Go.")
        assert not any(result.is_error for result in await tool_results(lane))
    async with open_lane(db, changing(root)) as lane:
        assert len((await lane.undo()).undone) == len(calls)
    assert contents(root) == before
    assert (root / "a").stat().st_mode & 0o777 == 0o750


async def test_a_file_that_has_changed_since_is_left_and_the_others_are_restored(root):
    calls = [edit("a", "one", "two"), edit("b", "one", "two"), write("new/c", "c"), write("d", "d")]
    async with open_lane(":memory:", changing(root, calls)) as lane:
        await lane.prompt("Go.")
        make_files(root, {"a": "two\nby hand\n", "d": "by hand", "new/mine": "mine"})
        report = await lane.undo()
    assert [each.args["path"] for each in report.failed] == ["d", "a"]
    assert all("It has changed since" in each.detail for each in report.failed)
    left = {"a": b"two\nby hand\n", "b": b"one\n", "d": b"by hand", "new": True, "new/mine": b"mine"}
    assert contents(root) == left


async def test_what_was_put_back_by_hand_does_not_block_earlier_changes(root):
    async with open_lane(":memory:", changing(root, edit("a", "one", "two"), edit("a", "two", "3"))) as lane:
        await lane.prompt("Go.")
        (root / "a").write_text("two\n")
        assert not (await lane.undo()).failed
    assert (root / "a").read_text() == "one\n"


async def test_a_small_edit_keeps_little_and_what_was_not_kept_is_reported(root):
    noise = random.Random(1).randbytes(1_200_000).hex()
    make_files(root, {"a": f"{noise}\n\n\n\n\none\n", "b": noise})
    async with open_lane(":memory:", changing(root, edit("a", "one", "two"), write("b", "small"))) as lane:
        await lane.prompt("Go.")
        assert len(str((await tool_results(lane))[0].details)) < 1000
        [failed] = (await lane.undo()).failed
    assert "too large to keep" in failed.detail
    assert (root / "a").read_text().endswith("one\n") and (root / "b").read_text() == "small"


async def test_a_result_without_its_details_cannot_be_undone(root):
    hook = after_tool(lambda call: ReplaceResult(details={}))
    async with open_lane(":memory:", changing(root, write("a", "two"), hooks=[hook])) as lane:
        await lane.prompt("Go.")
        [failed] = (await lane.undo()).failed
    assert "was not kept" in failed.detail


async def test_no_crash_repeats_an_edit(root):
    await assert_crash_safe(
        changing(root, edit("a", "one", "one\nadded")),
        "Go.",
        effects=lambda: (root / "a").read_text().split()[1:],
        reset=lambda: (root / "a").write_text("one\n"),
    )


async def die_in_an_undo(db, root, before_the_rename):
    def replace(*args, rename=os.replace, **options):
        if not before_the_rename:
            rename(*args, **options)
        die()

    async with open_lane(db, changing(root, edit("a", "one", "two"), edit("a", "two", "3"))) as lane:
        await lane.prompt("Go.")
        os.replace = replace
        await lane.undo()


@pytest.mark.parametrize("before_the_rename", [True, False])
async def test_a_killed_undo_is_finished(db, root, before_the_rename):
    await run_until_killed(die_in_an_undo, db, root, before_the_rename)
    async with open_lane(db, changing(root)) as lane:
        await lane.wait()
        assert len((await lane.undo()).undone) == 2
    assert contents(root) == {"a": b"one\n", "b": b"one\n"}
