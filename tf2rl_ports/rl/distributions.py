"""What a network's policy parameters mean: how to draw an action from them, and how likely one was.

Actions are an agent's (see `Spaces`): flat, and counted from 0. NumPy draws them, since its generators can be saved.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tf2rl_ports.errors import RunFailure
from tf2rl_ports.rl import losses
from tf2rl_ports.rl.exploration import from_logits

Likelihood = Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
"""Parameters [N, P] and actions -> the actions' log-probabilities [N], and entropies [N]."""


def floored_softmax(logits: tf.Tensor, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The threaded originals' arithmetic, in which an action rarer than 1e-20 passes no gradient."""
    probabilities = tf.nn.softmax(logits)
    logs = tf.math.log(tf.clip_by_value(probabilities, 1e-20, 1.0))
    return losses.of_actions(logs, actions), -tf.reduce_sum(probabilities * logs, axis=-1)


def categorical(logits: tf.Tensor, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    distribution = _distributions().Categorical(_finite(logits))
    return distribution.log_prob(actions), distribution.entropy()


LIKELIHOODS: dict[str, Likelihood] = {"floored_softmax": floored_softmax, "categorical": categorical}


class Distribution(ABC):
    """`best` and `draw` make it an `ActionRule`."""

    width: int
    """How many numbers the network's policy head gives."""
    action_shape: tuple[int, ...]
    action_dtype = tf.int32

    @abstractmethod
    def likelihood(self, parameters: tf.Tensor, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """A `Likelihood`."""

    @abstractmethod
    def noise(self, batch_shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """The random numbers from which `from_noise` makes that many actions."""

    @abstractmethod
    def from_noise(self, parameters: Any, noise: Any, xp: Any = np) -> Any:
        """One action for each row of [..., P]. For tensors, `xp` is `tf.experimental.numpy`."""

    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.from_noise(parameters, self.noise(parameters.shape[:-1], rng))

    @abstractmethod
    def best(self, outputs: tf.Tensor) -> tf.Tensor: ...

    def playable(self, actions: Any, xp: Any = np) -> Any:
        """What the environment is sent for a sample."""
        return actions

    def draw(self, outputs: np.ndarray, rng: np.random.Generator) -> Any:
        return self.playable(self.sample(outputs, rng))


class Softmax(Distribution):
    """`Discrete` actions from logits."""

    def __init__(self, actions: int, likelihood: Likelihood = categorical) -> None:
        self.width, self.action_shape, self._likelihood = actions, (), likelihood

    def likelihood(self, parameters: tf.Tensor, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self._likelihood(parameters, actions)

    def noise(self, batch_shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.random((*batch_shape, 1))

    def from_noise(self, parameters: Any, noise: Any, xp: Any = np) -> Any:
        return from_logits(parameters, noise, xp)

    def best(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.argmax(outputs, axis=-1)

    def draw(self, outputs: np.ndarray, rng: np.random.Generator) -> int:
        return int(self.sample(outputs, rng))


class MultiSoftmax(Distribution):
    """`MultiDiscrete` actions: independent choices, whose logits lie side by side."""

    def __init__(self, sizes: np.ndarray) -> None:
        self._sizes = np.ravel(sizes).tolist()
        self.width, self.action_shape = sum(self._sizes), (len(self._sizes),)

    def likelihood(self, parameters: tf.Tensor, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        choices = map(categorical, tf.split(parameters, self._sizes, axis=-1), tf.unstack(actions, axis=-1))
        log_probabilities, entropies = zip(*choices, strict=True)
        return tf.add_n(log_probabilities), tf.add_n(entropies)

    def noise(self, batch_shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.random((len(self._sizes), *batch_shape, 1))

    def from_noise(self, parameters: Any, noise: Any, xp: Any = np) -> Any:
        bounds = itertools.pairwise(itertools.accumulate(self._sizes, initial=0))
        logits = [parameters[..., start:end] for start, end in bounds]
        choices = [from_logits(each, noise[index], xp) for index, each in enumerate(logits)]
        return xp.stack(choices, axis=-1)

    def best(self, outputs: tf.Tensor) -> tf.Tensor:
        choices = [tf.argmax(each, axis=-1) for each in tf.split(outputs, self._sizes, axis=-1)]
        return tf.stack(choices, axis=-1)


class Bernoulli(Distribution):
    """`MultiBinary` actions: independent switches, with one logit each."""

    def __init__(self, switches: int) -> None:
        self.width, self.action_shape = switches, (switches,)

    def likelihood(self, parameters: tf.Tensor, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        tfd = _distributions()
        distribution = tfd.Independent(tfd.Bernoulli(_finite(parameters)), 1)
        return distribution.log_prob(actions), distribution.entropy()

    def noise(self, batch_shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.logistic(size=(*batch_shape, self.width))

    def from_noise(self, parameters: Any, noise: Any, xp: Any = np) -> Any:
        return xp.asarray(noise < parameters, np.int64)

    def best(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.cast(outputs > 0, tf.int64)


class Gaussian(Distribution):
    """`Box` actions from means, then as many log deviations. A draw is learnt from whole, and played clipped."""

    action_dtype = tf.float32

    def __init__(self, box: gym.spaces.Box) -> None:
        self.width, self.action_shape = box.low.size, (box.low.size,)
        scaled = (box.bounded_below & box.bounded_above).ravel()
        self._low = np.where(scaled, -1, box.low.ravel()).astype(np.float32)
        self._high = np.where(scaled, 1, box.high.ravel()).astype(np.float32)

    def likelihood(self, parameters: tf.Tensor, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        means, log_deviations = tf.split(parameters, 2, axis=-1)
        tfd = _distributions()
        distribution = tfd.Independent(tfd.Normal(means, tf.exp(log_deviations)), 1)
        return distribution.log_prob(actions), distribution.entropy()

    def noise(self, batch_shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((*batch_shape, self.width), np.float32)

    def from_noise(self, parameters: Any, noise: Any, xp: Any = np) -> Any:
        return parameters[..., : self.width] + xp.exp(parameters[..., self.width :]) * noise

    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        actions = super().sample(parameters, rng)
        if not math.isfinite(actions.sum()):
            raise RunFailure("Training diverged: an action is NaN or infinite. Try a lower learning rate.")
        return actions

    def playable(self, actions: Any, xp: Any = np) -> Any:
        return xp.minimum(xp.maximum(actions, self._low), self._high)

    def best(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(outputs[:, : self.width], self._low, self._high)


def distribution_for(space: gym.Space, discrete_likelihood: Likelihood = categorical) -> Distribution:
    """For an environment's action space."""
    if isinstance(space, gym.spaces.Discrete):
        return Softmax(int(space.n), discrete_likelihood)
    if isinstance(space, gym.spaces.MultiDiscrete):
        return MultiSoftmax(space.nvec)
    if isinstance(space, gym.spaces.MultiBinary):
        return Bernoulli(int(np.prod(space.shape)))
    assert isinstance(space, gym.spaces.Box)
    if np.issubdtype(space.dtype, np.floating):
        return Gaussian(space)
    return MultiSoftmax(space.high.astype(np.int64) - space.low + 1)


def _finite(logits: tf.Tensor) -> tf.Tensor:
    """The same probabilities. A mask of -inf would make the entropy's gradient NaN."""
    return tf.clip_by_value(logits, -1e9, 1e9)


def _distributions() -> Any:
    # The import takes seconds, and only updates need it. It must not happen inside a trace.
    with tf.init_scope():
        from tensorflow_probability import distributions

    return distributions
