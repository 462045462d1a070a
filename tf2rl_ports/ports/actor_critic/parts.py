"""The value losses, gradient clippings and optimizers that a configuration can choose."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf2rl_ports.agents.actor_critic import elementwise
from tf2rl_ports.rl.optimizers import Adam, Optimizer, RMSProp, clip_by_global_norm
from tf2rl_ports.training.optimizer_parts import keras_optimizer


def pairwise(values: tf.Tensor, returns: tf.Tensor, all_returns: tf.Tensor) -> tf.Tensor:
    """`sum_j (G[j] - V[i])^2`: the origin's broadcasting slip, which pulls each value to the mean return."""
    return tf.reduce_sum(tf.square(all_returns[None, :] - values[:, None]), axis=1)


def clip_by_average_norm(gradients: Sequence[tf.Tensor], limit: float) -> list[tf.Tensor]:
    """Holds each tensor's norm to `limit` times its number of elements, so it binds only on the smallest."""
    ceilings = [limit * gradient.shape.num_elements() for gradient in gradients]
    return [
        gradient * (ceiling / tf.maximum(tf.norm(gradient), ceiling))
        for gradient, ceiling in zip(gradients, ceilings, strict=True)
    ]


def rmsprop(variables: Sequence[tf.Variable], settings: Any) -> Optimizer:
    return RMSProp(
        variables,
        decay=settings.rms_decay,
        epsilon=settings.rms_epsilon,
        initial_mean_square=settings.initial_mean_square,
    )


OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "rmsprop": rmsprop,
    "adam": Adam,
    "keras_optimizer": keras_optimizer,
}
VALUE_LOSSES: dict[str, Callable[..., tf.Tensor]] = {"pairwise": pairwise, "elementwise": elementwise}
CLIPPINGS: dict[str, Callable[..., list[tf.Tensor]]] = {
    "average_norm": clip_by_average_norm,
    "global_norm": clip_by_global_norm,
}
