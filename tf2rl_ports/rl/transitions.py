"""The batch that the value-based agents learn from."""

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


def as_arrays(batch: Any) -> Any:
    """`Transitions`, or a named tuple that begins like them, as arrays of the types that a loss expects."""
    kind = type(batch) if hasattr(batch, "_fields") else Transitions
    arrays = kind(*map(np.asarray, batch))
    if len({len(column) if column.ndim else None for column in arrays}) > 1 or not arrays.reward.ndim:
        shapes = ", ".join(f"{name} {column.shape}" for name, column in arrays._asdict().items())
        raise ValueError(f"Every part of a batch needs one row for each step. The shapes are: {shapes}.")
    numbers = {name: getattr(arrays, name).astype(np.float32, copy=False) for name in ("reward", "discount")}
    return arrays._replace(**{name: column.reshape(len(column)) for name, column in numbers.items()})
