import base64
import os
import re
import stat

import anyio
import pytest

from lanework.hooks import after_tool
from lanework.providers import Image, ScriptedModel, ToolCall
from lanework.runtime import Agent, UsageError, open_runtime
from lanework.runtime.toolkit import file_tools
from tests.runtime.toolkit.calls import agent_calling, call, results_of, resume
from tests.support import both_loops, die, open_lane, run_until_killed, tool_results

EDIT = {"old_text": "secret", "new_text": "x"}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def tools(root):
    return file_tools(root, approval=False)


@both_loops
async def test_the_calls_of_one_round_apply_in_order(root, tools):
    path = "src/new/a.txt"
    write, edit, read, listing = await results_of(
        tools,
        [
            ToolCall("write", {"path": path, "content": "one\ntwo\n"}),
            ToolCall("edit", {"path": str(root / path), "old_text": "two", "new_text": r"\1 é"}),
            ToolCall("read", {"path": path}),
        ],
        ToolCall("read", {"path": "."}),
    )
    assert (write.text, edit.text) == (f"Wrote 8 bytes to {path}.", f"Edited {path} at line 2.")
    assert read.text == (root / path).read_text() == "one\n\\1 é\n"
    assert listing.text == "src/\n"


async def test_changes_wait_for_approval_and_files_are_noted(root):
    (root / "a").write_text("a")
    calls = ToolCall("read", {"path": "./a"}), ToolCall("write", {"path": "b", "content": "b"})
    async with open_lane(":memory:", agent_calling(file_tools(root), *calls)) as lane:
        [pending] = (await lane.prompt("Go.")).pending
        assert pending.tool == "write" and not (root / "b").exists()
        await (await lane.approve(pending.id)).result()
        read, written = [each for each in await lane.entries() if each.message.role == "tool_result"]
    assert (read.files_read, written.files_changed) == (("a",), ("b",))


async def test_a_read_only_session_can_only_read(root, tools):
    (root / "a").write_text("secret")
    calls = [("write", {"content": ""}), ("edit", EDIT), ("read", {})]
    agent = agent_calling(tools, *(ToolCall(name, {"path": "a", **args}) for name, args in calls))
    async with open_runtime(":memory:", agent) as runtime:
        session = await runtime.session("s")
        await session.set_approval_policy(read_only=True)
        lane = await session.lane()
        await lane.prompt("Go.")
        write, edit, read = await tool_results(lane)
    assert write.is_error and edit.is_error and read.text == "secret"


async def test_nothing_outside_the_root_is_reached(root, tools):
    outside = root.with_name("root-sibling")
    outside.mkdir()
    (outside / "file").write_text("secret")
    links = {"link": outside / "file", "folder": outside, "dangling": outside / "new", "loop": "loop"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    paths = [
        *("../root-sibling/file", str(outside / "file"), "link", "folder", "folder/file", "folder/new/deep"),
        *(
            "dangling",
            "dangling/deep",
            "absent/../link",
            "loop",
            "loop/../link",
            "loop/../folder/file",
            "a\0b",
        ),
    ]
    verbs = {"read": {}, "write": {"content": "x"}, "edit": EDIT}
    calls = [ToolCall(name, {"path": path, **args}) for path in paths for name, args in verbs.items()]
    results = await results_of(tools, *calls)
    assert len(results) == len(calls)
    assert all(each.is_error and each.text.startswith("Cannot") for each in results)
    assert "lies outside" in results[0].text
    assert {each.name: each.read_text() for each in outside.iterdir()} == {"file": "secret"}
    assert sorted(os.listdir(root)) == sorted(links)


async def test_links_inside_the_root_are_followed_and_modes_are_kept(root):
    (root / "script").write_text("old")
    (root / "script").chmod(0o750)
    (root / "link").symlink_to("script")
    (alias := root.with_name("alias")).symlink_to(root)
    tools = file_tools(alias, approval=False)
    await call(tools, "write", path="link", content="secret")
    await call(tools, "edit", path=str(alias / "link"), **EDIT)
    assert (root / "link").is_symlink() and (root / "script").read_text() == "x"
    assert stat.S_IMODE((root / "script").stat().st_mode) == 0o750


@pytest.mark.parametrize(
    ("name", "args", "cause"),
    [
        ("read", {"path": "fifo"}, "not a regular file"),
        ("write", {"path": "fifo", "content": ""}, "not a regular file"),
        ("edit", {"path": "fifo", **EDIT}, "not a regular file"),
        ("read", {"path": "absent"}, "No such file"),
        ("read", {"path": "binary"}, "neither text nor"),
        ("read", {"path": "text", "offset": 9}, "past its last line, which is 2"),
        ("read", {"path": "text", "offset": 0}, "count from 1"),
        ("write", {"path": ".", "content": ""}, "is a folder"),
        ("write", {"path": "new/", "content": ""}, "names a folder"),
        ("write", {"path": "locked", "content": ""}, "read-only"),
        ("edit", {"path": "binary", **EDIT}, "not a text file"),
        ("edit", {"path": "text", **EDIT}, "not in it"),
        ("edit", {"path": "text", "old_text": "", "new_text": "x"}, "is empty"),
        (
            "edit",
            {"path": "text", "old_text": "a", "new_text": "x"},
            "more than once, first on lines 1 and 2",
        ),
        ("edit", {"path": "text", "old_text": "aa", "new_text": "x"}, "more than once"),
        ("edit", {"path": "text", "old_text": "é", "new_text": "→"}, r"cp1252, has no '\u2192'"),
    ],
)
async def test_a_refusal_names_its_cause_and_changes_nothing(root, tools, name, args, cause):
    files = {"text": b"caf\xe9\r\naaa", "binary": b"\x7fELF\0\0\1\0", "locked": b"x"}
    for file, data in files.items():
        (root / file).write_bytes(data)
    (root / "locked").chmod(0o444)
    os.mkfifo(root / "fifo")
    result = await call(tools, name, **args)
    assert result.is_error and cause in result.text
    assert {each.name: each.read_bytes() for each in root.iterdir() if not each.is_fifo()} == files


async def test_an_image_is_known_by_its_content(root, tools):
    data = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
    (root / "shot.dat").write_bytes(data)
    result = await call(tools, "read", path="shot.dat")
    assert result.content == (Image(base64.b64encode(data).decode(), "image/png"),)


async def test_following_the_notes_reads_all_of_a_long_file_uncut(root, tools):
    text = "".join(f"line {n}\n" for n in range(4500)) + "é😀x" * 30_000 + "\n" + ("wide" * 200 + "\n") * 90
    (root / "long").write_bytes(text.replace("\n", "\r\n").encode())
    note = re.compile(r"(?:\n\[The line goes on|\[Lines \d+ to \d+)\. Continue with (.*)\.\]\Z")
    pages = []

    def follow(request):
        if not request.turn:
            return ToolCall("read", {"path": "long"})
        pages.append(request.messages[-1].text)
        if not (more := note.search(pages[-1])):
            return "Done."
        return ToolCall(
            "read", {"path": "long"} | {k: int(v) for k, v in re.findall(r"(\w+)=(\d+)", more[1])}
        )

    async with open_lane(":memory:", Agent(model=ScriptedModel(follow), tools=tools)) as lane:
        await lane.prompt("Go.")
    assert pages[0].endswith("line 1999\n[Lines 1 to 2000. Continue with offset=2001.]")
    assert "".join(note.sub("", each) for each in pages) == text


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        *(("", each) for each in ["utf-8", "cp1252"]),
        *(("\ufeff", each) for each in ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"]),
    ],
)
async def test_a_file_keeps_its_encoding_and_line_ends(root, tools, mark, encoding, end):
    def encoded(text):
        return (mark + text.replace("\n", end)).encode(encoding)

    (root / "f").write_bytes(encoded("café\n5 €\nend"))
    assert (await call(tools, "read", path="f")).text.startswith("café\n5 €\nend")
    await call(tools, "edit", path="f", old_text="café\n5", new_text="thé\nlait\n6")
    assert (root / "f").read_bytes() == encoded("thé\nlait\n6 €\nend")
    await call(tools, "write", path="f", content="à\nb\n")
    assert (root / "f").read_bytes() == encoded("à\nb\n")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "a\nB\nc\n", b"a\r\nB\nc\r\nd\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "a\nnew\nb\nc\n", b"a\r\nnew\r\nb\nc\r\nd\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "b\nc\n", b"b\nc\r\nd\n"),
        (b"x\r\nx\nx", "x", "1\n2", b"1\r\n2\r\n1\n2\n1\r\n2"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb|a\n\nb", "a\n\nb", "c", b"a\r\nb|c"),
        (b"\xc3\xa9 \xff\x81 old", "old", "new", b"\xc3\xa9 \xff\x81 new"),
        (b"\xef\xbb\xbf\xff old", "old", "é", b"\xef\xbb\xbf\xff \xc3\xa9"),
        ("日本 old".encode("shift-jis"), "old", "new", "日本 new".encode("shift-jis")),
    ],
)
async def test_mixed_line_ends_and_stray_bytes_survive_an_edit(root, tools, before, old, new, after):
    (root / "f").write_bytes(before)
    await call(tools, "edit", path="f", old_text=old, new_text=new, replace_all=True)
    assert (root / "f").read_bytes() == after


@pytest.mark.parametrize("inside", [1, 2, 3])
async def test_a_large_file_is_utf8_wherever_its_first_mebibyte_ends(root, tools, inside):
    (root / "f").write_bytes("é\n".encode().ljust(2**20 - inside, b"x") + "🚆".encode())
    assert (await call(tools, "read", path="f", limit=1)).text == "é\n[Lines 1 to 1. Continue with offset=2.]"


async def test_write_says_when_it_has_to_change_the_encoding(root, tools):
    (root / "f").write_bytes(b"caf\xe9")
    assert "now UTF-8" in (await call(tools, "write", path="f", content="→")).text
    assert (root / "f").read_bytes() == "→".encode()


@both_loops
async def test_parallel_edits_of_one_file_lose_nothing(root):
    (root / "f").write_text("".join(f"<old {n}>" for n in range(12)) + "padding\n" * 20_000)

    def edit(request):
        n = request.messages[0].text
        args = {"path": "f", "old_text": f"<old {n}>", "new_text": f"<new {n}>"}
        return "Done." if request.turn else ToolCall("edit", args)

    agent = Agent(model=ScriptedModel(edit), tools=file_tools(root, approval=False))
    async with open_runtime(":memory:", agent) as runtime, anyio.create_task_group() as tasks:
        for n in range(12):
            tasks.start_soon((await (await runtime.session(f"s{n}")).lane()).prompt, str(n))
    assert (root / "f").read_text().startswith("".join(f"<new {n}>" for n in range(12)))


def test_the_root_must_exist(root):
    with pytest.raises(UsageError, match="root must be a folder that exists"):
        file_tools(root / "absent")


def editing(root, name="edit", hooks=()):
    args = {"old_text": "a", "new_text": "a+"} if name == "edit" else {}
    return agent_calling(file_tools(root, approval=False), ToolCall(name, {"path": "f", **args}), hooks=hooks)


async def die_in_a_call(db, root, name, before_the_rename):
    if before_the_rename:
        os.replace = lambda *args, **options: die()
    async with open_lane(db, editing(root, name, [after_tool(lambda call: die())])) as lane:
        await lane.prompt("Go.")


@pytest.mark.parametrize("before_the_rename", [True, False])
async def test_a_killed_edit_is_made_exactly_once_and_can_be_undone(db, root, before_the_rename):
    (root / "f").write_text("a")
    await run_until_killed(die_in_a_call, db, root, "edit", before_the_rename)
    assert (root / "f").read_text() == ("a" if before_the_rename else "a+")
    [result] = await resume(db, editing(root))
    assert result.text == "Edited f at line 1." and (root / "f").read_text() == "a+"
    assert os.listdir(root) == ["f"]
    async with open_lane(db, editing(root)) as lane:
        await lane.undo()
    assert (root / "f").read_text() == "a"


@pytest.mark.parametrize("before_the_rename", [True, False])
async def test_a_killed_edit_stays_unknown_if_the_file_has_changed_since(db, root, before_the_rename):
    (root / "f").write_text("a")
    await run_until_killed(die_in_a_call, db, root, "edit", before_the_rename)
    (root / "f").write_text("a by hand")
    [result] = await resume(db, editing(root))
    assert "outcome unknown" in result.text and (root / "f").read_text() == "a by hand"


async def test_a_killed_read_runs_again(db, root):
    (root / "f").write_text("a")
    await run_until_killed(die_in_a_call, db, root, "read", False)
    assert [each.text for each in await resume(db, editing(root, "read"))] == ["a"]
