"""Deep Q-learning (Mnih et al. 2015)."""

from collections.abc import Callable
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Metrics
from tf2rl_ports.agents.q_learning import QLearning
from tf2rl_ports.rl import losses
from tf2rl_ports.rl.exploration import boltzmann
from tf2rl_ports.rl.optimizers import Optimizer
from tf2rl_ports.rl.transitions import Transitions


class DQN(QLearning):
    """`model` maps observations to one value for each action."""

    def __init__(
        self,
        model: keras.Model,
        optimizer: Optimizer | keras.Optimizer,
        *,
        error_loss: Callable[[tf.Tensor], tf.Tensor] = losses.huber,
        double_q: bool = False,
        exploration: Literal["epsilon_greedy", "boltzmann"] = "epsilon_greedy",
        **options: Any,
    ) -> None:
        """`options` are those of `QLearning`."""
        super().__init__(model, optimizer, **options)
        self.error_loss, self.double_q, self.exploration = error_loss, double_q, exploration

    def loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """`error_loss(r + discount * max_a' Q_target(s', a') - Q(s, a))`"""
        next_q = self.target(batch.next_observation)
        # In double Q-learning the online network picks the action, and the target values it.
        chooser = self.model(batch.next_observation) if self.double_q else next_q
        td_target = losses.q_learning_target(batch.reward, batch.discount, next_q, chooser)

        q = self.model(batch.observation, training=True)
        errors = td_target - losses.of_actions(q, batch.action)
        td_losses = self.error_loss(errors)
        metrics = {"td_loss": td_losses, "td_error": tf.abs(errors), "td_target": td_target}
        return td_losses, {**metrics, "q": losses.without_masks(q), "next_q": losses.without_masks(next_q)}

    def explore(self, observation: Any, rng: np.random.Generator) -> int:
        if self.exploration == "boltzmann":
            return boltzmann(self.outputs(observation), rng)
        return super().explore(observation, rng)
