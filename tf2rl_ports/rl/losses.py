"""Per-example losses, targets and metrics. The caller reduces them, so that sum versus mean is visible there."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf2rl_ports.errors import BadInput


def huber(error: tf.Tensor) -> tf.Tensor:
    """`error^2 / 2` within 1 of zero, and `|error| - 1/2` beyond."""
    size = tf.abs(error)
    return tf.where(size <= 1.0, 0.5 * tf.square(error), size - 0.5)


def of_actions(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """`values[b, actions[b]]`, from [B, A] and [B]. It compiles better than a gather, and passes over -inf."""
    chosen = tf.one_hot(actions, values.shape[-1], on_value=True, off_value=False)
    return tf.reduce_sum(tf.where(chosen, values, 0.0), axis=-1)


def without_masks(values: tf.Tensor) -> tf.Tensor:
    """For logs: in [B, A], each -inf becomes the mean of its row's other values."""
    allowed = values > -float("inf")
    total, count = (tf.reduce_sum(tf.where(allowed, each, 0.0), -1, keepdims=True) for each in (values, 1.0))
    return tf.where(allowed, values, tf.math.divide_no_nan(total, count))


def q_learning_target(
    reward: tf.Tensor, discount: tf.Tensor, next_q: tf.Tensor, next_q_chooser: tf.Tensor | None = None
) -> tf.Tensor:
    """`reward + discount * next_q[best action]`, without gradient. [B], [B], [B, A] -> [B].

    With `next_q_chooser`, those values pick the action: double Q-learning (van Hasselt et al. 2016).
    """
    best = tf.argmax(next_q if next_q_chooser is None else next_q_chooser, axis=-1)
    # After the last step a network may mask every action.
    return tf.stop_gradient(reward + tf.math.multiply_no_nan(of_actions(next_q, best), discount))


def policy_gradient(
    log_probabilities: tf.Tensor, advantages: tf.Tensor, entropies: tf.Tensor, entropy_weight: float
) -> tf.Tensor:
    """`-log p(action) * advantage - entropy_weight * entropy` (Mnih et al. 2016). All [B].

    No gradient passes through the advantages. `distributions` has the log-probabilities and entropies.
    """
    return -(log_probabilities * tf.stop_gradient(advantages) + entropy_weight * entropies)


def penalty_of(networks: Sequence[keras.Layer], rows: tf.Tensor) -> tf.Tensor | float:
    """The sum of the networks' `losses`, after a pass on so many rows. Activity counts as its mean over them."""
    inner = {id(layer): layer for each in networks for layer in each._flatten_layers(include_self=False)}
    regularized = [layer for layer in (*networks, *inner.values()) if layer.activity_regularizer]
    summed = {id(loss) for layer in regularized if _sums_activity() for loss in layer._get_own_losses()}
    found = [loss for network in networks if id(network) not in inner for loss in network.losses]
    sums = {id(loss): tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in found}
    return sum(total / rows if key in summed else total for key, total in sums.items())


@functools.cache
def _sums_activity() -> bool:
    """Keras 3.13 sums an activity regularizer over the batch, and later releases take the mean."""
    with tf.init_scope():
        layer = keras.layers.ActivityRegularization(l1=1.0, dtype="float32")
        layer(tf.ones([2, 1]))
        return float(layer.losses[0]) == 2


def stacked_means(metrics: dict[str, tf.Tensor]) -> tuple[tuple[str, ...], tf.Tensor]:
    """The names, and the means as one vector, since each output of a compiled call has a cost."""
    if "loss" not in (metrics or {}):
        raise BadInput(
            'An agent\'s `learn` must return the metrics that `minimize` gives, with their "loss".'
        )
    names = tuple(name for name, value in metrics.items() if not tf.nest.is_nested(value))
    return names, tf.stack([tf.reduce_mean(tf.cast(metrics[name], tf.float32)) for name in names])


def require_one_for_each_row(losses: tf.Tensor, rows: tf.Tensor) -> None:
    if not losses.shape.is_compatible_with(rows.shape[:1]):
        raise ValueError(f"A loss must be one number for each row, not of shape {losses.shape}.")


def by_row(metric: Any, rows: tf.Tensor) -> tf.Tensor:
    """A single number is repeated for each row, so that the replicas' rows can be joined."""
    metric = tf.convert_to_tensor(metric)
    return metric if metric.shape.rank else tf.broadcast_to(metric, tf.shape(rows))
