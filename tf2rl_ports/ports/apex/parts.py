"""The exploration rules and optimizers that an Ape-X configuration can choose."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf2rl_ports.quantities import Decay, Fraction, NonNegative, Positive
from tf2rl_ports.rl.optimizers import Adam, Optimizer, RMSProp
from tf2rl_ports.training.optimizer_parts import keras_optimizer


def episodic_epsilon(index: int, num_actors: int, games: int, *, rate: NonNegative = 0.05) -> float:
    """The origin's: every actor explores less with each game that it finishes, with no floor.

    rate: Epsilon is 1 / (1 + rate * finished episodes).
    """
    return 1 / (1 + rate * games)


def fixed_epsilon(
    index: int, num_actors: int, games: int, *, base: Fraction = 0.4, spread: NonNegative = 7.0
) -> float:
    """The paper's: from `base` for the first actor down to `base^(1 + spread)` for the last.

    base: The first actor's epsilon.
    spread: The last actor's epsilon is base^(1 + spread).
    """
    return base ** (1 + spread * index / max(num_actors - 1, 1))


def centered_rmsprop(
    variables: Sequence[tf.Variable], *, decay: Decay = 0.95, epsilon: Positive = 1.5e-7
) -> Optimizer:
    """The paper's optimizer.

    decay: The decay of the mean gradient and the mean square.
    epsilon: What is added inside the root.
    """
    return RMSProp(variables, decay=decay, epsilon=epsilon, centered=True)


EXPLORATION: dict[str, Callable[..., float]] = {
    "episodic_epsilon": episodic_epsilon,
    "fixed_epsilon": fixed_epsilon,
}
OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "adam": Adam,
    "centered_rmsprop": centered_rmsprop,
    "keras_optimizer": keras_optimizer,
}
