"""The losses, optimizers and wrappers that a DQN configuration can choose."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple, SupportsFloat

import gymnasium as gym
import tensorflow as tf

from tf2rl_ports.envs import wrappers
from tf2rl_ports.quantities import Fault, NonNegative
from tf2rl_ports.rl import losses
from tf2rl_ports.rl.optimizers import Adam, Optimizer, RMSProp
from tf2rl_ports.training.optimizer_parts import keras_optimizer

Reduction = Literal["mean", "sum"]


class Loss(NamedTuple):
    """The gradient is that of the batch's `reduction`; the logged loss is always the mean."""

    of_error: Callable[[tf.Tensor], tf.Tensor]
    reduction: Reduction


def huber_loss(*, reduction: Reduction = "mean") -> Loss:
    """Squared up to an error of 1, and linear beyond.

    reduction: Whether the gradient is that of the batch's mean loss or of its sum.
    """
    return Loss(losses.huber, reduction)


def mean_squared_error() -> Loss:
    return Loss(losses.squared, "mean")


def rmsprop(
    variables: Sequence[tf.Variable], settings: Any, *, initial_mean_square: NonNegative = 0.0
) -> Optimizer:
    """TensorFlow 1's, with the port's `decay`, `momentum`, `epsilon` and `centered`.

    initial_mean_square: Where the running mean squares start.
    """
    return RMSProp(
        variables,
        decay=settings.decay,
        momentum=settings.momentum,
        epsilon=settings.epsilon,
        centered=settings.centered,
        initial_mean_square=initial_mean_square,
    )


def positional_adam(variables: Sequence[tf.Variable], settings: Any) -> Optimizer:
    """The origin hands RMSProp's constants to any optimizer by position, so they become Adam's betas."""
    return Adam(variables, beta1=settings.decay, beta2=settings.momentum, epsilon=settings.epsilon)


class PenaliseLastStep(gym.Wrapper):
    """The episodic variant's -1 for an episode's last step.

    at_time_limit: Whether an episode that reaches its time limit is penalised too.
    """

    def __init__(self, env: gym.Env, *, at_time_limit: Annotated[bool, Fault(True)] = False) -> None:
        super().__init__(env)
        self._at_time_limit = at_time_limit

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        penalised = terminated or (truncated and self._at_time_limit)
        return observation, -1.0 if penalised else reward, terminated, truncated, info


LOSSES: dict[str, Callable[..., Loss]] = {
    "huber_loss": huber_loss,
    "mean_squared_error": mean_squared_error,
    "MSE": mean_squared_error,
    "tf.losses.huber_loss": huber_loss,
    "tf.losses.mean_squared_error": mean_squared_error,
}
OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "rmsprop": rmsprop,
    "adam": Adam,
    "keras_optimizer": keras_optimizer,
    "tf.train.RMSPropOptimizer": rmsprop,
    "tf.train.AdamOptimizer": positional_adam,
}
WRAPPERS: dict[str, Callable[..., gym.Env]] = {
    **wrappers.WRAPPERS,
    "penalise_last_step": PenaliseLastStep,
}
