"""The siamese network: a trunk that all scenes share, and a head for each scene."""

import functools
import operator
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.ports.navigation.scenes.scene import FEATURES

Initializer = Callable[[int, int, np.random.Generator], tuple[np.ndarray, np.ndarray]]
"""(inputs, units, rng) -> a kernel [units, inputs] and a bias."""


def fan_in_uniform(inputs: int, units: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Kernel and bias uniform within 1 / sqrt(inputs)."""
    bound = inputs**-0.5
    return rng.uniform(-bound, bound, (units, inputs)), rng.uniform(-bound, bound, units)


def wide_normal(inputs: int, units: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The heads of nav_dqn's origin: a deviation of 0.3 whatever the fan-in, and biases of 0.1."""
    return rng.normal(0.0, 0.3, (units, inputs)), np.full(units, 0.1)


INITIALIZERS = {"fan_in_uniform": fan_in_uniform, "wide_normal": wide_normal}


@dataclass(frozen=True)
class Architecture:
    history_length: int
    width: int
    head_width: int
    outputs: Sequence[tuple[str, int]]
    centred: bool = False
    """Subtracts each input's mean. Features are never negative, so that mean makes all views look alike."""


class TransposedDense(keras.layers.EinsumDense):
    """Its kernel is [units, inputs]. Acting multiplies one row by it, which XLA does fastest in this layout."""

    def __init__(
        self, inputs: int, units: int, draw: Initializer, rng: np.random.Generator, name: str
    ) -> None:
        # Drawn only when Keras asks, so that the check of a network's size allocates nothing.
        drawn = functools.cache(lambda: list(draw(inputs, units, rng)))

        def take(shape: Any, dtype: str) -> np.ndarray:
            return drawn().pop(0).astype(dtype)

        super().__init__(
            "bi,ui->bu", units, bias_axes="u", kernel_initializer=take, bias_initializer=take, name=name
        )
        self.build((None, inputs))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """Keras's `einsum` would write out the kernel's transpose in every call."""
        return tf.matmul(inputs, self.kernel, transpose_b=True) + self.bias


@keras.saving.register_keras_serializable("tf2rl_ports")
class Network(keras.Model):
    """Maps batches of `history`, `target` and `scene` to the outputs of each row's own head.

    One with a single head, such as a worker's, pays no heed to `scene`.
    """

    def __init__(
        self, architecture: Architecture, trunk: Sequence[keras.Layer], heads: list[list[keras.Layer]]
    ) -> None:
        super().__init__(name="navigation")
        self.architecture, (self.siamese, self.fusion), self.heads = architecture, trunk, heads
        self.built = True

    @classmethod
    def drawn(
        cls, shape: Architecture, scenes: int, rng: np.random.Generator, of_heads: Initializer
    ) -> "Network":
        inputs = FEATURES * shape.history_length
        siamese = TransposedDense(inputs, shape.width, fan_in_uniform, rng, "siamese")
        fusion = TransposedDense(2 * shape.width, shape.width, fan_in_uniform, rng, "fusion")
        sizes = {"hidden": (shape.width, shape.head_width)}
        sizes |= {name: (shape.head_width, units) for name, units in shape.outputs}
        heads = [
            [TransposedDense(*size, of_heads, rng, f"{name}_{scene}") for name, size in sizes.items()]
            for scene in range(scenes)
        ]
        return cls(shape, (siamese, fusion), heads)

    def call(self, observation: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
        seen, goal = self.embed(observation["history"]), self.embed(observation["target"])
        by_head = [self.outputs_of(head, seen, goal) for head in range(len(self.heads))]
        if len(by_head) == 1:
            return by_head[0]
        chosen = tf.one_hot(observation["scene"], len(self.heads))[..., None]
        stacked = [tf.stack(output, axis=1) for output in zip(*by_head, strict=True)]
        return [tf.reduce_sum(chosen * output, axis=1) for output in stacked]

    def embed(self, stacks: tf.Tensor) -> tf.Tensor:
        """[B, 2048, H] -> [B, width], before the ReLU."""
        return self.siamese(self.inputs_of(stacks))

    def inputs_of(self, stacks: tf.Tensor) -> tf.Tensor:
        """Flattens row-major, as the origin does, so that the frames are interleaved."""
        flat = tf.reshape(stacks, (-1, stacks.shape[1] * stacks.shape[2]))
        return flat - tf.reduce_mean(flat, axis=1, keepdims=True) if self.architecture.centred else flat

    def outputs_of(
        self, head: int, seen: tf.Tensor, goal: tf.Tensor, through: Callable[..., tf.Tensor] = operator.call
    ) -> list[tf.Tensor]:
        """From embeddings of histories [B, width] and of the goal [B or 1, width], by `through(layer, inputs)`."""
        hidden_layer, *output_layers = self.heads[head]
        both = tf.concat([seen, tf.broadcast_to(goal, tf.shape(seen))], axis=1)
        fused = tf.nn.relu(through(self.fusion, tf.nn.relu(both)))
        hidden = tf.nn.relu(through(hidden_layer, fused))
        return [through(layer, hidden) for layer in output_layers]

    def layers_of(self, head: int) -> list[keras.Layer]:
        """The trunk and one head, in the order in which a batch passes them."""
        return [self.siamese, self.fusion, *self.heads[head]]

    def of_scene(self, head: int) -> "Network":
        """The same layers, less the other heads."""
        return Network(self.architecture, (self.siamese, self.fusion), [list(self.heads[head])])

    def get_config(self) -> dict[str, Any]:
        """For `keras.models.clone_model`. A clone draws all its weights by `fan_in_uniform`."""
        return {"shape": dict(vars(self.architecture)), "scenes": len(self.heads)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Network":
        rng = np.random.default_rng(random.getrandbits(64))
        return cls.drawn(Architecture(**config["shape"]), config["scenes"], rng, fan_in_uniform)
