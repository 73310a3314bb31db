"""The CPU time of a streamed chat's request as an SVG bar chart, with a panel for each number of sessions."""

from collections.abc import Iterator
from xml.sax.saxutils import escape

from benchmarks.contenders import FLOORS, LOOPS, PROTOCOLS
from benchmarks.results import Results
from benchmarks.sections import LABELS
from benchmarks.targets import number

_WIDTH, _ROW, _FIRST_ROW = 760, 24, 84
_PANELS_FROM, _PANEL, _LONGEST_BAR = 176, 290, 232
_OURS, _PEER, _FLOOR = "#0969da", "#6e7781", "#d0d7de"
_COLOURS = dict.fromkeys(LOOPS, _OURS) | {each.name: _FLOOR for each in FLOORS}


def draw(results: Results) -> str:
    protocol = results.protocols("chats")[0]
    sizes = [results.size("chats", "few_chats"), results.size("chats", "many_chats")]
    costs = {
        name: [results.median("chats", f"{name} {protocol} {sessions}", "request_ms") for sessions in sizes]
        for name in LABELS
        if all(f"{name} {protocol} {sessions}" in results.cells("chats") for sessions in sizes)
    }
    # The panels share one scale.
    scale = _LONGEST_BAR / max(map(max, costs.values()), default=1)
    height = _FIRST_ROW + _ROW * len(costs)
    title = f"CPU ms a request, streaming {PROTOCOLS[protocol]} (less is better)"
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" role="img"'
        f' viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" rx="6" fill="#ffffff"/>',
        f'<text x="16" y="28" font-size="15" font-weight="bold">{title}</text>',
    ]
    for panel, sessions in enumerate(sizes):
        left = _PANELS_FROM + panel * _PANEL
        shapes.append(
            f'<text x="{left}" y="{_FIRST_ROW - _ROW}" font-weight="bold">{sessions:,} sessions</text>'
        )
    for row, (name, values) in enumerate(costs.items()):
        bars = "".join(_row(name, values, scale))
        shapes.append(f'<g transform="translate(0 {_FIRST_ROW + row * _ROW})">{bars}</g>')
    return "\n".join([*shapes, "</svg>\n"])


def _row(name: str, values: list[float], scale: float) -> Iterator[str]:
    yield f'<text x="{_PANELS_FROM - 10}" text-anchor="end">{escape(LABELS[name])}</text>'
    colour = _COLOURS.get(name, _PEER)
    for panel, value in enumerate(values):
        left, length = _PANELS_FROM + panel * _PANEL, value * scale
        yield f'<rect x="{left}" y="-13" width="{length:.1f}" height="17" fill="{colour}"/>'
        yield f'<text x="{left + length + 6:.1f}">{number(value)}</text>'
