"""What agents that learn action values share: a target network, and epsilon-greedy acting."""

from collections.abc import Callable
from typing import Any, ClassVar

import keras
import numpy as np

from tf2rl_ports.agents.base import Agent
from tf2rl_ports.policy.policy import EpsilonGreedy
from tf2rl_ports.rl.exploration import epsilon_greedy
from tf2rl_ports.rl.optimizers import Optimizer
from tf2rl_ports.rl.transitions import Transitions, as_arrays


class QLearning(Agent):
    """Learns from `Transitions`. `policy_outputs` must give one value for each action; by default it is `model`."""

    saved_in_order: ClassVar[tuple[str, ...]] = ("target", "optimizer")

    def __init__(
        self,
        model: keras.Model,
        optimizer: Optimizer | keras.Optimizer,
        *,
        target: keras.Model | None = None,
        target_period: int | None = 100,
        epsilon: float | Callable[[int], float] = 0.1,
        eval_epsilon: float = 0.0,
        **options: Any,
    ) -> None:
        """`target` is by default a copy of `model`. `target_period` counts updates; with None, call `sync_target`
        yourself. `epsilon` may be a function of `agent_steps`. `options` are those of `Agent`."""
        super().__init__(model, optimizer, **options)
        self.target, self.target_period = self.add_target(model, target), target_period
        self.action_rule, self._epsilon = EpsilonGreedy(eval_epsilon), epsilon

    @property
    def epsilon(self) -> float:
        """The chance of a random action now. Assigning to it replaces the schedule."""
        return self._epsilon(self.agent_steps) if callable(self._epsilon) else self._epsilon

    @epsilon.setter
    def epsilon(self, value: float | Callable[[int], float]) -> None:
        self._epsilon = value

    def explore(self, observation: Any, rng: np.random.Generator) -> int:
        action = epsilon_greedy(self.outputs(observation), self.epsilon, rng)
        self.agent_steps += 1
        return action

    def prepare(self, batch: Transitions) -> Any:
        batch = as_arrays(batch)
        return batch._replace(action=batch.action.astype(np.int32, copy=False).reshape(-1))
