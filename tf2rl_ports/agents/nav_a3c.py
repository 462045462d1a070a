"""The target-driven actor-critic of Zhu et al. (2017)."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Agent, Metrics
from tf2rl_ports.agents.nav_observations import Observation, as_arrays
from tf2rl_ports.rl.distributions import Softmax, floored_softmax
from tf2rl_ports.rl.losses import policy_gradient
from tf2rl_ports.rl.optimizers import Optimizer
from tf2rl_ports.rl.rollouts import Rollout


class NavA3C(Agent):
    """`model` maps a dict of `history`, `target` and `scene` to the policy's logits [B, 4] and values [B, 1]."""

    rows_vary = True

    def __init__(
        self,
        model: keras.Model,
        optimizer: Optimizer | keras.Optimizer,
        *,
        entropy_beta: float = 0.01,
        **options: Any,
    ) -> None:
        """`options` are those of `Agent`. As in the origin, a rollout's losses are summed unless they say not."""
        super().__init__(model, optimizer, **{"reduction": "sum", **options})
        self.action_rule = Softmax(4)
        self.entropy_beta, self.latest_value = entropy_beta, 0.0

    def loss(self, batch: Rollout) -> tuple[tf.Tensor, Metrics]:
        """`-log p(a) * (R - V) - beta * entropy + (R - V)^2 / 4`"""
        logits, values = self.model(batch.observation, training=True)
        advantages = batch.returns - values[:, 0]
        log_probabilities, entropies = floored_softmax(logits, batch.action)
        policy_losses = policy_gradient(log_probabilities, advantages, entropies, self.entropy_beta)
        value_losses = 0.25 * tf.square(advantages)
        metrics = {"policy_loss": policy_losses, "value_loss": value_losses, "entropy": entropies}
        return policy_losses + value_losses, {**metrics, "return": batch.returns, "advantage": advantages}

    def policy_outputs(self, observations: Any) -> tf.Tensor:
        return self.model(observations)[0]

    def outputs(self, observation: Observation) -> np.ndarray:
        logits, self.latest_value = self.logits_and_value(observation)
        return logits

    def logits_and_value(self, observation: Observation) -> tuple[np.ndarray, float]:
        logits, value = super().outputs(observation)
        return logits, float(value[0])

    def prepare(self, batch: Any) -> Rollout:
        return as_arrays(Rollout(*batch[:3]))

    def _outputs(self, observation: Observation) -> tuple[tf.Tensor, tf.Tensor]:
        """With the value. Compiled code makes one pass of these two."""
        batch = tf.nest.map_structure(lambda part: part[None], observation)
        with self.own_weights():
            return self.policy_outputs(batch)[0], self.model(batch)[1][0]
