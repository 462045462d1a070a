"""Proportional prioritised replay (Schaul et al. 2016)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tf2rl_ports.rl.packing import Columns, from_plain, to_plain
from tf2rl_ports.rl.pieces import RowPieces
from tf2rl_ports.rl.replay import Layout, Replay
from tf2rl_ports.rl.transitions import WeightedTransitions
from tf2rl_ports.state import State

ColumnTypes = Mapping[str, tuple[tuple[int, ...], DTypeLike]]

# A wide tree has few levels, and each level costs a handful of NumPy calls.
_FAN_OUT = 16
_ABOVE_ZERO = np.finfo(np.float64).tiny


@dataclass(frozen=True)
class Prioritisation:
    """A priority is `(|error| + epsilon)^alpha`. Each sample first raises beta, up to 1."""

    alpha: float
    epsilon: float
    beta_start: float
    beta_increment: float


class Sample(NamedTuple):
    slots: np.ndarray
    rows: Columns
    weights: np.ndarray
    """Importance weights, scaled so that the batch's largest is 1."""


class SumTree:
    """Finds slots by cumulative priority. Each float64 sum is recomputed from its children, so it cannot drift."""

    def __init__(self, capacity: int) -> None:
        self._levels: list[np.ndarray] = []
        """From the leaves up. Row i of a level holds the children of node i of the next."""
        nodes = capacity
        while nodes > 1 or not self._levels:
            nodes = -(-nodes // _FAN_OUT)
            self._levels.append(np.zeros((nodes, _FAN_OUT)))
        self.priorities = self._levels[0].reshape(-1)[:capacity]
        """A view, for reading."""

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        """Of a slot that is named twice, the later priority stands."""
        nodes, values = slots, priorities
        for level in self._levels:
            level.put(nodes, values)
            nodes = nodes // _FAN_OUT
            values = level.take(nodes, axis=0).sum(axis=1)

    def find(self, points: np.ndarray) -> np.ndarray:
        """For each point, the first slot whose cumulative priority reaches it; never one of priority zero."""
        rows, nodes = np.arange(len(points)), np.zeros(len(points), np.int64)
        before = np.zeros((len(points), _FAN_OUT + 1))
        reached = before[:, 1:]
        for level in reversed(self._levels):
            level.take(nodes, axis=0).cumsum(axis=1, out=reached)
            # Rounding may carry a point just outside its node.
            points = np.minimum(np.maximum(points, _ABOVE_ZERO), reached[:, -1])
            child = (reached >= points[:, None]).argmax(axis=1)
            points, nodes = points - before[rows, child], nodes * _FAN_OUT + child
        return nodes


class Priorities:
    """Those of the slots of a ring."""

    def __init__(self, capacity: int, rule: Prioritisation) -> None:
        self._rule, self.tree, self.samples = rule, SumTree(capacity), 0

    @property
    def beta(self) -> float:
        """That of the latest sample."""
        return min(self._rule.beta_start + self.samples * self._rule.beta_increment, 1.0)

    def set_errors(self, slots: np.ndarray, errors: np.ndarray) -> None:
        self.tree.set(slots, (np.abs(errors, dtype=np.float64) + self._rule.epsilon) ** self._rule.alpha)

    def draw(self, batch_size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """One slot from each of `batch_size` equal parts of the total priority, and their importance weights."""
        self.samples += 1
        points = (np.arange(batch_size) + rng.random(batch_size)) * self.tree.total / batch_size
        slots = self.tree.find(points)
        priorities = self.tree.priorities.take(slots)
        # `(entries * priority / total)^-beta` over its maximum, in which entries and total cancel.
        return slots, (priorities.min() / priorities) ** self.beta


class ReplayByPriority(Replay):
    """For a loop that plays and learns in turn. A new transition gets the largest error so far."""

    def __init__(
        self, capacity: int, layout: Layout, gamma: float, n_step: int, rule: Prioritisation
    ) -> None:
        super().__init__(capacity, layout, gamma, n_step)
        self.priorities, self._largest_error, self._ranked = Priorities(capacity, rule), 1.0, 0

    def sample(self, batch_size: int, rng: np.random.Generator) -> Any:
        new = np.arange(max(self._ranked, self.added - len(self)), self.added)
        self.priorities.set_errors(new % self._capacity, np.full(len(new), self._largest_error))
        self._ranked = self.added
        self._slots, importance = self.priorities.draw(batch_size, rng)
        indices = self.added - 1 - (self.added - 1 - self._slots) % self._capacity
        return WeightedTransitions(*self.gather(indices), importance.astype(np.float32))

    def reprioritise(self, errors: np.ndarray) -> None:
        """Of the latest sample's rows."""
        self.priorities.set_errors(self._slots, errors)
        self._largest_error = max(self._largest_error, float(np.abs(errors).max()))

    def state(self) -> State:
        counters = [self.priorities.samples, self._largest_error, self._ranked]
        priorities = self.priorities.tree.priorities[: len(self)].copy()
        return {**super().state(), "priorities": priorities, "counters": counters}

    def restore(self, state: State) -> bool:
        if is_restored := super().restore(state):
            self.priorities.samples, self._largest_error, self._ranked = state["counters"]
            self.priorities.tree.set(np.arange(len(self)), state["priorities"])
        return is_restored


class PrioritisedReplay(Priorities):
    """A ring of the last `capacity` rows, which arrive with their errors from elsewhere.

    `row_bytes` is a rough size, by which checkpoints are cut up.
    """

    def __init__(self, capacity: int, types: ColumnTypes, row_bytes: int, rule: Prioritisation) -> None:
        super().__init__(capacity, rule)
        self._capacity, self.added = capacity, 0
        self._columns = {name: np.zeros((capacity, *shape), dtype) for name, (shape, dtype) in types.items()}
        self._pieces = RowPieces("replay", row_bytes)

    def __len__(self) -> int:
        return min(self.added, self._capacity)

    def add(self, rows: Columns, errors: np.ndarray) -> None:
        self.reprioritise(self._write(self.added, rows), errors)
        self.added += len(errors)

    def sample(self, batch_size: int, rng: np.random.Generator) -> Sample:
        slots, weights = self.draw(batch_size, rng)
        return Sample(slots, self._rows(slots), weights)

    def reprioritise(self, slots: np.ndarray, errors: np.ndarray, added: int | None = None) -> None:
        """With what `added` was when the slots were drawn, those written again since are left alone."""
        if added is not None and added < self.added:
            kept = (slots - added) % self._capacity >= self.added - added
            slots, errors = slots[kept], errors[kept]
        self.set_errors(slots, errors)

    def state(self) -> State:
        return {
            "added": self.added,
            "samples": self.samples,
            "priorities": self.tree.priorities[: len(self)].copy(),
            "pieces": self._pieces.state(self.added - len(self), self.added, self._read_rows),
        }

    def restore(self, state: State) -> None:
        """Stays empty if the checkpoint has lost its pieces."""
        self.samples = state["samples"]
        if RowPieces.lost(state["pieces"]):
            return
        self.added = state["added"]
        for first, _, arrays in self._pieces.restore(state["pieces"]):
            self._write(first, from_plain(arrays))
        self.tree.set(np.arange(len(self)), state["priorities"])

    def _write(self, first: int, rows: Columns) -> np.ndarray:
        slots = (first + np.arange(len(next(iter(rows.values()))))) % self._capacity
        for name, column in self._columns.items():
            column[slots[-self._capacity :]] = rows[name][-self._capacity :]
        return slots

    def _rows(self, slots: np.ndarray) -> Columns:
        return {name: column.take(slots, axis=0) for name, column in self._columns.items()}

    def _read_rows(self, first: int, end: int) -> Columns:
        return to_plain(self._rows(np.arange(first, end) % self._capacity))
