"""Reads text and CSV logs: as written, half written, or saved again by an editor or a spreadsheet."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np
from numpy.typing import NDArray

from tf2rl_ports.errors import BadInput

MAX_CONFIG_BYTES = 1024 * 1024

# Latin-1 takes any bytes, so there is always a match.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 20
_NUMBER = re.compile(r"[-\N{MINUS SIGN}]?\d[\d.,'\N{RIGHT SINGLE QUOTATION MARK}\s]*([eE][-+]?\d+)?")
# "1,234" could be either kind of number. These can only be decimals.
_DECIMAL = r"(\d|^){mark}(\d\d?|\d{{4,}})$|^-?(0|\d{{4,}}){mark}\d"
_THOUSANDS_MARK = r"(?<=\d)[^\d{mark}eE](?=\d{{3}}(?!\d))"


def decode(data: bytes) -> str:
    """Text with plain newlines and no byte-order mark, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=10.0, preemptive_behaviour=False
    )
    return str(matches.best()).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def read_text(path: Path) -> str:
    """For logs, which may have been saved again by a spreadsheet. Raises `OSError`."""
    return decode(path.read_bytes())


def read_config_text(path: Path) -> str:
    """Also limits the size, and makes non-breaking spaces plain."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_CONFIG_BYTES:
        raise BadInput(f"{path} is over the limit of 1 MiB for a configuration.")
    text = decode(data)
    if "\0" in text:
        raise BadInput(f"{path} is not text. Save it as UTF-8.")
    return text.replace("\xa0", " ")


class Sheet(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    """The wanted columns, with numbers as Python writes them. A column that the file lacks is empty."""
    slipped: int
    """Rows left out for having more cells than the header, as when a decimal comma was not quoted."""
    torn: bool
    """Whether a last row was left out for lacking its end."""


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def read_rows(path: Path, columns: Sequence[str], growing: bool) -> tuple[NDArray[np.void], int]:
    """The rows, with these columns of numbers and `task`, ordered by the first; and how many could not be read.

    If the file is `growing`, a last row that lacks its end is still being written, and is no fault.
    """
    fields = np.dtype([*((name, float) for name in columns), ("task", object)])
    try:
        table, unreadable = _as_written(path, fields, growing), 0
    except FileNotFoundError:
        table, unreadable = np.empty(0, fields), 0
    except (KeyError, StopIteration, ValueError):
        table, unreadable = _as_edited(path, fields, growing)
    sound = np.flatnonzero(np.logical_and.reduce([np.isfinite(table[name]) for name in columns]))
    order = sound[np.argsort(table[columns[0]][sound], kind="stable")]
    return table[order], unreadable + len(table) - len(order)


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


def _as_written(path: Path, fields: np.dtype, growing: bool) -> NDArray[np.void]:
    """Streams through NumPy's parser, since a fast run writes millions of rows. Any other form raises."""
    wanted = list(fields.names or ())
    with path.open(encoding="utf-8") as file:
        header = next(file).rstrip("\n").split(",")
        commas = len(header) - 1
        lines = (line for line in file if line[-1] == "\n" or not growing or line.count(",") == commas)
        every_field = [(name, fields[name] if name in wanted else "S1") for name in header]
        rows = itertools.chain([next(lines)], lines)  # NumPy would warn of a log with none.
        return np.loadtxt(rows, every_field, delimiter=",", quotechar='"', comments=None, ndmin=1)[wanted]


def _as_edited(path: Path, fields: np.dtype, growing: bool) -> tuple[NDArray[np.void], int]:
    text, names = read_text(path), fields.names or ()
    sheet = read_sheet(text, names)
    missing = [name for name in names[:-1] if name not in sheet.header]
    if missing and text and not (growing and "\n" not in text):
        raise BadInput(f"{path} lacks the column {missing[0]}. It has: {', '.join(sheet.header)[:120]}.")
    rows = []
    for *numbers, task in sheet.rows:
        with contextlib.suppress(ValueError):
            rows.append((*map(float, numbers), task))
    return np.array(rows, fields), sheet.slipped + len(sheet.rows) - len(rows) + (sheet.torn and not growing)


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
    ungrouped = re.sub(_THOUSANDS_MARK.format(mark=mark), "", cell)
    return ungrouped.replace(mark, ".").replace("\N{MINUS SIGN}", "-")
