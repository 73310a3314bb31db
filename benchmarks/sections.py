"""The paragraphs and tables that state the figures. A section yields nothing of what was not measured."""

import statistics
from collections.abc import Iterable, Iterator

from benchmarks import growth_table
from benchmarks.contenders import CONTENDERS, DURABILITIES, FLOORS, LOOPS, PEERS, PROTOCOLS
from benchmarks.results import Results
from benchmarks.targets import lanework_cell, number

Paragraphs = Iterator[str]

# In the workloads that run each loop at one durability, Lanework's cells are named by the loop.
LABELS = {loop: f"Lanework, {loop}" for loop in LOOPS} | {each.name: each.label for each in PEERS + FLOORS}

_BUSY_CORES = 0.25
_TURN_COLUMNS = {
    ("loop", "turn_ms"): "Loop, ms a turn",
    ("loop", "turn_kb"): "kB a turn",
    ("loop", "peak_mib"): "Peak MiB",
    ("fanout", "turn_ms"): "Fan-out, ms a turn",
    ("fanout", "peak_mib"): "Peak MiB",
    ("reopen", "seconds"): "Reopen, s",
}
_MEASURES = {
    "request_ms": "CPU",
    "turn_ms": "time",
    "seconds": "time",
    "wall_seconds": "time",
    "turn_kb": "disk space",
    "peak_mib": "memory",
    "first_p50_ms": "delay of the first word",
    "later_p99_ms": "delay of later words",
}
_PLACES = {"loop": "in the loop", "fanout": "in the fan-out", "reopen": "to reopen"}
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


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def _on_each_loop(values: dict[str, float | None], unit: str) -> str:
    return " and ".join(
        f"{number(value)}{unit} on {loop}" for loop, value in values.items() if value is not None
    )


def _by_loop(results: Results, workload: str, cell: str, figure: str) -> dict[str, float | None]:
    """`cell` has braces for the loop's name."""
    return {loop: results.median(workload, cell.format(loop), figure) for loop in LOOPS}


def _ratios(above: dict[str, float | None], below: dict[str, float | None]) -> dict[str, float | None]:
    return {loop: above[loop] / below[loop] for loop in LOOPS if above[loop] and below[loop]}


def _chat_figure(results: Results, cell: str, figure: str) -> str:
    text = number(results.median("chats", cell, figure))
    if len(results.values("chats", cell, figure)) == 1:
        return f"*{text}*"
    return text


def _chat_table(results: Results, columns: list[tuple[str, str, str]]) -> str:
    """A column is its heading, the end of its cells' names, and its figure."""
    rows = [
        [label, *(_chat_figure(results, f"{name} {cell}", figure) for _, cell, figure in columns)]
        for name, label in LABELS.items()
    ]
    return table(["", *(heading for heading, _, _ in columns)], [row for row in rows if any(row[1:])])


def chats(results: Results) -> Paragraphs:
    if not results.cells("chats"):
        return
    first, *_ = protocols = results.protocols("chats")
    few, many = results.size("chats", "few_chats"), results.size("chats", "many_chats")
    yield "CPU ms a request, by protocol and number of sessions. A figure in italics is a single sample:"
    columns = []
    for protocol in protocols:
        columns.append((f"{PROTOCOLS[protocol]}, {few:,}", f"{protocol} {few}", "request_ms"))
        columns.append((f"{many:,}", f"{protocol} {many}", "request_ms"))
    yield _chat_table(results, columns)
    yield f"What the listener sees on {PROTOCOLS[first]}, and the memory:"
    columns = []
    for sessions in (few, many):
        cell = f"{first} {sessions}"
        columns.append((f"{sessions:,} sessions: first word p50, ms", cell, "first_p50_ms"))
        columns.append(("Later words p99", cell, "later_p99_ms"))
        columns.append(("Worst", cell, "later_worst_ms"))
        columns.append(("All done, s", cell, "wall_seconds"))
    yield _chat_table(results, [*columns, ("Peak MiB", f"{first} {many}", "peak_mib")])
    busiest = max(sample["server_cores"] for cell in results.cells("chats").values() for sample in cell)
    yield f"Averaged over a run, the server used at most {busiest:.0%} of a core."


def crowd(results: Results) -> Paragraphs:
    if results.cells("crowd"):
        sessions = results.size("crowd", "crowd_chats")
        cell = f"{{}} {results.protocols('crowd')[0]} {sessions}"
        cpu, memory, seconds = (
            _on_each_loop(_by_loop(results, "crowd", cell, figure), unit)
            for figure, unit in (("request_ms", " ms"), ("peak_mib", " MiB"), ("wall_seconds", " s"))
        )
        yield (
            f"In a single run of {sessions:,} sessions in one process, a request costs Lanework {cpu}. "
            f"Memory peaks at {memory}, and all are done in {seconds}."
        )


def _durability(results: Results, name: str) -> str | None:
    """None for a contender that ran no scripted turns."""
    ran = [workload for workload in _PLACES if name in results.cells(workload)]
    return results.durability(ran[0], name) if ran else None


def turns(results: Results) -> Paragraphs:
    def figure_of(name: str, workload: str, figure: str) -> str:
        text = number(results.median(workload, name, figure))
        return f"{text}†" if text and results.is_capped(workload, name, figure) else text

    rows = [
        [each.label, f"`{durability}`", *(figure_of(name, *column) for column in _TURN_COLUMNS)]
        for durability in DURABILITIES
        for name, each in CONTENDERS.items()
        if _durability(results, name) == durability
    ]
    if rows:
        yield table(["", "Durability", *_TURN_COLUMNS.values()], rows)


def breakdown(results: Results) -> Paragraphs:
    if loops := [*results.cells("breakdown")]:
        rows = [
            [label, *(f"{results.median('breakdown', loop, part) * 1000:,.0f}" for loop in loops)]
            for part, label in _PARTS.items()
        ]
        yield table(["µs a turn", *(f"On {loop}" for loop in loops)], rows)


def size(results: Results) -> Paragraphs:
    facts = []
    if results.cells("long"):
        long, short = (_by_loop(results, "long", f"{{}} {length}", "turn_ms") for length in ("long", "short"))
        facts.append(
            f"A turn's time in a run of {results.size('long', 'long_turns'):,}, against a run of "
            f"{results.size('long', 'turns'):,}: {_on_each_loop(_ratios(long, short), 'x')}."
        )
    cell = lanework_cell("{}", "full")
    compacted, plain = (_by_loop(results, "reopen", each, "seconds") for each in (f"{cell} compacted", cell))
    if ratios := _ratios(compacted, plain):
        facts.append(
            f"The time to reopen with {results.size('reopen', 'compacted_entries'):,} compacted entries, "
            f"against none: {_on_each_loop(ratios, 'x')}."
        )
    if results.cells("resting"):
        facts.append(
            f"{results.size('resting', 'resting_sessions'):,} sessions, half idle and half waiting for an "
            f"approval, add {_on_each_loop(_by_loop(results, 'resting', '{}', 'added_mib'), ' MiB')}."
        )
    if results.cells("help"):
        facts.append(f"`lanework --help` takes {number(results.median('help', 'help', 'seconds'))} s.")
    if facts:
        yield "\n".join(f"- {fact}" for fact in facts)


def growth(results: Results) -> Paragraphs:
    if samples := {name: cell[0] for name, cell in results.cells("growth").items()}:
        name, worst = max(samples.items(), key=lambda each: growth_table.ratio(each[1]))
        yield (
            f"Of its {len(samples)} rows the worst is `{name}`, where an item costs "
            f"{growth_table.ratio(worst):.2f} times as much. {_where(results)} {_with_python(results)}"
        )


def voice(results: Results) -> Paragraphs:
    columns = {
        "up_p50_ms": "To the server p50, ms",
        "up_p99_ms": "p99",
        "down_p50_ms": "From the server p50, ms",
        "down_p99_ms": "p99",
        "call_cpu": "CPU a call, % of a core",
        "peak_mib": "Peak MiB",
    }
    rows = [
        [label, *(number(results.median("voice", name, figure)) for figure in columns)]
        for name, label in LABELS.items()
        if name in results.cells("voice")
    ]
    if not rows:
        return
    yield table([f"{results.size('voice', 'calls'):,} calls at once", *columns.values()], rows)
    late, early = (_by_loop(results, "voice", "{} long", figure) for figure in ("late_mib", "early_mib"))
    minutes = results.size("voice", "long_call_frames") / 3000
    yield (
        f"Memory after {minutes:g} minutes of audio, against {minutes / 10:g}: "
        f"{_on_each_loop(_ratios(late, early), 'x')}. {_where(results)} {_with_python(results)}"
    )


def _contests(results: Results, peer: str) -> Iterator[tuple[str, str, str, str, str]]:
    """Each is a workload, a figure, the peer's cell, Lanework's with braces for the loop, and its name."""
    if results.cells("chats"):
        first, *_ = protocols = results.protocols("chats")
        for sessions in (results.size("chats", "few_chats"), results.size("chats", "many_chats")):
            for protocol in protocols:
                cell = f"{protocol} {sessions}"
                place = f"in {sessions:,} chats on {PROTOCOLS[protocol]}"
                yield "chats", "request_ms", f"{peer} {cell}", f"{{}} {cell}", place
            cell = f"{first} {sessions}"
            for figure in ("first_p50_ms", "later_p99_ms", "wall_seconds", "peak_mib"):
                yield "chats", figure, f"{peer} {cell}", f"{{}} {cell}", f"in {sessions:,} chats"
    if durability := _durability(results, peer):
        for workload, figure in _TURN_COLUMNS:
            yield workload, figure, peer, lanework_cell("{}", durability), _PLACES[workload]


def peer_wins(results: Results) -> Paragraphs:
    lines, has_contest = [], False
    for peer in PEERS:
        wins = []
        for workload, figure, their_cell, our_cell, place in _contests(results, peer.name):
            theirs = results.median(workload, their_cell, figure)
            ours = max(filter(None, _by_loop(results, workload, our_cell, figure).values()), default=None)
            if theirs is None or ours is None:
                continue
            has_contest = True
            if (saving := round(100 * (1 - theirs / ours))) > 0:
                wins.append(f"{saving}% less {_MEASURES[figure]} {place}")
        if wins:
            lines.append(f"- **{peer.label}:** {', '.join(wins)}.")
    if has_contest:
        yield "\n".join(lines) or "No peer won."


def _where(results: Results) -> str:
    runs, sentences = results.workloads, []
    for machine in dict.fromkeys(each["machine"] for each in runs.values()):
        dates = sorted({each["date"] for each in runs.values() if each["machine"] == machine})
        sentences.append(f"Measured on {' and '.join(dates)}, on {machine}.")
    # Nothing of `resting` is timed.
    timed = {name: each for name, each in runs.items() if name != "resting"}
    if busy := [name for name, each in timed.items() if each.get("other_cores", 0) > _BUSY_CORES]:
        sentences.append(f"**Other programs kept the machine busy during: {', '.join(busy)}.**")
    return " ".join(sentences)


def _with_python(results: Results) -> str:
    """For a workload that is measured apart, and so is not covered by the table of versions."""
    [run] = results.workloads.values()
    versions = next(iter(run["versions"].values()))
    return f"That was Lanework {versions['lanework']} on Python {versions['Python']}."


def _noise(results: Results) -> str:
    spreads = [
        max(values) / min(values) - 1
        for workload in results.workloads
        for cell in results.cells(workload)
        for figure in ("request_ms", "turn_ms", "seconds")
        if len(values := results.values(workload, cell, figure)) > 1
    ]
    if not spreads:
        return ""
    counts = sorted({each["repeats"] for each in results.workloads.values()} - {1})
    return (
        f"A repeated figure is the median of {' or '.join(map(str, counts))} samples, whose slowest was "
        f"typically {statistics.median(spreads):.0%} over the fastest, and at worst {max(spreads):.0%}."
    )


def conditions(results: Results) -> Paragraphs:
    yield f"{_where(results)} {_noise(results)}".strip()
    rows = {}
    for run in results.workloads.values():
        for name, versions in run["versions"].items():
            label = "Floors" if CONTENDERS[name].is_floor else CONTENDERS[name].label.partition(",")[0]
            rows[label, ", ".join(f"{package} {version}" for package, version in versions.items())] = None
    yield table(["", "Versions"], map(list, rows))
