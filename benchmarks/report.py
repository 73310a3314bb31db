"""The results as Markdown: the generated block of docs/performance.md."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from benchmarks import chart, growth_table
from benchmarks.contenders import CONTENDERS, DURABILITIES, LANEWORK, LOOPS, PEERS, BenchError
from benchmarks.results import Results
from benchmarks.targets import lanework_cell, number, peers_at, targets

BEGIN, END = "<!-- generated: begin -->", "<!-- generated: end -->"
VOICE_BEGIN, VOICE_END = "<!-- voice: begin -->", "<!-- voice: end -->"
Blocks = Iterator[str]

_BUSY_CORES = 0.25
_PARTS = {
    "sqlite": "SQLite",
    "encoding": "Encoding records as JSON",
    "transitions": "Transitions",
    "store": "The rest of the store",
    "driver": "Driver, tool call and events",
    "history_and_model": "History and the scripted model",
    "event_loop": "Event loop",
    "thread_hops": "Hops to the writer thread and back",
    "process": "**A turn at `process`**",
    "fsync": "Waiting for the disk",
    "full": "**A turn at `full`**",
}


def write_page(results: Results, page: Path) -> None:
    if not results.workloads:
        raise BenchError(f"There are no results in {results.path}. Run `make bench` first.")
    if cut := [name for name, each in results.workloads.items() if not each.get("finished")]:
        raise BenchError(f'A run was cut short. Repeat it with `make bench ARGS="--only {",".join(cut)}"`.')
    text = page.read_text() if page.exists() else ""
    # The voice figures have a block of their own, so they can be measured without all the others.
    results, voice = results.split("voice")
    if voice.workloads:
        blocks = [*_voice(voice), _target_table(voice), *_conditions(voice)]
        text = _with_block(page, text, VOICE_BEGIN, VOICE_END, "\n\n".join(blocks))
    if results.workloads:
        text = _with_block(page, text, BEGIN, END, _picture(results, page) + figures(results))
    page.write_text(text)


def _with_block(page: Path, text: str, begin: str, end: str, block: str) -> str:
    before, _, rest = text.partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise BenchError(f"{page} has no block between {begin} and {end}.")
    return f"{before}{begin}\n\n{block}\n\n{end}{after}"


def _picture(results: Results, page: Path) -> str:
    if svg := chart.draw(results):
        page.with_suffix(".svg").write_text(svg)
        return f"![Bar charts of the loop and fan-out tables below]({page.stem}.svg)\n\n"
    return ""


def figures(results: Results) -> str:
    blocks = [*_targets(results), *_peer_wins(results)]
    for workload, section in _SECTIONS.items():
        if results.cells(workload):
            blocks += section(results)
    blocks += ["## Versions and hardware", *_conditions(results)]
    if missing := [name for name in (*_SECTIONS, "resting") if name != "voice" and not results.cells(name)]:
        blocks.append(f"Not measured: {', '.join(missing)}.")
    return "\n\n".join(blocks)


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def _repeats(results: Results, workload: str) -> str:
    count = results.workloads[workload]["repeats"]
    return "One run each." if count == 1 else f"Medians of {count}."


def _medians(results: Results, workload: str, cell: str, *names: str) -> list[str]:
    return [number(results.median(workload, cell, name)) for name in names]


def _spread(values: list[float]) -> str:
    return "" if len(values) == 1 else f"{number(min(values))} to {number(max(values))}"


def _targets(results: Results) -> Blocks:
    if table := _target_table(results):
        yield "## Targets"
        yield table


def _target_table(results: Results) -> str:
    rows = [
        [each.what, f"{each.side} {each.bound:g}{each.unit}", *map(each.verdict, LOOPS)]
        for each in targets(results)
    ]
    if results.cells("help"):
        sdks = sorted({name for names in results.values("help", "help", "sdks") for name in names})
        verdict = f"{' and '.join(sdks)}, **missed**" if sdks else "none, met"
        rows.append(["SDKs that `lanework --help` imports", "none", verdict, verdict])
    return _table(["Measure", "Target", "On trio", "On asyncio"], rows) if rows else ""


def _peer_wins(results: Results) -> Blocks:
    rows = []
    for workload, figure, what in (
        ("loop", "turn_ms", "Loop, ms a turn"),
        ("loop", "turn_kb", "Loop, kB a turn"),
        ("loop", "peak_mib", "Loop, peak MiB"),
        ("fanout", "turn_ms", "Fan-out, ms a turn"),
        ("fanout", "peak_mib", "Fan-out, peak MiB"),
        ("reopen", "seconds", "Reopen, seconds"),
    ):
        for peer in PEERS:
            if (theirs := results.median(workload, peer.name, figure)) is None:
                continue
            durability = results.durability(workload, peer.name)
            ours = [results.median(workload, lanework_cell(loop, durability), figure) for loop in LOOPS]
            if any(value is not None and theirs < value for value in ours):
                capped = ", capped" if results.is_capped(workload, peer.name, figure) else ""
                rows.append([what, peer.label + capped, number(theirs), *map(number, ours)])
    if rows:
        yield "## Where a peer wins"
        yield _table(["Measure", "Peer", "Its figure", "Lanework on trio", "Lanework on asyncio"], rows)


def _contender_rows(results: Results, workload: str, columns: Callable[[str], list[str]]) -> list[list[str]]:
    rows = []
    for durability in DURABILITIES:
        ours = [lanework_cell(loop, durability) for loop in LOOPS]
        for name in ours + peers_at(results, workload, durability):
            if name in results.cells(workload):
                label = CONTENDERS[name].label
                if results.is_capped(workload, name):
                    label += f", capped at {results.median(workload, name, 'turns'):,.0f} turns"
                rows.append([label, f"`{results.durability(workload, name)}`", *columns(name)])
    return rows


def _loop(results: Results) -> Blocks:
    def columns(name: str) -> list[str]:
        median, *rest = _medians(results, "loop", name, "turn_ms", "slowdown", "turn_kb", "peak_mib")
        return [median, _spread(results.values("loop", name, "turn_ms")), *rest]

    yield f"## Loop: one run of {results.size('loop', 'turns'):,} tool turns"
    yield _repeats(results, "loop")
    header = ["", "Durability", "ms a turn", "Range", "Last 50 / turns 51-100", "kB a turn", "Peak MiB"]
    yield _table(header, _contender_rows(results, "loop", columns))


def _long(results: Results) -> Blocks:
    yield f"## A run of {results.size('long', 'long_turns'):,} turns"
    yield _repeats(results, "long")
    rows = [
        [
            cell.split()[0],
            f"{results.median('long', cell, 'turns'):,.0f}",
            *_medians(results, "long", cell, "turn_ms", "slowdown", "turn_kb", "peak_mib"),
        ]
        for cell in results.cells("long")
    ]
    yield _table(
        ["Event loop", "Turns", "ms a turn", "Last 50 / turns 51-100", "kB a turn", "Peak MiB"], rows
    )


def _growth(results: Results) -> Blocks:
    samples = {name: cell[0] for name, cell in results.cells("growth").items()}
    first = next(iter(samples.values()))
    yield "## Growth: CPU time of one item, at ten times the size"
    yield f"The best of {first['best_of']}, on {first['loop']}. The bound is {growth_table.BOUND:g}."
    yield "\n".join([growth_table.HEADER, *(growth_table.line(*each) for each in samples.items())])


def _fanout(results: Results) -> Blocks:
    def columns(name: str) -> list[str]:
        rates = [1000 / each for each in results.values("fanout", name, "turn_ms")]
        median = number(1000 / results.median("fanout", name, "turn_ms"))
        return [median, _spread(rates), *_medians(results, "fanout", name, "peak_mib")]

    sessions, turns = results.size("fanout", "sessions"), results.size("fanout", "session_turns")
    yield f"## Fan-out: {sessions:,} sessions of {turns} turns at once"
    yield _repeats(results, "fanout")
    header = ["", "Durability", "Turns a second", "Range", "Peak MiB"]
    yield _table(header, _contender_rows(results, "fanout", columns))


def _reopen(results: Results) -> Blocks:
    yield f"## Reopen: from spawn to the first request, after {results.size('reopen', 'turns'):,} turns"
    yield _repeats(results, "reopen")
    rows = [
        [
            each.label,
            f"`{results.durability('reopen', name)}`",
            *_medians(results, "reopen", name, "seconds"),
            _spread(results.values("reopen", name, "seconds")),
            *_medians(results, "reopen", f"{name} compacted", "seconds"),
        ]
        for name, each in CONTENDERS.items()
        if name in results.cells("reopen")
    ]
    entries = results.size("reopen", "compacted_entries")
    yield _table(["", "Durability", "Seconds", "Range", f"With {entries:,} compacted entries"], rows)


def _help(results: Results) -> Blocks:
    yield "## The command line"
    seconds = number(results.median("help", "help", "seconds"))
    yield f"`lanework --help` takes {seconds} seconds from its spawn. {_repeats(results, 'help')}"


def _voice(results: Results) -> Blocks:
    yield f"## Voice: {results.size('voice', 'calls'):,} calls at once"
    yield _repeats(results, "voice")
    columns = {
        "up_p50_ms": "To the server p50, ms",
        "up_p99_ms": "p99",
        "down_p50_ms": "From the server p50, ms",
        "down_p99_ms": "p99",
        "call_cpu": "CPU a call, % of a core",
        "peak_mib": "Peak MiB",
    }
    labels = {loop: f"Lanework, {loop}" for loop in LOOPS} | {each.name: each.label for each in PEERS}
    cells = [cell for cell in labels if cell in results.cells("voice")]
    rows = [[labels[cell], *_medians(results, "voice", cell, *columns)] for cell in cells]
    yield _table(["", *columns.values()], rows)


def _breakdown(results: Results) -> Blocks:
    yield "## Where a turn's time goes"
    turns = results.size("breakdown", "sampled_turns")
    yield f"In µs a turn, over {turns:,} turns. {_repeats(results, 'breakdown')}"
    loops = [*results.cells("breakdown")]
    rows = [
        [label, *(f"{results.median('breakdown', loop, part) * 1000:,.0f}" for loop in loops)]
        for part, label in _PARTS.items()
    ]
    yield _table(["", *(f"On {loop}" for loop in loops)], rows)


def _conditions(results: Results) -> Blocks:
    runs = results.workloads
    for machine in dict.fromkeys(each["machine"] for each in runs.values()):
        dates = sorted({each["date"] for each in runs.values() if each["machine"] == machine})
        yield f"Measured on {' and '.join(dates)}, on {machine}."
    if caps := sorted(
        {each["cap"] for name, each in runs.items() if name in ("loop", "fanout") and each["cap"]}
    ):
        yield f"Capped runs were cut off after {' or '.join(f'{cap:g}' for cap in caps)} seconds."
    if busy := [name for name, each in runs.items() if each.get("other_cores", 0) > _BUSY_CORES]:
        yield f"**Other programs kept the machine busy during: {', '.join(busy)}.**"
    rows = {
        (
            "Lanework" if CONTENDERS[name] in LANEWORK else CONTENDERS[name].label,
            ", ".join(f"{package} {version}" for package, version in versions.items()),
        ): None
        for each in runs.values()
        for name, versions in each["versions"].items()
    }
    yield _table(["", "Versions"], map(list, rows))


_SECTIONS = {
    "loop": _loop,
    "long": _long,
    "growth": _growth,
    "fanout": _fanout,
    "reopen": _reopen,
    "help": _help,
    "voice": _voice,
    "breakdown": _breakdown,
}
