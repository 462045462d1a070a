"""The two ends of a new algorithm's network: its input, and a stochastic policy's head and LSTM."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.initializers import Constant

from tf2rl_ports.rl import encoders, layers


@keras.saving.register_keras_serializable("tf2rl_ports")
class WithLogDeviations(keras.Layer):
    """Means [N, D] -> [N, 2D]: the means, then their learnt log deviations, the same in all states."""

    def __init__(self, initial_deviation: float, mean_limit: float | None = None, **options: Any) -> None:
        super().__init__(**{"name": "gaussian", **options})
        self._start, self.mean_limit = math.log(initial_deviation), mean_limit

    def build(self, shape: Any) -> None:
        self.log_deviation = self.add_weight((shape[-1],), Constant(self._start), name="log_deviation")

    def call(self, means: tf.Tensor) -> tf.Tensor:
        # Far beyond the bounds all draws are played alike, so nothing would lead a mean back.
        if self.mean_limit:
            means = self.mean_limit * tf.nn.softsign(means / self.mean_limit)
        return tf.concat([means, tf.zeros_like(means) + self.log_deviation], axis=-1)


@keras.saving.register_keras_serializable("tf2rl_ports")
class Memory(keras.Layer):
    """An LSTM over rows that are T steps each of E environments, as in a `Rollout`.

    Features [E * T, F], its state [E, 2 * units] and `first` [E * T] -> outputs [E * T, units], and the last
    state. The weights and the arithmetic are those of Keras's LSTM, which cannot clear its state on the way.
    """

    def __init__(self, units: int, **options: Any) -> None:
        super().__init__(**{"name": "lstm", **options})
        self._units = units

    def build(self, features_shape: Any) -> None:
        units = self._units
        self.kernel = self.add_weight((features_shape[-1], 4 * units), "glorot_uniform", name="kernel")
        self.recurrent_kernel = self.add_weight((units, 4 * units), "orthogonal", name="recurrent_kernel")
        self.bias = self.add_weight((4 * units,), _forget_gate_open, name="bias")

    def compute_output_shape(self, features_shape: Any) -> tuple[Any, Any]:
        return (None, self._units), (None, 2 * self._units)

    def call(self, features: tf.Tensor, state: tf.Tensor, first: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        def step(state: tf.Tensor, inputs: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            output, cell = tf.split(state * inputs[1], 2, axis=-1)
            enter, keep, candidate, leave = tf.split(inputs[0] + output @ recurrent_kernel, 4, axis=-1)
            cell = tf.sigmoid(keep) * cell + tf.sigmoid(enter) * tf.tanh(candidate)
            return tf.concat([tf.sigmoid(leave) * tf.tanh(cell), cell], axis=-1)

        def by_step(rows: tf.Tensor) -> tf.Tensor:
            return tf.transpose(tf.reshape(rows, (environments, -1, rows.shape[-1])), (1, 0, 2))

        environments = state.shape[0] or tf.shape(state)[0]
        recurrent_kernel = tf.convert_to_tensor(self.recurrent_kernel)
        inputs = (tf.matmul(features, self.kernel) + self.bias, 1 - first[:, None])
        if features.shape[0] and features.shape[0] == state.shape[0]:
            state = step(state, inputs)
            return state[:, : self._units], state
        states = tf.scan(step, tuple(map(by_step, inputs)), state)
        return tf.reshape(tf.transpose(states[..., : self._units], (1, 0, 2)), (-1, self._units)), states[-1]


def _forget_gate_open(shape: tuple[int], dtype: Any = None) -> np.ndarray:
    return np.repeat(np.array([0, 1, 0, 0], np.float32), shape[0] // 4)


def memory_size(model: keras.Model) -> int:
    """The width of a recurrent network's state, and 0 for any other."""
    inputs = model.inputs if isinstance(model, keras.Function) else []
    return inputs[1].shape[-1] if len(inputs) == 3 else 0


def with_memory(observation: Any, features: Any, units: int | None) -> tuple[Any, Any, list[Any]]:
    """A model's inputs, the features after an LSTM of `units` if there is to be one, and the further outputs."""
    if not units:
        return observation, features, []
    inputs = [observation, keras.Input((2 * units,), name="memory"), keras.Input((), name="first")]
    features, memory = Memory(units)(features, *inputs[1:])
    return inputs, features, [memory]


def encoded_input(spaces: Any) -> tuple[Any, Any]:
    """A model's input for any observation, and its features [B, N]: scaled, normalised if that is asked for, and
    with each image through convolutions of its own."""
    observation, features = layers.observation_input(spaces.observation)
    return observation, encoders.encode([features])


def policy_head(features: Any, spaces: Any, initial_deviation: float = 1.0, **dense: Any) -> Any:
    """The policy's parameters for any action space: logits, or a Gaussian's means and learnt log deviations."""
    outputs = keras.layers.Dense(spaces.action_size, name="policy", **dense)(features)
    return WithLogDeviations(initial_deviation)(outputs) if spaces.continuous else outputs


def users_policy_network(
    build: Callable[..., Any], spaces: Any, initial_deviation: float, mean_limit: float | None = None
) -> keras.Model:
    """A user's network gives logits or means, and a value. A Gaussian's deviations are added here."""
    own = layers.users_network(build, spaces.observation, spaces.action_size, [spaces.action_size, 1])
    policy, value = own.outputs
    policy = WithLogDeviations(initial_deviation, mean_limit)(policy) if spaces.continuous else policy
    return keras.Model(own.inputs[0], (policy, value))
