"""Reads columns of numbers from a run's logs: as written, half written, or saved again by a spreadsheet."""

import csv
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tf2rl_ports.config.text_files import read_text
from tf2rl_ports.errors import BadInput
from tf2rl_ports.report.stats import Floats

DELIMITERS = ",;\t|"
LINES_BEFORE_HEADER = 20
# "1,234" could be either kind of number. These can only be decimals.
_DECIMAL = r"(\d|^){mark}(\d\d?|\d{{4,}})$|^-?(0|\d{{4,}}){mark}\d"
_GROUPED = r"-?[1-9]\d{{0,2}}([{other}'\N{{RIGHT SINGLE QUOTATION MARK}}\s]\d{{3}})+(?!\d)"


@dataclass(frozen=True, eq=False)
class Rows:
    """Ordered by the first column that was asked for."""

    numbers: dict[str, Floats]
    tasks: NDArray[np.str_]
    unreadable: int = 0

    def __getitem__(self, column: str) -> Floats:
        return self.numbers[column]

    def where(self, kept: NDArray[np.bool_]) -> "Rows":
        numbers = {name: column[kept] for name, column in self.numbers.items()}
        return Rows(numbers, self.tasks[kept], self.unreadable)


def read_rows(path: Path, columns: Sequence[str], *, growing: bool) -> Rows:
    """If the file is `growing`, a last row that lacks its end is still being written, and is no fault."""
    lines = (read_text(path) if path.exists() else "").split("\n")
    if not any(lines[1:]) and (growing or not lines[0]):
        lines = [",".join(columns), ""]
    start, delimiter, header = _header(path, lines, columns)
    places = [header.index(name) for name in columns]
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines[start:], delimiter=delimiter)]
    # Without its newline, a row may be cut inside a number, unless another cell follows those that count.
    torn = bool(rows and any(rows[-1]) and len(rows[-1]) < min(max(places) + 2, len(header)))
    rows = [row + [""] * (len(header) - len(row)) for row in rows[: len(rows) - torn] if any(row)]
    # A row with more cells than the header has slipped: a decimal comma, for one, was taken for a delimiter.
    aligned = [row for row in rows if not any(row[len(header) :])]
    mark = _decimal_mark(aligned, delimiter)
    table = np.array([[_number(row[place], mark) for place in places] for row in aligned], float).reshape(
        -1, len(columns)
    )
    tasks = np.array([row[header.index("task")] if "task" in header else "" for row in aligned], str)
    sound = np.flatnonzero(np.isfinite(table).all(axis=1))
    order = sound[np.argsort(table[sound, 0], kind="stable")]
    unreadable = len(rows) - len(order) + (torn and not growing)
    return Rows(dict(zip(columns, table[order].T, strict=True)), tasks[order], unreadable)


def _header(path: Path, lines: Sequence[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """Where the rows begin, their delimiter, and the columns' names."""
    candidates = [
        (number + 1, delimiter, [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells])
        for number, line in enumerate(lines[:LINES_BEFORE_HEADER])
        for delimiter in DELIMITERS
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    ]
    best = max(candidates, key=lambda candidate: len(set(columns) & set(candidate[2])), default=(0, ",", []))
    if missing := [name for name in columns if name not in best[2]]:
        seen = lines[max(best[0] - 1, 0)][:120]
        raise BadInput(f"{path} lacks the column {missing[0]}. Its header reads {seen!r}.")
    return best


def _decimal_mark(rows: Sequence[Sequence[str]], delimiter: str) -> str:
    for mark in ".,":
        decimal = re.compile(_DECIMAL.format(mark=re.escape(mark)))
        if any(decimal.search(cell) for row in rows for cell in row):
            return mark
    return "," if delimiter == ";" else "."


def _number(cell: str, mark: str) -> float:
    """NaN for a cell that is no number."""
    if cell.isdecimal():
        return float(cell)
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if grouped := re.match(_GROUPED.format(other=",.".replace(mark, "")), cell):
        cell = re.sub(r"[^\d-]", "", grouped[0]) + cell[grouped.end() :]
    try:
        return float(cell.replace(mark, "."))
    except ValueError:
        return math.nan
