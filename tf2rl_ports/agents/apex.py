"""Ape-X's agent (Horgan et al. 2018): double Q-learning on n-step returns, weighted by importance."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Metrics
from tf2rl_ports.agents.q_learning import QLearning
from tf2rl_ports.errors import logger
from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.rl import losses
from tf2rl_ports.rl.optimizers import Optimizer
from tf2rl_ports.rl.transitions import Transitions, WeightedTransitions


class ApeX(QLearning):
    """`model` maps observations to one value for each action.

    The origin's network has the previous action as a second input. An observation may then be a dict of
    "observation" and "previous_action". In a batch it is a list of both, which `model` takes as it is.
    """

    details: tuple[str, ...] = ("td_error",)

    def __init__(self, model: keras.Model, optimizer: Optimizer | keras.Optimizer, **options: Any) -> None:
        """An actor sets `epsilon` for each environment. `options` are those of `QLearning`."""
        super().__init__(model, optimizer, **options)
        self.previous_action, self.takes_previous_action = 0, len(getattr(model, "inputs", ())) == 2

    def loss(self, batch: WeightedTransitions) -> tuple[tf.Tensor, Metrics]:
        """The squared TD error. "td_error" becomes the rows' new priorities."""
        errors = self.td_errors(batch, training=True)
        return tf.square(errors), {"td_error": tf.abs(errors)}

    def td_errors(self, batch: WeightedTransitions, training: bool = False) -> tf.Tensor:
        """`r + discount * Q_target(s', argmax_a' Q(s', a')) - Q(s, a)`, where s' lies n steps on."""
        next_q, chooser = self.target(batch.next_observation), self.model(batch.next_observation)
        td_target = losses.q_learning_target(batch.reward, batch.discount, next_q, chooser)
        return td_target - losses.of_actions(self.model(batch.observation, training=training), batch.action)

    def learn(self, batch: WeightedTransitions, learning_rate: tf.Tensor) -> Metrics:
        """`minimize` applies the importance weights. A loss that gives no "td_error" gets the usual one."""

        def loss(rows: WeightedTransitions) -> tuple[tf.Tensor, Metrics]:
            row_losses, metrics = self.loss(rows)
            if "td_error" not in metrics:
                metrics = {**metrics, "td_error": tf.abs(self.td_errors(rows))}
            return row_losses, metrics

        return self.minimize(loss, batch, self.optimizer, learning_rate)

    def priorities(self, batch: WeightedTransitions | Transitions) -> np.ndarray:
        """The absolute TD errors of new transitions."""
        return np.abs(self.execute(self._td_errors, self.prepared(batch), xla=self.use_xla))

    def policy_outputs(self, observations: Any) -> tf.Tensor:
        if isinstance(observations, dict):
            observations = [observations["observation"], tf.cast(observations["previous_action"], tf.int32)]
        return self.model(observations)

    def inputs_for(self, observation: Any, previous_action: Any) -> Any:
        """What `policy_outputs` takes, from one of each or from a batch of each."""
        inputs = {"observation": np.asarray(observation), "previous_action": np.asarray(previous_action)}
        return inputs if self.takes_previous_action else inputs["observation"]

    def outputs(self, observation: Any) -> np.ndarray:
        """Unless the observation has its own, the previous action is the last one chosen."""
        if isinstance(observation, dict):
            return super().outputs(self.inputs_for(**observation))
        return super().outputs(self.inputs_for(observation, self.previous_action))

    def as_policy(self) -> Policy:
        assert self.spaces
        spaces = self.spaces.with_previous_action() if self.takes_previous_action else self.spaces
        return Policy(self.model, spaces, self.action_rule, self.policy_outputs)

    def choose(self, observation: Any, rng: np.random.Generator | None) -> int:
        self.previous_action = int(super().choose(observation, rng))
        return self.previous_action

    def reset(self) -> None:
        self.previous_action = 0

    def prepare(self, batch: Any) -> WeightedTransitions:
        """Without importance weights, all rows count alike."""
        now, then = (each["observation"] if isinstance(each, dict) else each for each in (batch[0], batch[3]))
        importance = np.asarray(getattr(batch, "importance", np.ones(len(batch[1]))), np.float32)
        rows = super().prepare(WeightedTransitions(now, batch[1], batch[2], then, batch[4], importance))  # type: ignore[arg-type]
        if not self.takes_previous_action:
            return rows
        if not isinstance(batch[0], dict):
            _tell_of_unknown_previous_actions()
        before = batch[0]["previous_action"] if isinstance(batch[0], dict) else np.zeros_like(rows.action)
        after = batch[3]["previous_action"] if isinstance(batch[3], dict) else rows.action
        return rows._replace(
            observation=[rows.observation, np.asarray(before, np.int32)],
            next_observation=[rows.next_observation, np.asarray(after, np.int32)],
        )

    def _td_errors(self, batch: WeightedTransitions) -> tf.Tensor:
        with self.faster_passes():
            return self.td_errors(batch)


@functools.cache
def _tell_of_unknown_previous_actions() -> None:
    logger.warning(
        "This network also takes the previous action, which these transitions lack, so it is given 0. Make each "
        "observation a dict of 'observation' and 'previous_action', or bind apex.previous_action_units = None."
    )
