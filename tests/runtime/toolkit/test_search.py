import os
import random
import subprocess

import pytest

from lanework.providers import ToolCall
from lanework.runtime.toolkit import search_tools
from tests.runtime.toolkit.calls import agent_calling, call, make_files, results_of
from tests.support import both_loops, open_lane, tool_results

PATTERNS = r"*.log a a/ /a b/* b/** **/b a/b/ a/**/c.py * */ ** [ab] [!a] ? a/*.log #a \e ["


async def lines(root, name, **args):
    result = await call(search_tools(root), name, **args)
    assert not result.is_error, result.text
    return result.text.split("\n")


def git(folder, *arguments):
    command = ["git", "-c", "core.excludesFile=/dev/null", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


async def test_what_is_left_out_is_what_git_ignores(tmp_path):
    chance = random.Random(1)
    patterns = ["*.py ", *PATTERNS.split()]
    for number in range(100):
        paths = [
            "/".join([*chance.choices("ab", k=chance.randrange(4)), chance.choice(["c.py", "d.log", "e"])])
            for _ in range(12)
        ]
        files = dict.fromkeys(paths, "")
        for folder in ("", "a/", "b/a/"):
            rules = [chance.choice(["", "", "!"]) + each for each in chance.choices(patterns, k=3)]
            files[f"{folder}.gitignore"] = chance.choice(["\n", "\r\n"]).join(rules)
        make_files(tmp_path / str(number), files)
    git(tmp_path, "init")
    (tmp_path / ".git/info/exclude").write_text("/1/e\n/2\n")
    expected = git(tmp_path, "ls-files", "--others", "--exclude-standard").split()
    found = await lines(tmp_path, "find", pattern="*", limit=10_000)
    assert {path for path in found if not path.endswith("/")} == set(expected)


async def test_rules_above_the_root_hold_and_an_ignored_folder_can_be_named(tmp_path):
    files = {"app/a.py": "x", "app/a.log": "x", "app/deps/lib/b.py": "x", ".git/config": "x"}
    make_files(tmp_path, files | {".gitignore": "\ufeff*.log\ndeps/\n"})
    assert await lines(tmp_path / "app", "grep", pattern="x") == ["a.py:1:x"]
    assert await lines(tmp_path, "grep", pattern="x", path="app/deps") == ["app/deps/lib/b.py:1:x"]
    assert await lines(tmp_path, "grep", pattern="x", path="app/a.log") == ["app/a.log:1:x"]
    assert await lines(tmp_path, "ls") == [".gitignore", "app/"]
    assert await lines(tmp_path, "ls", path="app") == ["a.py"]


@pytest.mark.parametrize(
    ("args", "found"),
    [
        ({"pattern": "*.py"}, "a.py src/b.py src/deep/c.py"),
        ({"pattern": "src/*.py"}, "src/b.py"),
        ({"pattern": "./src/**/*.{ts,py}"}, "src/b.py src/deep/c.py src/deep/d.ts"),
        ({"pattern": "deep/*.ts", "path": "src"}, "src/deep/d.ts"),
        ({"pattern": "dee*"}, "src/deep/"),
    ],
)
async def test_find(tmp_path, args, found):
    make_files(tmp_path, dict.fromkeys(["a.py", "src/b.py", "src/deep/c.py", "src/deep/d.ts"], ""))
    assert await lines(tmp_path, "find", **args) == found.split()


@pytest.mark.parametrize(
    ("args", "flags"),
    [
        ({"pattern": r"^t\w+$"}, ["-P"]),
        ({"pattern": "TWO", "ignore_case": True, "context": 1}, ["-i", "-C1"]),
        ({"pattern": "f(", "literal": True, "context": 2}, ["-F", "-C2"]),
    ],
)
async def test_grep_says_what_git_grep_says(tmp_path, args, flags):
    make_files(tmp_path, {"a": "one\ntwo\nTwo\nthree\nf(x)\n\nsix\ntwo", "b/c": "two\f2\nf(\n"})
    expected = git(tmp_path, "grep", "--no-index", "-n", *flags, args["pattern"]).split("\n")
    assert await lines(tmp_path, "grep", **args) == [line for line in expected if line not in ("--", "")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
async def test_grep_reads_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes("café\r\nthé\r\n".encode(encoding))
    assert await lines(tmp_path, "grep", pattern="^(café|thé)$") == ["a.txt:1:café", "a.txt:2:thé"]


@pytest.mark.parametrize("pattern", [r"two(?!\s)", r"(?<!\s)two", r"\Atwo\Z"])
async def test_a_pattern_sees_one_line_at_a_time(tmp_path, pattern):
    make_files(tmp_path, {"a": "one\ntwo\nthree\n"})
    assert await lines(tmp_path, "grep", pattern=pattern) == ["a:2:two"]


async def test_only_text_inside_the_root_is_searched(tmp_path):
    make_files(tmp_path, {"secret/key": "needle", "root/binary": "needle\0", "root/text": "needle"})
    root = tmp_path / "root"
    (root / "folder").symlink_to("../secret")
    (root / "file").symlink_to("../secret/key")
    (root / os.fsdecode(b"odd\xff")).touch()
    os.mkfifo(root / "fifo")
    calls = [ToolCall("grep", {"pattern": "needle", "path": path}) for path in (".", "folder", "..")]
    async with open_lane(root / "s.db", agent_calling(search_tools(root), calls, ToolCall("ls"))) as lane:
        assert (await lane.prompt("needle")).text == "Done."
        results = sorted(await tool_results(lane), key=lambda result: result.text)
    assert ["It lies outside" in result.text for result in results] == [True, True, False, False]
    assert results[-1].text == "text:1:needle"


async def test_output_is_bounded(tmp_path):
    make_files(tmp_path, {"many": "needle\n" * 50_000, "wide": "a" * 100_000 + "pin" + "b" * 100_000})
    found = await lines(tmp_path, "grep", pattern="needle")
    assert found[99:] == ["many:100:needle", "[There is more than these 100. Narrow the search.]"]
    assert 39_000 < len("\n".join(await lines(tmp_path, "grep", pattern="needle", limit=10**9))) < 40_100
    assert await lines(tmp_path, "grep", pattern="pin") == [f"wide:1:…{'a' * 100}pin{'b' * 297}…"]


@both_loops
async def test_a_pattern_that_would_never_end_is_stopped(tmp_path):
    make_files(tmp_path, {"a": "aa\n", "b": "a" * 200 + "b"})
    result = await call(search_tools(tmp_path, timeout=1), "grep", pattern="^(a|aa)+$")
    assert result.text == "a:1:aa\n[Stopped after 1 seconds. Narrow the search, or simplify it.]"


async def test_bad_input_is_named(tmp_path):
    (tmp_path / "a").touch()
    cases = {
        "no regular expression": ToolCall("grep", {"pattern": "f("}),
        "No such file": ToolCall("find", {"pattern": "*", "path": "gone"}),
        "too many alternatives": ToolCall("find", {"pattern": "{1..9999999}"}),
        "Not a directory": ToolCall("ls", {"path": "a"}),
        "limit must be": ToolCall("ls", {"limit": 0}),
    }
    for cause, result in zip(cases, await results_of(search_tools(tmp_path), *cases.values()), strict=True):
        assert result.is_error and cause in result.text
