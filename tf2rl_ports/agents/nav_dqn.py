"""Target-driven Q-learning, in the asynchronous manner of Mnih et al. (2016): its loss, and how it acts."""

from typing import Any, Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Agent, Metrics
from tf2rl_ports.agents.nav_observations import Observation, as_arrays, as_batch
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.exploration import epsilon_greedy
from tf2rl_ports.rl.losses import of_actions, q_learning_target
from tf2rl_ports.rl.optimizers import Optimizer


class WeightedTransitions(NamedTuple):
    """`Transitions`, with how much each row's loss counts. `update` takes either."""

    observation: Any
    action: Any
    reward: Any
    next_observation: Any
    discount: Any
    weight: Any = None


class NavDQN(Agent):
    """`model` maps a dict of `history`, `target` and `scene` to Q values [B, 4], bare or in a list of one.

    `self.target` is the target network, by default a copy. The observation's `target` is the goal's view.
    """

    saved_in_order = ("target", "optimizer")

    def loss(self, batch: WeightedTransitions) -> tuple[tf.Tensor, Metrics]:
        """`loss_scale * (r + discount * max_a' Q_target(s', a', g) - Q(s, a, g))^2`"""
        next_q = _only(self.target(batch.next_observation))
        td_target = q_learning_target(batch.reward, batch.discount, next_q)
        q = _only(self.model(batch.observation, training=True))
        td_losses = self.loss_scale * tf.square(td_target - of_actions(q, batch.action))
        return td_losses, {"td_loss": td_losses, "td_target": td_target, "q": q}

    def weighted_loss(self, batch: WeightedTransitions) -> tuple[tf.Tensor, Metrics]:
        losses, metrics = self.loss(batch)
        return batch.weight * losses, metrics

    def learn(self, batch: WeightedTransitions, learning_rate: tf.Tensor) -> Metrics:
        return self.minimize(self.weighted_loss, batch, self.optimizer, learning_rate)

    def choose(self, observation: Observation, rng: np.random.Generator | None) -> int:
        if rng is None:
            return int(self.q_values(observation).argmax())
        return epsilon_greedy(self.q_values(observation), self.epsilon, rng)

    def q_values(self, observation: Observation) -> np.ndarray:
        return _only(self.outputs(observation))

    def reset_targets(self) -> None:
        weights.blend_into(self.target, self.model)

    def sync_target(self) -> None:
        """The origin copies only the heads, and leaves the target's trunk as it was drawn."""
        if self.synced_layers == "all":
            self.reset_targets()
        else:
            for copy, original in zip(
                *map(tf.nest.flatten, (self.target.heads, self.model.heads)), strict=True
            ):
                weights.blend_into(copy, original)

    def __init__(
        self,
        model: keras.Model,
        optimizer: Optimizer | keras.Optimizer,
        *,
        target: keras.Model | None = None,
        loss_scale: float = 1.0,
        epsilon: float = 0.1,
        synced_layers: Literal["head", "all"] = "all",
        target_period: int | None = 100,
        **options: Any,
    ) -> None:
        """`target_period` counts updates; with None, call `sync_target` yourself. `options` are `Agent`'s."""
        super().__init__(model, optimizer, **options)
        self.target = weights.copy_of(model) if target is None else target
        self.loss_scale, self.epsilon = loss_scale, epsilon
        self.synced_layers, self.target_period = synced_layers, target_period

    def prepare(self, batch: Any) -> WeightedTransitions:
        batch = WeightedTransitions(*batch)
        return as_arrays(
            batch._replace(
                observation=as_batch(batch.observation),
                next_observation=as_batch(batch.next_observation),
                weight=np.ones(len(batch.action)) if batch.weight is None else batch.weight,
            )
        )


def _only(outputs: Any) -> Any:
    return outputs[0] if isinstance(outputs, list | tuple) else outputs
