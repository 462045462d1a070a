"""Proximal policy optimisation (Schulman et al. 2017)."""

from typing import Any, Literal

import keras
import tensorflow as tf

from tf2rl_ports.agents.base import Metrics
from tf2rl_ports.agents.on_policy import OnPolicyAgent
from tf2rl_ports.rl.optimizers import Optimizer
from tf2rl_ports.rl.rollouts import Rollout


class PPO(OnPolicyAgent):
    """Its `Rollout` needs `value` and `log_probability`, from the policy that played it."""

    def __init__(
        self,
        model: keras.Model,
        optimizer: Optimizer | keras.Optimizer,
        *,
        clip_range: float = 0.2,
        value_clip: float | Literal["clip_range"] | None = None,
        entropy_coef: float = 0.0,
        value_coef: float = 0.5,
        **options: Any,
    ) -> None:
        """`options` are those of `OnPolicyAgent`."""
        super().__init__(model, optimizer, **options)
        self.clip_range, self.value_clip = clip_range, value_clip
        self.entropy_coef, self.value_coef = entropy_coef, value_coef

    def loss(self, batch: Rollout) -> tuple[tf.Tensor, Metrics]:
        """`-min(ratio * A, clip(ratio) * A) - entropy_coef * entropy + value_coef * (V - R)^2 / 2`"""
        policy, values = self.model(batch.inputs, training=True)[:2]
        log_probabilities, entropies = self.distribution.likelihood(policy, batch.action)
        log_ratios = log_probabilities - batch.log_probability
        ratios = tf.exp(log_ratios)
        clipped = tf.clip_by_value(ratios, 1 - self.clip_range, 1 + self.clip_range)
        policy_losses = tf.maximum(-batch.advantage * ratios, -batch.advantage * clipped)
        value_losses = self.value_loss(values[:, 0], batch)
        return policy_losses - self.entropy_coef * entropies + self.value_coef * value_losses, {
            "policy_loss": policy_losses,
            "value_loss": value_losses,
            "entropy": entropies,
            "approx_kl": 0.5 * tf.square(log_ratios),
            "clip_fraction": tf.abs(ratios - 1) > self.clip_range,
        }

    def value_loss(self, values: tf.Tensor, batch: Rollout) -> tf.Tensor:
        """With `value_clip`, a value gains nothing by moving further than that from the rollout's."""
        errors = tf.square(values - batch.returns)
        if self.value_clip is None:
            return 0.5 * errors
        limit = self.clip_range if isinstance(self.value_clip, str) else self.value_clip
        held_back = batch.value + tf.clip_by_value(values - batch.value, -limit, limit)
        return 0.5 * tf.maximum(errors, tf.square(held_back - batch.returns))

    def learn(self, batch: Rollout, learning_rate: tf.Tensor) -> Metrics:
        """Advantages are standardised over the whole minibatch, before the devices take their rows."""
        advantages = batch.returns - batch.value
        advantages = (advantages - tf.reduce_mean(advantages)) / (tf.math.reduce_std(advantages) + 1e-8)
        return super().learn(batch._replace(advantage=advantages), learning_rate)
