"""The first example, and the code in the manual's first pages, run as printed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("start", ["trio.run(main)", "import asyncio; asyncio.run(main())"])
def test_the_first_example_renews_once_however_often_it_runs(tmp_path, start):
    source = (ROOT / "examples" / "first_agent.py").read_text()
    assert "trio.run(main)" in source
    (tmp_path / "example.py").write_text(source.replace("trio.run(main)", start))
    command = [sys.executable, "-W", "error", "example.py"]
    runs = [subprocess.run(command, cwd=tmp_path, capture_output=True, text=True) for _ in range(2)]
    answer = "completed You can keep it for 24 more days.\n"
    assert [(run.stdout, run.stderr, run.returncode) for run in runs] == [
        (f"Renewing Middlemarch for 21 days.\n{answer}", "", 0),
        (answer, "", 0),
    ]


@pytest.mark.parametrize("page", ["agents", "tools", "hooks", "events"])
def test_a_pages_code_prints_what_its_comments_say(tmp_path, monkeypatch, capsys, page):
    code = "\n".join(
        re.findall(r"```python\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.DOTALL)
    )
    expected = re.findall(r"print\(.*\)  # (.*)", code)
    monkeypatch.chdir(tmp_path)
    exec(compile(code, f"{page}.md", "exec"), {"__name__": "page"})
    assert capsys.readouterr().out.splitlines() == expected != []
