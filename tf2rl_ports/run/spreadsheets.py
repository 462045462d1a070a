"""Reads a CSV log however a spreadsheet saved it: with any delimiter or decimal mark, below a title or not."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 20
_NUMBER = re.compile(r"[-\N{MINUS SIGN}]?\d[\d.,'\N{RIGHT SINGLE QUOTATION MARK}\s]*([eE][-+]?\d+)?")
# "1,234" could be either kind of number. These can only be decimals.
_DECIMAL = r"(\d|^){mark}(\d\d?|\d{{4,}})$|^-?(0|\d{{4,}}){mark}\d"
_THOUSANDS_MARK = r"(?<=\d)[^\d{mark}eE](?=\d{{3}}(?!\d))"


class Sheet(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    """The wanted columns, with numbers as Python writes them. A column that the file lacks is empty."""
    slipped: int
    """Rows left out for having more cells than the header, as when a decimal comma was not quoted."""
    torn: bool
    """Whether a last row was left out for lacking its end."""


def read_sheet(text: str, columns: Sequence[str]) -> Sheet:
    lines, names = text.split("\n"), [_name(column) for column in columns]
    candidates = [
        (number + 1, delimiter, [_name(cell) for cell in cells])
        for number, line in enumerate(lines[:_LINES_BEFORE_HEADER])
        for delimiter in _DELIMITERS
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    ]
    start, delimiter, header = max(candidates, key=lambda candidate: len(set(names) & set(candidate[2])))
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines[start:], delimiter=delimiter)]
    torn = bool(rows and any(rows[-1]) and len(rows[-1]) < len(header))
    rows = [row for row in (rows[:-1] if torn else rows) if any(row)]
    aligned = [dict(zip(header, row, strict=False)) for row in rows if not any(row[len(header) :])]
    mark = _decimal_mark(rows, delimiter)
    cells = [[_plain(row.get(name, ""), mark) for name in names] for row in aligned]
    return Sheet(header, cells, len(rows) - len(aligned), torn)


def _name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def _decimal_mark(rows: Sequence[Sequence[str]], delimiter: str) -> str:
    for mark in ".,":
        decimal = re.compile(_DECIMAL.format(mark=re.escape(mark)))
        if any(decimal.search(cell) for row in rows for cell in row):
            return mark
    return "," if delimiter == ";" else "."


def _plain(cell: str, mark: str) -> str:
    if cell.isdecimal() or not _NUMBER.fullmatch(cell):
        return cell
    return (
        re.sub(_THOUSANDS_MARK.format(mark=mark), "", cell).replace(mark, ".").replace("\N{MINUS SIGN}", "-")
    )
