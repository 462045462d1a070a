"""Target-driven Q-learning, in the asynchronous manner of Mnih et al. (2016)."""

from typing import Any, Literal

import keras
import tensorflow as tf

from tf2rl_ports.agents.base import Metrics
from tf2rl_ports.agents.nav_observations import as_arrays
from tf2rl_ports.agents.q_learning import QLearning
from tf2rl_ports.rl.losses import of_actions, q_learning_target
from tf2rl_ports.rl.optimizers import Optimizer
from tf2rl_ports.rl.transitions import Transitions
from tf2rl_ports.rl.weights import blend_into


class NavDQN(QLearning):
    """`model` maps a dict of `history`, `target` and `scene` to Q values [B, 4], bare or in a list of one.

    `self.target` is the target network. The observation's `target` is the goal's view.
    """

    saved_in_order = ("optimizer",)  # Each worker of a run has a target of its own, which is saved by name.

    def __init__(
        self,
        model: keras.Model,
        optimizer: Optimizer | keras.Optimizer,
        *,
        loss_scale: float = 1.0,
        synced_layers: Literal["head", "all"] = "all",
        **options: Any,
    ) -> None:
        """`options` are those of `QLearning`."""
        super().__init__(model, optimizer, **options)
        self.loss_scale, self.synced_layers = loss_scale, synced_layers

    def loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """`loss_scale * (r + discount * max_a' Q_target(s', a', g) - Q(s, a, g))^2`"""
        (next_q,) = tf.nest.flatten(self.target(batch.next_observation))
        td_target = q_learning_target(batch.reward, batch.discount, next_q)
        (q,) = tf.nest.flatten(self.model(batch.observation, training=True))
        errors = td_target - of_actions(q, batch.action)
        td_losses = self.loss_scale * tf.square(errors)
        return td_losses, {"td_loss": td_losses, "td_error": tf.abs(errors), "td_target": td_target, "q": q}

    def policy_outputs(self, observations: Any) -> tf.Tensor:
        return tf.nest.flatten(self.model(observations))[0]

    def prepare(self, batch: Any) -> Any:
        return as_arrays(batch if hasattr(batch, "_fields") else Transitions(*batch))

    def move_targets(self) -> None:
        """The origin copies only the heads, and leaves the target's trunk as it was drawn."""
        if self.synced_layers == "all":
            super().move_targets()
        else:
            for old, new in zip(*map(tf.nest.flatten, (self.target.heads, self.model.heads)), strict=True):
                blend_into(old, new, self.tau)
