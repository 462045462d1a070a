"""What SAC and TD3 share: two critics, of which the lower target counts, and noise that comes with the batch."""

from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Agent
from tf2rl_ports.rl.optimizers import Optimizer, as_optimizer
from tf2rl_ports.rl.transitions import Transitions, as_arrays


class NoisyTransitions(NamedTuple):
    observation: Any
    action: Any
    reward: Any
    next_observation: Any
    discount: Any
    noise: Any
    """Standard normal, [B, draws, action size]."""
    importance: Any = ()


class TwinCritics(Agent):
    """`model` is the actor. `critics` maps `[observation, action]` to a list of two values [B, 1]."""

    saved_in_order = ("critics", "target_critics", "optimizer", "critic_optimizer")
    draws: ClassVar[int] = 1

    def __init__(
        self,
        model: keras.Model,
        optimizer: Optimizer | keras.Optimizer,
        critics: keras.Model,
        critic_optimizer: Optimizer | keras.Optimizer,
        *,
        critic_learning_rate: float | None = None,
        tau: float = 0.005,
        **options: Any,
    ) -> None:
        """`options` are those of `Agent`, whose rate is the actor's."""
        super().__init__(model, optimizer, tau=tau, **options)
        self.actor, self.critics, self.target_critics = model, critics, self.add_target(critics)
        self.critic_optimizer = as_optimizer(critic_optimizer, critics, critic_learning_rate)
        self.critic_learning_rate = critic_learning_rate or 0.0

    def lower_value(self, critics: keras.Model, observation: Any, action: tf.Tensor) -> tf.Tensor:
        return tf.minimum(*critics([observation, action]))[:, 0]

    def critic_errors(
        self, batch: NoisyTransitions, next_value: tf.Tensor
    ) -> tuple[Any, Any, dict[str, Any]]:
        """Each critic's error from `r + discount * next_value`, and metrics."""
        td_target = tf.stop_gradient(batch.reward + batch.discount * next_value)
        q1, q2 = (each[:, 0] for each in self.critics([batch.observation, batch.action], training=True))
        metrics = {"td_error": tf.abs(td_target - q1), "td_target": td_target, "q1": q1, "q2": q2}
        return td_target - q1, td_target - q2, metrics

    def prepare(self, batch: Transitions) -> NoisyTransitions:
        """Drawn here and not in the loss, the noise is the same on any number of devices and after a resume."""
        batch = as_arrays(batch)
        actions = batch.action.astype(np.float32, copy=False).reshape(len(batch.action), -1)
        noise = self.rng.standard_normal((len(actions), self.draws, actions.shape[1]), np.float32)
        return NoisyTransitions(**batch._replace(action=actions)._asdict(), noise=noise)
