"""Deep deterministic policy gradient (Lillicrap et al. 2015): the two losses, the update and the noise."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Agent, Metrics
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.optimizers import Optimizer, as_optimizer
from tf2rl_ports.rl.transitions import Transitions, as_arrays

Noise = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""From the previous noise, which is zero at an episode's start, to the next."""


class DDPG(Agent):
    """`model` is the actor, with actions in [-1, 1]. `critic` maps `[observation, action]` to values [B, 1]."""

    saved_in_order = ("critic", "target_actor", "target_critic", "optimizer", "critic_optimizer")

    def __init__(
        self,
        model: keras.Model,
        optimizer: Optimizer | keras.Optimizer,
        critic: keras.Model,
        critic_optimizer: Optimizer | keras.Optimizer,
        *,
        critic_learning_rate: float | None = None,
        target_actor: keras.Model | None = None,
        target_critic: keras.Model | None = None,
        tau: float = 0.005,
        l2: float = 0.0,
        l2_on_biases: bool = False,
        noise: Noise = lambda previous, rng: 0.1 * rng.standard_normal(len(previous)),
        action_clip: float | None = 1.0,
        **options: Any,
    ) -> None:
        """The targets are by default copies. `options` are those of `Agent`, whose rate is the actor's."""
        super().__init__(model, optimizer, tau=tau, **options)
        self.actor, self.critic, self.critic_learning_rate = model, critic, critic_learning_rate or 0.0
        self.critic_optimizer = as_optimizer(critic_optimizer, critic, critic_learning_rate)
        self.target_actor = self.add_target(model, target_actor)
        self.target_critic = self.add_target(critic, target_critic)
        self.l2, self.l2_on_biases = l2, l2_on_biases
        self.noise, self.action_clip = noise, action_clip
        self.last_noise = np.zeros(self.spaces.action_size if self.spaces else model.output_shape[-1])

    def loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """The critic's: `(r + discount * Q_target(s', actor_target(s')) - Q(s, a))^2`, and weight decay."""
        next_action = self.target_actor(batch.next_observation)
        next_value = self.target_critic([batch.next_observation, next_action])[:, 0]
        td_target = tf.stop_gradient(batch.reward + batch.discount * next_value)

        q = self.critic([batch.observation, batch.action], training=True)[:, 0]
        metrics = {"td_error": tf.abs(td_target - q), "td_target": td_target, "q": q}
        return tf.square(td_target - q) + self.weight_decay(self.critic), metrics

    def actor_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """`-Q(s, actor(s))`"""
        action = self.model(batch.observation, training=True)
        return -self.critic([batch.observation, action])[:, 0], {}

    def learn(self, batch: Transitions, learning_rate: tf.Tensor) -> Metrics:
        """The critic's step, the actor's through the new critic, and then both targets follow."""
        of_critic = self.minimize(self.loss, batch, self.critic_optimizer, self.critic_learning_rate)
        of_actor = self.minimize(self.actor_loss, batch, self.optimizer, learning_rate)
        self.devices.fused(self.move_targets)()
        return {**of_actor, "actor_loss": of_actor["loss"], **of_critic}

    def weight_decay(self, network: keras.Model) -> tf.Tensor | float:
        decayed = [each for each in weights.trainable(network) if self.l2_on_biases or len(each.shape) > 1]
        if not self.l2:
            return 0.0
        return self.l2 * sum(tf.reduce_sum(tf.square(tf.cast(each, tf.float32))) for each in decayed)

    def explore(self, observation: Any, rng: np.random.Generator) -> np.ndarray:
        self.last_noise = self.noise(self.last_noise, rng)
        action = self.outputs(observation) + self.last_noise
        return np.clip(action, -self.action_clip, self.action_clip) if self.action_clip else action

    def reset(self) -> None:
        self.last_noise = np.zeros_like(self.last_noise)

    def prepare(self, batch: Transitions) -> Any:
        batch = as_arrays(batch)
        actions = batch.action.astype(np.float32, copy=False).reshape(len(batch.action), -1)
        return batch._replace(action=actions)
