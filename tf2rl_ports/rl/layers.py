"""Pieces of network that several ports use."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.errors import BadInput

_SMALLEST_IMAGE = 32


def is_image(shape: Sequence[int]) -> bool:
    """Whether observations of this shape get a convolutional network; others are flattened."""
    return len(shape) == 3 and min(shape[:2]) >= _SMALLEST_IMAGE


def observation_input(space: Any) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """A model's input for a Box space, and the same as float32, with uint8 divided by 255."""
    observation = keras.Input(space.shape, dtype=np.dtype(space.dtype).name, name="observation")
    scaled = keras.layers.Rescaling(1 / 255)(observation) if space.dtype == np.uint8 else observation
    return observation, scaled


def flattened(features: keras.KerasTensor) -> keras.KerasTensor:
    return keras.layers.Flatten()(features) if len(features.shape) != 2 else features


def fan_in_uniform(fan_in: int) -> dict[str, keras.Initializer]:
    """Torch's initializers for a layer: kernel and bias uniform within 1 / sqrt(fan_in) of zero."""
    return uniform_within(1 / math.sqrt(fan_in))


def uniform_within(limit: float) -> dict[str, keras.Initializer]:
    # An initializer object repeats its draw, so none is ever shared.
    return {
        f"{kind}_initializer": keras.initializers.RandomUniform(-limit, limit) for kind in ("kernel", "bias")
    }


def orthogonal() -> dict[str, keras.Initializer]:
    return {"kernel_initializer": keras.initializers.Orthogonal(math.sqrt(2))}


class Dueling(keras.Layer):
    """`Q = V + A - mean(A)`, from a value [B, 1] and advantages [B, A] (Wang et al. 2016)."""

    def call(self, value: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        return value + advantages - keras.ops.mean(advantages, axis=-1, keepdims=True)


def users_network(
    build: Callable[..., Any], space: Any, size: int, output_shapes: Any, extra_input: int | None = None
) -> keras.Model:
    """Wraps the model that a user's `build(observation_shape, size)` returns, and checks its outputs' shapes.

    It is given float32 observations. With `extra_input`, it is given a list: those, and a vector that wide.
    """
    observation, scaled = observation_input(space)
    extra = [] if extra_input is None else [keras.Input((extra_input,), name="action")]
    name = getattr(build, "name", "The network")
    try:
        network = build(space.shape, size)
        outputs = network([scaled, *extra] if extra else scaled)
    except Exception as error:
        raise BadInput(
            f"{name} failed ({type(error).__name__}: {error}). It is called with the observation's shape and the "
            "number of actions, and must return a Keras model."
        ) from error
    shapes = tf.nest.map_structure(
        lambda output: output.shape[-1] if len(output.shape) == 2 else None, outputs
    )
    if tf.nest.flatten(shapes) != tf.nest.flatten(output_shapes):
        raise BadInput(
            f"{name} must give outputs of width {output_shapes} for each observation, not {shapes}."
        )
    return keras.Model([observation, *extra] if extra else observation, outputs)
