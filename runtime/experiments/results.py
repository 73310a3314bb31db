"""What came of each cell, and the figures for each variant."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal, Protocol

from attrs import Factory, frozen

from lanework.providers import Message, Usage
from lanework.runtime.experiments.intervals import Estimate, student, wilson

Status = Literal["completed", "failed", "waiting", "skipped"]


@frozen(kw_only=True)
class Cell:
    """One case under one variant, once. `failure` is a kind, and `latency` the seconds that it ran.

    A score is 0 if the cell failed or waits, or its scorer is in `scorer_errors`. It is None if the cost
    cap came first. `verdicts` are the judges' replies. `reused` means that an earlier sweep finished it.
    `judge_usage` includes that of a model that played the user.
    """

    case: str
    variant: str
    repeat: int
    session: str
    status: Status
    failure: str | None = None
    error: str | None = None
    prompt: str = ""
    expected: str | None = None
    text: str = ""
    scores: dict[str, float | None] = Factory(dict)
    scorer_errors: dict[str, str] = Factory(dict)
    verdicts: dict[str, str] = Factory(dict)
    usage: Usage = Usage()
    judge_usage: Usage = Usage()
    latency: float | None = None
    reused: bool = False
    messages: tuple[Message, ...] = ()

    @property
    def problems(self) -> list[str]:
        kinds = [self.failure] if self.failure else []
        if self.scorer_errors:
            kinds.append("scorer_error")
        if self.status == "completed" and None in self.scores.values():
            kinds.append("unjudged")
        return kinds


@frozen(kw_only=True)
class Summary:
    """One variant's figures. `differences` are from the baseline, and `failures` count cells by kind."""

    cells: int
    completed: int
    failures: dict[str, int]
    scores: dict[str, Estimate | None]
    differences: dict[str, Estimate | None]
    usage: Usage
    judge_usage: Usage
    latency_median: float | None
    latency_p95: float | None


class Results(Protocol):
    """What the tables and the page read of a `Report`, which calls them and so cannot be imported by them."""

    @property
    def name(self) -> str: ...
    @property
    def baseline(self) -> str: ...
    @property
    def scorers(self) -> tuple[str, ...]: ...
    @property
    def model_judged(self) -> tuple[str, ...]: ...
    @property
    def variants(self) -> dict[str, Summary]: ...
    @property
    def cells(self) -> tuple[Cell, ...]: ...
    @property
    def notes(self) -> tuple[str, ...]: ...


def summarise(cells: Sequence[Cell], scorers: Sequence[str], baseline: str) -> dict[str, Summary]:
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.variant].append(cell)
    binary = {name: all(cell.scores[name] in (0, 1, None) for cell in cells) for name in scorers}
    base = {name: _case_means(groups[baseline], name) for name in scorers}
    summaries = {}
    for variant, own in groups.items():
        means = {name: _case_means(own, name) for name in scorers}
        times = sorted([cell.latency for cell in own if cell.latency is not None])
        compared = () if variant == baseline else scorers
        summaries[variant] = Summary(
            cells=len(own),
            completed=sum(cell.status == "completed" for cell in own),
            failures=dict(sorted(Counter(kind for cell in own for kind in cell.problems).items())),
            scores={name: _score(means[name], binary[name]) for name in scorers},
            differences={name: _difference(means[name], base[name], binary[name]) for name in compared},
            usage=sum((cell.usage for cell in own), Usage()),
            judge_usage=sum((cell.judge_usage for cell in own), Usage()),
            latency_median=statistics.median(times) if times else None,
            latency_p95=times[math.ceil(0.95 * len(times)) - 1] if times else None,
        )
    return summaries


def _case_means(cells: Sequence[Cell], scorer: str) -> dict[str, float]:
    scores = defaultdict(list)
    for cell in cells:
        if (score := cell.scores[scorer]) is not None:
            scores[cell.case].append(score)
    return {case: statistics.fmean(each) for case, each in scores.items()}


def _score(means: dict[str, float], binary: bool) -> Estimate | None:
    if not means:
        return None
    return wilson(list(means.values())) if binary else student(list(means.values()))


def _difference(means: dict[str, float], base: dict[str, float], binary: bool) -> Estimate | None:
    gaps = [mean - base[case] for case, mean in means.items() if case in base]
    if not gaps:
        return None
    return student(gaps, paired=True, limit=1.0 if binary else math.inf)
