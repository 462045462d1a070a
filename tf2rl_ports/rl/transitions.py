"""The batch that the value-based agents learn from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Transitions(NamedTuple):
    """One row for each step. The learning target is `reward + discount * value(next_observation)`."""

    observation: Any
    action: Any
    reward: Any
    next_observation: Any
    discount: Any
    """Gamma, or zero where the episode terminated."""


class WeightedTransitions(NamedTuple):
    """`Transitions` from a prioritised replay. The agent multiplies each row's loss by its importance weight."""

    observation: Any
    action: Any
    reward: Any
    next_observation: Any
    discount: Any
    importance: Any


class AgentActions(np.ndarray):
    """Marks a batch's actions as counted from 0 or scaled to [-1, 1] already, which is how loops store them."""


def require_equal_rows(columns: Mapping[str, np.ndarray]) -> None:
    lengths = {len(column) if column.ndim else 0 for column in columns.values()}
    if len(lengths) > 1 or 0 in lengths:
        shapes = ", ".join(f"{name} {column.shape}" for name, column in columns.items())
        raise ValueError(f"Every part of a batch needs one row for each step. The shapes are: {shapes}.")


def as_arrays(batch: Any) -> Any:
    """`Transitions`, or a named tuple that begins like them, as arrays of the types that a loss expects."""
    kind = type(batch) if hasattr(batch, "_fields") else Transitions
    arrays = kind(*map(np.asarray, batch))
    require_equal_rows(arrays._asdict())
    numbers = {name: getattr(arrays, name).astype(np.float32, copy=False) for name in ("reward", "discount")}
    return arrays._replace(**{name: column.reshape(len(column)) for name, column in numbers.items()})
