"""The benchmarks run on today's engine, and the page says what the samples do."""

import dataclasses
import sys
from xml.etree import ElementTree

import pytest

from benchmarks.__main__ import main
from benchmarks.contenders import BenchError, Environment
from benchmarks.growth import ROWS
from benchmarks.growth import __main__ as growth
from benchmarks.growth.trial import Row
from benchmarks.report import BEGIN, END, VOICE_BEGIN, VOICE_END, write_page
from benchmarks.results import Results
from benchmarks.trials import run_trial
from benchmarks.workloads import TINY, WORKLOADS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")


@pytest.fixture
def page(tmp_path):
    path = tmp_path / "performance.md"
    path.write_text(f"Before.\n{BEGIN}\nStale.\n{END}\n{VOICE_BEGIN}\n{VOICE_END}\nAfter.\n")
    return path


def loop_results(folder, cells):
    results = Results(folder / "results.json")
    conditions = {"date": "2030-01-01", "machine": "a machine", "versions": {}, "cap": 5, "repeats": 3}
    results.begin("loop", sizes={"turns": 1000}, **conditions)
    for cell, samples in cells.items():
        for sample in samples:
            results.add("loop", cell, {"turns": 1000, "turn_kb": 1.2, "peak_mib": 40} | sample)
    return results


def test_every_lanework_workload_runs_and_reaches_the_page(tmp_path, page, monkeypatch):
    # One SDK, since loading the other's types takes longer than all the rest.
    monkeypatch.setattr("benchmarks.__main__.TINY", dataclasses.replace(TINY, protocols=("anthropic",)))
    saved = ["--results", str(tmp_path / "results.json")]
    main(["--tiny", "--contenders", "lanework-trio-process", "--lanework-python", sys.executable, *saved])
    main(["--write-docs", str(page), *saved])

    results = Results(tmp_path / "results.json")
    assert [name for name in WORKLOADS if results.cells(name)] == [*WORKLOADS]
    assert results.values("loop", "lanework-trio-process", "turns") == [TINY.turns]
    assert results.durability("fanout", "lanework-trio-process") == "process"
    assert results.values("help", "help", "sdks") == [[]]
    # Which parts the timer's samples fall in is chance, but together they are a turn.
    [turn] = results.cells("breakdown")["trio"]
    parts = [value for part, value in turn.items() if part not in ("process", "fsync", "full")]
    assert sum(parts) == pytest.approx(turn["process"])
    text = page.read_text()
    assert text.startswith("Before.\n") and text.endswith("After.\n")
    assert all(f"| `{name}` |" in text for name in ROWS)
    assert "Stale." not in text and "Not measured:" not in text
    assert "Lanework, trio" in ElementTree.parse(page.with_suffix(".svg")).getroot().itertext()


@pytest.mark.parametrize(("power", "verdict", "status"), [(0, "1.00", 0), (1, "10.00, **missed**", 1)])
def test_one_row_of_the_growth_table_runs_alone(power, verdict, status, monkeypatch, capsys):
    async def made_up(trial):
        trial.item_seconds = trial.size**power

    monkeypatch.setitem(ROWS, "made-up", Row(made_up, "An item"))
    assert growth.main(["made-up"]) == status
    [row] = capsys.readouterr().out.splitlines()[2:]
    assert row.startswith("| `made-up` | An item | 100 |") and row.endswith(f"| {verdict} |")


def test_a_capped_run_ends_after_its_second_round(tmp_path):
    job = {"loop": "asyncio", "durability": "full", "sessions": 3, "turns": 50, "cap": 0}
    [sample] = run_trial(Environment(sys.executable, {}), "turns_lanework", job, tmp_path)
    assert (sample["capped"], sample["turns"], sample["synchronous"]) == (True, 6, 2)


def test_the_page_compares_medians_at_equal_durability_and_owns_up(tmp_path, page):
    cut_off = {"synchronous": 1, "turn_ms": 4, "capped": True, "turns": 300, "peak_mib": 20}
    results = loop_results(
        tmp_path,
        {
            "lanework-trio-process": [{"synchronous": 1, "turn_ms": each} for each in (1, 0.5, 30)],
            "lanework-trio-full": [{"synchronous": 2, "turn_ms": 2}],
            "pi": [{"synchronous": 1, "turn_ms": 6}],
            "pi-python": [{"synchronous": 1, "turn_ms": 9, "peak_mib": 30}, cut_off, cut_off],
            "langgraph": [{"synchronous": 2, "turn_ms": 3}],
        },
    )
    results.finish("loop", other_cores=1.0)
    write_page(results, page)
    text = page.read_text()
    assert "(pi-durable-python, capped), at `process` | at least 3x | 4.00x, met with 33% to spare |" in text
    assert "(LangGraph), at `full` | at least 3x | 1.50x, **missed** by 50% | not measured |" in text
    assert "| Loop, peak MiB | pi-durable-python | 30.0 | 40.0 |" in text
    assert "Other programs kept the machine busy during: loop." in text


def test_voice_figures_alone_leave_the_other_tables_as_they_are(tmp_path, page):
    results = Results(tmp_path / "results.json")
    conditions = {"date": "2030-01-01", "machine": "a machine", "versions": {}, "cap": 5, "repeats": 1}
    results.begin("voice", sizes={"calls": 20, "long_call_frames": 180_000}, **conditions)
    results.add("voice", "trio", {"up_p99_ms": 1, "down_p99_ms": 4})
    results.finish("voice")
    write_page(results, page)
    others, _, voice = page.read_text().partition(VOICE_BEGIN)
    assert others == f"Before.\n{BEGIN}\nStale.\n{END}\n"
    assert "4.00 ms, met with 20% to spare" in voice and "on a machine" in voice


def test_an_unfinished_run_does_not_reach_the_page(tmp_path, page):
    loop_results(tmp_path, {"pi": [{"synchronous": 1, "turn_ms": 6}]})
    with pytest.raises(BenchError, match=r"cut short.*--only loop"):
        main(["--write-docs", str(page), "--results", str(tmp_path / "results.json")])
    assert "Stale." in page.read_text()
