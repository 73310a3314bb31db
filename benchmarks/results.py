"""The samples of each workload, kept in one JSON file with the conditions that they were taken under."""

import copy
import json
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.contenders import PROTOCOLS, BenchError

Sample = dict[str, Any]

# SQLite's numbers for NORMAL and FULL.
_DURABILITY = {1: "process", 2: "full"}
# These come from capped runs only when there is no other.
_OF_A_WHOLE_RUN = ("turn_kb", "peak_mib")


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._replaced: set[str] = set()
        try:
            self.workloads: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}
        except ValueError as error:
            raise BenchError(f"{path} is not JSON ({error}). Delete it to start afresh.") from None

    def begin(self, workload: str, *, keep: bool = False, **conditions: Any) -> None:
        """Forget the workload's older samples, or with `keep` only those of the cells that get new ones."""
        older = self.workloads.get(workload, {}) if keep else {}
        versions = older.get("versions", {}) | conditions["versions"]
        self.workloads[workload] = conditions | {"versions": versions, "cells": older.get("cells", {})}
        self._replaced.clear()

    def add(self, workload: str, cell: str, sample: Sample) -> None:
        if cell not in self._replaced:
            self._replaced.add(cell)
            self.workloads[workload]["cells"][cell] = []
        self.workloads[workload]["cells"][cell].append(sample)
        self._save()

    def finish(self, workload: str, **conditions: Any) -> None:
        self.workloads[workload] |= conditions | {"finished": True}
        self._save()

    def only(self, names: Iterable[str]) -> "Results":
        """Return those of the named workloads that ran to their end."""
        some = copy.copy(self)
        some.workloads = {
            name: self.workloads[name] for name in names if self.workloads.get(name, {}).get("finished")
        }
        return some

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

    def protocols(self, workload: str) -> list[str]:
        """A cell of chats is named by who ran, the protocol and the number of sessions."""
        ran = {cell.split()[1] for cell in self.cells(workload)}
        return [protocol for protocol in PROTOCOLS if protocol in ran]

    def size(self, workload: str, name: str) -> int:
        return self.workloads[workload]["sizes"][name]

    def _save(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(self.workloads, indent=1))
        draft.replace(self.path)
