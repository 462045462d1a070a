"""Batches of observations. An observation is a dict of `history`, `target` and `scene`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

Observation = Mapping[str, Any]
Batch = TypeVar("Batch", bound=Any)


def as_batch(observations: Observation | Sequence[Observation]) -> dict[str, np.ndarray]:
    """A dict of arrays with a row for each step, from that or from a list of observations."""
    if isinstance(observations, Mapping):
        return {name: np.asarray(part) for name, part in observations.items()}
    if not len(observations):
        raise ValueError("A batch needs at least one step.")
    return {name: np.array([each[name] for each in observations]) for name in observations[0]}


def with_histories(observation: Observation, histories: np.ndarray) -> dict[str, np.ndarray]:
    """A batch of other histories on the same task. The target is not copied."""
    count = len(histories)
    rows = {name: np.broadcast_to(part, (count, *np.shape(part))) for name, part in observation.items()}
    return {**rows, "history": histories}


def as_arrays(batch: Batch) -> Batch:
    """A named tuple of observations, `action` and numbers, in the types that a loss expects."""
    columns: dict[str, Any] = {}
    for name in (name for name in batch._fields if name not in batch._field_defaults):
        column, dtype = getattr(batch, name), "i4" if name == "action" else "f4"
        columns[name] = as_batch(column) if "observation" in name else np.asarray(column, dtype)
    rows = {
        name: {part.shape[:1] for part in column.values()} if isinstance(column, dict) else {column.shape}
        for name, column in columns.items()
    }
    if len(set().union(*rows.values())) > 1:
        raise ValueError(f"Every part of a batch needs one row for each step. The shapes begin: {rows}.")
    return batch._replace(**columns)
