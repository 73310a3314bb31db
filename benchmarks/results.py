"""The samples of each workload, kept in one JSON file with the conditions that they were taken under."""

import copy
import json
import statistics
from pathlib import Path
from typing import Any

from benchmarks.contenders import BenchError

Sample = dict[str, Any]

# SQLite's numbers for NORMAL and FULL.
_DURABILITY = {1: "process", 2: "full"}
# These come from capped runs only when there is no other.
_OF_A_WHOLE_RUN = ("turn_kb", "peak_mib")


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.workloads: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}
        except ValueError as error:
            raise BenchError(f"{path} is not JSON ({error}). Delete it to start afresh.") from None

    def begin(self, workload: str, **conditions: Any) -> None:
        """Forget the workload's older samples: only figures from one run may be compared."""
        self.workloads[workload] = conditions | {"cells": {}}

    def add(self, workload: str, cell: str, sample: Sample) -> None:
        self.workloads[workload]["cells"].setdefault(cell, []).append(sample)
        self._save()

    def finish(self, workload: str, **conditions: Any) -> None:
        self.workloads[workload] |= conditions | {"finished": True}
        self._save()

    def split(self, workload: str) -> "tuple[Results, Results]":
        """Return all the other workloads, and this one."""
        others, one = copy.copy(self), copy.copy(self)
        others.workloads = {name: each for name, each in self.workloads.items() if name != workload}
        one.workloads = {name: each for name, each in self.workloads.items() if name == workload}
        return others, one

    def cells(self, workload: str) -> dict[str, list[Sample]]:
        return self.workloads.get(workload, {}).get("cells", {})

    def values(self, workload: str, cell: str, figure: str) -> list[Any]:
        samples = self.cells(workload).get(cell, [])
        if figure in _OF_A_WHOLE_RUN:
            samples = [each for each in samples if not each.get("capped")] or samples
        return [sample[figure] for sample in samples if figure in sample]

    def median(self, workload: str, cell: str, figure: str) -> float | None:
        values = self.values(workload, cell, figure)
        return statistics.median(values) if values else None

    def is_capped(self, workload: str, cell: str, figure: str = "turn_ms") -> bool:
        capped = [each.get("capped", False) for each in self.cells(workload).get(cell, ())]
        return all(capped) if figure in _OF_A_WHOLE_RUN else any(capped)

    def durability(self, workload: str, cell: str) -> str:
        """Go by the pragma that the contender's own connection reported."""
        pragmas = set(self.values(workload, cell, "synchronous"))
        if len(pragmas) != 1 or not pragmas <= _DURABILITY.keys():
            raise BenchError(f"{cell} ran with synchronous = {pragmas}, which is neither NORMAL nor FULL.")
        return _DURABILITY[pragmas.pop()]

    def size(self, workload: str, name: str) -> int:
        return self.workloads[workload]["sizes"][name]

    def _save(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(self.workloads, indent=1))
        draft.replace(self.path)
