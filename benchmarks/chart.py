"""The loop and the fan-out as bar charts, in one SVG."""

from collections.abc import Iterator
from xml.sax.saxutils import escape

from benchmarks.contenders import CONTENDERS, DURABILITIES, LOOPS
from benchmarks.results import Results
from benchmarks.targets import lanework_cell, number, peers_at

_WIDTH, _BARS_FROM, _LONGEST_BAR, _ROW = 760, 190, 440, 22
_GROUPS = {
    "process": "Survives a kill (synchronous = NORMAL)",
    "full": "Survives power loss (synchronous = FULL)",
}


def draw(results: Results) -> str | None:
    rows = [
        row for workload in ("loop", "fanout") if results.cells(workload) for row in _panel(results, workload)
    ]
    if not rows:
        return None
    height = _ROW * len(rows) + 12
    placed = [
        f'<g transform="translate(16 {_ROW * index + 28})">{row}</g>' for index, row in enumerate(rows) if row
    ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" role="img"'
            f' viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">',
            "<title>Turns a second, for Lanework and its peers</title>",
            '<rect width="100%" height="100%" rx="6" fill="#ffffff"/>',
            *placed,
            "</svg>\n",
        ]
    )


def _panel(results: Results, workload: str) -> Iterator[str]:
    if workload == "loop":
        title = f"One run of {results.size(workload, 'turns'):,} tool turns"
    else:
        title = f"{results.size(workload, 'sessions'):,} sessions at once"
    yield f'<text font-size="15" font-weight="bold">{title}: turns a second (more is better)</text>'
    rates = {name: 1000 / results.median(workload, name, "turn_ms") for name in results.cells(workload)}
    for durability in DURABILITIES:
        names = [lanework_cell(loop, durability) for loop in LOOPS] + peers_at(results, workload, durability)
        if names := sorted(rates.keys() & names, key=rates.__getitem__, reverse=True):
            yield f'<text fill="#59636e" font-style="italic">{_GROUPS[durability]}</text>'
        for name in names:
            contender, length = CONTENDERS[name], rates[name] / max(rates.values()) * _LONGEST_BAR
            colour = "#0969da" if contender.is_lanework else "#9aa4af"
            capped = " (capped)" if results.is_capped(workload, name) else ""
            yield (
                f'<text x="{_BARS_FROM - 8}" text-anchor="end">{escape(contender.label)}</text>'
                f'<rect x="{_BARS_FROM}" y="-12" width="{length:.1f}" height="15" fill="{colour}"/>'
                f'<text x="{_BARS_FROM + length + 6:.1f}">{number(rates[name])}{capped}</text>'
            )
    yield ""
