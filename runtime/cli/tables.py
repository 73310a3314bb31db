"""Figures and tables for a person."""

from rich.cells import cell_len

from lanework.providers import Usage
from lanework.runtime.cli.output import Line
from lanework.runtime.cli.text import one_line


def cost(usage: Usage) -> str:
    return "unknown" if usage.cost is None else f"${usage.cost:,.4f}"


def table(headings: list[str], rows: list[list[str]]) -> list[Line]:
    cells = [headings, *[[one_line(cell) for cell in row] for row in rows]]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = [
        "  ".join([cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)])
        for row in cells
    ]
    return [Line(row.rstrip(), "plain" if index else "strong") for index, row in enumerate(padded)]
