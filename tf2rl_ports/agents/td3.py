"""Twin delayed DDPG (Fujimoto et al. 2018)."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Metrics
from tf2rl_ports.agents.twin_critics import NoisyTransitions, TwinCritics


class TD3(TwinCritics):
    """`model` gives actions in [-1, 1], and the three noises are in those units."""

    def __init__(
        self,
        *networks: Any,
        act_noise: Any = 0.1,
        target_noise: Any = 0.2,
        noise_clip: Any = 0.5,
        policy_delay: int = 2,
        delay_restarts_after: int | None = None,
        **options: Any,
    ) -> None:
        """The actor learns in one of `policy_delay` updates, counted afresh every `delay_restarts_after`."""
        super().__init__(*networks, **options)
        self.target_actor = self.add_target(self.model)
        self.act_noise, self.target_noise, self.noise_clip = act_noise, target_noise, noise_clip
        self.policy_delay, self._period = policy_delay, delay_restarts_after or policy_delay
        self._turn, self._actor_loss = tf.Variable(0), tf.Variable(0.0)

    def smoothed_action(self, batch: NoisyTransitions) -> tf.Tensor:
        noise = tf.clip_by_value(self.target_noise * batch.noise[:, 0], -self.noise_clip, self.noise_clip)
        return tf.clip_by_value(self.target_actor(batch.next_observation) + noise, -1.0, 1.0)

    def loss(self, batch: NoisyTransitions) -> tuple[tf.Tensor, Metrics]:
        """The critics': `(r + discount * min Q_target(s', actor_target(s') + noise) - Q(s, a))^2` of each."""
        next_value = self.lower_value(
            self.target_critics, batch.next_observation, self.smoothed_action(batch)
        )
        first, second, metrics = self.critic_errors(batch, next_value)
        return tf.square(first) + tf.square(second), metrics

    def actor_loss(self, batch: NoisyTransitions) -> tuple[tf.Tensor, Metrics]:
        """`-Q1(s, actor(s))`"""
        return -self.critics([batch.observation, self.model(batch.observation, training=True)])[0][:, 0], {}

    def learn(self, batch: NoisyTransitions, learning_rate: tf.Tensor) -> Metrics:
        """The critics' step, and on its turn the actor's. "actor_loss" is that of the actor's latest step."""

        def actors_turn() -> tf.Tensor:
            # As in the origin, the target follows the actor as it was before its step.
            self.devices.fused(self.move_targets)()
            return self.minimize(self.actor_loss, batch, self.optimizer, learning_rate)["loss"]

        metrics = self.minimize(self.loss, batch, self.critic_optimizer, self.critic_learning_rate)
        turn, latest = tf.identity(self._turn), tf.identity(self._actor_loss)
        actor_loss = tf.cond(turn % self.policy_delay == 0, actors_turn, lambda: latest)
        self._turn.assign((turn + 1) % self._period)
        self._actor_loss.assign(actor_loss)
        return {**metrics, "actor_loss": actor_loss}

    def policy_outputs(self, observations: Any) -> tf.Tensor:
        """A user's actor may end without a tanh."""
        return tf.clip_by_value(self.model(observations), -1.0, 1.0)

    def explore(self, observation: Any, rng: np.random.Generator) -> np.ndarray:
        action = self.outputs(observation)
        return np.clip(action + self.act_noise * rng.standard_normal(len(action)), -1, 1)
