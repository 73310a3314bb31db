"""Spend, cut down to what the page's chart and tables show."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from lanework.runtime import Spend

_KEYS_IN_TABLE = 100
_KEYS_IN_CHART = 5


def summarise(lines: Sequence[Spend]) -> dict[str, Any]:
    """Return the totals of all, of each day and of the dearest keys, with the first few keys' daily parts."""
    by_key = defaultdict(list)
    by_day = defaultdict(list)
    for line in lines:
        by_key[json.dumps(line.key, sort_keys=True)].append(line)
        by_day[line.day].append(line)
    totals = {key: _total(own) for key, own in by_key.items()}
    ranked = sorted(totals, key=lambda key: (totals[key]["cost"], totals[key]["tokens"]), reverse=True)
    days = []
    for day, own in by_day.items():
        parts = [_total([line for line in by_key[key] if line.day == day]) for key in ranked[:_KEYS_IN_CHART]]
        days.append({"day": day, "parts": parts, **_total(own)})
    return {
        "total": _total(lines),
        "days": days,
        "keys": [{"key": by_key[key][0].key, **totals[key]} for key in ranked[:_KEYS_IN_TABLE]],
        "key_count": len(ranked),
    }


def _total(lines: Sequence[Spend]) -> dict[str, float]:
    return {
        "cost": sum(line.usage.cost or 0 for line in lines),
        "tokens": sum(line.usage.total for line in lines),
        "requests": sum(line.requests for line in lines),
        "unpriced": sum(line.unpriced for line in lines),
    }
