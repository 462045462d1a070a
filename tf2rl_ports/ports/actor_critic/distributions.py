"""What a network's policy parameters mean: how to draw an action from them, and how likely one was."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import RunFailure
from tf2rl_ports.rl import losses
from tf2rl_ports.rl.exploration import sample_categorical

Likelihood = Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
"""Parameters [N, P] and actions -> the actions' log-probabilities [N], and entropies [N]."""


def floored_softmax(logits: tf.Tensor, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The origin's arithmetic, in which an action rarer than 1e-20 passes no gradient."""
    probabilities = tf.nn.softmax(logits)
    logs = losses.floored_log(probabilities)
    return losses.of_actions(logs, actions), -tf.reduce_sum(probabilities * logs, axis=-1)


def categorical(logits: tf.Tensor, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    distribution = _distributions().Categorical(logits)
    return distribution.log_prob(actions), distribution.entropy()


LIKELIHOODS: dict[str, Likelihood] = {"floored_softmax": floored_softmax, "categorical": categorical}


class Softmax:
    """Discrete actions from logits. `best` and `draw` make it an `ActionRule`."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood

    def action_spec(self, rows: int | None) -> tf.TensorSpec:
        return tf.TensorSpec([rows], tf.int32)

    def sample(self, logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return sample_categorical(np.exp(logits - logits.max(axis=-1, keepdims=True)), rng)

    def playable(self, actions: np.ndarray) -> np.ndarray:
        return actions

    def best(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.argmax(outputs, axis=-1)

    def draw(self, outputs: np.ndarray, rng: np.random.Generator) -> int:
        return int(self.sample(outputs, rng))


class Gaussian:
    """Continuous actions from means and log deviations. A draw is learnt from whole, and played clipped."""

    def __init__(self, spaces: Spaces) -> None:
        box, self._size = spaces.action, spaces.action_size
        scaled = (box.bounded_below & box.bounded_above).ravel()
        self._low = np.where(scaled, -1, box.low.ravel()).astype(np.float32)
        self._high = np.where(scaled, 1, box.high.ravel()).astype(np.float32)

    def action_spec(self, rows: int | None) -> tf.TensorSpec:
        return tf.TensorSpec([rows, self._size])

    def likelihood(self, parameters: tf.Tensor, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        means, log_deviations = tf.split(parameters, 2, axis=-1)
        tfd = _distributions()
        distribution = tfd.Independent(tfd.Normal(means, tf.exp(log_deviations)), 1)
        return distribution.log_prob(actions), distribution.entropy()

    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        means, log_deviations = parameters[..., : self._size], parameters[..., self._size :]
        actions = means + np.exp(log_deviations) * rng.standard_normal(means.shape, np.float32)
        if not np.isfinite(actions).all():
            raise RunFailure("Training diverged: an action is NaN or infinite. Try a lower learning rate.")
        return actions

    def playable(self, actions: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(actions, self._low), self._high)

    def best(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(outputs[:, : self._size], self._low, self._high)

    def draw(self, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.playable(self.sample(outputs, rng))


def distribution_for(spaces: Spaces, discrete_likelihood: Likelihood) -> Softmax | Gaussian:
    return Softmax(discrete_likelihood) if spaces.discrete else Gaussian(spaces)


def _distributions() -> Any:
    # The import takes seconds, and only updates need it. It must not happen inside a trace.
    with tf.init_scope():
        from tensorflow_probability import distributions

    return distributions
