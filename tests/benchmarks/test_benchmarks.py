"""The benchmarks run on today's engine, and the page says what the samples do."""

import re
import sys
from xml.etree import ElementTree

import pytest

from benchmarks.__main__ import main
from benchmarks.contenders import ROOT, BenchError, Environment
from benchmarks.growth import ROWS
from benchmarks.growth import __main__ as growth
from benchmarks.growth.trial import Row
from benchmarks.report import BLOCKS, summary, write_page
from benchmarks.results import Results
from benchmarks.trials import run_trial
from benchmarks.workloads import TINY, WORKLOADS
from tests.durability.sweeping import QUICK

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")


@pytest.fixture
def page(tmp_path):
    """The real page, with stale text in each block."""
    path = tmp_path / "performance.md"
    text = (ROOT / "docs" / "performance.md").read_text()
    path.write_text(re.sub(r"(?s)(?<=: begin -->).*?(?=<!--)", "Stale.", text))
    return path


def block(page, name):
    return page.read_text().partition(f"<!-- {name}: begin -->")[2].partition("<!--")[0].strip()


def saved(folder, workload, sizes, cells, *, finished=True, **conditions):
    results = Results(folder / "results.json")
    versions = {"lanework-trio-process": {"Python": "3.13.0", "lanework": "0.2.0"}}
    results.begin(workload, sizes=sizes, date="2030-01-01", machine="a machine", versions=versions, repeats=3)
    for cell, samples in cells.items():
        for sample in samples:
            results.add(workload, cell, sample)
    if finished:
        results.finish(workload, **conditions)
    return results


@pytest.mark.skipif(QUICK, reason="every benchmark at a tiny size: make test SERVERS=1")
def test_every_lanework_workload_runs_and_reaches_the_page(tmp_path, page):
    file = ["--results", str(tmp_path / "results.json")]
    lanework = ["--contenders", "lanework-trio-process", "--lanework-python", sys.executable]
    main(["--tiny", "--only", ",".join(WORKLOADS), "--protocols", "anthropic", *lanework, *file])
    main(["--write-docs", str(page), *file])

    results = Results(tmp_path / "results.json")
    assert [name for name in WORKLOADS if results.cells(name)] == [*WORKLOADS]
    assert [*results.cells("chats")] == ["trio anthropic 1", "trio anthropic 2"]
    assert results.values("loop", "lanework-trio-process", "turns") == [TINY.turns]
    assert results.durability("fanout", "lanework-trio-process") == "process"
    assert results.values("help", "help", "sdks") == [[]]
    # Which parts the timer's samples fall in is chance, but together they are a turn.
    [turn] = results.cells("breakdown")["trio"]
    parts = [value for part, value in turn.items() if part not in ("process", "fsync", "full")]
    assert sum(parts) == pytest.approx(turn["process"])
    assert f"Of its {len(ROWS)} rows" in block(page, "growth")
    assert [name for name in BLOCKS if block(page, name) in ("Stale.", "Not measured.")] == ["wins"]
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


def test_turns_are_compared_by_medians_at_equal_durability(tmp_path, page):
    whole = {"turn_kb": 1.2, "peak_mib": 40}
    cut_off = {"synchronous": 1, "turn_ms": 4, "capped": True, "peak_mib": 20}
    cells = {
        "lanework-trio-process": [whole | {"synchronous": 1, "turn_ms": each} for each in (1, 0.5, 30)],
        "lanework-trio-full": [whole | {"synchronous": 2, "turn_ms": 2}],
        "pi": [whole | {"synchronous": 1, "turn_ms": 6}],
        "pi-python": [whole | {"synchronous": 1, "turn_ms": 9, "peak_mib": 30}, cut_off, cut_off],
        "langgraph": [whole | {"synchronous": 2, "turn_ms": 3}],
    }
    results = saved(tmp_path, "loop", {"turns": 1000}, cells, other_cores=1.0)
    text = summary(results)
    assert "(pi-durable-python, capped), at `process` | at least 3x | 4.00x, met with 33% to spare |" in text
    assert "(LangGraph), at `full` | at least 3x | 1.50x, **missed** by 50% | not measured |" in text
    write_page(results, page)
    assert "| pi-durable-python | `process` | 4.00† | 1.20 | 30.0 |" in block(page, "turns")
    assert block(page, "wins") == "- **pi-durable-python:** 25% less memory in the loop."
    assert "Other programs kept the machine busy during: loop." in block(page, "conditions")
    assert (block(page, "chats"), block(page, "voice")) == ("Not measured.", "Stale.")


def test_chats_are_compared_with_the_best_peer_and_never_with_a_floor(tmp_path, page):
    sizes = {"few_chats": 15, "many_chats": 200}
    costs = {"trio": 10, "asyncio": 10, "langgraph": 30, "pydantic-ai": 22, "floor-aiohttp-asyncio": 1}
    cells = {
        f"{name} openai {sessions}": [{"request_ms": cost, "later_p99_ms": 10, "server_cores": 0.1}]
        for name, cost in costs.items()
        for sessions in (15, 200)
    }
    cells["trio openai 15"][0]["later_p99_ms"] = 50
    cells["langgraph openai 15"] *= 3
    results = saved(tmp_path, "chats", sizes, cells)
    verdicts = "at least 2.5x, on trio 2x | 2.20x, met with 10% to spare | 2.20x, **missed** by 12%"
    assert f"Responses, 15 sessions | {verdicts} |" in summary(results)
    write_page(results, page)
    assert "| LangGraph | 30.0 | *30.0* |" in block(page, "chats")
    assert block(page, "wins").splitlines() == [
        f"- **{peer}:** 80% less delay of later words in 15 chats." for peer in ("LangGraph", "Pydantic AI")
    ]


def test_voice_figures_alone_leave_the_other_blocks_as_they_are(tmp_path, page):
    cells = {"trio": [{"up_p99_ms": 1}], "trio long": [{"early_mib": 50, "late_mib": 52}]}
    write_page(saved(tmp_path, "voice", {"calls": 20, "long_call_frames": 180_000}, cells), page)
    assert [name for name in BLOCKS if block(page, name) != "Stale."] == ["voice"]
    assert "1.04x on trio" in block(page, "voice") and "on a machine" in block(page, "voice")


def test_an_unfinished_workload_does_not_reach_the_page(tmp_path, page, capsys):
    write_docs = ["--write-docs", str(page), "--results", str(tmp_path / "results.json")]
    saved(tmp_path, "loop", {}, {"pi": [{"synchronous": 1, "turn_ms": 6}]}, finished=False)
    with pytest.raises(BenchError, match="no finished results"):
        main(write_docs)
    assert block(page, "turns") == "Stale."

    saved(tmp_path, "help", {}, {"help": [{"seconds": 0.25}]})
    main(write_docs)
    assert "--only loop" in capsys.readouterr().out
    assert (block(page, "turns"), block(page, "size")) == (
        "Not measured.",
        "- `lanework --help` takes 0.25 s.",
    )


def test_a_failure_spares_the_other_workloads_and_a_rerun_can_keep_the_other_cells(tmp_path, monkeypatch):
    def failing(bench, repeats):
        raise BenchError("It broke.")

    monkeypatch.setitem(WORKLOADS, "loop", failing)
    monkeypatch.setitem(WORKLOADS, "resting", lambda bench, repeats: [("trio", {"added_mib": 3})])
    saved(tmp_path, "resting", {}, {"trio": [{"added_mib": 1}], "asyncio": [{"added_mib": 2}]})
    lanework = ["--contenders", "lanework-trio-process", "--lanework-python", sys.executable]
    with pytest.raises(BenchError, match=r"These failed.*: loop\.$"):
        main(["--only", "loop,resting", "--keep", "--results", str(tmp_path / "results.json"), *lanework])
    cells = Results(tmp_path / "results.json").cells("resting")
    assert cells == {"trio": [{"added_mib": 3}], "asyncio": [{"added_mib": 2}]}
