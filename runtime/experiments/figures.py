"""The report's tables as text, shared by the terminal and the page."""

from lanework.providers import Usage
from lanework.runtime.experiments.intervals import Estimate
from lanework.runtime.experiments.results import Results

METHOD = (
    "Intervals are 95%, over cases, with each case's repeats averaged first: Wilson for pass/fail scores, "
    "Student's t for others, paired t for differences. Failed and waiting cells and scorer errors score 0."
)


def headline(report: Results) -> str:
    cells = report.cells
    sizes = {
        "case": len({cell.case for cell in cells}),
        "variant": len(report.variants),
        "repeat": max(cell.repeat for cell in cells),
    }
    shape = " x ".join([f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in sizes.items()])
    reused = sum(cell.reused for cell in cells)
    return shape + (f"; {reused:,} of {len(cells):,} cells were already finished" if reused else "")


def scorer_title(report: Results, name: str) -> str:
    return f"{name} (model-judged)" if name in report.model_judged else name


def score_rows(report: Results, scorer: str) -> list[list[str]]:
    rows = [["variant", "score", "95% interval", "cases", "difference", "95% interval"]]
    for name, summary in report.variants.items():
        score = summary.scores[scorer]
        gap = ["baseline", ""] if name == report.baseline else _estimate(summary.differences[scorer], "+")
        rows.append([name, *_estimate(score, ""), f"{score.cases if score else 0:,}", *gap])
    return rows


def conclusions(report: Results, scorer: str) -> list[str]:
    """A sentence for each variant: whether it or the baseline is ahead, and whether that may be chance."""
    others = [name for name in report.variants if name != report.baseline]
    return [_conclusion(name, report.baseline, report.variants[name].differences[scorer]) for name in others]


def _conclusion(variant: str, baseline: str, gap: Estimate | None) -> str:
    if gap is None:
        return f"{variant} and {baseline} have no scored case in common."
    if round(gap.mean, 12) == 0:
        return f"{variant} and {baseline} are level."
    higher, lower = (variant, baseline) if gap.mean > 0 else (baseline, variant)
    lead = f"{higher} is ahead of {lower} by {number(abs(gap.mean))}"
    if gap.cases == 1:
        return f"{lead}, but one case cannot tell that from noise."
    if gap.low is None or gap.high is None:
        return f"{lead} in each of the {gap.cases:,} cases."
    if gap.low <= 0 <= gap.high:
        return f"{lead}, but that may be noise: the interval includes zero."
    return f"{lead}, which is more than noise: the interval excludes zero."


def cost_rows(report: Results) -> list[list[str]]:
    judged = bool(report.model_judged)
    rows = [["variant", "completed", "tokens in", "cached", "out", "cost", *["judging"] * judged]]
    rows[0] += ["latency", "p95", "failures"]
    for name, summary in report.variants.items():
        usage = summary.usage
        rows.append(
            [
                name,
                f"{summary.completed:,}/{summary.cells:,}",
                *[f"{count:,}" for count in (usage.total - usage.output, usage.cache_read, usage.output)],
                money(usage),
                *[money(summary.judge_usage)] * judged,
                seconds(summary.latency_median),
                seconds(summary.latency_p95),
                ", ".join([f"{kind} {count:,}" for kind, count in summary.failures.items()]) or "none",
            ]
        )
    return rows


def money(usage: Usage) -> str:
    if usage.cost is None:
        return "unknown"
    return "<$0.0001" if 0 < usage.cost < 0.00005 else f"${usage.cost:,.4f}"


def seconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}s"


def number(value: float, sign: str = "") -> str:
    return f"{value:{sign}.2e}" if 0 < abs(round(value, 12)) < 0.0005 else f"{value:{sign}z,.3f}"


def _estimate(estimate: Estimate | None, sign: str) -> list[str]:
    if estimate is None:
        return ["-", "-"]
    if estimate.low is None or estimate.high is None:
        return [number(estimate.mean, sign), "one case" if estimate.cases == 1 else "no spread"]
    return [number(estimate.mean, sign), f"{number(estimate.low, sign)} to {number(estimate.high, sign)}"]
