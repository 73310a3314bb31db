"""The report, and its forms for a terminal, a program and a spreadsheet."""

import csv
import io
import json
import re
import textwrap

from attrs import asdict, frozen

from lanework.providers import to_json
from lanework.runtime.experiments import figures
from lanework.runtime.experiments.html_page import html_page
from lanework.runtime.experiments.results import Cell, Summary

# Controls, the marks that reorder or break a line, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile("[\t\r\n]|[\\s\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]")


@frozen(kw_only=True, repr=False)
class Report:
    """An experiment's figures by variant, and every cell.

    Attributes:
        baseline: The variant that the others are compared with.
        scorers: The scorers' names.
        model_judged: Those of them whose scores are a model's verdicts.
        variants: Each variant's figures, by its name.
        cells: One for each case, variant and repeat.
        notes: What a reader must know before trusting the figures, such as that cells are missing.
    """

    name: str
    baseline: str
    scorers: tuple[str, ...]
    model_judged: tuple[str, ...]
    variants: dict[str, Summary]
    cells: tuple[Cell, ...]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Report {self.name!r}: {figures.headline(self)}>"

    def to_table(self) -> str:
        """Plain text that is safe to print."""
        blocks = [[f"{_inert(self.name)}: {figures.headline(self)}"]]
        for name in self.scorers:
            title = _inert(figures.scorer_title(self, name))
            conclusions = [f"  {_inert(sentence)}" for sentence in figures.conclusions(self, name)]
            blocks.append([title, *_aligned(figures.score_rows(self, name)), *conclusions])
        blocks.append(_aligned(figures.cost_rows(self), ends_in_text=True))
        blocks.append([_inert(note) for note in self.notes])
        blocks.append(textwrap.wrap(figures.METHOD, 78) if self.scorers else [])
        return "\n\n".join(["\n".join(block) for block in blocks if block])

    def to_json(self) -> str:
        """The figures and every cell, as JSON text."""
        data = asdict(self, filter=lambda field, value: field.name != "messages")
        for row, cell in zip(data["cells"], self.cells, strict=True):
            row["messages"] = [to_json(message) for message in cell.messages]
        return json.dumps(data | {"method": figures.METHOD}, indent=1)

    def to_csv(self) -> str:
        """One row a cell. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
        rows = [self._row(cell) for cell in self.cells]
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow([_as_text(name) for name in rows[0]])
        for row in rows:
            writer.writerow([_as_text(value) if isinstance(value, str) else value for value in row.values()])
        return text.getvalue()

    def to_html(self) -> str:
        """One page that loads nothing and runs no script."""
        return html_page(self)

    def _row(self, cell: Cell) -> dict[str, object]:
        usage = cell.usage
        errors = [cell.error, *[f"{name}: {error}" for name, error in cell.scorer_errors.items()]]
        return {
            "case": cell.case,
            "variant": cell.variant,
            "repeat": cell.repeat,
            "status": cell.status,
            "failure": ", ".join(cell.problems),
            **{f"score: {figures.scorer_title(self, name)}": cell.scores[name] for name in self.scorers},
            "input_tokens": usage.input,
            "cache_read_tokens": usage.cache_read,
            "cache_write_tokens": usage.cache_write,
            "output_tokens": usage.output,
            "cost": "unknown" if usage.cost is None else usage.cost,
            "judge_cost": "unknown" if cell.judge_usage.cost is None else cell.judge_usage.cost,
            "latency": cell.latency,
            "prompt": cell.prompt,
            "expected": cell.expected,
            "answer": cell.text,
            "error": "; ".join(filter(None, errors)),
            "session": cell.session,
        }


def _as_text(value: str) -> str:
    value = _ACTIVE.sub(lambda match: match[0] if match[0] in "\t\r\n" else _inert(match[0]), value)
    return f"'{value}" if _FORMULA.match(value) else value


def _inert(text: str) -> str:
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def _aligned(rows: list[list[str]], *, ends_in_text: bool = False) -> list[str]:
    from rich.cells import cell_len

    rows = [[_inert(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        padded = []
        for position, (cell, width) in enumerate(zip(row, widths, strict=True)):
            gap = " " * (width - cell_len(cell))
            is_text = position == 0 or (ends_in_text and position == len(row) - 1)
            padded.append(cell + gap if is_text else gap + cell)
        lines.append("  " + "  ".join(padded).rstrip())
    return lines
