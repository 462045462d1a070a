"""Soft actor-critic (Haarnoja et al. 2018)."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Metrics
from tf2rl_ports.agents.twin_critics import NoisyTransitions, TwinCritics
from tf2rl_ports.rl.optimizers import Adam

_LOG_STD_RANGE = (-20.0, 2.0)


class SAC(TwinCritics):
    """`model` gives a list of a Gaussian's means and its log deviations. An action is the tanh of a draw."""

    draws = 2

    def __init__(
        self, *networks: Any, alpha: float = 0.2, target_entropy: float | None = None, **options: Any
    ) -> None:
        """With a `target_entropy`, the temperature starts at `alpha` and is learnt. The rest is `TwinCritics`'."""
        super().__init__(*networks, **options)
        self.log_alpha, self.target_entropy = tf.Variable(math.log(alpha)), target_entropy
        self.alpha_optimizer = Adam([self.log_alpha])

    def sample(
        self, observation: Any, noise: tf.Tensor, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Actions in [-1, 1] and their log densities. Gradients pass through both."""
        mean, log_std = self.model(observation, training=training)
        log_std = tf.clip_by_value(log_std, *_LOG_STD_RANGE)
        std = tf.exp(log_std)
        draw = mean + noise * std
        gaussian = -0.5 * (tf.square((draw - mean) / (std + 1e-8)) + 2 * log_std + math.log(2 * math.pi))
        log_slope = 2 * (math.log(2) - draw - tf.nn.softplus(-2 * draw))
        return tf.tanh(draw), tf.reduce_sum(gaussian - log_slope, axis=-1)

    def loss(self, batch: NoisyTransitions) -> tuple[tf.Tensor, Metrics]:
        """The critics': `(r + discount * (min Q_target(s', a') - alpha * log pi(a'|s')) - Q(s, a))^2 / 2` of each."""
        next_action, next_log_density = self.sample(batch.next_observation, batch.noise[:, 0])
        next_q = self.lower_value(self.target_critics, batch.next_observation, next_action)
        first, second, metrics = self.critic_errors(batch, next_q - tf.exp(self.log_alpha) * next_log_density)
        q1_loss, q2_loss = 0.5 * tf.square(first), 0.5 * tf.square(second)
        return q1_loss + q2_loss, {**metrics, "q1_loss": q1_loss, "q2_loss": q2_loss}

    def actor_loss(self, batch: NoisyTransitions) -> tuple[tf.Tensor, Metrics]:
        """`alpha * log pi(a|s) - min Q(s, a)`, for a new draw a."""
        action, log_density = self.sample(batch.observation, batch.noise[:, 1], training=True)
        q, alpha = self.lower_value(self.critics, batch.observation, action), tf.exp(self.log_alpha)
        return alpha * log_density - q, {"entropy": -log_density, "alpha": alpha}

    def learn(self, batch: NoisyTransitions, learning_rate: tf.Tensor) -> Metrics:
        """Both gradients are taken at the old weights. The targets follow the new critics."""
        gradients, of_critics = self.gradients(self.loss, batch, self.critic_optimizer.variables)
        of_actor = self.minimize(self.actor_loss, batch, self.optimizer, learning_rate)
        self.apply(gradients, self.critic_optimizer, self.critic_learning_rate)
        if self.target_entropy is not None:
            surplus = tf.reduce_mean(of_actor["entropy"]) - self.target_entropy
            self.apply([surplus], self.alpha_optimizer, self.learning_rate or 3e-4)
        self.devices.fused(self.move_targets)()
        return {**of_actor, "actor_loss": of_actor["loss"], **of_critics}

    def policy_outputs(self, observations: Any) -> tf.Tensor:
        return tf.tanh(self.model(observations)[0])

    def explore(self, observation: Any, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal((1, self.model.output_shape[0][-1]), np.float32)
        return self.execute(self.sample, np.asarray(observation)[None], noise)[0][0]
