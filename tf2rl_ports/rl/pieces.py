"""Cuts an ever-growing sequence of rows into pieces, so that each checkpoint writes only the new rows."""

import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from tf2rl_ports.rl.waiting import announced
from tf2rl_ports.state import Piece, State

_LARGEST_BYTES = 64 * 2**20
_SMALLEST_BYTES = 2**20

ReadRows = Callable[[int, int], Mapping[str, np.ndarray]]


class RowPieces:
    """Rows are numbered from the start of the run, and never change once they are saved."""

    def __init__(self, name: str, row_bytes: int) -> None:
        self._name, self._row_bytes = name, row_bytes
        self._spans: list[tuple[int, int]] = []

    def state(self, oldest: int, end: int, read: ReadRows) -> list[State]:
        """Pieces that cover the rows from `oldest` up to `end`; the first may begin earlier."""
        self._spans = [span for span in self._spans if span[1] > oldest]
        # A small last piece is written again with the new rows, which keeps the files few.
        if self._spans and (self._spans[-1][1] - self._spans[-1][0]) * self._row_bytes < _SMALLEST_BYTES:
            self._spans.pop()
        start, rows = self._spans[-1][1] if self._spans else oldest, max(_LARGEST_BYTES // self._row_bytes, 1)
        self._spans += [(first, min(first + rows, end)) for first in range(start, end, rows)]
        return [
            {"span": span, "rows": Piece(f"{self._name}-{span[0]}-{span[1]}", functools.partial(read, *span))}
            for span in self._spans
        ]

    @staticmethod
    def lost(state: list[State]) -> bool:
        return any(entry["rows"] is None for entry in state)

    def restore(self, state: list[State]) -> Iterator[tuple[int, int, Mapping[str, np.ndarray]]]:
        """Yields each piece's first row, end and arrays, oldest first."""
        self._spans = [(entry["span"][0], entry["span"][1]) for entry in state]
        with announced("Restoring the replay", len(state), "pieces") as advance:
            for (first, end), entry in zip(self._spans, state, strict=True):
                yield first, end, entry["rows"].read()
                advance()
