"""The target-driven actor-critic of Zhu et al. (2017): its loss, and how it acts."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Agent, Metrics
from tf2rl_ports.agents.nav_observations import Observation, as_arrays, as_batch
from tf2rl_ports.rl.distributions import floored_softmax
from tf2rl_ports.rl.exploration import sample_categorical
from tf2rl_ports.rl.losses import policy_gradient
from tf2rl_ports.rl.optimizers import Optimizer


class Rollout(NamedTuple):
    """One row for each step."""

    observation: Any
    action: Any
    returns: Any
    """The discounted rewards from that step on, with the value of the state after the last."""


class NavA3C(Agent):
    """`model` maps a dict of `history`, `target` and `scene` to the policy's logits [B, 4] and values [B, 1]."""

    rows_vary = True

    def loss(self, batch: Rollout) -> tuple[tf.Tensor, Metrics]:
        """`-log p(a) * (R - V) - beta * entropy + (R - V)^2 / 4`"""
        logits, values = self.model(batch.observation, training=True)
        advantages = batch.returns - values[:, 0]
        log_probabilities, entropies = floored_softmax(logits, batch.action)
        policy_losses = policy_gradient(log_probabilities, advantages, entropies, self.entropy_beta)
        value_losses = 0.25 * tf.square(advantages)
        return policy_losses + value_losses, {
            "policy_loss": policy_losses,
            "value_loss": value_losses,
            "entropy": entropies,
            "return": batch.returns,
            "advantage": advantages,
        }

    def choose(self, observation: Observation, rng: np.random.Generator | None) -> int:
        policy, self.latest_value = self.policy_and_value(observation)
        return int(policy.argmax() if rng is None else sample_categorical(policy, rng))

    def policy_and_value(self, observation: Observation) -> tuple[np.ndarray, float]:
        logits, value = self.outputs(observation)
        odds = np.exp(logits - logits.max())
        return odds / odds.sum(), float(value[0])

    def __init__(
        self,
        model: keras.Model,
        optimizer: Optimizer | keras.Optimizer,
        *,
        entropy_beta: float = 0.01,
        **options: Any,
    ) -> None:
        """`options` are those of `Agent`. As in the origin, a rollout's losses are summed unless they say not."""
        super().__init__(model, optimizer, **{"reduction": "sum", **options})
        self.entropy_beta, self.latest_value = entropy_beta, 0.0

    def prepare(self, batch: Rollout) -> Rollout:
        return as_arrays(Rollout(as_batch(batch[0]), *batch[1:3]))
