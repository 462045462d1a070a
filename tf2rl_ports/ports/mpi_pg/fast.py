"""Batches filled up to a few fixed sizes, so that XLA can compile them. Each gives what `agent.py` computes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Metrics
from tf2rl_ports.agents.policy_gradient import PolicyGradient
from tf2rl_ports.rl.episode_steps import Steps


class FilledSteps(NamedTuple):
    observation: Any
    action: Any
    advantage: Any
    value_target: Any
    real: Any
    """1 for a step, and 0 for filling."""


class FastPolicyGradient(PolicyGradient):
    fills_chunks = False
    """Only for a network that is known to treat each row on its own, and to have no losses."""

    def logits_and_values(self, observations: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        count = len(observations)
        filling = [observations[0]] * (2 ** (count - 1).bit_length() - count)
        logits, values = self.execute(self._forward, np.array([*observations, *filling]))
        return logits[:count], values[:count]

    def sums_over(self, chunk: Steps) -> Any:
        if not self.fills_chunks:
            return super().sums_over(chunk)
        columns = (*chunk, np.ones(len(chunk.action), np.float32))
        # A few sizes are enough to waste little, since an epoch's chunks are all over half full or alone.
        unit = self.chunk_size if self.use_xla else -(-self.chunk_size // 8)
        size = max(-(-len(chunk.action) // unit) * unit, len(self.devices))
        filled = FilledSteps(*(_filled(column, size) for column in columns))
        return self.execute(self._sums, filled, xla=self.use_xla, any_rows=not self.use_xla)

    def loss(self, batch: Any) -> tuple[tf.Tensor, Metrics]:
        losses, metrics = super().loss(batch)
        real = getattr(batch, "real", 1.0)
        return real * losses, {name: real * values for name, values in metrics.items()}


def _filled(column: np.ndarray, rows: int) -> np.ndarray:
    return np.concatenate([column, np.zeros((rows - len(column), *column.shape[1:]), column.dtype)])
