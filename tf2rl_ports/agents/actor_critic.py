"""Advantage actor-critic (Mnih et al. 2016)."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf2rl_ports.agents.base import Metrics
from tf2rl_ports.agents.on_policy import OnPolicyAgent
from tf2rl_ports.rl import losses
from tf2rl_ports.rl.optimizers import Optimizer
from tf2rl_ports.rl.rollouts import Rollout


def elementwise(values: tf.Tensor, returns: tf.Tensor, all_returns: tf.Tensor) -> tf.Tensor:
    """`(G[i] - V[i])^2`. values, returns: [b], one replica's rows. all_returns: [B], the whole batch's."""
    return tf.square(returns - values)


class ActorCritic(OnPolicyAgent):
    details = ("value", "advantage")

    def __init__(
        self,
        model: keras.Model,
        optimizer: Optimizer | keras.Optimizer,
        *,
        entropy_beta: float = 0.01,
        value_loss: Callable[..., tf.Tensor] = elementwise,
        value_weight: float = 0.5,
        loss_scale: float = 1.0,
        rows_vary: bool = True,
        **options: Any,
    ) -> None:
        """If all batches have one size, `rows_vary=False` lets XLA compile the update. `options` are those of
        `OnPolicyAgent`."""
        super().__init__(model, optimizer, **options)
        self.entropy_beta, self.value_loss, self.value_weight = entropy_beta, value_loss, value_weight
        self.loss_scale, self.rows_vary = loss_scale, rows_vary

    def loss(self, batch: Rollout) -> tuple[tf.Tensor, Metrics]:
        """`-log pi(a|s) * (R - V(s)) - beta * entropy(pi(s)) + value_weight * (R - V(s))^2`"""
        policy, values = self.model(batch.inputs, training=True)[:2]
        values = values[:, 0]
        advantages = tf.stop_gradient(batch.returns - values)
        log_probabilities, entropies = self.distribution.likelihood(policy, batch.action)
        policy_losses = losses.policy_gradient(log_probabilities, advantages, entropies, self.entropy_beta)
        value_losses = self.value_loss(values, batch.returns, batch.all_returns)
        metrics = {"policy_loss": policy_losses, "value_loss": value_losses, "entropy": entropies}
        total = self.loss_scale * (policy_losses + self.value_weight * value_losses)
        return total, {**metrics, "value": values, "advantage": advantages}
