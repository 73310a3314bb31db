"""95% confidence intervals. The sample is the cases: repeats of one case are averaged first."""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import Literal

from attrs import frozen

_LEVEL = 0.95


@frozen(kw_only=True)
class Estimate:
    """A mean over `cases`. It has no bounds if the cases are too few, or too alike, to show a spread."""

    mean: float
    low: float | None
    high: float | None
    cases: int
    method: Literal["wilson", "t", "paired t"]


def wilson(rates: Sequence[float]) -> Estimate:
    """For pass rates. With repeats it errs on the wide side: no rate varies more than a coin of that mean."""
    count, mean = len(rates), statistics.fmean(rates)
    z = statistics.NormalDist().inv_cdf((1 + _LEVEL) / 2)
    centre, scale = mean + z * z / (2 * count), 1 + z * z / count
    reach = z * math.sqrt(mean * (1 - mean) / count + z * z / (4 * count * count))
    low = 0.0 if mean == 0 else (centre - reach) / scale
    high = 1.0 if mean == 1 else (centre + reach) / scale
    return Estimate(mean=mean, low=low, high=high, cases=count, method="wilson")


def student(values: Sequence[float], *, paired: bool = False, limit: float = math.inf) -> Estimate:
    """`limit` is the furthest from zero that the true mean can be."""
    count, mean = len(values), statistics.fmean(values)
    low = high = None
    if not math.isclose(min(values), max(values), abs_tol=1e-15):
        reach = t_critical(count - 1) * statistics.stdev(values) / math.sqrt(count)
        low, high = max(mean - reach, -limit), min(mean + reach, limit)
    return Estimate(mean=mean, low=low, high=high, cases=count, method="paired t" if paired else "t")


@functools.cache
def t_critical(freedom: int) -> float:
    """Bisect on the angle atan(t / sqrt(freedom)), in which the distribution is a finite series."""
    low, high = 0.0, math.pi / 2
    for _ in range(55):
        angle = (low + high) / 2
        low, high = (angle, high) if _central_mass(angle, freedom) < _LEVEL else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _central_mass(angle: float, freedom: int) -> float:
    cosine, odd = math.cos(angle), freedom % 2
    term, total = cosine if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return (angle + series) * 2 / math.pi if odd else series
