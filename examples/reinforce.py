"""REINFORCE (Williams 1992), as a port of one's own. It takes any action space, and tensor environments too.

python examples/reinforce.py [STEPS]
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

import tf2rl_ports
from tf2rl_ports.agents import OnPolicyAgent, Rollout, encoded_input, policy_head


class Reinforce(OnPolicyAgent):
    """`model` gives no value, so a rollout's returns are plain discounted sums up to its end."""

    def prepare(self, batch: Rollout) -> Rollout:
        batch = super().prepare(batch)
        return batch._replace(advantage=(batch.returns - batch.returns.mean()) / (batch.returns.std() + 1e-8))

    def loss(self, batch: Rollout) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        parameters = self.model(batch.observation, training=True)
        log_probabilities, entropies = self.distribution.likelihood(parameters, batch.action)
        return -batch.advantage * log_probabilities, {"entropy": entropies}


@dataclass(frozen=True, kw_only=True)
class ReinforceSettings(tf2rl_ports.OnPolicySettings):
    num_envs: int = 4
    rollout_steps: int = 500
    gae_lambda: float = 1.0
    learning_rate: float = 0.01
    hidden_units: int = 32


class ReinforcePort(tf2rl_ports.OnPolicyPort):
    name, settings_type, agent_type = "reinforce", ReinforceSettings, Reinforce

    def network(self, settings: ReinforceSettings, spaces: Any) -> keras.Model:
        observation, features = encoded_input(spaces)
        features = keras.layers.Dense(settings.hidden_units, "tanh")(features)
        return keras.Model(observation, policy_head(features, spaces))

    def create_agent(
        self, settings: ReinforceSettings, spaces: Any, model: keras.Model, make: Callable
    ) -> Any:
        return make(model, keras.optimizers.Adam())


def main(steps: int = 200_000) -> None:
    run = tf2rl_ports.train(ReinforcePort, env="CartPole-v1", out="runs/reinforce", steps=steps)
    print(tf2rl_ports.evaluate(run, episodes=10).summary())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
