"""Finds slots by cumulative priority, a whole batch at a time."""

import numpy as np

# A wide tree has few levels, and each level costs a handful of NumPy calls.
_FAN_OUT = 16
_ABOVE_ZERO = np.finfo(np.float64).tiny


class SumTree:
    """Every sum is float64, and is recomputed from its children rather than adjusted, so it cannot drift."""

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
