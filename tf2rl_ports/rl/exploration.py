"""Random choices of actions. They are drawn in NumPy, since XLA draws other numbers than TensorFlow."""

from typing import Any

import numpy as np

MASKED_BELOW = 1e5
"""An action whose value lies this far under the best is masked, by -inf or by a huge penalty."""


def epsilon_greedy(q_values: np.ndarray, epsilon: float, rng: np.random.Generator) -> int:
    """With probability `epsilon` any action that is not masked, and else the first best one."""
    if rng.random() < epsilon:
        allowed = np.flatnonzero(~_is_masked(q_values))
        return int(allowed[rng.integers(len(allowed))])
    return int(q_values.argmax())


def from_logits(logits: Any, uniform: Any, xp: Any = np) -> Any:
    """A softmax's draws for [..., A], from given numbers [..., 1]. For tensors, `xp` is `tf.experimental.numpy`."""
    weights = xp.exp(logits - xp.max(logits, axis=-1, keepdims=True))
    cumulative = xp.cumsum(weights, axis=-1, dtype=uniform.dtype)
    sums, total = cumulative[..., :-1], cumulative[..., -1:]
    # In float32 a draw can round up to the total, which must not choose a masked last action.
    return xp.sum((sums <= uniform * total) & (sums < total), axis=-1, dtype=np.int64)


def boltzmann(q_values: np.ndarray, rng: np.random.Generator) -> int:
    """An action drawn from the softmax of Q, with Q clipped to 500 either way unless it is masked."""
    logits = np.where(_is_masked(q_values), -np.inf, np.clip(q_values.astype(np.float64), -500.0, 500.0))
    return int(from_logits(logits, rng.random(1)))


def _is_masked(q_values: np.ndarray) -> np.ndarray:
    return q_values < q_values.max() - MASKED_BELOW
