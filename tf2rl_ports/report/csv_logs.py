"""Reads columns of numbers from a run's logs: as written, half written, or saved again by a spreadsheet."""

import contextlib
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tf2rl_ports.config.text_files import read_text
from tf2rl_ports.errors import BadInput
from tf2rl_ports.run.spreadsheets import read_sheet


def read_rows(path: Path, columns: Sequence[str], *, growing: bool) -> tuple[NDArray[np.void], int]:
    """The rows, with these columns and `task`, ordered by the first; and how many could not be read.

    If the file is `growing`, a last row that lacks its end is still being written, and is no fault.
    """
    fields = np.dtype([*((name, float) for name in columns), ("task", object)])
    try:
        table, unreadable = _as_written(path, fields, growing), 0
    except FileNotFoundError:
        table, unreadable = np.empty(0, fields), 0
    except (StopIteration, ValueError):
        table, unreadable = _as_edited(path, fields, growing)
    sound = np.flatnonzero(np.logical_and.reduce([np.isfinite(table[name]) for name in columns]))
    order = sound[np.argsort(table[columns[0]][sound], kind="stable")]
    return table[order], unreadable + len(table) - len(order)


def _as_written(path: Path, fields: np.dtype, growing: bool) -> NDArray[np.void]:
    """Streams through NumPy's parser, since a fast run writes millions of rows. Any other form raises."""
    wanted = list(fields.names or ())
    with path.open(encoding="utf-8") as file:
        header = next(file).rstrip("\n").split(",")
        lines = (
            line for line in file if line[-1] == "\n" or not growing or line.count(",") + 1 == len(header)
        )
        every_field = [(name, fields[name] if name in wanted else "S1") for name in header]
        if not set(wanted) <= set(header):
            raise ValueError("The header has been changed.")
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
