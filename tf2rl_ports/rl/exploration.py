"""Random choices of actions. They are drawn in NumPy, since XLA draws other numbers than TensorFlow."""

from collections.abc import Callable

import numpy as np


def epsilon_greedy(
    q_values: Callable[[], np.ndarray], num_actions: int, epsilon: float, rng: np.random.Generator
) -> int:
    """A uniform action with probability `epsilon`, for which no network runs; else the first best one."""
    if rng.random() < epsilon:
        return int(rng.integers(num_actions))
    return int(q_values().argmax())


def sample_categorical(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One index per row of `weights` [..., A], in proportion to them; they need not sum to exactly 1."""
    cumulative = np.cumsum(weights, axis=-1, dtype=np.float64)
    point = rng.random((*cumulative.shape[:-1], 1)) * cumulative[..., -1:]
    return (cumulative[..., :-1] <= point).sum(axis=-1)


def boltzmann(q_values: np.ndarray, rng: np.random.Generator) -> int:
    """An action drawn from the softmax of Q, with Q clipped to 500 either way."""
    logits = np.clip(q_values.astype(np.float64), -500.0, 500.0)
    return int(sample_categorical(np.exp(logits - logits.max()), rng))
