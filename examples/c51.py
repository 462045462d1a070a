"""C51 (Bellemare et al. 2017): Q-learning on a distribution of returns, as a port of one's own.

python examples/c51.py [STEPS]
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf2rl_ports
from tf2rl_ports.agents import QLearning, encoded_input


class C51(QLearning):
    """`model` gives logits [B, actions, atoms], over the returns in `support`."""

    def __init__(self, *arguments: Any, support: np.ndarray, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.support = support

    def policy_outputs(self, observations: tf.Tensor) -> tf.Tensor:
        return self.mean_returns(self.model(observations))

    def mean_returns(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(logits) * self.support, axis=-1)

    def loss(self, batch: tf2rl_ports.Transitions) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        next_logits = self.target(batch.next_observation)
        next_action = tf.argmax(self.mean_returns(next_logits), axis=1)
        next_probabilities = tf.nn.softmax(tf.gather(next_logits, next_action, batch_dims=1))

        # Each atom moves to r + discount * z, and shares its probability between its two neighbours.
        moved = batch.reward[:, None] + batch.discount[:, None] * self.support
        moved = tf.clip_by_value(moved, self.support[0], self.support[-1])
        distances = tf.abs(moved[:, :, None] - self.support) / (self.support[1] - self.support[0])
        target = tf.reduce_sum(next_probabilities[:, :, None] * tf.nn.relu(1 - distances), axis=1)

        logits = tf.gather(self.model(batch.observation, training=True), batch.action, batch_dims=1)
        losses = tf.nn.softmax_cross_entropy_with_logits(tf.stop_gradient(target), logits)
        return losses, {"q": self.mean_returns(logits)}


@dataclass(frozen=True, kw_only=True)
class C51Settings(tf2rl_ports.OffPolicySettings):
    n_step: int = 3
    train_freq: int = 2
    atoms: int = 51
    return_range: tuple[float, float] = (0.0, 100.0)
    learning_rate: float = 1e-3
    target_period: int = 100
    exploration_steps: int = 10_000


class C51Port(tf2rl_ports.OffPolicyPort):
    name, settings_type, agent_type = "c51", C51Settings, C51

    def network(self, settings: C51Settings, spaces: Any) -> keras.Model:
        observation, features = encoded_input(spaces)
        for units in (64, 64):
            features = keras.layers.Dense(units, "relu")(features)
        logits = keras.layers.Dense(spaces.action_size * settings.atoms)(features)
        return keras.Model(observation, keras.layers.Reshape((spaces.action_size, settings.atoms))(logits))

    def create_agent(self, settings: C51Settings, spaces: Any, model: keras.Model, make: Callable) -> C51:
        return make(
            model,
            keras.optimizers.Adam(),
            support=np.linspace(*settings.return_range, settings.atoms, dtype=np.float32),
            target_period=settings.target_period,
            epsilon=lambda step: max(0.02, 1 - step / settings.exploration_steps),
        )


def main(steps: int = 40_000) -> None:
    run = tf2rl_ports.train(C51Port, env="CartPole-v1", out="runs/c51", steps=steps)
    print(tf2rl_ports.evaluate(run, episodes=10).summary())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
