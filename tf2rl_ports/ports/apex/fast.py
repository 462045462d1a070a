"""Ape-X's speed tricks. Each computes what `agent.py` and `loop.py` do, and applies only to the stock agent."""

from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.apex import ApeX
from tf2rl_ports.compute.numpy_network import NumpyNetwork
from tf2rl_ports.ports.apex.actor_env import ActorEnv
from tf2rl_ports.ports.apex.loop import Actor
from tf2rl_ports.ports.apex.messages import Connection
from tf2rl_ports.ports.apex.settings import ApexSettings
from tf2rl_ports.rl.exploration import epsilon_greedy


class FastActor(Actor):
    """Chooses from the values that it has already. It computes them in one call, or for a small network in NumPy."""

    def __init__(
        self, settings: ApexSettings, index: int, envs: Sequence[gym.Env], agent: ApeX, learner: Connection
    ) -> None:
        self._in_numpy = NumpyNetwork.of(agent.model) if agent.use_xla else None
        super().__init__(settings, index, envs, agent, learner)

    def choose(self, env: ActorEnv) -> int:
        return epsilon_greedy(env.q, env.epsilon, env.rng)

    def q_values(self, envs: Sequence[ActorEnv]) -> Iterable[np.ndarray]:
        observations = [env.player.observation for env in envs]
        if self._in_numpy:
            return map(self._in_numpy, observations)
        if len(envs) == 1:
            return super().q_values(envs)
        previous_actions = [env.previous_action for env in envs]
        inputs = [np.array(observations), np.array(previous_actions)][: 1 + self.agent.takes_previous_action]
        return self.agent.execute(self._forward, inputs, xla=self.agent.use_xla)

    def _forward(self, inputs: Any) -> tf.Tensor:
        return self.agent.model(inputs if inputs[1:] else inputs[0])

    def load(self, vector: np.ndarray) -> None:
        if self._in_numpy:
            self._in_numpy.weights[:] = vector
        else:
            super().load(vector)


def actor_type(agent: ApeX) -> type[Actor]:
    return FastActor if type(agent) is ApeX and agent.devices.execution == "fast" else Actor
