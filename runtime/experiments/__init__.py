"""Experiments: cases x variants x repeats, each cell an ordinary session, scored and compared."""

from lanework.runtime.experiments.case_files import read_cases
from lanework.runtime.experiments.cases import Case
from lanework.runtime.experiments.definition import Experiment
from lanework.runtime.experiments.report import Report
from lanework.runtime.experiments.running import run_experiment
from lanework.runtime.experiments.scorers import Answer, contains, exact, judge, regex, tool_called

__all__ = [
    "Answer",
    "Case",
    "Experiment",
    "Report",
    "contains",
    "exact",
    "judge",
    "read_cases",
    "regex",
    "run_experiment",
    "tool_called",
]
