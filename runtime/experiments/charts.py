"""Charts as inline SVG."""

from html import escape

from lanework.runtime.experiments.figures import number
from lanework.runtime.experiments.intervals import Estimate

_LEFT, _RIGHT, _WIDTH, _ROW = 130, 400, 480, 28


def interval_chart(title: str, rows: dict[str, Estimate | None], *, span: tuple[float, float]) -> str:
    """A dot and its interval for each row. The axis covers at least `span`."""
    ends = [end for each in rows.values() if each for end in (each.mean, each.low, each.high)]
    values = [*span, *[end for end in ends if end is not None]]
    low, high = (min(values), max(values)) if min(values) < max(values) else (-1.0, 1.0)
    bottom = _ROW * len(rows) + 4

    def x(value: float) -> float:
        return round(_LEFT + (value - low) / (high - low) * (_RIGHT - _LEFT), 1)

    marks = []
    for tick in (low, (low + high) / 2, high):
        marks.append(f'<path class="grid" d="M{x(tick)} 0V{bottom}"/>')
        label = f"{tick:z.3g}" if abs(tick) < 999 else f"{tick:,.0f}"
        marks.append(f'<text class="tick" x="{x(tick)}" y="{bottom + 15}">{label}</text>')
    if low < 0 < high:
        marks.append(f'<path class="zero" d="M{x(0)} 0V{bottom}"/>')
    for row, (name, estimate) in enumerate(rows.items()):
        y = _ROW * row + 16
        marks.append(_labels(name, number(estimate.mean) if estimate else "no score", y))
        if estimate is not None:
            if estimate.low is not None and estimate.high is not None:
                marks.append(f'<path class="range" d="M{x(estimate.low)} {y}H{x(estimate.high)}"/>')
            marks.append(f'<circle cx="{x(estimate.mean)}" cy="{y}" r="5"/>')
    return _figure(title, marks, bottom + 22)


def bar_chart(title: str, rows: dict[str, tuple[float | None, str]]) -> str:
    """Each row is a value, or None if it is unknown, and its label."""
    most = max([value or 0 for value, _ in rows.values()]) or 1
    marks = []
    for row, (name, (value, label)) in enumerate(rows.items()):
        y, width = _ROW * row + 16, (value or 0) / most * (_RIGHT - _LEFT)
        marks += [_labels(name, label, y), f'<rect x="{_LEFT}" y="{y - 8}" width="{width:.1f}" height="16"/>']
    return _figure(title, marks, _ROW * len(rows) + 4)


def _labels(name: str, value: str, y: int) -> str:
    short = name if len(name) <= 17 else f"{name[:7]}…{name[-9:]}"
    return (
        f'<text x="0" y="{y + 4}"><title>{escape(name)}</title>{escape(short)}</text>'
        f'<text x="{_WIDTH}" y="{y + 4}" text-anchor="end">{escape(value)}</text>'
    )


def _figure(title: str, marks: list[str], height: int) -> str:
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}">'
        f"{''.join(marks)}</svg></figure>"
    )
